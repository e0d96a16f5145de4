"""Changes a SQLite ledger behind the library's back."""

import sqlite3
from contextlib import closing, contextmanager


@contextmanager
def editing(path):
    """A connection in which the view `stored_events` is a plain table. Its rows are written back on leaving."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TEMP TABLE stored_events (originator_id, originator_version, topic, state)")
        db.execute("INSERT INTO temp.stored_events SELECT * FROM main.stored_events")
        yield db
        db.execute("DELETE FROM entries")
        db.execute("INSERT INTO main.stored_events SELECT * FROM temp.stored_events")
