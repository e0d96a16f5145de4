"""Claude Code's sessions: JSON Lines, where each line names the one before it and a reply has a line for each block."""

from dataclasses import dataclass, field
from typing import Any

from provenance_es.importers.session import Position, Records, Said, Session, Skipped, kind_of, reading, stated

NAME = "Claude Code"
_OWN_FLAGS = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly")
_WITHOUT_IDS = {"summary": "leafUuid", "file-history-snapshot": "snapshot", "queue-operation": "operation"}


def recognises(record: dict[str, Any]) -> bool:
    return {"uuid", "parentUuid", "type"} <= record.keys() or _WITHOUT_IDS.get(str(record.get("type"))) in record


@dataclass
class _Exchange:
    """A prompt, or a reply with its results. Lines fork freely within one: only a fork across them is a branch."""

    thread: "_Thread"
    end: Position
    said: Said | None = None


@dataclass
class _Thread:
    session: Session
    latest: _Exchange = field(init=False)
    # What the person typed while the agent worked: waiting, and handed over for the next call.
    queued: list[tuple[str, Any]] = field(default_factory=list)
    handed: list[tuple[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.latest = _Exchange(self, Position())

    def opens(self, said: Said | None) -> None:
        self.latest = _Exchange(self, self.session.at, said)


def read(records: Records, skipped: Skipped) -> list[Session]:
    log = _Log(skipped)
    for place, line in records:
        with reading(place, NAME):
            log.add(place, line)
    return [thread.session for _, thread in sorted(log.threads.items(), key=lambda item: item[0][0])]


class _Log:
    def __init__(self, skipped: Skipped) -> None:
        self.skipped = skipped
        # By whether it is a subagent's, and by its id.
        self.threads: dict[tuple[bool, str], _Thread] = {}
        self.exchanges: dict[str, _Exchange] = {}
        self.messages: dict[str, Said] = {}

    def add(self, place: str, line: dict[str, Any]) -> None:
        kind, uuid = line.get("type"), line.get("uuid")
        if kind == "queue-operation":
            self._queue(place, line)
        elif uuid in self.exchanges:
            self.skipped["repeated line"] += 1
        elif uuid is None and kind not in ("user", "assistant"):
            self.skipped[kind_of(kind)] += 1
        else:
            parent = self._parent(line)
            stored = self._store(place, line, parent)
            # Progress is reported late, under lines that are long past.
            self.exchanges[line["uuid"]] = parent.thread.latest if stored or kind == "progress" else parent
            if not stored:
                self.skipped[kind_of(kind, "API error" if kind == "assistant" else None)] += 1

    def _parent(self, line: dict[str, Any]) -> _Exchange:
        named, side = line.get("parentUuid") or line.get("logicalParentUuid"), bool(line.get("isSidechain"))
        agent = side and f"agent-{line.get('agentId') or line['uuid']}"
        parent = self.exchanges.get(named or "")
        if parent and side == parent.thread.session.id.startswith("agent-"):
            return parent
        thread = self._thread(side, agent or str(line.get("sessionId")))
        starts_over = named is None and line["type"] == "user"
        return _Exchange(thread, Position()) if starts_over else thread.latest

    def _thread(self, side: bool, name: str) -> _Thread:
        if (side, name) not in self.threads:
            self.threads[side, name] = _Thread(Session(name, "anthropic"))
        return self.threads[side, name]

    def _queue(self, place: str, line: dict[str, Any]) -> None:
        """A text that is removed from the queue goes to the model with the next call, and may get no line."""
        thread, operation = self._thread(False, str(line.get("sessionId"))), line.get("operation")
        if operation == "enqueue":
            thread.queued.append((place, line))
            return
        taken = [each for each in thread.queued if line.get("content") in (None, each[1].get("content"))][:1]
        thread.queued = [] if operation == "popAll" else [each for each in thread.queued if each not in taken]
        thread.handed += [each for each in taken if operation == "remove" and each[1].get("content")]

    def _store(self, place: str, line: dict[str, Any], parent: _Exchange) -> bool:
        thread, kind = parent.thread, line["type"]
        if line.get("subtype") == "compact_boundary":
            thread.session.compact(self._preserved(thread.session, line.get("compactMetadata") or {}))
            thread.opens(None)
        elif kind == "attachment" and (given := line["attachment"]).get("type") == "queued_command":
            program = bool(given.get("isMeta")) or given.get("commandMode", "prompt") != "prompt"
            self._user(place, {**line, "message": {"content": given["prompt"]}, "isMeta": program}, parent)
        elif kind == "user":
            self._user(place, line, parent)
        elif kind == "assistant" and line["message"].get("model") != "<synthetic>":
            self._assistant(place, line, parent)
        else:
            return False
        return True

    def _preserved(self, session: Session, about: dict[str, Any]) -> list[Said]:
        """The newest messages, where a compaction says that it kept them."""
        shown, segment = session.at.shown(), about.get("preservedSegment") or {}
        if listed := (about.get("preservedMessages") or {}).get("uuids"):
            kept = set(map(self.messages.get, listed))
            return [said for said in shown if said in kept]
        head, tail = (self.exchanges.get(segment.get(name, "")) for name in ("headUuid", "tailUuid"))
        first = self.messages.get(segment.get("headUuid", ""))
        start = first.depth if first else head.end.depth + 1 if head else 0
        return [said for said in shown if start and tail and start <= said.depth <= tail.end.depth]

    def _user(self, place: str, line: dict[str, Any], parent: _Exchange) -> None:
        thread, session, content = parent.thread, parent.thread.session, line["message"]["content"]
        message, time = {"role": "user", "content": content}, line.get("timestamp")
        if line.get("isCompactSummary"):
            kept = session.at.kept if session.at.since == session.at.depth else ()
            session.compact([session.own(message, place), *kept])
            thread.opens(None)
            self.exchanges |= {uuid: thread.latest for uuid, said in self.messages.items() if said in kept}
        elif isinstance(content, list) and any(block["type"] == "tool_result" for block in content):
            self.messages[line["uuid"]] = session.say(message, place, time=time)
            thread.latest.end = session.at
        else:
            # A subagent's prompts are written by the agent above it.
            origin = (line.get("origin") or {}).get("kind", "human")
            program = any(map(line.get, (*_OWN_FLAGS, "isSidechain"))) or origin != "human"
            thread.handed = [each for each in thread.handed if each[1]["content"] != content]
            session.at = session.at if line.get("sourceToolUseID") else parent.end
            self.messages[line["uuid"]] = said = session.say(message, place, program, time=time)
            if line.get("sourceToolUseID"):
                thread.latest.end = session.at
            else:
                thread.opens(said)

    def _assistant(self, place: str, line: dict[str, Any], parent: _Exchange) -> None:
        thread, session, body = parent.thread, parent.thread.session, line["message"]
        content, said = body["content"], thread.latest.said
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        claims = {name: body.get(name) for name in ("model", "id", "usage", "stop_reason")}
        if said and said.reply and body.get("id") and said.claims.get("id") == body["id"]:
            said.message["content"] += blocks
            said.claims |= stated(claims)
        else:
            session.at = parent.end
            for where, queued in thread.handed:
                session.say({"role": "user", "content": queued["content"]}, where, time=queued.get("timestamp"))
            thread.handed = []
            said = session.reply({"role": "assistant", "content": blocks}, place, True, time=line.get("timestamp"))
            said.claims |= stated(claims)
            thread.opens(said)
        self.messages[line["uuid"]] = said
