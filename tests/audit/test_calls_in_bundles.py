"""An auditor reads each call from a bundle, and a report that was forged does not pass for checked."""

import csv
import io
import json
import zipfile
from unittest import mock

from provenance_es import Policy, Reply, verify
from provenance_es.domain.gauge import Gauge
from provenance_es.verifier.replay import REPORTED
from tests.support.talk import assistant, filler, user


def converse(ledger, factor):
    window = ledger.window("w", Policy(budget=2000))
    for turn in range(8):
        view = window.advance(user(filler(turn, 700)), settings={"model": "m", "temperature": 0.5, "user": "zebra"})
        reply = Reply([assistant("Fine.")], "m-2026", f"r{turn}", factor * view.tokens, 2, stop="stop")
        window.append(reply)
    return window


def test_a_bundle_without_text_gives_each_call_and_lists_the_usage_as_trusted(ledger, tmp_path):
    window = converse(ledger, 3)
    window.advance(user("And?"))
    window.failed({"error": {"code": "server_error", "message": "zebra"}})
    ledger.export("w", tmp_path / "b.zip", content="none")
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("calls.csv").decode("utf-8-sig"))))
        assert not any(b"zebra" in archive.read(name) for name in archive.namelist())
        assert b"m-2026" in archive.read("report.html")
    assert [row["response_id"] for row in rows] == [*(f"r{turn}" for turn in range(8)), ""]
    assert (rows[0]["asked"], rows[0]["model"], rows[-1]["stop"]) == ("m", "m-2026", "server_error")
    assert json.loads(rows[0]["settings"]) == {"model": "m", "temperature": 0.5}
    report = verify(tmp_path / "b.zip", key=ledger.key)
    assert (report.verdict, window.status().prunes > 0) == ("verified", True)
    assert report.not_recomputed[REPORTED]


def test_a_prune_that_the_recorded_usage_does_not_explain_is_a_finding(ledger):
    with mock.patch.object(Gauge, "counted", lambda gauge, *_: gauge._replace(allowance=500)):
        converse(ledger, 1)
    assert [finding.kind for finding in ledger.verify().findings] == ["decision"]
