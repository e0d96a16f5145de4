"""The report as a file: what it holds, what it must not hold, and the command that writes it."""

import os
import shutil
import zipfile

import pytest

from provenance_es import Ledger, Policy, report_page, verify
from provenance_es.audit.report import render
from provenance_es.audit.source import open_source
from tests.support.command import run
from tests.support.eventful import ACCOUNT, SYSTEM, WINDOW, play_claim
from tests.support.talk import assistant, filler, user
from tests.support.tamper import editing

PRIVATE = [ACCOUNT, SYSTEM, "landlord", "read_cover", "water damaged", "much the same", "Saves room", "need more room"]


@pytest.fixture
def claim(path):
    with Ledger(path) as ledger:
        play_claim(ledger)
        ledger.window("neighbour-77", Policy(budget=4321), actor="other-app").advance(user("The roof leaks."))
    return path


def test_the_command_writes_one_page_that_only_its_owner_can_read(claim, tmp_path):
    before, out = set(tmp_path.iterdir()), tmp_path / "report.html"
    done = run("report", claim, WINDOW, "--out", out, "--json")
    assert (done.status, done.json["verdict"], done.json["page"]) == (0, "verified", str(out))
    assert {file for file in set(tmp_path.iterdir()) - before if not file.name.startswith(claim.name)} == {out}
    assert os.name != "posix" or out.stat().st_mode & 0o077 == 0
    assert all(text in out.read_text("ascii") for text in PRIVATE)


def test_a_page_replaces_a_page_and_nothing_else(claim, tmp_path):
    out = tmp_path / "report.html"
    assert [run("report", claim, "--out", out).status for _ in range(2)] == [0, 0]
    for other in (claim, *claim.with_name("audit.db.keys").iterdir(), tmp_path):
        refused = run("report", claim, "--out", other)
        assert (refused.status, "is no HTML page" in refused.err) == (2, True)
    assert verify(claim).verdict == "verified"


@pytest.mark.parametrize(
    ("ledger", "window", "out", "cause"),
    [
        ("audit.db", "claim-1", "r.html", "no window 'claim-1'"),
        ("audit.bd", WINDOW, "r.html", "audit.bd"),
        ("audit.db", WINDOW, "absent/r.html", "no folder"),
    ],
)
def test_a_mistyped_name_is_named_and_writes_nothing(claim, tmp_path, ledger, window, out, cause):
    refused = run("report", tmp_path / ledger, window, "--out", tmp_path / out)
    assert (refused.status, cause in refused.err, (tmp_path / out).exists()) == (2, True, False)


def test_a_page_without_text_holds_none(claim, tmp_path):
    assert run("report", claim, "--no-text", "--out", tmp_path / "r.html").status == 0
    assert [text for text in PRIVATE if text in (tmp_path / "r.html").read_text()] == []


def test_the_page_of_one_window_holds_nothing_of_another(claim):
    others = ["neighbour-77", "other-app", '"budget":4321', "roof leaks"]
    assert all(text in report_page(claim).html for text in others)
    assert [text for text in others if text in report_page(claim, WINDOW).html] == []


def test_erased_text_is_in_no_page(claim):
    with Ledger(claim) as ledger:
        ledger.erase(WINDOW, [2, 10], actor="privacy", reason="Asked for.")
    html = report_page(claim).html
    assert [text for text in (ACCOUNT, "The kitchen is damaged", "landlord") if text in html] == ["landlord"]


def test_a_bundled_page_gives_no_verdict_no_key_and_nothing_of_other_windows(claim):
    with editing(claim) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id = 'w/neighbour-77' AND originator_version = 2")
    report = verify(claim, WINDOW)
    with open_source(claim) as (source, origin):
        html, again = (render(source, origin, report, bundled=True) for _ in range(2))
    assert html == again
    assert "cannot vouch for it" in html
    assert [text for text in ("Verified", "neighbour-77", report.keys[0].split("+")[1]) if text in html] == []


@pytest.mark.parametrize(("content", "shown"), [("none", []), ([2], [ACCOUNT]), ("all", PRIVATE)])
def test_the_pages_of_a_bundle_hold_only_the_text_that_it_discloses(claim, tmp_path, content, shown):
    bundle, out = tmp_path / "bundle.zip", tmp_path / "r.html"
    with Ledger(claim) as ledger:
        ledger.export(WINDOW, bundle, content=content)
        assert run("report", bundle, "--out", out).status == 3
        assert run("report", bundle, "--key", ledger.key, "--out", out).status == 0
    with zipfile.ZipFile(bundle) as archive:
        for html in (out.read_text(), archive.read("report.html").decode()):
            assert [text for text in (*PRIVATE, "neighbour-77", "roof leaks") if text in html] == shown


def test_a_bundle_that_lacks_a_member_never_gets_a_verified_page(claim, tmp_path):
    whole, cut, out = tmp_path / "whole.zip", tmp_path / "cut.zip", tmp_path / "r.html"
    with Ledger(claim) as ledger, zipfile.ZipFile(ledger.export(WINDOW, whole, content="all").path) as archive:
        for lost in archive.namelist():
            with zipfile.ZipFile(cut, "w") as copy:
                for name in archive.namelist():
                    copy.writestr(name, archive.read(name)) if name != lost else None
            done = run("report", cut, "--key", ledger.key, "--out", out)
            assert (lost, done.status, "must not be relied on" in out.read_text()) == (lost, 1, True)
            out.unlink()


def test_a_page_stops_at_the_version_that_was_checked(claim):
    report = verify(claim, WINDOW)
    with Ledger(claim) as ledger:
        ledger.window(WINDOW).advance(user("Written after the check."))
    with open_source(claim) as (source, origin):
        assert "after the check" not in render(source, origin, report)


@pytest.mark.parametrize("rows", ["originator_id = 'ledger'", "originator_id = 'log'", "topic = 'opened.1'", "1"])
def test_a_wrecked_ledger_still_gets_a_page_that_says_so(claim, tmp_path, rows):
    with editing(claim) as db:
        db.execute(f"DELETE FROM stored_events WHERE {rows}")
    done = run("report", claim, "--out", tmp_path / "r.html")
    assert (done.status, "broken" in done.out) == (1, True)
    assert "must not be relied on" in (tmp_path / "r.html").read_text()


def test_a_page_stops_at_a_message_with_a_forged_number(claim):
    with editing(claim) as db:
        forged = """CAST(replace(CAST(state AS TEXT), '{"number":4,', '{"number":2,') AS BLOB)"""
        db.execute(f"UPDATE stored_events SET state = {forged} WHERE topic = 'appended.1'")
    html, report = report_page(claim, WINDOW)
    assert (report.verdict, ACCOUNT in html, "Frost overnight" in html) == ("broken", True, False)


def test_without_a_trusted_key_the_page_is_incomplete(claim, tmp_path):
    key = verify(claim).keys[0]
    shutil.rmtree(f"{claim}.keys")
    assert run("report", claim, "--out", tmp_path / "r.html").status == 3
    html = (tmp_path / "r.html").read_text()
    assert ("could not be finished" in html, "no key is trusted" in html, ACCOUNT in html) == (True, True, False)
    assert "no key is trusted" not in report_page(claim, key=key).html


def test_either_database_gives_a_page(location, tmp_path):
    with Ledger(location, tmp_path / "keys") as ledger:
        play_claim(ledger)
    html, report = report_page(location, keys=tmp_path / "keys")
    assert (report.verdict, ACCOUNT in html) == ("verified", True)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["pruned", "never pruned", "observed"])
def test_a_page_grows_in_step_with_the_history(path, style):
    sizes, said = [], []
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=600 if style == "pruned" else 10**6))
        for turn in range(181):
            said += [assistant(filler(-turn, 40)), user(filler(turn + 0.5, 40))]
            window.observe(said[turn // 2 :]) if style == "observed" else window.advance(*said[-2:])
            if turn % 60 == 0:
                sizes.append(len(report_page(path, depth="chain").html))
    assert sizes[3] - sizes[2] < 1.1 * (sizes[2] - sizes[1])
