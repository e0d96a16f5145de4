"""Summaries: reading claims out of whatever a model wrote, and checking their quotes."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from provenance_es import jsontext
from provenance_es.domain.events import ClaimFacts, Numbers, SummaryFacts
from provenance_es.domain.history import spans, unspan
from provenance_es.engine.answers import Answers
from provenance_es.errors import InputError
from provenance_es.formats import wording

_FENCE = re.compile(r"```[a-z]*|<think>.*?</think>", re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n\v\f\x85\u2028\u2029]+")
_NAME = re.compile(r"(s?)([0-9]{1,9})")
_NOTHING = frozenset(("", "[]", "{}", "null", "none", "n/a", "..."))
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
        return -1 - int(match[2]) if match[1] else int(match[2])
    if type(name) is not int or not 0 <= name < 10**9:
        raise InputError('expected the number of a message, or the name of a summary such as "s12"')
    return name


def name_of(key: int) -> int | str:
    return key if key >= 0 else f"s{-1 - key}"


def as_said(summary: Any) -> str:
    """What a summariser returned, as text."""
    if summary is None or isinstance(summary, str):
        return summary or ""
    claims = summary if isinstance(summary, list | tuple) else [summary]
    items = [{"text": c} if isinstance(c, str) else asdict(c) if isinstance(c, Claim) else c for c in claims]
    return jsontext.dumps(jsontext.decode(jsontext.encode(items)))


def read_claims(said: str) -> list[Claim]:
    """Every JSON object with a text, wherever it stands and even if the rest is cut off; or else the prose."""
    said = _FENCE.sub(" ", said[:_LONGEST])
    objects = list(_objects(said))
    if not objects:
        prose = _one_line(said)
        return [] if prose.encode("ascii", "replace").lower().decode() in _NOTHING else [Claim(prose)]
    claims = []
    for found in objects:
        cites = found.get("cites", ())
        names = [
            match[0] for cite in (cites if isinstance(cites, list) else [cites]) if (match := _NAME.search(str(cite)))
        ]
        quote = found.get("quote") if isinstance(found.get("quote"), str) else ""
        if _one_line(found["text"]) not in _NOTHING:
            claims.append(Claim(_one_line(found["text"]), names, str(quote), found.get("decision") in (True, "true")))
    return claims


def _objects(said: str) -> Iterator[dict[str, Any]]:
    decoder, start = json.JSONDecoder(strict=False), said.find("{")
    for _ in range(_MOST_OBJECTS):
        if start < 0:
            return
        try:
            found, end = decoder.raw_decode(said, start)
        except (ValueError, RecursionError):
            found, end = {}, start + 1
        if isinstance(found.get("text"), str) and not jsontext.too_deep(found):
            yield found
        else:
            end = start + 1
        start = said.find("{", end)


def _one_line(text: str) -> str:
    return _SPACE.sub(" ", text).strip(" ")


def originals_cited(answers: Answers, claim: Claim) -> list[int]:
    """A claim that cites a summary cites what that summary stands for, so repeating it proves nothing."""
    summaries, keys = answers.state.summaries, [key_of(name) for name in claim.cites]
    return sorted({n for key in keys for n in (unspan(summaries[key].covers) if key in summaries else [key])})


def sources(answers: Answers, targets: Numbers, said: Sequence[str]) -> list[int]:
    """The messages that a summary replaces or cites."""
    cited = (n for text in said for claim in read_claims(text) for n in originals_cited(answers, claim))
    return sorted({*answers.state.originals(targets), *filter(answers.state.known, cited)})


def summary_facts(answers: Answers, targets: Numbers, said: Sequence[str]) -> SummaryFacts | None:
    state, texts = answers.state, answers.texts
    claims, replaced = [claim for text in said for claim in read_claims(text)], state.originals(targets)
    if not claims or not replaced:
        return None
    facts, lines, asserted = [], [], 0
    for claim in claims:
        cites = originals_cited(answers, claim)
        readable = [n for n in cites if state.known(n)] if len(_one_line(claim.quote)) >= _SHORTEST_QUOTE else []
        source = next((n for n in readable if (r := texts.reading(n)) and claim.quote in r.text()), None)
        if source is None:
            lines.append(f"- assertion: {claim.text}")
            asserted += answers.meter.text(claim.text)
        else:
            lines.append(f"- cited (message {source}: {jsontext.dumps(claim.quote)}): {claim.text}")
            direct = [key for key in map(key_of, claim.cites) if key not in state.summaries]
            cites = sorted({source, *direct})
        facts.append(ClaimFacts(cites=tuple(cites), quoted=source is not None, decision=claim.decision))
    numbers = sources(answers, targets, said)
    heading = f"[summary {name_of(-1 - texts.next)} of {wording.span(replaced[0], replaced[-1])}]"
    messages = answers.speak(numbers, "summary", "\n".join([heading, *lines]), "assistant")
    text = texts.put(messages, answers.meter.messages(messages), spans(numbers))
    return SummaryFacts(text=text, claims=tuple(facts), asserted=asserted)
