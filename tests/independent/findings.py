"""What can be wrong with a bundle, and the verdict that follows: the table under "Verifying" in docs/format.md."""

from contextlib import contextmanager
from enum import Enum

# What Python raises when bytes, JSON or numbers are not of the shape that the pages give.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


class Fault(Enum):
    """The table's rows in its order, each with its kind. One with no kind gives `incomplete`."""

    MANIFEST = "signature", 1
    NOTE = "chain", 2
    LEDGER = "chain", 3
    MEMBER_CHANGED = "chain", 4
    MEMBER_MISSING = "truncated", 5
    LOG = "chain", 6
    GAP = "chain", 7
    SIGNATURE = "signature", 8
    HEAD = "chain", 9
    SHORT = "truncated", 10
    LONG = "chain", 11
    EVENT = "chain", 12
    POLICY = "policy-drift", 13
    ORDER = "order", 14
    DECISION = "decision", 15
    TEXT = "evidence", 16
    EXTRA_TEXT = "truncated", 17
    UNTRUSTED = None, 18
    UNCOVERED = None, 19
    LATER = None, 20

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
        self.findings = []
        self.versions = {}  # each window's last version

    @contextmanager
    def check(self):
        """Records a failure, so that the checks which do not rest on this one still run."""
        try:
            yield
        except FailedError as failure:
            self.findings.append(failure)
            self.findings.sort(key=lambda finding: finding.fault.row)

    def expect(self, holds, fault, what):
        with self.check():
            require(holds, fault, what)

    @property
    def kind(self):
        return self.findings[0].fault.kind if self.findings else None

    @property
    def verdict(self):
        return "broken" if self.kind else "incomplete" if self.findings else "verified"
