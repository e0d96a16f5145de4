"""Token counters. A counter maps a text to a number of tokens."""

import re
from collections.abc import Callable
from typing import NamedTuple

from provenance_es.jsontext import utf8

# Fiftieths of a token for a byte, fitted to the Tekken tokenizer. A later entry overrides an earlier one.
_SPACE, _BREAK, _LETTER, _CAPITAL, _DIGIT = 2, 18, 12, 23, 67
_BYTE_COSTS = (
    (range(0x80), 50),
    (range(0x21, 0x7F), 29),
    (b"\t\n\r", _BREAK),
    (b" ", _SPACE),
    (range(ord("a"), ord("z") + 1), _LETTER),
    (b"jkqxz", 90),  # Common only where words split badly: in random ids, and in languages other than English.
    (range(ord("A"), ord("Z") + 1), _CAPITAL),
    (b"0123456789", _DIGIT),
    # Beyond ASCII, a character is priced by its first byte.
    (range(0xC0, 0xE0), 28),
    (range(0xD0, 0xD4), 20),  # Cyrillic
    (range(0xE0, 0xF0), 35),
    (b"\xe2\xee\xef", 75),  # Symbols
    (range(0xE4, 0xEA), 59),  # Han
    (range(0xF0, 0x100), 200),  # Emoji
)
_COST_OF = {byte: cost for members, cost in _BYTE_COSTS for byte in members}
_COSTS = bytes(_COST_OF.get(byte, 0) for byte in range(256))
# Pairs that start a new token.
_NUMBER, _HUMP, _INDENT = bytes([_SPACE, _DIGIT]), bytes([_LETTER, _CAPITAL]), bytes([_BREAK, _SPACE])
# Scripts that a tokenizer spells out byte by byte, such as Odia, Sinhala, Lao, Tibetan, Ethiopic and Khmer.
_SPELT_OUT = re.compile("[\u0700-\u08ff\u0b00-\u0b7f\u0d80-\u0dff\u0e80-\u0fff\u1200-\u1dff\ua000-\uabff]")


def estimate(text: str) -> int:
    """A weighted count of bytes, which errs high."""
    costs = utf8(text).translate(_COSTS)
    starts = costs.count(_NUMBER) + costs.count(_HUMP) + costs.count(_INDENT)
    rare = 0 if text.isascii() else len(_SPELT_OUT.findall(text))
    return (sum(costs) + 60 * starts + 125 * rare + 49) // 50


def quarter(text: str) -> int:
    return (len(text) + 3) // 4


class Counter(NamedTuple):
    """`overhead` is added for each message, and for each call and result in it."""

    count: Callable[[str], int]
    overhead: int = 4


BUILT_IN = {"estimate": Counter(estimate), "chars/4": Counter(quarter, 0)}
