"""An erasure excuses only what may rest on the erased text. The rest is still worked out again."""

from collections.abc import Callable, Collection
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.evidence.v1.relevance import horizon, last_replies
from provenance_es.evidence.v2.reader import Reader
from provenance_es.verifier.recorded import Divergence, Recorded
from provenance_es.verifier.stored_texts import StoredTexts
from provenance_es.verifier.v1 import links

_REPLACEABLE = h.STANDING | h.SYSTEM | h.FROM_TOOL


def excused_links(
    texts: StoredTexts, event: ev.Appended, again: ev.Appended, cut_off: Collection[int]
) -> dict[str, Any]:
    """A link can differ only if erased text lies between the two messages, or took part in a run of like ones."""
    taken = links.excused_links(texts, event, again, cut_off)
    if differing := set(event.outdates) ^ set(again.outdates):
        start = texts.state.key(min(differing)) if not event.replaces + again.replaces else 0
        if not texts.readable(range(max(start, 0), event.number)):
            taken["outdates"] = event.outdates
    if (event.like, event.replaces) != (again.like, again.replaces) and not texts.readable(range(event.number)):
        # Erased text can neither make two messages that are both here alike, nor make a person's words replaceable.
        first = event.like
        if first is None or again.like is not None or not _stands(texts, first, event.number):
            taken["like"] = first
        more = set(event.replaces) - set(again.replaces)
        if all(texts.state.row(n).traits & _REPLACEABLE or not texts.readable([n]) for n in more):
            taken["replaces"] = event.replaces
    if event.needs != again.needs and not texts.readable(range(min(event.needs + again.needs), event.number)):
        taken |= {link: getattr(event, link) for link in ("needs", "clash", "replaces", "outdates")}
    return taken


def _stands(texts: StoredTexts, first: int, end: int) -> bool:
    """Whether a message has its text, and it and those since are still part of the conversation."""
    return texts.readable([first]) and not any(texts.state.row(n).traits & h.RETRACTED for n in range(first, end))


class Rescoring:
    def __init__(
        self, texts: StoredTexts, reader: Reader, recorded: Recorded, count_skipped: Callable[[], None]
    ) -> None:
        self._texts, self._reader, self._recorded, self._count_skipped = texts, reader, recorded, count_skipped
        self._state = texts.state

    def _has_text(self, key: int) -> bool:
        if key < 0:
            return bool(self._texts.get(ev.piece_of_key(key)))
        return self._texts.readable(self._state.history.segment(key).numbers)

    def rescore(self, keys: ev.Numbers, kept: frozenset[int]) -> ev.Scoring:
        """A score rests on its own segment, on the queries, and on the last few calls."""
        ours, theirs = self._reader.score(keys, kept), self._recorded.score(keys, kept)
        calls = (n for n in self._reader.scores.lately() if self._state.history.traits(n) & h.CALLS)
        queries = (number for number, _ in horizon(self._state) if number >= 0)
        in_context, scores = self._texts.readable([*calls, *queries]), list(ours.scores)
        for place, key in enumerate(keys):
            if not (in_context and self._has_text(key)):
                self._count_skipped()
                scores[place] = max(0, theirs.scores[place])
        return ours.model_copy(update={"scores": tuple(scores)})

    def research(self, query: ev.Piece | None) -> ev.Denominator | None:
        """Erased text has a say in how rare each term is. It cannot hide a match that is strong in any case."""
        self._count_skipped()
        recorded, search = self._recorded.search(query), self._reader.finder
        can_tell = query is None and recorded is None and self._texts.readable(search.sources())
        can_tell = can_tell and all(map(self._has_text, self._state.shown_whole()))
        if can_tell and search.must_have_found(self._reader.text_index.unread):
            raise Divergence("the surviving text calls for a recall, and none was made", kind="evidence")
        return recorded

    def rules_reached(self) -> ev.Numbers:
        recorded = self._recorded.rules_reached()
        if recorded or not self._texts.readable(last_replies(self._state, 2)):
            self._count_skipped()
            return recorded
        return self._reader.rules_reached(self._reader.text_index.unread)
