"""Rewinds, explanations, amendments and exits that take nothing unusual to meet."""

import subprocess
import sys

import pytest

from provenance_es import Entry, Ledger, Policy, Proposal, verify
from tests.support.talk import user


@pytest.mark.parametrize("label", ["load-bearing", "negative", "presumed"])
def test_a_message_that_a_rewind_appends_again_keeps_its_label(ledger, label):
    window = ledger.window("w", Policy(budget=500))
    calls = [{"id": id, "type": "function", "function": {"name": "weigh", "arguments": "{}"}} for id in "xy"]
    first, second = ({"role": "tool", "tool_call_id": id, "content": f"Parcel {id} is light."} for id in "xy")
    window.append(user("Weigh both."), {"role": "assistant", "tool_calls": calls}, Entry(first, label), second)
    assert window.explain(window.rewind(3, reason="The scale slipped.")[-1]).label == label
    assert ledger.verify().verdict == "verified"


def test_a_revision_that_came_back_with_its_rule_is_explained(ledger, version):
    window = ledger.window("w", Policy(version=version, budget=2000, guards={"user_words": False}))
    said = "Plan the week.", "Never water greenhouse_4 on Sunday morning.", "Water on Sunday morning is fine now."
    view = window.advance(*map(user, said), {"role": "assistant", "content": "Understood."})
    window.propose(Proposal(drop=[1, 2], policy_hash=view.policy_hash, turn=view.turn))
    assert {1, 2} <= {*window.advance(user("And greenhouse_4?")).numbers}
    # Version 2 finds the revision by its own score.
    why = {1: "recalled for messages 3-4 would mislead without it", 2: "It was recalled for message 4"}
    assert why[version] in str(window.explain(2))


def test_an_amendment_gives_every_writer_a_new_reader_of_text(ledger, path):
    with Ledger(path) as other:
        windows = ledger.window("w", Policy(budget=500)), other.window("w")

        def parts():
            return [part for w in windows for part in w.writer.read(lambda a: (a.reader, a.texts, a.views))]

        before = parts()
        windows[0].amend(Policy(budget=600), actor="operator", reason="More room.")
        assert not any(old is new for old, new in zip(before, parts(), strict=True))


@pytest.mark.slow
def test_a_ledger_that_nobody_keeps_is_anchored_at_exit(path):
    program = (
        "import gc, sys, provenance_es as p\n"
        "window = p.Ledger(sys.argv[1]).window('w', p.Policy(budget=500))\n"
        "gc.collect()\n"
        "window.advance({'role': 'user', 'content': 'Hello.'})"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
    report = verify(path)
    assert (report.windows["w"], report.unanchored) == (4, 0)
