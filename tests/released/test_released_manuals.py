"""Every program in a release's manual runs, unchanged, on today's code."""

import os
import re
import subprocess
import sys

import pytest

from tests.released.releases import ROOT

pytestmark = pytest.mark.slow


def failures(programs, folder):
    """Runs each program in a folder of its own, where only today's library can be imported."""
    assert programs
    environment, failed = {**os.environ, "PYTHONPATH": str(ROOT)}, {}
    for program in programs:
        (home := folder / program.stem).mkdir()
        done = subprocess.run([sys.executable, program], cwd=home, env=environment, capture_output=True, text=True)
        if done.returncode:
            failed[program.name] = done.stderr[-2000:]
    return failed


def test_the_code_of_each_page_runs_as_one_program(release, tmp_path):
    for page in (release / "README.md", *release.glob("docs/**/*.md")):
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
            (tmp_path / f"page_{page.stem}.py").write_text("\n".join(blocks), "utf-8")
    assert failures(sorted(tmp_path.glob("*.py")), tmp_path) == {}


def test_each_example_runs(release, tmp_path):
    assert failures(sorted(release.glob("docs/examples/*.py")), tmp_path) == {}
