"""Owns an LLM agent's context window, and records every change so that a stranger can check it."""

from provenance_es.audit.commuting import Conflict
from provenance_es.audit.explain import Story
from provenance_es.audit.export import Bundle
from provenance_es.audit.follow import Followed
from provenance_es.audit.report import report_page
from provenance_es.audit.verify import verify
from provenance_es.calls.record import ModelCall
from provenance_es.calls.reply import Reply
from provenance_es.calls.streams import Stream
from provenance_es.domain.policy import Policy
from provenance_es.errors import (
    AnchorError,
    CorruptLedgerError,
    ErasedError,
    InputError,
    InvalidMessageError,
    InvalidPolicyError,
    KeysError,
    LaterReleaseError,
    LegalHoldError,
    NotFoundError,
    OneWayDoorError,
    OrderDivergenceError,
    PinnedOverflowError,
    PluginError,
    PolicyDriftError,
    PremiseRemovedError,
    ProvenanceError,
    RefusedError,
    RollbackError,
    StoreError,
    UnstablePruneError,
)
from provenance_es.evidence.claims import Claim
from provenance_es.evidence.intake import Entry
from provenance_es.evidence.plugins import ScoreRequest
from provenance_es.evidence.views import View
from provenance_es.ledger import Ledger
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import LocalSigner, Signer, VerifierKey
from provenance_es.store.anchors import Anchor
from provenance_es.store.backup import Backup
from provenance_es.store.keys import Keys
from provenance_es.store.timestamps import TimestampAnchor
from provenance_es.verifier.findings import Finding, Report
from provenance_es.window import Window
from provenance_es.writer.aggregate import Record
from provenance_es.writer.editing import Proposal, Verdict
from provenance_es.writer.erasure import Erasure

__all__ = [
    "Anchor",
    "AnchorError",
    "Backup",
    "Bundle",
    "Checkpoint",
    "Claim",
    "Conflict",
    "CorruptLedgerError",
    "Entry",
    "ErasedError",
    "Erasure",
    "Finding",
    "Followed",
    "InputError",
    "InvalidMessageError",
    "InvalidPolicyError",
    "Keys",
    "KeysError",
    "LaterReleaseError",
    "Ledger",
    "LegalHoldError",
    "LocalSigner",
    "ModelCall",
    "NotFoundError",
    "OneWayDoorError",
    "OrderDivergenceError",
    "PinnedOverflowError",
    "PluginError",
    "Policy",
    "PolicyDriftError",
    "PremiseRemovedError",
    "Proposal",
    "ProvenanceError",
    "Record",
    "RefusedError",
    "Reply",
    "Report",
    "RollbackError",
    "ScoreRequest",
    "Signer",
    "StoreError",
    "Story",
    "Stream",
    "TimestampAnchor",
    "UnstablePruneError",
    "Verdict",
    "VerifierKey",
    "View",
    "Window",
    "report_page",
    "verify",
]
