"""The tools that a model can be given over its own window, defined once for every format and framework."""

from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from provenance_es import jsontext
from provenance_es.domain.policy import Policy
from provenance_es.domain.state import PART, SUMMARY
from provenance_es.errors import ErasedError, InputError, RefusedError
from provenance_es.evidence import intake
from provenance_es.evidence.claims import name_of
from provenance_es.formats import format_named
from provenance_es.jsontext import Message
from provenance_es.window import Window
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import one_of
from provenance_es.writer.editing import Proposal
from provenance_es.writer.idempotency import SharedKey

__all__ = ["ALL", "DEFAULT", "Result", "Tools"]
Names = list[int | str]
_OPENING_CHARACTERS = 48


class Result(NamedTuple):
    """What to send back to the model. The text of an error says how to mend the call."""

    text: str
    error: bool = False


class _Call(NamedTuple):
    """What the model does not get to say: who it is, and which view it saw."""

    window: Window
    actor: str
    turn: int
    policy_hash: str
    key: str


class _Tool(BaseModel):
    """The fields of a tool are its arguments, and its docstring is what the model is told."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    name: ClassVar[str]

    def run(self, call: _Call) -> Result:
        raise NotImplementedError


class _Recall(_Tool):
    """Read earlier messages that were pruned or cut. Give a message number or a query."""

    name = "recall"
    message: int | None = None
    query: str | None = None
    part: int | None = Field(default=None, description="Of a long result, from 0")

    def run(self, call: _Call) -> Result:
        wanted = self.query if self.message is None else self.message
        if wanted is None:
            raise InputError("give either message or query")
        found = call.window.recall(wanted, part=self.part, as_text=True, actor=call.actor)
        return Result(found.text or "Nothing matches. Try other words, or a message number.")


class _Outline(_Tool):
    """List the messages and summaries now in your context, with their numbers and sizes."""

    name = "outline"

    def run(self, call: _Call) -> Result:
        return Result(call.window.writer.read(_outline))


class _Claim(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
    text: str
    cites: Names = []
    quote: str = Field(default="", description="Exact words of a cited message")
    decision: bool = False


class _Propose(_Tool):
    """Propose to drop, keep or summarise messages of your context, by their numbers in outline. It may be refused."""

    name = "propose"
    drop: Names = []
    keep: Names = []
    summarise: Names = []
    summary: list[_Claim] | str = Field(default="", description="What replaces the messages to summarise")
    reason: str

    def run(self, call: _Call) -> Result:
        proposal = Proposal(policy_hash=call.policy_hash, turn=call.turn, **self.model_dump())
        verdict = call.window.propose(proposal, actor=call.actor)
        if not verdict.accepted:
            raise RefusedError(verdict.reason)
        return Result(f"Accepted, as summary {verdict.summary}." if verdict.summary else "Accepted.")


class _Justify(_Tool):
    """Record a decision with the messages that it rests on, by their numbers in outline. They are then protected."""

    name = "justify"
    decision: str
    cites: Names

    def run(self, call: _Call) -> Result:
        name = call.window.justify(self.decision, self.cites, actor=call.actor, key=call.key)
        return Result(f"Recorded as decision {name}.")


class _DraftPolicy(_Tool):
    """Draft a change to the policy that prunes your context. It does nothing until a person approves it."""

    name = "draft_policy"
    changes: dict[str, Any] = Field(description=f"New values, of: {', '.join(Policy.model_fields)}")
    reason: str
    cites: Names = []

    def run(self, call: _Call) -> Result:
        window = call.window
        if unknown := sorted(self.changes.keys() - Policy.model_fields.keys()):
            raise InputError(f"a policy has no {', '.join(unknown)}: it has {', '.join(Policy.model_fields)}")
        policy = window.policy.changed(**self.changes)
        draft = window.draft(policy, reason=self.reason, cites=self.cites, actor=call.actor, key=call.key)
        return Result(f"Recorded as draft {draft}. The policy stays as it is until a person approves.")


_TOOLS: dict[str, type[_Tool]] = {tool.name: tool for tool in (_Recall, _Outline, _Propose, _Justify, _DraftPolicy)}
ALL = tuple(_TOOLS)
DEFAULT = ("recall",)


class Tools:
    """A choice of tools. `outline` comes with those that need message numbers, which a view does not show."""

    def __init__(self, names: Iterable[str] = DEFAULT, *, actor: str = "model") -> None:
        given = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        chosen = {one_of(str, name) for name in given}
        if unknown := chosen - set(ALL):
            raise InputError(f"unknown tools {', '.join(sorted(unknown))}: expected {', '.join(ALL)}")
        if chosen & {"propose", "justify"}:
            chosen.add("outline")
        self.names, self.actor = tuple(name for name in ALL if name in chosen), actor

    def specifications(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Each tool's name, description and JSON Schema."""
        return [(name, _TOOLS[name].__doc__ or "", jsontext.clone(_schema(name))) for name in self.names]

    def definitions(self, format: str = "openai-chat") -> list[Message]:
        """The tools as a provider takes them, to be passed as `tools=` beside your own."""
        return format_named(one_of(str, format)).definitions(self.specifications())

    def call(self, window: Window, name: str, arguments: str | dict[str, Any]) -> Result:
        """Runs one call. What the model got wrong is a result; a failure of the ledger is raised."""
        turn, policy_hash = one_of(Window, window).writer.read(_last_view)
        try:
            if name not in self.names:
                raise InputError(f"there is no such tool: use {', '.join(self.names)}")
            tool = _parsed(_TOOLS[name], arguments)
            key = SharedKey.of(f"{name} at turn {turn}", [turn, name, tool.model_dump()])
            return tool.run(_Call(window, self.actor, turn, policy_hash, key))
        except (InputError, RefusedError, ErasedError) as error:
            return Result(f"Error: {error}", error=True)

    def answer(self, window: Window, *reply: Any) -> list[Message]:
        """The result message for each call to one of these tools in a model's reply. Other calls are left to you."""
        form = format_named(one_of(Window, window).format)
        blocks = (block for prepared in intake.prepare(form, reply) for block in prepared.reading.blocks)
        messages = []
        for block in (block for block in blocks if block.kind == "call" and block.name in self.names):
            result = self.call(window, block.name, block.text)
            messages.append(form.answer(block, *result))
        return messages


def definition(format: str, name: str, description: str | None, schema: dict[str, Any]) -> Message:
    """Any one tool, as a provider takes it."""
    return format_named(format).definitions([(name, description, schema)])[0]


@cache
def _schema(name: str) -> dict[str, Any]:
    """A schema counts against the budget at every turn, so it is as short as it can be, and has no references."""
    schema = _TOOLS[name].model_json_schema()

    def short(node: Any) -> Any:
        if isinstance(node, list):
            return [short(child) for child in node if child != {"type": "null"}]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return short(schema["$defs"][node["$ref"].rpartition("/")[2]])
        kept = {k: short(v) for k, v in node.items() if k not in ("title", "default", "$defs") and v is not False}
        return {**kept.pop("anyOf")[0], **kept} if len(kept.get("anyOf", ())) == 1 else kept

    return {key: value for key, value in short(schema).items() if key != "description"}


def _parsed(tool: type[_Tool], arguments: str | dict[str, Any]) -> _Tool:
    """Models write null for what they leave out, and nothing at all for no arguments."""
    try:
        given = jsontext.arguments(arguments.strip() or "{}") if isinstance(arguments, str) else one_of(dict, arguments)
        return tool.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
        raise InputError(f"{'; '.join(causes)}. The arguments are: {', '.join(tool.model_fields) or 'none'}") from None
    except ValueError:
        raise InputError("the arguments must be a JSON object") from None


def _last_view(aggregate: Aggregate) -> tuple[int, str]:
    turn = aggregate.state.last_turn
    return (turn.number, turn.policy) if turn else (-1, aggregate.state.policy.hash)


def _outline(aggregate: Aggregate) -> str:
    state, texts, lines = aggregate.state, aggregate.texts, []
    for slot in state.content():
        if slot.kind in (SUMMARY, PART):
            lines += [f"{name_of(slot.key)}: summary, {slot.tokens} tokens"] if slot.kind == SUMMARY else []
            continue
        for number in slot.segment.numbers:
            if reading := texts.reading(number):
                size = f"{slot.tokens} tokens" if number == slot.key else f"goes with {slot.key}"
                opening = jsontext.dumps(reading.text()[:_OPENING_CHARACTERS])
                lines.append(f"{number}: {reading.role}, {size}{', pinned' * (slot.key in state.pins)}: {opening}")
    return "\n".join(lines)
