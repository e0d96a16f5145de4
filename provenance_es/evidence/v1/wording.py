"""The fixed wording of markers and receipts. Markers are not stored, so theirs is part of the stored format."""

import re
from collections.abc import Callable, Sequence

from provenance_es.domain.state import GAP, RECALL_START, Line

OMITTED_MEDIA = "[attachment left out]"
_REASONS = {
    "score": "pruned for room",
    "floor": "pruned as low in weight",
    "share": "pruned, its class was full",
    "duplicate": "pruned as a duplicate",
    "size": "cut for size",
    "proposal": "dropped on request",
    "summary": "summarised",
}
_DOORS = {
    "user-words": "user instructions",
    "negative-result": "unresolved failures",
    "load-bearing": "grounds of decisions",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")


def span(first: int, last: int) -> str:
    return f"message {first}" if first == last else f"messages {first}-{last}"


def marker(kind: int, first: int, last: int) -> str:
    if kind == GAP:
        return f"[{span(first, last)} pruned]"
    return f"[old {span(first, last)}, recalled:]" if kind == RECALL_START else "[end of recall]"


def tombstone(first: int, last: int) -> str:
    return "[text erased]" if first < 0 else f"[{span(first, last)} erased]"


def too_large(first: int, last: int) -> str:
    return f"[{span(first, last)} cut: recall it]"


def cut_here(number: int, characters: int) -> str:
    return f"[... {characters} characters cut: recall {number} ...]"


def tool_name(name: str) -> str:
    """A model chooses these, and a receipt stands in the user's role, so only a plain name gets through."""
    return _NOT_IN_A_NAME.sub("_", name[:64])


def short_receipt(line: Line) -> str:
    """For a room too small for any line in full."""
    return f"[{line.number} repeats {line.other}]" if line.kind == "repeat" else f"[if needed, recall {line.number}]"


def receipt(lines: Sequence[Line], names: Callable[[int], str]) -> str:
    """`names` gives the tools that a message's segment called."""
    groups: dict[str, list[str]] = {}
    for line in lines:
        if line.kind == "repeat":
            heading = f"{names(line.number)} {line.number} repeats {line.other} (call {line.times}), which was"
            groups[heading] = [_REASONS[line.reason]]
        elif line.kind == "tool":
            groups.setdefault(f"already run, {_REASONS[line.reason]}:", []).append(
                f"{names(line.number)} {line.number}"
            )
        else:
            groups.setdefault(f"{_DOORS[line.kind]} left:", []).append(str(line.number))
    return f"[{'; '.join(f'{heading} ' + ', '.join(items) for heading, items in groups.items())}. Recall by number]"
