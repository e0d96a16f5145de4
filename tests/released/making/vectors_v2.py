"""Inputs for the pure functions that version 2 added or changed."""

import itertools
import re
import struct
import zlib
from pathlib import Path

import provenance_es
from tests.released.making.vectors import BLOCKS, ERRORS, ending_at, phrases

_FRAMES = ("{}", "{} ledger", "{} the ledger.", "Please {} ledger 7", "{} fix the ledger", "Fix {} ledger 7")
_FRAMES += ("Fix {} ledger", "No, {} ledger", "No, i {}", "No, {} not", "{} is it that we must never ledger?")


def _framed(words, frames=_FRAMES):
    return [frame.replace("{}", word) for word in words for frame in frames]


def _counted():
    """Every pair of ASCII bytes has a price of its own, and 32 of them make a whole token."""
    ascii_only = BLOCKS[0][:128]
    yield from ("".join(first + second for second in ascii_only) * 32 for first in ascii_only)
    yield from ("".join(block[start : start + 16]) * 2 for block in BLOCKS for start in range(0, len(block), 16))


def _injected(words):
    yield from _framed(words, ("{}", "{} x", "<{}>a</{}>b", "<a-{}_b c>a</a-{}_b>"))
    yield from ("[Request interrupted by user]", "[Request interrupted by user for a]", "[File: a]", "a <tick>b</tick>")
    yield from ("Tool result: a", "Tool output: a", "Tool response: a", "This is the Gemini CLI.", "<tick>a")
    yield from ("Base directory for this skill: a\nb", "# AGENTS.md instructions a\nb", "a\n <tick>b</tick> c")
    yield from ("<system>\n<pyai:context a>b", "<system><pyai:context_diff a", "<system><pyai:context>")
    yield from ("Caveat: The messages below were generated", "Stop hook feedback: a", "This session is being continued")
    yield from ("Another language model started to solve", "Here is a summary of the conversation to date")
    yield from ("<tick>a</tick>" * count + "b" for count in (63, 64, 65))
    yield from (f"<tick {'a' * length}>a</tick>b" for length in (199, 200, 201))


def _spoken(words, said):
    yield from _framed(words)
    for length in (39, 40, 41, 69, 70, 71, 139, 140, 141, 999, 1000, 1001):
        for start, end in itertools.product(("Okay", "No, i"), ("actually", "dead end", "never")):
            yield f"{start} {ending_at(length - len(start) - 1, end)}"
    yield from (f"I{have} {ever} used it" for have in ("'ve", " have", " has", " had") for ever in ("never", "always"))
    yield from ("```never do it``` ledger", *said[::9])


def _calls(words):
    for word in words:
        yield from ((name, {}) for name in (word, f"{word}_get", f"x__{word}"))
        yield from (("bash", {"command": each}) for each in _framed([word], ("{}", "git {}", "x y {}", "make {}")))
        yield from (("bash", {"command": each}) for each in (f"{word} test", f"sed {word} a.py", f"find {word}"))
        yield from ((name, {word: "src/a.py"}) for name in ("read", "bash"))
    yield from (("read", {"path": "a" * length}) for length in (3, 4, 399, 400))
    yield from (("bash", {"cmd": ["sh", flag, "ls a.py"]}) for flag in ("-c", "-lc", "-x"))
    yield from (("apply", {"patch": f"*** {verb} File: a.py\n+++ b.py"}) for verb in ("Update", "Add", "Delete"))
    yield "bash", {"command": "cat " + " ".join(f"f{n}.py" for n in range(20)) + " 2>/dev/null 2>&1 '>'"}


def _failures(words):
    told = ("no match found", "no results were found", "no file was found", "no matches", "exited with code 1")
    for text in (*ERRORS, *told, *(f"{word} no matches" for word in words), "exit code 2", "Error: exit status 1"):
        yield from ((name, flagged, text) for name in ("grep", "glob", "read", "send") for flagged in (False, True))


def _files():
    for frame in range(0xBF, 0xD2):
        yield b"\xff\xd8\xff\xe0\0\4ab\xff\xff" + bytes([frame]) + struct.pack(">HBHH", 17, 8, 300, 700) + bytes(20)
    tail = bytes(range(131, 250))
    starts = (b"\x89PNG12345678IHDR", b"GIF89a", b"fLaC", b"RIFF1234WAVEfmt ", b"1234ftypmvhd\0", b"1234ftypmvhd\1")
    yield from (start + tail for start in (*starts, *(b"RIFF1234WEBPVP8" + kind for kind in (b"X", b"L", b" "))))
    yield from (b"OggS\0\0" + tail[:7] + bytes(15) + codec + tail for codec in (b"OpusHead", b"\1vorbis"))
    yield from (b"RIFF1234WEBPVP8" + kind + b"\xff" * 20 for kind in (b"X", b"L", b" "))
    for samples in (2**63 - 1, 2**63):
        yield b"OggS\0\0" + struct.pack("<Q", samples) + bytes(14) + b"OpusHead"
    yield b"RIFF1234WAVEfmt " + bytes(12) + struct.pack("<I", 2) + bytes(99)
    for version, rate in itertools.product((0, 2, 3), range(16)):
        frame = struct.pack(">I", 0xFFE20000 | version << 19 | rate << 12 | rate % 4 << 10)
        yield from (frame + bytes(400_000), b"ID3\0\0\0\0\0\1\2" + bytes(130) + frame + b"Xing\0\0\0\1\0\7\0\0")
    packed = b"/ObjStm stream\r\n" + zlib.compress(b"/Type/Page " * 3) + b"endstream"
    yield from (b"/Type /Page /Type /Pages " + packed * 2, b"/ObjStm stream\nxx endstream" + packed)
    yield from (b"/Type/Page " * count for count in (9_999, 10_001))


def _packed(data):
    return zlib.compress(data).hex()


def _claims(words):
    subjects = (
        "alpha",
        "alpha bravo",
        "alpha bravo delta gamma kappa omega",
        "alpha bravo delta gamma kappa omega zulu",
    )
    for claim, source, decision in itertools.product(subjects, subjects, (False, True)):
        yield from ((claim, f"Aside. So {source} it is.", quote, decision) for quote in ("", "it is", source[-5:]))
    for word, gap in itertools.product(words, (0, 3, 4)):
        yield "alpha bravo", f"{word} {'x ' * gap}alpha bravo", "", True
        yield from ((f"{word} alpha", f"{word} {other}", "", True) for other in ("zulu", "alpha"))
        yield f"{word} alpha", f"{word} zulu", "", False


def _constants():
    """The named numbers and tables of numbers in version 2's folders, but for the sizes of caches."""
    root = Path(provenance_es.__file__).parent
    for path in sorted(root.glob("**/v2/*.py")):
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        for line in re.findall(r"^([A-Z_][A-Z0-9_, ]*) = (?:[(\s]|#.*\n)*[0-9]", path.read_text("utf-8"), re.MULTILINE):
            yield from ([f"{module}:{name}"] for name in line.split(", ") if "CACHE" not in name or "POINTS" in name)


def inputs(functions, earlier):
    """`earlier` are the inputs of version 1's functions."""

    def words(name):
        found = phrases(functions[name])
        return sorted({*found, *(word for phrase in found for word in re.findall(r"[\w-]+", phrase))})

    speech, claims = words("lifts"), words("bears_on")
    spoken = list(_spoken(sorted({*speech, *words("standing_of")}), [text for (text,) in earlier["user_cues"]]))
    searched = [text for (text,) in earlier["terms"] if len(text) < 5000]
    searched += [f"{'ab12' * 20}"[:length] for length in range(5, 70)] + ["study", "studies", "fizz", "buzzes", "fly"]
    searched += ["a/b/c.py", "a/b.abcde", "a/b.abcdef", "ab_cd", "ab_cde", "abcdE", "abcdeF", "a\\nb_cdef", "x_y" * 22]
    lengths = [ending_at(length, end) for length in (139, 140, 141, 999, 1000, 1001) for end in ("anymore", "no luck")]
    single = {
        "estimate": [*(text for (text,) in earlier["estimate"]), *_counted()],
        "terms": searched,
        "names": searched,
        "rule_terms": [
            *(ending_at(length, "end") for length in (199, 200, 201)),
            *(t for (t,) in earlier["rule_sentences"]),
        ],
        **dict.fromkeys(("persons_part", "loaded_topic"), tuple(_injected(speech))),
        "standing_of": spoken,
        **dict.fromkeys(("lifts", "is_question", "outcome"), (*speech, *spoken[::12], *lengths)),
        "opening": [ending_at(length, "end.") + " More." for length in range(6, 110)] + ["Yes. Do. It.", "x" * 120],
        "states_a_decision": _framed(claims, ("{}", "{} a b decided", "{} a b c agreed", "not {}")),
        "messages_named": _framed(
            ("message", "msg", "msgs", "Messages"), ("{} 1", "{}#2, 3 and 4 & 5, and 6", "{} 1234567890")
        ),
        **dict.fromkeys(("pixels", "seconds", "pages"), tuple(map(_packed, _files()))),
    }
    return {name: [[each] for each in cases] for name, cases in single.items()} | {
        "constant": list(_constants()),
        "bears_on": list(_claims(claims)),
        "read_call": list(_calls(words("place"))),
        "has_failed": list(_failures(words("place"))),
        "place": [[each] for each in ("a", "a/b", "./a", "a\\b\\c", "a/./b")],
        **{name: earlier[name] for name in ("stored_policy", "event_default")},
    }
