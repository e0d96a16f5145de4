"""Makes one call of a recorded history through the public API, and says what came of it.

A call is JSON: the name of a method, its arguments and its options. Frozen histories were answered with the
plugins below, so those never change.
"""

import hashlib
import itertools
import json
import re
import zlib

from provenance_es import Claim, Entry, ErasedError, Ledger, LocalSigner, Policy, Proposal, ProvenanceError, View

WINDOW = "w"
WHY = {"actor": "operator", "reason": "As agreed."}
# What was decided, by kind of event. Hashes and versions are left out: they differ from ledger to ledger.
DECIDED = {
    "Appended": lambda e: [e.text.tokens, e.joins, e.thinking, e.words, e.rank, e.traits, e.same, e.revises, e.clash],
    "Pruned": lambda e: [e.removed, e.doors, e.marker, e.denominator.scores, e.denominator.stable],
    "Recalled": lambda e: [e.segments, e.part, e.denominator.scores],
    "Repeated": lambda e: [e.number, e.earlier, e.count, e.reason],
    "TurnRefused": lambda e: [e.cause, e.segments, e.needed],
    "Proposed": lambda e: [e.guards, e.objection and (e.objection[0] == "order" or e.objection)],
    "SummaryFailed": lambda e: [e.cause, e.segments],
    "Escalated": lambda e: [e.cause, e.subjects],
    "Observed": lambda e: [e.sent, e.tokens, e.violations],
}
# What later versions decide besides.
DECIDED_SINCE_2 = {
    "Appended": lambda e: [e.like, e.outdates, e.replaces, e.needs, e.brief, e.images, e.kilobytes, e.asked],
    "Recalled": lambda e: [e.before, e.openings, e.kept],
    "TurnTaken": lambda e: [[(loss.kind, loss.way, loss.messages) for loss in e.lost], e.found],
    "Answered": lambda e: [e.outcome, e.input_tokens, e.limit],
    "Expired": lambda e: [e.segments],
    "Stripped": lambda e: [e.segments],
}


def _steady(request):
    asked = set(" ".join(request.queries[:2]).split())
    return [len(asked & set(each.text.split())) / 8 + 1 / (1 + each.age) - 0.0625 for each in request.candidates]


def _restless(request):
    """Its scores depend on what is kept, so it may never settle."""
    return [zlib.crc32(f"{each.number} {sorted(request.kept)}".encode()) % 64 / 16 for each in request.candidates]


def _summariser(instructions, text):
    found = re.findall(r"\[message ([0-9]+), [a-z]+\] ([A-Za-z ]{4,24})", text)[:3]
    claims = [{"text": f"Point {number}.", "cites": [int(number)], "quote": quote} for number, quote in found]
    return json.dumps([*claims, {"text": f"And {len(text)} characters besides."}])


PLUGINS = {
    "counters": {
        "words": lambda text: text.count(" ") + len(text) // 16 + 1,
        "spaces": lambda text: text.count(" "),
        "brackets": lambda text: len(text) + 60 * text.count("["),
    },
    "scorers": {"steady": _steady, "restless": _restless, "utmost": lambda request: [1e9] * len(request.candidates)},
    "summarisers": {"brief": _summariser},
}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _shown(view):
    return [view.request(), view.tokens, view.numbers, view.policy_hash]


def contents(window):
    """A digest of every view, and one of all messages."""

    def message(number):
        try:
            return window.message(number), window.attachment(number)
        except ErasedError:
            return None

    status = window.status()
    return {
        "views": [digest(_shown(window.view(turn))) for turn in range(status.turns)],
        "messages": digest(list(map(message, range(status.messages)))),
    }


class Caller:
    """A new ledger, and the window that calls go to."""

    def __init__(self, path, policy, form):
        self._events = []
        self.ledger = Ledger(path, on_commit=lambda record: self._events.append(record.event), **PLUGINS)
        self.window = self.ledger.window(WINDOW, Policy(**policy), form)

    def call(self, name, arguments, options):
        """Returns the call's result, and its outcome as JSON."""
        self._events.clear()
        method = getattr(self, f"_{name}", None) or getattr(self.window, name)
        try:
            result = method(*map(_entry, arguments), **options)
        except ProvenanceError as error:
            result = error
        kinds = [(type(event).__name__, event) for event in self._events]
        tables = (DECIDED, DECIDED_SINCE_2)[: self.window.policy.version]
        outcome = [[kind, *table[kind](event)] for table in tables for kind, event in kinds if kind in table]
        if isinstance(result, View):
            outcome.append(["view", result.tokens, digest(_shown(result))])
        elif isinstance(result, ProvenanceError):
            outcome.append(["error", type(result).__name__])
        elif name == "recall":
            outcome.append(["text", digest(result.text)])
        elif name == "protected":
            outcome.append(["protected", result])
        return result, json.loads(json.dumps(outcome))

    def _open(self, policy, form):
        """Later calls go to a new window."""
        self.window = self.ledger.window(f"{WINDOW}{len(self.ledger.windows())}", Policy(**policy), form)

    def _propose(self, summary=None, **asked):
        asked["summary"] = summary and [Claim(**claim) for claim in summary]
        return self.window.propose(Proposal(**{"policy_hash": self.window.policy.hash, **asked}))

    def _protected(self, **asked):
        return self._propose(**asked).protected

    def _summarise(self, targets, answer=None):
        """A list of answers is one for each part. The summariser fails where they end, and times out at a None."""
        answers = iter(answer) if isinstance(answer, list) else itertools.repeat(answer)

        def summariser(instructions, text):
            if (said := next(answers)) is None:
                raise TimeoutError
            return said

        return self.window.summarise(targets, None if answer is None else summariser)

    def _resolve(self, place, approve):
        return self.window.resolve(sorted(self.window.escalations())[place], approve=approve, **WHY)

    def _amend(self, cites, drafted, signer=None, **changes):
        policy = self.window.policy.changed(**changes)
        if drafted:
            return self.window.approve(self.window.draft(policy, reason=WHY["reason"], cites=cites), **WHY)
        return self.window.amend(policy, cites=cites, approver=signer and LocalSigner.parse(signer), **WHY)

    def _erase(self, messages):
        return self.ledger.erase(WINDOW, messages, **WHY)


def _entry(argument):
    return Entry(**argument) if isinstance(argument, dict) and "message" in argument else argument
