"""Summaries by a user's summariser: what it is shown, and the proposal that its answer becomes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain import proposals
from provenance_es.domain.history import spans
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Summaries
from provenance_es.domain.scene import Scene
from provenance_es.evidence import claims
from provenance_es.evidence.attempts import Attempt
from provenance_es.evidence.v1.reader import Reader


class Job(NamedTuple):
    """What is to be summarised, as the window stood at a version. The summariser runs outside any lock."""

    version: int
    policy: str
    turn: int
    settings: Summaries
    targets: ev.Numbers
    parts: Sequence[str]


class Written(NamedTuple):
    job: Job
    attempt: Attempt


# Stands for a summary in a turn that is to go on without one.
NONE = Written(Job(-1, "", 0, Summaries(), (), ()), Attempt((), (), "empty"))


def job_for(reader: Reader, version: int, targets: ev.Numbers) -> Job:
    """Whole messages go into a part while they fit. Each piece of a longer one says which message it is of."""
    state, settings = reader.state, reader.state.policy.summaries
    parts, room = list[list[str]](), 0
    for heading, text in _entries(reader, targets):
        for piece in reader.split(text, max(1, settings.window - reader.meter.text(heading) - 2)) or [""]:
            tokens = reader.meter.text(f"{heading}{piece}\n")
            if tokens > room:
                parts.append([])
                room = settings.window
            parts[-1].append(heading + piece)
            room -= tokens
    return Job(version, state.policy.hash, state.turn - 1, settings, targets, ["\n".join(part) for part in parts])


def _entries(reader: Reader, targets: ev.Numbers) -> Iterator[tuple[str, str]]:
    """Earlier summaries, and then messages, each with its heading."""
    for key in sorted(targets, key=lambda key: (key >= 0, abs(key))):
        if key < 0:
            yield "", reader.texts.transcript(key)
        for number in reader.state.originals([key]) if key >= 0 else ():
            if reading := reader.texts.reading(number):
                yield f"[message {number}, {reading.role}] ", reading.text()


def request(
    reader: Reader, bare: ev.Request, reason: str | None, shown: Sequence[str], said: Sequence[str]
) -> ev.Request:
    """A request with its text stored as evidence, derived from the messages that it names."""
    state, texts = reader.state, reader.texts
    of = spans(claims.sources(reader, bare.summarise, said))
    named = spans(state.originals(bare.targets + bare.keep + bare.cites))
    return bare.model_copy(
        update={
            "reason": texts.put(reason, of=named) if reason else None,
            "shown": tuple(texts.put(part, of=of) for part in shown),
            "said": texts.put(list(said), of=of) if said else None,
            "summary": claims.summary_facts(reader, bare.summarise, said),
        }
    )


def failed(reader: Reader, targets: ev.Numbers, attempt: Attempt, cause: ev.Failure) -> ev.SummaryFailed:
    of, put = spans(reader.state.originals(targets)), reader.texts.put
    shown = tuple(put(part, of=of) for part in attempt.shown)
    said = put(list(attempt.said), of=of) if attempt.said else None
    return ev.SummaryFailed(cause=cause, segments=targets, shown=shown, said=said)


def propose(reader: Reader, written: Written) -> Decision:
    job, (shown, said, failure) = written
    if failure:
        yield from proposals.note_failure(reader.state, failed(reader, job.targets, written.attempt, failure))
    else:
        bare = ev.Request(policy=job.policy, turn=job.turn, summarise=job.targets)
        yield from proposals.propose(reader.state, reader, request(reader, bare, None, shown, said))


def job_before(reader: Reader, version: int, before: Scene, prune: ev.Pruned) -> Job | None:
    targets = proposals.due_for_summary(reader.state, before, prune)
    return job_for(reader, version, targets) if targets else None
