"""The ledger's own chain: its origin, its succession of keys, its recoveries and its roll-outs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.record import chain
from provenance_es.record.chain import Commit, Opening, Row, Stamp
from provenance_es.record.signing import VerifierKey, unb64
from provenance_es.record.streams import LEDGER
from provenance_es.record.values import Event


class LedgerCreated(Event):
    """`key` is the first verifier key, and `data_key` the id of the first key that encrypts."""

    name = "ledger-created.1"
    origin: str
    salt: str
    key: str
    data_key: str


class KeysRotated(Event):
    """Signed by the outgoing key, which thereby vouches for its successor."""

    name = "keys-rotated.1"
    key: str
    data_key: str


class KeysRetired(Event):
    """Signed by the new key. Earlier keys vouch for nothing beyond the first `size` leaves of the log."""

    name = "keys-retired.1"
    size: int


class Rekeyed(Event):
    """No evidence needs a data key from before `data_key` any more. `tag_key` is the id of the key of keyed hashes."""

    name = "rekeyed.1"
    data_key: str
    tag_key: str


class Recovered(Event):
    """An operator went on from a log of `size` leaves, and gave up what the checkpoints in `lost` covered."""

    name = "recovered.1"
    size: int
    lost: tuple[str, ...]
    reason: str


class RolledOut(Event):
    """Authorises amendments: each of `moves` is the hash of an old policy and of its successor.

    Every bundle carries this chain, so it holds no policy's text. `approval` is an approver's key and signature.
    """

    name = "rolled-out.1"
    moves: tuple[tuple[str, str], ...]
    reason: str
    approval: tuple[str, str] | None = None

    @property
    def approver(self) -> str | None:
        return self.approval[0] if self.approval else None

    def statement(self, origin: str, number: int) -> bytes:
        """What an approver signs. It names the ledger and the event's place there, so it serves only once."""
        moves = "".join(f"{old} {new}\n" for old, new in self.moves)
        return f"provenance-es roll-out\n{origin}\n{number}\n{moves}".encode()

    def is_approved(self, origin: str, number: int) -> bool:
        key, signature = self.approval or ("", "")
        try:
            return VerifierKey.parse(key).verifies(unb64(signature), self.statement(origin, number))
        except ValueError:
            return False


@dataclass
class Succession:
    """Every commit is signed by the key that was current, so it is authentic if one of those keys is trusted.

    `signed` counts the keys that have signed here. `retired` gives, by key id, the size of the log at retirement.
    `data_keys` are the ids of those that evidence may need. `tag_key` is known once the first of them is retired.
    `later` says why, if the chain holds an event that only a later release can read.
    """

    origin: str = ""
    salt: str = ""
    version: int = 0
    head: bytes = chain.genesis("", LEDGER)
    keys: list[VerifierKey] = field(default_factory=list)
    signed: int = 0
    retired: dict[str, int] = field(default_factory=dict)
    data_keys: list[str] = field(default_factory=list)
    tag_key: str | None = None
    recoveries: list[tuple[Stamp, Recovered]] = field(default_factory=list)
    roll_outs: dict[int, tuple[Stamp, RolledOut]] = field(default_factory=dict)
    later: LaterReleaseError | None = None

    @classmethod
    def read(cls, rows: Iterable[Row]) -> Self:
        """Its version is 0 if there are no rows. A chain that this release cannot read whole is refused."""
        succession = cls.survey(rows)
        if succession.later:
            raise succession.later
        return succession

    @classmethod
    def survey(cls, rows: Iterable[Row], trusted: Iterable[VerifierKey] = ()) -> Self:
        """As `read`, but passes over a later release's events, so that damage elsewhere still shows."""
        succession = cls()
        for commit in chain.commits(rows, succession.head):
            try:
                succession._take(commit, trusted)
            except InputError:
                raise CorruptLedgerError(f"event {commit.version} of the ledger's chain names no valid key") from None
        return succession

    @property
    def rotating(self) -> bool:
        """Whether a rotation has begun and not ended."""
        return len(self.retired) < len(self.keys) - 1

    def _take(self, commit: Commit, trusted: Iterable[VerifierKey]) -> None:
        if self.later and commit.key_id != self.keys[-1].id:
            # The event that could not be read may have brought this key in. The log still holds the chain's heads.
            self.version, self.head = commit.version, commit.head
            return
        try:
            stamp, (event, *others) = commit.stamp(), commit.events()
        except LaterReleaseError as error:
            self.later = self.later or LaterReleaseError(f"the ledger's own chain: {error}")
            if not self.version:
                self._open_as_later(commit, trusted, self.later)
            self._advance(commit, self.keys[-1])
            return
        expected = (KeysRotated, KeysRetired, Rekeyed, Recovered, RolledOut) if self.version else LedgerCreated
        if others or not isinstance(event, expected):
            raise CorruptLedgerError(f"event {commit.version} does not belong in the ledger's chain")
        if isinstance(event, LedgerCreated):
            self.origin, self.salt = event.origin, event.salt
            self.keys, self.data_keys = [VerifierKey.parse(event.key)], [event.data_key]
        self._advance(commit, self.keys[-1])
        if isinstance(event, KeysRotated):
            key = VerifierKey.parse(event.key)
            if key.id in [old.id for old in self.keys] and key != self.keys[-1]:
                raise CorruptLedgerError(f"event {commit.version} of the ledger's chain brings back an old key")
            self.keys += [key] * (key != self.keys[-1])
            self.data_keys += [event.data_key] * ([event.data_key] != self.data_keys[-1:])
        elif isinstance(event, KeysRetired):
            self.retired = {key.id: event.size for key in self.keys[:-1]} | self.retired
        elif isinstance(event, Rekeyed):
            if event.data_key not in self.data_keys:
                raise CorruptLedgerError(f"event {commit.version} of the ledger's chain names an unknown data key")
            self.data_keys, self.tag_key = self.data_keys[self.data_keys.index(event.data_key) :], event.tag_key
        elif isinstance(event, Recovered):
            self.recoveries.append((stamp, event))
        elif isinstance(event, RolledOut):
            self.roll_outs[commit.version] = stamp, event

    def _advance(self, commit: Commit, signer: VerifierKey) -> None:
        if not commit.signed_by(signer):
            raise CorruptLedgerError(f"the signature on event {commit.version} of the ledger's chain does not hold")
        self.version, self.head, self.signed = commit.version, commit.head, len(self.keys)

    def _open_as_later(self, commit: Commit, trusted: Iterable[VerifierKey], later: LaterReleaseError) -> None:
        """Without an origin and a key nothing can be checked, except this commit's signature if its key is trusted."""
        opening = Opening.of(commit.rows[0])
        if opening.origin is not None and opening.key is not None:
            self.origin, self.keys = opening.origin, [VerifierKey.parse(opening.key)]
            return
        for key in trusted:
            if key.id == commit.key_id:
                self._advance(commit, key)
        raise later
