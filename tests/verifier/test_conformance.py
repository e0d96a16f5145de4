"""Our verifier gives each conformance bundle the verdict and the kind that its index states."""

import json
import re
from pathlib import Path

import pytest

from conformance.make import make
from provenance_es import verify

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "conformance"
INDEX = json.loads((FOLDER / "index.json").read_text("utf-8"))


def assert_agrees(case, folder):
    held = [folder / case["checkpoint"]] if case["checkpoint"] else []
    report = verify(folder / case["bundle"], key=folder / "verifier.key", checkpoint=held)
    kind = report.findings[0].kind if report.findings else None
    assert (report.verdict, kind) == (case["verdict"], case["kind"]), (case, report.findings, report.incomplete)


@pytest.mark.parametrize("case", INDEX, ids=lambda case: Path(case["bundle"]).stem)
def test_our_verifier_agrees_with_the_index(case):
    assert_agrees(case, FOLDER)


@pytest.mark.slow
def test_the_script_makes_the_same_cases_again(tmp_path):
    """Their bytes may differ, since a bundle's report is drawn by today's code."""
    make(tmp_path)
    assert json.loads((tmp_path / "index.json").read_text("utf-8")) == INDEX
    for case in INDEX:
        assert_agrees(case, tmp_path)


def test_some_bundle_fails_each_step_and_each_invariant():
    page = (ROOT / "docs" / "invariants.md").read_text("utf-8").partition("## The invariants")[2]
    checks = {
        *re.findall(r"^### (.+)", page, re.MULTILINE),
        *(f"Step {n}" for n in range(1, 8)),
        "The fold",
        "Later release",
    }
    assert {case["check"] for case in INDEX if case["verdict"] != "verified"} == checks


def test_the_index_lists_every_file_and_they_are_small():
    files = list((FOLDER / "bundles").iterdir())
    assert set(files) == {FOLDER / case[name] for case in INDEX for name in ("bundle", "checkpoint") if case[name]}
    assert sum(file.stat().st_size for file in files) < 2_000_000
