"""The pixels, seconds and pages of a file, read from its headers. Each gives 0 for a file that does not say.

Decisions rest on these, so no library reads them: its next version might read them otherwise. The bytes
may be hostile, so the work is linear in their length and all unpacking is bounded.
"""

import re
import zlib
from itertools import islice

MOST_PAGES = 10_000
_MOST_SEGMENTS = 1000
_MOST_STREAMS = 4096
_MOST_UNPACKED = 32 * 2**20
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PAGE = re.compile(rb"/Type\s*+/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b")
_STREAM = re.compile(rb"stream\r?\n")
# Kilobits a second in MPEG audio, layer III: for MPEG-1, and for its successors.
_MP3_RATES = (
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
)


def _big(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "big")


def _little(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _rounded_up(amount: int, per_second: int) -> int:
    return -(-amount // per_second) if per_second else 0


def pixels(data: bytes) -> tuple[int, int]:
    """The width and height of a PNG, GIF, JPEG or WebP image, from the start of its file."""
    if data.startswith(b"\x89PNG") and data.startswith(b"IHDR", 12):
        return _big(data, 16, 4), _big(data, 20, 4)
    if data.startswith(b"GIF8"):
        return _little(data, 6, 2), _little(data, 8, 2)
    if data.startswith(b"\xff\xd8"):
        return _jpeg(data)
    if data.startswith(b"WEBPVP8X", 8):
        return _little(data, 24, 3) + 1, _little(data, 27, 3) + 1
    if data.startswith(b"WEBPVP8L", 8):
        both = _little(data, 21, 4)
        return (both & 0x3FFF) + 1, (both >> 14 & 0x3FFF) + 1
    if data.startswith(b"WEBPVP8 ", 8):
        return _little(data, 26, 2) & 0x3FFF, _little(data, 28, 2) & 0x3FFF
    return 0, 0


def _jpeg(data: bytes) -> tuple[int, int]:
    """Walks the segments, since one of them may hold a thumbnail with a frame of its own."""
    at = 2
    for _ in range(_MOST_SEGMENTS):
        if at + 9 > len(data) or data[at] != 0xFF:
            break
        if data[at + 1] in _JPEG_FRAMES:
            return _big(data, at + 7, 2), _big(data, at + 5, 2)
        at += 1 if data[at + 1] == 0xFF else 2 + _big(data, at + 2, 2)
    return 0, 0


def seconds(data: bytes) -> int:
    """The length of a WAV, FLAC, Ogg, MP3, MP4 or QuickTime file."""
    if data.startswith(b"WAVE", 8):
        # A recorder that streams leaves the header's length empty, so the file's own is used.
        at = data.find(b"fmt ")
        return _rounded_up(max(len(data) - 44, 1), _little(data, at + 16, 4)) if at > 0 else 0
    if data.startswith(b"fLaC"):
        return _rounded_up(_big(data, 21, 5) & (2**36 - 1), _big(data, 18, 3) >> 4)
    if data.startswith(b"OggS"):
        rate = 48_000 if data.startswith(b"OpusHead", 28) else _little(data, 40, 4) * data.startswith(b"\1vorbis", 28)
        samples = _little(data, data.rfind(b"OggS\0") + 6, 8)
        return _rounded_up(samples, rate) if samples < 2**63 else 0
    if data.startswith(b"ftyp", 4) and (at := data.find(b"mvhd")) > 0:
        wide = _big(data, at + 4, 1) == 1
        scale, length = (at + 24, 8) if wide else (at + 16, 4)
        ticks = _big(data, scale + 4, length)
        return _rounded_up(ticks, _big(data, scale, 4)) if ticks < 256**length - 1 else 0
    return _mp3(data)


def _mp3(data: bytes) -> int:
    at = 10 + sum(_big(data, 9 - n, 1) << 7 * n for n in range(4)) if data.startswith(b"ID3") else 0
    frame = _big(data, at, 4)
    if frame & 0xFFE60000 != 0xFFE20000:
        return 0
    version, head = frame >> 19 & 3, data[at : at + 64]
    # Where the bit rate varies, the first frame says how many frames there are.
    if (table := head.find(b"Xing")) > 0 and _big(head, table + 4, 4) & 1:
        rate = (44_100, 48_000, 32_000, 0)[frame >> 10 & 3] // (4, 4, 2, 1)[version]
        return _rounded_up(_big(head, table + 8, 4) * (1152 if version == 3 else 576), rate)
    return _rounded_up(len(data) - at, 125 * _MP3_RATES[version != 3][frame >> 12 & 15])


def pages(data: bytes) -> int:
    """The pages of a PDF, with those that lie packed in object streams."""
    count, room, done = _pages_in(data), _MOST_UNPACKED, 0
    for found in islice(_OBJECT_STREAM.finditer(data), _MOST_STREAMS):
        if found.start() < done:
            continue
        opening = _STREAM.search(data, found.end())
        if not opening or room <= 0 or (done := data.find(b"endstream", opening.end())) < 0:
            break
        packed = data[opening.end() : done]
        try:
            objects = zlib.decompressobj().decompress(packed, room)
        except zlib.error:
            # It may have failed at its very end, and Deflate packs about a thousand bytes in one.
            room -= 1000 * len(packed)
        else:
            count, room = count + _pages_in(objects), room - len(objects)
    return min(count, MOST_PAGES)


def _pages_in(objects: bytes) -> int:
    return sum(1 for _ in islice(_PAGE.finditer(objects), MOST_PAGES))
