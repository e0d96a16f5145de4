"""The providers' message formats: how each is read, grouped, repaired and written."""

from provenance_es.errors import InputError
from provenance_es.formats.anthropic import Anthropic
from provenance_es.formats.base import Format
from provenance_es.formats.openai_chat import OpenAIChat
from provenance_es.formats.openai_responses import OpenAIResponses

FORMATS: dict[str, Format] = {each.name: each for each in (OpenAIChat(), OpenAIResponses(), Anthropic())}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}: expected one of {', '.join(FORMATS)}")
    return FORMATS[name]
