"""The architecture page is true of the code."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "provenance_es"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")
TRUSTED = ("record", "domain", "formats", "evidence", "verifier")


def paths_in(text):
    names = re.findall(r"`([\w./-]+(?:/|\.py|\.md))`", text)
    return [
        (ROOT if name.startswith(("tests/", "docs/", "conformance/", "provenance_es/")) else PACKAGE) / name
        for name in names
    ]


def reading_list():
    """For each depth, the files that it adds and the lines that the page gives for them."""
    depths, seen = {}, set()
    for depth, names, lines in re.findall(r"^\| `(chain|decisions|evidence)` \|(.*)\| ([\d,]+)", PAGE, re.MULTILINE):
        files = {file for path in paths_in(names) for file in (path.rglob("*.py") if path.is_dir() else [path])}
        depths[depth] = files - seen, int(lines.replace(",", ""))
        seen |= files
    return depths


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_every_path_that_the_page_names_exists(page):
    paths = paths_in((ROOT / page).read_text("utf-8"))
    assert paths
    assert [path for path in paths if not path.exists()] == []


def test_the_page_names_every_folder():
    assert {path.parent for path in PACKAGE.glob("*/__init__.py")} <= set(paths_in(PAGE))


def test_the_reading_list_holds_all_that_a_verdict_rests_on():
    listed = {file for files, _ in reading_list().values() for file in files}
    assert {file for folder in TRUSTED for file in (PACKAGE / folder).rglob("*.py")} <= listed


@pytest.mark.parametrize("depth", ["chain", "decisions", "evidence"])
def test_the_lines_to_read_are_about_as_many_as_the_page_says(depth):
    files, stated = reading_list()[depth]
    assert sum(file.read_bytes().count(b"\n") for file in files) == pytest.approx(stated, rel=0.15)
