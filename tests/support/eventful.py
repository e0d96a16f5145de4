"""A made-up insurance claim in which most things happen that can happen to a window."""

import json

from provenance_es import Claim, Policy, Proposal
from tests.support.talk import assistant, exchange, user

WINDOW = "claim-2291"
SYSTEM = "You handle home insurance claims. Never approve a payment over 5,000 without a supervisor."
ACCOUNT = "My account number is 4471-0093-2288, for the payment."
ROOMS = ["kitchen", "hall", "cellar", "study", "stairs", "pantry", "porch", "bathroom"]


def _survey(room, items):
    found = [{"item": f"{room} fitting {n}", "state": "water damaged", "estimate": 40 + 17 * n} for n in range(items)]
    return json.dumps({"room": room, "items": found})


def play_claim(ledger, form="openai-chat", name=WINDOW):
    """Returns the window. Its message 2 is the account number."""
    window = ledger.window(name, Policy(budget=1500), form, actor="claims-app")

    def turn(*messages):
        return window.advance(*messages, system=SYSTEM, actor="claims-app")

    def tool(name, arguments, result):
        first = window.status().messages
        return first, turn(*exchange(form, (f"call_{first}", name, arguments, result)))

    def propose(view, **asked):
        proposal = Proposal(policy_hash=view.policy_hash, turn=view.turn, **asked)
        return window.propose(proposal, actor="claims-model")

    turn(user("A pipe burst on 3 March and flooded the house. Please do not contact my landlord.", form))
    turn(assistant("I am sorry to hear that. Where should a payment go?", form), user(ACCOUNT, form))
    window.pin(0, actor="claims-app")
    cover, _ = tool("read_cover", {"policy": "H-5512"}, "Escape of water is covered, with an excess of 350. " * 6)
    weather, view = tool("weather", {"date": "3 March"}, "Frost overnight, minus 9 degrees, light wind. " * 5)
    view = turn(
        assistant("Frost explains the burst, and you are covered.", form), user("Good. What happens next?", form)
    )
    propose(view, drop=[weather], reason="The weather report is no longer needed.")
    first, _ = tool("survey", {"room": ROOMS[0]}, _survey(ROOMS[0], 4))
    second, _ = tool("survey", {"room": ROOMS[1]}, _survey(ROOMS[1], 4))
    view = turn(assistant("Two rooms are surveyed.", form), user("Carry on with the others.", form))
    claims = [Claim("The kitchen is damaged.", [first + 1], "water damaged"), "The hall is much the same."]
    propose(view, summarise=[first, second], summary=claims)
    for room in ROOMS[2:6]:
        tool("survey", {"room": room}, _survey(room, 90 if room == "study" else 6))
    view = turn(assistant("Six rooms are surveyed.", form), user("How much is the excess?", form))
    refused = propose(view, drop=[2], reason="Saves room.")
    window.resolve(refused.escalation, approve=False, actor="supervisor", reason="The payment needs it.")
    window.recall(cover, actor="claims-model")
    turn(assistant("The excess is 350.", form), user("Understood.", form))
    window.amend(window.policy.changed(budget=2000), actor="compliance", reason="Surveys need more room.")
    for room in ROOMS[6:] + ROOMS[:4]:
        tool("estimate", {"room": room}, _survey(room, 8))
    turn(assistant("The estimate is 4,820, less the excess.", form), user("Please pay it.", form))
    return window
