"""The providers' message formats: how each is read, grouped, repaired and written."""

from provenance_es.errors import InputError
from provenance_es.formats.base import Format
from provenance_es.formats.v1.anthropic import Anthropic
from provenance_es.formats.v1.openai_chat import OpenAIChat
from provenance_es.formats.v1.openai_responses import OpenAIResponses

BY_VERSION: dict[int, dict[str, Format]] = {
    1: {each.name: each for each in (OpenAIChat(), OpenAIResponses(), Anthropic())},
    2: {each.name: each for each in (OpenAIChat(), OpenAIResponses(), Anthropic())},
}
# As a new window reads them.
FORMATS = BY_VERSION[max(BY_VERSION)]


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}: expected one of {', '.join(FORMATS)}")
    return FORMATS[name]
