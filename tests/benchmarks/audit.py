"""Verification at each depth, beside the live run and beside `cendor-acttrace`."""

import tempfile
from pathlib import Path
from statistics import median

from cendor import acttrace

from provenance_es import verify
from tests.benchmarks.workload import fill, one_commit, table, timed, turns

DEPTHS, ROUNDS, KEY = ("chain", "decisions", "evidence"), 3, "a key for the benchmark"


def verified(path, depth):
    report = verify(path, depth=depth)
    assert report.verdict == "verified", report
    return report


def peer_log(path, events):
    """Its entries hold one short reason each, and are signed with an HMAC."""
    log = acttrace.AuditLog(system="benchmark", path=str(path), signing_key=KEY, redact=False)
    for number in range(events - 1):
        log.flag(f"message {number} was pruned")
    log.detach()


def peer_verified(path):
    holds, why = acttrace.verify(str(path), key=KEY)
    assert holds, why


def one_round(path, count):
    """The seconds of the live run, of each depth and of the peer, taken close together; and the events."""
    live = sum(fill(path, turns(count), one_commit))
    events, peer = verified(path, "chain").events, path.with_suffix(".jsonl")
    peer_log(peer, events)
    theirs = timed(peer_verified, peer)
    return live, *(timed(verified, path, depth) for depth in DEPTHS), theirs, events


def depths(folder, count):
    rounds = [one_round(folder / f"{count}-{place}.db", count) for place in range(ROUNDS)]
    live, *ours, theirs, events = map(median, zip(*rounds, strict=True))
    rows = [(f"`{depth}`", 1e6 * each / events, live / each) for depth, each in zip(DEPTHS, ours, strict=True)]
    rows.append(("`cendor-acttrace`", 1e6 * theirs / events, ""))
    table(f"Verifying {count:,} turns, {events:,} events", ("Depth", "µs an event", "Times faster than live"), rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for count in (200, 5000):
            depths(Path(folder), count)
