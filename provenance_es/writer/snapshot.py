"""Snapshots, for fast reopening. They are a cache: encrypted, authenticated, and never read by replay."""

import hashlib
import json
import logging
import sys
from array import array
from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from provenance_es.domain.policy import Policy
from provenance_es.domain.state import State
from provenance_es.errors import CorruptLedgerError, ProvenanceError
from provenance_es.evidence.v1.text_index import TextIndex
from provenance_es.record.chain import Row
from provenance_es.record.streams import EVENTS
from provenance_es.store.store import Store

logger = logging.getLogger("provenance_es")
# A snapshot is due after this many events, or a sixteenth of the history if that is more; on closing, sooner.
_DUE_EVENTS = 1500
_CLOSING_EVENTS = 150
# It is also due after this much text, or four times the last snapshot's size if that is more.
_DUE_BYTES = 8 * 2**20
_CLOSING_BYTES = 2**18
# A snapshot holds the search index, and in a small one a few words would show in the size.
_SMALLEST = 2**15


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
        # A policy is serialised in Python, and an interrupt in there would come out of this call as a ValueError.
        _adapter().dump_json((state,), exclude={0: {"lineage"}}),
        "\n".join(policy.canonical() for policy in state.lineage).encode(),
        *(table.tobytes() for table in state.arrays),
        _index_shape(text_index),
        *text_index.dump(),
    ]
    return b"".join([bytes([len(sections)]), array("q", map(len, sections)).tobytes(), *sections])


class Saved(NamedTuple):
    """A snapshot that was opened. It has the digest of the row that it follows."""

    head: bytes
    last_row: bytes
    state: State
    index_sections: Sequence[bytes]

    def load_index(self, text_index: TextIndex) -> None:
        if self.index_sections[0] != _index_shape(text_index):
            raise ValueError("the snapshot holds another kind of index")
        text_index.load(self.index_sections[1:])


def unpack(data: bytes) -> Saved:
    start = 1 + 8 * data[0]
    ends = accumulate(array("q", data[1:start]), initial=start)
    head, last_row, fields, policies, *sections = (data[first:last] for first, last in pairwise(ends))
    (state,) = _adapter().validate_json(fields)
    state.lineage = tuple(Policy(**json.loads(text)) for text in policies.split(b"\n"))
    for table, cells in zip(state.arrays, sections, strict=False):
        table.frombytes(cells)
    return Saved(head, last_row, state, sections[len(state.arrays) :])


class Snapshots:
    """Opens and saves one window's snapshot. `version` is that of the last one."""

    def __init__(self, store: Store, window: str, version: int) -> None:
        self._store, self._window, self._version, self._size = store, window, version, 0

    def place(self, version: object) -> str:
        """What its encryption binds it to."""
        return f"{self._store.origin}\nsnapshot {schema()} {sys.byteorder}\n{self._window}\n{version}"

    def _row_digest(self, version: int) -> bytes:
        row = self._store.database.row(EVENTS + self._window, version)
        return hashlib.sha256(row.data).digest() if row else b""

    def open(self) -> Saved | None:
        row = self._store.database.snapshot(self._window)
        if row is None:
            return None
        saved = unpack(self._store.keys.cipher.decrypt(self.place(row.version), row.name, row.data))
        if saved.last_row != self._row_digest(saved.state.version):
            raise CorruptLedgerError("it is of another history")
        return saved

    def is_due(self, version: int, unsaved_bytes: int, closing: bool) -> bool:
        events = _CLOSING_EVENTS if closing else max(_DUE_EVENTS, version // 16)
        text = _CLOSING_BYTES if closing else max(_DUE_BYTES, 4 * self._size)
        return version - self._version >= events or unsaved_bytes >= text

    def save(self, head: bytes, state: State, text_index: TextIndex) -> None:
        store, self._version = self._store, state.version
        try:
            text_index.catch_up()
            data = pack(head, self._row_digest(state.version), state, text_index)
            self._size = len(data)
            store.keyring.follow()
            encrypted = store.keys.cipher.encrypt(self.place(state.version), data, _SMALLEST)
            store.database.put_snapshot(self._window, Row(state.version, *encrypted))
        except ProvenanceError as error:
            logger.warning("no snapshot of window %r was saved: %s", self._window, error)
