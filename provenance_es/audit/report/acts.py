"""What was done to a window, apart from messages and turns: by whom, when, why and under which policy."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from provenance_es.audit.report import wording
from provenance_es.audit.report.lives import Lives
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.observe import left_out
from provenance_es.domain.state import State
from provenance_es.evidence.claims import name_of
from provenance_es.writer.aggregate import Record

Act = dict[str, Any]
Kind = Literal["prune", "policy", "escalation", "violation", "refusal", "other"]
# These show in the views themselves, or belong to the opening or the amendment before them.
_ROUTINE = (
    ev.Appended, ev.TurnTaken, ev.Framed, ev.Repaired, ev.Stripped, ev.Rearranged, ev.FormatDeclared, ev.Reread,
    ev.Asked, ev.Answered,
)  # fmt: skip


def _names(keys: Iterable[int]) -> list[int | str]:
    return list(map(name_of, keys))


class Acts:
    """In an act, `about` holds labelled lists of segments, and `quote` is the evidence of a reason or a query."""

    def __init__(self, state: State, lives: Lives) -> None:
        self._state, self._lives = state, lives
        self.all: list[Act] = []
        self.prunes: list[Act] = []
        # The act that erased each piece of evidence.
        self.erasures: dict[int, int] = {}
        self._escalations: dict[int, tuple[Act, Act | None]] = {}
        # The proposal that was made or approved last, which the next prune by proposal carries out.
        self._proposal: Act | None = None
        self._approval: Act | None = None

    def place(self, record: Record) -> Act:
        at = record.at.strftime("%Y-%m-%d %H:%M:%S UTC")
        return {"event": record.version, "at": at, "actor": record.actor, "policy": len(self._state.lineage) - 1}

    def _add(self, record: Record, kind: Kind, title: str, quote: ev.Piece | None = None, **more: Any) -> Act:
        act = {**self.place(record), "index": len(self.all), "turn": self._state.turn, "kind": kind, "title": title}
        self.all.append(act | {"quote": quote and quote.n, "about": []} | more)
        return self.all[-1]

    def _other(self, record: Record, title: str, quote: ev.Piece | None, label: str, keys: Iterable[int]) -> int:
        self._add(record, "other", title, quote, about=[(label, _names(keys))])
        return len(self.all) - 1

    def _messages(self, *keys: int) -> list[int]:
        return self._state.originals(key for key in keys if key >= 0)

    def _segments(self, keys: Sequence[int]) -> list[int | str]:
        """The names of all the messages in some segments, and of any summaries among them."""
        return _names([*self._messages(*keys), *(key for key in keys if key < 0)])

    def before(self, record: Record) -> None:
        """Notes an event that is about to be applied."""
        state, lives, event = self._state, self._lives, record.event
        match event:
            case _ if isinstance(event, _ROUTINE):
                pass
            case ev.Opened():
                self._add(record, "policy", "Set when the window was opened", policy=0)
            case ev.Amended():
                self._amended(record, event)
            case ev.Drafted():
                title = "A new policy was drafted. A draft does nothing until it is approved"
                self._other(record, title, event.reason, "Because of", event.cites)
            case ev.Pruned():
                self._pruned(record, event)
            case ev.Observed():
                self._observed(record, event)
            case ev.Proposed():
                self._proposed(record, event)
            case ev.Escalated():
                self._escalated(record, event)
            case ev.Resolved():
                escalation, proposal = self._escalations[event.escalation]
                title = f"Escalation {event.escalation} was {'approved' if event.approved else 'dismissed'}"
                act = self._add(record, "other", title, event.reason, approved=event.approved)
                escalation["resolution"], self._proposal, self._approval = act["index"], proposal, act
            case ev.TurnRefused():
                title = wording.REFUSALS.get(event.cause, event.cause)
                self._add(record, "refusal", title, about=[("At stake", self._segments(event.segments))])
            case ev.Recalled():
                self._recalled(record, event)
            case ev.Expired():
                numbers = self._messages(*event.segments)
                index = self._other(record, "A note for one turn left the view", None, "Note", numbers)
                self.all[index]["cause"] = "the end of its turn"
                lives.took_out(numbers, index, "once")
            case ev.Recounted():
                self._add(record, "other", "Every message was read and counted again, under the amended policy")
            case ev.Pinned():
                numbers = self._messages(event.segment)
                lives.put_in(numbers, self._other(record, "A pin was set", None, "On", numbers))
            case ev.Released():
                numbers = self._messages(event.segment)
                lives.put_in(numbers, self._other(record, "A pin was released", event.reason, "On", numbers))
            case ev.Rewound():
                later = range(max(event.to, 0), len(state.history))
                numbers = [n for n in later if not state.history.traits(n) & h.RETRACTED]
                index = self._other(record, "The conversation was rewound", event.reason, "Withdrawn", numbers)
                self.all[index]["cause"] = "a rewind"
                lives.took_out(filter(state.known, numbers), index)
            case ev.Erased():
                named = range(len(state.history)) if event.messages is None else event.messages
                numbers = [n for n in named if not state.row(n).traits & h.ERASED]
                index = self._other(record, "Text was erased", event.reason, "Erased", numbers)
                self.all[index]["cause"] = "an erasure"
                self.erasures |= dict.fromkeys(event.pieces, index)
                lives.took_out(numbers, index)
            case ev.Justified():
                self._other(record, "A decision was recorded", event.decision, "Because of", event.cites)
            case ev.Repeated():
                title = "A tool was called again after its earlier result had left the view"
                self._other(record, title, None, "Results", (event.earlier, event.number))
            case ev.SummaryFailed():
                self._other(record, f"The summariser gave no summary ({event.cause})", None, "Of", event.segments)
            case ev.Tagged():
                self._add(record, "other", "The window was given tags")
            case ev.Adopted():
                cited = ", ".join(map(str, event.roll_outs))
                self._add(
                    record, "other", f"A new policy was taken up, as authorised for all windows (roll-out {cited})"
                )
            case ev.HoldSet():
                self._add(record, "other", f"A legal hold was {'placed' if event.held else 'lifted'}", event.reason)
            case _:
                self._add(record, "other", f"The event {event.name} was recorded")

    def _recalled(self, record: Record, event: ev.Recalled) -> None:
        cause = "restored" if event.cause == "automatic" and event.layout else event.cause
        numbers = self._messages(*event.segments)
        if event.cause == "automatic" and not numbers:
            return
        index = self._other(record, wording.RECALLS.get(cause, cause), event.query, "Found", numbers)
        if (event.markers or event.layout) and event.text:
            self._lives.put_part(numbers, event.text.key)
        elif event.before is not None:
            self._lives.put_copies(numbers, index)
        elif event.markers or event.layout:
            self._lives.put_in(numbers, index, "recalled")

    def _amended(self, record: Record, event: ev.Amended) -> None:
        title = "Amended" if event.draft is None else f"Approved from the draft of event {event.draft}"
        act = self._add(record, "policy", title, event.reason, policy=len(self._state.lineage))
        act.update(about=[("Because of", _names(event.cites))], approver=event.approval and event.approval[0])

    def _prune(self, record: Record, cause: str, removed: Iterable[tuple[list[int], str | None]]) -> Act:
        act = self._add(record, "prune", f"Prune {len(self.prunes) + 1}", cause=cause, before=self._state.tokens)
        self.prunes.append(act)
        for numbers, reason in removed:
            self._lives.took_out(numbers, act["index"], reason)
        return act

    def _pruned(self, record: Record, event: ev.Pruned) -> None:
        denominator = event.denominator
        removed = [(self._messages(key), reason) for key, reason in event.removed]
        act = self._prune(record, event.cause, removed)
        act["removed"] = [(name_of(key), reason) for key, reason in event.removed]
        act["doors"] = [(name_of(key), wording.PROTECTED.get(door, door)) for key, door in event.doors]
        act["digests"] = {"policy": event.policy, "evidence": event.evidence, "before": event.before}
        act["digests"]["after"] = event.after
        act["denominator"] = {
            "scores": [(name_of(key), score) for key, score in denominator.scores.items()],
            "queries": denominator.queries,
            "passes": len(denominator.passes),
            **denominator.model_dump(include={"before", "after", "stable"}),
        }
        if event.cause == "proposal" and self._proposal:
            act.update(proposal=self._proposal["index"], approval=self._approval and self._approval["index"])

    def _observed(self, record: Record, event: ev.Observed) -> None:
        if lost := left_out(self._state, event.sent):
            act = self._prune(record, "observed", [(lost, None)])
            act.update(after=event.tokens, removed=[(number, None) for number in lost])
        for breach, subjects in event.violations:
            named = [n if n >= 0 else "policy" for n in subjects] if breach.startswith("lost-") else []
            self._add(record, "violation", wording.BREACHES.get(breach, breach), about=[("Left out", named)])

    def _proposed(self, record: Record, event: ev.Proposed) -> None:
        request = event.request
        code = event.objection[0] if event.objection else ""
        why = wording.OBJECTIONS.get(code, code) or "it touched protected text"
        title = "A proposal was accepted" if event.accepted else f"A proposal was refused: {why}"
        asked = {"To drop": request.drop, "To summarise": request.summarise, "To keep": request.keep}
        act = self._add(record, "other" if event.accepted else "refusal", title, request.reason)
        act.update(proposed=True, summariser=bool(request.shown))
        act.update(about=[(what, self._segments(keys)) for what, keys in asked.items()])
        self._proposal, self._approval = act, None

    def _escalated(self, record: Record, event: ev.Escalated) -> None:
        if event.joins is not None:
            self._joined(record, event, self._escalations[event.joins][0])
            return
        subjects: dict[str, list[int]] = {}
        for key, why in event.subjects:
            # The subjects of this guard are claims of a summary, not messages.
            subjects.setdefault(wording.PROTECTED.get(why, why), []).extend([key] * (why != "unsupported-decision"))
        act = self._add(record, "escalation", wording.ESCALATIONS.get(event.cause, event.cause), resolution=None)
        act["about"] = [(label, self._segments(keys) or None) for label, keys in subjects.items()]
        self._escalations[record.version] = act, self._proposal if event.request else None

    def _joined(self, record: Record, event: ev.Escalated, waiting: Act) -> None:
        """One answer closes both, so the open escalation lists these losses too."""
        about = dict(waiting["about"])
        for key, why in event.subjects:
            label = wording.PROTECTED.get(why, why)
            about[label] = [*(about.get(label) or ()), *self._segments([key])]
        waiting["about"] = list(about.items())
        title = f"More protected text left the view, and joined escalation {event.joins}"
        self._other(record, title, None, "Lost", self._messages(*(key for key, _ in event.subjects)))
