"""Tags say whom a window is about. They are evidence: encrypted, and destroyed when the whole window is erased."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from uuid import UUID

from provenance_es import limits
from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import stated

Tags = Mapping[str, str | int | UUID]
Pairs = frozenset[tuple[str, str]]
# A shorter value, such as "eu" or "17", is more likely to stand in a reason by chance than to name anybody.
_TELLING = 4


def pairs_of(tags: Tags | None) -> Pairs:
    """Checks a caller's tags. No error repeats a value."""
    if not isinstance(tags, Mapping | None):
        raise InputError(f"tags must be a dict of values by name, not {type(tags).__name__}")
    return _limited(frozenset(_pair(name, value) for name, value in (tags or {}).items()))


def _pair(name: str, value: object) -> tuple[str, str]:
    if "=" in limits.check_name("a tag's name", name) or name.isspace():
        raise InputError("a tag's name must not be blank, or hold '='")
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise InputError(f"the tag {name!r} must be text, a whole number or a UUID, not {type(value).__name__}")
    if isinstance(value, int) and abs(value) >= 10**limits.NAME_LENGTH:
        raise InputError(f"the tag {name!r} must have at most {limits.NAME_LENGTH} digits")
    # A search must find a name however its accents were typed, and whatever space came with it.
    text = unicodedata.normalize("NFC", value if isinstance(value, str) else str(value)).strip()
    return unicodedata.normalize("NFC", name).strip(), limits.check_name(f"the tag {name!r}", text)


def _limited(pairs: Pairs) -> Pairs:
    if len(pairs) > limits.TAGS:
        raise InputError(f"a window takes at most {limits.TAGS} tags, counting each value that a name has had")
    return pairs


def by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for name, value in sorted(pairs):
        named.setdefault(name, []).append(value)
    return named


def stored(aggregate: Aggregate) -> Pairs:
    piece = aggregate.state.tags
    return frozenset(map(tuple, aggregate.texts.get(piece) or ())) if piece >= 0 else frozenset()


def add(aggregate: Aggregate, pairs: Pairs) -> Decision:
    """A window keeps each value that it was ever given, so that no request for erasure misses it."""
    if not pairs <= (old := stored(aggregate)):
        listed = [list(pair) for pair in sorted(_limited(old | pairs))]
        yield from commands.tag(aggregate.state, ev.Tagged(tags=aggregate.texts.put(listed)))


def without_values(reason: str, pairs: Iterable[tuple[str, str]]) -> str:
    """Puts each tag's name, in brackets, where a reason has its value."""
    for name, value in sorted(pairs, key=lambda pair: (-len(pair[1]), pair)):
        reason = f"[{name}]".join(re.split(rf"(?<!\w){re.escape(value)}(?!\w)", reason, flags=re.IGNORECASE))
    return reason


def lasting_reason(aggregate: Aggregate, reason: str) -> str:
    """The reason of a hold or an erasure outlives the window's tags, so it must not repeat their values."""
    stated("a reason", reason)
    # Damaged tags must not keep a window from being held or erased.
    with suppress(CorruptLedgerError):
        return without_values(reason, (pair for pair in stored(aggregate) if len(pair[1]) >= _TELLING))
    return reason
