"""The index gives what plain counting would, whenever it was filled."""

import random
from collections import Counter

import pytest

from provenance_es import Ledger, Policy
from provenance_es.evidence.v1.index import Index
from provenance_es.writer import snapshot
from tests.support.talk import assistant, filler, user

TERMS = [b"t%d" % n for n in range(12)]


def filled(chance):
    """An index, and each term's newest segments. The first terms are rare, and the last are in most segments."""
    index, holding = Index(), {term: [] for term in TERMS}
    for segment in range(0, 600, 3):
        terms = [term for place, term in enumerate(TERMS) if chance.random() < (place / 12) ** 2]
        # A second message of the segment repeats a term.
        for each in (terms, terms[:1]):
            index.add(segment, each)
        for term in terms:
            holding[term] = [*holding[term], segment][-Index.newest :]
    return index, holding


@pytest.mark.parametrize("seed", range(20))
def test_a_search_that_stops_early_misses_nothing(seed):
    chance = random.Random(seed)
    index, holding = filled(chance)
    weights, most = {term: chance.randrange(30) for term in chance.sample(TERMS, 8)}, chance.choice([1, 9, 32])
    totals, counts = Counter(), Counter(key for term in weights for key in holding[term][-most:])
    for term, weight in weights.items():
        totals.update(dict.fromkeys(holding[term][-most:], weight))
    for least in range(sum(weights.values()) + 2):
        assert index.holders(weights, least, most) == {key: n for key, n in totals.items() if n >= least}
    for least in range(1, 10):
        assert index.sharing(weights, least, most) == {key: n for key, n in counts.items() if n >= least}


def test_undoing_brings_back_the_postings_that_were_pushed_out():
    index, _ = filled(random.Random(1))
    before = dict(index.postings)
    index.restore(index.add(900, [*TERMS, b"new"]))
    assert index.postings == before


def test_a_conversation_that_fits_is_indexed_only_when_it_is_searched(path, keys, monkeypatch):
    monkeypatch.setattr(snapshot, "_CLOSING_EVENTS", 1)
    added, add = [], Index.add
    monkeypatch.setattr(Index, "add", lambda self, key, terms: added.extend(terms) or add(self, key, terms))
    with Ledger(path, keys) as ledger:
        window = ledger.window("w", Policy(budget=8000))
        for n in range(5):
            window.advance(user(f"Which crate is number {n}?"), assistant(f"It is crate_{n}x. {filler(n, 200)}"))
    assert b"#crate_2x" not in added
    with Ledger(path, keys) as ledger:
        window = ledger.window("w")
        # This prunes, and so indexes all. It is undone, and another message takes its number.
        window.preview(user(f"And the barge? {filler(9, 40_000)}"))
        window.append(user("And the lorry?"))
        assert [window.recall(name, as_text=True).segments[:1] for name in ("barge", "lorry")] == [(), (10,)]
        assert 5 in window.recall("crate_2x", as_text=True).segments
        assert ledger.verify().verdict == "verified"


def test_a_history_that_had_to_be_indexed_again_is_not_indexed_at_every_opening(path, keys, monkeypatch):
    with Ledger(path, keys) as ledger:
        window = ledger.window("w", Policy(budget=4000))
        for n in range(40):
            window.advance(assistant(f"crate_{n}x is fine. {filler(n, 8000)}"), user(f"And crate_{n + 1}x?"))
        ledger.erase("w", [10], actor="dpo", reason="Asked for.")
        window.hold(True, actor="dpo", reason="A dispute.")
    added, add, counts = [], Index.add, []
    monkeypatch.setattr(Index, "add", lambda self, key, terms: added.append(key) or add(self, key, terms))
    for n in range(2):
        added.clear()
        with Ledger(path, keys) as ledger:
            ledger.window("w").advance(user(f"What did you say of crate_{n}x and crate_9x?"))
        counts.append(len(set(added)))
    assert counts[0] > 80 and counts[1] <= 2
