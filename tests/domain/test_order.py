"""Whether two prunes commute: on request, by itself for a late proposal, and over a whole history."""

import itertools
import random

import pytest

from provenance_es import Claim, Entry, Ledger, NotFoundError, OrderDivergenceError, PluginError
from provenance_es.domain import events as ev
from tests.support.command import run
from tests.support.editing import WHY, note, opened, proposal, propose, shown
from tests.support.talk import assistant, events_of, exchange, filler, user


def failure(call, text="Error: the lock is held"):
    return exchange("openai-chat", (call, "deploy", {}, text))


def keys(residue):
    return [key for key, _ in residue]


def random_case(rng):
    """Some messages, the first number of each of their segments, and two wishes."""
    messages, segments = [], [0]
    for place in range(rng.randint(3, 4)):
        segments.append(len(messages) + 1)
        kinds = [failure(f"c{place}"), [user("The figures are in euros.")], [note(place)], [Entry(note(9), pin=True)]]
        messages += rng.choices(kinds, [4, 2, 4, 0.5])[0]
    segments.append(len(messages) + 1)

    def wish():
        first, second, third = rng.choices([rng.sample(segments[1:-1], 3), rng.sample(segments, 3)], [6, 1])[0]
        summary = [Claim("In short.", [third], decision=True)]
        summarising = {"summarise": [first, second], "summary": summary}
        return rng.choice([*[{"drop": [first]}] * 3, {"drop": [first, second]}, {"keep": [first]}, summarising])

    return messages, segments, wish(), wish()


@pytest.mark.slow
def test_check_order_agrees_with_running_each_order_on_a_window_of_its_own(ledger):
    rng, ids, outcomes = random.Random(0), map(str, itertools.count()), []
    for _ in range(160):
        messages, segments, a, b = random_case(rng)

        def left_by(*wishes, messages=messages, segments=segments):
            window, accepted = opened(ledger, *messages, id=next(ids)), []
            for wish in wishes:
                accepted.append(propose(window, **wish).accepted)
                left = shown(window)
            return [number for number in left if number in segments], accepted

        window = opened(ledger, *messages, id=next(ids))
        found = window.check_order(proposal(window, **a), proposal(window, **b))
        (a_then_b, (a_passes, _)), (b_then_a, (b_passes, _)) = left_by(a, b), left_by(b, a)
        assert (keys(found.a_then_b), keys(found.b_then_a)) == (a_then_b, b_then_a)
        if a_passes and b_passes and "summary" not in a | b:
            union = {verb: sorted({*a.get(verb, ()), *b.get(verb, ())}) for verb in ("drop", "keep")}
            assert keys(found.together) == left_by(union)[0]
        if propose(window, **a).accepted and "keep" not in a:
            late = proposal(window, reason="Late.", **b)
            if found.commute:
                window.propose(late)
            else:
                with pytest.raises(OrderDivergenceError) as raised:
                    window.propose(late)
                assert raised.value.residues == found
        outcomes.append(found.commute)
    assert min(outcomes.count(True), outcomes.count(False)) >= 10


def test_dropping_one_copy_of_a_failure_each_does_not_commute(ledger):
    window = opened(ledger, *failure("a"), *failure("b"))
    events, found = window.status().events, window.check_order([1], [3])
    assert [keys(residue) for _, residue in found] == [[0, 3, 5], [0, 1, 5], [0, 1, 3, 5]]
    assert window.status().events == events
    first = propose(window, drop=[1])
    with pytest.raises(OrderDivergenceError) as raised:
        propose(window, drop=[3])
    assert (raised.value.against, raised.value.residues) == (first.version + 1, found)
    assert window.records()[-1].event.residues == found
    with pytest.raises(OrderDivergenceError):
        propose(window, drop=[3])
    assert len(events_of(window, ev.Proposed)) == 2
    assert shown(window) == [0, 3, 4, 5]
    assert ledger.verify().verdict == "verified"


def test_a_copy_that_arrived_since_makes_the_same_two_commute(ledger):
    window = opened(ledger, *failure("a"), *failure("b"))
    propose(window, drop=[1])
    window.append(*failure("c"))
    assert propose(window, drop=[3]).accepted


def test_any_number_of_independent_proposals_of_one_turn_pass(ledger):
    window = opened(ledger, *map(note, range(1, 13)))
    assert all(propose(window, drop=[number]).accepted for number in range(1, 12))
    assert window.summarise([12], lambda instructions, text: "A twelfth note.").accepted
    assert window.non_commuting() == []
    assert ledger.verify().verdict == "verified"


def test_appends_alone_never_conflict(ledger):
    window = opened(ledger, note(1))
    for number in range(10):
        window.advance(note(number + 2), user(f"Step {number}."))
    assert propose(window, drop=[1], turn=0).accepted


def test_a_proposal_that_missed_more_removals_than_are_kept_is_stale(ledger):
    window = opened(ledger, *map(note, range(1, 9)))
    for number in range(1, 6):
        propose(window, drop=[number])
        window.advance()
    assert "current view" in propose(window, drop=[7], turn=0).reason
    assert propose(window, drop=[7], turn=1).accepted


def test_a_late_proposal_is_compared_with_a_prune_for_the_budget(ledger):
    window = opened(ledger, *map(note, range(1, 28)))
    left = window.advance(*map(note, range(29, 33))).numbers
    gone, kept = next(n for n in range(2, 28) if n not in left), max(n for n in range(1, 28) if n in left)
    for wish in ({"keep": [gone]}, {"drop": [kept]}):
        with pytest.raises(OrderDivergenceError):
            propose(window, turn=0, **wish)
    assert "no longer in the view" in propose(window, turn=0, drop=[gone]).reason
    assert propose(window, drop=[kept]).accepted


def test_check_order_refuses_a_number_that_names_nothing(ledger):
    with pytest.raises(NotFoundError, match="99"):
        opened(ledger, note(1)).check_order([1], [99])


def test_replay_lists_neighbouring_prunes_that_would_not_have_commuted(ledger, path):
    window = opened(ledger, *map(note, range(1, 6)))
    versions = []
    for wish in ({"drop": [1]}, {"drop": [2]}, {"summarise": [3], "summary": [Claim("As in two.", [2], "Note 2")]}):
        versions.append(propose(window, **wish).version + 1)
        window.advance()
    (conflict,) = window.non_commuting()
    assert (conflict.first, conflict.second, conflict.turns, conflict.segments) == (*versions[1:], (2, 3), [2])
    listed = run("order", path, "w", "--json").json
    assert (listed["prunes"], [each["segments"] for each in listed["conflicts"]]) == (3, [[2]])
    assert "The order matters for 1 pair" in run("order", path, "w").out


def test_a_cut_that_took_what_the_next_would_have_kept_is_listed(ledger):
    """Nothing asks for message 1 until the first cut has taken it."""
    fact = assistant(f"The port of billing_db7 is 6543. {filler(0, 370)}")
    found = {}
    for name, question in (("asked", "What is the port of billing_db7?"), ("unasked", "Carry on with it.")):
        window = ledger.window(name, opened(ledger, id="model").policy.changed(recall={"automatic": False}))
        window.advance(user("Tidy up."), fact, *map(note, range(2, 32)))
        window.advance(*map(note, range(32, 50)), user(question))
        assert [event.cause for event in events_of(window, ev.Pruned)] == ["budget"] * 2
        found[name] = [key for conflict in window.non_commuting() for key in conflict.segments]
    assert 1 in found["asked"]
    assert 1 not in found["unasked"]
    ledger.erase("asked", 5, **WHY)
    assert 1 in ledger.window("asked").non_commuting()[0].segments


def test_listing_needs_a_users_scorer(path):
    with Ledger(path, scorers={"newest": lambda asked: [c.number for c in asked.candidates]}) as ledger:
        window = opened(ledger, *map(note, range(1, 32)), scorer="newest")
        window.advance(*map(note, range(32, 50)))
        assert (window.status().prunes, window.non_commuting()) == (2, [])
    with Ledger(path) as ledger, pytest.raises(PluginError, match="scorers="):
        ledger.window("w").non_commuting()


def test_two_summaries_that_together_assert_too_much_do_not_commute(ledger):
    window = opened(ledger, note(1), note(2), provenance={"assertion": 10, "on_excess": "halt"})
    a, b, small = (proposal(window, summarise=[n], summary="x" * size) for n, size in ((1, 32), (2, 32), (2, 8)))
    found = window.check_order(a, b)
    assert [keys(each) for each in (found.a_then_b, found.b_then_a, found.together)] == [
        [0, 2, 3],
        [0, 1, 3],
        [0, 1, 2, 3],
    ]
    assert window.check_order(a, small).commute
    assert window.propose(a).accepted
    with pytest.raises(OrderDivergenceError):
        window.propose(b)
    assert window.propose(small).accepted
    assert window.non_commuting() == []
