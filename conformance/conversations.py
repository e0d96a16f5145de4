"""The made-up conversations behind the bundles. Each is a function of a ledger and a policy version."""

import contextlib

from conformance.builder import WINDOW
from provenance_es import Claim, OneWayDoorError, Policy, Proposal, Reply
from provenance_es.record.signing import LocalSigner
from tests.support.talk import assistant, exchange, filler, user

WHY = {"actor": "ops", "reason": "The gardener asked."}
SYSTEM = "You plan the work in an orchard."
RULE = "Never spray the trees while the bees fly."


def signer(name):
    """Its secret follows from its name, and so is no secret."""
    return LocalSigner(f"conformance/{name}", name.encode().ljust(32, b"."))


APPROVER = signer("approver")


def _survey(window, rows, size=420):
    for row in rows:
        view = window.advance(*exchange(window.format, (f"c{row}", "survey", {"row": row}, filler(row, size))))
    return view


def _begin(ledger, policy, form="openai-chat"):
    window = ledger.window(WINDOW, policy, form)
    window.advance(user("Plan the spring work in the orchard."), user(RULE), system=SYSTEM)
    return window


def pruning(ledger, version):
    """Prunes, an excerpt, a pin and an automatic recall."""
    window = _begin(ledger, Policy(version=version, budget=600))
    window.pin(1)
    window.advance(*exchange("openai-chat", ("g", "gate", {}, "The code of gate_north7 is 4417. " + filler(99, 200))))
    window.advance(assistant("The gate is open. " + filler(98, 200)), user("Go on with the rows."))
    _survey(window, range(6))
    _survey(window, [6], 4000)
    _survey(window, [7, 0])
    window.advance(assistant("The rows are surveyed."), user("What was the code of gate_north7?"))
    _survey(window, [8, 9])


def editing(ledger, version):
    """Thinking, proposals, a summary, recalls on request, a late pin, a repair and a rewind."""
    window = _begin(ledger, Policy(version=version, budget=900), "anthropic")
    thinking = {"type": "thinking", "thinking": "The old rows come first.", "signature": "c2ln"}
    window.advance(assistant([thinking, {"type": "text", "text": "Starting."}]), user("Go on."))
    view = _survey(window, range(3), 300)
    window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[4], reason="Row 0 is done."))
    view = _survey(window, [3], 100)
    claims = [Claim("Row 1 is sound.", [7], filler(1, 300)[:20])]
    window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, summarise=[6], summary=claims))
    view = _survey(window, [4], 100)
    refused = window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[1], reason="It is long."))
    window.resolve(refused.escalation, approve=True, **WHY)
    window.recall(4)
    window.advance(exchange("anthropic", ("open", "survey", {"row": 9}, ""))[0], user("Leave that row."))
    window.pin(1)
    window.justify("We spray at dusk.", [1])
    _survey(window, [5], 6000)
    _survey(window, [6], 100)
    window.recall(17, part=1)
    window.advance(assistant("Done."), user("Always mow before you prune."))
    window.release(1, **WHY)
    window.rewind(window.status().messages - 1, reason="The user pressed undo.")
    window.advance(user("Prune first."), system="You plan the work in a vineyard.")


def holding(ledger, version):
    window = _begin(ledger, Policy(version=version, budget=600))
    window.advance(assistant("Who is the keeper?"), user("The keeper lives at 12 Quince Lane."))
    window.justify("We write to the keeper.", [3])
    window.hold(True, **WHY)
    window.hold(False, **WHY)


def erasing(ledger, version):
    """A legal hold, and then the erasure of a message that a decision cites."""
    holding(ledger, version)
    ledger.erase(WINDOW, 3, **WHY)
    _survey(ledger.window(WINDOW), [0])


def erasing_all(ledger, version):
    erasing(ledger, version)
    ledger.erase(WINDOW, **WHY)


def observing(ledger, version):
    """Another pruner drops the rule, adds a line of its own, and goes over the budget."""
    window = ledger.window(WINDOW, Policy(version=version, budget=150))
    said = [user("Plan the spring work."), user(RULE), assistant("I see."), user("Begin with the pears.")]
    window.observe(said[:2], system=SYSTEM)
    window.observe([user("Earlier: a plan was wanted."), *said[2:]], system=SYSTEM)
    window.observe([user("Earlier: a plan was wanted."), *said[2:], assistant(filler(0, 900))], system=SYSTEM)


def amending(ledger, version):
    """A signed amendment, a draft, a roll-out, and from version 1 a move to version 2."""
    window = _begin(ledger, Policy(version=version, budget=600, approvers=(str(APPROVER.key),)))
    window.amend(window.policy.changed(instructions="Answer briefly."), approver=APPROVER, **WHY)
    _survey(window, range(4))
    window.approve(window.draft(window.policy.changed(budget=700), reason="More room."), approver=APPROVER, **WHY)
    new = window.policy.changed(budget=650)
    ledger.roll_out(window.policy, new, approver=APPROVER, **WHY)
    _survey(window := ledger.window(WINDOW, new), [4])
    window.amend(new.changed(version=2, counter="chars/4"), approver=APPROVER, **WHY)
    _survey(window, [5])


def halting(ledger, version):
    """A strict policy halts before the user's rules leave, and an approver lets them go."""
    window = _begin(ledger, Policy.strict(version=version, budget=400, approvers=(str(APPROVER.key),)))
    for row in range(6):
        with contextlib.suppress(OneWayDoorError):
            window.advance(assistant("Noted."), user(f"Never water row {row}. " + filler(row, 240)))
        for number in window.escalations():
            window.resolve(number, approve=True, approver=APPROVER if version > 1 else None, **WHY)
            window.advance()


def calling(ledger, version):
    """Tags, calls with their usage, and a failed call. Under version 2, a note for one turn too."""
    window = ledger.window(WINDOW, Policy(version=version, budget=600), tags={"plot": "north"})
    view = window.advance(user("Plan the spring work."), settings={"model": "small", "temperature": 0.5})
    window.append(Reply([assistant("I will start with the pears.")], input_tokens=view.tokens + 9), sent=b"{}")
    if version > 1:
        window.append(user("It is raining."), label="once")
    window.advance(user("本番 🙂\tGo on."), settings={"model": "small", "user": "the gardener"})
    window.failed(RuntimeError("overloaded"))
    _survey(window, [0])


def instructing(ledger, version):
    """System messages, a pin given with its message, settings that stay in force, and the erasure of the task."""
    window = ledger.window(WINDOW, Policy(version=version, budget=600), "openai-responses")
    window.append({"role": "system", "content": "You plan an orchard's work. Today is day 1."}, user("Plan the week."))
    window.append(user(RULE), pin=True)
    for day, effort in ((2, "low"), (3, "high")):
        window.append({"role": "system", "content": f"You plan an orchard's work. Today is day {day}."})
        if version > 1:
            window.append({"type": "configuration_update", "reasoning": {"effort": effort}})
        _survey(window, range(4 * day, 4 * day + 4))
    ledger.erase(WINDOW, 1, **WHY)
    _survey(window, range(3))


def recalling(ledger, version):
    """Recalls before a reply, in a turn that prunes, and up to an erasure. Thinking is stripped."""
    window = _begin(ledger, Policy(version=version, budget=700), "anthropic")
    for gate in ("north7", "south8", "west9"):
        window.advance(*exchange("anthropic", (gate, "gate", {"gate": gate}, f"The code of gate_{gate} is 4417.")))
    _survey(window, range(10), 1200)
    thinking = {"type": "thinking", "thinking": "The gate comes next.", "signature": "c2ln"}
    window.advance(assistant([thinking, {"type": "text", "text": "Shall I open gate_north7?"}]), user("Yes"))
    window.advance(system="You plan the work in a vineyard.")
    window.advance(assistant(filler(50, 1800)), user("What was the code of gate_south8?"))
    window.advance(assistant("It is 4417."), user("And that of gate_west9?"))
    ledger.erase(WINDOW, 3, **WHY)
    window.advance(assistant("The same."), user("Thank you."))


def repeating(ledger, version):
    """A call is made again after its result left."""
    window = _begin(ledger, Policy(version=version, budget=1500))
    view = _survey(window, range(2))
    window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[2], reason="Row 0 is done."))
    window.advance(*exchange("openai-chat", ("again", "survey", {"row": 0}, filler(0, 420))))


def restarting(ledger, version):
    """A summary is counted again. Rules are withdrawn one by one, and then the task."""
    window = _begin(ledger, Policy(version=version, budget=600))
    view = _survey(window, range(2))
    window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, summarise=[2], summary=["Row 0 is sound."]))
    window.amend(window.policy.changed(version=2, counter="chars/4"), **WHY)
    for rule in ("Never mow at noon.", "Never burn the cuttings."):
        window.advance(assistant("Noted."), user(rule))
        window.rewind(window.status().messages - 1, reason="The user pressed undo.")
        window.advance(user("Go on."))
    window.rewind(0, reason="The user started again.")
    window.advance(user("Plan the autumn work instead."))
    _survey(window, range(5))
