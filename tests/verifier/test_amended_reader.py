"""Replay reads text as the policy that is pinned at the time does."""

import pytest

from provenance_es import Ledger, verify
from provenance_es.domain import events as ev
from provenance_es.verifier.recomputed import USER_COUNTER, Recomputed
from tests.support.dishonest import lying
from tests.support.evidence import POLICY, WHY, converse


def amended(path, counter, erase=False):
    with Ledger(path, counters={"words": lambda text: len(text.split())}) as ledger:
        window = ledger.window("case", POLICY)
        converse(window, 4)
        window.amend(window.policy.changed(counter=counter), **WHY)
        since = window.status().events
        converse(window, 6, 4)
        assert any(type(record.event) is ev.Pruned for record in window.records()[since:])
        if erase:
            ledger.erase("case", 1, **WHY)
    return path


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("counter", ["estimate", "words"])
def test_replay_takes_up_the_counter_of_an_amendment(path, counter, erase):
    report = verify(amended(path, counter, erase))
    assert (report.verdict, report.depth) == ("verified", "evidence")
    assert (USER_COUNTER in report.not_recomputed) == (counter == "words")


def test_the_first_counter_does_not_give_the_counts_after_an_amendment(path):
    amended(path, "estimate")
    with lying(Recomputed, "follow_policy", lambda honest, self: hasattr(self, "reader") or honest(self)):
        assert verify(path).verdict == "broken"
