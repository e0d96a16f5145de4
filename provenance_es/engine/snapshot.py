"""Snapshots, for fast reopening. They are a cache: encrypted, authenticated, and never read by replay."""

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from pydantic import ConfigDict, TypeAdapter

from provenance_es.domain.state import State
from provenance_es.engine.memory import Memory

# Raise this whenever `State` or `Memory` changes, so that older snapshots are ignored.
SCHEMA = 2


@cache
def _adapter() -> TypeAdapter[tuple[State]]:
    return TypeAdapter(tuple[State], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def pack(head: bytes, last_row: bytes, state: State, memory: Memory) -> bytes:
    memory.index.sweep()
    postings = memory.index.postings
    sections = [
        head,
        last_row,
        _adapter().dump_json((state,)),
        *(table.tobytes() for table in state.arrays),
        b" ".join(postings),
        bytes(map(len, postings.values())),
        b"".join(postings.values()),
        array("q", memory.seen).tobytes(),
        array("q", memory.seen.values()).tobytes(),
    ]
    return b"".join([bytes([len(sections)]), array("q", map(len, sections)).tobytes(), *sections])


def unpack(data: bytes) -> tuple[bytes, bytes, State, Sequence[bytes]]:
    """The head, the last row's digest, the state, and what `restore` takes."""
    start = 1 + 8 * data[0]
    ends = accumulate(array("q", data[1:start]), initial=start)
    head, last_row, fields, *sections = (data[first:last] for first, last in pairwise(ends))
    (state,) = _adapter().validate_json(fields)
    for table, cells in zip(state.arrays, sections, strict=False):
        table.frombytes(cells)
    return head, last_row, state, sections[len(state.arrays) :]


def restore(memory: Memory, sections: Sequence[bytes], messages: int) -> None:
    terms, lengths, postings, fingerprints, firsts = sections
    cells, bounds = array("i", postings), pairwise(accumulate(lengths, initial=0))
    memory.index.postings.update(zip(terms.split(), (cells[first:last] for first, last in bounds), strict=True))
    memory.seen.update(zip(array("q", fingerprints), array("q", firsts), strict=True))
    memory.messages = messages
