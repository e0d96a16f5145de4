"""Makes every recorded decision again, with the code that made it, and compares."""

import struct
from collections.abc import Collection
from typing import Any

from provenance_es.domain import calls, commands
from provenance_es.domain import events as ev
from provenance_es.domain.apply import apply
from provenance_es.domain.decide import begins_turn, decide
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.scene import Scene, scene_of
from provenance_es.domain.state import State
from provenance_es.domain.turn import messages_of_turn, take_turn
from provenance_es.errors import PolicyDriftError, ProvenanceError
from provenance_es.verifier.exceptions import OF_NOTE, SKIPPED, exceptions
from provenance_es.verifier.findings import Kind, Lost, Report, Violation
from provenance_es.verifier.recorded import Divergence, Recorded
from provenance_es.verifier.roll_outs import RollOuts

# Events go by their exact type here, since `isinstance` of a model is slow.
_DECISIONS = {ev.Pruned, ev.TurnTaken, ev.TurnRefused, ev.Recalled, ev.Proposed, ev.Observed, ev.Amended}
# What a decision raises when it is given values that no honest writer records.
_MISFITS = (ProvenanceError, ArithmeticError, LookupError, ValueError, TypeError, AttributeError, struct.error)
REPORTED = "usage and errors that the provider reported, which set the size of later views"
_CALLS_TRUSTED = (
    "each call's model, settings, usage and outcome are as the writer recorded them, and are taken on trust"
)


class Replay:
    """Replay at `decisions` depth. `authored` holds the hashes of the policies that may have run, if any."""

    def __init__(self, window: str, report: Report, authored: Collection[str] = ()) -> None:
        self.window, self.report, self._authored = window, report, authored
        self.state, self.roll_outs = State(), RollOuts()
        self.recorded = Recorded(self.state)
        self.inputs: Inputs = self.recorded
        # The policies of drafts, by their numbers, as far as the text at hand shows them.
        self.drafts: dict[int, str] = {}
        self._commit: list[ev.Event] = []
        self._refusal: ev.TurnRefused | None = None
        self._unsummarised: Scene | None = None
        # Whether the commit in hand names its actor.
        self.named = True

    def commit(self, events: list[ev.Event]) -> None:
        """Raises `Divergence` with the state as it was before the event that diverges."""
        queue, state = self.recorded.queue, self.state
        queue.extend(events)
        self._commit = events
        try:
            while queue:
                version = state.version
                for expected in self.decide(queue[0]):
                    actual = queue[0] if queue else None
                    if type(actual) is not type(expected) or vars(actual) != vars(expected):
                        raise _difference(expected, actual)
                    self.accept(expected)
                    queue.popleft()
                if state.version == version:
                    raise Divergence("no command gives this event here", None, queue[0].name)
        except Divergence as divergence:
            raise self._classified(divergence) from None
        except _MISFITS as error:
            if self.is_fatal(error):
                raise
            if isinstance(error, PolicyDriftError):
                raise Divergence(str(error), error.expected, error.actual, "policy-drift") from None
            reason = str(error) if isinstance(error, ProvenanceError) else "its values do not fit the window"
            raise self._classified(Divergence(f"the event could not have been made: {reason}")) from None

    def is_fatal(self, error: Exception) -> bool:
        """Whether an error is the verifier's own trouble, and says nothing of the record."""
        return False

    def accept(self, event: ev.Event) -> None:
        state = self.state
        version, turn, lost = state.version, state.turn, state.lost
        if type(event) in OF_NOTE:
            found = exceptions(state, event, self._unsummarised)
            self.report.exceptions.update(found)
            # A writer skips a summary when another came first, which the record cannot show.
            self.report.not_recomputed.update([SKIPPED] if SKIPPED in found else [])
        elif not self.named and (type(event) is ev.Appended or type(event) is ev.Rewound) and event.asked:
            raise Divergence("a named actor is said to have asked for this, and the commit names none")
        if type(event) is ev.Adopted:
            self.roll_outs.check(state.policy, event)
        try:
            apply(state, event)
        except BaseException:
            state.version = version
            raise
        for loss in state.losses if state.lost > lost else ():
            self.report.losses[loss.kind] += loss.count
            self.report.lost.append(Lost(self.window, state.version, turn, **vars(loss)))
        if type(event) in _DECISIONS:
            self.report.decisions += 1
        if type(event) is ev.Observed:
            self.report.violations += (
                Violation(kind, self.window, state.version, event.turn, subjects) for kind, subjects in event.violations
            )
        elif type(event) is ev.Answered:
            self.report.notes += [_CALLS_TRUSTED] * (_CALLS_TRUSTED not in self.report.notes)
            gauge = state.gauges.get(calls.cell(state, event.turn, calls.MODEL))
            if gauge and gauge.most < state.policy.budget:
                self.report.not_recomputed[REPORTED] += 1
        elif type(event) is ev.Opened or type(event) is ev.Amended:
            self._check_policy(event)

    def _check_policy(self, event: ev.Opened | ev.Amended) -> None:
        state = self.state
        if isinstance(event, ev.Amended) and not state.lineage[-2].approvers:
            note = "the policy names no approvers, so the actor of an amendment is asserted, not authenticated"
            self.report.notes += [note] * (note not in self.report.notes)
        if self._authored and state.policy.hash not in self._authored:
            state.version -= 1
            raise Divergence(
                "the policy that ran is not among those authored",
                sorted(self._authored),
                state.policy.hash,
                "policy-drift",
            )

    def decide(self, event: ev.Event) -> Decision:
        """The command that a recorded event begins."""
        state, inputs = self.state, self.inputs
        if not state.version and not isinstance(event, ev.Opened):
            raise Divergence("a window starts by being opened", ev.Opened.name, event.name, "order")
        return self._turn() if begins_turn(event) else decide(state, inputs, event)

    def _turn(self) -> Decision:
        """Only a refusal records how many messages came with the turn, and more than its commit holds mean a retry."""
        stored = 0
        for event in self.recorded.queue:
            if type(event) is ev.TurnRefused:
                appended = sum(type(each) is ev.Appended for each in self._commit)
                stored = messages_of_turn(appended, self._refusal if event.stored > appended else None)
                self._refusal = event
        self._unsummarised = None
        due = self.state.policy.summaries.summariser and ev.Pruned in map(type, self.recorded.queue)
        if due and not any(map(_asks_summariser, self._commit)):
            self._unsummarised = scene_of(self.state)
        return take_turn(self.state, self.inputs, stored)

    def _classified(self, divergence: Divergence) -> Divergence:
        """Whatever differed first, a prune under another policy or from another window is reported as that."""
        state, event = self.state, self.recorded.next
        if not state.lineage or divergence.kind == "policy-drift":
            return divergence
        ran, where = _policy_named(event), "that is not the pinned one"
        if ran in (None, state.policy.hash) and divergence.kind == "decision":
            ran, where = self._draft_that_gives(event), "that was drafted and never approved"
        if ran not in (None, state.policy.hash):
            message = f"the decision was made under a policy {where}"
            return Divergence(message, state.policy.hash, ran, "policy-drift")
        if isinstance(event, ev.Pruned):
            expected = {"turn": state.turn, "before": state.digest(state.slots.values())}
            if expected != (actual := {"turn": event.turn, "before": event.before}):
                return Divergence("the prune was made on another window than the one here", expected, actual, "order")
        if isinstance(event, ev.Appended) and event.number != len(state.history):
            return Divergence("the message is out of order", len(state.history), event.number, "order")
        if isinstance(event, ev.TurnTaken) and event.turn != state.turn:
            return Divergence("the turn is out of order", state.turn, event.turn, "order")
        return divergence

    def _draft_that_gives(self, event: ev.Event | None) -> str | None:
        """The hash of an open draft that gives the event, which the pinned policy does not."""
        state, pinned = self.state, self.state.lineage
        for number, drafted in state.drafts.items() if event and self.inputs is self.recorded else ():
            try:
                draft = commands.parse_policy(drafted.policy or self.drafts[number])
                state.lineage = (*pinned, draft)
                claimed = _under(event, draft.hash)
                if next(self.decide(claimed), None) == claimed:
                    return draft.hash
            except (Divergence, *_MISFITS):
                continue
            finally:
                state.lineage = pinned
        return None


def _asks_summariser(event: ev.Event) -> bool:
    return type(event) is ev.SummaryFailed or (type(event) is ev.Proposed and bool(event.request.shown))


def _policy_named(event: ev.Event | None) -> str | None:
    """The hash of the policy that an event says it was decided under."""
    if isinstance(event, ev.Proposed):
        return None if event.objection and event.objection[0] == "policy" else event.request.policy
    if isinstance(event, ev.Drafted | ev.Amended):
        return event.parent
    return event.policy if isinstance(event, ev.Pruned | ev.TurnRefused | ev.Observed | ev.Framed) else None


def _under(event: Any, policy: str) -> Any:
    """An event as it would name another policy."""
    if isinstance(event, ev.Proposed):
        return event.model_copy(update={"request": _under(event.request, policy)})
    return event.model_copy(update={"policy": policy}) if hasattr(event, "policy") else event


def _difference(expected: ev.Event, actual: ev.Event | None) -> Divergence:
    if actual is None or actual.name != expected.name:
        return Divergence(f"replay gives {expected.name} here", expected.name, actual and actual.name)
    ours, theirs = _differing(expected.model_dump(mode="json"), actual.model_dump(mode="json"))
    kind: Kind = "unstable" if "stable" in ours.get("denominator", ()) else "decision"
    return Divergence(f"the recorded {actual.name} differs from its replay in {', '.join(ours)}", ours, theirs, kind)


def _differing(ours: Any, theirs: Any) -> tuple[Any, Any]:
    """Two JSON values, less the fields in which they agree."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs) == 1:
        return _differing(ours[0], theirs[0])
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours, theirs
    pairs = {key: _differing(ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
