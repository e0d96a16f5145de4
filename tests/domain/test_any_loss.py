"""Random public calls and framework edits around one rule. It never goes unreported, and keeping it reports nothing."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from provenance_es import Entry, ErasedError, InputError, Ledger, Policy, Proposal, RefusedError
from provenance_es.audit.losses import losses_in
from tests.support.talk import FORMATS, assistant, exchange, filler, text_of, user

RULES = (
    "Never write to the archive bucket.",
    "The archive bucket stays frozen until the audit ends.",
    "Tabs, not spaces.",
)
WHO = {"actor": "dana", "reason": "a test"}


class Play:
    """Each method is one move, and a turn follows every move."""

    def __init__(self, ledger, seed, version, strict=False):
        self.rng = rng = random.Random(seed)
        self.ledger, self.form, self.rule, self.system, self.steps = (
            ledger,
            rng.choice(FORMATS),
            rng.choice(RULES),
            None,
            0,
        )
        self.window = ledger.window(
            str(seed), (Policy.strict if strict else Policy)(budget=700, version=version), self.form
        )
        self.window.advance(user("Migrate the billing schema."), assistant("Starting."))

    def give_the_rule(self):
        how, message = self.rng.randrange(6), user(self.rule)
        if how == 0:
            self.system = self.rule
            message = user("Copy table 1.")
        elif how == 1:
            message = user(f"{filler(1, 400)} {self.rule} {filler(2, 200)}")
        given = Entry(message, label="fact" if how == 2 else None, pin=how == 3)
        self.window.advance(given, system=self.system)

    @property
    def history(self):
        return [self.window.message(number) for number in self.window.conversation()]

    def some_number(self):
        return self.rng.choice(self.window.conversation()[1:] or [0])

    def text(self, size):
        self.steps += 1
        return filler(self.steps + 10, size)

    def work(self):
        for _ in range(5):
            self.window.advance(*exchange(self.form, (f"c{self.steps}", "work", {"n": self.steps}, self.text(500))))

    def chat(self):
        for _ in range(6):
            self.window.advance(assistant(self.text(40)), user(f"Always {self.text(150)}"))

    def rewind(self):
        self.window.rewind(self.some_number(), reason="retry")

    def release(self):
        for number in self.window.status().pins:
            self.window.release(number, **WHO)

    def change_the_prompt(self):
        self.system = self.rng.choice(["", "Be brief."])

    def propose(self):
        view, action = self.window.view(), self.rng.choice(["drop", "summarise"])
        summary = "Work went on." if action == "summarise" else None
        proposal = Proposal(policy_hash=view.policy_hash, turn=view.turn, summary=summary, **{action: [2]})
        if escalation := self.window.propose(proposal).escalation:
            self.window.resolve(escalation, approve=True, **WHO)

    def erase(self):
        self.ledger.erase(self.window.id, [2], **WHO)

    def shrink(self):
        self.window.amend(self.window.policy.changed(budget=self.rng.randrange(150, 400)), **WHO)

    def trim(self):
        self.window.sync([user("Carry on with it."), *self.history[-1:]], system=self.system)

    def summarise(self):
        quote = self.rule * self.rng.randrange(2)
        self.window.sync([user(f"Here is a summary of the conversation to date: {quote}")], system=self.system)

    def retry(self):
        history, at = self.history, self.rng.randrange(len(self.window.conversation()))
        self.window.rewind(self.window.conversation()[at], reason="retry")
        self.window.append(history[at:])

    def regenerate(self):
        self.window.append(assistant(f"I will never {self.text(30)}"))
        self.window.sync([*self.history[:-1], assistant(self.text(30))], system=self.system)

    def edit_an_answer(self):
        history = self.history
        history[1] = assistant(self.text(30))
        self.window.sync(history, system=self.system)

    def edit_the_request(self):
        self.window.advance(assistant("Done."), user(f"Copy table {self.steps}."))
        self.window.sync([*self.history[:-1], user(f"Copy the table {self.text(10)}")], system=self.system)

    def extend_the_prompt(self):
        self.system = f"{self.system or ''} {self.text(20)}"

    def move(self, moves):
        with suppress(InputError):
            move = self.rng.choice(moves)
            move(self)
            self.window.advance(system=self.system)
            return move.__name__
        return None


KEEPING = (Play.retry, Play.regenerate, Play.edit_an_answer, Play.edit_the_request, Play.extend_the_prompt)
LOSING = (
    *(Play.work, Play.chat, Play.chat, Play.rewind, Play.release, Play.change_the_prompt, Play.propose),
    *(Play.erase, Play.shrink, Play.trim, Play.summarise, Play.retry),
)


def names_the_rule(play, loss):
    """Some other loss would not do."""
    said = (str(play.window.message(number)) for number in loss.messages)
    with suppress(ErasedError):
        return loss.prompt or any(play.rule in text for text in said)
    return True


@pytest.mark.slow
@pytest.mark.parametrize(("version", "strict"), [(1, False), (2, False), (2, True)])
def test_a_rule_that_is_missing_from_a_view_is_among_the_losses(path, version, strict):
    ways = Counter()
    with Ledger(path) as ledger:
        for seed in range(60):
            play = Play(ledger, seed, version, strict)
            with suppress(RefusedError, ErasedError):
                play.give_the_rule()
                moves = play.rng.sample(LOSING, 2)
                for _ in range(4):
                    if play.rule not in text_of(play.window.view()):
                        break
                    play.move(moves)
            window = play.window
            if all(play.rule in text_of(window.view(turn)) for turn in range(1, window.status().turns)):
                continue
            found = [each.loss for each in losses_in(window.records()) if names_the_rule(play, each.loss)]
            assert found, seed
            assert not strict or any(loss.asked or loss.kind == "reworded-prompt" for loss in found), seed
            assert ledger.verify(window.id).losses
            ways.update(loss.way for loss in found)
        assert not ledger.verify().findings
    assert len(ways) >= (1 if strict else 5), ways


@pytest.mark.slow
def test_retries_and_edits_that_keep_the_rule_report_nothing(ledger):
    made = Counter()
    for seed in range(25):
        play = Play(ledger, seed, 2, strict=True)
        play.give_the_rule()
        made.update(play.move(KEEPING) for _ in range(5))
        assert play.rule in text_of(play.window.view())
    report = ledger.verify()
    assert (report.verdict, report.lost) == ("verified", [])
    assert set(made) == {move.__name__ for move in KEEPING}
