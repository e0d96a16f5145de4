"""Our verifier gives each conformance bundle the verdict and the kind that its index states."""

import json
import re
from pathlib import Path

import pytest

from provenance_es import verify

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "conformance"
INDEX = json.loads((FOLDER / "index.json").read_text("utf-8"))


@pytest.mark.parametrize("case", INDEX, ids=lambda case: Path(case["bundle"]).stem)
def test_our_verifier_agrees_with_the_index(case):
    held = [FOLDER / case["checkpoint"]] if case["checkpoint"] else []
    report = verify(FOLDER / case["bundle"], key=FOLDER / "verifier.key", checkpoint=held)
    kind = report.findings[0].kind if report.findings else None
    assert (report.verdict, kind) == (case["verdict"], case["kind"]), (report.findings, report.incomplete)


def test_some_bundle_fails_each_step_and_each_invariant():
    page = (ROOT / "docs" / "invariants.md").read_text("utf-8").partition("## The invariants")[2]
    checks = {*re.findall(r"^### (.+)", page, re.MULTILINE), *(f"Step {n}" for n in range(1, 8)), "Later release"}
    assert {case["check"] for case in INDEX if case["verdict"] != "verified"} == checks


def test_the_index_lists_every_file_and_they_are_small():
    files = list((FOLDER / "bundles").iterdir())
    assert set(files) == {FOLDER / case[name] for case in INDEX for name in ("bundle", "checkpoint") if case[name]}
    assert sum(file.stat().st_size for file in files) < 2_000_000
