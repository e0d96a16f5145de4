"""What can be wrong with a bundle, and the verdict that follows: "Kinds of finding" in docs/format.md."""

from contextlib import contextmanager
from enum import Enum

# What Python raises when bytes, JSON or numbers are not of the shape that the pages give.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


class Fault(Enum):
    """The table's rows in its order, each with its kind. One with no kind gives `incomplete`."""

    MANIFEST = "signature", 1
    NOTE = "chain", 2
    NO_LEDGER = "truncated", 3
    LEDGER = "chain", 4
    MEMBER_CHANGED = "chain", 5
    MEMBER_MISSING = "truncated", 6
    LOG = "chain", 7
    GAP = "chain", 8
    SIGNATURE = "signature", 9
    HEAD = "chain", 10
    SHORT = "truncated", 11
    LONG = "chain", 12
    EVENT = "chain", 13
    POLICY = "policy-drift", 14
    ORDER = "order", 15
    DECISION = "decision", 16
    TEXT = "evidence", 17
    EXTRA_TEXT = "truncated", 18
    UNTRUSTED = None, 19
    UNCOVERED = None, 20
    LATER = None, 21

    def __init__(self, kind, row):
        self.kind, self.row = kind, row


class FailedError(Exception):
    def __init__(self, fault, what):
        super().__init__(what)
        self.fault = fault


def require(holds, fault, what):
    if not holds:
        raise FailedError(fault, what)


@contextmanager
def reading(fault, what):
    """Counts misshapen input as this fault."""
    try:
        yield
    except MISSHAPEN as error:
        raise FailedError(fault, f"{what} is malformed: {error!r}") from error


class Report:
    def __init__(self):
        self.ranked = []
        self.chain = 0  # the place in the manifest of the chain being checked
        self.versions = {}  # each window's last version

    @contextmanager
    def check(self):
        """Records a failure, so that the checks which do not rest on this one still run."""
        try:
            yield
        except FailedError as failure:
            fault = failure.fault
            chain = self.chain if fault.row >= Fault.GAP.row else -1  # steps 1 to 4 come before any chain
            self.ranked.append(((fault.kind is None, chain, fault.row), failure))

    def expect(self, holds, fault, what):
        with self.check():
            require(holds, fault, what)

    @property
    def findings(self):
        return [failure for _, failure in sorted(self.ranked, key=lambda pair: pair[0])]

    @property
    def kind(self):
        return self.findings[0].fault.kind if self.findings else None

    @property
    def verdict(self):
        return "broken" if self.kind else "incomplete" if self.findings else "verified"
