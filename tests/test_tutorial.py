"""The tutorial, step by step, in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PYTHON = shlex.quote(sys.executable)


@pytest.mark.slow
def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    def run(command, script=None):
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, input=script, capture_output=True, text=True
        )

    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, block in blocks:
        if language == "python":
            done = run(PYTHON, block)
            assert done.returncode == 0, done.stderr
            continue
        for step in block.split("$ provenance-es ")[1:]:
            arguments, _, shown = step.partition("\n")
            done = run(f"{PYTHON} -m provenance_es {arguments}")
            assert done.returncode == (1 if shown.startswith("broken") else 0), done.stdout + done.stderr
            pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
            assert re.match(pattern, done.stdout, re.DOTALL), done.stdout
