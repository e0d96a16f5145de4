"""What the operator chooses. No request can change any of it."""

from dataclasses import dataclass, field
from pathlib import Path

from provenance_es.domain.policy import Policy
from provenance_es.ledger import Ledger


@dataclass(frozen=True)
class Options:
    """`callers` gives a name for the SHA-256 of each of the gateway's own tokens. The limits are each worker's."""

    ledger: str = field(repr=False)
    upstream: str
    policy: Policy
    observe: bool = False
    keys: Path | None = None
    anchors: tuple[str, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    callers: dict[bytes, str] = field(default_factory=dict, repr=False)
    most_requests: int = 256
    most_bytes: int = 64 * 2**20
    # Seconds for which the provider, or a client that is sending or reading, may be silent.
    timeout: int = 600
    # Seconds that open requests get to finish in at a shutdown.
    grace: int = 30

    def open(self) -> Ledger:
        return Ledger(self.ledger, self.keys, anchors=self.anchors, windows_in_memory=max(64, self.most_requests))
