"""The code of a release, out of the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The commit that released each version of the policy.
COMMITS = {1: "a07af82", 2: "c572b50"}


def extract(version, folder):
    """Raises `LookupError` where there is no git, or the clone is too shallow to hold the commit."""
    try:
        archive = subprocess.run(["git", "archive", COMMITS[version]], cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise LookupError(f"commit {COMMITS[version]} is not in this checkout's git history") from None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)
