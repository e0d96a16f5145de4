"""A write may be interrupted anywhere. Memory and snapshots still equal the store, and the retry stores it once."""

import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import provenance_es
from provenance_es import Ledger, Policy, Proposal, verify
from provenance_es.writer import snapshot
from tests.support.talk import filler, user

PACKAGE = str(Path(provenance_es.__file__).parent)
POLICY = Policy(budget=300)
WHY = {"actor": "operator", "reason": "asked"}
TRIALS_PER_WINDOW = 4


def exchange(n):
    return [user(f"Never touch shelf{n}."), {"role": "assistant", "content": f"shelf{n} holds crate{n}. " * 12}]


def fresh(window, n):
    """The number of an answer that is in the last view and is not its newest message, and that view."""
    view = window.advance({"role": "assistant", "content": f"Aside {n}. {filler(n, 160)}"}, user(f"Go on {n}."))
    return view.numbers[-2], {"policy_hash": view.policy_hash, "turn": view.turn}


def other_policy(window, n):
    return window.policy.changed(budget=301 + n)


def proposal(window, n):
    number, seen = fresh(window, n)
    return Proposal(drop=[number], reason="noise", **seen)


def escalation(window, n):
    (rule,) = window.append(user(f"Always label box{n}."))
    return window.propose(Proposal(drop=[rule], **fresh(window, n)[1])).escalation


# Each prepares a window, and gives the call to interrupt.
WRITES = {
    "append": lambda _, w, n: partial(w.append, *exchange(n)),
    "advance": lambda _, w, n: partial(w.advance, *exchange(n), *exchange(n + 1), system=f"Be brief {n}."),
    "observe": lambda _, w, n: partial(w.observe, exchange(n)),
    "recall": lambda _, w, n: partial(w.recall, f"crate{w.append(*exchange(n)) and n}", as_text=True),
    "pin": lambda _, w, n: partial(w.pin, *w.append(user(f"Keep {n}."))),
    "release": lambda _, w, n: partial(w.release, *w.append(user(f"Keep {n}."), pin=True), **WHY),
    "rewind": lambda _, w, n: partial(w.rewind, w.append(*exchange(n))[-1], **WHY),
    "hold": lambda _, w, n: partial(w.hold, n % 2 == 0, **WHY),
    "propose": lambda _, w, n: partial(w.propose, proposal(w, n)),
    "summarise": lambda _, w, n: partial(w.summarise, [fresh(w, n)[0]], lambda *_: "An aside."),
    "justify": lambda _, w, n: partial(w.justify, "We go on.", w.append(user(f"Fine {n}."))),
    "resolve": lambda _, w, n: partial(w.resolve, escalation(w, n), approve=True, **WHY),
    "draft": lambda _, w, n: partial(w.draft, other_policy(w, n), reason="roomier"),
    "amend": lambda _, w, n: partial(w.amend, other_policy(w, n), **WHY),
    "approve": lambda _, w, n: partial(w.approve, w.draft(other_policy(w, n), reason="roomier"), **WHY),
    "erase": lambda ledger, w, n: partial(ledger.erase, w.id, w.append(*exchange(n))[0], **WHY),
}


def interrupted(call, entered, error=KeyboardInterrupt):
    """Raises on entry to the first of our functions that is not among those `entered`. Says whether there was one."""
    before = len(entered)

    def hook(frame, event, _):
        if frame.f_code not in entered and frame.f_code.co_filename.startswith(PACKAGE):
            entered.add(frame.f_code)
            raise error

    tracer = sys.gettrace()
    try:
        sys.settrace(hook)
        call()
    except BaseException as raised:
        # Pydantic wraps whatever a serialiser raises.
        if not isinstance(raised, error) and not isinstance(raised.__cause__, error):
            raise
    finally:
        sys.settrace(tracer)
    return len(entered) > before


def memory(window):
    def look(loaded):
        index = loaded.reader.text_index
        index.catch_up()
        return loaded.head, loaded.state, loaded.state.arrays, index.seen, dict(index.index.postings)

    return window.writer.read(look)


def require_sound(location, keys):
    """Every snapshot gives what the events alone give, and the ledger verifies."""
    with Ledger(location, keys, read_only=True) as saved, Ledger(location, keys, read_only=True) as folded:
        folded._database.snapshot = lambda window: None
        for id in saved.windows():
            assert memory(saved.window(id)) == memory(folded.window(id))
    report = verify(location, keys=keys)
    assert (report.verdict, report.depth, report.unanchored) == ("verified", "evidence", 0), report


@pytest.fixture(autouse=True)
def eager_snapshots(monkeypatch):
    monkeypatch.setattr(snapshot, "_CLOSING_EVENTS", 1)
    # An interrupt that comes while a generator is being discarded has nowhere to go.
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "error"), [*((kind, KeyboardInterrupt) for kind in WRITES), ("append", MemoryError)])
def test_a_write_that_is_interrupted_in_any_function_is_stored_once_by_its_retry(location, keys, kind, error):
    entered = set()
    with Ledger(location, keys, windows_in_memory=1) as ledger:
        elsewhere = ledger.window("elsewhere", POLICY)
        for n in count():
            window = ledger.window(f"w{n // TRIALS_PER_WINDOW}", POLICY)
            call = partial(WRITES[kind](ledger, window, n), key=f"call {n}")
            before = window.status().events
            was_interrupted = interrupted(call, entered, error)
            if n % 2:
                elsewhere.status()  # The window leaves memory, as it does when Ctrl-C closes the ledger.
            call()
            assert len({record.stamp for record in window.records()[before:]}) == 1
            if not was_interrupted:
                break
    assert len(entered) > 30
    require_sound(location, keys)


@pytest.mark.slow
def test_an_opening_that_is_interrupted_in_any_function_makes_one_window(location, keys):
    entered = set()
    with Ledger(location, keys) as ledger:
        for n in count():
            was_interrupted = interrupted(partial(ledger.window, f"w{n}", POLICY), entered)
            assert ledger.window(f"w{n}", POLICY).append(user("Hello.")) == [0]
            if not was_interrupted:
                break
    require_sound(location, keys)


def test_ctrl_c_in_the_middle_of_indexing_reaches_no_snapshot(path, keys):
    def half(segment, terms):
        add(segment, sorted(terms)[:2])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Ledger(path, keys) as ledger:
        window = ledger.window("w", POLICY)
        window.advance(*exchange(0))
        index = window.writer.read(lambda loaded: loaded.reader.text_index.index)
        add, index.add = index.add, half
        window.advance(*exchange(1))
        window.recall("crate1")
    require_sound(path, keys)


def test_a_bad_snapshot_that_release_1_left_is_ignored_and_replaced(path, keys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "schema", lambda: 3)
        with Ledger(path, keys) as ledger:
            window = ledger.window("w", POLICY)
            window.advance(*exchange(0))
            window.writer.read(lambda loaded: loaded.reader.text_index.index.add(2, {b"crate1"}))
    with Ledger(path, keys) as ledger:
        bad = ledger._database.snapshot("w")
        ledger.window("w").advance(*exchange(1))
    with Ledger(path, keys) as ledger:
        assert ledger._database.snapshot("w").version > bad.version
    require_sound(path, keys)


def test_the_schema_of_snapshots_follows_the_fields_of_the_state(monkeypatch):
    from provenance_es.domain.state import Slot

    before = snapshot.schema.__wrapped__()
    monkeypatch.setitem(Slot.__annotations__, "weight", int)
    assert snapshot.schema.__wrapped__() != before
