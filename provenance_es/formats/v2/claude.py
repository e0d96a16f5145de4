"""Claude's rules that span messages. Frameworks carry its blocks in chat messages, so both formats keep them."""

from collections import Counter
from collections.abc import Callable, Iterator

from provenance_es.domain import history as h
from provenance_es.formats.base import CITATIONS, Block, Bonds, Shown
from provenance_es.formats.memo import Memo
from provenance_es.formats.v2.bound import signed, without
from provenance_es.formats.v2.marks import has_marks
from provenance_es.jsontext import Message, dumps

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_PLACES = ("document_index", "search_result_index")
# In tokens, what a compaction block costs more when it becomes a message of its own.
_APART = 8


def parts(message: Message) -> list[Message]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _name(holder: object, key: str) -> str:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else ""


def _server_call(part: Message) -> str:
    return _name(part, "id") if part["type"] in _SERVER_CALLS else ""


def _server_result(part: Message) -> str:
    return _name(part, "tool_use_id") if part["type"].endswith("_tool_result") else ""


def _caller(part: Message) -> str:
    """The run of code that made a call."""
    return _name(part.get("caller"), "tool_id")


def is_compaction(part: Message) -> bool:
    """One with no content says that compaction failed."""
    return part["type"] == "compaction" and bool(_name(part, "content"))


def block(part: Message) -> Block | None:
    """How a part of the assistant's reads, if it is the server's doing."""
    if _server_call(part) or _server_result(part):
        return Block("opaque", "tool", dumps(part))
    if is_compaction(part):
        hidden = signed(part["content"], _name(part, "encrypted_content")).cost
        return Block("opaque", "tool", dumps(without(part, "encrypted_content", "signature")), cost=hidden + _APART)
    return None


def bonds(message: Message) -> Bonds:
    """Those of an assistant's message. A server's result may come in a later one than its call."""
    found = parts(message)
    calls, results = (list(filter(None, map(each, found))) for each in (_server_call, _server_result))
    compacts = any(map(is_compaction, found))
    return Bonds(
        traits=h.IN_FORCE | h.COMPACTS if compacts else 0,
        topic="compaction" * compacts,
        opens=[call for call in calls if call not in results],
        continues=[call for call in map(_caller, found) if call and call not in calls],
        closes=[call for call in results if call not in calls],
    )


def needs_fit(message: Message) -> bool:
    may = parts(message) or "cache_control" in message or "tool_calls" in message
    return bool(may) and (has_marks(message) or _has_servers_parts(message))


def _has_servers_parts(message: Message) -> bool:
    return any(
        _server_call(part) or _server_result(part) or is_compaction(part) or _caller(part) for part in parts(message)
    )


def servers_parts_placed(shown: list[Shown], memo: Memo) -> list[Shown]:
    has_any = any(memo.each(_has_servers_parts, [message for message, _ in shown]))
    return _server_tools_paired(_compaction_first(shown)) if has_any else shown


def _rewritten(shown: list[Shown], rewrite: Callable[[int, Message], Message | None]) -> Iterator[Shown]:
    """With each part of the assistant's changed or dropped. A message that is left with nothing goes."""
    for place, (message, number) in enumerate(shown):
        old = parts(message) if message["role"] == "assistant" else []
        new = [each for part in old if (each := rewrite(place, part))]
        if new == old:
            yield message, number
        elif new or message.get("tool_calls"):
            yield {**message, "content": new or ""}, number


def _compaction_first(shown: list[Shown]) -> list[Shown]:
    """The API ignores all that precedes the newest compaction block, so that block opens the view."""
    replies = ((place, message) for place, (message, _) in enumerate(shown) if message["role"] == "assistant")
    found = [(place, part) for place, message in replies for part in parts(message) if is_compaction(part)]
    start = next((place for place, (message, _) in enumerate(shown) if message["role"] != "system"), 0)
    if not found or (len(found) == 1 and found[0][0] == start and parts(shown[start][0])[0] is found[0][1]):
        return shown
    rest = list(_rewritten(shown, lambda _, part: None if is_compaction(part) else part))
    return [*rest[:start], ({"role": "assistant", "content": [found[-1][1]]}, None), *rest[start:]]


def _still_running(shown: list[Shown]) -> set[str]:
    """The server's calls that may stand with no result: those of the last reply, and the code that made its calls."""
    running = set[str]()
    for message, _ in reversed(shown):
        if message["role"] == "assistant":
            running.update(name for part in parts(message) for name in (_server_call(part), _caller(part)))
            # A chat message does not say what made its calls.
            if not message.get("tool_calls"):
                break
        elif message["role"] == "user" and not any(part["type"] == "tool_result" for part in parts(message)):
            break
    return running


def _server_tools_paired(shown: list[Shown]) -> list[Shown]:
    """A prune keeps a call with its result. If an erasure, a proposal or the user parts them, both go."""
    said = (part for message, _ in shown if message["role"] == "assistant" for part in parts(message))
    valid, called, answered = {*map(_server_result, said), *_still_running(shown)}, set[str](), set[str]()

    def paired(_: int, part: Message) -> Message | None:
        if call := _server_call(part):
            if call not in valid or call in called:
                return None
            called.add(call)
        elif call := _server_result(part):
            if call not in called or call in answered:
                return None
            answered.add(call)
        return without(part, "caller") if _caller(part) and _caller(part) not in called else part

    return list(_rewritten(shown, paired))


def _cites(message: Message) -> bool:
    return any(part.get(CITATIONS) for part in parts(message))


def citations_resolved(shown: list[Shown], memo: Memo) -> list[Shown]:
    """Citations go at an edit before them. A reply that came after the edit may still name a source that has left."""
    if not any(memo.each(_cites, [message for message, _ in shown])):
        return shown
    sources, before = Counter[str](), []
    for message, _ in shown:
        before.append(sources)
        if message["role"] == "user" and (found := parts(message)):
            within = (inner for part in found if part["type"] == "tool_result" for inner in parts(part))
            sources = sources + Counter(f"{part['type']}_index" for part in (*found, *within))

    def resolved(place: int, part: Message) -> Message:
        cited = part[CITATIONS] if isinstance(part.get(CITATIONS), list) else ()
        places = ((key, each.get(key)) for each in cited if isinstance(each, dict) for key in _PLACES)
        lost = any(isinstance(index, int) and index >= before[place][key] for key, index in places)
        return without(part, CITATIONS) if lost else part

    return list(_rewritten(shown, resolved))


def system_after_user(shown: list[Shown], may_stay: Callable[[int], bool] = lambda place: False) -> list[Shown]:
    """A system message follows a user's turn and may not precede one. It waits for the next such place."""
    if "system" not in [message["role"] for message, _ in shown]:
        return shown
    placed: list[Shown] = []
    waiting: list[Shown] = []
    # The last place for one, should no other come.
    spot = 0
    for place, each in enumerate([*shown, ({"role": "assistant"}, None)]):
        role, after_user = each[0]["role"], bool(placed) and placed[-1][0]["role"] != "assistant"
        if role == "system" and not may_stay(place):
            waiting.append(each)
            continue
        if role == "system" or (role == "assistant" and after_user):
            placed += waiting
            waiting = []
            spot = len(placed) + (role == "system")
        elif role != "assistant" and waiting:
            # Moving one whose turn is over would bring it back into force.
            just_before = None if after_user or each[1] is None else each[1] - 1
            waiting = [(old, n) for old, n in waiting if not is_passing(old) or (n is not None and n == just_before)]
        placed.append(each)
    return placed[:spot] + waiting + placed[spot:-1]


def is_passing(message: Message) -> bool:
    """Whether the model reads a system message only until the user's next turn."""
    return message.get("clear_at") == "next_user_message"
