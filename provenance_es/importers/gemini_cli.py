"""Gemini CLI's chats: one object with `messages`, or JSON Lines that add, rewrite and withdraw them."""

from typing import Any

from provenance_es.importers.session import Position, Records, Said, Session, Skipped, kind_of, reading
from provenance_es.jsontext import Message

NAME = "Gemini CLI"
_OWN = ("<session_context>", "<state_snapshot>", "<hook_context>", "System: Please continue.")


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
        skipped["message of an unfinished rewrite"] += len(chat.rewritten or ())
    return [chat.session for chat in chats.values()]


def _parts(content: Any) -> list[Message]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in listed if part]


class _Chat:
    """The newest record is written again as its calls end, so it waits in `open` until another follows.

    To compress a chat, the program sets the session's id, writes the new history as new records, and removes the
    old ones. So after such a line, records wait in `rewritten` for the line that says what they are.
    """

    def __init__(self, id: str, skipped: Skipped) -> None:
        self.session, self.skipped, self.subagent = Session(id, "gemini"), skipped, False
        self.open: tuple[str, dict[str, Any]] | None = None
        self.rewritten: Records | None = None
        self.before: dict[str, Position] = {}
        self.stored: dict[str, list[Said]] = {}

    def change(self, place: str, record: dict[str, Any]) -> None:
        if "id" in record and self.rewritten is not None:
            self.rewritten.append((place, record))
            return
        waiting, patch, fields = self.rewritten or [], record.get("$patch") or {}, record.get("$set") or {}
        self.rewritten = [] if "sessionId" in fields else None
        if patch.get("removeIds"):
            self.flush()
            removed = {said for id in patch["removeIds"] for said in self.stored.get(id, ())}
            self._compact(place, [said for said in self.session.at.shown() if said not in removed], waiting)
            return
        for each in waiting:
            self.add(*each)
        if "$rewindTo" in record:
            self.flush()
            self.session.at = self.before.get(record["$rewindTo"], Position())
        elif "messages" in fields:
            self._replace(place, fields["messages"])
        elif "id" in record:
            self.add(place, record)
        elif not fields:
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
        known = {said for record in records for said in self.stored.get(record["id"], ())}
        if not known.issuperset(self.session.at.shown()):
            self._compact(place, [], [(place, record) for record in records])
            return
        for record in records:
            if record["id"] not in self.stored:
                self.add(place, record)

    def _compact(self, place: str, kept: list[Said], records: Records) -> None:
        """A record that repeats an earlier message under a new id stands for that message."""
        session, new = self.session, [record for _, record in records if record["id"] not in self.stored]
        earlier = [said for said in session.at.shown() if said not in kept]
        for record in reversed(new):
            found = self.stored[record["id"]] = []
            for message in _messages(record):
                same = next((said for said in reversed(earlier) if _repeats(message, said.message)), None)
                found.append(same or session.own(message, place))
                earlier = [said for said in earlier if said is not same]
        session.compact(dict.fromkeys([*kept, *(said for _, each in records for said in self.stored[each["id"]])]))

    def flush(self) -> None:
        if self.open is None:
            return
        (place, record), self.open = self.open, None
        with reading(place, NAME):
            before, stored = self.session.at, [self._store(place, record, each) for each in _messages(record)]
            if not stored:
                self.skipped[kind_of(record["type"])] += 1
            self.skipped["summary of the model's thoughts"] += bool(record.get("thoughts"))
            if "id" in record:
                self.before[record["id"]], self.stored[record["id"]] = before, stored

    def _store(self, place: str, record: dict[str, Any], message: Message) -> Said:
        session, time = self.session, record.get("timestamp")
        if message["role"] == "model":
            return session.reply(message, place, True, time=time, model=record.get("model"), usage=record.get("tokens"))
        # Newer versions write results twice: with their calls, and as the user's next message.
        if (tip := session.at.tip) and _answered(message) and _repeats(message, tip.message):
            if tip not in (shown := session.at.shown()):
                session.compact([*shown, tip])
            return tip
        program = self.subagent or message["parts"][0].get("text", "").startswith(_OWN)
        return session.say(message, place, program, time=time)


def _answered(message: Message) -> list[Any]:
    return [part["functionResponse"].get("id") for part in message["parts"] if "functionResponse" in part]


def _repeats(message: Message, earlier: Message) -> bool:
    """Results count as the same if they answer the same calls, and no words of the user's come with them."""
    ids, said = _answered(message), any("text" in part for part in message["parts"])
    return message == earlier or (bool(ids) and all(ids) and not said and ids == _answered(earlier))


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
