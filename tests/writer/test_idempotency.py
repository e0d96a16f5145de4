"""A call that comes again under its key is a retry, and any other call under that key is refused."""

import pytest

from provenance_es import Entry, InputError, Ledger, PinnedOverflowError, Policy, Proposal
from provenance_es.domain.history import unspan
from provenance_es.tools import Tools
from provenance_es.writer.idempotency import Idempotency
from tests.support.talk import user

POLICY = Policy(budget=1000)
WHY = {"actor": "operator", "reason": "asked"}
OTHERWISE = {"actor": "operator", "reason": "told"}
RULE = user("Water the ferns.")
# A call, and one that differs from it in one argument.
PAIRS = {
    "message": (lambda w, **k: w.advance(**k), lambda w, **k: w.advance(RULE, **k)),
    "pin": (lambda w, **k: w.append(RULE, **k), lambda w, **k: w.append(RULE, pin=True, **k)),
    "label": (lambda w, **k: w.append(RULE, **k), lambda w, **k: w.append(RULE, label="fact", **k)),
    "attachment": (lambda w, **k: w.append(RULE, **k), lambda w, **k: w.append(Entry(RULE, attachment=0), **k)),
    "actor": (lambda w, **k: w.append(RULE, **k), lambda w, **k: w.append(RULE, actor="other", **k)),
    "system": (lambda w, **k: w.advance(system="One.", **k), lambda w, **k: w.advance(system="Two.", **k)),
    "tools": (lambda w, **k: w.advance(**k), lambda w, **k: w.advance(tools=[], **k)),
    "request": (lambda w, **k: w.observe([user("A."), RULE], **k), lambda w, **k: w.observe([RULE], **k)),
    "kind": (lambda w, **k: w.advance(RULE, **k), lambda w, **k: w.append(RULE, **k)),
    "reason": (lambda w, **k: w.hold(**WHY, **k), lambda w, **k: w.hold(**OTHERWISE, **k)),
    "number": (lambda w, **k: w.pin(0, **k), lambda w, **k: w.pin(1, **k)),
    "decision": (lambda w, **k: w.justify("Yes.", [0], **k), lambda w, **k: w.justify("No.", [0], **k)),
}


@pytest.fixture
def window(ledger):
    opened = ledger.window("w", POLICY)
    opened.append(user("A."), user("B."))
    return opened


@pytest.mark.parametrize("differing", PAIRS)
def test_a_key_that_is_reused_with_any_other_argument_is_refused(window, path, differing):
    first, other = PAIRS[differing]
    result, events = first(window, key="k"), window.status().events
    with Ledger(path) as reopened:
        for each in window, reopened.window("w"):
            assert first(each, key="k") == result
            with pytest.raises(InputError, match="idempotency key"):
                other(each, key="k")
    assert window.status().events == events


def test_a_retry_may_order_its_fields_otherwise(window):
    assert window.append(RULE, key="k") == window.append(dict(reversed(RULE.items())), key="k")


def test_a_key_as_release_1_stored_it_still_makes_a_retry_change_nothing(window, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Idempotency, "stamped", lambda self, tag, *_: tag)
        view = window.advance(RULE, key="k")
    assert window.records()[-1].stamp.key == window.writer.store.keys.tag(b"w\nk")
    with Ledger(path) as reopened:
        assert reopened.window("w").advance(RULE, key="k") == view
        with pytest.raises(InputError, match="idempotency key"):
            reopened.window("w").advance(user("Another."), key="k")
    assert window.status().turns == 1


def test_a_retry_does_not_bring_erased_text_back(window, ledger):
    numbers = window.append(RULE, key="k")
    ledger.erase("w", numbers, **WHY)
    assert window.append(RULE, key="k") == numbers
    assert window.status().messages == 3


def refused_first(window):
    (pinned,) = window.append(user("A long lease. " * 600), pin=True)
    with pytest.raises(PinnedOverflowError):
        window.advance(RULE, key="k")
    window.release(pinned, **WHY)
    window.advance(RULE, key="k")


def observed_again(window):
    window.append(RULE)
    window.observe([user("A."), RULE], complete=True, key="k")


@pytest.mark.parametrize("write", [lambda window: window.append(RULE, key="k"), refused_first, observed_again])
def test_erasing_a_message_destroys_a_salt_of_the_digest_that_covers_it(window, ledger, write):
    write(window)
    _, _, *bounds = window.records()[-1].stamp.key.split(".")
    ledger.erase("w", window.status().messages - 1, **WHY)
    assert {*unspan(tuple(map(int, bounds)))} & {*window.records()[-1].event.pieces}


def test_the_same_call_has_another_digest_each_time_it_is_stored(window):
    digests = {window.append(RULE, key=key) and window.records()[-1].stamp.key.split(".")[1] for key in "ab"}
    assert len(digests) == 2


def test_a_call_that_is_its_own_key_has_a_tag_that_says_nothing_of_its_text(window):
    view = window.advance()
    tags = []
    for text in "Ferns.", "Moss.", "Ferns.":
        Tools(["justify"]).call(window, "justify", {"decision": text, "cites": [0]})
        tags.append(window.records()[-1].stamp.key.split(".")[0])
    expected = [window.writer.store.keys.tag(b"w\0justify at turn 0\n%d" % n) for n in (0, 1, 1)]
    assert tags == expected
    keep = [Proposal(keep=[0], reason=why, policy_hash=view.policy_hash, turn=0) for why in ("One.", "Two.", "One.")]
    first, second, again = (window.propose(each).version for each in keep)
    assert first == again < second
