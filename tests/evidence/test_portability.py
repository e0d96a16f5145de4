"""A ledger verifies at full depth on every supported Python, whatever the hash seed.

PROVENANCE_ES_PYTHONS names further interpreters that have the dependencies, separated as in PATH.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import missing

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[2]
OTHERS = [python for python in os.environ.get("PROVENANCE_ES_PYTHONS", "").split(os.pathsep) if python]


def output(python, seed, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": str(seed)}
    done = subprocess.run([python, "-m", *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def check(python, seed, path):
    report = output(python, seed, "provenance_es", "verify", path, "--json")
    assert (report["verdict"], report["depth"], report["not_recomputed"]) == ("verified", "evidence", {})


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("written") / "audit.db"
    counts = output(sys.executable, 1, "tests.support.polyglot", path)
    assert min(counts[name] for name in ("pruned.1", "recalled.1", "proposed.1", "repaired.1")) > 0
    return path


def test_a_ledger_verifies_under_another_hash_seed(written):
    check(sys.executable, 2, written)


@pytest.mark.parametrize("python", OTHERS or [None])
def test_a_ledger_verifies_on_another_python(written, python):
    check(python or missing("a second Python, named in PROVENANCE_ES_PYTHONS,"), 3 + OTHERS.index(python), written)


def test_a_ledger_from_another_python_verifies_here(tmp_path):
    python = OTHERS[-1] if OTHERS else missing("a second Python, named in PROVENANCE_ES_PYTHONS,")
    output(python, 9, "tests.support.polyglot", tmp_path / "audit.db")
    check(sys.executable, 10, tmp_path / "audit.db")
