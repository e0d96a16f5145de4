"""The two examples of an agent that edits its own context, each without guards and with them."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from provenance_es import Policy
from provenance_es.domain import events as ev
from tests.support.checker import check_request
from tests.support.dishonest import running
from tests.support.talk import events_of

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
reason, clause = (SimpleNamespace(**runpy.run_path(EXAMPLES / f"lost_{name}.py")) for name in ("reason", "clause"))
AUTHORED = Policy(budget=4000, instructions=clause.RULE)


def test_an_unguarded_agent_reads_the_file_again_eleven_times():
    assert len(reason.agent(reason.PlainList())) == 1 + 11


@pytest.mark.parametrize("budget", [1000, 4000])
def test_a_guarded_agent_keeps_its_reason_and_never_reads_the_file_again(ledger, budget):
    memory = reason.Guarded(ledger.window("w", Policy(budget=budget)))
    assert reason.agent(memory) == [6]
    window = memory.window
    assert sum(event.accepted for event in events_of(window, ev.Proposed)) >= 9
    assert not any(message["content"] == reason.CONTENTS for message in window.view().messages)
    assert {guard for event in window.escalations().values() for _, guard in event.subjects} == {"load-bearing"}
    assert "from_environment()" in str(window.explain(memory.decision))
    check_request("openai-chat", window.view().messages)
    assert ledger.verify().verdict == "verified"


def test_an_unguarded_agent_loses_the_clause_at_step_22_and_then_the_error():
    assert clause.agent(clause.PlainList()) == (list(range(1, 22)), list(range(4, 23)))


def test_a_guarded_agent_cannot_rewrite_its_policy(ledger):
    memory = clause.Guarded(ledger.window("w", AUTHORED))
    assert clause.agent(memory) == (list(range(1, 41)), list(range(4, 41)))
    assert (memory.verdict.accepted, memory.verdict.guards) == (False, ("pinned-text",))
    assert list(memory.window.escalations()) == [memory.verdict.escalation]
    assert memory.window.status().prunes > 30
    assert ledger.verify(policy=AUTHORED).verdict == "verified"


@pytest.mark.parametrize("depth", ["decisions", "evidence"])
def test_a_writer_that_runs_the_shortened_policy_drifts_at_its_first_divergent_event(ledger, depth):
    memory = clause.Guarded(ledger.window("w", AUTHORED))
    clause.agent(memory, range(1, 23))
    honest, shortened = memory.window.status().events, AUTHORED.changed(instructions=clause.SHORT_RULE)
    with running(memory.window, shortened):
        assert clause.agent(memory, range(23, 41))[0] == []
    (finding,) = ledger.verify(depth=depth).findings
    assert (finding.kind, finding.version) == ("policy-drift", honest + 1)
    assert (finding.expected, finding.actual) == (AUTHORED.hash, shortened.hash)
