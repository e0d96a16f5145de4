"""What the decisions of any policy version obey: "The invariants" of docs/invariants.md, one method for each."""

from itertools import pairwise

from tests.independent.events import pieces_in
from tests.independent.findings import MISSHAPEN, FailedError, Fault, require
from tests.independent.fold import Kind, State, Trait, stands
from tests.independent.keys import b64, raw, sha, signs

SYSTEM_PROMPT = -1073741824
TURNS = ("turn-taken.1", "observed.1")
DOORS = {
    **dict.fromkeys(("pin", "system-prompt", "rule", "task"), "user-words"),
    **dict.fromkeys(("cited", "working-state", "commitment"), "load-bearing"),
    "failure": "negative-result",
}
ALL_DOORS = DOORS | dict.fromkeys(("statement", "request", "acknowledgement"), "user-words")


def applied(denominator):
    return denominator.passes[-1 if denominator.stable else 0] if denominator.passes else None


def within(view, *kinds):
    return {number for slot in view if slot.kind in kinds for number in slot.numbers}


class Window:
    """Takes a window's events in order, and raises at the first that breaks an invariant."""

    def __init__(self, ledger):
        self.ledger, self.state = ledger, State()
        self.row = self.salt = self.adoption = self.prompt = self.last_turn = None
        self.turns = self.amendments = self.last_roll_out = 0
        self.declared = self.on_hold = False
        self.commitments, self.sources = {}, {}  # by piece
        self.destroyed, self.lasting = set(), set()  # pieces; the reasons of holds and erasures last
        self.expected, self.approved = set(), set()

    def take(self, row, event):
        self.row = row
        self.rule("In order", Fault.ORDER)
        self.holds(row.version > 1 or row.name == "opened.1", "the first event opens the window")
        for title, fault, check in (
            ("Policy linked", Fault.POLICY, self.policy_linked),
            ("In order", Fault.ORDER, self.in_order),
            ("Nothing out of place", Fault.DECISION, self.nothing_out_of_place),
            ("Digests linked", Fault.DECISION, self.digests_linked),
            ("Totals", Fault.DECISION, self.totals),
            ("Budget held", Fault.DECISION, self.budget_held),
            ("Pins kept", Fault.DECISION, self.pins_kept),
            ("Each removal named", Fault.DECISION, self.each_removal_named),
            ("Losses recorded", Fault.DECISION, self.losses_recorded),
            ("Halts obeyed", Fault.DECISION, self.halts_obeyed),
            ("Erasure complete", Fault.DECISION, self.erasure_complete),
            ("The fold", Fault.DECISION, self.fold),
        ):
            self.rule(title, fault)
            try:
                check(row.name, event)
            except MISSHAPEN as error:
                what = f"The fold: {row.name} at {row.version} cannot be read for {title}: {error!r}"
                raise FailedError(fault, what) from error

    def rule(self, title, fault):
        self.title, self.fault = title, fault

    def holds(self, holds, what):
        require(holds, self.fault, f"{self.title}: {self.row.name} at {self.row.version} breaks the rule that {what}")

    def fold(self, name, event):
        state = self.state
        if name == "resolved.1" and event.approved and state.escalations[event.escalation].cause == "halt":
            self.approved |= {key for key, _ in state.escalations[event.escalation].subjects}
        state.fold(self.row, event)
        for piece in pieces_in(event):
            self.sources.setdefault(piece.n, set()).update(zip(piece.of[::2], piece.of[1::2], strict=True))
        self.adoption = event if name == "adopted.1" else None
        if name in TURNS:
            self.turns, self.last_turn = self.turns + 1, name
        self.amendments += name == "amended.1"
        self.declared |= name == "format-declared.1"
        if name == "opened.1":
            self.salt = event.salt
        elif name == "appended.1":
            self.expected.add(event.number)
        elif name == "turn-taken.1":
            self.expected, self.prompt = within(state.view, Kind.WHOLE, Kind.REPAIRED), state.frame.system
        elif name == "hold-set.1":
            self.on_hold = event.held
            self.lasting.add(event.reason.n)
        elif name == "erased.1":
            self.destroyed.update(event.pieces)
            self.lasting.add(event.reason.n)
        elif name == "pruned.1":
            self.rule("Digests linked", Fault.DECISION)
            self.holds(event.after == state.digest(state.view), "`after` is the digest of the new view")

    def check_approval(self, approval, *signed):
        approvers = self.state.policy["approvers"]
        self.holds(not approvers or (approval and approval[0] in approvers), "a named approver approves")
        if approval:
            text = "".join(f"{line}\n" for line in signed)
            self.holds(signs(approval[0], raw(approval[1]), text.encode()), "an approval signs what it approves")

    def policy_linked(self, name, event):
        current = self.state.policy_hash
        if name in ("framed.1", "pruned.1", "turn-refused.1", "observed.1"):
            self.holds(event.policy == current, "it names the policy in force")
        elif name in ("drafted.1", "amended.1"):
            self.holds(event.parent == current, "its parent is the policy in force")
        elif name == "proposed.1" and not event.objection and not event.guards:
            self.holds(event.request.policy == current, "an accepted proposal names the policy in force")
        elif name == "adopted.1":
            self.check_adoption(event)
        if name == "amended.1" and (adoption := self.adoption):
            self.holds((event.policy, event.approval) == (adoption.policy, adoption.approval), "it is what was adopted")
        elif name == "amended.1":
            signed = self.salt, self.amendments + 1, current, sha(event.policy).hex()
            self.check_approval(event.approval, "provenance-es amendment", *signed)

    def check_adoption(self, event):
        rise = all(a < b for a, b in pairwise([self.last_roll_out, *event.roll_outs]))
        self.holds(event.roll_outs and rise, "the roll-outs that a window cites rise")
        reached = {self.state.policy_hash}
        for version in event.roll_outs:
            self.holds(roll_out := self.ledger.roll_outs.get(version), "each roll-out is on the ledger's chain")
            moves = (f"{old} {new}" for old, new in roll_out.moves)
            self.check_approval(roll_out.approval, "provenance-es roll-out", self.ledger.origin, version, *moves)
            reached, self.last_roll_out = {new for old, new in roll_out.moves if old in reached}, version
        self.holds(sha(event.policy).hex() in reached, "the moves lead to the new policy")
        self.holds(event.approval == roll_out.approval, "its approval is the last roll-out's")

    def in_order(self, name, event):
        if name == "appended.1":
            self.holds(event.number == len(self.state.messages), "messages count from 0")
        if name in ("pruned.1", "turn-taken.1"):
            self.holds(event.turn == self.turns, "turns count from 0")
        if name == "pruned.1":
            self.holds(event.before == self.state.digest(self.state.view), "`before` is the digest of the view")

    def nothing_out_of_place(self, name, event):
        self.holds(name != "opened.1" or self.row.version == 1, "a window is opened once")
        if name == "format-declared.1":
            self.holds(not self.declared and event.number >= 2, "a format is declared once, and is 2 or later")
        alone = (name == "adopted.1" and self.row.stamp) or (self.adoption and name != "amended.1")
        self.holds(not alone, "an amendment follows an adoption in its commit")
        if name in TURNS:
            self.holds(event.turn == self.turns, "turns count from 0")
            self.holds(self.last_turn in (None, name), "a window either takes turns or observes them")

    def view_of(self, name, event):
        if name == "turn-taken.1":
            return self.state.view
        self.state.on_observed(event)
        return self.state.observed(event.sent)

    def digests_linked(self, name, event):
        state = self.state
        if name == "pruned.1":
            scoring, slots = applied(event.denominator), state.keyed
            queries = [*(match.query for match in scoring.matches), *scoring.queries] if scoring else []
            pieces = [state.messages[query].text for query in queries if query >= 0]
            if event.cause == "proposal" and state.request.reason:
                pieces.append(state.request.reason)
            parts = [slots[key].identity for key, _ in event.removed] + [raw(piece.commitment) for piece in pieces]
            self.holds(event.evidence == b64(sha(*parts)), "`evidence` is the digest of what it rests on")
        elif name in TURNS:
            self.holds(event.view == state.digest(self.view_of(name, event)), "`view` is the digest of its view")
        for piece in pieces_in(event):
            known = self.commitments.setdefault(piece.n, piece.commitment)
            self.holds(piece.commitment == known, "a piece has one commitment")

    def totals(self, name, event):
        if name in TURNS:
            tokens = self.state.frame.tokens + sum(slot.tokens for slot in self.view_of(name, event))
            self.holds(event.tokens == tokens, "its tokens are the frame's and the slots'")
        if denominator := getattr(event, "denominator", None):
            scoring = applied(denominator)
            scores = list(zip(denominator.segments, scoring.scores, strict=True)) if scoring else []
            self.holds(denominator.before == sum(score for _, score in scores), "`before` is the sum of the scores")
            if name == "pruned.1":
                kept = sum(score for key, score in scores if key in event.layout.kept)
                self.holds(denominator.after == kept, "`after` is the sum of the scores kept")
            elif name == "recalled.1":
                self.holds(denominator.after == denominator.before, "a recall keeps the total")

    def budget_held(self, name, event):
        if name in TURNS:
            admitted = name == "observed.1" and any(breach == "over-budget" for breach, _ in event.violations)
            over = event.tokens > self.state.policy["budget"]
            self.holds(over == admitted, "only an observed view passes the budget, and then says so")

    def pins_kept(self, name, event):
        state = self.state
        if name == "pruned.1":
            self.holds(state.pins.isdisjoint(key for key, _ in event.removed), "no pin is removed")
        elif name == "turn-taken.1":
            intact = {slot.key for slot in state.view if slot.kind in (Kind.WHOLE, Kind.REPAIRED)}
            self.holds(state.pins <= intact, "each pin is whole in the view")

    def each_removal_named(self, name, event):
        if layout := getattr(event, "layout", None):
            keys, cut = self.state.keyed.keys(), {key for key, _ in layout.excerpts} | set(layout.openings)
            if name == "pruned.1":
                gone = sorted(keys - set(layout.kept) | cut)
                self.holds(sorted(key for key, _ in event.removed) == gone, "`removed` lists what left or was cut")
            else:
                self.holds(keys <= set(layout.kept) - cut, "only a prune removes")

    def protected(self, message):
        return not message.erased and (
            message.marked
            or self.state.messages[message.segment].marked
            or message.role == "system"
            or message.words > 0
            or message.label in ("presumed", "once")
            or (stands(message) and message.traits & Trait.COMMITMENT)
        )

    def losses_recorded(self, name, event):
        state = self.state
        if name != "turn-taken.1" or state.policy["version"] < 2:
            return

        def content(message):
            return message.number if message.same is None else message.same

        held = within(state.view, Kind.WHOLE, Kind.REPAIRED)
        shown = [state.messages[number] for number in held | within(state.view, Kind.COPY, Kind.RENAMED)]
        contents = {content(message) for message in shown if stands(message)}
        named, found = {number for loss in event.lost for number in loss.messages}, {first for first, _ in event.found}
        gone = [state.messages[number] for number in self.expected - held - named - found]
        hidden = [message for message in gone if self.protected(message) and content(message) not in contents]
        edits = [
            message for message in hidden if message.withdrawn and message.words and not message.traits & Trait.CUED
        ]
        self.holds(len(hidden) == len(edits) <= 1, "each protected message that left is a loss")
        self.holds(named.isdisjoint(held), "no loss names a message that the view holds")
        old, new = self.prompt, state.frame.system
        if old and old.n not in self.destroyed and (new is None or new.n != old.n):
            told = SYSTEM_PROMPT in found or any(loss.prompt for loss in event.lost)
            self.holds(told, "a system prompt that left is a loss")

    def halts_obeyed(self, name, event):
        policy = self.state.policy
        if name == "turn-taken.1":
            doors = ALL_DOORS if policy.get("doors") == "all" else DOORS
            halting = [loss for loss in event.lost if doors.get(loss.kind) in policy["halt_on"]]
            self.holds(all(loss.asked for loss in halting), "a loss that halts was asked for")
        elif name == "pruned.1" and event.cause == "budget":
            halting = {key for key, door in event.doors if door in policy["halt_on"]}
            self.holds(halting <= self.approved, "a door that halts is passed only once approved")
        elif name == "resolved.1":
            self.holds(escalation := self.state.escalations.get(event.escalation), "its escalation is open")
            signs_off = policy["version"] >= 2 and policy["approvers"] and escalation.cause in ("halt", "guard")
            if event.approval or (event.approved and signs_off):
                self.holds(event.approved, "only what is approved has an approval")
                subjects = " ".join(f"{key}:{text}" for key, text in escalation.subjects)
                signed = self.salt, event.escalation, self.state.policy_hash, subjects
                self.check_approval(event.approval, "provenance-es approval", *signed)

    def erasure_complete(self, name, event):
        if name != "erased.1":
            return
        self.holds(not self.on_hold, "nothing is erased under a legal hold")
        if event.messages is None:
            due = self.sources.keys() - (self.lasting if self.declared else set())
        else:
            due = {self.state.messages[number].text.n for number in event.messages}
            for piece, spans in self.sources.items():
                if any(first <= number <= last for first, last in spans for number in event.messages):
                    due.add(piece)
        self.holds(
            sorted(event.pieces) == sorted(due - self.destroyed), "it destroys exactly what rests on its messages"
        )
