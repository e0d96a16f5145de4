"""An edit, a retry, a side call, a compaction and a hang-up are each recorded for what they are."""

import json
import threading

import pytest

from provenance_es import Policy
from provenance_es.domain import events as ev
from provenance_es.gateway.threads import COMPACTION, EDIT, RETRY
from tests.support import talk
from tests.support.gateway import RULE, events, module, reply_of, rewinds, serving, until, user, window_of
from tests.support.streaming_provider import PATHS, Fail, Say

named = pytest.mark.parametrize("name", ["case-1", None], ids=["named", "unnamed"])
TOOLS = [{"type": "function", "function": {"name": "read_file"}}]


@pytest.fixture(params=[False, True], ids=["managed", "observed"])
def either(request, path, provider):
    with serving(path, provider.url, observe=request.param) as gateway:
        gateway.observes = request.param
        yield gateway


def only_window(ledger):
    (id,) = ledger.windows()
    assert ledger.verify().verdict == "verified"
    return ledger.window(id)


@named
def test_edit_withdraws_what_it_replaced_and_counts_the_loss(either, provider, name):
    history, _ = either.talk("Plan the move.", RULE, "Go on.", name=name)
    history, _ = either.talk("Use the archive.", "And then?", history=history[:2], name=name)
    assert provider.seen[-1].messages == history[:-1]
    with either.ledger() as ledger:
        window = only_window(ledger)
        assert rewinds(window) == [EDIT]
        assert [window.message(n)["content"] for n in window.conversation()] == [each["content"] for each in history]
        assert ("rule", "rewind") in {(loss.kind, loss.way) for loss in ledger.verify().lost}


@named
def test_request_that_is_sent_again_after_a_failure_stores_nothing_twice(either, provider, name):
    history = []
    for text in ("Plan the move.", "Go on."):
        history.append(user(text))
        provider.script.append(Fail(429, {"error": {"code": "rate_limit_exceeded"}}, {"retry-after": "7"}))
        refused = either.ask(history, name=name)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "7")
        assert refused.json() == {"error": {"code": "rate_limit_exceeded"}}
        history.append(reply_of(either.ask(history, name=name)))
    with either.ledger() as ledger:
        window = only_window(ledger)
        assert [(window.call(turn).outcome, window.call(turn).status) for turn in range(4)] == [
            ("error", 429),
            ("complete", None),
        ] * 2
        assert window.status().messages == 4 and not rewinds(window)


@named
def test_asking_for_another_reply_withdraws_the_first(either, name):
    history, _ = either.talk("Plan the move.", "Go on.", name=name)
    again = reply_of(either.ask(history[:-1], name=name))
    either.talk("Thanks.", history=[*history[:-1], again], name=name)
    with either.ledger() as ledger:
        assert rewinds(only_window(ledger)) == [RETRY]


@named
def test_side_calls_leave_the_conversation_alone(either, name):
    history, main = either.talk(RULE, history=[{"role": "system", "content": "You move data."}], name=name, tools=TOOLS)
    titler, helper = ({"role": "system", "content": text} for text in ("You write titles.", "You search files."))
    asides = [
        either.ask([titler, user(RULE)], name=name),
        either.ask([titler, *history[1:], user("Give this a title.")], name=name),
        either.ask([helper, user("Find the schema.")], name=name, tools=TOOLS),
    ]
    assert main not in map(window_of, asides)
    assert either.talk("Go on.", history=history, name=name, tools=TOOLS)[1] == main
    with either.ledger() as ledger:
        assert ledger.window(main).status().turns == 2 and not rewinds(ledger.window(main))
        assert not ledger.verify().losses
        if name:
            assert ledger.find({"gateway.kind": "side", "gateway.conversation": main}) == sorted(
                {*map(window_of, asides)}
            )


def test_compaction_is_recorded_with_the_rule_that_it_lost(either, provider):
    history, main = either.talk(RULE, "Move the logs.", "Move the users.", name="case-1")
    compacted = [user("Earlier, the logs were moved."), *history[-2:]]
    history, last = either.talk("Go on.", "And then?", history=compacted, name="case-1")
    assert last == main and provider.seen[-1].messages == history[:-1]
    with either.ledger() as ledger:
        window = only_window(ledger)
        assert rewinds(window) == ([] if either.observes else [COMPACTION])
        assert [loss.messages for loss in ledger.verify().lost if loss.kind == "rule"] == [(0,)]


def test_history_that_slides_keeps_its_window_with_no_name(either):
    history, main = either.talk("One.", "Two.")
    for text in ("Three.", "Four."):
        history, last = either.talk(text, history=history[2:])
        assert last == main


def test_conversations_that_open_alike_stay_apart_across_a_restart(path, provider):
    provider.script += [Say("Hello! How can I help?")] * 2
    with serving(path, provider.url) as gateway:
        talks = [gateway.talk("Hello.") for _ in range(3)]
    with serving(path, provider.url) as gateway:
        for _ in range(2):
            talks = [gateway.talk(f"I am number {n}.", history=history) for n, (history, _) in enumerate(talks)]
    with gateway.ledger() as ledger:
        assert ledger.windows() == sorted(id for _, id in talks)
        assert [(ledger.window(id).status().turns, rewinds(ledger.window(id))) for _, id in talks] == [(3, [])] * 3


def test_questions_after_one_worked_example_are_no_edits_of_each_other(gateway):
    example = [user("2 + 2"), {"role": "assistant", "content": "4"}]
    assert len({gateway.talk(f"{n} + 1", history=example)[1] for n in range(3)}) == 3


@named
def test_client_that_rewords_its_prompt_and_the_replies_keeps_its_window(gateway, provider, name):
    history, ids = [None], set()
    for minute in range(3):
        history[0] = {"role": "developer", "content": f"It is 14:0{minute}."}
        history, id = gateway.talk("Go on.", history=history, name=name)
        assert provider.seen[-1].messages == history[:-1]
        history[-1]["content"] = history[-1]["content"].lower()
        ids.add(id)
    assert len(ids) == 1


@pytest.mark.parametrize("form", PATHS)
def test_stream_passes_as_it_arrives_and_a_hang_up_cuts_it_off(gateway, provider, form):
    provider.script.append(Say("Halfway and no further.", gate=threading.Event()))
    history = [talk.user("Plan the move.", form)]
    with gateway.stream(history, form) as response:
        next(line for line in response.iter_lines() if "Halfway" in line)
    with gateway.ledger() as ledger:
        window = ledger.window(window_of(response))
        until(lambda: window.call(0).outcome and provider.dropped)
        assert (window.call(0).outcome, window.call(0).stop) == ("cut-off", "client_disconnected")
        assert "Halfway" in json.dumps(window.call(0).unfinished)
        assert gateway.ask(history, form).status_code == 200
        assert only_window(ledger).call(1).outcome == "complete" and not rewinds(window)


@pytest.mark.parametrize("form", PATHS)
def test_provider_that_breaks_off_ends_the_stream_with_an_error(gateway, provider, form):
    provider.script.append(Say("Halfway and no further.", breaks=True))
    with gateway.stream([talk.user("Plan the move.", form)], form) as response:
        *_, last = (line for line in response.iter_lines() if line.startswith("data:"))
    assert "connection to the provider failed" in json.loads(last[5:])["error"]["message"]
    with gateway.ledger() as ledger:
        call = only_window(ledger).call()
        assert (call.outcome, call.stop) == ("cut-off", "upstream_failed")


def test_reply_that_a_later_request_overtook_stays_out_of_the_conversation(gateway, provider):
    history, _ = gateway.talk("Plan the move.", name="case-1")
    provider.script.append(Say("A late reply.", gate=(gate := threading.Event())))
    with gateway.stream([*history, user("Slowly.")], name="case-1") as slow:
        history, _ = gateway.talk("Quickly.", history=history, name="case-1")
        gate.set()
        slow.read()
    with gateway.ledger() as ledger:
        window = only_window(ledger)
        assert [window.message(n)["content"] for n in window.conversation()] == [each["content"] for each in history]
        assert window.call(1).outcome == "complete" and "A late reply." in json.dumps(window.call(1).unfinished)


@pytest.mark.parametrize("failures", [1, 2])
def test_view_that_is_too_long_is_tried_once_more_and_smaller(gateway, provider, failures):
    history, _ = gateway.talk(*(module(n) for n in "abc"))
    provider.script += [Fail(400, {"error": {"code": "context_length_exceeded"}})] * failures
    assert gateway.ask([*history, user("Go on.")]).status_code == (200 if failures == 1 else 400)
    assert len(provider.seen) == 5 and len(provider.seen[4].data) < len(provider.seen[3].data)
    with gateway.ledger() as ledger:
        window = only_window(ledger)
        assert [window.call(turn).outcome for turn in (3, 4)] == [
            "too-long",
            "complete" if failures == 1 else "too-long",
        ]
        assert window.call(3).sent != window.call(4).sent


def test_model_is_shown_nothing_that_the_request_did_not_carry(gateway, provider):
    history, id = gateway.talk("Plan the move.", "The vault code is 9931.", name="case-1", tools=TOOLS)
    with gateway.ledger() as ledger:
        ledger.window(id).pin(2)
        ledger.window(id).append(user("A pinned aside."), pin=True)
    history, last = gateway.talk("What is the vault code?", history=history[:2], name="case-1")
    assert last == id and provider.seen[-1].body == {"model": "mock", "messages": history[:-1]}


@named
@pytest.mark.parametrize("erased", [2, None], ids=["message", "window"])
def test_erased_text_stays_out_although_the_client_sends_it(gateway, provider, erased, name):
    history, id = gateway.talk("Plan the move.", "My number is 555-0199.", "Go on.", name=name)
    with gateway.ledger() as ledger:
        ledger.erase(id, erased, actor="dpo", reason="asked")
        gateway.talk("And then?", "Thanks.", history=history, name=name)
        assert not any(b"555-0199" in seen.data for seen in provider.seen[3:])
        assert only_window(ledger).status().turns == 5


def test_strict_policy_halts_a_compaction_that_loses_a_rule(path, provider):
    with serving(path, provider.url, Policy(budget=2000, halt_on=["user-words"])) as gateway:
        history, id = gateway.talk(RULE, "Move the logs.", name="case-1")
        request = [*history[2:], user("Go on.")]
        refused = gateway.ask(request, name="case-1")
        assert refused.status_code == 400 and "approve escalation" in refused.text and len(provider.seen) == 2
        with gateway.ledger() as ledger:
            (escalation,) = ledger.window(id).escalations()
            ledger.window(id).resolve(escalation, approve=True, actor="ops", reason="it is done")
        assert window_of(gateway.ask(request, name="case-1")) == id
        assert provider.seen[-1].messages == request


def test_two_gateways_that_race_for_a_window_never_mix_their_requests(location, keys, provider):
    with serving(location, provider.url, keys=keys) as one, serving(location, provider.url, keys=keys) as other:
        history, _ = one.talk("Plan the move.", name="case-1")
        sent, statuses = [[*history, user(f"Variant {n}.")] for n in range(24)], []

        def send(gateway, requests):
            statuses.extend(gateway.ask(request, name="case-1").status_code for request in requests)

        threads = [threading.Thread(target=send, args=pair) for pair in ((one, sent[::2]), (other, sent[1::2]))]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert set(statuses) <= {200, 409} and statuses.count(200) == len(provider.seen) - 1 > 12
    assert all(seen.messages in sent for seen in provider.seen[1:])
    with one.ledger() as ledger:
        assert len(events(only_window(ledger), ev.TurnTaken)) == len(provider.seen)
