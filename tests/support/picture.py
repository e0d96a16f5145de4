"""Draws docs/report.png from a made-up conversation: `python -m tests.support.picture`."""

import tempfile
from pathlib import Path

from provenance_es import Ledger, Policy, Reply, report_page
from tests.support.browser import chromium, visiting
from tests.support.talk import assistant, exchange, user

SYSTEM = "You handle home insurance claims. Never approve a payment over 5,000 without a supervisor."
ROOMS = ["kitchen", "hall", "cellar", "study", "stairs", "porch"]
SAID = [
    "Never contact my landlord about this.",
    "My account number is 4471-0093-2288, for the payment.",
    "I am away from 12 to 19 March, and my neighbour has the key.",
    "Always write to me by email.",
    "The floor in the study is oak, and was laid last year.",
    "Please pay it now.",
]


def play(ledger):
    window = ledger.window("claim-2291", Policy(budget=320), tags={"tenant": "home"})

    def turn(message, reply):
        view = window.advance(*message, system=SYSTEM, settings={"model": "claims-model"})
        window.append(Reply([reply], input_tokens=view.tokens, output_tokens=24))

    said = "A pipe burst on 3 March and flooded the house. Please handle my claim."
    for room, words in zip(ROOMS, SAID, strict=True):
        found = "\n".join(f"{room} fitting {n}: water damaged, estimate {40 + 17 * n}" for n in range(7))
        call, result = exchange("openai-chat", (f"call_{room}", "survey", {"room": room}, found))
        turn([user(said)], call)
        turn([result], assistant(f"The {room} is surveyed. Seven fittings are damaged, and all of them are covered."))
        said = words
        if room == "hall":
            window.pin(4, actor="claims-app")
    window.advance(user(said), system=SYSTEM)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path, file = Path(folder) / "audit.db", Path(folder) / "report.html"
        with Ledger(path) as ledger:
            play(ledger)
        file.write_text(report_page(path).html)
        with visiting(browser, file, width=1280) as page:
            figure = page.locator("#picture").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1280, "height": figure["y"] + figure["height"]}
            page.screenshot(path=Path(__file__).parents[2] / "docs" / "report.png", clip=clip, full_page=True)
