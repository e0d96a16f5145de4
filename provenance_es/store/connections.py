"""Connections to PostgreSQL: durable, shared between threads, and never carried across a fork."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from provenance_es.errors import ConflictError, InputError, ProvenanceError, StoreError, missing_extra
from provenance_es.store.database import Url

try:
    import psycopg
    import psycopg_pool  # noqa: F401  (the recorder's module imports it)
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise InputError(missing_extra("PostgreSQL needs its driver", "postgres")) from None

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
Connection = psycopg.Connection[Any]
MOST_CONNECTIONS = 8
RECONNECT_SECONDS = 30.0
# A URL's own options replace these. Without them, a host that vanishes is waited for for hours.
_DEFAULTS = {
    "fallback_application_name": "provenance-es",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
# Every read follows the primary key. A plan that scans or sorts, made while the table was small, would outlast its
# growth. Ruling those out makes other statements look costly enough to compile, which takes a fifth of a second.
_SESSION = """
SELECT current_setting('fsync'), set_config('jit', 'off', false),
    set_config('enable_sort', 'off', false), set_config('enable_seqscan', 'off', false),
    set_config('default_transaction_isolation', 'read committed', false),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END
"""
_ALL: "weakref.WeakSet[Pool]" = weakref.WeakSet()
# Closing a connection that came through a fork would end the parent's session.
_INHERITED: list[Connection] = []


class DisconnectedError(StoreError):
    """The server could not be reached, or its answer did not arrive."""


@contextmanager
def _translating(url: Url, lost: Callable[[], bool]) -> Iterator[None]:
    """The driver's error is not chained, since it holds the connection's password."""
    try:
        yield
    except psycopg.errors.UniqueViolation:
        raise ConflictError("another writer came first") from None
    except psycopg.Error as error:
        cause = error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            cause += ". `provenance-es init` grants the roles of writer, reader and eraser"
        raise (DisconnectedError if lost() else StoreError)(f"{url}: {cause}") from None


def _options(url: Url) -> dict[str, Any]:
    try:
        return {**_DEFAULTS, **conninfo_to_dict(os.fspath(url)), "client_encoding": "UTF8"}
    except (psycopg.Error, UnicodeError):
        # The driver's message quotes the URL.
        raise InputError(f"the URL {url} has an unknown option or is malformed: write % as %25, & as %26") from None


class Pool:
    """Opens connections as threads need them, and passes each new one to `prepare`. It runs no thread."""

    def __init__(self, url: Url, prepare: Callable[[Connection], object] = lambda _: None) -> None:
        self._url, self._prepare = url, prepare
        self._idle: list[Connection] = []
        self._places = threading.Semaphore(MOST_CONNECTIONS)
        self._closed = False
        self._down_since: float | None = None
        _ALL.add(self)

    def after_fork(self) -> None:
        _INHERITED.extend(self._idle)
        self._idle, self._places = [], threading.Semaphore(MOST_CONNECTIONS)

    def _connect(self) -> Connection:
        with _translating(self._url, lambda: True):
            return psycopg.connect(**_options(self._url), autocommit=True)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        with self._places:
            if self._closed:
                raise StoreError("the ledger is closed")
            try:
                connection, ready = self._idle.pop(), True
            except IndexError:
                connection, ready = self._connect(), False
            try:
                with _translating(self._url, lambda: connection.broken):
                    if not ready:
                        if connection.execute(_SESSION).fetchall()[0][0] == "off":
                            logger.warning("%s runs with fsync off: a power cut can lose commits", self._url)
                        self._prepare(connection)
                        ready = True
                    yield connection
            finally:
                if ready and connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    connection.close()
                if self._closed:
                    self._drop_idle()

    def patiently(self, call: Callable[[], T]) -> T:
        """Repeats a call through an outage. Once that has lasted too long, each call gets one try."""
        while True:
            try:
                result = call()
            except DisconnectedError:
                self._drop_idle()
                now = time.monotonic()
                since = self._down_since = self._down_since or now
                if now - since > RECONNECT_SECONDS:
                    raise
                time.sleep(min((now - since) / 2, 1))
            except ProvenanceError:
                self._down_since = None
                raise
            else:
                self._down_since = None
                return result

    def _drop_idle(self) -> None:
        try:
            while True:
                self._idle.pop().close()
        except IndexError:
            pass

    def close(self) -> None:
        self._closed = True
        self._drop_idle()


def _in_child() -> None:
    for pool in _ALL:
        pool.after_fork()


if os.name == "posix":
    os.register_at_fork(after_in_child=_in_child)
