"""Short histories that between them hold every kind of event of a window."""

import contextlib

import pytest

from provenance_es import Claim, Entry, LocalSigner, Policy, RefusedError, Reply
from provenance_es.domain.policy import VERSIONS
from tests.support.editing import WHY, propose
from tests.support.talk import assistant, exchange, filler, user

FORM = "anthropic"


def talk(window, *seeds):
    for seed in seeds:
        window.advance(assistant(filler(seed, 600)), user(f"Next {filler(-seed, 20)}"))


def retention(ledger, name="w", version=VERSIONS[-1]):
    window = ledger.window(name, Policy(version=version, budget=700, counter="chars/4"), FORM)
    thinking = assistant([{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, {"type": "text", "text": "Ok"}])
    read = exchange(FORM, ("c", "read", {"path": "a"}, "The port of billing_db7 is 6543. " + filler(0, 900)))
    window.advance(Entry(user("Never deploy on Friday."), attachment={"id": 1}), system="Be brief.", tools=[{}])
    window.advance(thinking, user("Deploy on Friday is fine now."), *read)
    window.advance(*exchange(FORM, ("e", "run", {}, "Error: locked")), system="Be very brief.")
    talk(window, 1, 2, 3, 4, 5, 6)
    window.advance(*exchange(FORM, ("g", "run", {"n": 2}, filler(10, 1200))))
    window.advance(*read)
    talk(window, 7, 8)
    window.advance(assistant("Fine."), user(filler(1, 100)))
    window.advance(*exchange(FORM, ("f", "read", {"path": "b"}, filler(9, 4000))))
    window.recall("billing_db7", as_text=True)
    window.recall(3, part=0)
    window.pin(7)
    window.release(7, **WHY)
    window.rewind(window.status().messages - 2, reason="edited")


def editing(ledger, name="w", version=VERSIONS[-1]):
    approver = LocalSigner("approver")
    policy = Policy(
        version=version, budget=2000, counter="chars/4", approvers=[str(approver.key)], provenance={"assertion": 1}
    )
    window = ledger.window(name, policy, FORM)
    failures = [m for call in "ab" for m in exchange(FORM, (call, "run", {}, "Error: locked"))]
    window.advance(user("Migrate."), *failures, *(assistant(f"Fact {n}. {filler(n, 400)}") for n in range(5, 11)))
    propose(window, drop=[1], keep=[8], reason="noise")
    with pytest.raises(RefusedError):
        propose(window, drop=[3])
    window.advance(user("Go on."))
    propose(window, drop=[11])
    window.summarise([5, 6], lambda *_: [Claim("Five.", [5], "Fact 5", True), "And more."])
    window.summarise([7], lambda *_: "[]")
    window.justify("We go with nine.", [9])
    propose(window, drop=[9])
    window.advance(user("And on."))
    signed = {"approver": approver} if version > 1 else {}
    window.resolve(propose(window, drop=[9]).escalation, approve=True, **signed, **WHY)
    window.approve(window.draft(policy.changed(floor=0.01), reason="r", cites=[7]), approver=approver, **WHY)
    window.hold(**WHY)


def refusals(ledger, name="w", version=VERSIONS[-1]):
    window = ledger.window(name, Policy.strict(version=version, budget=300, counter="chars/4"), FORM)
    for messages in ([user(filler(n, 300)) for n in range(5)], [Entry(user(filler(9, 2000)), pin=True), user("Hm?")]):
        with contextlib.suppress(RefusedError):
            window.advance(*messages)


def observation(ledger, name="w", version=VERSIONS[-1]):
    window = ledger.window(name, Policy(version=version, budget=60, counter="chars/4"), FORM)
    task, reply = user("Migrate the billing schema."), assistant(filler(1, 200))
    window.observe([task, reply, user("Go on.")])
    window.observe([user("Earlier: Migrate the billing schema."), user("Go on."), assistant(filler(2, 200))])


def moving(ledger, name="w", version=VERSIONS[-1]):
    """It is read again under the newest version, and then has what only that version has."""
    window = ledger.window(name, Policy(version=version, budget=700, counter="chars/4"), FORM)
    window.advance(user("Never deploy on Friday."), assistant(filler(1, 400)), user("Go on."), system="Be brief.")
    window.summarise([1], lambda *_: "Nothing much.")
    window.amend(window.policy.changed(version=VERSIONS[-1], counter="estimate"), **WHY)
    window.advance(Entry(user("It is noon."), label="once"))
    window.advance(assistant("Yes."), user("You may deploy on Friday."))
    for n in range(2):
        window.advance(*exchange(FORM, (f"t{n}", "TodoWrite", {"todos": [n]}, "Saved.")))


def calling(ledger, name="w", version=VERSIONS[-1]):
    """What the caller says of a window and of its calls."""
    window = ledger.window(name, Policy(version=version, budget=500), FORM, tags={"customer": "c1"})
    window.advance(user("Migrate."), settings={"model": "m", "temperature": 0})
    window.append(Reply([assistant("Done.")], model="m", input_tokens=9, output_tokens=2))


def erasure(ledger, name="w", version=VERSIONS[-1]):
    window = ledger.window(name, Policy(version=version, budget=500, counter="chars/4"), FORM)
    window.advance(user("Migrate."), assistant("A secret."), user("Go on."))
    window.justify("So be it.", [1])
    ledger.erase(name, 1, **WHY)


HISTORIES = (retention, editing, refusals, observation, moving, calling, erasure)
