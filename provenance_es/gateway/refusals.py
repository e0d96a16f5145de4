"""The gateway's own errors. They hold no text of a conversation and no credential."""

import logging
import traceback
from pathlib import Path

from provenance_es.errors import InputError, PolicyDriftError, ProvenanceError, RefusedError

logger = logging.getLogger("provenance_es")


class RefusalError(Exception):
    """An HTTP status, a code for programs, and a sentence for people."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"provenance-es gateway: {message}")
        self.status, self.code = status, code


def refusal_for(error: Exception) -> RefusalError:
    """What is wrong with the ledger is for the operator's log: it may name the database, or another window."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, PolicyDriftError):
        advice = (
            "the conversation began under another policy. The operator can move it with `provenance-es policy "
            "roll-out LEDGER OLD NEW --actor NAME --reason WHY`, where OLD and NEW are budgets or policy files"
        )
        return RefusalError(400, "policy_drift", advice)
    if isinstance(error, InputError | RefusedError):
        return RefusalError(400, "invalid_request" if isinstance(error, InputError) else "turn_refused", str(error))
    logger.error("a request failed: %s", cause_of(error))
    if isinstance(error, ProvenanceError):
        return RefusalError(
            503, "ledger_unavailable", "the ledger cannot be written, so nothing was sent: see the gateway's log"
        )
    return RefusalError(500, "internal_error", "an unexpected error stopped the request: see the gateway's log")


def cause_of(error: Exception) -> str:
    """Another library's message may quote a conversation or a key, so only its place is given."""
    if isinstance(error, ProvenanceError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"an unexpected {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
