"""Gemini CLI's chats: one object with `messages`, or JSON Lines that add, rewrite and withdraw them."""

from typing import Any

from provenance_es.importers.session import Position, Records, Said, Session, Skipped, kind_of, reading
from provenance_es.jsontext import Message

NAME = "Gemini CLI"


def recognises(record: dict[str, Any]) -> bool:
    return "sessionId" in record and "projectHash" in record


def read(records: Records, skipped: Skipped) -> list[Session]:
    chats: dict[str, _Chat] = {}
    chat = _Chat("", skipped)
    for place, record in records:
        with reading(place, NAME):
            if recognises(record):
                chat = chats.setdefault(record["sessionId"], _Chat(record["sessionId"], skipped))
                chat.subagent = record.get("kind") == "subagent"
                for number, each in enumerate(record.get("messages") or ()):
                    chat.add(f"message {number}", each)
            else:
                chats.setdefault(chat.session.id, chat).change(place, record)
    for chat in chats.values():
        chat.flush()
    return [chat.session for chat in chats.values()]


def _parts(content: Any) -> list[Message]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in listed if part]


class _Chat:
    """The newest record is written again as its calls end, so it waits in `open` until another follows."""

    def __init__(self, id: str, skipped: Skipped) -> None:
        self.session, self.skipped, self.subagent = Session(id, "gemini"), skipped, False
        self.open: tuple[str, dict[str, Any]] | None = None
        self.before: dict[str, Position] = {}
        self.stored: dict[str, list[Said]] = {}

    def change(self, place: str, record: dict[str, Any]) -> None:
        if "$rewindTo" in record:
            self.flush()
            self.session.at = self.before.get(record["$rewindTo"], Position())
        elif "$set" in record:
            if "messages" in record["$set"]:
                self._replace(place, record["$set"]["messages"])
        elif "$patch" in record:
            self.flush()
            if removed := {said for id in record["$patch"].get("removeIds") or () for said in self.stored.get(id, ())}:
                self.session.compact(said for said in self.session.at.shown() if said not in removed)
            self.skipped["$patch of an earlier message"] += bool(record["$patch"].keys() - {"removeIds"})
        elif "id" in record:
            self.add(place, record)
        else:
            self.skipped[kind_of(record.get("type") or next(iter(record), None))] += 1

    def add(self, place: str, record: dict[str, Any]) -> None:
        if record.get("id") in self.stored:
            self.skipped["later copy of a message"] += 1
            return
        if not (self.open and record.get("id") and self.open[1].get("id") == record["id"]):
            self.flush()
        self.open = place, record

    def _replace(self, place: str, records: list[dict[str, Any]]) -> None:
        """The whole history is set afresh. If messages are gone from it, that was a compaction."""
        self.flush()
        session = self.session
        known = [said for record in records for said in self.stored.get(record["id"], ())]
        if set(session.at.shown()) <= set(known):
            for record in records:
                if record["id"] not in self.stored:
                    self.add(place, record)
            return
        earlier = session.at.shown()
        for record in (record for record in records if record["id"] not in self.stored):
            self.stored[record["id"]] = [
                next((said for said in earlier if said.message == message), None) or session.own(message, place)
                for message in _messages(record)
            ]
        session.compact(dict.fromkeys(said for record in records for said in self.stored[record["id"]]))

    def flush(self) -> None:
        if self.open is None:
            return
        (place, record), self.open, session = self.open, None, self.session
        with reading(place, NAME):
            before, stored, time = session.at, [], record.get("timestamp")
            for message in _messages(record):
                if message["role"] == "model":
                    claims = {"model": record.get("model"), "usage": record.get("tokens")}
                    stored.append(session.reply(message, place, True, time=time, **claims))
                elif not (before.tip and before.tip.message == message and "functionResponse" in message["parts"][0]):
                    stored.append(session.say(message, place, self.subagent and record["type"] == "user", time=time))
            if not stored:
                self.skipped[kind_of(record["type"])] += 1
            self.skipped["summary of the model's thoughts"] += bool(record.get("thoughts"))
            if "id" in record:
                self.before[record["id"]], self.stored[record["id"]] = before, stored


def _messages(record: dict[str, Any]) -> list[Message]:
    kind = record["type"]
    parts = _parts(record.get("content")) if kind in ("user", "gemini") else []
    if kind != "gemini":
        return [{"role": "user", "parts": parts}] if parts else []
    calls = record.get("toolCalls") or ()
    if not any("functionCall" in part for part in parts):
        parts += ({"functionCall": {"id": c["id"], "name": c["name"], "args": c.get("args") or {}}} for c in calls)
    results = [part for call in calls for part in _result(call)]
    return [{"role": role, "parts": each} for role, each in (("model", parts), ("user", results)) if each]


def _result(call: dict[str, Any]) -> list[Message]:
    """Bare text from a tool goes inside a response, where it cannot pass for the user's."""
    parts = _parts(call.get("result"))
    if not parts or any("functionResponse" in part for part in parts):
        return parts
    return [{"functionResponse": {"id": call["id"], "name": call["name"], "response": {"output": call["result"]}}}]
