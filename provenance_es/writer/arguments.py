"""Checks of what callers give, so that a wrong argument is an `InputError` that names it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from provenance_es import jsontext
from provenance_es.domain.events import Numbers
from provenance_es.errors import InputError
from provenance_es.evidence.claims import key_of
from provenance_es.record.signing import Signer, VerifierKey

T = TypeVar("T")
# Messages by number, and summaries by name, such as "s12".
Names = Sequence[int | str]


def stated(what: str, text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{what} must be given, as text")
    jsontext.encode(text)
    return text


def whole(what: str, number: int) -> int:
    if type(number) is not int or abs(number) >= 10**18:
        raise InputError(f"{what} must be a whole number of at most 18 digits")
    return number


def one_of(kind: type[T], given: T) -> T:
    if not isinstance(given, kind):
        raise InputError(f"expected a {kind.__name__}, not {type(given).__name__}")
    return given


def listed(what: str, given: Iterable[T]) -> list[T]:
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping):
        raise InputError(f"expected a list of {what}, not {type(given).__name__}")
    return list(given)


def named(what: str, given: Mapping[str, T] | None) -> dict[str, T]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what} must be a dict of functions by name, not {type(given).__name__}")
    return dict(given or {})


def place(what: str, given: str | os.PathLike[str]) -> str:
    """A path or a URL. The error does not repeat it, since a URL may hold a password."""
    with suppress(TypeError, UnicodeError):
        if isinstance(text := os.fspath(given), str) and b"\0" not in os.fsencode(text):
            return text
    raise InputError(f"{what} must be a path, with no character that a file name cannot hold")


def key_of_approver(approver: Signer | None) -> str | None:
    if approver is not None and not isinstance(getattr(approver, "key", None), VerifierKey):
        raise InputError(f"an approver must be a Signer, not {type(approver).__name__}")
    return str(approver.key) if approver else None


def cited(names: Names) -> Numbers:
    return tuple(sorted(set(map(key_of, listed("message numbers", names)))))
