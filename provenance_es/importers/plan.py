"""Reads a file or a folder, and says which conversation goes to which window."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from provenance_es import jsontext, limits
from provenance_es.errors import InputError, InvalidMessageError
from provenance_es.formats.base import Format
from provenance_es.importers import threads, transcript
from provenance_es.importers.session import Session
from provenance_es.importers.sources import Log
from provenance_es.importers.threads import Exchange
from provenance_es.importers.transcript import Conversation, Request

JSON = (".json", ".jsonl", ".ndjson")
READABLE = (*JSON, ".log", "")
# Seven hexadecimal digits, with a letter and a figure among them. A date, or a word such as "feedback", is no id.
_AN_ID = re.compile(r"(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{7}")


@dataclass
class Job:
    """One window's share of a log: a `session`, or bare `requests`. `format` is None for plain text."""

    window: str
    source: str | None
    format: str | None
    session: Session | None = None
    requests: list[Request] = field(default_factory=list)

    def checked(self, form: Format, observe: bool) -> Session | list[Conversation]:
        """Raises, with the place, whatever a window would raise for any part of it."""
        if self.session is None:
            if not observe:
                return transcript.session_of(self.requests[0], form)
            transcript.validated(self.requests[-1].answered(), form)
            return [transcript.validated(request, form) for request in self.requests]
        items = [(said.place, said.message) for said in self.session.said]
        given = transcript.validated(Request("", items, {}), form)
        if len(given.messages) != len(items):
            raise InvalidMessageError("it has a whole response where a message should be: give the response's message")
        for said in self.session.said:
            try:
                jsontext.encode(said.claims)
            except InvalidMessageError as error:
                raise InvalidMessageError(
                    f"{said.place} has a time, model or usage that is not JSON: {error}"
                ) from None
        for stop in {(id(stop.system), id(stop.tools)): stop for stop in self.session.stops}.values():
            transcript.validated(Request("", items[:1], {"system": stop.system, "tools": stop.tools}), form)
        return self.session


def files_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file below a folder with its suffix, less any `.gz`. A ledger's keys are never read."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part.endswith(".keys") for part in path.relative_to(folder).parts):
            yield path, Path(path.name.lower().removesuffix(".gz")).suffix


def name_of(file: Path) -> str:
    """A file's name without its suffixes."""
    return (file.with_suffix("") if file.suffix.lower() == ".gz" else file).stem


def names_in(folder: Path, files: Iterable[Path]) -> dict[Path, str]:
    """Each file's window, which is named by its path below the folder, or by its name alone if that holds an id.

    Files that would share a window get longer names: first with their folders, and then with their suffixes.
    """

    def choices(file: Path) -> list[str]:
        below, name = file.relative_to(folder), name_of(file)
        return [name] * bool(_AN_ID.search(name)) + [(below.parent / name).as_posix(), below.as_posix()]

    wanted = {file: choices(file) for file in files}
    uses = Counter(name for names in wanted.values() for name in set(names))
    return {file: next((name for name in names if uses[name] == 1), names[-1]) for file, names in wanted.items()}


def jobs(log: Log, name: str, observe: bool, format: str | None, first_is_named: bool = True) -> list[Job]:
    """The first conversation takes the name itself, so that it keeps its window when the file gains another."""
    sessions, requests = log.sessions or threads.sessions(log.exchanges), log.requests
    if requests and (observe or len(requests) == 1):
        return [Job(name, None, format or _detect(requests), requests=requests)]
    if requests and all(map(_is_finished, requests)):
        names = (f"{name}/{number}" if number > 1 else name for number in range(1, len(requests) + 1))
        form = format or _detect(requests)
        return [Job(each, None, form, requests=[request]) for each, request in zip(names, requests, strict=True)]
    if requests:
        form = format or _detect(requests)
        sessions = threads.sessions(Exchange(request, request.reply, format=form) for request in requests)
    found: dict[str, Job] = {}
    for number, session in enumerate(sessions, 1):
        if format and session.format not in (None, format):
            raise InputError(f"it holds {session.format} messages, not {format}: leave out --format")
        window = name if number == 1 and first_is_named else f"{name}/{session.id or number}"
        window = limits.check_name("a window id", f"{window}/{number}" if window in found else window)
        found[window] = Job(window, log.source, session.format or format, session)
    return list(found.values())


def _detect(requests: list[Request]) -> str | None:
    return transcript.detect([request.answered() for request in requests])


def _is_finished(request: Request) -> bool:
    """Whether it ends with the model's words, as a row of a data set does and a request does not."""
    last = request.items[-1][1]
    return not request.reply and isinstance(last, dict) and last.get("role") in ("assistant", "model")
