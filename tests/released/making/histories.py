"""Seeded histories. Those named `specimen-` are stored with their ledger, and those named `calls-` without."""

from functools import partial
from pathlib import Path

from tests.released.making import borrowed, edges, edges_v2, parted, texts
from tests.released.making.agents import ASKING, CODING, REASONING, REPORTING
from tests.released.making.author import ANSWERS
from tests.released.making.texts import ANTHROPIC, CHAT, RESPONSES, assistant, user
from tests.released.releases import ROOT

TALK = {"chat": 10, "tools": 8, "odd": 1, "reframe": 0.2}
MANAGED = TALK | {"recall": 2, "pin": 0.7, "justify": 0.4, "rewind": 0.4, "amend": 0.2}
EDITED = MANAGED | {"propose": 8, "summarise": 1.5, "resolve": 2}


def mixed(steps, weights, sizes=None):
    def play(author):
        author.sizes = sizes or author.sizes
        author.turn(user(author.prose.paragraph(2)))
        for name in author.random.choices(list(weights), list(weights.values()), k=steps):
            getattr(author, name)() if isinstance(name, str) else name(author)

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
    "specimen-assertions": (CHAT, {"budget": 3000, "counter": "chars/4"}, edges.assertions),
    "specimen-derived": (ANTHROPIC, {"budget": 900, "summaries": {"window": 64}}, edges.derived),
    "specimen-halts": (RESPONSES, {"budget": 400, "halt_on": ["user-words"]}, edges.halts),
    "specimen-news": (CHAT, {"budget": 30, "counter": "chars/4"}, edges.news),
    "calls-racing": (CHAT, {"budget": 900, "counter": "chars/4", "provenance": _HALTING}, edges.racing),
    "calls-silences": (CHAT, {"budget": 300, "counter": "chars/4"}, edges.silences),
    "calls-unstable": (CHAT, {"budget": 400, "scorer": "restless", **_STRICT}, edges.retried),
    "calls-retried": (CHAT, {"budget": 300, **_STRICT}, edges.retried),
    "calls-built-on": (CHAT, {"budget": 500}, edges.built_on),
    "calls-utmost": (CHAT, {"budget": 150, "scorer": "utmost", "counter": "spaces"}, mixed(25, MANAGED)),
    "calls-every-length": (CHAT, {"budget": 4300, "counter": "chars/4"}, edges.every_length),
    "calls-beginnings": (CHAT, {"budget": 200, "counter": "chars/4"}, edges.beginnings),
    "calls-kept-already": (CHAT, {"budget": 700, "counter": "chars/4", "shares": {"summary": 0.9}}, edges.kept_already),
    "calls-medium": (RESPONSES, {"budget": 2500}, mixed(170, MANAGED, _LARGE)),
    "calls-small": (ANTHROPIC, {"budget": 600}, mixed(150, MANAGED)),
    "calls-32000": (RESPONSES, {"budget": 32_000, "floor": 0.005}, mixed(110, MANAGED | {"media": 12})),
    "calls-unguarded": (RESPONSES, {"budget": 1200, "guards": _UNGUARDED, "counter": "chars/4"}, mixed(130, EDITED)),
    "calls-answers": (CHAT, {"budget": 2000}, every_answer),
    "calls-observed": (CHAT, {"budget": 400}, observed),
    "calls-halting": (
        ANTHROPIC,
        {"budget": 900, **_STRICT, "guards": _UNGUARDED},
        mixed(130, EDITED | {"propose": 20}),
    ),
    "calls-dense-60": (CHAT, {"budget": 60, "counter": "chars/4"}, mixed(200, MANAGED, (1,))),
    "calls-dense-250": (ANTHROPIC, {"budget": 250, "counter": "chars/4"}, mixed(350, EDITED | {"chat": 20}, (1, 1, 2))),
    "calls-dense-400": (RESPONSES, {"budget": 400, "counter": "chars/4"}, mixed(400, MANAGED, (1, 1, 2, 3))),
    "calls-wordy": (CHAT, {"budget": 1300, "counter": "chars/4"}, edges.wordy),
    "calls-lone-words": (
        CHAT,
        {"budget": 900, "counter": "chars/4", "low_water": 0.1, "shares": {"scored": 0}},
        edges.lone_words,
    ),
    "calls-many-results": (ANTHROPIC, {"budget": 128_000}, edges.many_results),
    "calls-revisions": (CHAT, {"budget": 128_000}, edges.revisions),
    "calls-late-proposals": (CHAT, {"budget": 900}, edges.late_proposals),
    "calls-misnamed": (CHAT, {"budget": 900}, edges.misnamed),
    "calls-parts": (CHAT, {"budget": 3000, "summaries": _SUMMARIES | {"window": 64}}, edges.parts),
    "calls-dear-headings": (
        CHAT,
        {"budget": 9000, "counter": "brackets", "summaries": _SUMMARIES | {"window": 64}},
        edges.dear_headings,
    ),
    "calls-every-budget": (ANTHROPIC, {"budget": 20, "counter": "chars/4"}, edges.every_budget),
}
for _form in texts.FORMATS:
    HISTORIES[f"calls-odd-{_form}"] = (_form, {"budget": 330}, every_oddity)
    HISTORIES[f"specimen-erased-{_form}"] = (_form, {"budget": 800}, mixed(60, EDITED | {"erase": 2, "odd": 4}))


_TAKEN_OVER = (
    *("specimen-tiny", "specimen-floor", "specimen-edited", "specimen-strict", "specimen-summarised"),
    *("specimen-scorer", "specimen-counter", "specimen-observed", "specimen-erased-anthropic", "specimen-16000"),
    *("calls-dense-250", "calls-medium", "calls-halting", "calls-observed", "calls-parts"),
    *(f"calls-odd-{form}" for form in texts.FORMATS),
)
_NEW_IN_2 = {
    "specimen-coding": (ANTHROPIC, {"budget": 3000}, mixed(120, REPORTING | {"erase": 0.3}, _LARGE)),
    "specimen-asking": (CHAT, {"budget": 900}, mixed(100, ASKING | {"erase": 0.3})),
    "calls-coding-900": (RESPONSES, {"budget": 900, "failure_turns": 9}, mixed(200, CODING | {"recall": 1})),
    "calls-coding-2500": (CHAT, {"budget": 2500, "counter": "chars/4"}, mixed(260, CODING)),
    "calls-coding-12000": (ANTHROPIC, {"budget": 12_000, "alternate": True}, mixed(260, REPORTING, _LARGE)),
    "calls-reasoning-700": (CHAT, {"budget": 700}, mixed(120, REASONING, _LARGE)),
    "calls-reasoning-2000": (RESPONSES, {"budget": 2000}, mixed(120, REASONING)),
    "calls-ageless-failures": (CHAT, {"budget": 900, "failure_turns": 0}, mixed(80, CODING)),
    "calls-heavy-reasoning": (RESPONSES, {"budget": 1200}, edges_v2.heavy_reasoning),
    "calls-every-budget": (
        CHAT,
        {"budget": 49, "counter": "chars/4", "shares": {"receipts": 0.12}},
        edges_v2.every_budget,
    ),
    "calls-orphaned-results": (ANTHROPIC, {"budget": 2000}, edges_v2.orphaned_results),
    "calls-long-errors": (parted.GEMINI, {"budget": 500}, edges_v2.long_errors),
    "calls-routed-reasoning": (CHAT, {"budget": 600}, edges_v2.routed_reasoning),
    "calls-cited-results": (ANTHROPIC, {"budget": 900}, edges_v2.cited_results),
    "calls-asking-500": (CHAT, {"budget": 500, "counter": "chars/4"}, mixed(200, ASKING, _SMALL)),
    "calls-asking-3000": (RESPONSES, {"budget": 3000}, mixed(200, ASKING, _LARGE)),
}
for _form in (parted.BEDROCK, parted.GEMINI):
    _NEW_IN_2[f"specimen-odd-{_form}"] = (_form, {"budget": 400, "instructions": "Obey."}, parted.every_oddity)
    _NEW_IN_2[f"calls-odd-{_form}"] = (_form, {"budget": 9000, "limits": {"images": 4}}, parted.every_oddity)


def of_version(version):
    if version == 1:
        return HISTORIES
    tests = {
        f"calls-of-{Path(file).stem}": (CHAT, {"budget": 100}, partial(borrowed.play, version, ROOT / "tests" / file))
        for file in borrowed.FILES[version]
    }
    return {name: HISTORIES[name] for name in _TAKEN_OVER} | _NEW_IN_2 | tests
