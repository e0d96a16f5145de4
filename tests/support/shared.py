"""Third-party data, read in place from the folder beside the checkout."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.needs_data
TRANSCRIPTS = sorted(DATA.glob("transcripts/*/*.json"))


def transcript(path):
    """A transcript's format and its messages."""
    body = json.loads(path.read_text(encoding="utf-8"))
    return path.parent.name, body.get("messages") or body["input"]
