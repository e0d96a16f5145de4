"""Snapshots, for fast reopening. They are a cache: encrypted, authenticated, and never read by replay."""

import hashlib
from array import array
from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from provenance_es.domain.state import State
from provenance_es.evidence.v1.text_index import TextIndex


@cache
def schema() -> str:
    """Names the shape of `State`, down to its last field. A snapshot is bound to it, so any change retires them all."""
    empty = State()
    tables = [*vars(empty), *(table.typecode for table in empty.arrays)]
    return hashlib.sha256(repr((_shape(State), tables)).encode()).hexdigest()[:16]


def _shape(kind: Any) -> object:
    if get_origin(kind) is Annotated:
        return _shape(get_args(kind)[0])
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return [(name, _shape(field.annotation)) for name, field in kind.model_fields.items()]
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return [(name, _shape(hint)) for name, hint in get_type_hints(kind).items()]
    return [*map(_shape, get_args(kind))] or getattr(kind, "__name__", kind if isinstance(kind, str | int) else "")


def _index_shape(text_index: TextIndex) -> bytes:
    """Which index a window has depends on its policy, so this is checked once the state has been read."""
    return " ".join([type(text_index).__module__, *vars(text_index)]).encode()


@cache
def _adapter() -> TypeAdapter[tuple[State]]:
    return TypeAdapter(tuple[State], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def pack(head: bytes, last_row: bytes, state: State, text_index: TextIndex) -> bytes:
    sections = [
        head,
        last_row,
        _adapter().dump_json((state,)),
        *(table.tobytes() for table in state.arrays),
        _index_shape(text_index),
        *text_index.dump(),
    ]
    return b"".join([bytes([len(sections)]), array("q", map(len, sections)).tobytes(), *sections])


def unpack(data: bytes) -> tuple[bytes, bytes, State, Sequence[bytes]]:
    """The head, the last row's digest, the state, and what `load_index` takes."""
    start = 1 + 8 * data[0]
    ends = accumulate(array("q", data[1:start]), initial=start)
    head, last_row, fields, *sections = (data[first:last] for first, last in pairwise(ends))
    (state,) = _adapter().validate_json(fields)
    for table, cells in zip(state.arrays, sections, strict=False):
        table.frombytes(cells)
    return head, last_row, state, sections[len(state.arrays) :]


def load_index(text_index: TextIndex, sections: Sequence[bytes]) -> None:
    if sections[0] != _index_shape(text_index):
        raise ValueError("the snapshot holds another kind of index")
    text_index.load(sections[1:])
