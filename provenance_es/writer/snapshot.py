"""Snapshots, for fast reopening. They are a cache: encrypted, authenticated, and never read by replay."""

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from pydantic import ConfigDict, TypeAdapter

from provenance_es.domain.state import State
from provenance_es.evidence.v1.text_index import TextIndex

# Raise this whenever `State` or `TextIndex` changes, so that older snapshots are ignored.
SCHEMA = 3


@cache
def _adapter() -> TypeAdapter[tuple[State]]:
    return TypeAdapter(tuple[State], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def pack(head: bytes, last_row: bytes, state: State, text_index: TextIndex) -> bytes:
    sections = [
        head,
        last_row,
        _adapter().dump_json((state,)),
        *(table.tobytes() for table in state.arrays),
        *text_index.dump(),
    ]
    return b"".join([bytes([len(sections)]), array("q", map(len, sections)).tobytes(), *sections])


def unpack(data: bytes) -> tuple[bytes, bytes, State, Sequence[bytes]]:
    """The head, the last row's digest, the state, and what `TextIndex.load` takes."""
    start = 1 + 8 * data[0]
    ends = accumulate(array("q", data[1:start]), initial=start)
    head, last_row, fields, *sections = (data[first:last] for first, last in pairwise(ends))
    (state,) = _adapter().validate_json(fields)
    for table, cells in zip(state.arrays, sections, strict=False):
        table.frombytes(cells)
    return head, last_row, state, sections[len(state.arrays) :]
