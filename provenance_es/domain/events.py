"""The events of a window's chain, and the values inside them. None holds conversation text.

A segment goes by the number of its first message. A summary or a recalled part goes by -1 - n, where n
is the number of its evidence.
"""

from typing import Literal

from provenance_es.domain.policy import Door
from provenance_es.record.values import Event as Event
from provenance_es.record.values import Value

Numbers = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Role = Literal["system", "user", "assistant", "tool"]
Label = Literal["presumed", "negative", "load-bearing", "fact", "once", "program"]
Reason = Literal["score", "floor", "share", "duplicate", "size", "proposal", "summary", "outdated", "once"]
Guard = Literal["pinned-text", "load-bearing", "last-negative", "unsupported-decision", "user-words"]
Objection = Literal[
    "policy", "stale", "unknown", "absent", "newest", "empty", "too-large", "no-gain", "assertion", "order"
]
Ending = Literal["complete", "tool-call", "length", "filtered", "cut-off", "too-long", "error"]
Failure = Literal["error", "timeout", "empty", "echo"]
Breach = Literal["lost-pin", "lost-user-words", "lost-negative", "uncited-text", "over-budget"]
# What was lost, the gravest first, and how it left.
LossKind = Literal[
    "pin", "system-prompt", "rule", "task", "statement", "commitment", "cited", "failure", "working-state", "request",
    "acknowledgement", "note", "reworded-prompt", "erased",
]  # fmt: skip
Way = Literal[
    "prune", "summary", "proposal", "rewind", "release", "label", "new-prompt", "amendment", "other-pruner", "erasure"
]


def key_of_piece(piece: int) -> int:
    """The key by which a summary, a recalled part or a pruner's own message goes. It is below every message's."""
    return -1 - piece


def piece_of_key(key: int) -> int:
    return -1 - key


class Piece(Value):
    """Stands for one piece of evidence. `of` lists the messages that it derives from, as first-last pairs."""

    n: int
    commitment: str
    tokens: int = 0
    of: Numbers = ()

    @property
    def key(self) -> int:
        return key_of_piece(self.n)


class Outcome(Value):
    """A tool result that failed, or whose call was made before. `call` names the first result of that call."""

    call: int
    failed: bool = False


class Match(Value):
    """How well each scored segment matches one query.

    `query` is a message number, or from -1 down a query of the policy or of the caller. `terms` holds the
    corpus statistics of each term used: its place among the query's sorted terms, and its weight. Only format 1 has
    matches, since they tell which words a text holds.
    """

    query: int
    terms: Numbers
    total: int
    hits: Numbers


class Scoring(Value):
    """One pass of a scorer over some segments. Format 2 has `queries`, numbered as in `Match`, and no matches."""

    scores: Numbers
    matches: tuple[Match, ...] = ()
    queries: Numbers = ()


class Denominator(Value):
    """The segments scored in one decision, each pass over them, and the total score before and after."""

    segments: Numbers = ()
    passes: tuple[Scoring, ...] = ()
    stable: bool = True
    before: int = 0
    after: int = 0

    @property
    def applied(self) -> Scoring:
        """The pass that decided: the one that settled, or else the first."""
        return self.passes[-1 if self.stable else 0] if self.passes else Scoring(scores=())

    @property
    def scores(self) -> dict[int, int]:
        return dict(zip(self.segments, self.applied.scores, strict=True))

    @property
    def queries(self) -> Numbers:
        return *(match.query for match in self.applied.matches), *self.applied.queries


class Note(Value):
    """Our own words in a view. They go at the end of the results of segment `after`, or with None open the view."""

    text: Piece
    after: int | None = None


class Layout(Value):
    """A view laid out afresh: what it keeps, and new excerpts.

    Version 1 gives each gap marker's tokens, and a receipt. Later ones mark no gap: they give the answers that are
    newly cut to their opening sentence, the excerpts that are `whole` again, and a few notes.
    """

    kept: Numbers
    excerpts: tuple[tuple[int, Piece], ...] = ()
    gaps: Numbers | None = ()
    receipt: Piece | None = None
    openings: Numbers = ()
    whole: Numbers = ()
    notes: tuple[Note, ...] = ()


class ClaimFacts(Value):
    """One claim of a summary: the original messages that it cites, and whether it quotes one verbatim."""

    cites: Numbers = ()
    quoted: bool = False
    decision: bool = False


class SummaryFacts(Value):
    """A summary as it would stand in the view. `asserted` counts the tokens of its unquoted claims."""

    text: Piece
    claims: tuple[ClaimFacts, ...]
    asserted: int


class Request(Value):
    """A proposal, less its text. `said` is the summary as given; `shown` is what a summariser was shown."""

    policy: str
    turn: int
    drop: Numbers = ()
    keep: Numbers = ()
    summarise: Numbers = ()
    reason: Piece | None = None
    shown: tuple[Piece, ...] = ()
    said: Piece | None = None
    summary: SummaryFacts | None = None
    # From version 2 on: what the reason rests on.
    cites: Numbers = ()

    @property
    def targets(self) -> Numbers:
        return self.drop + self.summarise


class Residues(Value):
    """What is left by A then B, by B then A, and by both together: each segment with its tokens."""

    a_then_b: tuple[tuple[int, int], ...]
    b_then_a: tuple[tuple[int, int], ...]
    together: tuple[tuple[int, int], ...]

    @property
    def commute(self) -> bool:
        return self.a_then_b == self.b_then_a == self.together


class Addition(Value):
    """A message of an observed pruner's own. `quotes` lists lost messages whose words it holds whole."""

    text: Piece
    verbatim: bool = False
    quotes: Numbers = ()


class Loss(Value):
    """Protected text of one kind that left the view one way: some messages, or the system `prompt`.

    `asked` says that a named actor asked for this very removal, or approved it.
    """

    kind: LossKind
    way: Way
    messages: Numbers = ()
    prompt: bool = False
    asked: bool = False

    @property
    def count(self) -> int:
        return len(self.messages) + self.prompt


class Opened(Event):
    name = "opened.1"
    format: str
    policy: str
    salt: str


class Appended(Event):
    """A message, and what was read off it. `same`, `revises` and `clash` point at earlier messages."""

    name = "appended.1"
    number: int
    role: Role
    text: Piece
    joins: bool = False
    thinking: int = 0
    words: int = 0
    rank: int = 0
    traits: int = 0
    same: int | None = None
    revises: int | None = None
    clash: int | None = None
    outcomes: tuple[Outcome, ...] = ()
    pin: bool = False
    label: Label | None = None
    attachment: Piece | None = None
    # From version 2 on. The first message that differs from this one only in its numbers and ids.
    like: int | None = None
    # Earlier messages that mislead without this one, and those that it ends as working state or as a pin.
    outdates: Numbers = ()
    replaces: Numbers = ()
    # Earlier messages that left open a call which this one answers or goes on with.
    needs: Numbers = ()
    # The tokens of its shortest form in a view, and the count and size of its images and documents.
    brief: int = 0
    images: int = 0
    kilobytes: int = 0
    # A named actor gave it a label that ends its protection.
    asked: bool = False


class Reread(Event):
    """An amendment changed how text is read or counted, so a message was read again."""

    name = "reread.1"
    message: Appended


class Recounted(Event):
    """Ends such a reading, with the tokens of the system prompt and tools, and of each summary in the view."""

    name = "recounted.1"
    frame: int
    summaries: tuple[tuple[int, int], ...] = ()


class FormatDeclared(Event):
    """Later events may use this stored format. A release that does not know this event checks none of them."""

    name = "format-declared.1"
    number: int


class Expired(Event):
    """Notes that were given for one turn left the view."""

    name = "expired.1"
    segments: Numbers


class Framed(Event):
    """The system prompt or the tools changed. `tokens` covers both, and the policy's instructions."""

    name = "framed.1"
    system: Piece | None = None
    tools: Piece | None = None
    tokens: int
    policy: str


class Repaired(Event):
    name = "repaired.1"
    segment: int
    text: Piece


class Stripped(Event):
    """Signed thinking left these segments, because something before them was edited."""

    name = "stripped.1"
    segments: Numbers


class Repeated(Event):
    """A tool call was made again after its earlier result had left the view."""

    name = "repeated.1"
    number: int
    earlier: int
    count: int
    reason: Reason
    receipt: Piece | None = None
    note: Piece | None = None


class Recalled(Event):
    """Segments came back, whole or as part i of n of their text. A `read` leaves the view as it is.

    `markers` holds the tokens of the lines that enclose them. From version 2 on they come back either in their
    places, in a `layout`, or as copies `before` a segment, with the `openings` of their answers. `kept` are matches
    that the view holds already.
    """

    name = "recalled.1"
    cause: Literal["automatic", "request", "read"]
    segments: Numbers
    query: Piece | None = None
    denominator: Denominator = Denominator()
    part: tuple[int, int] | None = None
    text: Piece | None = None
    markers: Numbers = ()
    layout: Layout | None = None
    before: int | None = None
    openings: Numbers = ()
    kept: Numbers = ()


class Pruned(Event):
    name = "pruned.1"
    cause: Literal["budget", "proposal"]
    turn: int
    policy: str
    before: str
    marker: int = 0
    denominator: Denominator = Denominator()
    removed: tuple[tuple[int, Reason], ...]
    doors: tuple[tuple[int, Door], ...] = ()
    layout: Layout
    evidence: str
    after: str


class TurnTaken(Event):
    """From version 2 on it lists its losses. `found` pairs messages that left with slots that hold their words."""

    name = "turn-taken.1"
    turn: int
    tokens: int
    view: str
    lost: tuple[Loss, ...] = ()
    found: Pairs = ()


class Asked(Event):
    """The model and settings of the turn in preparation. `settings` pairs dotted names with JSON numbers and words.

    `text` holds all the settings, if there are others, which may hold a person's words.
    """

    name = "asked.1"
    turn: int
    model: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    text: Piece | None = None


class Answered(Event):
    """What a provider reported of a turn's call, or what a log, the `source`, claims of it. See `calls.reply.Reply`.

    `text` holds what could tell of the conversation, such as the digest of the bytes that were sent.
    """

    name = "answered.1"
    turn: int
    outcome: Ending
    model: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cumulative: bool = False
    stop: str | None = None
    status: int | None = None
    limit: int | None = None
    source: str | None = None
    at: int | None = None
    text: Piece | None = None


class TurnRefused(Event):
    """`stored` is how many of the newest messages came with the refused turn."""

    name = "turn-refused.1"
    cause: Literal["overflow", "door", "unstable"]
    policy: str
    stored: int
    marker: int
    denominator: Denominator = Denominator()
    segments: Numbers = ()
    needed: int = 0
    escalation: int | None = None
    found: Pairs = ()


class Pinned(Event):
    name = "pinned.1"
    segment: int
    layout: Layout | None = None


class Released(Event):
    name = "released.1"
    segment: int
    reason: Piece


class Rewound(Event):
    """The conversation went back: messages from `to` on are no longer part of it."""

    name = "rewound.1"
    to: int
    reason: Piece
    # From version 2 on: a named actor asked for it, and it does not just follow a framework's history.
    asked: bool = False


class Rearranged(Event):
    name = "rearranged.1"
    layout: Layout


class Justified(Event):
    name = "justified.1"
    decision: Piece
    cites: Numbers


class Proposed(Event):
    """A proposal and its verdict. It is accepted if it has no objection and trips no guard.

    `pending` is an escalation that is already open for the same request.
    """

    name = "proposed.1"
    request: Request
    objection: tuple[Objection, Numbers] | None = None
    guards: tuple[tuple[Guard, Numbers], ...] = ()
    residues: Residues | None = None
    pending: int | None = None

    @property
    def accepted(self) -> bool:
        return self.objection is None and not self.guards


class SummaryFailed(Event):
    """`shown` is what the summariser was shown up to its failure, and `said` is what it had returned."""

    name = "summary-failed.1"
    cause: Failure
    segments: Numbers
    shown: tuple[Piece, ...]
    said: Piece | None = None


class Escalated(Event):
    """Something for a person to look at. It goes by its own version in the chain, unless it `joins` an open one."""

    name = "escalated.1"
    cause: Literal["door", "halt", "guard", "assertion"]
    subjects: tuple[tuple[int, str], ...]
    request: Request | None = None
    joins: int | None = None


class Resolved(Event):
    name = "resolved.1"
    escalation: int
    approved: bool
    reason: Piece
    # From version 2 on: an approver's verifier key and signature.
    approval: tuple[str, str] | None = None


class Drafted(Event):
    """From format 2 on, the policy is not here but in the evidence of the reason, since a model may have written it."""

    name = "drafted.1"
    parent: str
    policy: str | None = None
    reason: Piece
    cites: Numbers = ()


class Amended(Event):
    """`approval` is an approver's verifier key and signature."""

    name = "amended.1"
    parent: str
    policy: str
    diff: tuple[tuple[str, str, str], ...]
    reason: Piece
    cites: Numbers = ()
    draft: int | None = None
    approval: tuple[str, str] | None = None


class Observed(Event):
    """A turn of another pruner. `sent` holds message numbers, and -1 - n for its own evidence piece n."""

    name = "observed.1"
    turn: int
    policy: str
    sent: Numbers
    added: tuple[Addition, ...] = ()
    tokens: int
    violations: tuple[tuple[Breach, Numbers], ...] = ()
    view: str


class Tagged(Event):
    """`tags` holds all of the window's tags from here on, as pairs of a name and a value."""

    name = "tagged.1"
    tags: Piece


class Adopted(Event):
    """Opens an amendment that some events of the ledger's own chain authorised. `approval` is that of the last."""

    name = "adopted.1"
    roll_outs: Numbers
    policy: str
    reason: Piece
    approval: tuple[str, str] | None = None


class HoldSet(Event):
    name = "hold-set.1"
    held: bool
    reason: Piece


class Erased(Event):
    """`messages` is None for the whole window. `pieces` lists the evidence destroyed."""

    name = "erased.1"
    messages: Numbers | None
    pieces: Numbers
    reason: Piece
