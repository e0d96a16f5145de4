"""Every error that the library raises. They carry positions and hashes, never conversation text."""

from typing import Any


class ProvenanceError(Exception):
    """The base of all errors. Keyword arguments become attributes."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.__dict__.update(details)


class InputError(ProvenanceError, ValueError):
    """The caller gave something unusable. Nothing was stored."""


class InvalidMessageError(InputError):
    """A message is not valid for the window's format, or is past a limit."""


class InvalidPolicyError(InputError):
    """A policy has an unknown key or a value out of range."""


class NotFoundError(InputError):
    """No such ledger, window, turn, message, draft or escalation."""


class RefusedError(ProvenanceError):
    """The request was understood, and the policy or the window's state forbids it."""


class PolicyDriftError(RefusedError):
    """A policy is not the window's own, or an amendment lacks its approval."""

    expected: str
    actual: str


class PinnedOverflowError(RefusedError):
    """The pins and the newest message cannot fit. The turn's messages and the refusal are stored."""

    needed: int
    budget: int
    pins: dict[int, int]


class OneWayDoorError(RefusedError):
    """The turn would lose protected text. Its messages and the refusal are stored."""

    escalation: int
    segments: tuple[int, ...]


class UnstablePruneError(RefusedError):
    """A set-relative scorer did not settle. The turn's messages and the refusal are stored."""

    segments: tuple[int, ...]


class PremiseRemovedError(RefusedError):
    """A required message is not whole in the view."""

    number: int
    version: int
    prune: Any
    queries: tuple[int, ...]
    denominator: dict[int, int]


class OrderDivergenceError(RefusedError):
    """A proposal does not commute with a removal made since the turn that it saw."""

    against: int
    residues: Any


class LegalHoldError(RefusedError):
    """The window is under a legal hold, so nothing in it can be erased."""


class ErasedError(ProvenanceError):
    """The text was erased."""


class PluginError(ProvenanceError):
    """A scorer, counter or summariser that the policy names is missing or misbehaved."""


class KeysError(ProvenanceError):
    """The ledger's keys are missing, unreadable or another ledger's."""


class CorruptLedgerError(ProvenanceError):
    """What is stored is not what was signed."""


class RollbackError(CorruptLedgerError):
    """The store holds less than its anchor covers."""


class LaterReleaseError(ProvenanceError):
    """The record holds something that only a later release writes. Nothing was stored."""

    @classmethod
    def of(cls, what: str) -> "LaterReleaseError":
        return cls(f"{what} that this release does not know: upgrade provenance-es")


class AnchorError(ProvenanceError):
    """An anchor could not be read or written."""


class StoreError(ProvenanceError):
    """The database failed."""


class ConflictError(StoreError):
    """Another writer took the same version first."""


def missing_extra(cause: str, extra: str) -> str:
    """The package is on no index, so the advice must not send pip to one for its name."""
    return f"{cause}: in the folder of provenance-es's source, run `pip install '.[{extra}]'`"
