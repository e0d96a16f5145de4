"""The providers' message formats: how each is read, grouped, repaired and written."""

from provenance_es.errors import InputError
from provenance_es.formats.base import Format
from provenance_es.formats.v1.anthropic import Anthropic
from provenance_es.formats.v1.openai_chat import OpenAIChat
from provenance_es.formats.v1.openai_responses import OpenAIResponses
from provenance_es.formats.v2 import anthropic, openai_chat, openai_responses
from provenance_es.formats.v2.bedrock import BedrockConverse
from provenance_es.formats.v2.gemini import Gemini

_SECOND = openai_chat.OpenAIChat(), openai_responses.OpenAIResponses(), anthropic.Anthropic()
BY_VERSION: dict[int, dict[str, Format]] = {
    1: {each.name: each for each in (OpenAIChat(), OpenAIResponses(), Anthropic())},
    2: {each.name: each for each in (*_SECOND, BedrockConverse(), Gemini())},
}
# As a new window reads them.
FORMATS = BY_VERSION[max(BY_VERSION)]


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}: expected one of {', '.join(FORMATS)}")
    return FORMATS[name]


def require_format(name: str, version: int) -> None:
    if name not in BY_VERSION[version]:
        raise InputError(f"policy version {version} has no format {name!r}: use version {max(BY_VERSION)}")
