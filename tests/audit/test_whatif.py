"""Running a recorded conversation under another policy."""

from collections import Counter

import pytest

from provenance_es import ErasedError, Ledger, Policy, Proposal
from provenance_es.audit.whatif import whatif
from tests.support.command import contents, run, saved
from tests.support.talk import FORMATS, assistant, exchange, filler, play, user

POLICY = Policy(budget=2000)


def reading(form, n):
    return exchange(form, (f"call_{n}", "read", {"page": n}, filler(n, 600)))


def conversation(form="openai-chat"):
    return [user("Find the fault."), *(m for n in range(20) for m in reading(form, n)), assistant("Done.")]


def shown(view):
    """2 for each message that a view of `conversation` holds whole, and 1 for each that it holds in part."""
    pages = (int(m["tool_call_id"].removeprefix("call_")) for m in view.messages if m["role"] == "tool")
    in_part = {2 * page + each: 1 for page in pages for each in (1, 2)}
    return Counter(in_part | {number: 2 for number in view.numbers if number is not None})


def test_it_agrees_with_really_running_the_other_policy_and_writes_nothing(path, tmp_path, version):
    """The file names no version, and so is read under the window's."""
    with Ledger(path) as ledger:
        old = play(ledger.window("case", POLICY.under(version)), conversation())
        new = play(ledger.window("other", Policy(budget=3000, version=version)), conversation())
    file = saved(tmp_path / "policy.json", {"budget": 3000})
    before = contents(tmp_path)
    found = run("whatif", path, "case", "--policy", file, "--json").json
    assert contents(tmp_path) == before
    turn = next(a.turn for a, b in zip(old, new, strict=True) if a.messages != b.messages)
    lacks = sorted(shown(new[turn]) - shown(old[turn]))
    assert found["parting"] == {
        "turn": turn,
        "recorded_lacks": lacks,
        "alternative_lacks": [],
        "recorded_tokens": old[turn].tokens,
        "alternative_tokens": new[turn].tokens,
    }
    for side, own, other in (("recorded", old, new), ("alternative", new, old)):
        lost = {n for a, b in zip(own, other, strict=True) for n, much in shown(b).items() if shown(a)[n] < much}
        assert set(map(int, found[side]["loses"])) == lost
        assert found[side]["sent"] == sum(view.tokens for view in own)
    assert f"the views first part at turn {turn}." in run("whatif", path, "case", "--budget", 3000).out


def test_naming_version_2_shows_what_a_move_would_do(ledger):
    window = ledger.window("case", POLICY.under(1))
    play(window, conversation())
    sent = sum(view.tokens for view in play(ledger.window("other", POLICY), conversation()))
    assert whatif(window, POLICY).parting is None
    found = whatif(window, POLICY.under(2))
    assert found.parting and (found.alternative.sent, window.policy.version) == (sent, 1)


@pytest.mark.parametrize("form", FORMATS)
def test_under_the_same_policy_no_view_parts_whatever_the_caller_and_the_model_did(form, ledger):
    window = ledger.window("case", POLICY, form)

    def propose(**wishes):
        return window.propose(Proposal(policy_hash=POLICY.hash, turn=window.view().turn, reason="Tidy.", **wishes))

    def steps(*pages):
        for page in pages:
            window.advance(*reading(form, page))

    window.advance(user("Find the fault."), system="Be brief.", tools=[{"name": "read"}])
    steps(0, 1, 2, 3)
    window.pin(1)
    summary = propose(summarise=[3], summary="Page 1 is noise.").summary
    window.justify("Skip page 1.", [summary, 5])
    steps(4)
    window.resolve(propose(drop=[5]).escalation, approve=True, actor="operator", reason="Fine.")
    assert propose(drop=[7]).accepted
    steps(*range(5, 12))
    window.release(1, actor="operator", reason="Done with it.")
    window.recall(7)
    window.advance(user("Go on."), system="Be thorough.")
    window.recall(filler(2, 600)[:40])
    window.append(assistant("This failed."), label="negative")
    steps(12, 13)
    window.rewind(window.conversation()[-1], reason="Try again.")
    steps(*range(14, 22))
    found = whatif(window, POLICY)
    assert (found.parting, found.not_replayed, found.turns) == (None, {}, window.status().turns)
    assert found.recorded == found.alternative and found.recorded.prunes > 4


def test_a_summariser_belongs_to_the_policy_that_names_it(path):
    summarising = POLICY.changed(summaries={"summariser": "mine"})
    with Ledger(path, summarisers={"mine": lambda instructions, text: "Pages of noise."}) as ledger:
        window, plain = ledger.window("case", summarising), ledger.window("plain", POLICY)
        play(window, conversation())
        sent = sum(view.tokens for view in play(plain, conversation()))
        assert whatif(window, summarising).parting is None
        found = whatif(window, POLICY)
    assert found.parting and found.alternative.sent == sent


def test_halts_are_listed_and_a_refusal_ends_the_comparison(ledger):
    window = ledger.window("case", Policy(budget=20_000))
    rules = [message for n in range(8) for message in (user(filler(n, 700)), assistant("Noted."))]
    play(window, [*rules, {"role": "system", "content": filler(9, 5000)}, user("Go."), assistant("Done.")])
    found = whatif(window, Policy.strict(budget=1500))
    assert found.halts and found.alternative.doors["user-words"] and not found.recorded.doors
    assert found.turns == 8 and "the budget is 1500" in found.refusal


def test_it_shows_what_a_policy_would_have_kept_that_an_observed_pruner_lost(ledger):
    window, messages = ledger.window("case", POLICY), conversation()
    for stop in range(1, len(messages), 2):
        window.observe(messages[:stop][-4:])
    found = whatif(window, POLICY)
    assert (found.parting.turn, found.parting.recorded_lacks) == (2, [0])
    assert found.recorded.doors == {"user-words": [0]} and 0 not in found.alternative.loses


def test_erased_text_is_counted_and_an_erased_window_cannot_be_run(ledger):
    window = ledger.window("case", POLICY)
    play(window, conversation())
    ledger.erase("case", [2], actor="operator", reason="On request.")
    assert whatif(window, POLICY).not_replayed == {"erased message": 1}
    ledger.erase("case", actor="operator", reason="On request.")
    with pytest.raises(ErasedError):
        whatif(window, POLICY)
