"""Every field of every kind of event is altered in turn. Replay must object, unless the field is a stated limit."""

import contextlib
import json
import random
import typing
from itertools import product

import pytest
from pydantic import ValidationError

from provenance_es import Ledger, Report
from provenance_es.domain import events as ev
from provenance_es.domain.policy import VERSIONS
from provenance_es.record.values import REGISTRY
from provenance_es.verifier.recheck import Recheck
from provenance_es.verifier.recorded import Divergence
from tests.support.dishonest import past_of
from tests.support.histories import HISTORIES

pytestmark = pytest.mark.slow
# What a caller asked for. Another request with the same outcome makes an equally true record.
CHOICES = {
    ("opened.1", "salt"),
    ("appended.1", "pin"),
    ("appended.1", "label"),
    ("appended.1", "asked"),
    ("rewound.1", "asked"),
    ("proposed.1", "request.cites"),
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
    | {word for kind in REGISTRY.values() if "cause" in kind.model_fields
       for word in typing.get_args(kind.model_fields["cause"].annotation)}
)  # fmt: skip


@pytest.fixture(scope="module")
def pasts(tmp_path_factory):
    found = {}
    for history, version in product(HISTORIES, VERSIONS):
        with Ledger(tmp_path_factory.mktemp("past") / "audit.db") as ledger:
            history(ledger, version=version)
            found[history.__name__, version] = past_of(ledger)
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
    # A roll-out needs the ledger's own chain, so tests/writer/test_roll_outs.py forges those.
    assert names | {ev.Adopted.name} == {name for name, kind in REGISTRY.items() if kind.__module__ == ev.__name__}
    assert all(passes(past.commits, past.evidence) for past in pasts.values())


@pytest.mark.parametrize("history", ["retention", "editing", "refusals", "observation", "moving", "erasure"])
def test_no_altered_field_passes_but_what_a_caller_chose(pasts, history, version):
    past, rng, passed = pasts[history, version], random.Random(0), {}
    for at, place in samples(past):
        commit = past.commits[at]
        if history == "erasure" and not isinstance(commit[place], ev.Erased):
            continue
        for path, forged in forgeries(commit[place], rng):
            # The history ends with the forged commit, so that nothing later can give it away.
            if passes([*past.commits[:at], [*commit[:place], forged, *commit[place + 1 :]]], past.evidence):
                passed[forged.name, path] = forged
    unexpected = sorted(passed.keys() - CHOICES)
    assert not unexpected, str(unexpected)
