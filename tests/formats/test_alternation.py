"""`Policy(alternate=True)`: the order of roles that strict chat templates demand."""

import pytest

from provenance_es import Policy
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.readers import READERS
from provenance_es.formats import FORMATS
from tests.support.checker import check_alternation, check_request
from tests.support.talk import ALL_FORMATS, assistant, exchange, filler, play, user
from tests.support.translate import to_chat

ALTERNATE = Policy(budget=900, alternate=True)


def system(text):
    return {"role": "system", "content": text}


def untidy(form):
    """The assistant starts, each side speaks twice running, and the user interrupts after results."""
    messages = [assistant("said Welcome.", form)]
    for n in range(12):
        messages += [user(f"asked {filler(n, 60)}", form) for _ in range(1 + n % 2)]
        messages += exchange(form, (f"c{n}", "read", {"path": n}, f"fetched {filler(n + 50, 400)}"))
        messages += [assistant(f"said {filler(n + 100 * k, 90)}", form) for k in range(1, 1 + n % 3)]
    return messages


@pytest.mark.parametrize("counter", ["estimate", "chars/4"])
@pytest.mark.parametrize("form", ALL_FORMATS)
def test_views_alternate_within_the_budget_and_no_text_changes_its_speaker(ledger, form, counter):
    window = ledger.window("w", ALTERNATE.changed(counter=counter), form)
    meter = Meter(FORMATS[form], READERS[2].counters[counter])
    for view in play(window, untidy(form)):
        check_request(form, view.messages)
        check_alternation("openai-chat", chat := to_chat(form, view.messages))
        assert meter.messages(view.messages) <= view.tokens <= 900
        for message, number in zip(view.messages, view.numbers, strict=True):
            has_a_note = "[Not part of this result" in str(message)
            assert number is None or has_a_note or message == window.message(number)
        for word, role in (("asked ", "user"), ("said ", "assistant"), ("fetched ", "tool")):
            assert all(each["role"] == role for each in chat if word in each["content"])
        assert not any("[" in each["content"] for each in chat if each["role"] == "assistant")
    assert window.status().prunes and ledger.verify().verdict == "verified"


def test_what_alternates_already_is_left_alone(ledger):
    given = [system("s"), user("a"), *exchange("openai-chat", ("c", "read", {}, "r")), assistant("b"), user("c")]
    view = ledger.window("w", ALTERNATE).advance(*given)
    assert (view.messages, view.numbers) == (given, list(range(6)))


def test_system_messages_are_one_at_the_start_and_the_users_after_it(ledger):
    given = [{"role": "developer", "content": "d"}, user("a"), assistant("b"), system("late"), user("c")]
    view = ledger.window("w", ALTERNATE).advance(*given, system="s")
    assert view.messages == [system("s\n\nd"), user("a"), assistant("b"), user("late\n\nc")]
    assert view.numbers == [None, 1, 2, None]


def test_the_words_of_two_people_are_not_merged(ledger):
    given = [{**user("a"), "name": "ann"}, {**user("b"), "name": "bob"}]
    assert ledger.window("w", ALTERNATE).advance(*given).messages == [given[0], assistant("Noted."), given[1]]


def test_words_said_during_a_call_follow_its_result(ledger):
    call, result = exchange("openai-responses", ("c", "read", {}, "r"))
    view = ledger.window("w", ALTERNATE, "openai-responses").advance(user("a"), call, user("b"), result)
    assert view.messages == [user("a"), call, result, assistant("Noted."), user("b")]


def test_an_amendment_changes_later_views_and_no_earlier_one(ledger):
    window = ledger.window("w", Policy(budget=900))
    before = play(window, untidy("openai-chat"))
    window.amend(ALTERNATE, actor="ops", reason="The server changed.")
    view = window.advance(user("asked again"))
    check_alternation("openai-chat", view.messages)
    assert Meter(FORMATS["openai-chat"], READERS[2].counters["estimate"]).messages(view.messages) <= view.tokens <= 900
    assert [window.view(each.turn) for each in before] == before and ledger.verify().verdict == "verified"
