"""Tells which program wrote a file, and hands it to that program's reader."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from provenance_es.errors import InputError
from provenance_es.importers import (
    atif,
    bedrock,
    claude_code,
    codex,
    gemini_cli,
    langchain,
    langfuse,
    otel,
    pydantic_ai,
    transcript,
)
from provenance_es.importers.files import ForeignFileError, Values
from provenance_es.importers.session import Records, Session, Skipped
from provenance_es.importers.threads import Exchange
from provenance_es.importers.transcript import Request

# Each has a `NAME`, `recognises(record)` and `read(records, skipped)`. The first give sessions, the others exchanges.
OF_CONVERSATIONS = (claude_code, codex, gemini_cli, atif, pydantic_ai, langchain)
OF_CALLS = (langfuse, otel, bedrock)
TAKEN = "ingest takes a list of messages, a request body or a log of requests, and the logs of " + ", ".join(
    source.NAME for source in (*OF_CONVERSATIONS, *OF_CALLS)
)
# A log may open with records of a kind that is not known yet.
_TRIED = 200
_OF_MESSAGES = ("user", "assistant", "gemini", "response_item", "compacted", "generation", "request", "response")
_FOREIGN = {
    ("mapping", "current_node"): "an export from ChatGPT",
    ("chat_messages", "uuid"): "an export from claude.ai",
    ("conversations",): "a ShareGPT data set",
    ("run_type", "inputs"): "a LangSmith run",
    ("log",): "an HTTP archive",
    ("nbformat",): "a Jupyter notebook",
    ("display", "project"): "Claude Code's history of prompts, whose sessions are in the folder 'projects'",
    ("session_id", "ts", "text"): "Codex's history of prompts, whose sessions are in the folder 'sessions'",
    ("sessionId", "messageId", "message"): "Gemini CLI's history of prompts, whose sessions are in the folder 'chats'",
    ("budget",): "a policy, which goes after --policy",
}


@dataclass
class Log:
    """What a file holds: `sessions`, or `exchanges`, or the bare `requests` of no known program."""

    source: str | None = None
    sessions: list[Session] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)


def read(values: Values) -> Log:
    records, log = _unlisted(values.records), Log()
    for _, record in records[:_TRIED]:
        first = record[0] if isinstance(record, list) and record else record
        for source in (*OF_CONVERSATIONS, *OF_CALLS) if isinstance(first, dict) else ():
            if source.recognises(first):
                log.source, log.skipped["unfinished last line"] = source.NAME, bool(values.cut)
                reader: Callable[[Records, Skipped], list[Any]] = source.read
                if source in OF_CALLS:
                    log.exchanges = reader(records, log.skipped)
                else:
                    log.sessions = [session for session in reader(records, log.skipped) if session.said]
                _require_no_misspelling(log)
                return log
        if transcript.is_plain(first):
            break
    if values.cut:
        raise values.cut
    if records and not _is_plain(records[0][1]):
        raise ForeignFileError(_described(records[0][1]))
    log.requests = transcript.requests_in(values.records, log.skipped)
    return log


def _require_no_misspelling(log: Log) -> None:
    """An unknown kind of record is skipped, but one like 'User ' is a message that would be lost."""
    for kind in +log.skipped:
        meant = unicodedata.normalize("NFKC", kind).strip(" \t.").lower()
        if meant in _OF_MESSAGES and meant != kind.replace("GENERATION", "generation"):
            raise InputError(f"a record has the type {kind!r}, which {log.source} spells otherwise: correct it")


def _unlisted(records: Records) -> Records:
    if len(records) == 1 and isinstance(listed := records[0][1], list):
        return [(f"item {number}", value) for number, value in enumerate(listed)]
    return records


def _is_plain(value: Any) -> bool:
    return transcript.is_plain(value) and _foreign(value) is None


def _foreign(value: Any) -> str | None:
    fields = value.keys() if isinstance(value, dict) and value.keys().isdisjoint(("role", "messages")) else set()
    return next((name for keys, name in _FOREIGN.items() if fields >= set(keys)), None)


def _described(value: Any) -> str:
    if name := _foreign(value):
        return f"it seems to be {name}"
    if not isinstance(value, dict) or not value:
        return f"it holds {'text' if isinstance(value, str) else 'an empty object' if value == {} else 'a bare value'}"
    keys = ", ".join(repr(key[:40]) for key in list(value)[:12]) + " and more" * (len(value) > 12)
    return f"it is of no known kind: its first object has the keys {keys}"


def refusal(error: InputError) -> str:
    return f"{error}. {TAKEN}" if isinstance(error, ForeignFileError) else str(error)
