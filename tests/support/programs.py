"""Programs that some tests drive."""

import os
import shutil
import subprocess

import pytest


def missing(what):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)


def offline():
    """What to put before a command to run it in a network that has only loopback, or None if that cannot be done."""
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", f'{ip} link set lo up && exec "$@"', "-"]
    works = ip and shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    return prefix if works else None
