"""Programs that some tests drive."""

import os
import shutil

import pytest


def missing(what):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)
