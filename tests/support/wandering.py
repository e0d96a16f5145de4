"""A seeded random walk through the whole public API, which checks each answer against what it gave earlier.

To add a call, write a function of the walk below and mark it `@call("Window.name")`.
A new format needs its messages in `talk.py` and its rules in `checker.py`. A new policy version needs nothing.
"""

import contextlib
import random
import shutil
from collections import Counter
from unittest import mock

from provenance_es import Claim, Entry, ErasedError, InputError, Ledger, Policy, Proposal, RefusedError, Reply, verify
from provenance_es.audit.whatif import whatif
from provenance_es.domain.policy import VERSIONS
from provenance_es.formats import BY_VERSION
from provenance_es.tools import ALL, Tools
from tests.support.checker import check_alternation, check_request, quarter_tokens
from tests.support.talk import assistant, exchange, filler, user

KINDS = [(version, form) for version in VERSIONS for form in BY_VERSION[version]]
CALLS = {}
DRIVEN, SURE = set(), set()
WHY = {"actor": "ops", "reason": "because"}
PLUGINS = {
    "counters": {"c": lambda text: len(text) // 3},
    "summarisers": {"s": lambda instructions, text: "Things happened." if len(text) % 5 else ""},
    "scorers": {"s": lambda asked: [(len(c.text) + len(asked.kept)) % 7 for c in asked.candidates]},
}
PHRASES = [
    "Never deploy on Friday.",
    "Deploy on Friday is fine now.",
    "yes",
    "What was the port of billing_db7?",
    "The port of billing_db7 is 6543.",
    "That failed because the lock was held.",
    "本番では絶対に削除しないでください 🙂",
    "lone \ud83d surrogate",
    "",
]


def call(*names, weight=2, sure=False):
    """Registers a step, with the public names that it drives and how often it is drawn.

    A step may be refused, unless it is `sure`. It returns False if it found nothing to do.
    """

    def add(step):
        CALLS[step] = weight
        DRIVEN.update(names)
        SURE.update([step] * sure)
        return step

    return add


class Walk:
    """One ledger, with a managed window "w" and an observed one "x", and what a caller would remember of them."""

    def __init__(self, path, seed, version, form):
        self.path, self.form = path, form
        self.rng = rng = random.Random(f"{seed} {version} {form}")
        self.erasing, self.erased, self.done = seed % 2, False, Counter()
        self.views, self.given, self.observed, self.checkpoints = [], {}, [], []
        options = rng.choice([{}, {}, {"floor": 0.02}, {"summaries": {"summariser": "s"}}, {"scorer": "s"}])
        options |= {"alternate": True} if version > 1 and seed % 4 == 2 else {}
        policy = rng.choice([Policy, Policy, Policy.strict])(
            version=version, budget=900, counter=rng.choice(["chars/4", "estimate", "c"]), **options
        )
        self.open()
        self.first_key = self.ledger.key
        self.ledger.window("w", policy, form).append(
            Entry(user("Migrate the billing schema.", form), attachment={"id": 1})
        )
        self.ledger.window("x", Policy(version=version, budget=100_000), form)

    def open(self):
        self.ledger = Ledger(self.path, windows_in_memory=self.rng.choice([1, 64]), **PLUGINS)

    @property
    def window(self):
        return self.ledger.window("w")

    def step(self):
        (step,) = self.rng.choices(list(CALLS), list(CALLS.values()))
        with contextlib.suppress(*([] if step in SURE else [RefusedError, InputError, ErasedError])):
            self.done[step] += step(self) is not False

    def write(self, method, *arguments, **options):
        """Bad input stores nothing, and a call that is retried with its key gives the same and stores no more."""
        retried, before = self.rng.random() < 0.3, self.window.status().events
        options["key"] = f"key {self.rng.random()}" if retried else None
        try:
            result = method(*arguments, **options)
        except InputError:
            assert self.window.status().events == before
            raise
        if retried:
            after = self.window.status().events
            try:
                assert method(*arguments, **options) == result
            except (RefusedError, InputError) as error:
                raise AssertionError("a retry was refused") from error
            assert self.window.status().events == after
        return result

    def text(self):
        rng, phrase = self.rng, self.rng.choice(PHRASES)
        if rng.random() < 0.4:
            return phrase
        return f"{filler(rng.randrange(40), rng.choice([20, 200, 600, 5000]))} {phrase}"

    def messages(self):
        rng, form, roll = self.rng, self.form, self.rng.random()
        if roll < 0.35:
            return [user(self.text(), form)]
        if roll < 0.45 and form == "anthropic":
            thinking = {"type": "thinking", "thinking": self.text(), "signature": "c2ln"}
            return [assistant([thinking, {"type": "text", "text": self.text()}][: rng.randint(1, 2)])]
        if roll < 0.45 and form == "openai-responses":
            return [{"type": "reasoning", "id": "rs", "summary": []}, assistant(self.text())][: rng.randint(1, 2)]
        if roll < 0.45 and form == "bedrock-converse":
            thinking = {"reasoningContent": {"reasoningText": {"text": self.text(), "signature": "c2ln"}}}
            return [assistant([thinking, {"text": self.text()}][: rng.randint(1, 2)], form)]
        if roll < 0.45 and form == "gemini":
            parts = [{"text": self.text(), "thought": True}, {"text": self.text(), "thought_signature": b"sig"}]
            return [assistant(parts[: rng.randint(1, 2)], form)]
        if roll < 0.6:
            return [assistant(self.text(), form)]
        calls = [
            (f"c{rng.randrange(30)}", "read", {"path": rng.randrange(4)}, rng.choice(["Error: locked", self.text()]))
            for _ in range(rng.randint(1, 3))
        ]
        messages = exchange(form, *calls)
        if form == "anthropic" and rng.random() < 0.3:
            messages[1]["content"].append({"type": "text", "text": self.text()})
        if form == "bedrock-converse" and rng.random() < 0.3:
            messages[1]["content"][0]["toolResult"]["content"].append({"json": {"rows": [self.text()]}})
            messages[1]["content"] += [{"text": self.text()}, {"cachePoint": {"type": "default"}}]
        for part in (part for message in messages for part in message.get("parts", ()) if rng.random() < 0.4):
            del (part.get("functionCall") or part["functionResponse"])["id"]
        return [message for message in messages if rng.random() < 0.93]

    def number(self):
        """Some message's number, most often a recent one."""
        count = self.window.status().messages
        return self.rng.randrange(max(0, count - self.rng.choice([8, 100])), count)

    def proposal(self):
        number, window = self.number(), self.window
        claims = [Claim("A port.", [number], "port of", self.rng.random() < 0.3), "Something else."]
        wish = self.rng.choice(
            [
                {"drop": [number], "reason": "noise"},
                {"keep": [number]},
                {"summarise": [number, max(0, number - 3)], "summary": claims},
            ]
        )
        return Proposal(policy_hash=window.policy.hash, turn=window.status().turns - self.rng.choice([1, 1, 2]), **wish)

    def check(self, view):
        check_request(self.form, view.messages)
        policy = self.window.policy
        assert view.tokens <= policy.budget
        if policy.alternate and self.form != "openai-responses":
            check_alternation(self.form, view.messages)
        if policy.counter == "chars/4" and self.form != "openai-responses":
            assert quarter_tokens(view.messages) <= view.tokens
        self.views.append(view)

    def end(self):
        """All that was handed out can be had again, and the ledger and a bundle of it verify."""
        reopen(self)
        for view in self.views:
            again = self.window.view(view.turn)
            check_request(self.form, again.messages)
            assert self.erased or again == view
        for depth in ("decisions", "evidence"):
            assert_holds(self.ledger.verify(depth=depth, checkpoint=self.checkpoints), depth)
        export(self, "all")
        self.ledger.close()


def walk(path, seed, version=VERSIONS[-1], form=None, steps=150):
    """Leaves a verified ledger at `path`, and counts the steps that were not refused."""
    forms = list(BY_VERSION[version])
    walker = Walk(path, seed, version, form or forms[seed % len(forms)])
    for _ in range(steps):
        walker.step()
    walker.end()
    return walker.done


def assert_holds(report, depth):
    assert (report.findings, report.incomplete, report.depth) == ([], [], depth)


def comparable(window):
    """All that a writer holds in memory of a window."""

    def look(loaded):
        loaded.reader.text_index.catch_up()
        memory = loaded.reader.text_index
        return loaded.state, loaded.state.arrays, memory.seen, dict(memory.index.postings)

    return window.writer.read(look)


@call("Window.sync", weight=1)
def sync(w):
    window = w.window
    history = [window.message(number) for number in window.conversation()]
    w.check(window.sync([*history[: len(history) - w.rng.choice([0, 0, 2])], *w.messages()]))


@call("Window.failed", "Window.call", weight=6)
def call_the_model(w):
    settings = {"model": w.rng.choice("ab"), "user": w.rng.choice(PHRASES)}
    view = w.write(w.window.advance, *w.messages(), settings=settings)
    w.check(view)
    if w.rng.random() < 0.15:
        w.write(w.window.failed, RuntimeError(w.rng.choice(["prompt is too long", "overloaded"])))
    else:
        reply = Reply([assistant(w.text(), w.form)], input_tokens=view.tokens * w.rng.choice([0, 1, 2, 900]))
        w.write(w.window.append, reply, sent=b"{}")
    call = w.window.call(view.turn)
    assert call.outcome
    assert call.settings == settings


@call("Window.advance", weight=55)
def advance(w):
    system = w.rng.choice([None] * 9 + [filler(w.rng.random(), 60)])
    w.check(w.write(w.window.advance, *w.messages(), system=system))


@call("Window.take_turn", "Window.view")
def take_turn(w):
    w.check(w.window.view(w.write(w.window.take_turn, *w.messages())))


@call("Window.preview")
def preview(w):
    messages, before = w.messages(), w.window.status()
    foreseen = w.window.preview(*messages)
    assert w.window.status() == before
    w.check(w.window.advance(*messages))
    assert w.window.policy.summaries.summariser or w.views[-1] == foreseen


@call("Window.append", weight=20)
def append(w):
    entries = [Entry(message, attachment=w.rng.choice([None, {"at": 7}])) for message in w.messages()]
    w.given.update(zip(w.write(w.window.append, *entries), entries, strict=True))


@call("Window.message", "Window.attachment", sure=True)
def read_back(w):
    for number, entry in w.rng.sample(list(w.given.items()), min(5, len(w.given))):
        with contextlib.suppress(*[ErasedError] * w.erased):
            assert (w.window.message(number), w.window.attachment(number)) == (entry.message, entry.attachment)


@call("Window.status", "Window.records", "Window.evidence", "Window.format", "Ledger.windows", sure=True)
def look(w):
    records = w.window.records()
    assert [record.version for record in records] == list(range(1, w.window.status().events + 1))
    assert (sorted(w.ledger.windows()), w.window.format) == (["w", "x"], w.form)
    for event in (record.event for record in records if record.event.name.startswith("hold-set")):
        assert w.window.evidence(event.reason) == WHY["reason"]


@call("Window.pin")
def pin(w):
    w.write(w.window.pin, w.number())
    assert w.window.status().pins


@call("Window.release", weight=3)
def release(w):
    pins = w.window.status().pins
    for number in pins:
        w.write(w.window.release, number, **WHY)
    assert not w.window.status().pins
    return bool(pins)


@call("Window.recall", weight=6)
def recall(w):
    wanted, part = w.rng.choice([(w.number(), None), (w.number(), w.rng.randrange(2)), ("port of billing_db7", None)])
    w.write(w.window.recall, wanted, part=part, as_text=w.rng.random() < 0.3)


@call("Window.propose", weight=7)
def propose(w):
    return w.write(w.window.propose, w.proposal()).accepted


@call("Window.summarise")
def summarise(w):
    w.write(w.window.summarise, [w.number()], PLUGINS["summarisers"]["s"])


@call("Window.check_order", "Window.non_commuting", weight=1)
def check_order(w):
    w.window.non_commuting()
    w.window.check_order(w.proposal(), [w.number()])


@call("Window.justify")
def justify(w):
    assert str(w.window.explain(w.write(w.window.justify, "We use 6543.", [w.number()])))


@call("Window.escalations", "Window.resolve", weight=3)
def resolve(w):
    waiting = w.window.escalations()
    for number in waiting:
        w.write(w.window.resolve, number, approve=w.rng.random() < 0.7, **WHY)
        assert number not in w.window.escalations()
    return bool(waiting)


@call("Window.amend", "Window.policy", "Window.lineage")
def amend(w):
    policy = w.window.policy.changed(budget=w.rng.choice([700, 1100, 1500]))
    w.write(w.window.amend, policy, **WHY)
    assert w.window.lineage()[-1] == w.window.policy == policy


@call()
def move(w):
    """To the newest version, and there to another counter or other tools. Either way all text is read again."""
    window = w.ledger.window(w.rng.choice("wwx"))
    # Most walks stay long under the version that they are to test.
    if window.policy.version < VERSIONS[-1] and window.status().turns < 20:
        return False
    tools = {w.rng.choice(["state", "effects", "asks"]): w.rng.choice([["read"], []])}
    policy = window.policy.changed(
        version=VERSIONS[-1], counter=w.rng.choice(["chars/4", "estimate", "c"]), tools=tools
    )
    w.write(window.amend, policy, **WHY)
    assert window.policy == policy
    return True


@call("Window.draft", "Window.drafts", "Window.approve")
def draft(w):
    policy = w.window.policy.changed(instructions=filler(w.number(), 40))
    number = w.write(w.window.draft, policy, reason="r")
    assert w.window.drafts()[number] == policy != w.window.policy
    w.write(w.window.approve, number, **WHY)
    assert w.window.policy == policy


@call("Window.rewind", "Window.conversation")
def rewind(w):
    to = max(w.number(), w.window.status().messages - 6)
    again = w.write(w.window.rewind, to, reason="edited")
    assert w.window.conversation(to) == again


@call("Window.explain", sure=True)
def explain(w):
    assert str(w.window.explain(w.number()))


@call("Window.require")
def require(w):
    w.window.require(w.number())


@call("Window.hold", weight=1, sure=True)
def hold(w):
    held = not w.window.status().on_hold
    w.write(w.window.hold, held, **WHY)
    assert w.window.status().on_hold == held


@call("Window.tags", sure=True)
def tag(w):
    value = f"c{w.rng.randrange(3)}"
    assert value in w.ledger.window("w", tags={"customer": value}).tags()["customer"]


@call("Ledger.find", "Ledger.catalogue", sure=True)
def find(w):
    values = w.window.tags().get("customer", [])
    assert [value for value in ("c0", "c1", "c2") if w.ledger.find(tags={"customer": value}) == ["w"]] == values
    assert ("w" in w.ledger.find(held=True)) == w.window.status().on_hold


@call("Ledger.follow", sure=True)
def follow(w):
    assert [each[1:] for each in w.ledger.follow() if each.window == "w"] == w.window.records()


@call("Ledger.roll_out")
def roll_out(w):
    old = w.window.policy
    new = old.changed(budget=old.budget + len(w.window.lineage()))
    w.ledger.roll_out(old, new, **WHY)
    assert w.ledger.window("w", new).policy == new


@call("Window.observe", weight=4)
def observe(w):
    """Another pruner keeps the newest messages, and sometimes puts a line of its own before them."""
    w.observed += w.messages()
    own = [user("Earlier: things happened.", w.form)] * w.rng.randrange(2)
    w.write(w.ledger.window("x").observe, own + w.observed[-w.rng.choice([4, 100]) :])


@call()
def use_a_tool(w):
    name, arguments = w.rng.choice(
        [
            ("recall", {"query": "billing_db7"}),
            ("outline", {}),
            ("propose", {"drop": [w.number()], "reason": "noise"}),
            ("justify", {"decision": "We wait.", "cites": [w.number()]}),
            ("draft_policy", {"changes": {"low_water": 0.5}, "reason": "room"}),
        ]
    )
    return not Tools(ALL).call(w.window, name, arguments).error


@call(weight=1)
def try_another_policy(w):
    before = w.window.status()
    whatif(w.window, w.window.policy.changed(budget=1200))
    assert w.window.status() == before


@call("Ledger.erase", weight=4)
def erase(w):
    if not w.erasing:
        return False
    number = w.number()
    w.write(lambda key: w.ledger.erase("w", number, key=key, **WHY))
    w.erased = True
    try:
        w.window.message(number)
    except ErasedError:
        return True
    raise AssertionError("an erased message can still be read")


@call("Ledger.close", "Ledger.window", weight=5, sure=True)
def reopen(w):
    """With a snapshot of the last state, or else from an earlier one and the events since."""
    live = comparable(w.window)
    with mock.patch("provenance_es.writer.snapshot._CLOSING_EVENTS", w.rng.choice([1, 10**9])):
        w.ledger.close()
    w.open()
    assert comparable(w.window) == live


@call("Ledger.checkpoint", sure=True)
def checkpoint(w):
    w.checkpoints.append(w.ledger.checkpoint())


@call("Ledger.backup", weight=1, sure=True)
def backup(w):
    made = w.ledger.backup(w.path.with_suffix(".backup"))
    report = verify(made.path, key=w.ledger.key, checkpoint=made.checkpoint, depth="chain")
    assert (report.verdict, made.windows) == ("verified", len(w.ledger.windows()))
    made.path.unlink()


@call("Ledger.rotate", "Ledger.key", weight=1, sure=True)
def rotate(w):
    before = w.ledger.key
    with mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0.01):
        assert before != w.ledger.rotate(actor="ops") == w.ledger.key


@call("Ledger.rekey", weight=1, sure=True)
def rekey(w):
    with mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0.01):
        assert w.ledger.rekey(actor="ops").retired


@call("Ledger.recover", weight=1, sure=True)
def lose_a_message_and_recover(w):
    w.ledger.close()
    copy = shutil.copy(w.path, w.path.with_suffix(".copy"))
    w.open()
    before = w.window.status().messages
    w.window.append(user("This is lost.", w.form))
    w.ledger.close()
    shutil.move(copy, w.path)
    w.open()
    w.ledger.recover(**WHY)
    assert w.window.status().messages == before


@call("Ledger.export", weight=1, sure=True)
def export(w, content="none"):
    out = w.path.with_suffix(".zip")
    w.ledger.export(["w", "x"], out, content=content, checkpoint=w.checkpoints)
    report = verify(out, key=w.first_key, checkpoint=w.checkpoints)
    assert_holds(report, "evidence" if content == "all" else "decisions")
    out.unlink()


@call("Ledger.verify", "Ledger.report", weight=1, sure=True)
def audit(w):
    assert_holds(w.ledger.verify("w", depth="chain"), "chain")
    assert w.ledger.report("w", depth="decisions").lower().startswith("<!doctype html")
