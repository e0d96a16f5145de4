"""Token counters. A counter maps a text to a number of tokens."""

from collections.abc import Callable
from typing import NamedTuple

from provenance_es.jsontext import utf8


def _class_of(byte: int) -> str:
    if byte >= 0x80:
        return "-" if byte < 0xC0 else "2" if byte < 0xE0 else "3" if byte < 0xF0 else "4"
    char = chr(byte)
    if char.isalnum():
        return "0" if char.isdigit() else "a" if char.islower() else "A"
    return char if char in " \n" else "."


_CLASSES = "".join(map(_class_of, range(256))).encode()
# Hundredths of a token for each byte of a class, and for each pair that tends to start a new token.
_LETTER = 12
_WEIGHTS = ((b" a", 40), (b"A", 30), (b"0", 100), (b".", 50), (b"\n", 60))
_WIDE_WEIGHTS = ((b"2", 30), (b"3", 60), (b"4", 300))


def estimate(text: str) -> int:
    """A weighted count of byte classes, which errs high."""
    classes = utf8(text).translate(_CLASSES)
    weights = _WEIGHTS if text.isascii() else _WEIGHTS + _WIDE_WEIGHTS
    return (_LETTER * len(classes) + sum([weight * classes.count(run) for run, weight in weights]) + 99) // 100


def quarter(text: str) -> int:
    return (len(text) + 3) // 4


class Counter(NamedTuple):
    """`overhead` is added for each message, and for each call and result in it."""

    count: Callable[[str], int]
    overhead: int = 4


BUILT_IN = {"estimate": Counter(estimate), "chars/4": Counter(quarter, 0)}
