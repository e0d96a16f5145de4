"""Splits text into search terms, by bytes, so that no Unicode table or library version has a say."""

import re
from functools import lru_cache

from provenance_es.jsontext import utf8

_SEPARATORS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and chr(byte) != "_")
_FOLD = bytes.maketrans(
    _SEPARATORS + b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", b" " * len(_SEPARATORS) + b"abcdefghijklmnopqrstuvwxyz"
)
# Punctuation and symbols beyond ASCII, and the scripts that are written without spaces.
_WIDE_SEPARATORS = re.compile("[\u0080-\u00bf\u2000-\u2bff\u3000-\u303f\ufe00-\uff0f\uff1a-\uff20]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_CAPITALS = [*range(0xC0, 0xD7), *range(0xD8, 0xDF), *range(0x391, 0x3AA), *range(0x410, 0x430)]
_WIDE_FOLD = {capital: capital + 32 for capital in _CAPITALS}
_COMMON = frozenset(
    b"a about all also am an and any are as at be been but by can could did do does for from had has have he "
    b"her here him his how i if in into is it its just let like ll me my no not now of on or our out please re "
    b"s she should so some t than thank thanks that the their them then there these they this those to up us "
    b"ve was we were what when where which who why will with would yes you your".split()
)
# Only the two ends of a longer text are searched.
_LONGEST = 200_000
_STEM = 7


def folded(text: str) -> bytes:
    """Lower case, with a space for everything that is no part of a word."""
    if not text.isascii():
        text = _WIDE_SEPARATORS.sub(" ", text).translate(_WIDE_FOLD)
    return utf8(text).translate(_FOLD)


@lru_cache(maxsize=2**16)
def _stem(word: bytes) -> bytes:
    if word in _COMMON or len(word) < 2:
        return b""
    if not word.isalpha():
        return word[:64]
    for ending in (b"ing", b"ed", b"es", b"s", b"e"):
        if word.endswith(ending) and len(word) > len(ending) + 2:
            return word[: -len(ending)][:_STEM]
    return word[:_STEM]


def terms(text: str) -> set[bytes]:
    """Stems of words; identifiers whole and in their parts; pairs of characters in unspaced scripts."""
    if len(text) > _LONGEST:
        text = text[: _LONGEST // 2] + " " + text[-_LONGEST // 2 :]
    found: set[bytes] = set()
    if not text.isascii() and (runs := _UNSPACED.findall(text)):
        found = {utf8(run[at : at + 2]) for run in runs for at in range(max(1, len(run) - 1))}
        text = _UNSPACED.sub(" ", text)
    words = folded(text)
    found.update(map(_stem, words.split()))
    if b"_" in words:
        found.update(map(_stem, set(words.replace(b"_", b" ").split())))
    found.discard(b"")
    return found


def is_identifier(term: bytes) -> bool:
    return len(term) > 3 and not term.isalpha() and term.isascii()
