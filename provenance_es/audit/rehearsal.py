"""A ledger in memory, for finding out what a window would do."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Self

from provenance_es.domain.policy import Policy
from provenance_es.errors import ConflictError, StoreError
from provenance_es.evidence.plugins import Plugins
from provenance_es.record.chain import Row
from provenance_es.store.database import PAGE, Database
from provenance_es.store.keys import Keys
from provenance_es.store.store import Store
from provenance_es.window import Window
from provenance_es.writer.open_windows import OpenWindows
from provenance_es.writer.policies import open_window


class Rehearsal:
    """Its windows decide as any others do. It has keys of its own, no anchor and no file, and serves one thread."""

    def __init__(self, plugins: Plugins | None = None) -> None:
        self._windows = OpenWindows(Store(_Memory(), Keys.generate(), [], writable=True), plugins or Plugins(), [], 1)

    def window(self, id: str, policy: Policy, format: str | None = None) -> Window:
        return Window(open_window(self._windows, id, policy, format, None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._windows.close()
        self._windows.store.database.close()


class _Memory(Database):
    location = "the rehearsal"

    def __init__(self) -> None:
        self._streams: dict[str, dict[int, Row]] = {}

    def insert(self, rows: Sequence[tuple[str, Row]]) -> None:
        if any(row.version in self._streams.get(stream, ()) for stream, row in rows):
            raise ConflictError("another writer came first")
        for stream, row in rows:
            self._streams.setdefault(stream, {})[row.version] = row

    def select(
        self, stream: str, after: int = 0, limit: int = PAGE, upto: int | None = None, newest: bool = False
    ) -> list[Row]:
        rows = self._streams.get(stream, {})
        last = next(reversed(rows), 0)
        versions = range(max(after, -1) + 1, (last if upto is None else min(last, upto)) + 1)
        return list(islice((rows[n] for n in (versions[::-1] if newest else versions) if n in rows), limit))

    def streams(self) -> Iterator[str]:
        return iter(sorted(self._streams))

    def erase(self, rows: Sequence[tuple[str, Row]], window: str, evidence: Sequence[int]) -> None:
        raise StoreError("a rehearsal keeps nothing, so it has nothing to erase")

    def replace(self, stream: str, rows: Sequence[Row]) -> None:
        raise StoreError("a rehearsal keeps nothing, so it has nothing to encrypt again")

    def drop_snapshots(self, but: str) -> None:
        """It has none."""

    def snapshot(self, window: str) -> Row | None:
        return None

    def put_snapshot(self, window: str, row: Row) -> None:
        """It is never reopened."""

    def close(self) -> None:
        self._streams.clear()
