"""`ingest` on the logs of other programs."""

import copy
import gzip
import json
import random
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from provenance_es import InputError, Ledger
from provenance_es.audit.losses import losses_in
from provenance_es.domain import events as ev
from provenance_es.formats import FORMATS
from provenance_es.importers import files, plan, sources
from tests.importers.test_transcript_fuzz import ODD_VALUES, places
from tests.support import logs
from tests.support.command import run, saved
from tests.support.logs import ANSWER, ASK, CALL, COMPACTED, DONE, LAST, RESULT, RULE, SUMMARY, Claude, lines
from tests.support.shared import DATA, needs_data
from tests.support.talk import assistant, filler, user

MODES = pytest.mark.parametrize("mode", [[], ["--observe"]], ids=["managed", "observed"])
SOURCES = pytest.mark.parametrize("source", COMPACTED)


@pytest.fixture
def ingest(path, tmp_path):
    def ingest(records, *options, ledger=path):
        (tmp_path / "log.jsonl").write_text(records if isinstance(records, str) else lines(records))
        done = run("ingest", tmp_path / "log.jsonl", "--ledger", ledger, "--json", *options)
        assert done.status == 0, done.out
        return done.json

    return ingest


def told(path, name="log"):
    """The text of a window's conversation, and of each of its views."""
    with Ledger(path, read_only=True) as ledger:
        window = ledger.window(name)
        views = [window.view(turn).messages for turn in range(window.status().turns)]
        each = [[window.message(number) for number in window.conversation()], *views]
        return [[FORMATS[window.format].read(message).text() for message in messages] for messages in each]


@SOURCES
def test_a_compaction_is_listed_with_the_users_words_and_none_of_the_programs(source, ingest, path):
    (compaction,) = ingest(COMPACTED[source](), "--observe")["compactions"]
    assert [(lost["kind"], lost["missing"]) for lost in compaction["lost"]] == [("rule", [RULE])]
    conversation, *views = told(path)
    assert len(views) == 3 and views[-1][0] == SUMMARY and views[-1][-1] == LAST
    assert conversation[-3:] == [ANSWER, LAST, DONE] and SUMMARY not in conversation
    assert sum(RESULT in text for text in conversation) == 1 + (source == "claude_code")
    verified = run("verify", path, "--json").json
    assert (verified["verdict"], verified["losses"]) == ("verified", {"rule": 1})


@SOURCES
@MODES
def test_a_calls_time_model_and_usage_are_kept_as_the_logs_claims(source, mode, ingest, path):
    ingest(COMPACTED[source](), *mode)
    with Ledger(path, read_only=True) as ledger:
        call = ledger.window("log").call(0)
    assert (call.model, call.input_tokens, call.at) == ("m-1", 100, datetime(2026, 3, 1, 9, 30, tzinfo=UTC))
    assert call.source


@SOURCES
@MODES
def test_a_log_that_grows_ends_as_if_it_had_been_read_once(source, mode, ingest, path, tmp_path):
    records = COMPACTED[source]()
    for stop in range(min(3, len(records)) if source != "codex" else 4, len(records) + 1):
        ingest(lines(records[:stop]) + lines(records[stop : stop + 1])[:9], *mode)
    assert ingest(records, *mode)["added"] == {"messages": 0, "turns": 0}
    assert ingest(records[: max(len(records) - 2, 1)], *mode)["added"] == {"messages": 0, "turns": 0}
    ingest(records, *mode, ledger=tmp_path / "once.db")
    assert told(path) == told(tmp_path / "once.db")
    assert run("verify", path, "--json").json["verdict"] == "verified"


@SOURCES
def test_another_conversation_does_not_continue_a_window(source, ingest, path, tmp_path):
    ingest(COMPACTED[source]())
    (tmp_path / "log.jsonl").write_text(lines(COMPACTED[source]()).replace("billing", "payroll"))
    done = run("ingest", tmp_path / "log.jsonl", "--ledger", path)
    assert done.status == 1 and "is not the one that window 'log' holds" in done.err


@pytest.mark.parametrize("source", ["claude_code", "codex", "gemini_cli"])
def test_an_unknown_kind_of_line_is_counted_and_skipped(source, ingest, path, tmp_path):
    records, new = COMPACTED[source](), {"type": "hologram", "payload": 3}
    assert ingest([new, *records[:3], new, *records[3:]])["skipped"]["hologram"] == 2
    ingest(records, ledger=tmp_path / "without.db")
    assert told(path) == told(tmp_path / "without.db")


def test_claimed_usage_changes_no_decision(ingest, path, tmp_path):
    for tokens, ledger in ((1, path), (10**6, tmp_path / "other.db")):
        log = Claude()
        for number in range(8):
            log.user(filler(number, 600))
            log.reply(filler(number + 9, 600), tokens=tokens)
        assert ingest(log.lines, "--budget", 1500, ledger=ledger)["prunes"]
    assert told(path) == told(tmp_path / "other.db")


@MODES
def test_a_branch_withdraws_what_it_replaces_and_keeps_it_on_record(mode, ingest, path):
    log = Claude()
    log.user(RULE)
    fork = log.reply("Understood.")
    log.user(ASK)
    log.reply(ANSWER)
    log.compact()
    log.user(LAST, fork)
    log.reply(DONE)
    for stop in (5, len(log.lines) - 1, len(log.lines), len(log.lines)):
        result = ingest(log.lines[:stop], *mode)
    assert told(path)[0] == [RULE, "Understood.", LAST, DONE] and told(path)[-1] == [RULE, "Understood.", LAST]
    assert result["messages"] == 6 and not result.get("compactions")


def test_codex_and_gemini_follow_their_own_rewinds(ingest, path):
    codex, gemini = logs.codex(), logs.gemini_cli()
    codex[10] = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    gemini[8:12] = [{"$rewindTo": "1"}]
    for name, records in (("codex", codex), ("gemini", gemini)):
        ingest(records, "--window", name)
        assert told(path, name)[0][1:] == [LAST, DONE]


def test_a_subagent_has_a_window_of_its_own_whose_prompt_is_not_the_persons(ingest, path):
    log = Claude()
    log.user(RULE)
    call = log.call(CALL, "msg_a")
    log.user("Always check every disk.", None, isSidechain=True, agentId="a1")
    log.reply(RESULT, isSidechain=True, agentId="a1")
    log.result(CALL, call)
    log.reply(ANSWER)
    assert [each["window"] for each in ingest(log.lines)["windows"]] == ["log", "log/agent-a1"]
    assert told(path)[0] == [RULE, "df {}", RESULT, ANSWER]
    with Ledger(path, read_only=True) as ledger:
        events = (record.event for record in ledger.window("log/agent-a1").records())
        assert [event.label for event in events if isinstance(event, ev.Appended)] == ["program", None]


def test_what_the_person_types_while_the_agent_works_is_kept(ingest, path):
    log = Claude()
    log.user(ASK)
    log.call(CALL, "msg_a")
    for operation, fields in (("enqueue", {"content": RULE}), ("remove", {})):
        log.lines.append({"type": "queue-operation", "operation": operation, "sessionId": "s1", **fields})
    log.result(CALL)
    log.reply(ANSWER)
    ingest(log.lines)
    assert told(path)[0] == [ASK, "df {}", RESULT, RULE, ANSWER]


@pytest.mark.parametrize(
    ("summary", "preserved", "missing"),
    [
        ("The user said: never touch the  billing table", False, []),
        ("The user said: touch the billing table.", False, [RULE]),
        (SUMMARY, True, []),
    ],
)
def test_a_rule_is_gone_unless_it_is_kept_or_quoted_in_full(summary, preserved, missing, ingest):
    log = Claude()
    log.reply("Ready.")
    ends = {"headUuid": log.user(RULE), "tailUuid": log.reply("Understood.")}
    log.compact(summary, preservedSegment=ends if preserved else None)
    assert ingest(log.lines, "--observe")["compactions"] == []
    (compaction,) = ingest(log.lines, "--observe", "--final-turn")["compactions"]
    assert [sentence for lost in compaction["lost"] for sentence in lost["missing"]] == missing
    log.user(LAST)
    log.reply(DONE)
    assert ingest(log.lines, "--observe")["added"] == {"messages": 2, "turns": 1}


def test_the_listing_names_a_near_quote_that_verify_counts_as_lost(path, tmp_path):
    log = Claude()
    log.user("The disk of the build server filled up overnight.")
    log.reply(ANSWER)
    log.compact("The user said that the disk of the build server filled up overnight")
    log.user(LAST)
    log.reply(DONE)
    (tmp_path / "log.jsonl").write_text(lines(log.lines))
    out = run("ingest", tmp_path / "log.jsonl", "--ledger", path, "--observe").out
    assert "it counts message 0 as lost.\n  None of the user's other words went missing." in out
    assert "left out the user's words: message 0" in run("verify", path).out


def test_a_tools_login_in_a_logged_request_is_not_stored(ingest, path):
    ingest([{"input": ASK, "tools": [{"type": "mcp", "authorization": "sk-1"}], "output": ANSWER}])
    with Ledger(path, read_only=True) as ledger:
        assert ledger.window("log").view(0).tools == [{"type": "mcp"}]


@pytest.mark.parametrize("name", ["20260301", "feedback", "3f8186fb"])
def test_files_of_one_name_in_two_folders_are_two_conversations(name, path, tmp_path):
    for who, more in (("ann", []), ("bob", [user(LAST), assistant(DONE)])):
        (tmp_path / "logs" / who).mkdir(parents=True)
        saved(tmp_path / "logs" / who / f"{name}.json", [user(ASK), assistant(ANSWER), *more])
    windows = run("ingest", tmp_path / "logs", "--ledger", path, "--json").json["windows"]
    assert [(each["window"], each["messages"]) for each in windows] == [(f"ann/{name}", 2), (f"bob/{name}", 4)]


def test_no_two_files_of_a_folder_share_a_window(path, tmp_path):
    (folder := tmp_path / "logs" / "b").mkdir(parents=True)
    short = [user(ASK), assistant(ANSWER)]
    for name in ("a.json", "a.jsonl", "b/2.json", "b/3f8186fb.json"):
        saved(folder.parent / name, short)
    saved(folder.parent / "b.json", [{"messages": short}] * 2)
    done = run("ingest", folder.parent, "--ledger", path, "--json").json
    assert [each["window"] for each in done["windows"]] == ["a.json", "a.jsonl", "b/2", "3f8186fb"]
    assert "another file has taken the window 'b/2'" in done["failed"]["b.json"]


def test_a_log_that_began_at_another_time_does_not_continue_a_window(ingest, path, tmp_path):
    first, second = Claude(), Claude()
    for log, answer in ((first, ANSWER), (second, DONE)):
        log.user(ASK)
        log.reply(answer)
    ingest(first.lines)
    (tmp_path / "log.jsonl").write_text(lines({**line, "timestamp": "2026-04-02T10:00:00Z"} for line in second.lines))
    assert "give another --window" in run("ingest", tmp_path / "log.jsonl", "--ledger", path).err
    assert told(path)[0] == [ASK, ANSWER]


def with_two_choices():
    replies, choices = [assistant(ANSWER), assistant(DONE)], [{"message": assistant(text)} for text in (ANSWER, DONE)]
    sides = {"input": [user(ASK)], "output": replies}
    parted = {
        f"gen_ai.{side}.messages": [
            {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in said
        ]
        for side, said in sides.items()
    }
    generation = {"type": "GENERATION", "id": "g", "traceId": "t", "startTime": "2026-03-01", **sides}
    bodies = {"input": {"inputBodyJson": {"messages": [user(ASK)]}}, "output": {"outputBodyJson": {"choices": choices}}}
    candidates = [{"content": {"role": "model", "parts": [{"text": text}]}} for text in (ANSWER, DONE)]
    return {
        "otel": {"name": "chat", "traceId": "t", "attributes": parted},
        "langfuse": generation,
        "langfuse response": {**generation, "output": {"choices": choices}},
        "bedrock": {"schemaType": "ModelInvocationLog", **bodies},
        "request": {"messages": [user(ASK)], "response": {"choices": choices}},
        "gemini request": {"contents": ASK, "candidates": candidates},
    }


@pytest.mark.parametrize("source", with_two_choices())
def test_of_several_choices_the_first_is_kept_and_the_rest_are_counted(source, ingest, path):
    assert ingest([with_two_choices()[source]])["skipped"] == {"further choice of a reply": 1}
    assert told(path)[0] == [ASK, ANSWER]


def test_the_listing_names_a_lost_message_that_was_erased_since(ingest, path, tmp_path):
    (lost,) = ingest(logs.claude_code(), "--observe")["compactions"][0]["lost"]
    with Ledger(path) as ledger:
        ledger.erase("log", lost["message"], actor="dpo", reason="A request")
    assert ingest(logs.claude_code(), "--observe")["compactions"][0]["erased"] == [lost["message"]]
    out = run("ingest", tmp_path / "log.jsonl", "--ledger", path, "--observe").out
    assert f"erased since: message {lost['message']}." in out and "None of the user's words" not in out


def test_gemini_messages_that_wait_for_the_end_of_a_rewrite_are_counted(ingest):
    assert ingest(logs.gemini_cli()[:-3])["skipped"]["message of an unfinished rewrite"] == 2


def test_langchains_names_and_older_calls_are_kept(ingest, path):
    call = {"function_call": {"name": "df", "arguments": "{}"}}
    ingest([{"type": "human", "content": ASK, "name": "ann"}, {"type": "ai", "content": "", "additional_kwargs": call}])
    with Ledger(path, read_only=True) as ledger:
        assert [*map(ledger.window("log").message, (0, 1))] == [user(ASK) | {"name": "ann"}, assistant("") | call]


def test_a_stream_in_bedrocks_log_is_put_together_with_its_citations(ingest, path):
    cited = {"type": "char_location", "cited_text": RESULT}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": cited}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
        {"type": "message_stop"},
    ]
    given = {"inputBodyJson": {"anthropic_version": "1", "messages": [user(ASK)]}}
    ingest([{"schemaType": "ModelInvocationLog", "input": given, "output": {"outputBodyJson": events}}])
    with Ledger(path, read_only=True) as ledger:
        assert ledger.window("log").message(1)["content"] == [{"type": "text", "text": ANSWER, "citations": [cited]}]


def test_the_listing_ends_with_a_whatif_that_runs_and_no_budget_is_broken(path, tmp_path):
    log = Claude()
    log.user(RULE)
    log.reply(filler(0, 60_000))
    log.user(ASK)
    log.reply(ANSWER)
    log.compact()
    log.user(LAST)
    log.reply(DONE)
    (tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(lines(log.lines).encode()))
    out = run("ingest", tmp_path / "log.jsonl.gz", "--ledger", path, "--observe", "--tag", "customer=c1").out
    assert f'rule       "{RULE}"' in out and "2026-03-01 09:30 UTC" in out
    assert run(*out.splitlines()[-1].split()[1:]).status == 0
    assert "over-budget" not in run("verify", path).out
    with Ledger(path, read_only=True) as ledger:
        assert ledger.find(tags={"customer": "c1"}) == ["log"]


def test_interleaved_calls_without_ids_are_told_apart(ingest, path):
    def entry(messages, text, number):
        events = [
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"text": text}},
        ]
        body = {"anthropic_version": "bedrock-2023-05-31", "messages": messages}
        fields = {"input": {"inputBodyJson": body}, "output": {"outputBodyJson": events}, "requestId": f"r{number}"}
        return {"message": json.dumps({"schemaType": "ModelInvocationLog", **fields})}

    opening = [user("Hello"), assistant("Hello!")]
    calls = [(opening[:1], "Hello!")] * 2 + [([*opening, user(ASK)], ANSWER), ([*opening, user(LAST)], DONE)]
    result = ingest([{"events": [entry(*call, number) for number, call in enumerate(calls)]}], "--observe")
    talks = sorted(told(path, each["window"])[0] for each in result["windows"])
    assert talks == [["Hello", "Hello!", LAST, DONE], ["Hello", "Hello!", ASK, ANSWER]]


def test_each_row_of_a_data_set_is_a_conversation(ingest, path):
    ingest([{"messages": [user(text), assistant(DONE)]} for text in (ASK, LAST)])
    assert [told(path, name)[0] for name in ("log", "log/2")] == [[ASK, DONE], [LAST, DONE]]


@MODES
@pytest.mark.parametrize("output", [ANSWER, [{"type": "message", **assistant(ANSWER)}]])
def test_the_output_beside_an_input_is_kept_and_other_fields_are_named(mode, output, ingest, path):
    for _ in range(2):
        assert ingest([{"input": ASK, "output": output, "score": 1}], *mode)["skipped"] == {"field 'score'": 1}
    assert told(path) == [[ASK, ANSWER], [ASK]]


def test_langchains_own_dumps_read_alike(ingest, path):
    kinds = pytest.importorskip("langchain_core.messages")
    messages = [
        kinds.HumanMessage(ASK),
        kinds.AIMessage("", tool_calls=[{"id": CALL, "name": "df", "args": {}}]),
        kinds.ToolMessage(RESULT, tool_call_id=CALL),
        kinds.AIMessage(ANSWER),
    ]
    state = pytest.importorskip("langchain_core.load").dumpd({"messages": messages})
    for name, dump in enumerate([kinds.messages_to_dict(messages), state, [each.model_dump() for each in messages]]):
        assert ingest([dump], "--window", name)["source"] == "LangChain"
        assert told(path, str(name))[0] == [ASK, "df {}", RESULT, ANSWER]


@pytest.mark.slow
def test_pydantic_ais_own_dump_is_read(ingest, path):
    agent = pytest.importorskip("pydantic_ai").Agent("test", instructions="Be brief.")
    agent.tool_plain(name="df")(lambda: RESULT)
    assert ingest(agent.run_sync(ASK).all_messages_json().decode())["source"] == "Pydantic AI"
    assert told(path)[-1] == ["Be brief.", ASK, "df {}", RESULT]


def test_a_folder_is_read_whole_and_each_file_is_accounted_for(path, tmp_path):
    (folder := tmp_path / "logs" / "a").mkdir(parents=True)
    (folder / "run.jsonl").write_text(lines(logs.codex()))
    for number, entry in enumerate(logs.bedrock()):
        (folder / f"{number}.json.gz").write_bytes(gzip.compress(json.dumps(entry).encode()))
    saved(folder / "settings.json", {"theme": "dark"})
    (folder / "notes.md").write_text("# Notes")
    (folder / "broken.jsonl").write_text("{oops\n")
    done = run("ingest", folder.parent, "--ledger", path, "--json")
    assert [(each["window"], each["turns"]) for each in done.json["windows"]] == [("a/run", 3), ("logs/s1", 3)]
    assert [each["files"] for each in done.json["windows"]] == [["a/run.jsonl"], [f"a/{n}.json.gz" for n in range(3)]]
    assert (done.status, [*done.json["failed"]]) == (2, ["a/broken.jsonl"])
    assert [*done.json["left_out"]] == ["a/notes.md", "a/settings.json"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[{"mapping": {}, "current_node": "a"}]', "it seems to be an export from ChatGPT. ingest takes"),
        (b'{"theme": "dark", "size": 3}', "has the keys 'theme', 'size'. ingest takes"),
        (b"PK\x03\x04\xff", "it seems to be a zip file"),
        (b"role,content\nuser,Hello\n", "ingest takes"),
        (gzip.compress(b"[]", mtime=0)[:-6], "gzip data is damaged"),
        (lines([{"type": "user", "uuid": "a", "parentUuid": None}]).encode(), "line 1 is not as Claude Code writes it"),
        (lines(logs.claude_code()).replace('"user"', '"User "', 1).encode(), "Claude Code spells otherwise"),
        (lines(logs.atif()).replace('"user"', '"person"', 1).encode(), "step 1 has the source 'person'"),
        (lines(logs.atif()).replace("100,", "NaN,", 1).encode(), "step 2 has a time, model or usage that is not JSON"),
        (lines(logs.codex()[:2]).encode(), "a log of Codex with no conversation"),
        (lines(logs.codex()).replace("\n", "\n{oops\n", 1).encode(), "line 2, column 2 is not JSON"),
    ],
)
def test_another_file_is_refused_for_what_it_is(data, cause, path):
    done = run("ingest", "-", "--ledger", path, stdin=data)
    assert done.status == 2 and cause in done.err and not path.exists()


@pytest.mark.slow
@SOURCES
def test_a_damaged_log_gives_only_our_own_errors(source):
    rng, whole, refused = random.Random(1), COMPACTED[source](), 0
    for _ in range(400):
        records = copy.deepcopy(whole)
        holder, key = rng.choice(list(places(records)))
        holder[key] = rng.choice(ODD_VALUES)
        try:
            for job in plan.jobs(sources.read(files.parse(lines(records).encode())), "log", True, None):
                job.checked(FORMATS[job.format or "openai-chat"], True)
        except InputError:
            refused += 1
    assert 0 < refused < 400


@needs_data
@pytest.mark.slow
@MODES
@pytest.mark.parametrize("file", sorted(DATA.glob("logs/*")), ids=lambda file: file.name)
def test_a_real_log_ingests_grows_and_verifies(file, mode, ingest, path, tmp_path):
    text = gzip.decompress(file.read_bytes()).decode()
    if ".jsonl" in file.name:
        half = text[: len(text) // 2]
    else:
        whole = json.loads(text)
        key = next(key for key in ("steps", "messages", "observations") if key in whole)
        ordered = sorted(whole[key], key=lambda each: each.get("startTime", ""))
        half = [{**whole, key: ordered[: len(ordered) * 2 // 3]}]
    ingest(half, *mode)
    grown, once = ingest(text, *mode), ingest(text, "--observe", ledger=tmp_path / "once.db")
    assert not any(any(each["added"].values()) for each in ingest(text, *mode)["windows"])
    assert [each["turns"] for each in grown["windows"]] == [each["turns"] for each in once["windows"]]
    assert told(path)[0] == told(tmp_path / "once.db")[0]
    assert run("verify", path, "--json").json["verdict"] == "verified"
    with Ledger(tmp_path / "once.db", read_only=True) as ledger:
        window = ledger.window("log")
        lost = [n for each in losses_in(window.records()) if each.loss.kind != "failure" for n in each.loss.messages]
        said = [json.dumps(window.message(n)["content"]) for n in lost if window.message(n).get("role") == "user"]
    assert bool(said) == ("compacted" in file.name or "summarised" in file.name)
    own = ("<command-name>", "<local-command", "Base directory for this skill", "This session is being continued")
    assert [text[:60] for text in said if any(sign in text[:60] for sign in own)] == []


@pytest.mark.slow
@MODES
def test_two_runs_at_once_store_each_message_of_a_log_once(mode, path, tmp_path):
    log = Claude()
    for number in range(60):
        log.user(f"Question {number}")
        log.reply(f"Answer {number}")
    (tmp_path / "log.jsonl").write_text(lines(log.lines))
    command = [sys.executable, "-m", "provenance_es", "ingest", tmp_path / "log.jsonl", "--ledger", path, *mode]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [each.wait() for each in runs] == [0, 0]
    conversation, *views = told(path)
    assert (len(conversation), len(views)) == (120, 60)
