"""Runs a client from npm against a gateway and a mock provider, all three in a network that has only loopback.

The folder in PROVENANCE_ES_CLIENTS holds the clients, as `.ci/run` installs them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.programs import missing, offline, program

ROOT = Path(__file__).parents[3]
FOLDER = Path(os.environ.get("PROVENANCE_ES_CLIENTS") or ROOT / ".venv" / "clients").absolute()


def run(scratch, client, *options):
    """Gives what the client printed, and the bodies that the provider got. The ledger is audit.db in `scratch`."""
    if not (FOLDER / "node_modules" / {"ai": "ai", "codex": "@openai/codex"}[client]).is_dir():
        missing(f"the npm package {client}, in the folder PROVENANCE_ES_CLIENTS or .venv/clients,")
    program("node")
    line = [*(offline() or missing("support for network namespaces")), sys.executable, "-m", __name__]
    line += [scratch, client, *options]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
