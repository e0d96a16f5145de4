"""Where the pure functions of each version stand. No other file here reaches below the public API.

When one moves or is renamed, change `TODAY`. `ON_RELEASE` must go on saying where it stood in the release's commit.
"""

import dataclasses
import json
import zlib
from pkgutil import resolve_name

from provenance_es import Policy
from provenance_es.domain import events
from tests.released.calls import digest

TODAY = {
    1: {
        "estimate": "evidence.v1.counters:estimate",
        "quarter": "evidence.v1.counters:quarter",
        "terms": "evidence.v1.terms:terms",
        "user_cues": "evidence.v1.cues:user_cues",
        "assistant_traits": "evidence.v1.cues:assistant_traits",
        "is_error": "evidence.v1.cues:is_error",
        "worth_keeping": "evidence.v1.cues:worth_keeping",
        "rule_sentences": "evidence.v1.cues:rule_sentences",
        "least_hits": "evidence.v1.relevance:least_hits",
        "media_tokens": "formats.v1.media:media_tokens",
        "tool_name": "evidence.v1.wording:tool_name",
        "read_claims": "evidence.claims:read_claims",
    },
    2: {
        "estimate": "evidence.v2.counters:estimate",
        "terms": "evidence.v2.terms:terms",
        "names": "evidence.v2.terms:names",
        "persons_part": "evidence.v2.speech:persons_part",
        "loaded_topic": "evidence.v2.speech:loaded_topic",
        "lifts": "evidence.v2.speech:lifts",
        "is_question": "evidence.v2.speech:is_question",
        "opening": "evidence.v2.speech:opening",
        "outcome": "evidence.v2.speech:outcome",
        "standing_of": "evidence.v2.answers:standing_of",
        "states_a_decision": "evidence.v2.claims:states_a_decision",
        "bears_on": "evidence.v2.claims:bears_on",
        "messages_named": "evidence.v2.claims:messages_named",
        "read_call": "evidence.v2.calls:read_call",
        "has_failed": "evidence.v2.calls:has_failed",
        "rule_terms": "evidence.v2.text_index:rule_terms",
        "place": "evidence.v2.calls:place",
        "pixels": "formats.v2.headers:pixels",
        "seconds": "formats.v2.headers:seconds",
        "pages": "formats.v2.headers:pages",
    },
}
ON_RELEASE = {
    1: {
        "estimate": "scoring.counters:estimate",
        "quarter": "scoring.counters:quarter",
        "terms": "scoring.terms:terms",
        "user_cues": "scoring.cues:user_cues",
        "assistant_traits": "scoring.cues:assistant_traits",
        "is_error": "scoring.cues:is_error",
        "worth_keeping": "scoring.cues:worth_keeping",
        "rule_sentences": "scoring.cues:rule_sentences",
        "least_hits": "scoring.relevance:least_hits",
        "media_tokens": "formats.media:media_tokens",
        "tool_name": "formats.wording:tool_name",
        "read_claims": "engine.claims:read_claims",
    },
    2: TODAY[2],
}


def stored_policy(fields):
    return Policy(**fields).canonical()


def event_default(kind, field):
    """A stored event leaves out the fields that have their default, so a default is part of the record."""
    default = getattr(events, kind).model_fields[field].default
    return default.model_dump(exclude_defaults=True) if hasattr(default, "model_dump") else default


def constant(place):
    """A limit that is one more or less seldom shows in a history, but decides otherwise for some input."""
    return resolve_name(f"provenance_es.{place}")


def found(places):
    """The functions of one version in `TODAY` or `ON_RELEASE`, and the three above, by name."""
    below = {name: resolve_name(f"provenance_es.{place}") for name, place in places.items()}
    return {
        "stored_policy": stored_policy,
        "event_default": event_default,
        "constant": constant,
        **below,
        **_taking_json(below),
    }


def _taking_json(below):
    """Wraps the functions whose arguments are no JSON. A file is given compressed, in hexadecimal."""
    if "read_call" not in below:
        return {}
    block = resolve_name("provenance_es.formats.base:Block")

    def read_call(name, arguments):
        given = block(kind="call", trust="assistant", text=json.dumps(arguments), name=name)
        return below["read_call"](given, Policy(version=2, budget=1).tools)

    def of_file(function):
        return lambda packed: function(zlib.decompress(bytes.fromhex(packed)))

    return {
        "read_call": read_call,
        "has_failed": lambda name, flagged, text: below["has_failed"](read_call(name, {}), flagged, [text]),
        **{name: of_file(below[name]) for name in ("pixels", "seconds", "pages")},
    }


def as_json(result):
    """A function's result as it is stored: itself if it is short, and else its digest."""

    def plain(value):
        if isinstance(value, bytes):
            return value.decode("utf-8", "backslashreplace")
        return sorted(value) if isinstance(value, set | frozenset) else dataclasses.astuple(value)

    text = json.dumps(result, default=plain)
    return json.loads(text) if len(text) < 200 else digest(text)
