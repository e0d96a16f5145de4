"""Tells a summariser's usable answers from its failures."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from provenance_es import jsontext
from provenance_es.domain.events import Failure
from provenance_es.evidence.claims import read_claims
from provenance_es.evidence.v1.cues import is_error

_EXCUSE = re.compile(
    r"error (?:generating|summari)|no summary|as an ai|(?:i['’]m |i am )?sorry\b"
    r"|i (?:cannot|can['’]t) (?:help|assist|summari)",
    re.ASCII | re.IGNORECASE,
)
_TRANSCRIPT = re.compile(r"\[message [0-9]+(?:, (?:system|user|assistant|tool)|\]\Z)")
_WORD = re.compile(rb"[a-z0-9\x80-\xff]+")


class Attempt(NamedTuple):
    """The parts that a summariser was shown, its answers, and why they make no summary, if they do not."""

    shown: Sequence[str]
    said: Sequence[str]
    failure: Failure | None


def attempt(instructions: str, parts: Sequence[str], ask: Callable[[str], str]) -> Attempt:
    """Asks for each part in turn, up to the first failure. Replay gives the recorded answers as `ask`."""
    said: list[str] = []
    for count, text in enumerate(parts, 1):
        try:
            said.append(ask(text))
        except Exception as error:
            return Attempt(parts[:count], said, "timeout" if isinstance(error, TimeoutError) else "error")
        if failure := _unusable(instructions, text, said[-1]):
            return Attempt(parts[:count], said, failure)
    return Attempt(parts, said, None if said else "empty")


def _unusable(instructions: str, shown: str, said: str) -> Failure | None:
    """Small models often answer with a garbled copy of their instructions or of their input."""
    claims = read_claims(said)
    if not claims:
        return "empty"
    text = "\n".join(claim.text for claim in claims)
    is_prose = len(claims) == 1 and not claims[0].cites
    if is_prose and (is_error(text[:40]) or _EXCUSE.match(text)):
        return "error"
    words = _words(text)
    borrowed = (words & _words(instructions)) - _words(shown)
    return "echo" if 2 * len(borrowed) > len(words) or _TRANSCRIPT.match(text) else None


def _words(text: str) -> set[bytes]:
    return set(_WORD.findall(jsontext.utf8(text).lower()))
