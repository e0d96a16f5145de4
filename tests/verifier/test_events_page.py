"""The page on events gives every field of every event, with its default, and every word that a field may hold."""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from provenance_es.formats import BY_VERSION
from provenance_es.record.chain import Stamp
from provenance_es.record.values import REGISTRY, Event, Value

PAGE = (Path(__file__).parents[2] / "docs" / "events.md").read_text("utf-8")
ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in PAGE.splitlines() if line.startswith("| ")]


def types_in(annotation):
    yield annotation
    is_value = isinstance(annotation, type) and issubclass(annotation, Value)
    for inner in (f.annotation for f in annotation.model_fields.values()) if is_value else get_args(annotation):
        yield from types_in(inner)


TYPES = list(dict.fromkeys(each for root in (*REGISTRY.values(), Stamp) for each in types_in(root)))
VALUES = [each for each in TYPES if isinstance(each, type) and issubclass(each, Value)]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def as_shown(name, field):
    if field.is_required():
        return name
    return f"{name}={json.dumps(field.default, default=lambda value: value.model_dump(exclude_defaults=True))}"


def test_the_page_names_every_event_and_no_other():
    assert set(re.findall(r"`([a-z-]+\.\d+)`", PAGE)) == set(REGISTRY)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: value.__name__)
def test_the_page_gives_each_field_with_its_default(value):
    title = f"`{value.name}`" if issubclass(value, Event) else value.__name__
    (fields,) = (row[-2] for row in ROWS if row[0] == title)
    assert quoted(fields) == [as_shown(*field) for field in value.model_fields.items()]


def test_the_page_lists_the_words_that_each_field_may_hold():
    lines = PAGE.partition("## Listed words")[2].splitlines()
    listed = {frozenset(quoted(line.split("|")[2])) for line in lines if line.startswith("| ")} - {frozenset()}
    words = {frozenset(get_args(each)) for each in TYPES if get_origin(each) is Literal}
    assert listed == words | {frozenset(BY_VERSION[max(BY_VERSION)])}
