"""What images, documents, sound and video cost. Providers charge by the pixel, page or second, not by the byte.

A format may carry any provider's model, so there is one price for each, meant to be the highest.
"""

import binascii
from collections.abc import Iterator
from typing import Any

from provenance_es.domain.events import Role
from provenance_es.formats.base import Block
from provenance_es.formats.v1.media import IMAGE, LOW_DETAIL_IMAGE, PAGE
from provenance_es.formats.v2 import headers
from provenance_es.jsontext import Message, utf8

# An image costs a token for each square of this many pixels a side, within these limits.
_PATCH, _LEAST_IMAGE, _MOST_IMAGE = 28, 258, 4784
_AUDIO_SECOND, _VIDEO_SECOND = 32, 300
_UNSEEN_SECONDS, _MOST_SECONDS = 60, 86_400
# What is presumed of a file whose headers do not say: the bytes in a second of each kind, and in a page.
_RAW_AUDIO_BYTES, _AUDIO_BYTES, _VIDEO_BYTES, _PAGE_BYTES = 32_000, 4000, 64_000, 48_000
# How much base64 is decoded to find an image's size: first a little, and then enough to pass a photograph's metadata.
_HEADS = (4096, 2**21)
_DATA_KEYS = ("data", "file_data", "base64", "bytes")
_KIND_KEYS = ("type", "kind", "format", "media_type", "mime_type")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def of_part(part: Message, trust: Role, call: str) -> Block:
    """For a part with a `type`. Providers and frameworks each nest its file in a way of their own."""
    kinds, data, low = [], "", False
    for key, value in _strings(part):
        if value.startswith("data:"):
            kind, _, body = value.partition(",")
            kinds.append(kind[:100])
            data = max(data, body, key=len)
        elif key in _DATA_KEYS:
            data = max(data, value, key=len)
        elif key in _KIND_KEYS:
            kinds.append(value[:100])
        low = low or (key, value) == ("detail", "low")
    if low and "image" in part["type"]:
        return Block("media", trust, "", part, call=call, cost=LOW_DETAIL_IMAGE)
    return of_file(" ".join(kinds), data, part, trust, call)


def of_file(kind: str, data: str, holder: Message, trust: Role, call: str) -> Block:
    """`kind` holds what the message says of the file's type. `data` is base64, or empty if the file is elsewhere.

    A text file reads as its text, which the policy's counter counts.
    """
    text, cost = "", 0
    if "image" in kind or "screenshot" in kind:
        cost = _image(data)
    elif "video" in kind:
        cost = _VIDEO_SECOND * _seconds(_decoded(data), _VIDEO_BYTES)
    elif "audio" in kind:
        is_raw = any(name in kind for name in ("wav", "pcm", "L16", "aiff"))
        cost = _AUDIO_SECOND * _seconds(_decoded(data), _RAW_AUDIO_BYTES if is_raw else _AUDIO_BYTES)
    elif b"%PDF-" in (file := _decoded(data))[:1024]:
        cost = PAGE * (headers.pages(file) or 1 + len(file) // _PAGE_BYTES)
    elif file and ("text" in kind or ("pdf" not in kind and b"\0" not in file)):
        text = file.decode("utf-8", "replace")
    else:
        cost = PAGE * (1 + len(data) * 3 // 4 // _PAGE_BYTES)
    return Block("media", trust, text, holder, call=call, cost=cost)


def _image(data: str) -> int:
    for head in _HEADS:
        width, height = headers.pixels(_decoded(data[:head]))
        if width and height:
            return min(max(-(-width // _PATCH) * -(-height // _PATCH), _LEAST_IMAGE), _MOST_IMAGE)
    return IMAGE


def _seconds(file: bytes, bytes_a_second: int) -> int:
    return min(headers.seconds(file) or 1 + len(file) // bytes_a_second, _MOST_SECONDS) if file else _UNSEEN_SECONDS


def _decoded(data: str) -> bytes:
    """Empty if it is not base64. Versions of Python differ on wrong padding, so the padding is made anew."""
    digits = utf8(data).translate(_URL_SAFE, b"= \t\r\n")
    digits = digits[:-1] if len(digits) % 4 == 1 else digits + b"=" * (-len(digits) % 4)
    try:
        return binascii.a2b_base64(digits, strict_mode=True)
    except binascii.Error:
        return b""


def _strings(holder: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in holder.items():
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            yield from _strings(value)
