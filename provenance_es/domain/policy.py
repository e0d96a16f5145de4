"""The policy: validated data that settles every decision."""

import hashlib
import json
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Never, Self

import rfc8785
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from provenance_es.errors import InvalidPolicyError
from provenance_es.jsontext import syntax_fault
from provenance_es.record.signing import VerifierKey


def _in_thousandths(value: float) -> float:
    if round(value, 3) != value:
        raise ValueError("give at most three decimal places")
    return value


def _verifier_key(text: str) -> str:
    return str(VerifierKey.parse(text))


def _whole(value: Any) -> Any:
    """JSON does not tell 8000.0 from 8000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


class _Table(dict[str, int]):
    """The costs by tool, as a dict that cannot be changed, since a policy is known by its hash."""

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise InvalidPolicyError("a policy cannot be changed in place: use Policy.changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Table, (dict(self),)


BUILT_IN_SCORER = "relevance"
_WHOLE = BeforeValidator(_whole)
_LARGEST_FILE = 4 * 2**20
Fraction = Annotated[float, Field(ge=0, le=1, strict=True), AfterValidator(_in_thousandths)]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True), _WHOLE]
Cost = Annotated[int, Field(ge=0, le=10**4, strict=True), _WHOLE]
Text = Annotated[str, Field(max_length=100_000)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Switch = Annotated[bool, Field(strict=True)]
Door = Literal["user-words", "negative-result", "load-bearing"]


def part(fraction: float, whole: int) -> int:
    """A fraction of a whole number. Fractions are exact thousandths, so this is integer arithmetic."""
    return round(fraction * 1000) * whole // 1000


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Shares(_Section):
    """Fractions of the room that is left after pins, tools and receipts."""

    presumed: Fraction = Field(default=0.6, description="Kept for the user's own words.")
    negative: Fraction = Field(default=0.1, description="Kept for the last copies of negative results.")
    newest: Fraction = Field(default=0.35, description="What an oversized newest segment is excerpted to.")
    scored: Fraction = Field(default=0.1, description="Left to scored segments in a tool loop, even above the mark.")
    recall: Fraction = Field(default=0.38, description="The most that one automatic recall brings back.")
    part: Fraction = Field(default=0.25, description="The size of one part of a large message.")
    receipts: Fraction = Field(default=0.06, description="The most that receipts take, of the room before them.")
    summary: Fraction = Field(default=0.2, description="The largest summary.")
    state: Fraction = Field(default=0.25, description="Kept for working state, such as a to-do list.")
    recent: Fraction = Field(default=0.2, description="Kept for the last few exchanges, whole.")
    finished: Fraction = Field(default=0.1, description="Kept for one-off requests that were answered.")


class Costs(_Section):
    """What a wrong deletion costs, in percent. It multiplies a segment's score."""

    fact: Cost = Field(default=100, description="Whatever has no other class.")
    commitment: Cost = Field(default=150, description="The assistant's promises and decisions.")
    presumed: Cost = Field(default=100, description="The user's words that overflow their share.")
    negative: Cost = Field(default=150, description="Unresolved failures that overflow their share.")
    load_bearing: Cost = Field(default=1000, description="Summaries, and whatever a decision cites.")
    tools: Annotated[dict[Name, Cost], AfterValidator(_Table)] = Field(
        default={}, validate_default=True, description="A further factor for the results of a named tool."
    )


class Recall(_Section):
    automatic: Switch = Field(default=True, description="Bring pruned material back when new user text needs it.")
    segments: Annotated[int, Field(ge=1, le=256, strict=True), _WHOLE] = Field(
        default=96, description="The most per recall."
    )
    terms: Annotated[int, Field(ge=1, le=256, strict=True), _WHOLE] = Field(
        default=16, description="Rarest terms per query."
    )


class Summaries(_Section):
    summariser: Name | None = Field(default=None, description="Summarises what a prune removes. Given to the Ledger.")
    instructions: Text = Field(
        default="Summarise the messages below. Keep decisions with their reasons, failures and identifiers. "
        'Answer with a JSON list of claims: [{"text": "...", "cites": [message numbers], '
        '"quote": "exact words from a cited message", "decision": false}].',
        description="What the summariser is told.",
    )
    window: Annotated[int, Field(ge=64, le=10**9, strict=True), _WHOLE] = Field(
        default=8000, description="The most tokens that the summariser is shown in one call."
    )
    timeout: Annotated[int, Field(ge=1, le=3600, strict=True), _WHOLE] = Field(
        default=60, description="Seconds per call."
    )


class ProvenanceBudget(_Section):
    unanchored: Count = Field(default=100_000, description="Tokens that may be removed before an anchor is due.")
    assertion: Count = Field(default=2000, description="Tokens of unquoted summary text that a view may hold.")
    on_excess: Literal["anchor", "halt"] = "anchor"


class Guards(_Section):
    """Which guards refuse a proposal. The guard on pinned text cannot be switched off."""

    load_bearing: Switch = True
    last_negative: Switch = True
    unsupported_decision: Switch = True
    user_words: Switch = True


class Limits(_Section):
    """What providers take in one request, beside its tokens."""

    images: Annotated[int, Field(ge=4, le=10**6, strict=True), _WHOLE] = Field(
        default=100, description="Images and documents in a view."
    )
    megabytes: Annotated[int, Field(ge=4, le=10**6, strict=True), _WHOLE] = Field(
        default=28, description="The size of the messages that hold them."
    )


Names = Annotated[tuple[Name, ...], Field(max_length=1000), AfterValidator(lambda names: tuple(sorted(set(names))))]


class ToolRoles(_Section):
    """What your tools are for, by name. The usual names of well-known agents need not be listed."""

    state: Names = Field(default=(), description="Its latest call is working state, such as a to-do list or a plan.")
    instructions: Names = Field(default=(), description="It loads instructions, such as a skill. Each one stays.")
    asks: Names = Field(default=(), description="Its result is the user's answer.")
    effects: Names = Field(default=(), description="Its call changes something, whatever its name suggests.")
    reads: Names = Field(default=(), description="Its call changes nothing, whatever its name suggests.")


# For each version but the newest: the fields that came after it, and its defaults where the newest has others.
_LATER_FIELDS = {
    1: ("alternate", "failure_turns", "limits", "thinking", "tools", "shares.state", "shares.recent", "shares.finished")
}
_DEFAULTS: dict[int, dict[str, Any]] = {1: {"shares": {"recall": 0.5}, "recall": {"segments": 8}, "low_water": 0.45}}
VERSIONS = (1, 2)


class Policy(_Section):
    """How a window is kept within its budget. `Policy(budget=...)` alone is a good policy."""

    version: Literal[1, 2] = Field(default=2, description="The version of the rules and of these defaults.")
    budget: Annotated[int, Field(ge=1, le=10**9, strict=True), _WHOLE] = Field(description="Tokens in a view.")
    counter: Name = Field(default="estimate", description="estimate, chars/4, or a counter given to the Ledger.")
    scorer: Name = Field(default="relevance", description="relevance, or a scorer given to the Ledger.")
    instructions: Text = Field(default="", description="Pinned text, added to the system prompt of every view.")
    low_water: Fraction = Field(default=0.45, description="The part of the room that a prune cuts to.")
    floor: Fraction = Field(default=0.0, description="The least share of the kept total that a survivor may have.")
    horizon: Annotated[tuple[Text, ...], Field(max_length=32)] = Field(default=(), description="Expected queries.")
    failure_turns: Count = Field(default=60, description="For how many turns a tool's failure is kept. 0 is for ever.")
    alternate: Switch = Field(default=False, description="Keep the strict order of roles that some templates demand.")
    thinking: Literal["strip", "keep"] = Field(
        default="strip", description="What becomes of signed thinking once something before it has changed."
    )
    tools: ToolRoles = ToolRoles()
    limits: Limits = Limits()
    shares: Shares = Shares()
    costs: Costs = Costs()
    recall: Recall = Recall()
    summaries: Summaries = Summaries()
    provenance: ProvenanceBudget = ProvenanceBudget()
    guards: Guards = Guards()
    doors: Literal["cued", "all"] = Field(default="cued", description="Which of the user's words are one-way doors.")
    halt_on: Annotated[tuple[Door, ...], AfterValidator(lambda doors: tuple(sorted(set(doors))))] = Field(
        default=(), description="The one-way doors that refuse the turn."
    )
    on_unstable: Literal["apply", "halt"] = Field(default="apply", description="When a scorer does not settle.")
    approvers: tuple[Annotated[str, AfterValidator(_verifier_key)], ...] = Field(
        default=(), description="Verifier keys. If any is named, every amendment needs the signature of one."
    )

    def __init__(self, /, *unnamed: Never, **fields: Any) -> None:
        if unnamed:
            raise InvalidPolicyError(
                "a policy's fields are given by name, as in Policy(budget=8000). Policy.load reads them from a file"
            )
        version = fields["version"] if fields.get("version") in VERSIONS else VERSIONS[-1]
        if later := _too_new(fields, version):
            raise InvalidPolicyError(f"invalid policy: version {version} has no {', '.join(later)}")
        try:
            super().__init__(**_merged(_DEFAULTS.get(version, {}), fields))
        except ValidationError as error:
            raise InvalidPolicyError("invalid policy: " + "; ".join(map(_cause, error.errors()[:10]))) from None

    @classmethod
    def strict(cls, /, *unnamed: Never, **fields: Any) -> Self:
        """A policy that halts at every one-way door, and counts all of the user's words as one."""
        halts = {
            "doors": "all",
            "halt_on": ("user-words", "negative-result", "load-bearing"),
            "on_unstable": "halt",
            "provenance": {"on_excess": "halt"},
        }
        return cls(*unnamed, **_merged(halts, fields))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Reads a policy from a TOML or JSON file."""
        if not isinstance(path, str | PathLike):
            raise InvalidPolicyError(f"Policy.load takes the path of a file, not {type(path).__name__}")
        try:
            with open(path, encoding="utf-8-sig") as file:
                text = file.read(_LARGEST_FILE + 1)
            if len(text) > _LARGEST_FILE:
                raise ValueError(f"it is longer than {_LARGEST_FILE:,} characters")
            if not text.strip():
                raise ValueError("it is empty, and a budget must be given")
            is_json = text.lstrip().startswith("{") or Path(path).suffix.lower() == ".json"
            fields = json.loads(text, object_pairs_hook=_no_repeats) if is_json else tomllib.loads(text)
            if not isinstance(fields, dict):
                raise ValueError(f"expected an object with a budget, not {type(fields).__name__}")
            return cls(**fields)
        except OSError as error:
            cause = error.strerror
        except UnicodeError:
            cause = "it is not UTF-8 text: save it as UTF-8"
        except json.JSONDecodeError as error:
            cause = syntax_fault(error)
        except tomllib.TOMLDecodeError as error:
            slips = {"```": ": remove the Markdown fence", "\xa0": ": replace its no-break spaces"}
            cause = f"it is not TOML: {error}" + "".join(hint for slip, hint in slips.items() if slip in text)
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise InvalidPolicyError(f"{path}: {cause}")

    @model_serializer(mode="wrap")
    def _own_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves out the fields of later versions, which would change the stored text and so the policy's hash."""
        fields: dict[str, Any] = dump(self)
        for section, _, name in (each.rpartition(".") for each in _too_new(fields, self.version)):
            del (fields[section] if section else fields)[name]
        return fields

    def changed(self, /, *unnamed: Never, **fields: Any) -> Self:
        """This policy with some fields changed. A section is merged, not replaced.

        With another `version`, every field that was at its default takes that version's default.
        """
        chosen = self.model_dump(mode="json", exclude_unset=True)
        if fields.get("version", self.version) != self.version:
            usual = Policy(version=self.version, budget=1).model_dump(mode="json")
            chosen = {**_differing(chosen, usual), "budget": self.budget}
        return type(self)(*unnamed, **_merged(chosen, fields))

    def under(self, version: int) -> Self:
        """This policy as one of `version`. It stays as it is if it names a version, or has a field that one lacks."""
        chosen = self.model_dump(mode="json", exclude_unset=True)
        return self if "version" in chosen or _too_new(chosen, version) else type(self)(**chosen, version=version)

    @property
    def reading(self) -> object:
        """The fields that decide what is read off a message."""
        return self.version, self.counter, self.thinking, self.tools, self.alternate

    @property
    def failure_age(self) -> int:
        """The turns after which a tool's failure is no longer protected, or 0 in a version where none ages."""
        return 0 if "failure_turns" in _LATER_FIELDS.get(self.version, ()) else self.failure_turns

    def canonical(self) -> str:
        """The RFC 8785 form, which is what is stored and hashed."""
        return rfc8785.dumps(self.model_dump(mode="json")).decode()

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.canonical().encode()).hexdigest()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Validates the copy, so that it cannot keep the hash of the original."""
        return type(self)(**{**self.model_dump(exclude_unset=True), **(update or {})})

    def diff(self, other: "Policy") -> tuple[tuple[str, str, str], ...]:
        """Each field that differs: its dotted name, and the old and the new value as JSON."""
        if not isinstance(other, Policy):
            raise InvalidPolicyError(f"a policy can only be compared with a Policy, not {type(other).__name__}")
        old, new = (dict(_flat(policy.model_dump(mode="json"))) for policy in (self, other))
        return tuple(
            (name, old.get(name, "null"), new.get(name, "null"))
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name)
        )


# In place of Pydantic's words, which name Python's types.
_EXPECTED = {
    "tuple_type": "give a list, in square brackets",
    "model_type": "give a section with fields of its own",
    "dict_type": "give a table of names and values",
    "int_type": "give a whole number, without quotes",
    "float_type": "give a number, without quotes",
    "bool_type": "give true or false, without quotes",
    "string_type": "give text, in quotes",
}


def _cause(problem: Mapping[str, Any]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{name} must be given"
    if problem["type"] != "extra_forbidden":
        said = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        return f"{name}: {_EXPECTED.get(problem['type'], said)}"
    known = [*Policy.model_fields, *dict(_flat(Policy(budget=1).model_dump(mode="json")))]
    # In TOML, a key typed below a section's heading falls into that section.
    near = [each for each in known if each.split(".")[-1] == problem["loc"][-1]] or get_close_matches(name, known, 1)
    return f"{name}: unknown key" + (f" (did you mean {near[0]}?)" if near else "")


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = {**base[name], **value} if both else value
    return merged


def _too_new(fields: Mapping[str, Any], version: int) -> list[str]:
    """The dotted names of the fields that a version does not have."""
    names = {*fields, *(f"{name}.{key}" for name, value in fields.items() if isinstance(value, dict) for key in value)}
    return [name for name in _LATER_FIELDS.get(version, ()) if name in names]


def _differing(fields: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _differing(value, usual[name]) if isinstance(usual.get(name), dict) else value
        for name, value in fields.items()
        if value != usual.get(name)
    }


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, rfc8785.dumps(value).decode()


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the key {name!r} is given twice")
        fields[name] = value
    return fields
