"""OpenAI Responses, with built-in tools, async calls, programs, and the items that stay in force."""

from typing import Any

from provenance_es.domain import history as h
from provenance_es.formats.base import EMPTY, NO_RESULT, UNKNOWN_TOOL, Block, Bonds, Pairing, Reading, Shown, SoFar
from provenance_es.formats.memo import Memo
from provenance_es.formats.v1 import openai_responses
from provenance_es.formats.v2 import bound, media
from provenance_es.jsontext import Message, canonical, dumps

_FUNCTIONS = ("function_call", "custom_tool_call")
# The built-in tools that the caller runs, each with the field that holds what it is to do.
_BUILT_IN = {"shell_call": "action", "apply_patch_call": "operation", "computer_call": "action"}
_CALLS = (*_FUNCTIONS, *_BUILT_IN)
_OUTPUTS = {f"{call}_output": call for call in _CALLS}
_IN_FORCE = ("compaction", "additional_tools", "configuration_update")
# What answers a call that has no output. A computer's call has none, since only a screenshot would do.
_MISSING: dict[str, Message] = {
    **{call: {"output": NO_RESULT} for call in _FUNCTIONS},
    "shell_call": {"output": [{"stdout": "", "stderr": NO_RESULT, "outcome": {"type": "exit", "exit_code": 1}}]},
    "apply_patch_call": {"status": "failed", "output": NO_RESULT},
}


def _id(item: Message) -> str | None:
    return item["call_id"] if isinstance(item.get("call_id"), str) else None


def _is_call(item: Message) -> bool:
    return item.get("type") in _CALLS and _id(item) is not None


def _is_output(item: Message) -> bool:
    return item.get("type") in _OUTPUTS and _id(item) is not None


def _is_async(call: Message | None) -> bool:
    return call is not None and call.get("async") is True


def _program(item: Message) -> str | None:
    """The program that made a call."""
    name = item["caller"].get("caller_id") if isinstance(item.get("caller"), dict) else None
    return name if isinstance(name, str) else None


def _thinking(item: Message) -> list[Block]:
    """Claude's signed thinking, as the Agents SDK carries it in a reasoning item."""
    source = item.get("provider_data") if item.get("type") == "reasoning" else None
    if not isinstance(source, dict):
        return []
    parts = source.get("thinking_blocks")
    if isinstance(parts, list) and (blocks := [block for block in map(bound.thought, parts) if block]):
        return blocks
    model, signature = str(source.get("model")), item.get("encrypted_content")
    if isinstance(signature, str) and ("claude" in model or "anthropic" in model):
        return [bound.signed(dumps(item.get("content") or ""), signature)]
    return []


class OpenAIResponses(openai_responses.OpenAIResponses):
    _attached = staticmethod(media.of_part)

    def read(self, message: Message) -> Reading:
        kind = message.get("type")
        if kind is None and "role" not in message and isinstance(message.get("id"), str):
            return super().read({**message, "type": "item_reference"})
        if not isinstance(kind, str):
            return super().read(message)
        if thinking := _thinking(message):
            return Reading("assistant", thinking)
        if kind in _IN_FORCE:
            return Reading("system", [block._replace(trust="system") for block in super().read(message).blocks])
        if kind in _BUILT_IN and (call := _id(message)) is not None:
            deed = dumps(message.get(_BUILT_IN[kind]) or {"actions": message.get("actions")})
            return Reading("assistant", [Block("call", "assistant", deed, call=call, name=kind.removesuffix("_call"))])
        if _OUTPUTS.get(kind) in _BUILT_IN and (call := _id(message)) is not None:
            return Reading("tool", self._outcome(message, call))
        if kind == "function_call_output" and message.get("call_id") is None and "output" in message:
            return Reading("tool", self.content(message, "output", "tool"))
        return super().read(message)

    def _outcome(self, item: Message, call: str) -> list[Block]:
        """The output of a built-in tool."""
        output, failed, blocks = item.get("output"), item.get("status") == "failed", []
        if isinstance(output, str):
            blocks = self.content(item, "output", "tool", call)
        elif isinstance(output, dict) and output.get("type") == "computer_screenshot":
            blocks = [block._replace(holder=None) for block in self.part(output, "tool", call)]
        elif isinstance(output, list) and all(isinstance(run, dict) for run in output):
            streams = ((run, key) for run in output for key in ("stdout", "stderr") if run.get(key))
            blocks = [
                Block("text", "tool", run[key], run, key, call) for run, key in streams if isinstance(run[key], str)
            ]
            ends = [run["outcome"] for run in output if isinstance(run.get("outcome"), dict)]
            failed = any(end.get("type") == "timeout" or end.get("exit_code") for end in ends)
        elif output is not None:
            blocks = [Block("opaque", "tool", dumps(output), call=call)]
        return [Block("result", "tool", call=call, error=failed), *blocks]

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        return super().without_thinking([item for item in messages if not _thinking(item)])

    def as_copy(self, messages: list[Message]) -> list[Message]:
        """An item's id may stand only once in a request, and reasoning cannot do without its own."""
        said = (item for item in messages if item.get("type") != "reasoning")
        return [bound.without(item, "id") if item.get("type") in _FUNCTIONS else _anew(item) for item in said]

    def bonds(self, message: Message) -> Bonds:
        kind, call, program = message.get("type"), _id(message), _program(message)
        if kind == "compaction":
            return Bonds(h.IN_FORCE | h.COMPACTS, kind)
        if kind in _IN_FORCE:
            # New settings replace those with the same names. Tools add up.
            settings = bound.without(message, "id")
            return Bonds(h.IN_FORCE, canonical(settings if "tools" in settings else _names(settings)))
        if call is None:
            return Bonds()
        return Bonds(
            opens=[call] if kind == "program" or _is_async(message) else [],
            continues=[program] if program else [],
            closes=[call] if kind == "program_output" or kind in _OUTPUTS else [],
        )

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        """Nothing waits for the output of an async call."""
        waits = (not _is_async(call.holder) for calls in segment.unanswered.values() for call in calls)
        return super().joins(segment, reading) and (reading.role != "user" or any(waits))

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        repaired, orphans, calls = list[Message](), list[Message](), dict[str, Message]()
        if pairing.late:
            called = {item["call_id"] for item in messages if _is_call(item)}
            pairing.resume(item["call_id"] for item in messages if _is_output(item) and item["call_id"] not in called)
        for item in messages:
            if _is_call(item):
                item = {**item, "call_id": pairing.call(item["call_id"])}
                calls[item["call_id"]] = item
            elif _is_output(item):
                call = pairing.answer(item["call_id"])
                if call is None:
                    orphans += self._called(item, pairing.fresh(item["call_id"]))
                    continue
                item = {**item, "call_id": call}
                if item.get("output") is None and _OUTPUTS[item["type"]] in _FUNCTIONS:
                    item["output"] = EMPTY
            repaired.append(item)
        missing = []
        for made in (calls[call] for call in pairing.waiting if not _is_async(calls[call])):
            if made["type"] in _MISSING:
                own: Message = {key: made[key] for key in ("call_id", "caller") if key in made}
                missing.append({"type": f"{made['type']}_output", **own, **_MISSING[made["type"]]})
            else:
                repaired.remove(made)
        spoken = next((place for place, item in enumerate(repaired) if item.get("role") == "user"), len(repaired))
        items = repaired[:spoken] + missing + repaired[spoken:]
        return _reasoning_followed(items) + orphans or [self.say("assistant", EMPTY)]

    def _called(self, orphan: Message, call: str) -> list[Message]:
        """An output whose call is not there, after a call of ours."""
        made, answer = self.exchange(call, UNKNOWN_TOOL, self.read(orphan).text() or EMPTY)
        output = orphan.get("output")
        if _OUTPUTS[orphan["type"]] in _FUNCTIONS:
            answer = {**bound.without(orphan, "caller"), **answer, "output": EMPTY if output is None else output}
        elif isinstance(output, dict) and output.get("type") == "computer_screenshot":
            answer["output"] = [{**output, "type": "input_image"}]
        return [made, answer]

    def needs_fit(self, message: Message) -> bool:
        return message.get("type") == "program_output" or _program(message) is not None

    def fit(self, shown: list[Shown], frame: list[Any], met: int, memo: Memo) -> list[Shown]:
        """A prune keeps a late output with its call, and a program with its steps. This mends what else parts them."""
        if not (met & h.LATE or any(memo.each(self.needs_fit, [item for item, _ in shown]))):
            return shown
        fitted: list[Shown] = []
        waiting, seen, programs = set[str](), set[str](), set[str | None]()
        for item, number in shown:
            kind, call = item.get("type"), _id(item) or ""
            if _program(item) and _program(item) not in programs:
                item = bound.without(item, "caller")
            if kind == "program":
                programs.add(call)
            elif _is_call(item):
                waiting.add(call)
            elif (_is_output(item) and call not in waiting) or (kind == "program_output" and call not in programs):
                output = item if _is_output(item) else {"type": "function_call_output", "output": item.get("result")}
                fresh = f"call_late_{len(fitted)}" if call in seen or not call else call
                fitted += ((each, None) for each in self._called({**output, "call_id": fresh}, fresh))
                seen.add(call)
                continue
            else:
                waiting.discard(call)
            seen.add(call)
            fitted.append((item, number))
        return fitted


def _anew(item: Message) -> Message:
    """An answer as the caller would write it, which takes no id."""
    content = item.get("content") if item.get("role") == "assistant" and "id" in item else None
    if not isinstance(content, list) or any(part["type"] != "output_text" for part in content):
        return item
    return {"role": "assistant", "content": "".join(part["text"] for part in content)}


def _names(settings: Any) -> Any:
    return {key: _names(value) for key, value in settings.items()} if isinstance(settings, dict) else None


def _reasoning_followed(items: list[Message]) -> list[Message]:
    """The provider takes reasoning only before an item of the model's own."""
    kept: list[Message] = []
    for item in reversed(items):
        after = kept[-1] if kept else {"role": "user"}
        if item.get("type") != "reasoning" or not (after.get("role") == "user" or after.get("type") in _OUTPUTS):
            kept.append(item)
    return kept[::-1]
