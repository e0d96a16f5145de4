"""Seeded damage to each kind of stored input gives only our own errors."""

import random
import re

import pytest

from tests.support.fuzzing import targets

pytestmark = pytest.mark.slow
ODD = [b"", b"0", b"-1", b"9" * 19, b"9" * 5000, b"1e999", b"null", b"[]", b'""', b"[" * 3000, b"\t", b"\n", b"\xff"]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return targets(tmp_path_factory.mktemp("fuzzing"))


def mutated(rng, data):
    start = rng.choice([rng.randrange(len(data)), len(data) - 1 - rng.randrange(min(len(data), 700))])
    end = start + rng.choice([0, 1, 1, 4, 40])
    tokens = [match.span() for match in re.finditer(rb'\d+|"[^"]*"|\[[^\[\]]*\]', data)]
    if tokens and rng.random() < 0.5:
        (start, end), other = rng.choice(tokens), rng.choice(tokens)
        return data[:start] + rng.choice([rng.choice(ODD), data[slice(*other)]]) + data[end:]
    return data[:start] + rng.choice([rng.choice(ODD), *[rng.randbytes(end - start)] * 3]) + data[end:]


@pytest.mark.parametrize(("name", "runs"), [("archive", 600), ("member", 400), ("checkpoint", 4000), ("event", 1500)])
def test_damaged_input_gives_only_our_own_errors(prepared, name, runs):
    (target, seeds), rng, foreign = prepared[name], random.Random(name), []
    for _ in range(runs):
        try:
            target(mutated(rng, rng.choice(seeds)))
        except Exception as error:
            foreign.append(error)
    assert foreign == []
