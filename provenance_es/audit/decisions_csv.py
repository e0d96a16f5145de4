"""A window's decisions as rows for a spreadsheet. Like the chain, they hold no conversation text."""

import re
from collections.abc import Iterable

from provenance_es.domain import events as ev
from provenance_es.domain.state import POLICY_TEXT
from provenance_es.evidence.claims import name_of
from provenance_es.writer.aggregate import Record

COLUMNS = ("window", "event", "time", "actor", "turn", "decision", "cause", "messages", "tokens", "policy")
_FORMULA = re.compile(r"""(^|[;,])([\s"]*[=+\-@＝＋－＠])""")


def as_text(cell: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text. Some split cells at a semicolon, even in quotes."""
    return _FORMULA.sub(r"\1'\2", cell)


def _named(keys: Iterable[int]) -> str:
    return " ".join(str(name_of(key)) for key in keys)


def _lost(breach: ev.Breach, subjects: ev.Numbers) -> str:
    """The subjects of other breaches are places in a request, or its tokens."""
    return _named(n if n >= 0 else POLICY_TEXT for n in subjects) if breach.startswith("lost-") else ""


def _details(event: ev.Event) -> list[tuple[str, str]]:
    """The cause and the messages of each row. A segment goes by its first message."""
    match event:
        case ev.Pruned():
            reasons = dict.fromkeys(reason for _, reason in event.removed)
            removed = [(r, _named(key for key, reason in event.removed if reason == r)) for r in reasons]
            return [(f"{event.cause}: {reason}", keys) for reason, keys in removed] or [(event.cause, "")]
        case ev.Recalled() | ev.TurnRefused() | ev.SummaryFailed():
            return [(event.cause, _named(event.segments))]
        case ev.Expired():
            return [("once", _named(event.segments))]
        case ev.Proposed():
            refusals = [event.objection[0]] if event.objection else [guard for guard, _ in event.guards]
            return [(f"refused: {' '.join(refusals)}" if refusals else "accepted", _named(event.request.targets))]
        case ev.Escalated():
            # The subjects of that guard are claims of a summary, not messages.
            cause = event.cause if event.joins is None else f"{event.cause}: joins event {event.joins}"
            return [(cause, _named(key for key, why in event.subjects if why != "unsupported-decision"))]
        case ev.Resolved():
            return [(f"{'approved' if event.approved else 'dismissed'} event {event.escalation}", "")]
        case ev.Observed():
            return [(kind, _lost(kind, subjects)) for kind, subjects in event.violations] or [("", "")]
        case ev.Pinned() | ev.Released():
            return [("", _named([event.segment]))]
        case ev.Rewound():
            return [("", f"from {event.to}")]
        case ev.Erased():
            return [("", "all" if event.messages is None else _named(event.messages))]
        case ev.HoldSet():
            return [("placed" if event.held else "lifted", "")]
        case ev.Justified() | ev.Drafted() | ev.Amended():
            return [("", _named(event.cites))]
        case ev.Opened() | ev.TurnTaken():
            return [("", "")]
    return []


def rows_of(record: Record, turn: int, policy: str) -> list[tuple[object, ...]]:
    """`turn` is the turn that was in preparation, and `policy` the hash of the one in force after the event."""
    event, details = record.event, _details(record.event)
    if not details:
        return []
    place = as_text(record.window), record.version, record.at.isoformat(), as_text(record.actor or ""), turn
    tokens = event.tokens if isinstance(event, ev.TurnTaken | ev.Observed) else ""
    return [(*place, event.name.partition(".")[0], why, as_text(which), tokens, policy) for why, which in details]
