"""Codex's rollouts: JSON Lines of `{timestamp, type, payload}`, where a `response_item` is a Responses item."""

from typing import Any

from provenance_es.evidence.v2.speech import persons_part
from provenance_es.importers.session import Position, Records, Said, Session, Skipped, kind_of, reading
from provenance_es.jsontext import Message

NAME = "Codex"
# Items that Codex keeps for itself and never sends.
_UNSENT = ("ghost_snapshot", "other")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("session_meta", "response_item", "turn_context") and "payload" in record


def read(records: Records, skipped: Skipped) -> list[Session]:
    typed = set[str]()
    for place, line in records:
        with reading(place, NAME):
            if line.get("type") == "event_msg" and line["payload"].get("type") == "user_message":
                typed.add(line["payload"]["message"].strip())
    rollouts: list[_Rollout] = []
    for place, line in records:
        with reading(place, NAME):
            # A fork repeats its parent's header straight after its own.
            if not rollouts or (line.get("type") == "session_meta" and rollouts[-1].is_over(line["payload"])):
                rollouts.append(_Rollout(typed))
            if not rollouts[-1].add(place, line):
                skipped[kind_of(line.get("type"))] += 1
    return [rollout.session for rollout in rollouts]


def _texts(item: Message) -> list[str]:
    content = item.get("content") or []
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


class _Rollout:
    """`typed` holds what the log's own events say that the person typed."""

    def __init__(self, typed: set[str]) -> None:
        self.session, self.typed = Session("", "openai-responses"), typed
        self.model: str | None = None
        self.subagent = False
        self.before_prompts: list[Position] = []
        # The first item of the newest reply, and usage that was reported ahead of its reply.
        self.reply: Said | None = None
        self.usage: Any = None
        self.total: Any = None

    def is_over(self, header: dict[str, Any]) -> bool:
        return bool(self.session.said) and header.get("id") != self.session.id

    def add(self, place: str, line: dict[str, Any]) -> bool:
        session, kind, body = self.session, line.get("type"), line.get("payload")
        if kind == "session_meta" and not session.id:
            session.id, self.subagent = str(line["payload"]["id"]), "subagent" in str(line["payload"].get("source"))
            session.system = (line["payload"].get("base_instructions") or {}).get("text")
        elif kind == "turn_context":
            self.model = line["payload"].get("model")
        elif kind == "response_item" and (line.get("metadata") or {}).get("compaction_output"):
            return False
        elif kind == "response_item" and line["payload"].get("type") not in _UNSENT:
            self._item(place, line["payload"], line.get("timestamp"))
        elif kind == "compacted":
            self._compacted(place, line["payload"])
        elif kind == "event_msg" and body and body.get("type") == "token_count":
            self._counted(body.get("info") or {})
        elif kind == "event_msg" and body and body.get("type") == "thread_rolled_back":
            keep = max(0, len(self.before_prompts) - body["num_turns"])
            session.at = next(iter(self.before_prompts[keep:]), session.at)
            del self.before_prompts[keep:]
        else:
            return False
        return True

    def _item(self, place: str, item: Message, time: Any) -> None:
        session, role = self.session, item.get("role")
        if role == "assistant" or (role is None and not item["type"].endswith("_output")):
            turns = len(session.stops)
            said = session.reply(item, place, time=time)
            if len(session.stops) > turns:
                self.reply = said
                said.claims |= {name: v for name, v in (("model", self.model), ("usage", self.usage)) if v}
                self.usage = None
            return
        program = role == "user" and not self._is_typed(item)
        if role == "user" and not program:
            self.before_prompts.append(session.at)
        session.say(item, place, program or (role == "user" and self.subagent), time=time)

    def _is_typed(self, item: Message) -> bool:
        """Newer versions say so in the item. In older ones an event follows it, which may not be written yet."""
        about = (item.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_metadata")
        if origins := [each["provenance"]["type"] for each in about or () if (each or {}).get("provenance")]:
            return "user" in origins
        texts = [text.strip() for text in _texts(item)]
        if not texts or not self.typed.isdisjoint([*texts, "".join(texts)]):
            return True
        return any(persons_part(text) and not (text.startswith("<") and text.endswith(">")) for text in texts)

    def _counted(self, info: dict[str, Any]) -> None:
        """Some versions write the count before the reply's items, and all write it more than once."""
        if info.get("total_token_usage") in (None, self.total):
            return
        self.total, usage = info["total_token_usage"], info.get("last_token_usage")
        if self.reply and "usage" not in self.reply.claims:
            self.reply.claims["usage"] = usage
        else:
            self.usage = usage

    def _compacted(self, place: str, body: dict[str, Any]) -> None:
        """Without a `replacement_history`, Codex keeps the user's messages and adds its summary."""
        session, shown = self.session, self.session.at.shown()
        items = body.get("replacement_history")
        if items is None:
            items = [
                said.message for said in shown if said.depth and said.message.get("role") not in (None, "assistant")
            ]
            items.append(
                {"type": "message", "role": "user", "content": [{"type": "input_text", "text": body["message"]}]}
            )
        kept = []
        for item in reversed([item for item in items if item.get("type") not in _UNSENT]):
            same = (said for said in reversed(shown) if said not in kept and _alike(said.message, item))
            kept.append(next(same, None) or session.own(item, place))
        session.compact(reversed(kept))
        self.usage = None


def _alike(a: Message, b: Message) -> bool:
    """A compaction writes the messages that it keeps afresh, without their ids."""
    return a == b or ("role" in a and a["role"] == b.get("role") and "".join(_texts(a)) == "".join(_texts(b)))
