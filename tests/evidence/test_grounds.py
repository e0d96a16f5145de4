"""Version 2: what a claim, a reason and a tool's instructions must rest on."""

import pytest

from provenance_es import Claim, InputError, OneWayDoorError, Policy, Proposal
from tests.support.keeping import only, opened, work
from tests.support.talk import assistant, exchange, filler, text_of, user

__all__ = ["opened"]
SOURCE = "The export ran well over the new link. We should move invoices to Postgres. Do not drop the audit table. "
PROHIBITION = "NEVER push to the release branch."


def proposed(window, **fields):
    view = window.advance(user("Go on."))
    return window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, **fields))


def summarised(opened, summary):
    window = opened()
    window.append(assistant(SOURCE + filler(1, 900)))
    return window, proposed(window, summarise=[1], summary=summary)


@only(2)
@pytest.mark.parametrize(
    "summary",
    [
        "The team agreed to raise the credit limit.",
        [Claim("The credit limit goes up.", cites=[0], decision=True)],
        [Claim("The credit limit goes up.", cites=[1], quote="over the", decision=True)],
        [Claim("We settled on a higher credit limit.", cites=[1], quote="the new link")],
        [Claim("We decided to drop the audit table.", cites=[1], quote="drop the audit table")],
    ],
)
def test_a_decision_needs_a_source_that_bears_on_it(opened, summary):
    assert summarised(opened, summary)[1].guards == ("unsupported-decision",)


@only(2)
@pytest.mark.parametrize(
    "summary",
    [
        "The export ran, and nothing was decided.",
        [Claim("We decided to move invoices to Postgres.", cites=[1])],
        [Claim("Invoices move to Postgres.", cites=[1], quote="move invoices to Postgres", decision=True)],
        [Claim("We agreed not to drop the audit table.", cites=[1], quote="Do not drop the audit table")],
    ],
)
def test_a_supported_decision_or_none_is_accepted(opened, summary):
    assert summarised(opened, summary)[1].accepted


def test_a_quote_about_something_else_leaves_a_claim_an_assertion(opened, version):
    window, _ = summarised(opened, [Claim("The credit limit is 900.", cites=[1], quote="the new link")])
    assert ("- assertion: The credit" in text_of(window.advance())) == (version > 1)


@only(2)
@pytest.mark.parametrize(
    "grounds", [{"reason": "Messages 0 and 1 repeat message 2."}, {"reason": "Old.", "cites": [1]}]
)
def test_what_a_prunes_reason_cites_is_load_bearing(opened, grounds):
    window = opened()
    window.append(assistant("The schema has not changed."), *exchange("openai-chat", ("c", "read", {}, filler(1, 90))))
    assert proposed(window, drop=[2], **grounds).accepted
    assert proposed(window, drop=[1]).guards == ("load-bearing",)


@only(2)
def test_a_reason_cannot_cite_what_it_drops_or_what_is_not_there(opened):
    window = opened()
    window.append(assistant("The schema has not changed."))
    assert not proposed(window, drop=[1], cites=[1]).accepted
    assert not proposed(window, drop=[1], cites=[99]).accepted


@only(1)
def test_under_version_1_a_reason_cites_nothing(opened):
    with pytest.raises(InputError, match="version 1"):
        proposed(opened(), drop=[0], cites=[0])


@only(2)
@pytest.mark.parametrize("named", [False, True])
def test_a_tools_prohibition_stays_only_if_the_policy_names_the_tool(opened, named):
    window = opened(tools={"instructions": ["house_rules"] * named})
    window.advance(*exchange("openai-chat", ("c", "house_rules", {}, f"{filler(1, 400)} {PROHIBITION}")))
    work(window, 30)
    assert [each["role"] for each in window.view().messages if PROHIBITION in str(each)] == ["tool"] * named
    assert not named or proposed(window, drop=[1]).guards == ("load-bearing",)


@only(2)
def test_a_strict_policy_halts_before_it_cuts_a_prohibition_out_of_loaded_instructions(opened):
    window = opened(Policy.strict(budget=1000, tools={"instructions": ["house_rules"]}))
    window.advance(
        *exchange("openai-chat", ("c", "house_rules", {}, f"{filler(1, 900)} {PROHIBITION} {filler(2, 600)}"))
    )
    with pytest.raises(OneWayDoorError):
        work(window, 30)
    assert PROHIBITION in text_of(window.view())
