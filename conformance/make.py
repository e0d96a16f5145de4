"""Makes the bundles, their index and the key to trust: `python -m conformance.make [FOLDER]`."""

import json
import random
import shutil
import sys
import tempfile
import zipfile
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from unittest import mock

from conformance.builder import MOMENT, WINDOW, history_of
from conformance.cases import KEY, cases
from provenance_es import Keys, Ledger
from tests.support.evidence import members


def play(conversation, version, content=None):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("os.urandom", random.Random(version).randbytes),
        mock.patch("time.time_ns", lambda: MOMENT * 10**9),
        mock.patch("provenance_es.audit.export.datetime", now=lambda zone: datetime.fromtimestamp(MOMENT, UTC)),
        Ledger(Path(folder, "orchard.db"), Keys(KEY, [bytes(32)])) as ledger,
    ):
        conversation(ledger, version)
        if content:
            return members(ledger.export(WINDOW, Path(folder, "bundle.zip"), content=content).path)
        return history_of(ledger, KEY)


def make(folder):
    shutil.rmtree(folder / "bundles", ignore_errors=True)
    (folder / "bundles").mkdir(parents=True)
    index = []
    for case in cases(cache(play)):
        bundle, held = f"bundles/{case.name}.zip", case.checkpoint and f"bundles/{case.name}.checkpoint"
        with zipfile.ZipFile(folder / bundle, "x") as archive:
            for name, data in case.files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        if held:
            (folder / held).write_bytes(case.checkpoint.encode())
        verdict, kind = (case.outcome, None) if case.outcome in ("verified", "incomplete") else ("broken", case.outcome)
        index.append({"bundle": bundle, "checkpoint": held, "verdict": verdict, "kind": kind, "check": case.check})
    (folder / "index.json").write_bytes(("[\n" + ",\n".join(map(json.dumps, index)) + "\n]\n").encode())
    (folder / "verifier.key").write_bytes(f"{KEY.key}\n".encode())


if __name__ == "__main__":
    make(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
