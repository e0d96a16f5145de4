"""Replay arrives at the state that the writer had."""

import dataclasses

import pytest

from provenance_es import Ledger, Report
from provenance_es.verifier.recheck import Recheck
from provenance_es.verifier.replay import Replay
from provenance_es.verifier.roll_outs import RollOuts
from tests.support.dishonest import past_of
from tests.support.wandering import comparable, walk

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(100, 106))
def test_live_state_equals_replayed_state_at_both_depths(path, seed):
    walk(path, seed, steps=70)  # This also holds the writer's state equal to the reopened one.
    with Ledger(path, read_only=True) as ledger:
        live, (commits, evidence) = comparable(ledger.window("w"))[0], past_of(ledger)
        succession = ledger._windows.store.keyring.succession
        rolled_out = {number: event for number, (_, event) in succession.roll_outs.items()}

    def fetch(piece, count):
        return {piece: evidence[piece]} if piece in evidence else {}

    for replay in (Replay("w", Report("decisions")), Recheck("w", Report("evidence"), (), fetch)):
        replay.roll_outs = RollOuts(events=rolled_out)
        for commit in commits:
            replay.commit(commit)
        # Idempotency keys are in the stamps of commits, and play no part in a decision.
        assert dataclasses.replace(replay.state, keys=live.keys) == live
        assert replay.state.arrays == live.arrays
