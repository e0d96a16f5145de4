"""Looking after a ledger in PostgreSQL. This module needs the `postgres` extra."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from os import PathLike
from typing import NamedTuple

from provenance_es.audit.verify import verify
from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.record.chain import Row
from provenance_es.record.streams import LEDGER
from provenance_es.store import schema
from provenance_es.store.database import Database, Url, connect
from provenance_es.store.postgres import Postgres
from provenance_es.store.sqlite import SQLite
from provenance_es.store.whereabouts import AnchorsGiven, KeysGiven, whereabouts
from provenance_es.verifier.findings import Report

Roles = str | Sequence[str]


class Initialised(NamedTuple):
    """`created` is false if the tables were there already."""

    schema: str
    created: bool


class Copied(NamedTuple):
    """`report` is of verifying the copy."""

    rows: int
    report: Report


def init(url: str, *, writer: Roles = (), reader: Roles = (), eraser: Roles = ()) -> Initialised:
    """Creates a ledger's tables, unless they exist, and grants existing roles their rights."""
    roles = {"writer": writer, "reader": reader, "eraser": eraser}
    listed = {kind: [names] if isinstance(names, str) else names for kind, names in roles.items()}
    return Initialised(*schema.create(Url(url), listed))


def purge(url: str) -> None:
    """Rewrites the tables' files without what was erased. Every other use of the ledger waits meanwhile."""
    schema.rewrite(Url(url))


def copy(source: str | PathLike[str], url: str, *, keys: KeysGiven = None, anchors: AnchorsGiven = ()) -> Copied:
    """Copies a SQLite ledger, byte for byte, to an empty PostgreSQL one, and verifies the copy.

    `keys` and `anchors` are the source's, and go on serving the copy.
    """
    with closing(connect(source, "read")) as old, closing(Postgres(Url(url), "write")) as new:
        if not isinstance(old, SQLite) or old.last(LEDGER) is None:
            raise InputError(f"{old.location} is not a SQLite ledger")
        # A URL has no folder beside it, so the source's defaults are spelled out.
        folder, secret, anchors = whereabouts(source, keys, anchors)

        def unchanged() -> Iterator[tuple[str, Row]]:
            before = old.changes()
            yield from _rows(old)
            if old.changes() != before:
                raise InputError(f"{old.location} was written to meanwhile, so nothing was copied: stop its writers")

        new.load(unchanged())
        rows = 0
        for original, copied in zip_longest(_rows(old), _rows(new)):
            if original != copied:
                raise CorruptLedgerError(
                    f"{new.location} differs from {old.location}: one of them was written to just after the copy"
                )
            rows += 1
    return Copied(rows, verify(url, keys=secret or folder, anchors=anchors))


def _rows(database: Database) -> Iterator[tuple[str, Row]]:
    return ((stream, row) for stream in database.streams() for row in database.rows(stream, -(2**62)))
