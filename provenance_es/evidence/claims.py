"""Summaries: reading claims out of whatever a model wrote, and checking their quotes."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from provenance_es import jsontext
from provenance_es.domain.events import ClaimFacts, Numbers, SummaryFacts, key_of_piece, piece_of_key
from provenance_es.domain.history import spans, unspan
from provenance_es.domain.state import POLICY_TEXT
from provenance_es.errors import InputError
from provenance_es.evidence.v1 import wording
from provenance_es.evidence.v1.reader import Reader

_THINKING = re.compile(r"\A[ \t\r\n]*<think>.*?(?:</think>|\Z)", re.DOTALL)
_FENCE = re.compile(r"```[a-z]*")
_SPACE = re.compile(r"[\x00-\x20\x85\u2028\u2029]+")
_NAME = re.compile(r"(s?)([0-9]{1,9})")
_CITATION = re.compile(r"(?<![a-z0-9])s[0-9]{1,9}|([0-9]{1,9})(?: ?- ?([0-9]{1,9}))?")
_JSON = re.compile(r"[\[ ]*\{")
_OPENING = re.compile(r'\{[ \t\r\n]*"text"[ \t\r\n]*:[ \t\r\n]*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")')
_NOTHING = frozenset(("", "[]", "{}", "[{}]", "null", "none", "n/a", "summary"))
# What a claim cites in place of a number that names nothing, which might be anything that the model read.
_UNKNOWN = -1
_WIDEST_RANGE = 200
_LONGEST = 200_000
_MOST_OBJECTS = 1000
# A quote shorter than this would be found almost anywhere.
_SHORTEST_QUOTE = 4


@dataclass(frozen=True)
class Claim:
    """One statement of a summary. It is `cited` if `quote` stands verbatim in an original that it cites."""

    text: str
    cites: Sequence[int | str] = ()
    quote: str = ""
    decision: bool = False


def key_of(name: int | str) -> int:
    """A message's number, or the key of a summary that is named as the view names it, such as "s12"."""
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match:
        return key_of_piece(int(match[2])) if match[1] else int(match[2])
    if type(name) is not int or not 0 <= name < 10**9:
        raise InputError('expected the number of a message, or the name of a summary such as "s12"')
    return name


def name_of(key: int) -> int | str:
    return key if key >= 0 else "policy" if key == POLICY_TEXT else f"s{piece_of_key(key)}"


def as_said(summary: Any) -> str:
    """A summary as text. It is given as text, or as claims: `Claim`s, or mappings or models with their fields."""
    if summary is None or isinstance(summary, str):
        return summary or ""
    claims = summary if isinstance(summary, list | tuple) else [summary]
    items = [{"text": c} if isinstance(c, str) else asdict(c) if isinstance(c, Claim) else c for c in claims]
    values = jsontext.decode(jsontext.encode(items))
    for value in values:
        if not (isinstance(value, dict) and (isinstance(value.get("text"), str) or "claims" in value)):
            raise InputError("a summary must be text, or a list of claims that each have a text")
    return jsontext.dumps(values)


def read_claims(said: str) -> list[Claim]:
    """The claims in some JSON, wherever it stands and even if it is cut off; or else the prose as one claim."""
    said = _THINKING.sub("", said[:_LONGEST])
    prose = _one_line(_FENCE.sub(" ", said))
    objects = list(_objects(said))
    # Prose may well mention an object that has a text, such as the arguments of a call.
    if not any(found.keys() & {"cites", "quote", "decision"} for found in objects) and not _JSON.match(prose):
        objects = []
    claims = [
        Claim(
            _one_line(found["text"]),
            _citations(found.get("cites")),
            found["quote"] if isinstance(found.get("quote"), str) else "",
            found.get("decision") in (True, "true", "True", "yes"),
        )
        for found in objects or [{"text": prose}]
    ]
    return [claim for claim in claims if not _says_nothing(claim.text)]


def _says_nothing(text: str) -> bool:
    return text.strip(' .:"…').encode("ascii", "replace").lower().decode() in _NOTHING


def _citations(given: Any) -> list[int | str]:
    """Takes 3, "3", "message 3", "3, 5", "3-5" and "s12", alone or in a list."""
    names: list[int | str] = []
    for cite in given if isinstance(given, list) else [given]:
        text = cite if isinstance(cite, str) else str(cite).removesuffix(".0") if type(cite) in (int, float) else ""
        for match in _CITATION.finditer(text):
            if match[1]:
                first, last = int(match[1]), int(match[2] or match[1])
                names += range(first, last + 1) if 0 <= last - first < _WIDEST_RANGE else (first, last)
            else:
                names.append(match[0])
    return names


def _objects(said: str) -> Iterator[dict[str, Any]]:
    """Of an object that is malformed, only its text is taken."""
    decoder, start = json.JSONDecoder(strict=False), said.find("{")
    for _ in range(_MOST_OBJECTS):
        if start < 0:
            return
        try:
            found, end = decoder.raw_decode(said, start)
            if jsontext.too_deep(found):
                raise RecursionError
        except (ValueError, RecursionError):
            opening = _OPENING.match(said, start)
            found, end = ({"text": decoder.decode(opening[1])}, opening.end()) if opening else ({}, start + 1)
        if isinstance(found.get("text"), str):
            yield found
        else:
            end = start + 1
        start = said.find("{", end)


def _one_line(text: str) -> str:
    return _SPACE.sub(" ", text).strip(" ")


def originals_cited(reader: Reader, claim: Claim) -> list[int]:
    """A claim that cites a summary cites what that summary stands for, so repeating it proves nothing."""
    summaries, keys = reader.state.summaries, [key_of(name) for name in claim.cites]
    return sorted({n for key in keys for n in (unspan(summaries[key].covers) if key in summaries else [key])})


def sources(reader: Reader, targets: Numbers, said: Sequence[str]) -> list[int]:
    """The messages that a summary replaces or cites."""
    cited = (n for text in said for claim in read_claims(text) for n in originals_cited(reader, claim))
    return sorted({*reader.state.originals(targets), *filter(reader.state.known, cited)})


def _supports(reader: Reader, number: int, claim: str, quote: str, decision: bool) -> bool:
    reading = reader.texts.reading(number)
    if reading is None:
        return not quote
    return quote in (source := reading.text()) and reader.bears_on(claim, source, quote, decision)


def summary_facts(reader: Reader, targets: Numbers, said: Sequence[str]) -> SummaryFacts | None:
    state, texts = reader.state, reader.texts
    claims, replaced = [claim for text in said for claim in read_claims(text)], state.originals(targets)
    if not claims or not replaced:
        return None
    facts, lines, asserted = [], [], 0
    for claim in claims:
        cites = originals_cited(reader, claim)
        readable = [n for n in cites if state.known(n)] if len(_one_line(claim.quote)) >= _SHORTEST_QUOTE else []
        decision = claim.decision or reader.states_a_decision(claim.text)
        source = next((n for n in readable if _supports(reader, n, claim.text, claim.quote, decision)), None)
        if source is None:
            lines.append(f"- assertion: {claim.text}")
            asserted += reader.meter.text(claim.text)
            # Citations that do not bear on a decision are not counted, so its guard finds it unsupported.
            if decision and not any(not state.known(n) or _supports(reader, n, claim.text, "", True) for n in cites):
                cites = []
        else:
            lines.append(f"- cited (message {source}: {jsontext.dumps(claim.quote)}): {claim.text}")
            direct = [key for key in map(key_of, claim.cites) if key not in state.summaries]
            cites = sorted({source, *direct})
        cites = sorted({n if 0 <= n < len(state.history) else _UNKNOWN for n in cites})
        facts.append(ClaimFacts(cites=tuple(cites), quoted=source is not None, decision=decision))
    numbers = sources(reader, targets, said)
    heading = f"[summary {name_of(key_of_piece(texts.next))} of {wording.span(replaced[0], replaced[-1])}]"
    messages = reader.speak(numbers, "summary", "\n".join([heading, *lines]), "assistant")
    text = texts.put(messages, reader.meter.messages(messages), spans(numbers))
    return SummaryFacts(text=text, claims=tuple(facts), asserted=asserted)
