"""Pruned views of every shared transcript, in every format, before checkers that others wrote."""

from functools import cache

import pytest
from botocore.exceptions import ParamValidationError
from mistral_common.exceptions import MistralCommonException

from provenance_es import Policy
from tests.support.checker import characters, check_request
from tests.support.outside_checkers import check_gemma, check_mistral, check_types
from tests.support.shared import TRANSCRIPTS, needs_data, transcript
from tests.support.talk import ALL_FORMATS, assistant, exchange, from_model, user
from tests.support.translate import from_chat, to_chat, without_tools

pytestmark = pytest.mark.slow
TURNS = 3


@cache
def conversations():
    return [to_chat(*transcript(path)) for path in TRANSCRIPTS]


def pruned_views(ledger, form, chats, **settings):
    """A few turns of each conversation, evenly spread and ending with its last, under a budget that it overflows."""
    for place, chat in enumerate(chats):
        messages, system = from_chat(form, chat)
        prompt = characters([each for each in chat if each["role"] == "system"])
        budget = min(3000, max(400, (characters(chat) - prompt) // 12)) + prompt // 2
        window = ledger.window(str(place), Policy(budget=budget, **settings), form)
        stops = [n for n in range(1, len(messages)) if from_model(messages[n]) and not from_model(messages[n - 1])]
        start = 0
        for stop in stops[:: -max(1, len(stops) // TURNS)][:TURNS][::-1]:
            view, start = window.advance(messages[start:stop], system=system), stop
            assert view.tokens <= budget
            if window.status().prunes:
                yield view


def assert_all_pass(views, *checks):
    views = list(views)
    assert len(views) > len(TRANSCRIPTS)
    for view in views:
        check_request(view.format, view.messages)
        check_types(view.format, view.request())
        for check in checks:
            check(to_chat(view.format, view.messages))


@needs_data
@pytest.mark.parametrize("form", ALL_FORMATS)
def test_pruned_views_have_the_types_of_the_providers_sdk(ledger, form):
    assert_all_pass(pruned_views(ledger, form, conversations()))


@needs_data
@pytest.mark.parametrize("form", ALL_FORMATS)
def test_alternating_views_pass_mistrals_template_and_validator(ledger, form):
    assert_all_pass(pruned_views(ledger, form, conversations(), alternate=True), check_mistral)


@needs_data
@pytest.mark.parametrize("form", ALL_FORMATS)
def test_alternating_views_pass_the_template_of_gemma_3(ledger, form):
    """That template refuses every tool message, pruned or not, so the steps are given as text."""
    assert_all_pass(pruned_views(ledger, form, map(without_tools, conversations()), alternate=True), check_gemma)


@pytest.mark.parametrize("form", ALL_FORMATS)
def test_the_type_checkers_refuse_a_malformed_part(form):
    message = {"role": "user", "parts" if form == "gemini" else "content": [{"type": "text", "text": 1}]}
    with pytest.raises((ValueError, ParamValidationError)):
        check_types(form, {"contents" if form == "gemini" else "messages": [message]})


def test_the_templates_refuse_what_is_out_of_order():
    step = to_chat("openai-chat", exchange("openai-chat", ("c", "read", {}, "text")))
    for check, chat in [
        (check_gemma, [user("a"), user("b")]),
        (check_gemma, [user("a"), *step]),
        (check_mistral, [assistant("a"), user("b")]),
        (check_mistral, [user("a"), *step, user("b")]),
    ]:
        with pytest.raises((ValueError, MistralCommonException), match="alternate"):
            check(chat)
