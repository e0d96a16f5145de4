"""Media are priced by their pixels, pages and seconds, alike in every format."""

import base64
import io
import random
import struct
import tracemalloc
import wave
import zlib

import pikepdf
import pytest
from PIL import Image

from provenance_es import Policy
from provenance_es.evidence.v2.counters import estimate
from provenance_es.formats import FORMATS
from provenance_es.formats.v2 import headers
from tests.support.talk import ALL_FORMATS


def message(form, media_type, data):
    text, (kind, _, name) = base64.b64encode(data).decode(), media_type.partition("/")
    url = f"data:{media_type};base64,{text}"
    if form == "gemini":
        return {"role": "user", "parts": [{"inlineData": {"mimeType": media_type, "data": text}}]}
    block = kind if kind in ("image", "audio", "video") else "document"
    sound = {"type": "input_audio", "input_audio": {"format": name, "data": text}}
    part = {
        "bedrock-converse": {block: {"format": name.replace("plain", "txt"), "source": {"bytes": text}}},
        "anthropic": {
            "type": "image" if kind == "image" else "document",
            "source": {"type": "base64", "media_type": media_type, "data": text},
        },
        "openai-chat": {"image": {"type": "image_url", "image_url": {"url": url}}, "audio": sound}.get(
            kind, {"type": "file", "file": {"file_data": url}}
        ),
        "openai-responses": {"image": {"type": "input_image", "image_url": url}, "audio": sound}.get(
            kind, {"type": "input_file", "file_data": url}
        ),
    }[form]
    return {"role": "user", "content": [part]}


def cost(media_type, data):
    """On which all formats agree."""
    (found,) = {FORMATS[form].read(message(form, media_type, data)).blocks[0].cost for form in ALL_FORMATS}
    return found


def image(kind, size, mode="RGB", **options):
    Image.new(mode, size).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf(pages, packed):
    document, modes = pikepdf.new(), pikepdf.ObjectStreamMode
    for _ in range(pages):
        document.add_blank_page()
    document.save(file := io.BytesIO(), object_stream_mode=modes.generate if packed else modes.disable)
    return file.getvalue()


def wav(seconds, rate):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(bytes(2 * rate * seconds))
    return file.getvalue()


MP4 = b"\0\0\0\x10ftypisom\0\0\0\0" + b"\0\0\0\x74moov\0\0\0\x6cmvhd" + struct.pack(">5I", 0, 0, 0, 600, 5400)
SOUNDS = {
    "wav": wav(9, 8000),
    "flac": b"fLaC\0\0\0\x22" + bytes(10) + (16_000 << 44 | 15 << 36 | 9 * 16_000).to_bytes(8) + bytes(16),
    "ogg": b"OggS" + bytes(24) + b"OpusHead" + bytes(99) + b"OggS\0\4" + struct.pack("<Q", 9 * 48_000),
    "mp3": b"ID3\4\0\0\0\0\1\0" + bytes(128) + b"\xff\xfb\x90\0".ljust(9 * 16_000, b"\0"),
    "mpeg": b"\xff\xfb\x94\0" + bytes(32) + b"Xing" + struct.pack(">2I", 1, 375),
    "mp4": MP4,
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("png", {}),
        ("gif", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True, "icc_profile": image("jpeg", (8, 8)) * 200}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"mode": "RGBA"}),
    ],
)
def test_an_image_costs_a_token_for_each_28_pixels_square(kind, options):
    assert cost(f"image/{kind}", image(kind, (841, 420), **options)) == 31 * 15


def test_an_images_price_has_limits_and_a_default():
    assert [cost("image/png", image("png", size, "1")) for size in ((1, 1), (4000, 3000))] == [258, 4784]
    assert cost("image/png", b"no image") == 1600
    for detail, tokens in (("low", 85), ("high", 1600)):
        part = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": detail}}
        assert FORMATS["openai-chat"].read({"role": "user", "content": [part]}).blocks[0].cost == tokens


@pytest.mark.parametrize("packed", [False, True])
def test_a_pdf_costs_by_its_pages_however_they_are_packed(packed):
    assert cost("application/pdf", pdf(230, packed)) == 230 * 2500


@pytest.mark.parametrize("kind", SOUNDS)
def test_sound_costs_by_the_second(kind):
    assert cost(f"audio/{kind}", SOUNDS[kind]) == 9 * 32


def test_video_costs_by_the_second():
    assert cost("video/mp4", MP4) == 9 * 300


@pytest.mark.parametrize("form", ALL_FORMATS)
def test_a_text_file_is_counted_as_its_text_and_replays(ledger, form):
    text = "The crane is due for its inspection. " * 300
    view = ledger.window("w", Policy(budget=9000), form).advance(message(form, "text/plain", text.encode()))
    assert 0 <= view.tokens - estimate(text) < 10 and ledger.verify().verdict == "verified"


def test_a_damaged_file_still_has_a_price_within_the_limits():
    rng = random.Random(5)
    files = {f"image/{kind}": image(kind, (40, 40)) for kind in ("png", "gif", "jpeg", "webp")}
    files |= {f"audio/{kind}": data[:300] for kind, data in SOUNDS.items()} | {"application/pdf": pdf(2, True)}
    for media_type, whole in files.items():
        for _ in range(60):
            data = bytearray(whole[: rng.randrange(1, len(whole) + 1)])
            for _ in range(3):
                data[rng.randrange(min(len(data), 60))] = rng.choice([0, 255, rng.randrange(256)])
            assert 0 < cost(media_type, bytes(data)) <= 32 * 86_400


def test_a_pdf_that_unpacks_to_gigabytes_is_read_in_bounded_memory():
    stream = b"<</Type/ObjStm>>stream\n" + zlib.compress(b"/Type/Page " + bytes(2**23), 1) + b"endstream"
    bomb = b"%PDF-1.5" + stream * 300
    tracemalloc.start()
    try:
        assert headers.pages(bomb) == 4 and tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
