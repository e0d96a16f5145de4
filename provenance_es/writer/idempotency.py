"""One rule for every write: a call that comes again under its key is a retry, and any other call is refused.

A commit's stamp holds `TAG.DIGEST.PIECES`. The tag is a keyed hash of the caller's key. The digest is a keyed hash
of the call's name and arguments, salted with the salts of the evidence that holds their text, whose numbers follow
as first-last pairs. Erasure destroys a salt with its text, so not even the ledger's keys can then test a guess.
Release 1.0 stored the tag alone.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain.history import spans, unspan
from provenance_es.errors import InputError
from provenance_es.evidence.intake import Prepared
from provenance_es.evidence.texts import Texts
from provenance_es.record.sealed import SALT
from provenance_es.store.store import Store

_as_json = json.JSONEncoder(sort_keys=True, default=lambda value: jsontext.decode(jsontext.encode(value))).encode


class Call(NamedTuple):
    """A write as its caller asked for it. It `gives` an event of one of these kinds, and the first names it."""

    gives: tuple[type[ev.Event], ...]
    actor: str | None
    key: str | None = None
    arguments: Sequence[Any] = ()
    messages: Sequence[Prepared] = ()


class SharedKey(str):
    """A key under which different calls are all stored, and only the same call is a retry.

    It serves where a call is its own key. A key made from the call's text would outlive the text's erasure.
    Release 1.0 made such keys, so `former` is looked for, and never stored.
    """

    former: str

    @classmethod
    def of(cls, name: str, call: Sequence[Any]) -> Self:
        key = cls(name)
        key.former = hashlib.sha256(jsontext.encode(call)).hexdigest()
        return key


def tag_of(stamped: str) -> str:
    return stamped.partition(".")[0]


class Idempotency:
    """The rule for one call, in one window as it stands."""

    def __init__(self, store: Store, window: str, texts: Texts, call: Call) -> None:
        self._store, self._window, self._texts, self._call = store, window, texts, call

    def tags(self) -> Iterator[str]:
        """The tags that the call may go by. It takes the first that no other call has."""
        key = self._call.key
        if not isinstance(key, SharedKey):
            yield self._tag(f"\n{key}")
            return
        if (former := self._tag(f"\n{key.former}")) in self._texts.state.keys:
            yield former
        yield from (self._tag(f"\0{key}\n{n}") for n in count())

    def _tag(self, name: str) -> str:
        return self._store.keys.tag(jsontext.utf8(self._window + name))

    def stamped(self, tag: str, events: Sequence[ev.Event], evidence: Mapping[int, bytes]) -> str:
        """The key for the stamp of a commit, whose events have been applied."""
        state, frame = self._texts.state, self._texts.state.frame
        # A call can repeat text that an earlier commit stored: what a pruner sends, or a refused turn's messages.
        given = range(len(state.history) - len(self._call.messages), len(state.history))
        keys = next((event.sent for event in events if type(event) is ev.Observed), given)
        pieces = {*evidence, *(state.history[key].piece if key >= 0 else ev.piece_of_key(key) for key in keys)}
        # The system prompt and the tools are erased only with the whole window, so any piece serves for them.
        pieces = (pieces - state.destroyed.keys()) or {piece.n for piece in (frame.system, frame.tools) if piece}
        return ".".join([tag, self._digest(sorted(pieces), evidence), *map(str, spans(pieces))])

    def is_retry_of(self, stamped: str, events: Sequence[ev.Event]) -> bool:
        """Whether the call is the one that made a commit."""
        digest, *bounds = stamped.split(".")[1:] or [""]
        pieces = list(unspan(tuple(map(int, bounds))))
        if digest and self._texts.state.destroyed.keys().isdisjoint(pieces):
            return digest == self._digest(pieces, {})
        return not (digest and isinstance(self._call.key, SharedKey)) and self._fits(events)

    def _digest(self, pieces: Sequence[int], in_hand: Mapping[int, bytes]) -> str:
        call, stored = self._call, [piece for piece in pieces if piece not in in_hand]
        salted = {**self._store.picked_evidence(self._window, stored), **in_hand} if stored else in_hand
        for piece in pieces:
            if piece not in salted:
                self._texts.missing(piece)
        messages = [(each.message, each.label, each.pin, each.attachment) for each in call.messages]
        try:
            said = _as_json([call.gives[0].name, call.actor, call.arguments, messages])
        except (TypeError, ValueError, RecursionError):
            raise InputError("the arguments of a call that has a key must be JSON") from None
        return self._store.keys.tag(b"".join([*(salted[piece][:SALT] for piece in pieces), said.encode()]))

    def _fits(self, events: Sequence[ev.Event]) -> bool:
        """With no digest to go by, the kind of call and the messages that still have their text must agree.

        The stored messages may be the last of those given, if a refused turn had stored the others.
        """
        stored = [self._texts.message(event.number) for event in events if type(event) is ev.Appended]
        given = [each.message for each in self._call.messages]
        agree = all(old in (None, new) for old, new in zip(stored[::-1], given[::-1], strict=False))
        kinds = {type(event) for event in events}
        enough = len(given) >= len(stored) or ev.Rewound in kinds
        return agree and enough and not kinds.isdisjoint(self._call.gives)
