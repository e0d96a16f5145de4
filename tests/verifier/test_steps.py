"""The one function that makes verdicts: its steps, what it takes from outside, and what it remarks on."""

import inspect
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from provenance_es import Ledger, Policy, VerifierKey, limits, verify
from provenance_es.audit.source import source_at
from provenance_es.verifier import steps
from tests.support.evidence import POLICY, converse, written
from tests.support.talk import user


def test_the_steps_are_numbered_as_on_the_format_page():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text("utf-8")
    named = re.findall(r"^(\d\. )\*\*(.+?)\.?\*\*", page, re.MULTILINE)
    code = inspect.getsource(steps.verify)
    places = [code.index(f"# {number}{title}") for number, title in named]
    assert len(places) == 7 and places == sorted(places)


@pytest.mark.parametrize("answer", ["nothing", "another chain's result"])
def test_a_chain_that_comes_back_unchecked_is_never_verified(ledger, path, answer):
    converse(ledger.window("case", POLICY), 1)
    held = steps.Held([ledger.checkpoint()])

    def lazy(check, jobs):
        return [None if answer == "nothing" else check(jobs[0]) for _ in jobs]

    with closing(source_at(path)) as source:
        verdicts = [
            steps.verify(source, steps.Audit([VerifierKey.parse(ledger.key)]), lambda: held, s).verdict
            for s in (map, lazy)
        ]
    assert verdicts == ["verified", "incomplete"]


@pytest.mark.parametrize("depth", ["chain", "evidence"])
def test_a_clock_that_steps_back_is_named_in_the_verdict(path, monkeypatch, depth):
    written(path, turns=1)
    assert verify(path, depth=depth).notes == []
    with Ledger(path) as ledger:
        window = ledger.window("case")
        last = window.records()[-1]
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: (last.stamp.at - 3_600_500_000) * 1000)
            window.append(user("Earlier?"))
        window.append(user("Later."))
    report = verify(path, depth=depth)
    assert report.verdict == "verified"
    (note,) = report.notes
    assert f"the clock of window 'case' stepped back by 3,600.5 s at event {last.version + 1}" in note


def test_a_repair_that_is_larger_than_any_message_verifies_in_a_bundle(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 4000)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 3000}}
    calls = [{"type": "tool_use", "id": call, "name": "shot", "input": {}} for call in "abc"]
    results = [user([{"type": "tool_result", "tool_use_id": call, "content": [image]}]) for call in "abc"]
    window = ledger.window("w", Policy(budget=16_000), "anthropic")
    window.take_turn(user("Go."), {"role": "assistant", "content": calls}, *results)
    bundle = ledger.export("w", tmp_path / "b.zip", content="all").path
    with closing(source_at(bundle)) as source:
        assert max(map(len, source.disclosed("w").values())) > 2 * limits.MESSAGE_BYTES
    report = verify(bundle, key=ledger.key)
    assert (report.verdict, report.depth) == ("verified", "evidence")
