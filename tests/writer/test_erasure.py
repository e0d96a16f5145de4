"""Erasure destroys text for good, leaves the record whole, and yields to a legal hold."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from provenance_es import Claim, Entry, ErasedError, InputError, Ledger, LegalHoldError, Proposal, StoreError, verify
from provenance_es.record.sealed import SALT
from provenance_es.store import sqlite
from provenance_es.tools import ALL, Tools
from provenance_es.verifier.source import LedgerSource
from provenance_es.writer import snapshot
from tests.support.checker import check_request
from tests.support.command import run
from tests.support.evidence import POLICY, SECRET, WHY, converse, written
from tests.support.talk import FORMATS, assistant, exchange, filler, text_of, user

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
    if saved := database.snapshot("case"):
        place = ledger._windows["case"].snapshots.place(saved.version)
        rows.append((saved.data, own.keys.cipher.decrypt(place, saved.name, saved.data)))
    return rows


@pytest.mark.parametrize("whole", [False, True])
def test_erased_text_and_its_salt_cannot_be_recovered_even_with_the_keys(path, monkeypatch, whole):
    monkeypatch.setattr(snapshot, "_DUE_EVENTS", 1)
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
        (again,) = ledger.window("case").append(user(SECRET))
        data = stored(ledger)[1][0]
        reader.executescript("BEGIN; SELECT count(*) FROM stored_events")
        with pytest.raises(StoreError, match=f"erase again.* repeat some of the text: {again}$"):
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


def asked(window, *calls):
    """Takes a turn with the results of the model's own tools, and gives the last message's number."""
    tools, first = Tools(ALL), window.status().messages
    results = [(f"t{first}_{name}", name, given, tools.call(window, name, given).text) for name, given in calls]
    window.advance(*exchange(window.format, *results))
    return window.status().messages - 1


@pytest.mark.parametrize("form", FORMATS)
def test_the_copies_that_the_models_tools_made_go_too(ledger, form):
    window = ledger.window("case", POLICY.changed(budget=4000), form)
    window.advance(user("Settle the claim."), user(f"XK4471902 {filler(1, 200)}"), assistant("Noted."))
    outline, recalled = asked(window, ("outline", {})), asked(window, ("recall", {"message": 1}))
    twice, other = asked(window, ("recall", {"message": recalled})), asked(window, ("recall", {"message": 2}))
    assert text_of(window.view()).count("XK4471902") == 4
    erasure = ledger.erase("case", 1, **WHY)
    assert (erasure.messages, erasure.repeated_in) == ((1, outline, recalled, twice), ())
    assert not any(b"XK4471902" in plain for _, plain in stored(ledger))
    assert "Noted." in str(window.message(other))
    check_request(form, window.advance(user("Go on.")).messages)
    assert ledger.verify().verdict == "verified"


def test_a_message_that_is_only_partly_a_copy_is_listed_and_kept(ledger):
    window = ledger.window("case", POLICY.changed(budget=4000), "anthropic")
    window.advance(user("Settle the claim."), user("私の旅券は机の上にあります。" * 9))
    outline = Tools(ALL).call(window, "outline", {}).text
    window.advance(*exchange("anthropic", ("a", "outline", {}, outline), ("b", "read", {}, "The rate is 4%.")))
    window.advance(*exchange("anthropic", ("c", "who", {}, "1: user, admin")))
    erasure = ledger.erase("case", 1, **WHY)
    assert (erasure.messages, erasure.repeated_in) == ((1,), (3,))


@pytest.mark.parametrize("named", [1, 3])
def test_a_message_that_a_rewind_appended_again_goes_under_both_numbers(path, named):
    with Ledger(path) as ledger:
        window = ledger.window("case", POLICY)
        call, result = exchange("openai-chat", ("c", "look", {"passport": "XK4471902"}, "Found."))
        window.advance(user("Settle the claim."), call, result)
        assert window.rewind(2, reason="The result was stale.") == [3]
        window.advance(result)
        window.append(call)
    erased = run("erase", path, "case", named, *SAID)
    assert [line.split(": ")[1] for line in erased.out.splitlines()[1:3]] == [str(4 - named), "5"]
    assert verify(path).verdict == "verified"


def test_a_key_does_not_pass_off_one_erasure_as_another(ledger):
    converse(ledger.window("case", POLICY), 1)
    ledger.erase("case", 0, **WHY, key="request-7")
    for other in (1, [0, 1], None):
        with pytest.raises(InputError, match="other messages"):
            ledger.erase("case", other, **WHY, key="request-7")


@pytest.mark.parametrize("messages", [True, 1.0, "1", b"\1", [0, "1"], [[1]], []])
def test_only_numbers_name_what_to_erase(ledger, messages):
    converse(ledger.window("case", POLICY), 1)
    with pytest.raises(InputError):
        ledger.erase("case", messages, **WHY)


def test_erasing_a_window_that_shows_a_tombstone_is_no_damage(ledger):
    window = ledger.window("case", POLICY)
    window.advance(user("Settle the claim."), user(SECRET))
    ledger.erase("case", 1, **WHY)
    window.advance(user("Go on."))
    ledger.erase("case", **WHY)
    assert ledger.verify().verdict == "verified"


def test_nothing_joins_an_erased_call_in_an_observed_window(ledger):
    window = ledger.window("case", POLICY)
    call, result = exchange("openai-chat", ("c", "read", {}, "Found."))
    window.observe([user("Settle the claim.")])
    ledger.erase("case", window.append(call), **WHY)
    assert window.append(result) == [2]
    assert ledger.verify().verdict == "verified"


def test_a_link_through_a_copy_that_was_erased_later_is_no_damage(ledger):
    window = ledger.window("case", POLICY)
    window.append(user(SECRET), user(SECRET))
    ledger.erase("case", 1, **WHY)
    window.append(user(SECRET))
    ledger.erase("case", 0, **WHY)
    assert ledger.verify().verdict == "verified"


def test_a_rule_that_an_erased_one_crowded_out_of_a_comparison_is_no_damage(ledger):
    window = ledger.window("case", POLICY.changed(budget=4000))
    rules = [user(f"Never blend {n}acid with {n}lime.") for n in "bcdfghjkl"]
    scattered = " ".join(f"I bought {n}acid. I sold {n}lime." for n in "cdfghjkl")
    window.append(user("Run the laboratory."), *rules, user(f"{scattered} Pour bacid on blime."))
    assert window.records()[-1].event.revises is None
    ledger.erase("case", 9, **WHY)
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("form", ["anthropic", "openai-responses"])
def test_a_result_whose_call_was_erased_does_not_free_an_id_that_is_in_use(ledger, form):
    window = ledger.window("case", POLICY, form)
    step = exchange(form, ("c", "read", {}, "Found."))
    window.append(user("Settle the claim."), step, step)
    window.rewind(3, reason="Again.")
    ledger.erase("case", 3, **WHY)
    check_request(form, window.advance(step).messages)
    assert ledger.verify().verdict == "verified"
