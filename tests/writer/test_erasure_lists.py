"""An erasure says what repeats its text, keeps its own grounds, and does nothing twice."""

import random

import pytest

from provenance_es import Claim, Ledger, Policy, Proposal
from provenance_es.domain.rules.v1 import turn
from tests.support.command import run
from tests.support.dishonest import lying
from tests.support.talk import assistant, exchange, filler, text_of, user

WHY = {"actor": "dpo", "reason": "Asked for."}


def test_every_message_with_an_identifier_is_named_however_many_and_wherever_it_stands(ledger):
    window = ledger.window("w", Policy(budget=8000))
    window.append(user("I am ann_lee_4410, ann.lee@example.org, on 555 0142 998."))
    holders = window.append(*(assistant(f"Order {n} belongs to ANN_LEE_4410.") for n in range(7)))
    holders += window.append(assistant("Paid with card_ann_lee_4410x."), assistant("Call 555-0142998."))
    holders += window.append(*exchange("openai-chat", ("c", "mail", {"to": "To:\nann.lee@example.org"}, "Sent.")))[:1]
    window.append(assistant("Order 9 belongs to bob_ray_1200."))
    assert ledger.erase("w", 0, **WHY).repeated_in == tuple(holders)


@pytest.mark.parametrize("key", [None, "request-1"])
def test_summaries_queries_and_prompts_are_named_and_a_retry_names_them_again(path, version, key):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(version=version, budget=4000))
        window.advance(user("I am ann_lee_4410, on 555 0142 998."), system="You serve ann_lee_4410.")
        window.advance(
            assistant(f"The weather is fine. {filler(1, 900)}"), user("Go on."), assistant("Hi, ann_lee_4410.")
        )
        summary = [Claim("Small talk with ann_lee_4410.", [1], "The weather is fine.")]
        assert window.propose(Proposal(summarise=[1], summary=summary, policy_hash=window.policy.hash, turn=1)).accepted
        window.recall("5550142998")
        first = ledger.erase("w", 0, **WHY, key=key)
        assert (first.repeated_in, [kind for kind, _ in first.also_in]) == ((3,), ["prompt", "query", "summary"])
    with Ledger(path) as ledger:
        again = ledger.erase("w", 0, **WHY, key=key)
        assert (again.version, again.repeated_in, again.also_in) == (first.version, (3,), first.also_in)
        assert ledger.window("w").status().events == first.version
        assert ledger.erase("w", 3, **WHY).repeated_in == ledger.erase("w", 0, **WHY).repeated_in == ()
        assert ledger.verify().verdict == "verified" and "Asked for." in ledger.report("w")
    shown = run("erase", path, "w", 0, "--actor", "dpo", "--reason", "Again.").out
    assert all(words in shown for words in ("Nothing was left", "prompt (event", "rekey"))


def test_the_reasons_of_holds_and_erasures_outlast_the_window(ledger, version):
    window = ledger.window("w", Policy(version=version, budget=900))
    window.advance(user("Good morning."), assistant("Hello."))
    window.hold(actor="legal", reason="Dispute 17")
    window.hold(False, actor="legal", reason="Dispute closed")
    ledger.erase("w", 0, actor="dpo", reason="First request")
    whole = ledger.erase("w", actor="dpo", reason="Second request")
    again = ledger.erase("w", actor="job", reason="Too old")
    assert (again.version, again.pieces, window.status().events) == (whole.version, 0, whole.version)
    page = ledger.report("w")
    assert all(reason in page for reason in ("Dispute 17", "Dispute closed", "First request", "Second request"))
    assert ledger.verify().verdict == "verified"


def test_no_note_excerpt_or_copy_keeps_an_erased_identifier(ledger):
    window = ledger.window("w", Policy(budget=1500))
    window.advance(user("Check the accounts."))
    for step in range(10):
        name = "ann_lee_4410" if step == 1 else f"page_{step}"
        window.advance(*exchange("openai-chat", (f"c{step}", "update", {"who": name}, f"{name} {filler(step, 3000)}")))
    window.recall(4)
    window.advance(assistant("Done."), user("Thanks."))

    def holding():
        return [text for text in ledger._windows.store.evidence("w", 0, 10**6).values() if b"ann_lee_4410" in text]

    assert len(holding()) > 3
    assert ledger.erase("w", 3, **WHY).repeated_in == (4,)
    ledger.erase("w", 4, **WHY)
    window.advance(user("Go on."))
    assert not holding()
    assert not any("ann_lee_4410" in text_of(window.view(n)) for n in range(window.status().turns))
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("honest", [True, False])
def test_under_version_1_an_erasure_hides_no_recall_that_was_switched_off(ledger, honest):
    window = ledger.window("w", Policy(version=1, budget=1000))
    window.advance(user("Tidy the servers."), assistant(f"Nice weather. {filler(50, 900)}"))
    window.advance(
        *exchange(
            "openai-chat", ("c", "read", {}, f"The replica of ledger_db4 listens on a gateway. {filler(40, 300)}")
        )
    )
    for step in range(14):
        window.advance(*exchange("openai-chat", (f"c{step}", "read", {"page": step}, filler(step, 400))))
    assert "ledger_db4" not in text_of(window.view())
    with lying(turn, "recall_for_new_text", lambda recall, *given: recall(*given) if honest else ()):
        view = window.advance(user("Where does the replica of ledger_db4 listen?"))
    assert ("gateway" in text_of(view)) == honest
    ledger.erase("w", 1, **WHY)
    report = ledger.verify()
    assert report.verdict == ("verified" if honest else "broken")
    assert honest or "calls for a recall" in report.findings[0].message


@pytest.mark.parametrize("seed", range(3))
def test_under_version_1_honest_scores_and_recalls_are_within_the_bounds_of_any_erasure(ledger, seed):
    rng, words = random.Random(seed), [a + b for a in ("ba", "ko", "mi", "ru") for b in ("lon", "dar", "vik", "_db7")]

    def said(most):
        return " ".join(rng.choices(words[: rng.choice([5, 16])], k=rng.randint(1, most)))

    window = ledger.window("w", Policy(version=1, budget=600))
    for step in range(20):
        window.advance(*exchange("openai-chat", (f"c{step}", "read", {}, f"{said(20)} {filler(step, 200)}")))
        window.advance(assistant(said(30)), user(said(8)))
    assert any(record.event.name == "recalled.1" for record in window.records())
    for _ in range(3):
        ledger.erase("w", rng.sample(range(80), 2), **WHY)
        assert ledger.verify().verdict == "verified"


def test_the_bytes_of_an_image_repeat_nothing_but_its_address_and_a_long_text_do(ledger):
    def image(url):
        return user([{"type": "image_url", "image_url": {"url": url}}])

    window, encoded = ledger.window("w", Policy(budget=8000)), f"{'AAAA' * 300}/acct4410/AA"
    window.append(user("Mine is acct4410."))
    window.append(image(f"data:image/png;base64,{encoded}"), image("https://example.org/acct4410.png"), user(encoded))
    assert ledger.erase("w", 0, **WHY).repeated_in == (2, 3)
