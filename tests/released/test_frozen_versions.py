"""A released version decides for ever what it decided on release. What is stored here is never made again."""

from functools import cache

import pytest

from tests.released import frozen

vectors = cache(frozen.vectors)


def each(kind):
    archives = [archive for version in frozen.versions() for archive in frozen.histories(version, kind)]
    return pytest.mark.parametrize("archive", archives, ids=lambda path: f"{path.parent.name}/{path.name[:-7]}")


@pytest.mark.parametrize(("number", "name"), [(v, name) for v in frozen.versions() for name in vectors(v)])
def test_a_function_gives_what_it_gave_on_release(number, name):
    frozen.check_vectors(number, name, vectors(number)[name])


@each("specimen")
def test_a_released_ledger_verifies_and_gives_back_every_view(archive, tmp_path):
    frozen.check_ledger(archive, tmp_path)


@each("*")
def test_the_same_calls_have_the_outcomes_that_they_had_on_release(archive, tmp_path):
    frozen.check_calls(archive, tmp_path)
