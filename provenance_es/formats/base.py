"""What all formats have in common: a message reads as a role and some blocks."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.memo import Memo
from provenance_es.formats.v1.media import media_tokens
from provenance_es.jsontext import Message, decode, dumps, encode

NO_RESULT = "[No result was recorded]"
EMPTY = "[empty]"
UNKNOWN_TOOL = "unrecorded_call"
# The `key` of a `thinking` block that stands for citations.
CITATIONS = "citations"
# A message of a view, and its number if it stands there as it was given.
Shown = tuple[Message, int | None]
T = TypeVar("T")
# A tool's name, description and JSON Schema.
Specification = tuple[str, str | None, dict[str, Any]]
# Anthropic's signed thinking, which frameworks carry in chat messages too, and the field that holds its text.
THINKING = {"thinking": "thinking", "redacted_thinking": "data"}
# Read as unknown parts, a tool's text would pass for the user's.
_ANTHROPIC_ONLY = ("tool_use", "tool_result")


class Block(NamedTuple):
    """Part of a message. `holder[key]` is where its text stands, so that an excerpt can replace it.

    A `result` block has no text: it opens a tool result, whose content follows with the same `call`.
    Where ids are optional, a result has its tool's `name`, which is also the `call` of whatever has no id.
    """

    kind: Literal["text", "call", "result", "thinking", "media", "opaque"]
    trust: Role
    text: str = ""
    holder: Any = None
    key: str = ""
    call: str = ""
    name: str = ""
    error: bool = False
    cost: int = 0


class Reading(NamedTuple):
    role: Role
    blocks: list[Block]

    def ids(self, kind: str) -> list[str]:
        return [block.call for block in self.blocks if block.kind == kind]

    def text(self, trust: Role | None = None) -> str:
        """What the message says, or only what one party says in it in prose."""
        if trust:
            return "\n".join([b.text for b in self.blocks if b.kind == "text" and b.trust == trust])
        said = (b for b in self.blocks if b.kind not in ("thinking", "result") and (b.text or b.name))
        return "\n".join([f"{b.name} {b.text}" if b.kind == "call" else b.text for b in said])


class Bonds(NamedTuple):
    """What binds a message to others, beyond its own segment.

    `traits` are those of `domain/history.py`. What is `IN_FORCE` stays so until a message with the same `topic` comes.
    The rest are ids of calls: those that it leaves open for later messages, goes on with, and ends if they were open.
    """

    traits: int = 0
    topic: str = ""
    opens: Sequence[str] = ()
    continues: Sequence[str] = ()
    closes: Sequence[str] = ()


def field(holder: Any, key: str, kind: type[T], where: str) -> T:
    if not isinstance(holder, dict):
        raise InvalidMessageError(f"{where} must be an object, not {type(holder).__name__}")
    value = holder.get(key)
    if not isinstance(value, kind):
        found = "it is missing" if value is None else f"it is {type(value).__name__}"
        raise InvalidMessageError(f"{where} needs {key!r} of type {kind.__name__}, and {found}")
    return value


class SoFar:
    """What the messages of a segment add up to, so that one more can join it without reading them again."""

    def __init__(self) -> None:
        self.first_role: Role | None = None
        self.last_role: Role | None = None
        self.roles: set[Role] = set()
        # The kinds of block in the first message.
        self.first_kinds: set[str] = set()
        # The calls that have no result yet, by id, the oldest first.
        self.unanswered: dict[str, deque[Block]] = {}

    def add(self, reading: Reading) -> None:
        if self.first_role is None:
            self.first_role, self.first_kinds = reading.role, {block.kind for block in reading.blocks}
        self.last_role = reading.role
        self.roles.add(reading.role)
        for block in reading.blocks:
            if block.kind == "call":
                self.unanswered.setdefault(block.call, deque()).append(block)
            elif (
                block.kind == "result"
                and (call := next(filter(self.unanswered.get, self._ids(block)), None)) is not None
            ):
                self.unanswered[call].popleft()
                if not self.unanswered[call]:
                    del self.unanswered[call]

    def _ids(self, result: Block) -> Iterator[str]:
        """The ids of the calls that a result may answer. If either has no id, they pair by the tool's name."""
        yield result.call
        if result.name == result.call:
            yield from [
                call for call, blocks in self.unanswered.items() if result.name and blocks[0].name == result.name
            ]
        elif result.name:
            yield result.name

    def answered_by(self, reading: Reading) -> list[Block | None]:
        """The call behind each result of the next message."""
        left: dict[str, Iterator[Block]] = {}

        def behind(result: Block) -> Block | None:
            queues = (left.setdefault(call, iter(self.unanswered.get(call, ()))) for call in self._ids(result))
            return next(chain.from_iterable(queues), None)

        return [behind(block) for block in reading.blocks if block.kind == "result"]


class Pairing:
    """Gives each call of a segment an id of its own, and each result the id of the call that it answers."""

    def __init__(self, number: int, rename: bool, late: bool = False) -> None:
        """`late` says that a result with no call in the segment answers an earlier one, which was left open."""
        self.late = late
        self._unique = f"_m{number}"
        self._suffix = self._unique if rename else ""
        self._taken: set[str] = set()
        # The last number that was put after each stem to make it unique.
        self._copies: dict[str, int] = {}
        # The new ids of the calls that have no result yet: in the order of the calls, and by the id that was given.
        self.waiting: dict[str, None] = {}
        self._renamed: dict[str, deque[str]] = {}

    def fresh(self, given: str) -> str:
        stem = new = (given or "call") + (self._suffix if given and given not in self._taken else self._unique)
        while new in self._taken:
            self._copies[stem] = self._copies.get(stem, 1) + 1
            new = f"{stem}_{self._copies[stem]}"
        self._taken.add(new)
        return new

    def call(self, given: str) -> str:
        new = self.fresh(given)
        self.waiting[new] = None
        self._renamed.setdefault(given, deque()).append(new)
        return new

    def resume(self, calls: Iterable[str]) -> None:
        """Expects a result for each of some earlier calls, under the id that it has."""
        for call in dict.fromkeys(calls):
            self._taken.add(call)
            self.waiting[call] = None
            self._renamed[call] = deque([call])

    def answer(self, given: str) -> str | None:
        if not self._renamed.get(given):
            return None
        new = self._renamed[given].popleft()
        del self.waiting[new]
        return new


class Format(ABC):
    name: ClassVar[str]
    # Whether a request takes the system prompt apart from the messages, and under which keys it takes both.
    system_key: ClassVar[str | None] = None
    messages_key: ClassVar[str] = "messages"
    content_key: ClassVar[str] = "content"
    # What the system prompt and the tools may be given as.
    system_types: ClassVar[tuple[type, ...]] = (str, list)
    tools_types: ClassVar[tuple[type, ...]] = (list,)
    # The roles that the provider does not take twice running.
    never_twice: ClassVar[frozenset[str]] = frozenset()
    # Whether a tool-call id may stand only once in a request.
    unique_ids: ClassVar[bool] = True
    _texts: ClassVar[dict[str, str]] = {"text": "text"}
    _media: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def read(self, message: Message) -> Reading:
        """Raises `InvalidMessageError` for what is no message of this format."""

    @abstractmethod
    def unwrap(self, reply: Message) -> list[Message]:
        """The messages in a provider's whole response, or else the message itself."""

    @abstractmethod
    def joins(self, segment: SoFar, reading: Reading) -> bool:
        """Whether a message belongs to the segment before it."""

    @abstractmethod
    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        """A segment as the provider accepts it, leaving the originals alone. `opens` says that it comes first."""

    @abstractmethod
    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        """A synthetic call with some text as its result."""

    def accept(self, given: Any) -> list[tuple[bytes, Message, Reading]]:
        """Each message in what a caller gave: its stored form, a private copy, and how it reads."""
        data = encode(given)
        value = decode(data)
        if not isinstance(value, dict):
            raise InvalidMessageError(f"expected a dict or an SDK's message object, not {type(value).__name__}")
        return [(data if each is value else encode(each), each, self.read(each)) for each in self.unwrap(value)]

    def hand_back(self, message: Message) -> Message:
        """A stored message as its caller gave it. It changes only a copy."""
        return message

    def read_system(self, system: Any) -> list[Block]:
        return self.content({"system": system}, "system", "system")

    def system_prompt(self, given: Any, instructions: str) -> Any:
        """The system prompt to send, with the policy's instructions at its end."""
        if instructions and isinstance(given, list):
            return [*given, self.text_part(instructions)]
        return f"{given}\n\n{instructions}" if given and instructions else instructions or given

    def tool_list(self, tools: Any) -> list[Any]:
        return list(tools)

    def definitions(self, tools: Iterable[Specification]) -> list[Message]:
        """Some tools as the provider takes them."""
        functions = ({"name": name, "description": text, "parameters": schema} for name, text, schema in tools)
        return [{"type": "function", "function": function} for function in functions]

    def frame(self, system: Any, tools: Any) -> dict[str, Any]:
        """The SDK's keyword arguments beside the messages."""
        return {key: value for key, value in ((self.system_key or "", system), ("tools", tools)) if value}

    def answer(self, call: Block, text: str, error: bool) -> Message:
        """The result of a model's call."""
        return self.exchange(call.call, call.name, text)[1]

    def is_result(self, part: Message) -> bool:
        """Of a part of a message that holds both results and the user's words."""
        return part.get("type") == "tool_result"

    def merged(self, first: Message, second: Message) -> Message | None:
        """Two messages of one role as one, or None if a field of one would be lost or said of the other."""
        key, both = self.content_key, {name: value for name, value in first.items() if value is not None}
        for name, value in second.items():
            if value is not None and name not in (key, "role") and both.setdefault(name, value) != value:
                return None
        if first.get("name") != second.get("name"):
            return None
        said = [content for content in (first.get(key), second.get(key)) if content]
        if all(isinstance(content, str) for content in said):
            return {**both, key: "\n\n".join(said)}
        parts = ([self.text_part(content)] if isinstance(content, str) else content for content in said)
        return {**both, key: list(chain.from_iterable(parts))}

    def bonds(self, message: Message) -> Bonds:
        return Bonds()

    def needs_fit(self, message: Message) -> bool:
        """Whether a view that holds this message must go through `fit`."""
        return False

    def fit(self, shown: list[Shown], frame: list[Any], met: int, memo: Memo) -> list[Shown]:
        """A view under those of the provider's rules that no single segment can keep. It changes only copies.

        `frame` holds the system prompt and the tools, and `met` the traits that the conversation has shown.
        `memo` lasts from one view to the next.
        """
        return shown

    def as_copy(self, messages: list[Message]) -> list[Message]:
        """Messages as they may stand in a view that has them already."""
        return messages

    def say(self, role: Role, text: str) -> Message:
        return {"role": role, "content": text}

    def text_part(self, text: str) -> Message:
        return {"type": "text", "text": text}

    def rewrite(self, block: Block, text: str) -> None:
        """Changes the text of a block, in the message that it was read from."""
        block.holder[block.key] = text

    def rewrite_arguments(self, block: Block, arguments: Message) -> None:
        block.holder[block.key] = dumps(arguments) if isinstance(block.holder[block.key], str) else arguments

    def rewrite_media(self, block: Block, text: str) -> None:
        block.holder.clear()
        block.holder.update(self.text_part(text))

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        """Signed thinking is refused after an edit. A message that held nothing else goes with it."""
        bare = []
        for message in messages:
            parts = message.get("content") if message.get("role") == "assistant" else None
            if not isinstance(parts, list) or not any(map(self._thought, parts)):
                bare.append(message)
            elif (rest := [part for part in parts if not self._thought(part)]) or message.get("tool_calls"):
                bare.append({**message, "content": rest or ""})
        return bare

    @staticmethod
    def _thought(part: Message) -> Block | None:
        text = part.get(THINKING[part["type"]]) if part["type"] in THINKING else None
        return Block("thinking", "assistant", text) if isinstance(text, str) else None

    @staticmethod
    def _attached(part: Message, trust: Role, call: str) -> Block:
        return Block("media", trust, "", part, call=call, cost=media_tokens(part))

    def content(self, holder: Message, key: str, trust: Role, call: str = "") -> list[Block]:
        """Reads a field that holds text or a list of parts."""
        value = holder.get(key)
        if isinstance(value, str):
            return [Block("text", trust, value, holder, key, call)]
        if value is None:
            return []
        if not isinstance(value, list):
            raise InvalidMessageError(f"{key!r} must be text or a list of parts, not {type(value).__name__}")
        return [block for part in value for block in self.part(part, trust, call)]

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        kind = field(part, "type", str, "a content part")
        if kind in _ANTHROPIC_ONLY:
            raise InvalidMessageError(f"a {kind} block belongs to the anthropic format, not {self.name}")
        if kind in self._texts:
            key = self._texts[kind]
            return [Block("text", trust, field(part, key, str, f"a {kind} part"), part, key, call)]
        if kind in self._media:
            return [self._attached(part, trust, call)]
        thought = self._thought(part) if trust == "assistant" else None
        return [thought or Block("opaque", trust, dumps(part), call=call)]


OPENING = "[The conversation starts with the assistant]"
