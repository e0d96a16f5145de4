"""The hash chain: how events become rows, and how rows are read back and checked.

A row's bytes are the event's JSON. The last row of a commit goes on with two more lines, the commit's stamp
and its signature. Bytes are serialised once, and only ever hashed as stored.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from pydantic import ConfigDict, ValidationError

from provenance_es.errors import CorruptLedgerError, LaterReleaseError
from provenance_es.record.signing import Signer, VerifierKey, b64, unb64
from provenance_es.record.values import REGISTRY, Event, Value

_SIGNED = b"provenance-es commit\n"
_ALGORITHM = b"ed25519"


class Row(NamedTuple):
    version: int
    name: str
    data: bytes


class Stamp(Value):
    """When a commit was made, in microseconds since 1970, by whom, and under which keyed idempotency tag."""

    at: int
    actor: str | None = None
    key: str | None = None


class Opening(Value):
    """What the first event of a chain holds in every release, whatever its name and its other fields.

    Only the ledger's own chain has an `origin` and a `key`.
    """

    model_config = ConfigDict(extra="ignore")
    salt: str | None = None
    origin: str | None = None
    key: str | None = None

    @classmethod
    def of(cls, first: Row) -> Self:
        try:
            return cls.model_validate_json(first.data.partition(b"\n")[0])
        except ValidationError:
            raise CorruptLedgerError("the chain does not start with its opening event", version=1) from None


def genesis(origin: str, stream: str) -> bytes:
    return hashlib.sha256(f"provenance-es chain\n{origin}\n{stream}".encode()).digest()


def link(head: bytes, version: int, name: str, data: bytes) -> bytes:
    return hashlib.sha256(b"%b%d\n%b\n%b" % (head, version, name.encode(), data)).digest()


def _json(value: Value) -> bytes:
    return value.__pydantic_serializer__.to_json(value, exclude_defaults=True)


def seal(head: bytes, version: int, events: Sequence[Event], stamp: Stamp, signer: Signer) -> tuple[list[Row], bytes]:
    """The rows of one commit that follows `version`, and the head after them."""
    rows = [Row(version + place, event.name, _json(event)) for place, event in enumerate(events, 1)]
    for row in rows[:-1]:
        head = link(head, *row)
    version, name, data = rows[-1]
    data += b"\n" + _json(stamp)
    signature = signer.sign(_SIGNED + link(head, version, name, data))
    rows[-1] = Row(version, name, b"%b\n%b %b %b" % (data, _ALGORITHM, signer.key.id.encode(), b64(signature).encode()))
    return rows, link(head, *rows[-1])


class Commit(NamedTuple):
    """Rows that were written together. `previous` is the head before the last of them."""

    rows: list[Row]
    previous: bytes
    head: bytes

    @property
    def version(self) -> int:
        return self.rows[-1][0]

    @property
    def key_id(self) -> str:
        """The id of the key that the commit claims to be signed with."""
        data = self.rows[-1][2]
        start = data.rfind(b"\n") + len(_ALGORITHM) + 2
        return data[start : start + 8].decode("ascii", "replace")

    def signed_by(self, key: VerifierKey) -> bool:
        version, name, data = self.rows[-1]
        body, _, line = data.rpartition(b"\n")
        try:
            algorithm, key_id, signature = line.split(b" ")
            signed = _SIGNED + link(self.previous, version, name, body)
            return (algorithm, key_id) == (_ALGORITHM, key.id.encode()) and key.verifies(unb64(signature), signed)
        except ValueError:
            return False

    def stamp(self) -> Stamp:
        try:
            return Stamp.model_validate_json(self.rows[-1][2].split(b"\n")[1])
        except ValidationError as error:
            refuse_if_later(error, f"the stamp of event {self.version}")
            raise CorruptLedgerError(f"the stamp of event {self.version} is malformed", version=self.version) from None

    def events(self) -> list[Event]:
        return [parse(*row) for row in self.rows]


def parse(version: int, name: str, data: bytes) -> Event:
    if name not in REGISTRY:
        raise LaterReleaseError.of(f"event {version} has a name")
    try:
        return REGISTRY[name].model_validate_json(data.partition(b"\n")[0])
    except ValidationError as error:
        refuse_if_later(error, f"event {version}")
        raise CorruptLedgerError(f"event {version} is not a valid {name}", version=version) from None


def refuse_if_later(error: ValidationError, what: str) -> None:
    """An unknown field, or an unknown word where only some are allowed, is a later release's if it was signed."""
    if any(problem["type"] in ("extra_forbidden", "literal_error") for problem in error.errors()):
        raise LaterReleaseError.of(f"{what} has a field or a value") from None


def commits(rows: Iterable[Row], head: bytes, version: int = 0) -> Iterator[Commit]:
    """Groups and hashes the rows that follow a head. Signatures are the caller's to check."""
    group: list[Row] = []
    for row in rows:
        version += 1
        if row[0] != version:
            raise CorruptLedgerError(f"event {version} is missing", version=version)
        previous, head = head, link(head, *row)
        group.append(row)
        if b"\n" in row[2]:
            yield Commit(group, previous, head)
            group = []
    if group:
        raise CorruptLedgerError(f"the events after {version - len(group)} have no signature", version=version)
