"""Real conversations, and long ones, through the command and past a checker that shares no code with the product."""

import functools
import gzip
import json
import re
from importlib.resources import files

import pytest

from provenance_es import Ledger, Policy
from provenance_es.domain.events import Pruned, Repaired
from tests.support.checker import check_request, quarter_tokens, texts
from tests.support.command import run, saved
from tests.support.shared import DATA, TRANSCRIPTS, needs_data, transcript
from tests.support.talk import assistant, events_of, exchange, filler, from_model, play, text_of, user

pytestmark = pytest.mark.slow
each_transcript = pytest.mark.parametrize("file", TRANSCRIPTS, ids=lambda file: file.stem)


@functools.cache
def tokenizer():
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    return Tekkenizer.from_file(files("mistral_common") / "data" / "tekken_240911.json")


def longest_conversations():
    lines = gzip.decompress((DATA / "coding" / "conversations.jsonl.gz").read_bytes()).splitlines()
    talks = [json.loads(line)["messages"] for line in lines] + [
        transcript(file)[1] for file in TRANSCRIPTS if file.parent.name == "anthropic"
    ]
    with_lists = [talk for talk in talks if any(block["name"] == "TodoWrite" for block in blocks_of(talk, "tool_use"))]
    return sorted(talks, key=len)[-3:] + sorted(with_lists, key=len)[-2:]


def blocks_of(messages, kind):
    return [b for m in messages if isinstance(m["content"], list) for b in m["content"] if b["type"] == kind]


def open_items(messages):
    """The items of the last to-do list that are not done, whether it was written whole or item by item."""
    results = {block["tool_use_id"]: block for block in blocks_of(messages, "tool_result")}
    listed, tasks = [], {}
    for call in blocks_of(messages, "tool_use"):
        given, result = call["input"], results.get(call["id"], {"is_error": True})
        if result.get("is_error"):
            continue
        if call["name"] == "TodoWrite":
            listed = [item["content"] for item in given["todos"] if item["status"] != "completed"]
        elif call["name"] == "TaskCreate":
            tasks[re.search(r"#(\d+)", json.dumps(result["content"]))[1]] = given["subject"]
        elif call["name"] == "TaskUpdate" and given.get("status") in ("completed", "deleted"):
            tasks.pop(given["taskId"], None)
    return [*listed, *tasks.values()]


@needs_data
@pytest.mark.parametrize("budget", [8000, 32000])
def test_a_long_conversation_has_few_notes_few_escalations_and_its_to_do_list_in_every_view(ledger, budget):
    ours = re.compile(
        r"\[(?:Older parts|Earlier messages|Not part of this|Copies of old|End of copies|… cut|messages? \d)"
    )
    listed = 0
    for number, messages in enumerate(longest_conversations()):
        window = ledger.window(f"w{number}", Policy(budget=budget), "anthropic")
        replies = [n for n in range(1, len(messages)) if from_model(messages[n]) and not from_model(messages[n - 1])]
        for view, reply in zip(play(window, messages), replies, strict=True):
            text, items = text_of(view), open_items(messages[:reply])
            assert len(ours.findall(text)) <= 12
            assert [item for item in items if item not in text and json.dumps(item)[1:-1] not in text] == []
            listed += bool(items)
        assert len(window.escalations()) <= 5
    assert listed > 50


def whole(view):
    return [{"content": view.system}, *view.messages]


@needs_data
@each_transcript
@pytest.mark.parametrize("budget", [4000, 16000])
def test_a_real_conversation_gives_valid_views_within_budget_that_verify_and_come_back(file, budget, path, tmp_path):
    form, messages = transcript(file)
    ingested = run("ingest", file, "--ledger", path, "--budget", budget, "--json")
    assert (ingested.status, ingested.json["format"]) == (0, form)
    verified = run("verify", path, "--json")
    assert (verified.status, verified.json["verdict"], verified.json["depth"]) == (0, "verified", "evidence")
    assert not verified.json["not_recomputed"]

    body = json.loads(file.read_text())
    with Ledger(tmp_path / "live.db") as other:
        window = other.window("live", Policy(budget=budget), form)
        live = play(window, messages, system=body.get("system") or body.get("instructions"), tools=body.get("tools"))
    with Ledger(path, read_only=True) as reopened:
        window = reopened.window(file.stem)
        assert [window.message(number) for number in window.conversation()] == messages
        assert [window.view(turn) for turn in range(window.status().turns)] == live
    for view in live:
        check_request(form, view.messages)
        assert quarter_tokens(whole(view)) <= budget
        assert view.tokens <= budget
    fullest = max(live, key=lambda view: view.tokens)
    assert len(tokenizer().encode("\n".join(texts(whole(fullest))), bos=False, eos=False)) <= 1.05 * budget


@needs_data
@each_transcript
def test_a_real_conversation_comes_out_as_it_went_in_unless_it_needs_repair(file, ledger):
    form, messages = transcript(file)
    last = max(n for n in range(1, len(messages)) if from_model(messages[n]) and not from_model(messages[n - 1]))
    window = ledger.window("w", Policy(budget=10**7), form)
    view = play(window, messages)[-1]
    try:
        check_request(form, messages[:last])
    except AssertionError:
        assert events_of(window, Repaired)
        check_request(form, view.messages)
    else:
        assert view.messages == messages[:last]


@pytest.mark.parametrize(("budget", "form"), [(128_000, "openai-chat"), (1_000_000, "anthropic")])
def test_a_prune_of_a_large_window_lands_near_the_low_water_mark(budget, form, path, tmp_path):
    messages = [user("Audit every module.")]
    for n in range(budget // 1100):
        result = filler(n, 500 + n * 7919 % 6000)
        messages += exchange(form, (f"call_{n}", "read", {"module": n}, result))
        messages += [assistant(filler(-n, 300)), user(f"Go on with part {n}.")] * (n % 10 == 9)
    file = saved(tmp_path / "long.json", messages)
    assert run("ingest", file, "--ledger", path, "--budget", budget).status == 0
    assert run("verify", path).status == 0
    with Ledger(path, read_only=True) as ledger:
        window = ledger.window("long")
        prunes, mark = events_of(window, Pruned), window.policy.low_water * budget
        assert prunes
        for prune in prunes:
            before, after = window.view(prune.turn - 1), window.view(prune.turn)
            assert 0.97 * budget < before.tokens <= budget
            assert abs(after.tokens - mark) < 0.02 * budget
            check_request(form, after.messages)
