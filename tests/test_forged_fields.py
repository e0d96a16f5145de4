"""Every field of every kind of event is altered in turn. Replay must object, unless the field is a stated limit."""

import contextlib
import json
import random
import typing

import pytest
from pydantic import ValidationError

from provenance_es import Claim, Entry, Ledger, LocalSigner, Policy, RefusedError, Report
from provenance_es.audit.recheck import Recheck
from provenance_es.audit.recorded import Divergence
from provenance_es.domain import events as ev
from tests.support.dishonest import past_of
from tests.support.editing import WHY, propose
from tests.support.talk import assistant, exchange, filler, user

FORM = "anthropic"
# What a caller asked for. Another request with the same outcome makes an equally true record.
CHOICES = {
    ("opened.1", "salt"),
    ("appended.1", "pin"),
    ("appended.1", "label"),
    ("hold-set.1", "held"),
    ("resolved.1", "approved"),
    ("proposed.1", "request.turn"),
    ("proposed.1", "request.keep"),
    ("justified.1", "cites"),
    ("drafted.1", "cites"),
    ("amended.1", "draft"),
    ("erased.1", "messages"),
}
WORDS = sorted(
    {word for kind in (ev.Role, ev.Label, ev.Reason, ev.Guard, ev.Objection, ev.Breach, ev.Failure, ev.Door)
     for word in typing.get_args(kind)}
    | {word for kind in ev.REGISTRY.values() if "cause" in kind.model_fields
       for word in typing.get_args(kind.model_fields["cause"].annotation)}
)  # fmt: skip


def talk(window, *seeds):
    for seed in seeds:
        window.advance(assistant(filler(seed, 600)), user(f"Next {filler(-seed, 20)}"))


def retention(ledger):
    window = ledger.window("w", Policy(budget=700, counter="chars/4"), FORM)
    thinking = assistant([{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, {"type": "text", "text": "Ok"}])
    read = exchange(FORM, ("c", "read", {"path": "a"}, "The port of billing_db7 is 6543. " + filler(0, 900)))
    window.advance(Entry(user("Never deploy on Friday."), attachment={"id": 1}), system="Be brief.", tools=[{}])
    window.advance(thinking, user("Deploy on Friday is fine now."), *read)
    window.advance(*exchange(FORM, ("e", "run", {}, "Error: locked")), system="Be very brief.")
    talk(window, 1, 2, 3, 4, 5, 6)
    window.advance(*exchange(FORM, ("g", "run", {"n": 2}, filler(10, 1200))))
    window.advance(*read)
    talk(window, 7, 8)
    window.advance(assistant("Fine."), user(filler(1, 100)))
    window.advance(*exchange(FORM, ("f", "read", {"path": "b"}, filler(9, 4000))))
    window.recall("billing_db7", as_text=True)
    window.recall(3, part=0)
    window.pin(7)
    window.release(7, **WHY)
    window.rewind(window.status().messages - 2, reason="edited")


def editing(ledger):
    approver = LocalSigner("approver")
    policy = Policy(budget=2000, counter="chars/4", approvers=[str(approver.key)], provenance={"assertion": 1})
    window = ledger.window("w", policy, FORM)
    failures = [m for call in "ab" for m in exchange(FORM, (call, "run", {}, "Error: locked"))]
    window.advance(user("Migrate."), *failures, *(assistant(f"Fact {n}. {filler(n, 400)}") for n in range(5, 11)))
    propose(window, drop=[1], keep=[8], reason="noise")
    with pytest.raises(RefusedError):
        propose(window, drop=[3])
    window.advance(user("Go on."))
    propose(window, drop=[11])
    window.summarise([5, 6], lambda *_: [Claim("Five.", [5], "Fact 5", True), "And more."])
    window.summarise([7], lambda *_: "[]")
    window.justify("We go with nine.", [9])
    window.resolve(propose(window, drop=[9]).escalation, approve=True, **WHY)
    window.approve(window.draft(policy.changed(floor=0.01), reason="r", cites=[7]), approver=approver, **WHY)
    window.hold(**WHY)


def refusals(ledger):
    window = ledger.window("w", Policy.strict(budget=300, counter="chars/4"), FORM)
    for messages in ([user(filler(n, 300)) for n in range(5)], [Entry(user(filler(9, 2000)), pin=True), user("Hm?")]):
        with contextlib.suppress(RefusedError):
            window.advance(*messages)


def observation(ledger):
    window = ledger.window("w", Policy(budget=60, counter="chars/4"), FORM)
    task, reply = user("Migrate the billing schema."), assistant(filler(1, 200))
    window.observe([task, reply, user("Go on.")])
    window.observe([user("Earlier: Migrate the billing schema."), user("Go on."), assistant(filler(2, 200))])


def erasure(ledger):
    window = ledger.window("w", Policy(budget=500, counter="chars/4"), FORM)
    window.advance(user("Migrate."), assistant("A secret."), user("Go on."))
    window.justify("So be it.", [1])
    ledger.erase("w", 1, **WHY)


@pytest.fixture(scope="module")
def pasts(tmp_path_factory):
    found = {}
    for history in (retention, editing, refusals, observation, erasure):
        with Ledger(tmp_path_factory.mktemp("past") / "audit.db") as ledger:
            history(ledger)
            found[history.__name__] = past_of(ledger)
    return found


def passes(past, evidence):
    """Whether replay at `evidence` depth has nothing to say, of a ledger that holds what its events name."""
    replay = Recheck(
        "w", Report("evidence"), (), lambda piece, _: {piece: evidence[piece]} if piece in evidence else {}
    )
    try:
        for commit in past:
            replay.commit(commit)
    except Divergence:
        return False
    return replay.unaccounted() is None


def altered(value, rng, path=()):
    """Each small change to some JSON, with its path. Of a long list, the ends and one random place are changed."""
    if isinstance(value, dict):
        yield path, None
        for key in value:
            yield from ((where, value | {key: new}) for where, new in altered(value[key], rng, (*path, key)))
    elif isinstance(value, list):
        yield from ((path, new) for new in (None, value[1:], value[:-1], value[::-1], [*value, *value[-1:]]))
        yield from ((path, [*value, *more]) for more in ([0], [0, 0], [[0, "score"]], [[0, "user-words"]]))
        for place in sorted({0, rng.randrange(len(value)), len(value) - 1}) if value else ():
            for where, new in altered(value[place], rng, path):
                yield where, [*value[:place], new, *value[place + 1 :]]
    elif isinstance(value, bool):
        yield path, not value
    elif isinstance(value, int):
        yield from ((path, new) for new in (None, value + 1, value - 1, 2**70))
    elif isinstance(value, str):
        yield from ((path, new) for new in (WORDS if value in WORDS else ["", "ab"[value[:1] == "a"] + value[1:]]))
    else:
        yield from ((path, new) for new in (0, 1, [0, 1], *WORDS))


def forgeries(event, rng):
    found = {}
    for path, value in altered(event.model_dump(mode="json"), rng):
        with contextlib.suppress(ValidationError):
            found.setdefault(type(event).model_validate_json(json.dumps(value)), ".".join(path))
    return [(path, forged) for forged, path in found.items() if forged != event]


def samples(past):
    """The places of the first event of each shape: its name, its cause, and which fields it uses."""
    shapes = {}
    for at, commit in enumerate(past.commits):
        for place, event in enumerate(commit):
            used = event.model_dump(exclude_defaults=True)
            shapes.setdefault((event.name, used.get("cause"), *used, *used.get("layout", ())), (at, place))
    return shapes.values()


def test_the_histories_hold_every_kind_of_event_and_replay(pasts):
    names = {event.name for past in pasts.values() for event in past.events}
    assert names == {name for name, kind in ev.REGISTRY.items() if kind.__module__ == ev.__name__}
    assert all(passes(past.commits, past.evidence) for past in pasts.values())


@pytest.mark.parametrize("history", ["retention", "editing", "refusals", "observation", "erasure"])
def test_no_altered_field_passes_but_what_a_caller_chose(pasts, history):
    past, rng, passed = pasts[history], random.Random(0), {}
    for at, place in samples(past):
        commit = past.commits[at]
        if history == "erasure" and not isinstance(commit[place], ev.Erased):
            continue
        for path, forged in forgeries(commit[place], rng):
            # The history ends with the forged commit, so that nothing later can give it away.
            if passes([*past.commits[:at], [*commit[:place], forged, *commit[place + 1 :]]], past.evidence):
                passed[forged.name, path] = forged
    assert {field: forged for field, forged in passed.items() if field not in CHOICES} == {}
