"""A reader without the data keys learns sizes and classes, and nothing about particular words."""

import json
import os
import re
import zipfile

import pytest

from provenance_es import ErasedError, Ledger, Policy, verify
from provenance_es.domain import events as ev
from provenance_es.record.sealed import Cipher
from provenance_es.tools import Tools
from provenance_es.writer import snapshot
from tests.support.command import run
from tests.support.dishonest import forge, past_of
from tests.support.talk import assistant, exchange, filler, user

WHY = {"actor": "dpo", "reason": "Asked for."}
MENU = "Which loan is it: mortgage, car, overdraft, consolidation or student?"
ANSWERS = {
    "menu": (MENU, ["It is the car loan.", "It is the consolidation loan.", "It is the mortgage loan."]),
    "word": (MENU, ["car", "Consolidation."]),
    "letter": ("Is it A, B or C?", ["A", "B"]),
    "yes or no": ("Have you ever been bankrupt?", ["yes", "no", "Yes.", "No!"]),
    "sentence": ("Do you own a house?", ["Yes, I do.", "No, I don't."]),
    "frequency": ("Do you pay late: never, sometimes or always?", ["Never.", "Sometimes.", "Always."]),
}
# Hashes and signatures are salted, and times are the clock's.
RANDOM = re.compile(r'"(?:commitment|view|before|after|evidence|salt)":"[^"]*"|"at":\d+|ed25519 .*')


def interview(window, question, answer):
    """The same answer was given to an earlier question, and prunes and a recall follow."""
    form = window.format
    window.advance(user("I would like to borrow some money."))
    window.advance(assistant(f"First, for your partner. {question}"), user("no" if "bankrupt" in question else "car"))
    window.advance(assistant(question), user(answer))
    for step in range(3):
        window.advance(*exchange(form, (f"c{step}", "rates", {"page": step}, filler(step, 2400))))
    window.advance(assistant("I have read the rates."), user("How much did I want to borrow?"))
    assert window.status().prunes


def without_keys(ledger, out):
    """All that the database and a bundle without text show, less what is random."""
    database, bundle = ledger._database, zipfile.ZipFile(ledger.export("w", out).path)
    rows = [(row.name, RANDOM.sub("", row.data.decode())) for row in database.rows("w/w")]
    sizes = [(row.version, len(row.data)) for row in database.rows("e/w")]
    saved = database.snapshot("w")
    members = [(each.filename, each.file_size) for each in bundle.infolist() if each.filename.endswith("tsv")]
    return rows, sizes, saved and len(saved.data), members


@pytest.mark.parametrize("kind", ANSWERS)
def test_conversations_that_differ_in_one_answer_leave_the_same_public_record(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(snapshot, "_DUE_EVENTS", 12)
    (question, answers), seen = ANSWERS[kind], []
    for place, answer in enumerate(answers):
        with Ledger(tmp_path / f"{place}.db") as ledger:
            interview(ledger.window("w", Policy(budget=900)), question, answer)
            seen.append([without_keys(ledger, tmp_path / f"{place}-before.zip")])
            assert seen[-1][0][2]
            ledger.erase("w", 4, **WHY)
            seen[-1].append(without_keys(ledger, tmp_path / f"{place}-one.zip"))
            ledger.erase("w", **WHY)
            seen[-1].append(without_keys(ledger, tmp_path / f"{place}-all.zip"))
            assert ledger.verify().verdict == "verified"
    for other in seen[1:]:
        for ours, theirs in zip(seen[0], other, strict=True):
            assert [pair for pair in zip(ours[0], theirs[0], strict=True) if pair[0] != pair[1]] == []
            assert ours[1:] == theirs[1:]


def test_the_same_holds_in_postgresql(server, tmp_path):
    seen = []
    for answer in "yes", "no":
        with Ledger(server.ledger(), tmp_path / answer) as ledger:
            interview(ledger.window("w", Policy(budget=900)), "Have you ever been bankrupt?", answer)
            seen.append(without_keys(ledger, tmp_path / f"{answer}.zip"))
    assert seen[0] == seen[1]


def test_an_answer_to_a_tool_that_asks_is_recorded_alike(ledger):
    events = []
    for name, answer in enumerate(["no", "Yes, twice."]):
        window = ledger.window(str(name), Policy(budget=900))
        window.append(user("Help."), *exchange(window.format, ("c", "ask_user", {"question": "Bankrupt?"}, answer)))
        events.append(RANDOM.sub("", window.records()[-1].event.model_dump_json()))
    assert events[0] == events[1] and '"words":0' not in events[0]


def test_a_short_rule_is_still_a_rule(ledger):
    window = ledger.window("w", Policy(budget=900))
    window.append(user("Help."), assistant("Ready?"))
    for text in "No, never push to main.", "Never push.", "No, we must not deploy.":
        window.append(user(text))
        assert window.records()[-1].event.rank > 56, text


@pytest.mark.parametrize("size", [40, 500, 3000])
def test_how_well_a_short_text_compresses_has_no_say_in_its_size(size):
    cipher = Cipher([bytes(32)])
    sealed = [cipher.encrypt("here", text) for text in (b"a" * size, os.urandom(size))]
    assert len(sealed[0][1]) == len(sealed[1][1]) <= max(285, 1.25 * size)
    assert cipher.decrypt("here", *sealed[0]) == b"a" * size


@pytest.mark.parametrize("version", [1, 2])
def test_no_event_names_terms_or_hits_and_an_old_window_first_declares_the_format(ledger, version):
    window = ledger.window("w", Policy(version=version, budget=900))
    interview(window, MENU, "It is the car loan.")
    window.recall("mortgage overdraft")
    events = [record.event for record in window.records()]
    scored = [event for event in events if isinstance(event, ev.Pruned | ev.Recalled) and event.denominator.passes]
    scorings = [event.denominator.applied for event in scored]
    assert scorings and all(scoring.queries and not scoring.matches for scoring in scorings)
    (declared,) = (place for place, event in enumerate(events) if isinstance(event, ev.FormatDeclared))
    assert (version == 1) == (declared > 1) and declared < events.index(scored[0])
    report = ledger.verify()
    assert (report.verdict, report.not_recomputed) == ("verified", {})


@pytest.mark.parametrize("version", [1, 2])
def test_a_draft_is_evidence_until_it_is_approved(path, tmp_path, version):
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(version=version, budget=900))
        window.advance(user("My licence is QD550912."))
        asked = {"changes": {"horizon": ["renewal of QD550912"]}, "reason": "It will come up.", "cites": [0]}
        assert not Tools(["draft_policy"]).call(window, "draft_policy", asked).error
        ((number, draft),) = window.drafts().items()
        assert draft.horizon == ("renewal of QD550912",)
        assert window.evidence(window.records()[-1].event.reason) == "It will come up."
        bundle = zipfile.ZipFile(ledger.export("w", tmp_path / "b.zip").path)
    assert "public for good" in run("policy", "show", path, "w").out
    public = b"".join([path.read_bytes(), *map(bundle.read, bundle.namelist())])
    assert b"QD550912" not in public and draft.hash.encode() not in public
    with Ledger(path) as ledger:
        ledger.erase("w", 0, **WHY)
        assert ledger.window("w").drafts() == {}
        with pytest.raises(ErasedError):
            ledger.window("w").approve(number, **WHY)
        assert ledger.verify().verdict == "verified"


def test_an_approval_of_another_policy_than_the_draft_is_caught(ledger, tmp_path):
    window, other = ledger.window("w", Policy(budget=900)), Policy(budget=500)
    window.approve(window.draft(Policy(budget=800), reason="Less."), **WHY)
    past = past_of(ledger)
    diff = window.lineage()[0].diff(other)
    forged = past.changing(*past.versions(ev.Amended), policy=other.canonical(), diff=diff)
    report = verify(forge(tmp_path / "forged.db", forged))
    assert report.verdict == "broken" and "not that of draft" in json.dumps(report.to_dict())
