"""Whatever is called in whatever order, views stay valid, reopening changes nothing, and the record verifies."""

from collections import Counter

import pytest

from provenance_es import Ledger, Window
from tests.support.wandering import CALLS, DRIVEN, KINDS, walk

FEWEST_WALKS, MOST_WALKS = 4, 30


@pytest.mark.slow
@pytest.mark.parametrize(("version", "form"), KINDS)
def test_any_history_gives_valid_views_and_verifies(tmp_path, version, form):
    """A call that is always refused tests nothing, so walks go on until each has been carried out."""
    done = Counter()
    for seed in range(MOST_WALKS):
        print(f"walk(path, {seed}, {version}, {form!r})")
        done += walk(tmp_path / f"{seed}.db", seed, version, form)
        never = [step.__name__ for step in CALLS if not done[step]]
        if seed + 1 >= FEWEST_WALKS and not never:
            break
    assert never == []


def test_the_walk_has_a_step_for_every_public_call():
    public = {f"{kind.__name__}.{name}" for kind in (Ledger, Window) for name in dir(kind) if name[0] != "_"}
    assert public == DRIVEN, "add a step to tests/support/wandering.py"
