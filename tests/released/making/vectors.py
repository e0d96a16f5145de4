"""Inputs for the pure functions: one for every cue phrase, class of byte and constant."""

import ast
import base64
import inspect
import itertools
import json
import random
import re
from contextlib import suppress

from provenance_es import InvalidPolicyError, Policy
from provenance_es.domain import events
from tests.released.making.texts import Prose

LONGEST = 200_000
AROUND_LONGEST = (LONGEST - 1, LONGEST, LONGEST + 1)
BLOCKS = [[*map(chr, range(start, start + 256))] for start in (*range(0, 0x10000, 256), 0x1F400, 0x1F600, 0x20000)]
BLOCKS += [[chr(0x40000), chr(0x80000), chr(0xC0000), chr(0x10FFFF)]]
ERRORS = (
    *("tool_use_error", "<tool_use_error>no", "Error: x", "error : x", "ValueError: x", "os.Error(2)"),
    *("my_exception: x", '{"error": "x"}', "{'error': 'x'}", '["error": 1', '{"error": null}', '{"error":false}'),
    *('{"error": ""}', '{"error": 0}', '{"error": []}', '{"error": 1}', "errors: 2", "error", "the error: x"),
    *("  \n error: x", "fatal: x", "fatal x", "Failed to open", "failedover", "it failed", "An error occurred"),
    *("error executing x", "error invoking x", "error calling x", "error while x", "error during x"),
    *("x exit code 1", "x exit code 0", "x exit_status=9", "x returncode: -2", 'x "return_code": 3'),
    *("x 'exit code'=>2", "x exit code    2", "x exit code   2", "x exitcode2"),
    *("x\nTraceback (most recent call last):", "x Traceback (most recent call last)", 'x "success": false'),
    *('x "ok":false', 'x "ok": true', 'x "ok":  false', 'x "status": "error"', 'x "status":"failed"'),
    *('x "status": "ok"', "sh: x: command not found", "command not found", "azError: x", "a1Error: x"),
    *("\xe9Error: x", "\u2003error: x", "x exit code 5"),
)


def phrases(function):
    """Every phrase and word in the strings of a function's module, so that no cue can be missed."""
    tree = ast.parse(inspect.getsource(inspect.getmodule(function)))
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    values = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings]
    texts = [each.decode() if isinstance(each, bytes) else each for each in values if isinstance(each, str | bytes)]
    found = {part.strip() for text in texts for part in (*re.split("[,;|]", text), *text.split())}
    return sorted(phrase for phrase in found if 0 < len(phrase) < 40)


def ending_at(length, end):
    return ("lorem " * (length // 6 + 1))[: length - len(end) - 1] + " " + end


def _counted(prose):
    classes = " \n\taAjZ7.é"
    yield from ("".join(block) * 7 for block in BLOCKS)
    yield from (character * 50 for character in BLOCKS[0])
    yield from ("".join(pair) * 50 for pair in itertools.product(classes, repeat=2))
    yield from (" " * length for length in range(60))
    yield from (" " * length + "?" for length in range(30))
    yield from (prose.anything() for _ in range(60))


def _searched(words, prose):
    yield from (" ".join(f"p{c}{c}q{n}" for n, c in enumerate(block)) for block in BLOCKS)
    yield from (f"{c}abc{c}de1{c}" for c in BLOCKS[0])
    yield from words
    for length, ending in itertools.product(range(10), ("", "ing", "ed", "es", "s", "e", "1", "é", "_x", "Xy")):
        yield "bcdfghjkl"[:length] + ending
    yield from ("a.b", "a.bc", "a.bcd", "a-bcd", "a-bc1", "-a.bc-", "ab12", "ab123", "123", "1234", "HTTPServer", "UP")
    yield from ("aZ90 zA09 AZaz0990 ZAza ZZZ_AAA", "日", "日本", "日本語", "x日本y", "2031-05-17")
    for length in (63, 64, 65, 66):
        yield from (("abc_" * 20)[: length - 3] + "Xyz", ("abc." * 20)[: length - 3] + "xyz")
    yield from ("abcde " * (length // 6) + "abcde"[: length % 6] for length in AROUND_LONGEST)
    yield from (" " * 99_997 + "bcdfghjklm"[:extra] + " " * 99_997 for extra in (6, 7, 8, 9))
    yield from (prose.anything() for _ in range(100))


def _said(cues, prose):
    for cue in cues:
        yield from (cue, f"{cue} ledger", f"Ledger {cue} ledger?", f"Must stop ledger {cue}.", f"thanks {cue}")
    for length in (*range(56, 140), *range(140, 1000, 7), *range(1020, 1030)):
        yield ending_at(length, "ledger")
    weak = ["avoid", "remember", "rule", "only", "stop", "instead", "prefer", "required", "standard", "guideline"]
    for count, strong in itertools.product(range(11), ("", "never", "never must", "i don't", "i don't, i must")):
        yield from (ending_at(length, " ".join([*weak[:count], strong])) for length in (150, 1100))
    for quote, length in itertools.product("'\"`", (0, 1, 2, 39, 40, 41)):
        yield from (f"Never use{before}{quote}{'x' * length}{quote}" for before in " aZz09A_")
    yield from ("Never say 'a b'", "Never say 'a\"", "ledger ledger thanks", "ledger thanks", "thanks ledger")
    yield from ("ok " * count for count in range(11))
    for end, space in itertools.product(".!?。！？\n;", ("", " ", "\t", "\r", "\n")):
        yield from (f"Ledger{end}{space}ledger?", f"Ledger{end}{space}", f"Never{end}{space}ledger. Avoid it")
    yield from (ending_at(length, "i will never") for length in AROUND_LONGEST)
    yield from (prose.anything() for _ in range(150))


def _results():
    yield from ERRORS
    for length, gap in itertools.product((599, 600, 601, 900), (287, 288, 289, 290, 291, 294)):
        yield ("." * gap + "exit code 1").ljust(length, ".")
        yield ("exit code 1" + "." * gap).rjust(length, ".")


def _excerpted(prose):
    for _ in range(150):
        yield prose.paragraph(prose.random.randrange(1, 9)), prose.random.randrange(1, 300), True
    for word in ("error", "EXCEPTION", "fail", "fatal", "denied", "not found", "panic", "fine"):
        for size, lead in itertools.product((40, 97, 230), (3, 90)):
            lines = f"{prose.words(30)}\n{'.' * lead}{word} {prose.words(lead // 3)}"
            yield from ((f"exit code 1\n{lines}{end}", size, False) for end in ("", f"\n{prose.words(40)}"))
    for size in range(1, 60):
        yield from (("Aa bb. Never cc. Dd ee ff. Avoid gg hh. Ii jj. Kk ll mm nn.", size, each) for each in (0, 1))


def _media():
    kinds = ("image", "image_url", "input_image", "computer_screenshot", "input_audio", "audio", "file", "document")
    for kind in kinds:
        yield from ({"type": kind, "source": {"detail": detail}} for detail in ("low", "high"))
    for kind, length in itertools.product(("audio", "file"), (399, 400, 401, 63_999, 64_000, 64_001, 128_000)):
        yield {"type": kind, "data": "data:x;base64," + "A" * length}
    for page in (b"/Type /Page ", b"/Type/Page>", b"/Type \n /Page/", b"/Type /Pages "):
        yield from ({"type": "file", "data": base64.b64encode(page * count).decode()} for count in (1, 2, 5))


def _summaries(words):
    def claim(**fields):
        return json.dumps({"text": "A fact.", **fields})

    yield from words
    yield from (f' {word.upper()}.:"…' for word in words)
    yield from (claim(decision=each) for each in (True, False, "true", "True", "TRUE", "yes", "no", 1, 2))
    cites = (3, 3.0, 3.5, True, "3", "message 3", "3, 5", "3-5", "3 - 5", "3  -5", "5-3", "3-3", "s12", "as12", "0s1")
    yield from (claim(cites=each) for each in (*cites, "1-199", "1-200", "1-201", "1-202", "s1234567890 zs1 9s9", "90"))
    yield from (claim(cites=[each, 7]) for each in ("1234567890", "1-1234567890", "s0", "s90", "0-9", None))
    for opening in (
        "Prose ",
        "[ ",
        "```json\n",
        "```az ",
        " <think>{}</think>",
        "\t\r\n<think>a\nb</think>",
        "<think>",
    ):
        yield from (opening + each for each in (claim(), claim(quote="q"), claim(cites=[]), claim(decision=0), "a"))
    yield from ("x <think>a</think>b", claim(quote=5), claim(quote="a  b"), '{"claims": [' + claim() + claim() + "]}")
    yield from ('{ "text" :\t"a\\n\\u00e9\\"\\\\\\/\\b\\f\\r\\t\\uAF09\\uaf90", "cites": [1', '{"text": "a\nb"}')
    yield from ('{\r\n\t"text"\r\n\t:\r\n "a", ', '{"text": "a\\x", ', '{{"text": "a"}', '{"text": "a"}{"text": "b"}')
    yield from (f"a{character}b" for character in (*BLOCKS[0][:40], *"\x84\x85\x86\u2027\u2028\u2029\u202a"))
    yield from ("{} " * count + claim() for count in (998, 999, 1000))
    yield from (ending_at(length, "end") for length in AROUND_LONGEST)


def _policies(version):
    """Each field at the ends of its range: a narrower range would lock a stored ledger out."""
    yield from ({"version": version, "budget": budget} for budget in (1, 8000.0, 10**9))
    base = {"version": version, "budget": 100}
    names = ("", "n", "n" * 200, "n" * 100_000, "anchor", "halt", "apply", "cued", "all")
    lists = (["n"] * 32, ["n" * 100_000], ["user-words", "load-bearing", "negative-result", "user-words"])
    values = (0, 1, 0.001, 0.999, 32, 64, 256, 3600, 10**4, 10**9, True, False, None, *names, *lists)
    values += ({"n": 0, "n" * 200: 10**4},)
    for name, default in json.loads(Policy(**base).canonical()).items():
        for key, value in itertools.product(default if isinstance(default, dict) else [None], values):
            with suppress(InvalidPolicyError):
                if Policy(**(fields := base | {name: {key: value} if key else value})).version == version:
                    yield fields


def _event_fields():
    for kind, model in vars(events).items():
        fields = model.model_fields if inspect.isclass(model) and issubclass(model, events.Value) else {}
        yield from ((kind, name) for name, field in fields.items() if not field.is_required())


def inputs(version, functions):
    """The arguments for each of version 1's functions, by its name. The policies are of `version`."""
    prose = Prose(random.Random("vectors"))
    cues = phrases(functions["user_cues"])
    said = list(_said(cues, prose))
    single = {
        "stored_policy": _policies(version),
        "estimate": _counted(prose),
        "quarter": ("é" * length for length in range(12)),
        "terms": _searched(phrases(functions["terms"]), prose),
        "user_cues": said,
        "assistant_traits": [*cues, *said[-153:]],
        "rule_sentences": [*(f"Avoid it. So {cue}. Never." for cue in cues), *said[-280:]],
        "is_error": _results(),
        "media_tokens": _media(),
        "tool_name": ["n" * 70, *("".join(BLOCKS[0][start : start + 32]) for start in range(0, 256, 32))],
        "read_claims": _summaries(phrases(functions["read_claims"])),
    }
    return {name: [[each] for each in cases] for name, cases in single.items()} | {
        "event_default": list(_event_fields()),
        "worth_keeping": list(_excerpted(prose)),
        "least_hits": list(itertools.product((0, 1, 76, 976, 977, 99_976), (0, 1, 2, 19, 20, 21, 50))),
    }
