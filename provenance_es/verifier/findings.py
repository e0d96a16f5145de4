"""What verification reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

Depth = Literal["chain", "decisions", "evidence"]
Kind = Literal["chain", "signature", "truncated", "evidence", "policy-drift", "decision", "order", "unstable"]


@dataclass(frozen=True)
class Finding:
    """Something that is wrong. `window` and `version` give its place; `actual` is what the record says."""

    kind: Kind
    message: str
    window: str | None = None
    version: int | None = None
    expected: Any = None
    actual: Any = None


@dataclass(frozen=True)
class Violation:
    """Something that an observed pruner did. `subjects` are messages, places in its request, or its tokens."""

    kind: str
    window: str
    version: int
    turn: int
    subjects: tuple[int, ...]


@dataclass(frozen=True)
class Lost:
    """Protected text that the view of `turn` was the first to lack. The other fields are those of `events.Loss`."""

    window: str
    version: int
    turn: int
    kind: str
    way: str
    messages: tuple[int, ...]
    prompt: bool
    asked: bool


@dataclass
class Report:
    """`keys` and `checkpoints` are what was trusted. `incomplete` lists what could not be checked at all.

    `windows` gives the version that each window was checked to. `unanchored` counts events that no trusted
    checkpoint covers. `not_recomputed` counts recorded inputs that had to be taken as they stand, by cause.

    `losses` counts the protected text that left a view, by kind, and `lost` lists it. `exceptions` counts what the
    policy let pass that an auditor may ask about. Neither is known at depth `chain`. `covered` gives the version up to
    which a checkpoint that the reader gave covers each window. `own_key` and `own_checkpoint` say that the reader gave
    none, so that those which came with the record were used. `remembered` counts the windows that were not replayed,
    because a state file showed them unchanged. All totals include them.
    """

    depth: Depth
    keys: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    windows: dict[str, int] = field(default_factory=dict)
    events: int = 0
    decisions: int = 0
    unanchored: int = 0
    not_recomputed: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    losses: Counter[str] = field(default_factory=Counter)
    lost: list[Lost] = field(default_factory=list)
    exceptions: Counter[str] = field(default_factory=Counter)
    covered: dict[str, int] = field(default_factory=dict)
    own_key: bool = False
    own_checkpoint: bool = True
    remembered: int = 0

    @property
    def verdict(self) -> Literal["verified", "broken", "incomplete"]:
        return "broken" if self.findings else "incomplete" if self.incomplete else "verified"

    @property
    def exit_status(self) -> int:
        return {"broken": 1, "incomplete": 3, "verified": 4 if self.violations else 0}[self.verdict]

    def find(self, kind: Kind, message: str, expected: Any = None, actual: Any = None) -> None:
        """Adds a finding that is of no one window."""
        self.findings.append(Finding(kind, message, None, None, expected, actual))

    def doubt(self, reason: str) -> None:
        if reason not in self.incomplete:
            self.incomplete.append(reason)

    def absorb(self, part: "Report") -> None:
        self.windows |= part.windows
        self.events += part.events
        self.decisions += part.decisions
        self.unanchored += part.unanchored
        self.remembered += part.remembered
        if part.not_recomputed or part.losses or part.exceptions:
            self.not_recomputed += part.not_recomputed
            self.losses += part.losses
            self.exceptions += part.exceptions
        self.lost += part.lost
        self.findings += part.findings
        self.violations += part.violations
        self.incomplete += [reason for reason in part.incomplete if reason not in self.incomplete]
        self.notes += [note for note in part.notes if note not in self.notes]

    def to_dict(self) -> dict[str, Any]:
        lists = {name: list(map(vars, getattr(self, name))) for name in ("findings", "violations", "lost")}
        counts = {name: dict(getattr(self, name)) for name in ("not_recomputed", "losses", "exceptions")}
        return {"verdict": self.verdict, **vars(self), **counts, **lists}
