"""What was stored in a released format opens, whole, and verifies. The specimens are never made again."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from provenance_es import Ledger, verify
from provenance_es.record.values import REGISTRY
from tests.support.specimen import BUNDLE, CONTENTS, LEDGER, contents
from tests.support.talk import assistant, filler, user

SPECIMENS = sorted((Path(__file__).parents[1] / "specimens").glob("format-*"))


@pytest.fixture(params=SPECIMENS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "specimen")


@pytest.mark.parametrize("name", [LEDGER, BUNDLE])
def test_a_specimen_verifies_at_full_depth(folder, name):
    report = verify(folder / name, key=folder / f"{LEDGER}.keys" / "verifier.key", depth="evidence")
    assert report.verdict == "verified", report
    stored = json.loads((folder / CONTENTS).read_text("utf-8"))
    assert report.windows == {window: each["events"] for window, each in stored.items()}


@pytest.mark.parametrize("snapshots", ["kept", "deleted"])
def test_a_specimen_gives_back_every_view_and_message_and_takes_more_turns(folder, snapshots):
    if snapshots == "deleted":
        with closing(sqlite3.connect(folder / LEDGER)) as database, database:
            database.execute("DELETE FROM snapshots")
    with Ledger(folder / LEDGER) as ledger:
        assert contents(ledger) == json.loads((folder / CONTENTS).read_text("utf-8"))
        window = ledger.window("claim-2291")
        prunes = window.status().prunes
        for seed in range(12):
            window.advance(assistant(filler(seed, 800)), user("What is the excess?"))
        assert window.status().prunes > prunes
        assert ledger.verify().verdict == "verified"


def test_the_specimens_hold_every_kind_of_event():
    names = set()
    for specimen in SPECIMENS:
        with zipfile.ZipFile(specimen / BUNDLE) as bundle:
            chains = (bundle.read(member) for member in bundle.namelist() if member.endswith("events.tsv"))
            names.update(line.split(b"\t")[1].decode() for chain in chains for line in chain.splitlines())
    assert names == set(REGISTRY)
