"""The manual's lists are complete, and name nothing that has gone."""

import inspect
import re
from pathlib import Path

import pytest

import provenance_es
from provenance_es import Ledger, Window
from provenance_es.domain import events
from provenance_es.record import succession

DOCS = Path(__file__).resolve().parents[1] / "docs"


def rows(heading):
    """The cells of each row of a section's table whose first cell is code."""
    section = (DOCS / "reference.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:3] == "| `"]


def test_every_exported_name_is_listed_once():
    assert sorted(row[0] for row in rows("Names") + rows("Errors")) == sorted(provenance_es.__all__)


def test_each_error_is_listed_with_its_base():
    for name, base, _ in rows("Errors"):
        assert getattr(provenance_es, name).__base__.__name__ == base


@pytest.mark.parametrize("owner", [Ledger, Window])
def test_every_public_member_is_listed_with_its_arguments(owner):
    listed = [re.findall(r"\w+", row[0]) for row in rows(owner.__name__)]
    assert sorted(name for name, *_ in listed) == sorted(name for name in vars(owner) if not name.startswith("_"))
    for name, *arguments in listed:
        member = getattr(owner, name)
        taken = list(inspect.signature(member).parameters)[1:] if callable(member) else []
        assert arguments == [each for each in taken if each in arguments or each not in ("actor", "key", "unknown")], (
            name
        )


def test_every_event_is_listed_once():
    classes = {each for module in (events, succession) for each in vars(module).values() if inspect.isclass(each)}
    names = [each.name for each in classes if isinstance(vars(each).get("name"), str)]
    assert sorted(row[0] for row in rows("Events")) == sorted(names)


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", (DOCS / "README.md").read_text()))
    assert linked == {page.name for page in DOCS.glob("*.md")} - {"README.md"}
