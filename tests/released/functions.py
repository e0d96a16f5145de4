"""Where the pure functions of each version stand. No other file here reaches below the public API.

When one moves or is renamed, change `TODAY`. `ON_RELEASE` says where it stood in the commit that wrote the vectors.
"""

import dataclasses
import json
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
    }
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
    }
}


def stored_policy(fields):
    return Policy(**fields).canonical()


def event_default(kind, field):
    """A stored event leaves out the fields that have their default, so a default is part of the record."""
    default = getattr(events, kind).model_fields[field].default
    return default.model_dump(exclude_defaults=True) if hasattr(default, "model_dump") else default


def found(places):
    """The functions of one version in `TODAY` or `ON_RELEASE`, and the two above, by name."""
    below = {name: resolve_name(f"provenance_es.{place}") for name, place in places.items()}
    return {"stored_policy": stored_policy, "event_default": event_default, **below}


def as_json(result):
    """A function's result as it is stored: itself if it is short, and else its digest."""

    def plain(value):
        if isinstance(value, bytes):
            return value.decode("utf-8", "backslashreplace")
        return sorted(value) if isinstance(value, set | frozenset) else dataclasses.astuple(value)

    text = json.dumps(result, default=plain)
    return json.loads(text) if len(text) < 200 else digest(text)
