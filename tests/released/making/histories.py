"""Seeded histories. Those named `specimen-` are stored with their ledger, and those named `calls-` without."""

import json
import random

from provenance_es import OneWayDoorError, PinnedOverflowError, View
from tests.released.calls import WHY, Caller
from tests.released.making import texts
from tests.released.making.texts import ANTHROPIC, CHAT, RESPONSES, assistant, user

TOOLS = ("read", "search", "run", "fetch")
TALK = {"chat": 10, "tools": 8, "odd": 1, "reframe": 0.2}
MANAGED = TALK | {"recall": 2, "pin": 0.7, "justify": 0.4, "rewind": 0.4, "amend": 0.2}
EDITED = MANAGED | {"propose": 8, "summarise": 1.5, "resolve": 2}
ANSWERS = (
    *("", "[]", "Error: overloaded", "Sorry, no.", "I'm sorry", "I’m sorry", "I am sorry", "Sorryish", "As an AI, no"),
    *("No summary", "Error generating it", "Error summarising", "I cannot help", "I can't assist", "I can’t summarise"),
    *("[message 3, user] x", "[message 90, tool]", "[message 3, system", "[message 3, assistant", "[message 3]"),
    *("[message 3] x", "Keep decisions with", "Keep decisions zz yy", "Keep decisions zz", "Keep 09 decisions é"),
    *(f"{'.' * gap} exit code 1" for gap in (28, 29)),
    *('[{"text": "Sorry", "cites": [1]}]', '[{"text": "Sorry"}, {"text": "b"}]'),
)


class Author(Caller):
    """Makes up calls, and notes each with its outcome."""

    def __init__(self, path, policy, form, seed):
        super().__init__(path, policy, form)
        self.form, self.random, self.calls = form, random.Random(seed), []
        self.prose, self.choice = texts.Prose(self.random), self.random.choice
        self.sizes, self.view, self.made, self.summaries, self.said = (1, 1, 2, 3, 8), None, [], [], []

    def do(self, name, *arguments, **options):
        call = json.loads(json.dumps([name, arguments, options]))
        result, outcome = self.call(*call)
        self.calls.append([*call, outcome])
        return result

    def chance(self, odds):
        return self.random.random() < odds

    def turn(self, *messages, **frame):
        result = self.do("advance", *messages, **frame)
        if isinstance(result, OneWayDoorError) and self.chance(0.9):
            self.do("resolve", -1, True)
            result = self.do("advance")
        if isinstance(result, PinnedOverflowError):
            for number in self.window.status().pins:
                self.do("release", number, **WHY)
        self.view = result if isinstance(result, View) else self.view

    def any_message(self):
        return self.random.randrange(self.window.status().messages)

    def in_view(self, most=3):
        shown = [number for number in (self.view.numbers if self.view else ()) if number is not None]
        return sorted({self.choice(shown or [0]) for _ in range(self.random.randint(1, most))})

    def words(self):
        if self.said and self.chance(0.07):
            return self.choice(self.said)
        if self.chance(0.15):
            return self.choice(texts.REPLIES)
        self.said.append(self.prose.paragraph(self.choice((1, 1, 1, *self.sizes)), texts.PLAIN * 2 + texts.RULES))
        return self.said[-1]

    def chat(self):
        reply = self.prose.paragraph(self.choice(self.sizes), texts.PLAIN * 6 + texts.PROMISES)
        messages = [texts.thought(self.form, reply) if self.chance(0.1) else assistant(reply), user(self.words())]
        if self.chance(0.08):
            place, label = self.choice((0, 1)), self.choice(("presumed", "negative", "load-bearing", "fact"))
            messages[place] = {"message": messages[place], "label": label, "attachment": self.choice((None, {"a": 1}))}
        self.turn(*messages)

    def tools(self):
        made, given = [], []
        for place in range(self.choice((1, 1, 1, 2, 3))):
            if not (self.made and self.chance(0.25)):
                lines = (self.prose.subject() for _ in range(2 * self.choice(self.sizes)))
                self.made.append((self.choice(TOOLS), {"path": self.prose.words(1)}, "\n".join(lines)))
                name, arguments, result = self.made[-1]
            else:
                name, arguments, result = self.choice(self.made[-12:])
            made.append((f"c{len(self.calls)}_{place}", name, arguments))
            given.append((made[-1][0], f"Error: {result}" if self.chance(0.15) else result))
        self.turn(*texts.calls(self.form, made), *texts.results(self.form, given))

    def odd(self):
        self.turn(*self.choice(texts.oddities(self.form, self.prose.paragraph(self.choice(self.sizes)))))

    def media(self):
        part = self.choice(texts.media(self.form, self.choice((1, 2, 9))))
        self.turn(assistant(self.prose.subject()), user([texts.text(self.form, self.words()), part]))

    def reframe(self):
        system = self.choice(("", self.prose.words(9), [texts.text(self.form, self.prose.words(5))]))
        self.turn(user(self.words()), system=system, tools=self.choice(([], [{"name": self.choice(TOOLS)}])))

    def recall(self):
        wanted = self.prose.subject() if self.chance(0.5) else self.any_message()
        self.do("recall", wanted, part=self.choice((None, None, None, 0, 1)), as_text=self.chance(0.3))

    def pin(self):
        pins = self.window.status().pins
        if len(pins) > 1:
            self.do("release", self.choice(pins), **WHY)
        else:
            self.do("pin", self.any_message())

    def justify(self):
        self.do("justify", self.prose.subject(), self.in_view(2))

    def rewind(self):
        self.do("rewind", self.choice(self.window.conversation()[-5:]), reason="Edited.")
        self.chat()

    def erase(self):
        self.do("erase", self.in_view(2) if self.chance(0.6) else [self.any_message()])

    def amend(self):
        changes = (
            {"budget": self.window.policy.budget * self.random.randint(80, 125) // 100},
            {"floor": self.choice((0.0, 0.013, 0.08))},
            {"low_water": self.choice((0.3, 0.6, 0.9))},
            {"instructions": self.prose.words(4)},
            {"horizon": [self.prose.subject(), self.prose.subject()]},
        )
        self.do("amend", self.in_view(1), self.chance(0.5), **self.choice(changes))

    def claim(self, sources):
        source = self.choice(sources)
        shown = zip(self.view.messages, self.view.numbers, strict=True) if self.view else ()
        content = next((message.get("content") for message, number in shown if number == source), "")
        quote = content[: self.choice((0, 3, 4, 12, 12))] if isinstance(content, str) else ""
        cites = self.choice(([source], [source], sources, [], [9999], self.summaries[-1:]))
        return {"text": self.prose.words(2), "cites": cites, "quote": quote, "decision": self.chance(0.2)}

    def propose(self):
        asked = {"turn": self.window.status().turns - self.choice((1, 1, 1, 1, 1, 2, 3, 6, 12, 0))}
        named = self.choice([self.in_view()] * 12 + [[self.any_message()], ["policy"], [9999], [], self.summaries[-1:]])
        kind = self.choice(("drop", "drop", "summarise", "summarise", "keep"))
        if kind == "summarise" and named and isinstance(named[0], int):
            asked["summary"] = [self.claim(named) for _ in range(self.choice((1, 1, 2)))]
            named = named + self.summaries[-1:] * self.chance(0.3)
        if self.chance(0.1):
            asked |= self.choice(({"keep": self.in_view(1)}, {"reason": "Done with."}, {"policy_hash": "0" * 64}))
        for key in range(1 + self.chance(0.1)):
            verdict = self.do("propose", **{**asked, kind: named, **({"reason": "Again."} if key else {})})
            self.summaries += filter(None, [getattr(verdict, "summary", None)])

    def summarise(self):
        named = self.in_view()
        self.do("summarise", named, self.choice(ANSWERS) if self.chance(0.3) else json.dumps([self.claim(named)]))

    def resolve(self):
        if self.window.escalations():
            self.do("resolve", -1, self.chance(0.7))


def mixed(steps, weights, sizes=None):
    def play(author):
        author.sizes = sizes or author.sizes
        author.turn(user(author.prose.paragraph(2)))
        for name in author.random.choices(list(weights), list(weights.values()), k=steps):
            getattr(author, name)()

    return play


def every_oddity(author, sentences=(1, 14)):
    """Each comes short, and then so long that it must be cut."""
    author.turn(assistant("I speak first."))
    for count in sentences:
        for place in range(len(texts.oddities(author.form, "x"))):
            author.turn(*texts.oddities(author.form, author.prose.paragraph(count))[place])
        for part in texts.media(author.form, 1):
            author.turn(user([texts.text(author.form, author.prose.subject()), part]))


def every_answer(author):
    for answer in ANSWERS:
        author.turn(assistant(author.prose.words(40)), user("Go on"))
        author.do("summarise", [author.window.status().messages - 2], answer)


def observed(author):
    """Another pruner, which drops, quotes, rewrites, moves and brings back."""
    request, gone = [user(author.prose.paragraph(2))], []
    for step in range(60):
        call = (f"c{step}", "run", {"n": step % 7})
        result = author.choice(("Error: ", "")) + author.prose.subject()
        exchange = [*texts.calls(author.form, [call]), *texts.results(author.form, [(call[0], result)])]
        request += exchange if author.chance(0.3) else [assistant(author.prose.paragraph(2)), user(author.words())]
        if len(request) > 12 and author.chance(0.5):
            cut = author.random.randint(1, 3)
            gone, request = request[cut:-6], request[:cut] + request[-6:]
            said = [each["content"] for each in gone if isinstance(each.get("content"), str)] or ["Nothing"]
            quote = author.choice(said)
            own = (quote[:11], quote[:12], f"Earlier: {quote}", " ".join(said), author.prose.subject())
            request.insert(cut, author.choice((user(author.choice(own)), user(author.choice(own)), gone[0])))
        author.do("observe", request, system=author.choice((None,) * 5 + ("Be brief.", "")))
        if author.chance(0.1):
            author.do("pin", author.window.status().messages - 1)
        if step == 40:
            author.do("erase", [author.window.status().messages - 3])


_SMALL, _LARGE = (1, 1, 1, 2, 5), (1, 2, 4, 9, 30)
_STRICT = {"doors": "all", "halt_on": ["user-words", "negative-result", "load-bearing"], "on_unstable": "halt"}
_UNGUARDED = dict.fromkeys(("load_bearing", "last_negative", "unsupported_decision", "user_words"), False)
_COSTS = {"fact": 90, "commitment": 170, "presumed": 130, "negative": 210, "tools": {"read": 250, "run": 30}}
_SUMMARIES = {"summariser": "brief", "window": 300}
_HALTING = {"assertion": 9, "on_excess": "halt"}
HISTORIES = {
    "specimen-tiny": (CHAT, {"budget": 130}, mixed(50, MANAGED, _SMALL)),
    "specimen-small": (RESPONSES, {"budget": 600}, mixed(80, MANAGED)),
    "specimen-floor": (CHAT, {"budget": 1800, "floor": 0.04, "costs": _COSTS}, mixed(70, MANAGED)),
    "specimen-16000": (CHAT, {"budget": 16_000}, mixed(70, MANAGED | {"media": 8}, _LARGE)),
    "specimen-128000": (ANTHROPIC, {"budget": 128_000}, mixed(100, MANAGED | {"media": 45})),
    "specimen-edited": (ANTHROPIC, {"budget": 1200, "provenance": {"assertion": 12}}, mixed(140, EDITED)),
    "specimen-strict": (CHAT, {"budget": 700, **_STRICT, "provenance": _HALTING}, mixed(80, EDITED)),
    "specimen-summarised": (CHAT, {"budget": 1000, "summaries": _SUMMARIES}, mixed(45, MANAGED)),
    "specimen-scorer": (RESPONSES, {"budget": 700, "scorer": "steady", "costs": _COSTS}, mixed(40, MANAGED)),
    "specimen-restless": (CHAT, {"budget": 500, "scorer": "restless"}, mixed(25, TALK)),
    "specimen-counter": (ANTHROPIC, {"budget": 400, "counter": "words"}, mixed(45, EDITED)),
    "specimen-observed": (ANTHROPIC, {"budget": 400}, observed),
    "calls-medium": (RESPONSES, {"budget": 2500}, mixed(170, MANAGED, _LARGE)),
    "calls-small": (ANTHROPIC, {"budget": 600}, mixed(150, MANAGED)),
    "calls-32000": (RESPONSES, {"budget": 32_000, "floor": 0.005}, mixed(110, MANAGED | {"media": 12})),
    "calls-unguarded": (RESPONSES, {"budget": 1200, "guards": _UNGUARDED, "counter": "chars/4"}, mixed(130, EDITED)),
    "calls-answers": (CHAT, {"budget": 2000}, every_answer),
    "calls-observed": (CHAT, {"budget": 400}, observed),
}
for _form in texts.FORMATS:
    HISTORIES[f"calls-odd-{_form}"] = (_form, {"budget": 330}, every_oddity)
    HISTORIES[f"specimen-erased-{_form}"] = (_form, {"budget": 800}, mixed(60, EDITED | {"erase": 2, "odd": 4}))
