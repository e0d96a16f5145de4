"""What a search asks for."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

from provenance_es.domain.policy import VERSIONS, Policy
from provenance_es.errors import InputError
from provenance_es.writer.tags import Pairs, Tags, pairs_of

# A moment, a day's start in UTC, seconds since 1970, so long ago, or one of those as text.
When = datetime | date | float | timedelta | str
NEVER = 2**62
# A policy's hash may be cut to so many digits, as it is where people read it.
SHORT_HASH = 12
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PERIOD = re.compile(rf"([0-9]{{1,7}}) ?({'|'.join(_UNITS)})")


def period(text: str) -> timedelta:
    """There is no `m`, which one reader takes for minutes and another for months."""
    if not (match := _PERIOD.fullmatch(text.strip())):
        raise InputError(f"{text[:40]!r} is not a period: write a whole number with s, min, h, d or w, such as 180d")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def microseconds(what: str, when: When) -> int:
    """Text without a zone is in UTC. A `datetime` without one is local, as Python has it."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(when, str):
            when = period(when) if _PERIOD.fullmatch(when.strip()) else datetime.fromisoformat(when.strip())
            when = when.replace(tzinfo=UTC) if isinstance(when, datetime) and not when.tzinfo else when
        if isinstance(when, timedelta):
            when = datetime.now(UTC) - when
        elif isinstance(when, int | float) and not isinstance(when, bool):
            when = datetime.fromtimestamp(when, UTC)
        elif isinstance(when, date) and not isinstance(when, datetime):
            when = datetime.combine(when, time(), UTC)
        if isinstance(when, datetime):
            return (when.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
    raise InputError(f"{what} must be a time such as 2026-03-01 or 2026-03-01T09:00+01:00, or an age such as 7d or 12h")


@dataclass(frozen=True)
class Selection:
    """A window must meet every condition that is set. Times are in microseconds, and `until` is not included.

    `policies` are hashes or their beginnings, of which one must be pinned now.
    """

    tags: Pairs = frozenset()
    since: int = -NEVER
    until: int = NEVER
    policies: tuple[str, ...] = ()
    lost: bool | None = None
    held: bool | None = None
    escalated: bool | None = None

    @classmethod
    def of(
        cls,
        tags: Tags | None = None,
        since: When | None = None,
        until: When | None = None,
        policy: Policy | str | None = None,
        lost: bool | None = None,
        held: bool | None = None,
    ) -> Self:
        """Checks the arguments of `Ledger.find`."""
        first = -NEVER if since is None else microseconds("since", since)
        end = NEVER if until is None else microseconds("until", until)
        if since is not None and until is not None and first >= end:
            raise InputError("since must be earlier than until. A date alone means the start of that day, in UTC")
        if not isinstance(lost, bool | None) or not isinstance(held, bool | None):
            raise InputError("lost and held must be True, False or None")
        return cls(pairs_of(tags), first, end, _hashes(policy), lost, held)


def is_hash(text: str) -> bool:
    return bool(re.fullmatch(f"[0-9a-f]{{{SHORT_HASH},64}}", text))


def _hashes(policy: Policy | str | None) -> tuple[str, ...]:
    if isinstance(policy, Policy):
        return tuple(sorted({policy.under(version).hash for version in VERSIONS}))
    if policy is None:
        return ()
    if not isinstance(policy, str) or not is_hash(policy):
        raise InputError(f"policy must be a Policy, or at least the first {SHORT_HASH} digits of its hash")
    return (policy,)
