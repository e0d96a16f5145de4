"""A small window for a model to edit."""

from provenance_es import Policy, Proposal
from tests.support.talk import assistant, filler, user

WHY = {"actor": "ops", "reason": "because"}


def note(number):
    """An ordinary message of about a hundred tokens."""
    return assistant(f"Note {number}. {filler(number, 392)}")


def opened(ledger, *messages, id="w", last=None, **policy):
    """A window that has had one turn: the task, then the messages from number 1 on, and a last one."""
    window = ledger.window(id, Policy(**{"budget": 3000, "counter": "chars/4", **policy}))
    window.advance(user("Migrate the billing schema."), *messages, last or user("Carry on with it."))
    return window


def proposal(window, **wish):
    return Proposal(**{"policy_hash": window.policy.hash, "turn": window.status().turns - 1, **wish})


def propose(window, **wish):
    return window.propose(proposal(window, **wish))


def shown(window):
    """The numbers of the messages in the next view."""
    return [number for number in window.advance().numbers if number is not None]
