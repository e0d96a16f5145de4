"""The fixed wording of version 2's notes. None of it stands in the assistant's voice."""

from collections.abc import Sequence

from provenance_es.domain.state import RECALL_START
from provenance_es.evidence.v1.wording import span

CUT = "[…]"
SHORTEST_NOTE = "[Earlier messages were removed]"
_ABRIDGED = "Older parts of this conversation were removed or shortened. Old requests with no answer here were answered"
_RECALL = ". The recall tool finds what is missing"


def marker(kind: int, first: int, last: int) -> str:
    return "[Copies of old messages, already dealt with, for reference:]" if kind == RECALL_START else "[End of copies]"


def abridged(lost_instructions: Sequence[int], can_recall: bool, briefly: bool = False) -> str:
    lost = f". No room for the user's instructions in message {', '.join(map(str, lost_instructions))}"
    return f"[{SHORTEST_NOTE[1:-1] if briefly else _ABRIDGED}{lost if lost_instructions else ''}{_RECALL * can_recall}]"


def steps(lists: Sequence[tuple[str, Sequence[str]]], can_recall: bool) -> str:
    lines = "".join(f"\n{heading}: {', '.join(items)}" for heading, items in lists if items)
    return f"[Not part of this result. Older steps were removed or shortened{_RECALL * can_recall}.{lines}]"


def repeated(name: str, earlier: int, times: int, can_recall: bool) -> str:
    left = f"Its last result, message {earlier}, was removed"
    return (
        f"[Not part of this result: this is call {times} of {name} with these arguments. {left}{_RECALL * can_recall}]"
    )


def cut_from(number: int, can_recall: bool) -> str:
    return f"[… cut for size{f': recall message {number} to read the rest' * can_recall} …]"


def too_large(first: int, last: int) -> str:
    return f"[{span(first, last)}: too large to show]"


def argument(name: str) -> str:
    """Stands in a result, before what is shown of an argument that its call is shown without."""
    return f"(argument {name})"
