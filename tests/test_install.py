"""The package works when it is installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import program
from tests.support.shared import TRANSCRIPTS, needs_data

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_the_source(folder):
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder / "source"


def wheel(folder):
    call(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, copy_of_the_source(folder), cwd=folder
    )
    return next(folder.glob("*.whl"))


def git_url(folder):
    source, git = (
        copy_of_the_source(folder),
        (program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost"),
    )
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "The source"]):
        call(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@needs_data
@pytest.mark.parametrize("origin", [wheel, git_url])
def test_an_installed_copy_with_only_its_declared_dependencies_ingests_and_verifies(origin, tmp_path):
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    call(sys.executable, "-m", "venv", "--without-pip", scripts.parent, cwd=tmp_path)
    install = ("-m", "pip", "--python", scripts.parent, "install", "--no-compile", origin(tmp_path))
    call(sys.executable, *install, cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")
    command = scripts / "provenance-es"
    assert "ingest" in call(command, "--help", cwd=tmp_path)
    ingested = call(command, "ingest", TRANSCRIPTS[1], "--ledger", "a.db", "--budget", "4000", "--json", cwd=tmp_path)
    assert json.loads(ingested)["prunes"] > 0
    assert call(command, "verify", "a.db", cwd=tmp_path).startswith("verified at depth evidence")
