"""Recording and judging what another pruner sent."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provenance_es import Ledger, Policy, RefusedError
from tests.support.talk import FORMATS, assistant, exchange, filler, user

TASK = user("Migrate the billing tables without any downtime.")
SYSTEM = {"role": "system", "content": "Never touch production."}


@pytest.fixture
def window(ledger):
    yield ledger.window("w", Policy(budget=1000))
    assert not ledger.verify().findings


def step(number, result="done", form="openai-chat"):
    return exchange(form, (f"c{number}", "run", {"step": number}, result))


def violations(window, messages, **options):
    return dict(window.observe(messages, **options).violations)


@pytest.mark.parametrize("form", FORMATS)
def test_dropping_plain_facts_is_no_violation_and_each_request_comes_back(ledger, form):
    window = ledger.window("w", Policy(budget=1000), form)
    steps = [step(number, filler(number, 100), form) for number in range(8)]
    requests = [[TASK, *(each for kept in steps[max(0, end - 2) : end] for each in kept)] for end in range(9)]
    assert [violations(window, request) for request in requests] == [{}] * 9
    assert [window.view(turn).messages for turn in range(9)] == requests and window.status().messages == 17
    assert ledger.verify().verdict == "verified" and not ledger.verify().violations


def test_a_lost_pin_is_reported_once(window):
    window.observe([SYSTEM, TASK])
    assert violations(window, [TASK, *step(0)]) == {"lost-pin": (0,)}
    assert violations(window, [TASK, *step(0), *step(1)]) == {}


def test_a_lost_system_prompt_is_a_lost_pin(window):
    window.observe([TASK], system="Never touch production.")
    assert violations(window, [TASK, *step(0)], system="") == {"lost-pin": (-1,)}


def test_the_users_words_are_lost_with_their_last_copy(window):
    window.observe([TASK, assistant("Sure?"), TASK])
    assert violations(window, [TASK, *step(0)]) == {}
    assert violations(window, [*step(0), *step(1)]) == {"lost-user-words": (2,)}


def test_the_last_copy_of_a_failure_is_a_loss_unless_it_was_resolved(window):
    window.observe([TASK, *step(0, "Error: the lock timed out"), *step(1, "Error: no such table")])
    retried = exchange("openai-chat", ("again", "run", {"step": 1}, "done"))
    window.append(retried)
    assert violations(window, [TASK, *retried], complete=True) == {"lost-negative": (2,)}


def test_a_pruners_own_text_is_uncited_unless_it_is_verbatim(window):
    window.observe([TASK, *step(0, "The table has 4,000,000 rows and two indexes."), *step(1)])
    excerpt, summary = assistant("The table has 4,000,000 rows"), assistant("We agreed to drop the table.")
    assert violations(window, [TASK, excerpt, summary, *step(1), *step(2)]) == {"uncited-text": (2,)}
    assert violations(window, [TASK, excerpt, summary, *step(2), *step(3)]) == {}


def test_words_that_a_summary_quotes_are_lost_when_the_summary_is(window):
    first, second = (user(f"Summary {number}. The task: {TASK['content']}") for number in (1, 2))
    window.observe([TASK, *step(0)])
    assert "lost-user-words" not in violations(window, [first, *step(0), *step(1)])
    assert violations(window, [first, *step(1), *step(2)]) == {}
    assert "lost-user-words" not in violations(window, [second, *step(2), *step(3)])
    assert violations(window, [*step(3), *step(4)]) == {"lost-user-words": (0,)}


def test_the_budget_is_broken_by_one_token(ledger):
    for budget, expected in ((100, {}), (99, {"over-budget": (100,)})):
        window = ledger.window(str(budget), Policy(budget=budget, counter="chars/4"))
        assert violations(window, [user("four" * 100)]) == expected


def test_a_message_that_is_moved_or_brought_back_from_long_ago_is_itself(window):
    window.observe([TASK, *step(0, "the old fact")])
    window.append([each for number in range(1, 100) for each in step(number)])
    window.observe([TASK, *step(99)], complete=True)
    event = window.observe([*step(0, "the old fact"), *step(99), TASK], complete=True)
    assert (event.sent, event.violations) == ((1, 2, 199, 200, 0), ())


def test_a_pruners_summary_is_erased_with_what_it_replaced(ledger, window):
    window.observe([user("My card is 4111."), *step(0)])
    window.observe([user("Summary: the card is 4111."), *step(0), *step(1)])
    ledger.erase("w", 0, actor="dpo", reason="asked")
    assert "4111" not in str([window.view(0), window.view(1)])


def test_a_window_either_manages_or_observes(ledger, window):
    window.observe([TASK])
    with pytest.raises(RefusedError):
        window.advance(assistant("Done."))
    managed = ledger.window("managed", Policy(budget=1000))
    managed.advance(TASK)
    with pytest.raises(RefusedError):
        managed.observe([TASK])


POOL = [TASK, SYSTEM, user("yes"), assistant("ok"), user(f"So: {TASK['content']}"), *step(0), *step(1, "Error: no")]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(st.sampled_from(POOL), min_size=1, max_size=7), st.booleans()), max_size=6))
def test_whatever_a_pruner_sends_comes_back_exactly_and_replays(tmp_path_factory, requests):
    with Ledger(tmp_path_factory.mktemp("any") / "audit.db") as ledger:
        window = ledger.window("w", Policy(budget=60))
        for request, complete in requests:
            window.observe(request, complete=complete)
        assert [window.view(turn).messages for turn in range(len(requests))] == [request for request, _ in requests]
        assert not ledger.verify().findings


def test_a_short_rule_that_is_brought_back_is_itself_although_its_count_was_rounded_up(window):
    rule = user("Never drop a table.")
    window.observe([TASK, assistant("Understood."), rule, *step(0)])
    window.observe([TASK, *step(0)], complete=True)
    assert window.observe([TASK, rule, *step(0)], complete=True).sent == (0, 2, 3, 4)
