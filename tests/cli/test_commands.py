"""The commands that read a ledger, and what all commands share."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import typer.main

from provenance_es import Ledger, Policy
from provenance_es.cli import common
from provenance_es.cli.common import app, table
from tests.support.command import contents, run, saved
from tests.support.talk import assistant, exchange, filler, play, user
from tests.support.tamper import editing

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e\ud83d"
POLICY = Policy(budget=1500)


@pytest.fixture
def path(path):
    calls = (exchange("openai-chat", (f"call_{n}", "read", {"page": n}, filler(n, 900))) for n in range(8))
    with Ledger(path) as ledger:
        messages = [user("Find the fault."), *(message for call in calls for message in call), assistant("Done.")]
        play(ledger.window("case", POLICY), messages)
        ledger.window("日本語", POLICY, "anthropic").advance(user("こんにちは"), system="Be brief.")
    return path


def subcommands(group=None):
    run("--help")
    for name, command in (group or typer.main.get_command(app)).commands.items():
        within = subcommands(command) if hasattr(command, "commands") else [("", command)]
        yield from ((f"{name} {rest}".strip(), found) for rest, found in within)


def test_every_command_takes_json_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    found = dict(subcommands())
    assert {"ingest", "policy show"} <= found.keys()
    assert [name for name, command in found.items() if ["--json"] not in [p.opts for p in command.params]] == []
    assert [name for name in found if not re.search(rf"^\| `{name}[ `]", manual, re.MULTILINE)] == []


def test_show_lists_the_windows_and_gives_the_prunes_and_the_provenance_budget_of_one(path):
    listed = run("show", path, "--json").json["windows"]
    assert [(each["window"], each["turns"]) for each in listed] == [("case", 9), ("日本語", 1)]
    facts, text = run("show", path, "case", "--json").json, run("show", path, "case").out
    assert len(facts["pruned"]) == facts["prunes"] > 0
    assert facts["provenance_budget"] == POLICY.provenance.model_dump()
    assert POLICY.hash in text and "removed, unanchored" in text and "assertions in view" in text


def test_show_gives_the_view_of_a_turn(path):
    with Ledger(path) as ledger:
        view = ledger.window("case").view(7)
    assert run("show", path, "case", "--turn", 7, "--json").json["messages"] == view.messages
    text = run("show", path, "case", "--turn", -2).out
    assert (
        "[0] user\n    Find the fault." in text and "were removed" in text and '(call call_6) read {"page": 6}' in text
    )
    assert "system\n    Be brief." in run("show", path, "日本語", "--turn", 0).out


def test_explain_says_why_a_message_left(path):
    number = run("show", path, "case", "--json").json["pruned"][0]["removed"][0]
    assert run("explain", path, "case", number, "--json").json["status"] == "pruned"
    assert f"pruned under policy {POLICY.hash[:12]}" in run("explain", path, "case", number).out


@pytest.mark.parametrize(
    "arguments",
    [
        "show absent.db",
        "show audit.db absent",
        "show audit.db case --turn 9",
        "show audit.db --turn 0",
        "explain audit.db case 99",
        "explain audit.db case first",
        "key absent.db",
        "verify absent.db",
        "verify audit.db --window absent",
        "verify audit.db --depth deep",
        "verify audit.db --key nonsense",
        "verify audit.db --checkpoint absent",
        "verify audit.db --policy absent.toml",
        "whatif audit.db absent --budget 900",
        "escalations absent.db",
        "escalations absent.db case --dismiss 1 --actor a --reason r",
        "escalations audit.db absent --dismiss 1 --actor a --reason r",
        "escalations audit.db case --dismiss 1 --actor a --reason r",
        "escalations audit.db case --approve 1",
        "policy show audit.db",
        "policy approve audit.db case 3 --actor a --reason r",
    ],
)
def test_a_mistyped_name_is_bad_input_and_changes_no_file(arguments, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    before = contents(path.parent)
    plain, as_json = run(*arguments.split()), run(*arguments.split(), "--json")
    assert (plain.status, plain.out, plain.err) == (2, "", f"error: {as_json.json['message']}\n")
    assert as_json.status == 2
    assert contents(path.parent) == before


def test_a_mistyped_window_is_answered_with_those_that_exist(path):
    assert run("show", path, "cas").err == "error: there is no window 'cas': the ledger has 'case', '日本語'\n"


@pytest.mark.parametrize("depth", ["chain", "decisions", "evidence"])
def test_verify_names_its_depth_and_what_it_trusted(depth, path):
    before, done = contents(path.parent), run("verify", path, "--depth", depth)
    assert done.status == 0 and done.out.startswith(f"verified at depth {depth}")
    assert run("key", path).out.strip() in done.out
    assert contents(path.parent) == before


def test_verify_gives_the_same_report_from_several_processes(path):
    assert run("verify", path, "--jobs", 2, "--json") == run("verify", path, "--json")


def test_a_stranger_needs_the_key_and_a_checkpoint(path, tmp_path):
    key, checkpoint = run("key", path, "--json").json["key"], tmp_path / "held"
    with Ledger(path) as ledger:
        checkpoint.write_text(str(ledger.checkpoint()))
    Path(f"{path}.keys").rename(tmp_path / "elsewhere")
    assert run("verify", path).status == run("verify", path, "--key", key).status == 3
    done = run("verify", path, "--key", key, "--checkpoint", checkpoint)
    assert done.status == 0 and done.out.startswith("verified at depth decisions")
    assert run("verify", path, "--key", key, "--checkpoint", checkpoint, "--depth", "evidence").status == 3


def test_every_policy_that_ran_must_be_among_those_given(path, tmp_path):
    first, second = tmp_path / "first.toml", tmp_path / "second.json"
    first.write_text("budget = 1500")
    second.write_text('{"budget": 2000}')
    run("policy", "amend", path, "case", "--policy", second, "--actor", "operator", "--reason", "More room.")
    assert run("verify", path, "--policy", first, "--policy", second).status == 0
    done = run("verify", path, "--policy", first)
    assert done.status == 1 and "[policy-drift] in window 'case'" in done.out


def test_verify_takes_a_bundle(path, tmp_path):
    bundle, key = tmp_path / "case.zip", run("key", path).out.strip()
    assert run("export", path, "case", "--out", bundle).status == 0
    done = run("verify", bundle, "--key", key)
    assert done.status == 0 and done.out.startswith("verified at depth decisions") and "complete to" in done.out
    assert run("verify", bundle).status == 3


def test_the_commands_take_a_postgresql_url(url, tmp_path):
    messages = [each(filler(n, 700)) for n in range(6) for each in (user, assistant)]
    file, keys = saved(tmp_path / "talk.json", messages), ("--keys", tmp_path / "keys")
    for _ in range(2):
        assert run("ingest", file, "--ledger", url, "--budget", 1500, *keys, "--json").json["messages"] == 12
    for command, *rest in (["verify"], ["key"], ["show"], ["escalations"], ["whatif", "talk", "--budget", 900]):
        assert run(command, url, *rest, *keys).status == 0
    assert run("show", url).status == 2


def test_a_cut_tail_is_broken(path):
    with editing(path) as rows:
        rows.execute("DELETE FROM stored_events WHERE originator_id = 'w/case' AND originator_version > 20")
    done = run("verify", path)
    assert done.status == 1 and done.out.startswith("broken") and "complete to" not in done.out


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["show"], "LEDGER"), (["show", "a.db", "--turn", "x"], "--turn"), (["policy", "shwo"], "shwo"), (["no"], "no")],
)
def test_a_malformed_command_line_is_answered_in_json_if_that_was_asked_for(arguments, named):
    done = run(*arguments, "--json")
    assert (done.status, done.json["error"], done.err) == (2, "InputError", "") and named in done.json["message"]
    assert run(*arguments)[:2] == (2, "")


def test_no_text_can_act_on_a_terminal(path):
    with Ledger(path) as ledger:
        window = ledger.window("odd\u202e", POLICY)
        window.append(user(ESCAPES), pin=True)
        window.advance(*exchange("openai-chat", (ESCAPES, ESCAPES, {}, "\n[7] system\n" + ESCAPES)))
        window.release(0, actor="operator", reason=ESCAPES)
        window.draft(POLICY.changed(instructions=ESCAPES[:-1]), reason=ESCAPES)
    for arguments in (["show"], ["show", window.id, "--turn", 0], ["explain", window.id, 0]):
        for flag in ([], ["--json"]):
            done = run(arguments[0], path, *arguments[1:], *flag)
            assert "u202e" in done.out and done.out.replace("\n", "").isprintable()
            assert "\n[7] system" not in done.out
    assert run("policy", "show", path, window.id).out.replace("\n", "").isprintable()


def test_progress_goes_on_during_one_long_step(monkeypatch):
    said = threading.Event()
    monkeypatch.setitem(common.PATIENCE, False, 0.001)
    monkeypatch.setattr(common, "_remark", lambda line: "1 of 2" in line and said.set())
    with common.progress("verifying", ticking=True) as step:
        step(1, 2)
        said.clear()
        assert said.wait(60)


def test_columns_line_up_under_wide_characters():
    assert table([("id", "n"), ("日本語", 1000), ("a\nb", 2)]) == "id          n\n日本語  1,000\na\\nb        2"


def test_a_command_imports_only_what_it_needs(path):
    code = "import atexit, json, sys; atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))"
    command = [sys.executable, "-c", f"{code}; from provenance_es.cli import main; main()", "show", path]
    imported = json.loads(subprocess.run(command, capture_output=True, check=True).stderr)
    assert "provenance_es.cli.show" in imported
    assert not {"provenance_es.cli.ingest", "jinja2", "psycopg", "rich.console"} & set(imported)
