"""Erasure destroys text for good, leaves the record whole, and yields to a legal hold."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from provenance_es import Claim, Entry, ErasedError, Ledger, LegalHoldError, Proposal, StoreError, verify
from provenance_es.audit.source import LedgerSource
from provenance_es.engine import aggregate
from provenance_es.store import sqlite
from provenance_es.store.sidecar import SALT
from tests.support.command import run
from tests.support.evidence import POLICY, SECRET, WHY, converse, written
from tests.support.talk import assistant, exchange, filler, text_of, user

SAID = ("--actor", "ops", "--reason", "a request")


def files_of(path):
    """Read by another process, since closing the file here would drop SQLite's locks on it."""
    script = "import sys; sys.stdout.buffer.writelines(open(name, 'rb').read() for name in sys.argv[1:])"
    return subprocess.run([sys.executable, "-c", script, path, f"{path}-wal"], check=True, capture_output=True).stdout


def stored(ledger):
    """Every encrypted row of the window, with what it decrypts to."""
    own, database = ledger._windows.store, ledger._database
    plain = own.evidence("case", 0, 10**6)
    rows = [(row.data, plain[row.version - 1]) for row in database.rows("e/case")]
    if snapshot := database.snapshot("case"):
        place = ledger._windows["case"]._snapshot_place(snapshot.version)
        rows.append((snapshot.data, own.keys.cipher.decrypt(place, snapshot.name, snapshot.data)))
    return rows


@pytest.mark.parametrize("whole", [False, True])
def test_erased_text_and_its_salt_cannot_be_recovered_even_with_the_keys(path, monkeypatch, whole):
    monkeypatch.setattr(aggregate, "_SNAPSHOT_EVENTS", 1)
    with Ledger(path) as ledger, Ledger(path) as bystander:
        window = ledger.window("case", POLICY.changed(budget=900))
        window.append(user("Settle the claim."))
        call, result = exchange("openai-chat", ("c", "read", {}, f"{SECRET} {filler(99, 20000)}"))
        window.advance(call, Entry(result, attachment={"raw": SECRET}))
        window.advance(assistant("Read it."), user("Go on."))
        seen = {"policy_hash": window.policy.hash, "turn": 1}
        window.propose(Proposal(summarise=[1], summary=[Claim("A number.", [2], "is XK4471902")], **seen))
        window.recall(2, as_text=True)
        converse(window, 3)
        bystander.window("case").message(2)
        doomed = [(data, plain) for data, plain in stored(ledger) if b"xk4471902" in plain.lower()]
        assert len(doomed) >= 6
        assert all(data[:24] in files_of(path) for data, _ in doomed[:2])
        ledger.erase("case", None if whole else 2, **WHY)
        converse(window, 2, 3)
        left = files_of(path) + b"".join(plain for _, plain in stored(ledger))
        for _, plain in doomed[:-1]:
            assert plain[:SALT] not in left
        assert not [at for data, _ in doomed for at in range(0, len(data) - 24, 24) if data[at : at + 24] in left]
        assert b"xk4471902" not in left.lower()
        with pytest.raises(ErasedError):
            bystander.window("case").message(2)
        assert not any("XK4471902" in text_of(window.view(turn)) for turn in range(window.status().turns))
    report = verify(path)
    assert (report.verdict, report.depth) == ("verified", "evidence")
    assert report.not_recomputed["inputs that rest on erased text"]


def test_erasure_says_so_when_a_reader_keeps_old_pages_alive(path, monkeypatch):
    monkeypatch.setattr(sqlite, "WAIT_SECONDS", 0.05)
    with Ledger(path) as ledger, closing(sqlite3.connect(path, isolation_level=None)) as reader:
        converse(ledger.window("case", POLICY), 1)
        data = stored(ledger)[1][0]
        reader.executescript("BEGIN; SELECT count(*) FROM stored_events")
        with pytest.raises(StoreError, match="erase again"):
            ledger.erase("case", 1, **WHY, key="request-7")
        reader.rollback()
        assert ledger.erase("case", 1, **WHY, key="request-7").version == ledger.window("case").status().events
        assert data not in files_of(path)
        assert ledger.verify().verdict == "verified"


def test_an_erasure_during_an_audit_is_not_taken_for_damage(ledger, monkeypatch):
    converse(ledger.window("case", POLICY))
    waiting, evidence = [1], LedgerSource.evidence

    def late(*arguments):
        fetch = evidence(*arguments)

        def after_erasing(piece, count):
            if waiting:
                ledger.erase("case", waiting.pop(), **WHY)
            return fetch(piece, count)

        return after_erasing

    monkeypatch.setattr(LedgerSource, "evidence", late)
    assert (ledger.verify().verdict, waiting) == ("verified", [])


def test_the_command_lists_the_messages_that_repeat_the_text(path):
    with Ledger(path) as ledger:
        window = ledger.window("case", POLICY)
        window.append(user(SECRET), assistant("Noted."), assistant("So that is xk4471902."), user(f"Again: {SECRET}"))
    result = run("erase", path, "case", 0, *SAID)
    assert (result.status, result.out.splitlines()[1].split(": ")[1]) == (0, "2 3")


def test_a_whole_window_is_erased_only_when_that_is_asked_for(path):
    written(path, turns=1)
    for arguments in ((), (1, "--all"), (99,)):
        assert run("erase", path, "case", *arguments, *SAID).status == 2
    assert not verify(path).not_recomputed
    assert run("erase", path, "case", "--all", *SAID, "--json").json["pieces"] == 5


def test_a_legal_hold_blocks_erasure_until_it_is_lifted(path):
    written(path, turns=1)
    assert run("hold", path, "case", *SAID).status == 0
    assert run("erase", path, "case", 1, *SAID).status == 1
    with Ledger(path) as ledger:
        with pytest.raises(LegalHoldError):
            ledger.erase("case", **WHY)
        assert ledger.window("case").message(1) == user(SECRET)
    assert run("hold", path, "case", "--lift", *SAID).status == 0
    assert run("erase", path, "case", 1, *SAID).status == 0
    assert verify(path).verdict == "verified"


def test_erasing_needs_none_of_the_plugins_that_the_policy_names(path):
    with Ledger(path, counters={"mine": len}, scorers={"mine": lambda asked: [1] * len(asked.candidates)}) as ledger:
        ledger.window("case", POLICY.changed(counter="mine", scorer="mine")).append(user(SECRET))
    assert [run(*each, *SAID).err for each in (("erase", path, "case", 0), ("hold", path, "case"))] == ["", ""]
