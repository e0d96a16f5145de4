"""Summaries by a user's summariser: what it is shown, and the proposal that its answer becomes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain import proposals
from provenance_es.domain.guards import tripped
from provenance_es.domain.history import spans
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Summaries
from provenance_es.domain.prune import scene_of
from provenance_es.domain.state import SUMMARY
from provenance_es.engine import claims
from provenance_es.engine.answers import Answers
from provenance_es.engine.plugins import Plugins, Summariser
from provenance_es.engine.summariser import Attempt, run_summariser


class Job(NamedTuple):
    """What is to be summarised, as the window stood at a version. The summariser runs outside any lock."""

    version: int
    policy: str
    turn: int
    settings: Summaries
    targets: ev.Numbers
    parts: Sequence[str]

    def run(self, plugins: Plugins, summariser: Summariser | None = None) -> "Written":
        summariser = summariser or plugins.summarisers[self.settings.summariser or ""]
        return Written(self, run_summariser(summariser, self.settings, self.parts))


class Written(NamedTuple):
    job: Job
    attempt: Attempt


# Stands for a summary in a turn that is to go on without one.
NONE = Written(Job(-1, "", 0, Summaries(), (), ()), Attempt((), (), "empty"))


class SummaryDue(Exception):
    """Ends a turn's first attempt, so that the summariser can be called."""

    def __init__(self, job: Job) -> None:
        self.job = job


def job_for(answers: Answers, version: int, targets: ev.Numbers) -> Job:
    """Whole messages go into a part while they fit. Each piece of a longer one says which message it is of."""
    state, settings = answers.state, answers.state.policy.summaries
    parts, room = list[list[str]](), 0
    for heading, text in _entries(answers, targets):
        for piece in answers.split(text, max(1, settings.window - answers.meter.text(heading) - 2)) or [""]:
            tokens = answers.meter.text(f"{heading}{piece}\n")
            if tokens > room:
                parts.append([])
                room = settings.window
            parts[-1].append(heading + piece)
            room -= tokens
    return Job(version, state.policy.hash, state.turn - 1, settings, targets, ["\n".join(part) for part in parts])


def _entries(answers: Answers, targets: ev.Numbers) -> Iterator[tuple[str, str]]:
    """Earlier summaries, and then messages, each with its heading."""
    for key in sorted(targets, key=lambda key: (key >= 0, abs(key))):
        if key < 0:
            yield "", answers.texts.transcript(key)
        for number in answers.state.originals([key]) if key >= 0 else ():
            if reading := answers.texts.reading(number):
                yield f"[message {number}, {reading.role}] ", reading.text()


def request(
    answers: Answers, bare: ev.Request, reason: str | None, shown: Sequence[str], said: Sequence[str]
) -> ev.Request:
    """A request with its text stored as evidence, derived from the messages that it names."""
    state, texts = answers.state, answers.texts
    of = spans(claims.sources(answers, bare.summarise, said))
    named = spans(state.originals(bare.targets + bare.keep))
    return bare.model_copy(
        update={
            "reason": texts.put(reason, of=named) if reason else None,
            "shown": tuple(texts.put(part, of=of) for part in shown),
            "said": texts.put(list(said), of=of) if said else None,
            "summary": claims.summary_facts(answers, bare.summarise, said),
        }
    )


def failed(answers: Answers, targets: ev.Numbers, attempt: Attempt, cause: ev.Failure) -> ev.SummaryFailed:
    of, put = spans(answers.state.originals(targets)), answers.texts.put
    shown = tuple(put(part, of=of) for part in attempt.shown)
    said = put(list(attempt.said), of=of) if attempt.said else None
    return ev.SummaryFailed(cause=cause, segments=targets, shown=shown, said=said)


def propose(answers: Answers, written: Written) -> Decision:
    job, (shown, said, failure) = written
    if failure:
        yield from proposals.note_failure(answers.state, failed(answers, job.targets, written.attempt, failure))
    else:
        bare = ev.Request(policy=job.policy, turn=job.turn, summarise=job.targets)
        yield from proposals.propose(answers.state, answers, request(answers, bare, None, shown, said))


def around(answers: Answers, version: int, written: Written | None, turn: Callable[[], Decision]) -> Decision:
    """A turn under a policy that summarises. The first attempt stops where it would prune; the second goes on."""
    state = answers.state
    if written and written.job.version == version:
        yield from propose(answers, written)
    before = scene_of(state) if written is None else None
    for event in turn():
        if before and isinstance(event, ev.Pruned):
            leaving = {key for key, reason in event.removed if key >= 0 and reason != "size"}
            wanted = [slot.key for slot in before.slots if slot.key in leaving or slot.kind == SUMMARY]
            bare = ev.Request(policy=event.policy, turn=state.turn - 1, summarise=tuple(wanted))
            guarded = {key for _, keys in tripped(state, before, bare) for key in keys}
            whole = (key for key in wanted if all(map(state.known, state.originals([key]))))
            targets = tuple(key for key in whole if key not in guarded)
            if any(key >= 0 for key in targets):
                raise SummaryDue(job_for(answers, version, targets))
        yield event
