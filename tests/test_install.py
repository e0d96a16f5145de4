"""The package works when it is installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import gateway
from tests.support.programs import program
from tests.support.provider import Provider
from tests.support.shared import DATA, needs_data
from tests.support.talk import assistant

ROOT = Path(__file__).resolve().parents[1]
LOG = DATA / "logs" / "claude-code.jsonl.gz"
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_the_source(folder):
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder / "source"


def wheel(folder):
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, copy_of_the_source(folder), cwd=folder)
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    source, git = (
        copy_of_the_source(folder),
        (program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost"),
    )
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "The source"]):
        call(*git, *arguments, cwd=source)
    # Some versions of pip take a URL after a package's name only if it has a host.
    return f"git+file://localhost{source.as_uri().removeprefix('file://')}"


@needs_data
@pytest.mark.parametrize(("origin", "extra"), [(wheel, ""), (git_url, "[gateway]")], ids=["wheel", "git URL"])
def test_an_installed_copy_with_only_its_declared_dependencies_ingests_serves_and_verifies(origin, extra, tmp_path):
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    call(sys.executable, "-m", "venv", "--without-pip", scripts.parent, cwd=tmp_path)
    install = (*PIP, "--python", scripts.parent, "install", "--no-compile")
    call(*install, f"provenance-es{extra} @ {(url := origin(tmp_path))}", cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")
    command, ledger = scripts / "provenance-es", tmp_path / "a.db"
    assert "ingest" in call(command, "--help", cwd=tmp_path)
    ingested = call(command, "ingest", LOG, "--ledger", ledger, "--budget", "4000", "--json", cwd=tmp_path)
    assert json.loads(ingested)["prunes"] > 0
    if not extra:
        call(*install, f"provenance-es[gateway] @ {url}", cwd=tmp_path)
    installed = {"program": [command], "cwd": tmp_path, "env": ENVIRONMENT}
    with Provider() as provider, gateway.command(ledger, provider.url, "--budget", 4000, **installed) as served:
        provider.replies.append([assistant("Understood.")])
        history, window = served.talk(gateway.RULE)
    assert history[-1] == assistant("Understood.") and provider.requests[0]["messages"] == history[:1]
    assert gateway.RULE in call(command, "show", ledger, window, "--turn", "0", cwd=tmp_path)
    assert "2 windows: verified at depth evidence" in call(command, "report", ledger, "--out", "a.html", cwd=tmp_path)
