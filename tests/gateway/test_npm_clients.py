"""Codex and the `ai` package, as npm has them."""

import json

import pytest

from provenance_es import Ledger
from provenance_es.domain import events as ev
from provenance_es.gateway.threads import COMPACTION
from tests.gateway import clients
from tests.support.gateway import RULE, events, rewinds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("client", ["ai", "codex"])
def test_client_is_managed_past_several_prunes(client, tmp_path, path):
    printed, bodies = clients.run(tmp_path, client)
    assert printed.strip() == "I have read every module." and len(bodies) == 17
    assert all(body["stream"] and RULE in json.dumps(body) for body in bodies)
    last = json.dumps(bodies[-1])
    assert "module_15.py:29: nothing" in last and last.count(":29: nothing") < 10
    with Ledger(path) as ledger:
        (window,) = map(ledger.window, ledger.windows())
        assert window.status().prunes >= 3 and not rewinds(window)
        assert [window.call(turn).outcome for turn in range(17)] == ["tool-call"] * 16 + ["complete"]
        report = ledger.verify()
        assert report.verdict == "verified" and not report.losses


@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_codex_compacts_in_a_window_apart_and_goes_on_in_its_own(mode, tmp_path, path):
    clients.run(tmp_path, "codex", "compact", mode)
    with Ledger(path) as ledger:
        main, aside = map(ledger.window, ledger.windows())
        assert aside.tags() == {"gateway.kind": ["compaction"], "gateway.conversation": [main.id]}
        assert [main.call(turn).outcome for turn in range(main.status().turns)] == ["tool-call", "complete"]
        if mode == "manage":
            assert rewinds(main) == [COMPACTION]
        else:
            assert not rewinds(main) and "uncited-text" in dict(events(main, ev.Observed)[-1].violations)
        report = ledger.verify()
        assert report.verdict == "verified" and not report.losses
