"""The command `ingest`."""

import json
import subprocess
import sys

import pytest

from provenance_es import Ledger, Policy, Window
from provenance_es.cli import common
from provenance_es.importers import files
from tests.support.command import contents, run, saved
from tests.support.talk import FORMATS, assistant, exchange, filler, user

TASK = user("Find out why the nightly export stalls.")


def conversation(form="openai-chat", steps=6):
    calls = (exchange(form, (f"call_{n}", "read", {"page": n}, filler(n, 900))) for n in range(steps))
    return [TASK, *(message for call in calls for message in call), assistant("The disk is full, é😀\u2028.")]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def held(path, name="talk"):
    with Ledger(path, read_only=True) as ledger:
        window = ledger.window(name)
        views = [window.view(turn) for turn in range(window.status().turns)]
        return [window.message(number) for number in window.conversation()], views


@pytest.fixture
def file(tmp_path):
    return saved(tmp_path / "talk.json", conversation())


SHAPES = {
    "a list": json.dumps,
    "a request body": lambda messages: json.dumps({"model": "m", "messages": messages}, indent=2),
    "a logged request": lambda messages: json.dumps({"custom_id": "1", "body": {"messages": messages}}),
    "JSON Lines": lines,
    "JSON Lines from Windows": lambda messages: "\ufeff" + lines(messages).replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_and_format_is_told_from_the_content(form, shape, path):
    messages = conversation(form)
    done = run("ingest", "-", "--ledger", path, "--window", "talk", "--json", stdin=SHAPES[shape](messages).encode())
    assert (done.status, done.json["format"], done.json["added"]) == (0, form, {"messages": 14, "turns": 7})
    stored, views = held(path)
    assert stored == messages
    assert [view.messages for view in views] == [messages[:stop] for stop in range(1, 14, 2)]


@pytest.mark.parametrize(
    "body",
    [
        {"system": "Be brief.", "messages": [TASK], "tools": [{"name": "read", "input_schema": {}}]},
        {"instructions": "Be brief.", "input": [TASK], "tools": [{"type": "function", "name": "read"}]},
        {"messages": [TASK], "tools": [{"type": "function", "function": {"name": "read"}}]},
    ],
)
def test_the_system_prompt_and_tools_of_a_request_reach_the_view(body, path, tmp_path):
    file = saved(tmp_path / "talk.json", body)
    assert "--final-turn" in run("ingest", file, "--ledger", path).out
    for _ in range(2):
        assert run("ingest", file, "--ledger", path, "--final-turn").status == 0
    assert [view.request() for view in held(path)[1]] == [body]


def test_running_it_again_changes_nothing(file, path):
    run("ingest", file, "--ledger", path, "--budget", 1500)
    before = run("show", path, "talk", "--json").json
    for options in (["--budget", 1500], []):
        again = run("ingest", file, "--ledger", path, *options)
        assert again.status == 0 and "nothing new" in again.out
    assert run("show", path, "talk", "--json").json == before


@pytest.mark.parametrize("form", FORMATS)
def test_a_file_that_grows_ends_as_if_it_had_been_read_once(form, path, tmp_path):
    messages, file = conversation(form), tmp_path / "talk.json"
    for stop in range(1, len(messages) + 1):
        saved(file, messages[:stop])
        assert run("ingest", file, "--ledger", path, "--budget", 1500, "--format", form).status == 0
    run("ingest", file, "--ledger", tmp_path / "once.db", "--budget", 1500)
    assert held(path) == held(tmp_path / "once.db")


def test_an_interrupted_run_is_taken_up_where_it_stopped(file, path, tmp_path, monkeypatch):
    take_turn = Window.take_turn

    def interrupted(window, *messages, **options):
        if take_turn(window, *messages, **options) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Window, "take_turn", interrupted)
        assert run("ingest", file, "--ledger", path, "--budget", 1500).status == 130
    assert run("verify", path).status == 0
    assert run("ingest", file, "--ledger", path, "--json").json["added"]["turns"] == 3
    run("ingest", file, "--ledger", tmp_path / "once.db", "--budget", 1500)
    assert held(path) == held(tmp_path / "once.db")


@pytest.mark.slow
def test_two_runs_at_once_store_each_message_once(path, tmp_path):
    messages = conversation(steps=60)
    command = [sys.executable, "-m", "provenance_es", "ingest", saved(tmp_path / "talk.json", messages)]
    runs = [subprocess.Popen([*command, "--ledger", path], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [each.wait() for each in runs] == [0, 0]
    stored, views = held(path)
    assert (stored, len(views)) == (messages, 61)


@pytest.mark.parametrize(
    ("other", "options", "status", "cause"),
    [
        ([TASK, assistant("No idea.")], [], 1, "message 1 of the file is not the one"),
        (conversation(steps=7), ["--budget", 900], 1, "budget is 8000, not 900"),
        (conversation("anthropic"), [], 2, "holds openai-chat messages, not anthropic"),
        (conversation(), ["--observe"], 1, "manages its own view"),
    ],
)
def test_what_does_not_continue_the_window_is_refused(other, options, status, cause, file, path):
    run("ingest", file, "--ledger", path)
    before = held(path)
    done = run("ingest", saved(file, other), "--ledger", path, *options)
    assert done.status == status and cause in done.err
    assert held(path) == before


GOOD = lines(conversation())
BAD_FILES = [
    ("", "holds no message"),
    ("[]", "holds no message"),
    (f"```json\n{GOOD}```", "remove the Markdown fence"),
    (f"// Saved today\n{GOOD}", "remove the comment"),
    (str([TASK]), "straight double quotes"),
    (f"[{json.dumps(TASK)},\n]", "comma"),
    ("Dear diary", "line 1, column 1 is not JSON"),
    (GOOD + '{"role": "user", "content": "cut o', "line 15, column 29 is not JSON"),
    (GOOD + '{"role": "robot", "content": ""}', "line 15 is not valid openai-chat: 'role' must be one of"),
    (json.dumps([*conversation(), {"role": "tool"}]), "message 14 is not valid openai-chat: a tool message needs"),
    (GOOD + '{"role": "user", "content": "a", "content": "b"}', "line 15 cannot be read: an object has the same key"),
    (GOOD + '{"role": "user", "content": "a", "score": NaN}', "line 15 is not valid"),
    (GOOD.encode() + '{"role": "user", "content": "é"}'.encode("latin-1"), "line 15 is not UTF-8"),
    (GOOD.encode("utf-16"), "line 1 is not UTF-8"),
    ("[" * 100_000, "nested more than 100 deep"),
    (lines(conversation() + conversation("anthropic")), "signs of openai-chat (line 2 has 'tool_calls') and anthropic"),
    (json.dumps({"messages": [TASK], "tools": "read"}), "the tools cannot be used"),
    (json.dumps({"input": [TASK], "previous_response_id": "resp_1"}), "only part of what the model saw"),
]


@pytest.mark.parametrize(("data", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_gets_its_place_and_cause_and_creates_nothing(data, cause, file, path):
    file.write_bytes(data if isinstance(data, bytes) else data.encode())
    done = run("ingest", file, "--ledger", path)
    assert (done.status, done.out) == (2, "")
    assert f"{file}: " in done.err and cause in done.err
    assert list(path.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--budget", 0], "budget"),
        (["--budget", 900, "--policy", "p.toml"], "not both"),
        (["--policy", "absent.toml"], "absent.toml"),
        (["--format", "cohere"], "unknown format"),
        (["--window", "w" * 201], "1 to 200 characters"),
        (["--tag", "customer"], "a name and a value"),
    ],
)
def test_a_bad_option_creates_nothing(options, cause, file, path):
    done = run("ingest", file, "--ledger", path, *options, "--json")
    assert done.status == 2 and cause in done.json["message"]
    assert list(path.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("budget = 900\nlow_watter = 0.5", "low_watter: unknown key"),
        ("budget = ", "p.toml"),
        ("budget = 900\nscorer = 'mine'", "'mine'"),
    ],
)
def test_a_bad_policy_creates_nothing(policy, cause, file, path, tmp_path):
    (tmp_path / "p.toml").write_text(policy)
    before = contents(tmp_path)
    done = run("ingest", file, "--ledger", path, "--policy", tmp_path / "p.toml")
    assert done.status == 2 and cause in done.err
    assert contents(tmp_path) == before


def test_a_file_past_the_limit_is_refused_unread(file, path):
    with file.open("wb") as sparse:
        sparse.truncate(files.LARGEST + 1)
    done = run("ingest", file, "--ledger", path)
    assert done.status == 2 and "larger than the limit" in done.err


def test_a_budget_that_the_pins_overflow_leaves_no_window_in_the_way_of_a_larger_one(file, path):
    saved(file, [*conversation(), {"role": "developer", "content": filler(0, 4000)}, TASK, assistant("Done.")])
    done = run("ingest", file, "--ledger", path, "--budget", 900, "--json")
    assert (done.status, done.json["error"], done.json["budget"]) == (1, "PinnedOverflowError", 900)
    assert not path.exists()
    assert run("ingest", file, "--ledger", path, "--budget", done.json["needed"] + 10).status == 0


def test_a_halt_waits_for_an_approval_and_then_goes_on_without_duplicates(file, path, tmp_path):
    messages = [each(filler(n, 700)) for n in range(5) for each in (user, assistant)]
    policy = tmp_path / "strict.json"
    policy.write_text(Policy.strict(budget=1500).canonical())
    halts = 0
    while (done := run("ingest", saved(file, messages), "--ledger", path, "--policy", policy, "--json")).status:
        assert (done.status, done.json["error"]) == (1, "OneWayDoorError") and halts < 5
        answer = ["--approve", done.json["escalation"], "--actor", "operator", "--reason", "It is old."]
        assert run("escalations", path, "talk", *answer).status == 0
        halts += 1
    assert halts and held(path)[0] == messages and done.json["turns"] == 5
    assert run("verify", path, "--policy", policy).status == 0


def test_an_empty_file_can_become_the_ledger(file, path):
    path.touch()
    assert run("ingest", file, "--ledger", path).status == 0


def test_another_file_is_never_taken_for_the_ledger(file):
    before = contents(file.parent)
    done = run("ingest", file, "--ledger", file)
    assert done.status == 2 and "is not a ledger" in done.err
    assert contents(file.parent) == before


def test_progress_goes_to_standard_error(file, path, monkeypatch):
    monkeypatch.setitem(common.PATIENCE, False, 0)
    done = run("ingest", file, "--ledger", path, "--json")
    assert "ingesting: 13 of 14" in done.err and done.json["messages"] == 14
    assert "verifying: " in run("verify", path).err


def requests(form, kept):
    """What a pruner sends that keeps only the last few messages."""
    messages = conversation(form)
    return [messages[:stop][-kept:] for stop in range(1, len(messages), 2)]


@pytest.mark.parametrize("form", FORMATS)
def test_a_log_of_a_bad_pruner_is_an_intact_ledger_with_violations(form, file, path):
    sent = requests(form, 4)
    for count in (3, 7, 7):
        file.write_text(lines({"messages": request} for request in sent[:count]))
        done = run("ingest", file, "--ledger", path, "--observe", "--budget", 4000, "--json")
        assert (done.status, done.json["turns"], done.json["violations"]) == (0, count, 1)
    assert [view.messages for view in held(path)[1]] == sent
    verified = run("verify", path)
    assert verified.status == 4
    assert "at turn 2: it left out the user's words: message 0" in verified.out
    assert run("ingest", saved(file, sent[::-1]), "--ledger", path, "--observe").status == 1
    assert run("ingest", saved(file, sent[0]), "--ledger", path).status == 1


@pytest.mark.parametrize("form", FORMATS)
def test_a_log_of_a_pruner_that_loses_nothing_verifies(form, file, path):
    saved(file, [{"system": "Be brief.", "messages": request} for request in requests(form, 99)])
    for _ in range(2):
        assert run("ingest", file, "--ledger", path, "--observe", "--budget", 4000, "--format", form).status == 0
    assert run("verify", path).status == 0
    assert held(path)[0] == conversation(form)[:-1]


def test_a_built_in_tool_tells_the_responses_format(path, tmp_path):
    file = saved(tmp_path / "talk.json", [TASK, {"type": "web_search_call", "id": "ws_1"}, assistant("Found.")])
    assert run("ingest", file, "--ledger", path, "--json").json["format"] == "openai-responses"
