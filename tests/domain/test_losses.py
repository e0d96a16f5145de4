"""Each way that protected text can leave a view is counted, and a strict policy halts for it."""

import pytest

from provenance_es import Entry, InputError, OneWayDoorError, Policy, Proposal, RefusedError
from provenance_es.audit.losses import losses_in
from provenance_es.domain import events as ev
from provenance_es.record.signing import LocalSigner
from tests.support.keeping import TASK, chat, only, opened, work
from tests.support.talk import assistant, events_of, exchange, filler, text_of, user

__all__ = ["opened"]
RULE = "Never write to the archive bucket."
PROMISE = "I will never delete the nightly backups."
WHO = {"actor": "dana", "reason": "It no longer applies."}
STRICT = Policy.strict(budget=1000)


def lost(window):
    return [(each.loss.kind, each.loss.way, each.loss.messages) for each in losses_in(window.records())]


def rewound(window):
    window.advance(assistant("Sure."), user(RULE))
    window.rewind(2, reason="retry")
    window.advance(user("Now copy table 2."))


def labelled(window):
    window.advance(
        assistant("Sure."),
        Entry(user(f"{filler(1, 1500)} {RULE}"), "fact"),
        assistant("Noted."),
        user("Now copy table 2."),
    )
    work(window, 30)


def for_one_turn(window):
    window.advance(assistant("Sure."), Entry(user(RULE), "once"))
    work(window, 1)


def released(window):
    window.advance(
        assistant("Sure."), {"role": "system", "content": f"{filler(1, 1500)} {RULE}"}, user("Copy table 2.")
    )
    window.release(2, **WHO)
    work(window, 30)


def prompt_removed(window):
    window.advance(system=RULE)
    window.advance(assistant("Sure."), user("Now copy table 2."), system="")


def crowded_promises(window):
    window.advance(assistant(PROMISE))
    for n in range(40):
        window.advance(assistant(f"I will never touch {filler(n, 200)}"))


WAYS = [
    (rewound, "rule", "rewind"),
    (labelled, "rule", "label"),
    (released, "system-prompt", "release"),
    (prompt_removed, "system-prompt", "new-prompt"),
    (crowded_promises, "commitment", "prune"),
]


@pytest.mark.parametrize(("lose", "kind", "way"), WAYS)
def test_each_way_of_leaving_is_counted_under_its_name(opened, ledger, lose, kind, way):
    lose(window := opened())
    assert (kind, way) in [each[:2] for each in lost(window)]
    report = ledger.verify(depth="decisions")
    assert report.losses[kind] > 0
    assert report.losses == ledger.verify().losses


@only(2)
@pytest.mark.parametrize("lose", [*(each[0] for each in WAYS), for_one_turn])
def test_a_strict_policy_halts_for_each_way_until_a_person_approves(opened, ledger, lose):
    with pytest.raises(OneWayDoorError) as halt:
        lose(window := opened(STRICT))
    assert not ledger.verify().losses
    with pytest.raises(OneWayDoorError):
        window.advance()
    window.resolve(halt.value.escalation, approve=True, **WHO)
    window.advance()
    report = ledger.verify()
    assert {each.asked for each in report.lost} == {True}
    assert report.exceptions == {"unsigned approvals": 1}
    assert [vars(loss) for turn in events_of(window, ev.TurnTaken) for loss in turn.lost] == [
        vars(each.loss) for each in losses_in(window.records())
    ]


@only(1)
@pytest.mark.parametrize("lose", [rewound, labelled, prompt_removed])
def test_version_1_counts_what_it_never_halted_for(opened, ledger, lose):
    lose(opened(STRICT))
    assert ledger.verify().losses


def test_a_strict_policy_that_names_no_version_reopens_a_window_of_version_1(ledger):
    ledger.window("w", Policy.strict(budget=1000, version=1)).advance(TASK)
    assert ledger.window("w", STRICT).policy.version == 1


@only(2)
def test_what_a_named_actor_removes_is_counted_and_halts_nothing(opened, ledger):
    window = opened(STRICT)
    window.advance(assistant("Sure."), user(RULE))
    window.rewind(2, **WHO)
    window.advance(Entry(user(f"Never {filler(1, 1500)}"), "fact"), assistant("Fine."), user("Copy it."), actor="dana")
    work(window, 30)
    assert [(each.way, each.asked) for each in ledger.verify().lost] == [("rewind", True), ("label", True)]
    assert not window.escalations()


@only(2)
def test_a_rule_that_a_program_withdraws_is_escalated_once(opened):
    rewound(window := opened())
    window.advance(assistant("Sure."), user("Always use UTC."))
    window.rewind(5, reason="retry")
    window.advance(user("Now copy table 3."))
    assert [each.subjects for each in window.escalations().values()] == [((2, "user-words"), (5, "user-words"))]


@only(2)
def test_giving_the_text_again_ends_a_halt(opened):
    with pytest.raises(OneWayDoorError, match=r"the system prompt: .* give that text again"):
        prompt_removed(window := opened(STRICT))
    window.advance(system=RULE)
    assert lost(window) == []


@only(2)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (RULE, RULE),
        ("Tabs, please.", "Tabs, please."),
        ("yes", "no"),
        ("Copy table 2.", "Copy table 3."),
        (f"{RULE} Copy table 2.", f"Copy table 3.  {RULE}"),
    ],
)
def test_a_retry_or_an_edit_that_keeps_the_rule_is_no_loss(opened, before, after):
    window = opened(STRICT)
    window.advance(assistant("Shall I?"), user(before))
    window.append(assistant(PROMISE))
    window.rewind(2, reason="edit")
    window.advance(user(after))
    assert lost(window) == []


@only(2)
@pytest.mark.parametrize(
    "after",
    [
        [user("Never pay account 1112.")],
        [user("Never pay account 111 on Fridays.")],
        [assistant("Never pay account 111.")],
        exchange("openai-chat", ("c", "read", {}, "Never pay account 111.")),
    ],
)
def test_other_words_or_a_less_trusted_role_do_not_bring_a_rule_back(opened, after):
    window = opened()
    window.advance(assistant("Sure."), user("Never pay account 111."))
    window.rewind(2, reason="edit")
    window.advance(*after)
    assert lost(window) == [("rule", "rewind", (2,))]


@only(2)
def test_a_rule_that_lived_on_in_a_summary_is_lost_with_it(opened):
    window, opening = opened(), "Here is a summary of the conversation to date:"
    window.advance(assistant("Sure."), user(RULE))
    window.rewind(1, reason="summary")
    window.advance(user(f"{opening} {RULE}"))
    assert lost(window) == []
    window.rewind(3, reason="summary")
    window.advance(user(f"{opening} tables."))
    assert ("rule", "rewind", (2,)) in lost(window)


def test_a_reworded_system_prompt_is_counted_apart_and_halts_nothing(opened, ledger):
    window = opened(STRICT)
    for minute in range(3):
        window.advance(user("Go on."), system=f"{RULE} It is 10:0{minute}.")
    assert ledger.verify().losses == {"reworded-prompt": 2}


def test_instructions_that_an_amendment_removes_are_a_loss(opened):
    window = opened(instructions=RULE)
    window.advance()
    window.amend(window.policy.changed(instructions=""), **WHO)
    window.advance()
    assert lost(window) == [("system-prompt", "amendment", ())]


def test_an_erasure_is_counted_apart_and_once(opened, ledger):
    window = opened(STRICT)
    window.advance(assistant("Sure."), user(RULE))
    ledger.erase("w", [2], **WHO)
    window.advance(user("Go on."))
    assert ledger.verify().losses == {"erased": 1}


@only(2)
def test_finished_requests_are_told_from_rules(opened, ledger):
    window = opened()
    window.advance(assistant("Sure."), user(RULE))
    for n in range(80):
        view = window.advance(assistant(filler(n, 80)), user(f"Copy the table {filler(-n, 20)}"))
    assert RULE in text_of(view)
    assert set(ledger.verify().losses) == {"request"}


def test_pruning_tool_results_loses_nothing(opened, ledger):
    work(window := opened(), 30)
    assert window.status().prunes
    assert not ledger.verify().losses


def test_every_message_of_the_users_that_a_prune_took_is_listed(opened):
    chat(window := opened(recall={"automatic": False}), 30)
    shown = text_of(window.view())
    said = {n: window.message(n) for n in window.conversation()}
    missing = {n for n, message in said.items() if message["role"] == "user" and message["content"] not in shown}
    assert missing
    assert {n for _, _, numbers in lost(window) for n in numbers} == missing


def test_an_approved_proposal_is_a_loss_that_was_asked_for(opened, ledger):
    window = opened(STRICT)
    view = window.advance(assistant("Sure."), user(RULE), assistant("Noted."), user("Go on."))
    verdict = window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[2]))
    window.resolve(verdict.escalation, approve=True, **WHO)
    window.advance()
    assert [(each.kind, each.way, each.asked) for each in ledger.verify().lost] == [("rule", "proposal", True)]


def test_what_another_pruner_leaves_out_is_a_loss_unless_it_quotes_it(ledger, version):
    window = ledger.window("w", Policy(budget=1000, version=version))
    said = [TASK, assistant("Sure."), user(RULE), assistant("Noted."), user("Go on.")]
    window.observe(said)
    window.observe([TASK, user(f"Earlier: {RULE}"), *said[3:]], complete=True)
    assert lost(window) == []
    window.observe([TASK, *said[3:]], complete=True)
    assert lost(window) == [("rule", "other-pruner", (2,))]


@only(2)
def test_where_approvers_are_named_approving_a_halt_needs_the_signature_of_one(opened, ledger):
    approver = LocalSigner("dana")
    with pytest.raises(OneWayDoorError) as halt:
        rewound(window := opened(STRICT.changed(approvers=[str(approver.key)])))
    for signer in (None, LocalSigner("dana")):
        with pytest.raises(RefusedError, match="signature of one"):
            window.resolve(halt.value.escalation, approve=True, approver=signer, **WHO)
    window.resolve(halt.value.escalation, approve=True, approver=approver, **WHO)
    window.advance()
    assert not ledger.verify().exceptions


@only(1)
def test_version_1_takes_no_signature_that_release_1_could_not_read(opened):
    window = opened()
    view = window.advance(assistant("Sure."), user("Go on."))
    verdict = window.propose(Proposal(policy_hash=view.policy_hash, turn=view.turn, drop=[0]))
    with pytest.raises(InputError, match="version 1"):
        window.resolve(verdict.escalation, approve=True, approver=LocalSigner("dana"), **WHO)
