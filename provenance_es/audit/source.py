"""Finds what is at a location, a ledger or a bundle, and opens it to be read."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from os import PathLike, fspath

from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import Succession
from provenance_es.store.database import connect, is_url
from provenance_es.store.whereabouts import KeysGiven, whereabouts
from provenance_es.verifier.bundle import BundleSource
from provenance_es.verifier.source import LedgerSource, Source


def ledger_at(location: str | PathLike[str], at_once: bool = False) -> LedgerSource:
    opener = partial(connect, fspath(location), "read")
    return LedgerSource(opener, table=opener() if at_once else None)


def source_at(location: str | PathLike[str]) -> BundleSource | LedgerSource:
    """Closing a file drops the locks that this process holds on it, so SQLite is asked before it is opened."""
    if is_url(location) or not os.path.isfile(location):
        return ledger_at(location)
    try:
        return ledger_at(location, at_once=True)
    except CorruptLedgerError:
        return ledger_at(location)
    except InputError:
        with open(location, "rb") as file:
            if file.read(2) != b"PK":
                raise InputError(f"{location} is not a ledger or a bundle") from None
    return BundleSource(os.path.abspath(location))


@contextmanager
def open_source(location: str | PathLike[str], keys: KeysGiven = None) -> Iterator[tuple[Source, str]]:
    """A ledger or a bundle, with its origin. Nothing is verified, and without the data keys a ledger gives no text."""
    with closing(source_at(location)) as source:
        if isinstance(source, LedgerSource) and (secret := whereabouts(location, keys, ())[1]):
            source.data_keys = secret.data_keys
        succession = Succession.survey(source.rows(LEDGER))
        if not succession.version:
            raise CorruptLedgerError("the ledger's first event is missing")
        yield source, succession.origin
