"""Search terms, and the names that a coding agent will want to type again."""

import re
from itertools import chain

from provenance_es.evidence.v1.terms import all_terms, terms_of_name
from provenance_es.jsontext import utf8

_RANDOM_ID = re.compile(rb"(?=[a-f-]*[0-9])[0-9a-f-]{16,}")
_CACHED = 2**15
_LONGEST_NAME = 64


class _Terms(dict[bytes, tuple[bytes, ...]]):
    def __missing__(self, name: bytes) -> tuple[bytes, ...]:
        """A random id is one term, since nobody asks for its parts. "Study", "studies" and "studied" are one too."""
        if len(name) >= 16 and _RANDOM_ID.fullmatch(whole := name.strip(b".-").lower()):
            return (b"#" + whole[:_LONGEST_NAME],)
        found = tuple(map(_folded, terms_of_name(name)))
        if len(self) >= 2 * _CACHED:
            self.clear()
        if len(name) <= _LONGEST_NAME:
            self[name] = found
        return found


def _folded(term: bytes) -> bytes:
    if len(term) < 4 or not term.isalpha():
        return term
    return term[:-1] + b"i" if term.endswith(b"y") else term[:-1] if term[-1] == term[-2] else term


_terms_of = _Terms().__getitem__


def terms(text: str) -> set[bytes]:
    """Of all of a text, however long."""
    return all_terms(text, _terms_of)


_TO_TOKENS = bytes(byte if byte < 128 and (chr(byte).isalnum() or byte in b"_./-") else 32 for byte in range(256))
_FILE = re.compile(rb"(?:[\w.-]+/)?[\w-][\w.-]*\.[A-Za-z]{1,5}")
_PART = re.compile(rb"\w{6,}")
_IDENTIFIER = re.compile(rb"[A-Za-z0-9]_\w|[a-z][A-Z]|\A(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{7,12}\Z")


class _Identifiers(dict[bytes, tuple[str, ...]]):
    def __missing__(self, token: bytes) -> tuple[str, ...]:
        path = b"/".join(token.strip(b"./-").split(b"/")[-2:])[-2 * _LONGEST_NAME :] if b"/" in token else b""
        if b"/" in path and _FILE.fullmatch(path):
            found = [path]
        else:
            found = list(filter(_IDENTIFIER.search, _PART.findall(token, 0, 4 * _LONGEST_NAME)))
        if len(self) >= _CACHED:
            self.clear()
        names = tuple([name.decode() for name in found if len(name) <= _LONGEST_NAME]) if found else ()
        if len(token) <= 4 * _LONGEST_NAME and not (len(token) >= 16 and _RANDOM_ID.fullmatch(token)):
            self[token] = names
        return names


_names_of = _Identifiers().__getitem__


def names(text: str) -> list[str]:
    """Paths, by their last folder and file, and identifiers such as `parseHeader`: each once, in order."""
    tokens = utf8(text.replace("\\n", " ").replace("\\t", " ")).translate(_TO_TOKENS).split()
    return list(dict.fromkeys(chain.from_iterable(filter(None, map(_names_of, tokens)))))
