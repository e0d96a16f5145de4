"""The record's codes in plain words. A code that is not listed here is shown as it stands."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from provenance_es.audit.verdict import KINDS, ROUTINE, WAYS
from provenance_es.domain.policy import Policy

REASONS = {
    "score": "other material scored higher and filled the room",
    "floor": "its weight was below the policy's minimum",
    "share": "the room reserved for its kind was full",
    "duplicate": "a later message repeated it",
    "size": "it was too long to stay whole",
    "proposal": "it was dropped on request",
    "summary": "a summary took its place",
    "outdated": "a later message had outdated it",
    "once": "it was a note for one turn",
}
# What an escalation is about: one-way doors and guards.
PROTECTED = {
    "user-words": "The user's own words",
    "negative-result": "The last copy of a failure",
    "last-negative": "The last copy of a failure",
    "load-bearing": "The grounds of a decision, summary or policy change",
    "pinned-text": "Pinned text",
    "unsupported-decision": "A decision that the summary states without a source",
    "assertion": "The summary",
}
ESCALATIONS = {
    "door": "Protected text left the view",
    "halt": "A turn was halted rather than lose protected text",
    "guard": "A proposal touched protected text, and needs a person's approval",
    "assertion": "Summaries hold more unquoted claims than the policy allows",
}
REFUSALS = {
    "overflow": "A turn was refused: what must stay did not fit the budget",
    "door": "A turn was refused: it would have lost protected text",
    "unstable": "A turn was refused: the scores did not settle",
}
OBJECTIONS = {
    "policy": "it named a policy that was not in force",
    "stale": "it was made from an outdated view",
    "unknown": "it named something that does not exist, or named it twice",
    "absent": "what it named had already left the view",
    "newest": "the newest message always stays",
    "empty": "it named nothing",
    "too-large": "the summary was too long",
    "no-gain": "the summary saved no room",
    "assertion": "the summary had too many unquoted claims",
    "order": "it conflicted with a removal made since",
}
BREACHES = {
    "lost-pin": "The observed pruner left out pinned text",
    "lost-user-words": "The observed pruner left out the user's own words",
    "lost-negative": "The observed pruner left out the last copy of a failure",
    "uncited-text": "The observed pruner added text of its own",
    "over-budget": "The observed pruner went over the budget",
}
RECALLS = {
    "automatic": "Recalled automatically, because the user's new words needed it",
    "restored": "A rule came back automatically, because the assistant reached its subject",
    "request": "Recalled on request",
    "read": "Read out on request, leaving the view as it was",
}


def for_script() -> dict[str, Any]:
    """`settings` says what each setting of a policy means, by its dotted name."""
    settings = dict(_described(Policy, ""))
    return {"settings": settings, "reasons": REASONS, "kinds": KINDS, "ways": WAYS, "routine": ROUTINE}


def _described(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, str]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _described(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field.description or (prefix and section.__doc__) or ""
