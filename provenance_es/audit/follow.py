"""Every window's records in one order, for read models. The order is the log's, so it costs writers nothing."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from provenance_es.domain.events import Event
from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.record.chain import Stamp
from provenance_es.record.log import LOST, Leaf, salt_of, salted_id
from provenance_es.record.streams import EVENTS, LEDGER, LOG, marks_of
from provenance_es.store.store import Store
from provenance_es.writer.aggregate import Record, records_of

# A position is the number of a leaf in the log times this, plus the record's version in its window.
_VERSIONS = 2**28


class Followed(NamedTuple):
    """A `Record` with its `position`, which only grows, has gaps, and is the same in every copy of the ledger."""

    position: int
    window: str
    version: int
    event: Event
    stamp: Stamp

    @property
    def actor(self) -> str | None:
        return self.stamp.actor

    @property
    def at(self) -> datetime:
        return Record(*self[1:]).at


class Follower:
    """The log names a chain by a salted hash, so this remembers the streams by those names."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursor: str | None = None
        self._unsettled: set[str] = set()
        self._streams = {LOST.chain: LEDGER, salted_id(store.keyring.succession.salt, LEDGER): LEDGER}

    def follow(self, after: int) -> Iterator[Followed]:
        """The records up to the end of the log, which a writer first extends to all that has been committed."""
        store = self._store
        if store.writable:
            self._meet()
            for stream in sorted(self._unsettled):
                self._unsettled.discard(stream)
                try:
                    if self._lags(stream):
                        store.checkpointer.note(stream, store.head(stream), 0)
                except BaseException:
                    self._unsettled.add(stream)
                    raise
            store.checkpointer.checkpoint_or_warn()
        store.keyring.follow()
        size = store.log.size(store.keyring.succession.keys)
        if not 0 <= after < (size + 1) * _VERSIONS:
            raise InputError(f"the log has no position {after}: it is another ledger's, or this one was rolled back")
        return self._records(after, size)

    def _meet(self) -> None:
        """Takes note of the streams that have changed since the last call."""
        database = self._store.database
        cursor, changed = database.changed(self._cursor)
        streams = [EVENTS + window for window in (database.windows() if changed is None else changed)]
        for stream in streams:
            if first := database.row(stream, 1):
                self._streams[salted_id(salt_of(first), stream)] = stream
        self._unsettled.update(streams)
        self._cursor = cursor

    def _lags(self, stream: str) -> bool:
        mark = self._store.log.mark(stream)
        return mark is None or self._store.database.row(stream, mark.version + 1) is not None

    def _records(self, after: int, size: int) -> Iterator[Followed]:
        number = max(0, after // _VERSIONS - 1)
        for row in self._store.database.rows(LOG, number, size):
            if row.version != (number := number + 1):
                raise CorruptLedgerError(f"row {number} of the log is missing: run `provenance-es verify`")
            for record in self._covered_by(Leaf.parse(row.data.partition(b"\n")[0])):
                if (position := number * _VERSIONS + record.version) > after:
                    yield Followed(position, *record)

    def _covered_by(self, leaf: Leaf) -> list[Record]:
        """The records since the window's leaf before this one."""
        store = self._store
        if leaf.chain not in self._streams:
            self._meet()
        stream = self._streams.get(leaf.chain)
        if stream is None:
            raise CorruptLedgerError("the log covers a window whose start is gone: run `provenance-es verify`")
        if stream == LEDGER:
            return []
        marks = store.database.select(marks_of(stream), 0, 1, leaf.version - 1, newest=True)
        start = Leaf.parse(marks[0].data) if marks else Leaf(leaf.chain, 0, store.genesis(stream))
        window, commits = stream.removeprefix(EVENTS), list(store.read(stream, *start[1:], leaf.version))
        if not commits or commits[-1].head != leaf.head:
            raise CorruptLedgerError(
                f"the events of window {window!r} up to {leaf.version} are not those checkpointed: "
                "run `provenance-es verify`"
            )
        return [record for commit in commits for record in records_of(window, commit)]
