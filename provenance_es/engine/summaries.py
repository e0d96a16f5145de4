"""Summaries by a user's summariser: what it is shown, and the proposal that its answer becomes."""

from collections.abc import Callable, Sequence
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
    state, settings = answers.state, answers.state.policy.summaries
    in_order = sorted(targets, key=lambda key: (key >= 0, abs(key)))
    parts = answers.split("\n".join(map(answers.texts.transcript, in_order)), settings.window)
    return Job(version, state.policy.hash, state.turn - 1, settings, targets, parts)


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


def propose(answers: Answers, written: Written) -> Decision:
    job, (shown, said, failure) = written
    if failure:
        of = spans(answers.state.originals(job.targets))
        pieces = tuple(answers.texts.put(part, of=of) for part in shown)
        yield ev.SummaryFailed(cause=failure, segments=job.targets, shown=pieces)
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
            targets = tuple(key for key in wanted if key not in guarded)
            if any(key >= 0 for key in targets):
                raise SummaryDue(job_for(answers, version, targets))
        yield event
