"""Work that is done once for each message of a view."""

import random

from provenance_es.formats.memo import Copier, Memo
from tests.support.talk import exchange


def views():
    """Each is the one before, cut anywhere, with a few messages more."""
    rng, view = random.Random(0), []
    for number in range(200):
        view = view[: rng.choice([len(view), len(view), rng.randint(0, len(view))])]
        view += exchange("anthropic", (f"c{number}", "read", {"pages": [[number], {}]}, "text"))[: rng.randint(0, 2)]
        yield view


def empty(node):
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            empty(child)
    node.clear()


def test_changing_a_copy_at_any_depth_changes_no_other():
    copier = Copier()
    for view in views():
        before = repr(view)
        empty(copier.copies(view))
        assert repr(copier.copies(view)) == repr(view) == before


def test_a_message_that_stays_in_its_place_is_worked_on_once():
    memo, met = Memo(), []

    def work(message):
        met.append(message)
        return repr(message)

    for view in views():
        assert memo.each(work, view) == list(map(repr, view))
    assert len(met) == len(set(map(id, met)))
