"""Work grows no faster than its size. It is counted, in bytes decrypted or in calls, and never timed."""

import cProfile
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provenance_es.evidence.needles import Needles
from provenance_es.record.sealed import Cipher
from tests.benchmarks.workload import forget_words
from tests.support import growth as g
from tests.support.talk import FORMATS

pytestmark = pytest.mark.slow


def calls(case, path, size):
    """Each count starts with no word known, whichever tests ran before it."""
    forget_words()
    with case(path, size) as work, cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.fixture
def decrypted(monkeypatch, path):
    def measure(case, size):
        sizes, decrypt = [], Cipher.decrypt
        with case(path, size) as work, monkeypatch.context() as patch:
            patch.setattr(Cipher, "decrypt", lambda *given: sizes.append(len(text := decrypt(*given))) or text)
            work()
        return sum(sizes)

    return measure


@pytest.mark.parametrize("case", [partial(g.reopening, snapshot=False), g.erasing], ids=["reopening", "erasing"])
def test_large_messages_are_read_at_most_three_times(decrypted, case):
    """For the index and, in an erasure, for repeats and for copies."""
    assert 0 < decrypted(partial(case, turn=g.screenshot), 16) < 3.1 * 16e6


def test_a_window_of_few_large_messages_reopens_from_a_snapshot(decrypted):
    """Without one, all 2 MB of results would be read."""
    assert decrypted(partial(g.reopening, turn=g.large_result), 20) < 2e6


CASES = {
    **{
        f"{'replaying' if replay else 'writing'} parallel calls, {form}": (
            partial(g.parallel_calls, form=form, characters=20, replay=replay),
            40,
        )
        for form in FORMATS
        for replay in (False, True)
    },
    "repeating parallel calls": (g.repeated_calls, 30),
    "erasing many messages": (g.erasing_half, 150),
    "observing many turns": (g.observing_turns, 70),
    "observing moved messages": (partial(g.observing_request, change=reversed), 40),
    "observing shortened messages": (partial(g.observing_request, change=g.shortened), 40),
}


@pytest.mark.parametrize("name", CASES)
def test_four_times_the_size_makes_under_five_times_the_calls(name, tmp_path):
    case, size = CASES[name]
    assert calls(case, tmp_path / "large.db", 4 * size) < 5 * calls(case, tmp_path / "small.db", size)


@given(st.lists(st.text("ab \n", max_size=9), min_size=30, max_size=60, unique=True), st.text("ab \n", max_size=60))
def test_needles_find_what_trying_each_would(needles, text):
    text += needles[0] + "b" + needles[1]
    assert Needles(needles).within(text) == {needle for needle in needles if needle in text}
