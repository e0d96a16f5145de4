"""Holds an amendment that follows roll-outs to what the ledger's own chain authorised."""

from collections.abc import Mapping
from typing import NamedTuple

from provenance_es.domain.commands import parse_policy
from provenance_es.domain.events import Adopted
from provenance_es.domain.policy import Policy
from provenance_es.record.succession import RolledOut
from provenance_es.verifier.recorded import Divergence


class RollOuts(NamedTuple):
    """Those of one ledger, by their number in its own chain."""

    origin: str = ""
    events: Mapping[int, RolledOut] = {}

    def check(self, pinned: Policy, event: Adopted) -> None:
        """Each roll-out starts where the one before it ended, and the pinned policy's approvers govern them all."""
        reached, wanted = pinned.hash, parse_policy(event.policy).hash

        def drift(why: str) -> Divergence:
            return Divergence(why, pinned.hash, wanted, "policy-drift")

        for number in event.roll_outs:
            if (roll_out := self.events.get(number)) is None:
                raise drift(f"the amendment cites roll-out {number}, which the ledger's own chain does not hold")
            if pinned.approvers and roll_out.approver not in pinned.approvers:
                raise drift(f"the policy names approvers, and none of them signed roll-out {number}")
            if roll_out.approval and not roll_out.is_approved(self.origin, number):
                raise drift(f"the approver's signature is not for roll-out {number}")
            reached = dict(roll_out.moves).get(reached, "")
        if reached != wanted or event.approval != self.events[event.roll_outs[-1]].approval:
            raise drift("the amendment is not the one that its roll-out authorised")
