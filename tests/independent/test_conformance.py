"""The verifier that was written from the pages alone gives each conformance bundle its published outcome."""

import ast
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.independent.verifier import verify

HERE = Path(__file__).parent
CONFORMANCE = HERE.parents[1] / "conformance"
CASES = json.loads((CONFORMANCE / "index.json").read_text("utf-8"))
KEY = (CONFORMANCE / "verifier.key").read_text("utf-8").strip()


@pytest.mark.parametrize("case", CASES, ids=lambda case: Path(case["bundle"]).stem)
def test_a_bundle_gets_its_published_verdict_and_kind(case):
    held = [(CONFORMANCE / case["checkpoint"]).read_bytes()] if case["checkpoint"] else []
    report = verify(CONFORMANCE / case["bundle"], [KEY], held)
    assert (report.verdict, report.kind) == (case["verdict"], case["kind"]), report.findings
    if case["kind"] in ("policy-drift", "order", "decision"):
        # Most invariants share one kind, so the kind alone could be right by accident.
        assert str(report.findings[0]).startswith(case["check"])


def test_the_index_lists_every_bundle_and_enough_of_both_versions():
    assert sorted(CONFORMANCE / case["bundle"] for case in CASES) == sorted(CONFORMANCE.glob("bundles/*.zip"))
    versions = Counter(Path(case["bundle"]).name[:2] for case in CASES)
    assert min(versions["v1"], versions["v2"]) >= 20


def test_the_verifier_imports_only_itself_the_standard_library_and_cryptography():
    imported = set()
    for path in set(HERE.glob("*.py")) - set(HERE.glob("test_*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    outside = {name.partition(".")[0] for name in imported if not name.startswith("tests.independent.")}
    assert outside - sys.stdlib_module_names == {"cryptography"}
