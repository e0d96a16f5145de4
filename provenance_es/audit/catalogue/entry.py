"""What the catalogue knows of one window, and the index terms under which it is listed. It holds no text."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from provenance_es.audit.catalogue.selection import SHORT_HASH, Selection, microseconds
from provenance_es.audit.losses import losses_in
from provenance_es.domain import events as ev
from provenance_es.record.chain import commits, parse
from provenance_es.store.keys import Keys
from provenance_es.writer import tags
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.status import status_of

DAY = 86_400 * 10**6
# What an operator does to a window leaves it idle. A commit with any other event is use.
_AMENDING = ev.Adopted, ev.Amended, ev.Reread, ev.Recounted
_UPKEEP = {kind.name for kind in (*_AMENDING, ev.FormatDeclared, ev.Tagged, ev.HoldSet, ev.Erased)}
# With these, a search for losses would find every window that was erased, or whose prompt holds the time of day.
_INTENDED = ("erased", "reworded-prompt")


class Entry(NamedTuple):
    """`facts` are what `show` lists, and `tags` are keyed hashes. Times are in microseconds since 1970.

    `erased` is whether the whole window was erased, with nothing added since.
    """

    facts: dict[str, Any]
    tags: list[str]
    opened: int
    active: int
    losses: int
    lost_at: list[int]
    erased: bool

    @property
    def window(self) -> str:
        return str(self.facts["window"])

    @property
    def version(self) -> int:
        return int(self.facts["events"])

    @property
    def held(self) -> bool:
        return bool(self.facts["on_hold"])

    def terms(self) -> dict[str, int]:
        """Each with the last time that matters under it. A term that ends in a day is one of a series."""
        flags = {"held": self.held, "escalated": self.facts["escalations"]}
        plain = [*self.tags, policy_term(self.facts["policy_hash"]), *(name for name, on in flags.items() if on)]
        timed = {"active": self.active, **({"lost": max(self.lost_at)} if self.lost_at else {})}
        return dict.fromkeys(plain, 0) | {f"{series} {at // DAY}": at for series, at in timed.items()}

    def meets(self, asked: Selection, tag_terms: Iterable[str]) -> bool:
        lost = any(asked.since <= at < asked.until for at in self.lost_at)
        return (
            all(term in self.tags for term in tag_terms)
            and (lost if asked.lost else asked.since <= self.active and self.opened < asked.until)
            and self.facts["policy_hash"].startswith(asked.policies or "")
            and asked.lost in (None, lost)
            and asked.held in (None, self.held)
            and asked.escalated in (None, bool(self.facts["escalations"]))
        )


def tag_terms(keys: Keys, pairs: tags.Pairs) -> list[str]:
    return sorted("tag " + keys.tag(f"window tag\n{name}={value}".encode()) for name, value in pairs)


def policy_term(digest: str) -> str:
    return f"policy {digest[:SHORT_HASH]}"


def facts_of(aggregate: Aggregate) -> dict[str, Any]:
    state = aggregate.state
    named = {"window": aggregate.id, "format": state.format, "budget": state.policy.budget}
    named |= {"policy_hash": state.policy.hash, "policy_version": state.policy.version, **vars(status_of(aggregate))}
    return {**named, "provenance_budget": state.policy.provenance.model_dump()}


def entry_of(aggregate: Aggregate, earlier: Entry | None) -> Entry:
    """Reads only the commits since an `earlier` entry. Loading the aggregate has authenticated them."""
    store, version = aggregate.store, earlier.version if earlier else 0
    times = [earlier.opened, earlier.active] if earlier else []
    lost_at, erased = ([*earlier.lost_at], earlier.erased) if earlier else ([], False)
    listed: list[tuple[int, ev.Loss]] = []
    for commit in commits(store.database.rows(aggregate.stream, version, aggregate.state.version), b"", version):
        names = {row.name for row in commit.rows}
        if names - _UPKEEP:
            times.append(commit.stamp().at)
        for row in commit.rows:
            if row.name == ev.TurnTaken.name and b'"lost"' in row.data:
                listed += ((commit.stamp().at, loss) for loss in cast(ev.TurnTaken, parse(*row)).lost)
        if names - _UPKEEP or ev.Tagged.name in names:
            erased = False
        elif ev.Erased.name in names:
            erased = erased or any(isinstance(e, ev.Erased) and e.messages is None for e in commit.events())
    losses = aggregate.state.lost
    # Not every loss is listed by a turn. Finding the others takes a fold of the whole chain.
    if losses != (earlier.losses if earlier else 0) + sum(loss.count for _, loss in listed):
        listed = [(microseconds("a loss's time", lost.at), lost.loss) for lost in losses_in(aggregate.records())]
    lost_at = sorted({*lost_at, *(at for at, loss in listed if loss.kind not in _INTENDED)})
    terms = tag_terms(store.keys, tags.stored(aggregate))
    return Entry(facts_of(aggregate), terms, min(times), max(times), losses, lost_at, erased)
