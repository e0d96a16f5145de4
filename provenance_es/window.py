"""A window: one conversation, kept within its budget, with every change on its chain.

This is the list of public calls. Each hands its work to a module of `writer/` or `audit/`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from provenance_es.audit.commuting import Conflict, conflicts
from provenance_es.audit.explain import Story, explain, missing_premise
from provenance_es.calls.record import ModelCall
from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.evidence.plugins import Summariser
from provenance_es.evidence.views import View
from provenance_es.jsontext import Message
from provenance_es.record.signing import Signer
from provenance_es.writer import calls, editing, policies, tags, turns
from provenance_es.writer import messages as stored
from provenance_es.writer.aggregate import Aggregate, Record
from provenance_es.writer.arguments import Names, listed
from provenance_es.writer.editing import Proposal, Verdict
from provenance_es.writer.messages import Recollection
from provenance_es.writer.status import Status, status_of
from provenance_es.writer.writer import WindowWriter


class Window:
    """Get one from `Ledger.window`. Writes take an `actor`, which is public, and an idempotency `key`.

    Any number of threads can share one. `writer` serves the library's other modules, and may change in any release.
    """

    def __init__(self, writer: WindowWriter) -> None:
        self.writer, self.id = writer, writer.id

    def __repr__(self) -> str:
        return f"<Window {self.id!r}>"

    # Turns

    def append(
        self,
        *messages: Any,
        pin: bool = False,
        label: ev.Label | None = None,
        turn: int | None = None,
        sent: bytes | str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> list[int]:
        """Stores messages and returns their numbers. `label` overrides the class that would be read off them.

        A whole response, a stream's chunks or a `Reply` also records the call of `turn`, by default the one that this
        thread or task took last. `sent` is the request's bytes, of which a digest is kept.
        """
        return turns.append(self.writer, messages, pin, label, turn, sent, actor, key)

    def advance(
        self,
        *messages: Any,
        system: Any = None,
        tools: Any = None,
        settings: Mapping[str, Any] | None = None,
        note: str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> View:
        """Appends, prunes, recalls and records a turn, in one commit, and returns what to send to the model.

        `settings` are the model and the options that it will be sent with. A `note` is shown in this turn only.
        """
        given = turns.turn_input(self.writer, messages, system, tools, settings, note)
        return turns.advance(self.writer, given, actor, key, Aggregate.view)

    def sync(
        self,
        history: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        settings: Mapping[str, Any] | None = None,
        note: str | None = None,
        actor: str | None = None,
    ) -> View:
        """`advance` for a caller that holds the whole conversation.

        What is new in `history` is appended. Where it was edited or cut back, the window is rewound to there first.
        """
        # The reconciler is built on this class.
        from provenance_es.integrations.histories import sync

        frame = turns.turn_input(self.writer, (), system, tools, settings, note)
        return sync(self, listed("messages", history), frame, actor)

    def take_turn(
        self,
        *messages: Any,
        system: Any = None,
        tools: Any = None,
        settings: Mapping[str, Any] | None = None,
        note: str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> int:
        """`advance` for a caller that sends nothing: it returns the turn's number, and assembles no view."""
        given = turns.turn_input(self.writer, messages, system, tools, settings, note)
        return turns.advance(self.writer, given, actor, key, lambda _, turn: turn)

    def preview(
        self,
        *messages: Any,
        system: Any = None,
        tools: Any = None,
        settings: Mapping[str, Any] | None = None,
        note: str | None = None,
    ) -> View:
        """The view that `advance` would return, short of a summariser's work. Records nothing."""
        given = turns.turn_input(self.writer, messages, system, tools, settings, note)
        return self.writer.read(lambda aggregate: turns.preview(aggregate, given))

    def observe(
        self,
        messages: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        settings: Mapping[str, Any] | None = None,
        complete: bool = False,
        actor: str | None = None,
        key: str | None = None,
    ) -> ev.Observed:
        """Records a request that another pruner sent, and returns its event, with any violations.

        What follows the messages that the window knows is taken as new conversation. If the whole conversation
        has been appended already, say `complete`, and every unknown message counts as the pruner's own.
        """
        given = turns.turn_input(self.writer, listed("messages", messages), system, tools, settings)
        return turns.observe(self.writer, given, complete, actor, key)

    def failed(
        self,
        error: Any,
        *,
        turn: int | None = None,
        sent: bytes | str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> ev.Answered:
        """Records that a turn's call failed, from an exception or the provider's error body, less their words.

        If the event's `outcome` is "too-long", the next view is smaller. `turn` and `sent` are as for `append`.
        """
        return calls.failed(self.writer, error, turn, sent, actor, key)

    def call(self, turn: int = -1) -> ModelCall:
        """Which model was asked at a turn, with which settings, and what it reported."""
        return self.writer.read(lambda aggregate: calls.read(aggregate, turn))

    def view(self, turn: int = -1) -> View:
        """What was handed to the model at a turn. Negative numbers count back from the last."""
        return self.writer.read(lambda aggregate: turns.view(aggregate, turn))

    # Reading the record

    @property
    def format(self) -> str:
        return self.writer.format

    def status(self) -> Status:
        return self.writer.read(status_of)

    def tags(self) -> dict[str, list[str]]:
        """Each tag's name, with every value that it was given. Erasing the whole window destroys them."""
        return tags.by_name(self.writer.read(tags.stored))

    def records(self) -> list[Record]:
        """Every event of the window, oldest first."""
        return self.writer.read(Aggregate.records)

    def message(self, number: int) -> Message:
        """A message as it was given, whatever has become of it in the view."""
        return self.writer.read(lambda aggregate: stored.original(aggregate, number))

    def attachment(self, number: int) -> Any:
        """What was kept beside a message, or None."""
        return self.writer.read(lambda aggregate: stored.attachment(aggregate, number))

    def evidence(self, piece: ev.Piece) -> Any:
        """What a piece in an event stands for, such as the text of a reason. None if it was erased."""
        return self.writer.read(lambda aggregate: stored.evidence(aggregate, piece))

    def conversation(self, start: int = 0) -> list[int]:
        """The numbers, from `start` on, of the messages that no rewind has withdrawn."""
        return self.writer.read(lambda aggregate: stored.conversation(aggregate.state, start))

    def explain(self, number: int | str) -> Story:
        """The whole story of a message, a summary or a decision. `str` of it is plain words."""
        return self.writer.read(lambda aggregate: explain(aggregate.texts, aggregate.records(), number))

    def require(self, number: int) -> None:
        """Raises `PremiseRemovedError` unless a message is whole in the view."""

        def look(aggregate: Aggregate) -> None:
            if not stored.is_whole_in_view(aggregate.state, number):
                raise missing_premise(aggregate.state, aggregate.records(), number)

        self.writer.read(look)

    # Stored messages

    def recall(
        self,
        wanted: int | str,
        *,
        part: int | None = None,
        as_text: bool = False,
        actor: str | None = None,
        key: str | None = None,
    ) -> Recollection:
        """Brings a message, or what matches a query, into the next view. What is large comes in parts.

        With `as_text` the view is left alone and the text is returned, as a tool would return it.
        """
        return stored.recall(self.writer, wanted, part, as_text, actor, key)

    def pin(self, number: int, *, actor: str | None = None, key: str | None = None) -> None:
        """Keeps a message, with its segment, verbatim in every later view."""
        stored.pin(self.writer, number, actor, key)

    def release(self, number: int, *, actor: str, reason: str, key: str | None = None) -> None:
        """Unpins a message, which is then scored like any other."""
        stored.release(self.writer, number, actor, reason, key)

    def rewind(self, to: int, *, reason: str, actor: str | None = None, key: str | None = None) -> list[int]:
        """Withdraws the messages from `to` on. They stay on the record, and are never shown or recalled again.

        A segment goes as one, so its messages before `to` are appended again. Returns their new numbers.
        An `actor` thereby asks for their removal, so no policy halts for it. It is still counted as a loss.
        """
        return stored.rewind(self.writer, to, reason, actor, key, asked=actor is not None)

    def hold(self, held: bool = True, *, actor: str, reason: str, key: str | None = None) -> None:
        """Places or lifts a legal hold, which blocks erasure."""
        stored.hold(self.writer, held, actor, reason, key)

    # A model's edits, and a person's say in them

    def propose(self, proposal: Proposal, *, actor: str | None = None, key: str | None = None) -> Verdict:
        """Accepts or refuses a proposal, on the record. Making the same one again changes nothing."""
        return editing.propose(self.writer, proposal, actor, key)

    def summarise(
        self, targets: Names, summariser: Summariser | None = None, *, actor: str | None = None, key: str | None = None
    ) -> Verdict:
        """Has a summariser, by default the policy's, summarise some messages, and proposes its answer."""
        return editing.summarise(self.writer, targets, summariser, actor, key)

    def check_order(self, a: Proposal | Names, b: Proposal | Names) -> ev.Residues:
        """What two proposals, or two lists of messages to drop, would leave in either order and together."""
        return self.writer.read(lambda aggregate: editing.check_order(aggregate, a, b))

    def non_commuting(self) -> list[Conflict]:
        """Replays the window, and lists each two neighbouring prunes whose order mattered."""
        return self.writer.read(lambda aggregate: [*conflicts(aggregate.records(), aggregate.texts, aggregate.plugins)])

    def justify(self, decision: str, cites: Names, *, actor: str | None = None, key: str | None = None) -> str:
        """Records a decision with the messages or summaries that it rests on, which become load-bearing.

        Returns the decision's name, such as "d12", which `explain` takes.
        """
        return editing.justify(self.writer, decision, cites, actor, key)

    def escalations(self) -> dict[int, ev.Escalated]:
        """The escalations that nobody has approved or dismissed, by number."""
        return self.writer.read(lambda aggregate: dict(aggregate.state.escalations))

    def resolve(
        self,
        escalation: int,
        *,
        approve: bool,
        actor: str,
        reason: str,
        approver: Signer | None = None,
        key: str | None = None,
    ) -> None:
        """Approves or dismisses an escalation. No tool of the model's reaches this.

        If the policy names approvers, `approver` must be one of them to let protected text go.
        """
        editing.resolve(self.writer, escalation, approve, actor, reason, key, approver)

    # Policies

    @property
    def policy(self) -> Policy:
        return self.writer.read(lambda aggregate: aggregate.state.policy)

    def lineage(self) -> tuple[Policy, ...]:
        """Every policy that has been pinned, the first one first."""
        return self.writer.read(lambda aggregate: aggregate.state.lineage)

    def draft(
        self, policy: Policy, *, reason: str, cites: Names = (), actor: str | None = None, key: str | None = None
    ) -> int:
        """Records a policy that a model wrote, and returns the draft's number. It does nothing until approved."""
        return policies.draft(self.writer, policy, reason, cites, actor, key)

    def drafts(self) -> dict[int, Policy]:
        """The drafts that can still be approved, by number: those written against the pinned policy."""
        return self.writer.read(policies.drafts)

    def amend(
        self,
        policy: Policy,
        *,
        actor: str,
        reason: str,
        cites: Names = (),
        approver: Signer | None = None,
        key: str | None = None,
    ) -> ev.Amended:
        """Pins a new policy. If the current one names approvers, `approver` must be one of them."""
        return policies.amend(self.writer, policy, actor, reason, cites, approver, key)

    def approve(
        self, draft: int, *, actor: str, reason: str, approver: Signer | None = None, key: str | None = None
    ) -> ev.Amended:
        """Pins a drafted policy, which becomes public for good: read it first. No tool of the model's reaches this."""
        return policies.approve(self.writer, draft, actor, reason, approver, key)
