"""What a tool call is for, what it touches, and whether its result is a failure."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from provenance_es import jsontext
from provenance_es.domain.policy import ToolRoles
from provenance_es.evidence.v1.cues import is_error
from provenance_es.evidence.v1.terms import folded
from provenance_es.formats.base import Block

Purpose = Literal["state", "task", "instructions", "asks", "effects", "reads", "shell"]
# The names in Claude Code, Codex, Gemini CLI, OpenCode and LangChain's agents, in lower case and without separators.
_USUAL: dict[bytes, Purpose] = {
    **dict.fromkeys(b"todowrite writetodos updatetodos updatetodolist updateplan exitplanmode".split(), "state"),
    **dict.fromkeys(b"taskcreate taskupdate".split(), "task"),
    **dict.fromkeys(b"skill loadskill activateskill useskill readskill".split(), "instructions"),
    **dict.fromkeys(
        b"askuser askuserquestion askhuman askfollowupquestion requestuserinput question human".split(), "asks"
    ),
    **dict.fromkeys(b"bash shell sh shellcommand localshell runshellcommand execcommand exec execute".split(), "shell"),
    **dict.fromkeys(b"terminal runcommand executecommand executebash runterminalcmd".split(), "shell"),
    **dict.fromkeys(
        b"todoread webfetch websearch codesearch task agent taskoutput bashoutput enterplanmode".split(), "reads"
    ),
}
# A tool with one of these words in its name changes nothing, unless it has one of the next. Any other may.
_READING = frozenset(
    b"read get list ls search find grep glob fetch view show lookup look query check describe count calculate think "
    b"inspect status test tests recall outline screenshot lsp retrieve browse cat".split()
)
_CHANGING = frozenset(b"write edit create update delete remove set send add replace insert post put".split())
_HARMLESS = frozenset(
    b"ls cat head tail grep rg ag egrep find fd wc echo printf pwd cd which type diff tree stat file du sort uniq cut "
    b"tr jq nl awk sed test [ true sleep date env pytest mypy tsc".split()
) | {b"git grep"}
# A program with one of these as its command, as in `git log` or `gh pr view`, only looks.
_LOOKING = frozenset(
    b"status diff log logs show blame ls-files ls-tree rev-parse cat-file view list checks describe version --version "
    b"--help".split()
)
_CHECKING = re.compile(
    rb"(?:go|cargo|npm|pnpm|yarn|make|mise|mvn|python3?)(?: run| -m)? (?:py)?(?:test|vet|lint|build|check)"
)
_SEARCHING = frozenset(b"grep rg ag egrep find fd which diff test [ pgrep".split()) | {b"git grep"}
_COMMANDS = re.compile(rb"[;&|\n]+")
_QUOTED = re.compile(rb"""'[^']*'|"[^"]*"|[0-9]?>&[0-9]|[0-9&]?> ?/dev/null""")
_WRITES = re.compile(rb">| -i\b| -delete\b| -exec\b")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PATH_KEY = re.compile(r"path|file|(?:\A|_)id\Z|[a-z]Id\Z", re.ASCII | re.IGNORECASE)
_PATH = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.[A-Za-z][A-Za-z0-9]{0,7}(?![\w/(])", re.ASCII)
_PATCHED = re.compile(r"^(?:\*\*\* (?:Update|Add|Delete) File:|\+\+\+) (.{1,400})$", re.MULTILINE)
_STATUS_ONE = re.compile(
    r"(?:exit|return)[ _]?(?:code|status)[\"']?[ :=>]{1,3}1\b|exited with code 1\b", re.ASCII | re.IGNORECASE
)
_NOTHING_FOUND = re.compile(r"no (?:match|result|file)[a-z]* (?:were |was )?found|no matches", re.ASCII | re.IGNORECASE)
_TROUBLE = re.compile(
    r"no such file|denied|not found|invalid|usage:|unrecognized|regex|syntax", re.ASCII | re.IGNORECASE
)
_TASK_NUMBER = re.compile(r"#([0-9]{1,9})")
_MOST_PATHS = 16
_LONGEST_COMMAND = 20_000


class Call(NamedTuple):
    """`arguments` is None if they are no JSON object. `places` are the paths and ids that it names, as by `place`."""

    name: str
    purpose: Purpose
    arguments: dict[str, Any] | None
    places: list[tuple[str, str]]
    searches: bool
    # The files that it names, if working on those is all that it does.
    files: list[str]


def arguments_of(text: str) -> dict[str, Any] | None:
    """None if they are no JSON object, or hold NaN or an infinity, which could not be written again."""
    try:
        arguments: dict[str, Any] = jsontext.arguments(text)
        jsontext.dumps([value for value in arguments.values() if not isinstance(value, str)])
    except ValueError:
        return None
    return arguments


def read_call(block: Block, roles: ToolRoles) -> Call:
    arguments = arguments_of(block.text)
    words = folded(_HUMP.sub(" ", block.name.rpartition("__")[2]).replace("_", " ")).split()
    purpose, command = _purpose(block.name, words, roles), _command(arguments, block.text)
    searches = purpose == "reads"
    targets = [
        v for k, v in (arguments or {}).items() if isinstance(v, str) and 3 < len(v) < 400 and _PATH_KEY.search(k)
    ]
    is_shell = purpose == "shell"
    if is_shell:
        programs, writes = _programs(command)
        purpose = "effects" if writes or not _HARMLESS.issuperset(programs) else "reads"
        searches = not _SEARCHING.isdisjoint(programs[-1:])
        targets += _PATH.findall(command)
    elif purpose == "effects" and not targets:
        targets = _PATCHED.findall(command)
    return Call(
        block.name,
        purpose,
        arguments,
        list(map(place, targets[:_MOST_PATHS])),
        searches,
        [] if is_shell else [each for each in targets if _PATH.fullmatch(each[-200:])],
    )


def _purpose(name: str, words: list[bytes], roles: ToolRoles) -> Purpose:
    named: tuple[Purpose, ...] = ("state", "instructions", "asks", "effects", "reads")
    for purpose in named:
        if name in getattr(roles, purpose):
            return purpose
    if usual := _USUAL.get(b"".join(words)):
        return usual
    return "effects" if _READING.isdisjoint(words) or words[0] in _CHANGING else "reads"


def _command(arguments: dict[str, Any] | None, text: str) -> str:
    if arguments is not None:
        given = next(
            (arguments[key] for key in ("command", "cmd", "input", "patch", "patchText") if key in arguments), ""
        )
        if isinstance(given, list) and given:
            given = (
                given[-1]
                if given[1:2] in (["-c"], ["-lc"])
                else " ".join(each for each in given if isinstance(each, str))
            )
        text = given if isinstance(given, str) else ""
    return text[:_LONGEST_COMMAND]


def _programs(command: str) -> tuple[list[bytes], bool]:
    """The programs that a command line runs, less those that only build or test; and whether it writes to a file."""
    line, programs = _QUOTED.sub(b"", jsontext.utf8(command)), []
    for words in (each.split() for each in _COMMANDS.split(line)):
        if words and not _CHECKING.match(b" ".join(words[:4])) and _LOOKING.isdisjoint(words[1:3]):
            programs.append(b" ".join(words[: 2 if words[0] == b"git" else 1]))
    return programs, bool(_WRITES.search(line)) and (b">" in line or b"sed" in programs or b"find" in programs)


def has_failed(call: Call | None, flagged: bool, texts: Sequence[str]) -> bool:
    """A search that found nothing is no failure, although such programs exit with 1."""
    if not (flagged or any(map(is_error, texts))):
        return False
    text = "\n".join(texts)[:2000]
    if call is None or not call.searches or _TROUBLE.search(text):
        return True
    only_a_status = _STATUS_ONE.search(text) and not is_error(_STATUS_ONE.sub("", text).replace("Error:", "", 1))
    return not (_NOTHING_FOUND.search(text) or (only_a_status and call.purpose == "reads" and _runs_a_search(call)))


def _runs_a_search(call: Call) -> bool:
    return bool(_command(call.arguments, "")) or not {b"grep", b"search", b"find", b"glob", b"rg"}.isdisjoint(
        folded(call.name.replace("_", " ")).split()
    )


class Topic(NamedTuple):
    """What a piece of working state is about, whether it stands, and whether it ends the earlier ones on that."""

    name: str
    stands: bool = True
    ends: bool = True


def topic(call: Call, result: str) -> Topic | None:
    arguments = call.arguments or {}
    if call.purpose == "state":
        return Topic(call.name)
    if call.purpose == "instructions":
        return Topic(f"{call.name} {jsontext.canonical(arguments)}")
    if call.purpose != "task":
        return None
    # A list that is built item by item: an item stands, with its updates, until it is done.
    made = _TASK_NUMBER.search(result[:200])
    done = arguments.get("status") in ("completed", "deleted")
    item = arguments.get("taskId") or (made[1] if made else call.arguments)
    return Topic(f"task {item if isinstance(item, str) else jsontext.dumps(item)}", not done, done)


def place(target: str) -> tuple[str, str]:
    """A path's last folder, if it names one, and its file: agents write one path now in full and now in part."""
    *_, folder, file = [part for part in ("", "", *target.replace("\\", "/").split("/")) if part != "."]
    return folder, file
