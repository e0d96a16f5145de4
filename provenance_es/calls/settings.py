"""Sorts a call's settings: credentials are dropped, known knobs go on the chain, and the rest is evidence."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from provenance_es import jsontext, limits
from provenance_es.domain.calls import is_name
from provenance_es.errors import InputError, InvalidMessageError


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


# Names are compared in lower case and without underscores or hyphens, so `top_p` is also `topP`.
_SECRET = re.compile(
    r"(headers|query|auth|authconfig|authorization|cookies?|credentials?|password|passwd|secrets?|signature"
    r"|(api|access|secret|private|subscription)key(id)?|(?<!eos)(?<!bos)(?<!pad)token)$|^key$"
)
_URL_SECRETS = re.compile(r"^(\w+://)(?:[^/?#]*@)?([^/?#]*)([^?#]*).*", re.DOTALL)
# The parts of a tool's definition whose names its author chose, and so are no credentials whatever they are.
_AUTHORED = re.compile(r"(function|declarations|parameters|properties|defs|schema|examples|configs|filters)$")
# The turn itself records these, so they are not kept as settings.
_OF_THE_VIEW = _names("messages input contents system instructions systeminstruction tools")
_MODELS = ("model", "modelid", "modelname")
# Only the settings below go on the chain unencrypted. Any other name or number may be personal data.
_GROUPS = _names(
    "reasoning thinking text responseformat format toolchoice streamoptions outputconfig config generationconfig "
    "thinkingconfig inferenceconfig additionalmodelrequestfields toolconfig functioncallingconfig extrabody "
    "extraargs modelkwargs performanceconfig blockbinding"
)
_NUMBERS = _names(
    "temperature topp topk minp seed n maxtokens maxcompletiontokens maxoutputtokens maxtoolcalls budgettokens "
    "frequencypenalty presencepenalty repetitionpenalty logprobs toplogprobs candidatecount thinkingbudget stream "
    "store background paralleltoolcalls disableparalleltooluse includeusage includethoughts strict timeout "
    "maxretries thinking"
)
_WORDS = _names(
    "type mode effort reasoningeffort summary verbosity toolchoice servicetier truncation thinking thinkinglevel "
    "display latency speed responsemimetype promptcacheretention prefixmismatchbehavior"
)


class Settings(NamedTuple):
    """`clear` pairs dotted names with JSON. `whole` is all but the credentials, if that is more than `clear` says."""

    model: str | None
    clear: tuple[tuple[str, str], ...]
    whole: dict[str, Any] | None


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def without_logins(tools: Any, depth: int = 0) -> Any:
    """A provider's own tool, such as a remote MCP server, may come with credentials, which the model never reads."""
    if depth > limits.NESTING or not isinstance(tools, dict | list):
        return tools
    if isinstance(tools, list):
        return [without_logins(each, depth + 1) for each in tools]
    kept = {}
    for name, value in tools.items():
        folded = _folded(str(name))
        if folded.endswith("url") and isinstance(value, str):
            # Some servers take their key in the path.
            kept[name] = _URL_SECRETS.sub(r"\1\2", value)
        elif not _SECRET.search(folded):
            kept[name] = value if _AUTHORED.search(folded) else without_logins(value, depth + 1)
    return kept


def _kept(value: Any, depth: int, is_group: bool = False) -> Any:
    """As JSON, without credentials. An object that has no JSON form goes by its type: its `repr` may show a key."""
    if depth > limits.NESTING:
        raise InvalidMessageError(f"it is nested more than {limits.NESTING} deep")
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, exclude_none=True)
    if isinstance(value, Mapping):
        return {
            str(name): _kept(
                without_logins(child) if folded == "mcpservers" else child, depth + 1, is_group and folded in _GROUPS
            )
            for name, child in value.items()
            if not _SECRET.search(folded := _folded(str(name))) and not (is_group and folded in _OF_THE_VIEW)
        }
    if isinstance(value, list | tuple):
        return [_kept(child, depth + 1) for child in value]
    if type(value) is str:
        return _URL_SECRETS.sub(r"\1\2\3", value)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, str | int | float | None):
        return to_jsonable_python(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _leaves(group: dict[str, Any], prefix: str) -> Iterator[tuple[str, str] | None]:
    """None stands for a setting that may not be in the clear."""
    for name, value in group.items():
        folded = _folded(name)
        if not is_name(prefix + name):
            yield None
        elif folded in _GROUPS and isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            is_word = folded in _WORDS and len(value) <= 32
            yield (prefix + name, f'"{value}"') if (is_word or folded in _MODELS) and is_name(value) else None
        else:
            is_number = folded in _NUMBERS and (value is None or (isinstance(value, int | float) and abs(value) < 1e20))
            yield (prefix + name, jsontext.dumps(value)) if is_number else None


def sort_settings(given: Any) -> Settings:
    if not isinstance(given, Mapping):
        raise InputError(f"settings must be a dict, such as {{'model': 'gpt-5'}}, not {type(given).__name__}")
    try:
        whole = _kept(given, 0, is_group=True)
        leaves = list(_leaves(whole, ""))
        if not all(leaves):
            jsontext.encode(whole)
    except InvalidMessageError as error:
        raise InputError(f"settings= is not valid: {error}") from None
    clear = tuple(filter(None, leaves))
    model = next((value[1:-1] for name, value in clear if _folded(name) in _MODELS), None)
    return Settings(model, clear, None if all(leaves) else whole)


def nested(clear: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    """The settings that stand in the clear, in the shape in which they were given."""
    settings: dict[str, Any] = {}
    for path, value in clear:
        *groups, name = path.split(".")
        holder = settings
        for group in groups:
            if not isinstance(holder.get(group), dict):
                holder[group] = {}
            holder = holder[group]
        holder[name] = jsontext.decode(value.encode())
    return settings
