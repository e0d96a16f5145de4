"""Splits text into search terms, by bytes, so that no Unicode table or library version has a say."""

import re
from collections.abc import Callable
from itertools import chain, filterfalse

from provenance_es.jsontext import utf8

_SEPARATORS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and chr(byte) != "_")
_TO_WORDS = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
# Leaves the dots and hyphens that hold a file name or a date together.
_JOINTS = b".-"
_TO_NAMES = bytes(byte if byte in _JOINTS else _TO_WORDS[byte] for byte in range(256))
# Punctuation and symbols beyond ASCII, and the scripts that are written without spaces.
_WIDE_SEPARATORS = re.compile(
    "[\u0080-\u00bf\u060c\u061b\u061f\u06d4\u0964\u0965\u2000-\u2bff\u3000-\u303f\ufe00-\uff0f\uff1a-\uff20]"
)
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_CAPITALS = [*range(0xC0, 0xD7), *range(0xD8, 0xDF), *range(0x391, 0x3AA), *range(0x410, 0x430)]
_WIDE_CAPITAL = re.compile(f"[{''.join(map(chr, _CAPITALS))}]")
_PARTS = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]{3,}")
_COMMON = frozenset(
    b"a about all also am an and any are as at be been but by can could did do does for from had has have he "
    b"her here him his how i if in into is it its just let like ll me my no not now of on or our out please re "
    b"s she should so some t than thank thanks that the their them then there these they this those to up us "
    b"ve was we were what when where which who why will with would yes you your".split()
)
# Only the two ends of a longer text are searched.
_LONGEST = 200_000
_STEM = 7
_ENDINGS = b"ing", b"ed", b"es", b"s", b"e"
_LONGEST_WORD = 64
_CACHED_NAMES = 2**16
# Opens an identifier's term. No word holds it, and it sorts before every word.
_IDENTIFIER = b"#"


def _narrowed(text: str) -> bytes:
    if not text.isascii():
        text = _WIDE_CAPITAL.sub(lambda capital: chr(ord(capital[0]) + 32), _WIDE_SEPARATORS.sub(" ", text))
    return utf8(text)


def folded(text: str) -> bytes:
    """Lower case, with a space for everything that is no part of a word."""
    return _narrowed(text).translate(_TO_WORDS).lower()


def _stem(word: bytes) -> tuple[bytes, ...]:
    if word in _COMMON or len(word) < 2:
        return ()
    if not word.isalpha():
        return (word[: 2 * _STEM],)
    for ending in _ENDINGS if word.endswith(_ENDINGS) else ():
        if word.endswith(ending) and len(word) > len(ending) + 2:
            return (word[: -len(ending)][:_STEM],)
    return (word[:_STEM],)


def _word_terms(word: bytes) -> tuple[bytes, ...]:
    plain = word.isalpha() and (word[1:].islower() or word.isupper())
    if plain or len(word) < 4 or not word.isascii():
        return _stem(word.lower())
    word = word[:_LONGEST_WORD]
    parts = () if word.isdigit() else _PARTS.findall(word)
    return _IDENTIFIER + word.lower(), *chain.from_iterable(map(_stem, map(bytes.lower, parts)))


def terms_of_name(name: bytes) -> tuple[bytes, ...]:
    """A name is one word, or several with joints."""
    if (whole := name.strip(_JOINTS)).isalnum():
        return _word_terms(whole)
    words = name.translate(_TO_WORDS).split()
    found = tuple(chain.from_iterable(map(_word_terms, words)))
    if len(words) > 1 and len(whole) > 4 and not whole.replace(b"-", b"").isalpha():
        return *found, _IDENTIFIER + whole[:_LONGEST_WORD].lower()
    return found


class _Names(dict[bytes, tuple[bytes, ...]]):
    """The terms of each name. A dict is the cheapest cache to look in."""

    def __missing__(self, name: bytes) -> tuple[bytes, ...]:
        found = terms_of_name(name)
        if len(self) >= _CACHED_NAMES:
            self.clear()
        if len(name) <= _LONGEST_WORD:
            self[name] = found
        return found


_terms_of = _Names().__getitem__


def terms(text: str) -> set[bytes]:
    """Stems of words; identifiers whole and in their parts; pairs of characters in unspaced scripts."""
    if len(text) > _LONGEST:
        text = text[: _LONGEST // 2] + " " + text[-_LONGEST // 2 :]
    return all_terms(text, _terms_of)


def all_terms(text: str, terms_of: Callable[[bytes], tuple[bytes, ...]]) -> set[bytes]:
    names, runs = set(utf8(text).translate(_TO_NAMES).split()), []
    if not text.isascii():
        # Patterns are slow, and one arrow in a long listing must not send all of it through them.
        wide = set(filterfalse(bytes.isascii, names))
        rest = b" ".join(wide).decode("utf-8", "surrogatepass")
        names -= wide
        names.update(_narrowed(_UNSPACED.sub(" ", rest)).split())
        runs = _UNSPACED.findall(rest)
    found = set(chain.from_iterable(map(terms_of, names)))
    for run in runs:
        found.update([utf8(run[at : at + 2]) for at in range(max(1, len(run) - 1))])
    return found


def is_identifier(term: bytes) -> bool:
    """Whether a term is a whole name such as `billing_db7`, `parseHeader`, `setup.py` or `6543`."""
    return term[:1] == _IDENTIFIER
