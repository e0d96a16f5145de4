"""Makes up the calls of a history, each from the window as it stands."""

import json
import random

from provenance_es import OneWayDoorError, PinnedOverflowError, View
from tests.released.calls import WHY, Caller
from tests.released.making import texts
from tests.released.making.texts import assistant, user

TOOLS = ("read", "search", "run", "fetch")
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
