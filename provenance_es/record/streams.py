"""The names of the streams that a ledger's rows are kept in."""

import hashlib

# Streams. A window has its events, its evidence, and its marks, which say how far the log covers it.
LEDGER = "ledger"
LOG = "log"
EVENTS, EVIDENCE, MARKS = "w/", "e/", "m/"


def marks_of(stream: str) -> str:
    """Where a chain's own leaves are repeated, so that a writer finds the last without reading the log."""
    return MARKS + hashlib.sha256(stream.encode()).hexdigest()[:32]
