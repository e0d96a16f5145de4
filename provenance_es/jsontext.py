"""Lossless JSON for messages: lone surrogates and big integers survive, and NaN is refused."""

import json
from typing import Any

from pydantic import BaseModel

from provenance_es import limits
from provenance_es.errors import InvalidMessageError

Message = dict[str, Any]
_SLIPS = {
    "`": "remove the Markdown fence",
    **dict.fromkeys("/#", "remove the comment"),
    **dict.fromkeys("'\u2018\u201c", 'text goes in straight double quotes (")'),
}


def _parsed(value: object) -> dict[Any, Any]:
    """The fields that an SDK's `parse` and `stream` add for the caller. The provider does not take them back."""
    is_parsed = type(value).__name__.startswith("Parsed")
    fields = enumerate(value) if isinstance(value, list) else value if isinstance(value, BaseModel) else ()
    found = ((name, (is_parsed and str(name).startswith("parsed")) or _parsed(child)) for name, child in fields)
    return {name: within for name, within in found if within}


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=_parsed(value), warnings=False)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
canonical = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode
_loads = json.JSONDecoder().decode


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def encode(value: Any) -> bytes:
    """The stored form of a value, or `InvalidMessageError` if it is not JSON or is past a limit."""
    try:
        data = utf8(dumps(value))
        if len(data) > limits.MESSAGE_BYTES:
            raise ValueError(f"it is {len(data):,} bytes, and the limit is {limits.MESSAGE_BYTES:,}")
        if data.count(b"{") + data.count(b"[") > limits.NESTING and too_deep(value):
            raise RecursionError
    except RecursionError:
        raise InvalidMessageError(f"it is nested more than {limits.NESTING} deep") from None
    except (TypeError, ValueError) as error:
        raise InvalidMessageError(str(error)) from None
    return data


def decode(data: bytes) -> Any:
    return _loads(data.decode("utf-8", "surrogatepass"))


def syntax_fault(error: json.JSONDecodeError) -> str:
    """Where and why a file that a person saved is not JSON."""
    here = error.doc[error.pos : error.pos + 1]
    cause = _SLIPS.get(here, error.msg.removesuffix(" at").removesuffix(" starting"))
    if here in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        cause = "remove the comma before this bracket"
    return f"line {error.lineno}, column {error.colno} is not JSON: {cause}"


def arguments(text: str) -> Any:
    """A tool call's arguments. Raises `ValueError` alike on every Python, whatever its recursion limit."""
    try:
        value = _loads(text)
    except RecursionError:
        raise ValueError("nested too deep") from None
    if not isinstance(value, dict) or (text.count("{") + text.count("[") > limits.NESTING and too_deep(value)):
        raise ValueError("not an object, or nested too deep")
    return value


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        level = [
            child
            for node in (_plain(each) if isinstance(each, BaseModel) else each for each in level)
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list | tuple | BaseModel)
        ]
    return bool(level)


def clone(value: Any) -> Any:
    """A deep copy of decoded JSON, several times faster than `copy.deepcopy`."""
    if type(value) is dict:
        copy = value.copy()
        for key, child in value.items():
            if type(child) is not str:
                copy[key] = clone(child)
        return copy
    return [clone(child) for child in value] if type(value) is list else value
