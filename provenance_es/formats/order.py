"""Puts a view's messages in an order of roles that the provider, or the server's chat template, accepts."""

from collections.abc import Iterable, Iterator

from provenance_es.domain.events import Role
from provenance_es.formats.base import Format, Shown
from provenance_es.jsontext import Message

# What stands where a role must speak and has nothing to say. The assistant's is no marker, since models copy those.
FILLERS: dict[Role, str] = {"user": "[Continue]", "assistant": "Noted."}


def without_repeats(form: Format, view: Iterable[Shown]) -> list[Shown]:
    """Merges neighbours of a role that the provider does not take twice running. That adds no token."""
    ordered: list[Shown] = []
    for message, number in view:
        role = message.get("role")
        repeats = ordered and role in form.never_twice and role == ordered[-1][0].get("role")
        if repeats and (merged := form.merged(ordered[-1][0], message)):
            ordered[-1] = merged, None
        else:
            ordered.append((message, number))
    return ordered


def alternating(form: Format, view: Iterable[Shown]) -> list[Shown]:
    """At most one system message, then the user and the assistant in turn. The assistant speaks after results.

    Neighbours of one role are merged, and a filler parts those that cannot be. A later system message becomes the
    user's, which is less trusted. At most one filler or one blank line is added for each message that is no result.
    """
    ordered: list[Shown] = []
    last: Role | None = None
    for role, message, number in _results_first(_by_role(form, view)):
        merged = None
        if role == last != "tool" and _is_message(message) and _is_message(ordered[-1][0]):
            merged = form.merged(ordered[-1][0], message)
            if merged is None:
                other: Role = "assistant" if role == "user" else "user"
                ordered.append((form.say(other, FILLERS[other]), None))
        elif role == "user" and last == "tool":
            ordered.append((form.say("assistant", FILLERS["assistant"]), None))
        elif role == "assistant" and last in (None, "system"):
            ordered.append((form.say("user", FILLERS["user"]), None))
        if merged:
            ordered[-1] = merged, None
        else:
            ordered.append((message, number))
        last = role or last
    return ordered


def _is_message(item: Message) -> bool:
    """Other items, such as calls and reasoning, are part of the message beside them."""
    return "role" in item or item.keys().isdisjoint(("type", "id"))


def _by_role(form: Format, view: Iterable[Shown]) -> Iterator[tuple[Role | None, Message, int | None]]:
    """Results are parted from the user's words after them. A system item that is not text has no role in the order."""
    opening = True
    for message, number in view:
        reading = form.read(message)
        role, has_results = reading.role, bool(reading.ids("result"))
        opening = opening and role == "system"
        if role == "system" and any(block.kind != "text" for block in reading.blocks):
            yield None, message, number
        elif role == "system":
            named: Role = "system" if opening else "user"
            changed = {key: value for key, value in message.items() if key != "name"} | {"role": named}
            yield named, changed, number if changed == message else None
        elif role == "user" and has_results:
            parts = message[form.content_key]
            yield "tool", {**message, form.content_key: [part for part in parts if form.is_result(part)]}, None
            yield "user", {"role": "user", form.content_key: [part for part in parts if not form.is_result(part)]}, None
        else:
            yield "user" if message.get("role") == "user" and not has_results else role, message, number


def _results_first(
    view: Iterable[tuple[Role | None, Message, int | None]],
) -> Iterator[tuple[Role | None, Message, int | None]]:
    """Words that the user said while a call was waiting come after its result."""
    words = []
    for entry in view:
        if entry[0] == "user":
            words.append(entry)
            continue
        if entry[0] != "tool":
            yield from words
            words.clear()
        yield entry
    yield from words
