"""Counts each window's prunes in a projection of the `eventsourcing` library, which resumes where it stopped."""

from typing import Any

from eventsourcing.persistence import Tracking
from eventsourcing.projection import Projection
from eventsourcing.sqlite import SQLiteDatastore, SQLiteTrackingRecorder

from provenance_es import Ledger, Policy


class PruneCounts(SQLiteTrackingRecorder):
    def construct_create_table_statements(self) -> list[str]:
        own = "CREATE TABLE IF NOT EXISTS prunes (window TEXT PRIMARY KEY, count INTEGER)"
        return [*super().construct_create_table_statements(), own]

    def count(self, window: str, tracking: Tracking) -> None:
        """The count and the position are saved in one transaction, so no record is counted twice."""
        with self.datastore.transaction(commit=True) as cursor:
            self._insert_tracking(cursor, tracking)
            cursor.execute("INSERT INTO prunes VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", [window])

    def counts(self) -> dict[str, int]:
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute("SELECT window, count FROM prunes")
            return {row["window"]: row["count"] for row in cursor.fetchall()}


class Prunes(Projection[PruneCounts]):
    def process_event(self, record: Any, tracking: Tracking) -> None:
        if record.event.name == "pruned.1":
            self.view.count(record.window, tracking)
        else:
            self.view.insert_tracking(tracking)


def catch_up(ledger: Ledger, projection: Prunes) -> None:
    for record in ledger.follow(after=projection.view.max_tracking_id("audit")):
        projection.process_event(record, Tracking("audit", record.position))


view = PruneCounts(SQLiteDatastore("prunes.db"))
view.create_table()
with Ledger("audit.db") as ledger:
    for turn in range(24):
        window = ledger.window(f"chat-{turn % 2}", Policy(budget=400))
        window.advance({"role": "user", "content": f"What about parcel {turn}?"})
        window.append({"role": "assistant", "content": f"Parcel {turn} is on its way. " * 12})
        if turn % 8 == 7:
            catch_up(ledger, Prunes(view))
    print(view.counts())
    assert view.counts() == {name: ledger.window(name).status().prunes for name in ledger.windows()}
