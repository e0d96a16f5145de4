"""What images, documents and sound cost. Providers charge by the picture, page or second, not by the byte."""

import binascii
import re
from collections.abc import Iterator
from typing import Any

IMAGE = 1600
LOW_DETAIL_IMAGE = 85
PAGE = 2500
_BASE64_PER_PAGE = 64_000
_BASE64_PER_AUDIO_TOKEN = 400
_PAGE = re.compile(rb"/Type\s*/Page\b")


def media_tokens(part: dict[str, Any]) -> int:
    kind, strings = part["type"], list(_strings(part))
    if "image" in kind or "screenshot" in kind:
        return LOW_DETAIL_IMAGE if "low" in strings else IMAGE
    data = max(strings, key=len).rpartition(";base64,")[2]
    if "audio" in kind:
        return 1 + len(data) // _BASE64_PER_AUDIO_TOKEN
    try:
        pages = len(_PAGE.findall(binascii.a2b_base64(data)))
    except ValueError:
        pages = 0
    return PAGE * (pages or 1 + len(data) // _BASE64_PER_PAGE)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for child in value.values():
            yield from _strings(child)
