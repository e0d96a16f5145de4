"""Which segments hold which terms. Only a term's newest postings are read, so a query's cost is bounded."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

from provenance_es.scoring.terms import is_identifier

POSTINGS = 32
# A term, its place among the query's sorted terms, how many postings count, and the oldest of them.
Statistic = tuple[bytes, int, int, int]


def weight(term: bytes, count: int, oldest: int, messages: int) -> int:
    """Rarity in quarter bits. A common term's rate is taken over the stretch that its postings cover."""
    span = messages - oldest if count >= POSTINGS else messages
    rarity = ((16 * (span + 1) // count) ** 4).bit_length() - 16
    return 2 * rarity if is_identifier(term) else rarity


class Index:
    def __init__(self) -> None:
        self.postings: defaultdict[bytes, array[int]] = defaultdict(partial(array, "i"))

    def add(self, segment: int, terms: Collection[bytes], joins: bool) -> Collection[bytes]:
        """Returns the terms that are new to the segment."""
        postings = self.postings
        if joins:
            terms = [term for term in terms if term not in postings or postings[term][-1] != segment]
        for term in terms:
            postings[term].append(segment)
        return terms

    def remove(self, terms: Iterable[bytes]) -> None:
        """Undoes the last `add`."""
        for term in terms:
            self.postings[term].pop()
            if not self.postings[term]:
                del self.postings[term]

    def sweep(self) -> None:
        """Forgets postings that will never be read again. No result depends on when this is done."""
        for postings in self.postings.values():
            del postings[:-POSTINGS]

    def statistics(self, query: Collection[bytes], own: int, messages: int, most: int) -> list[Statistic]:
        """The rarest terms of a query that some segment other than its own holds."""
        found, get = [], self.postings.get
        for place, term in enumerate(sorted(query)):
            postings = get(term)
            if postings and (len(postings) > 1 or postings[0] != own):
                count = min(len(postings), POSTINGS)
                oldest = postings[-count]
                found.append((-weight(term, count, oldest, messages), place, term, count, oldest))
        return [(term, place, count, oldest) for _, place, term, count, oldest in sorted(found)[:most]]

    def hits(self, statistics: Iterable[Statistic], messages: int) -> tuple[dict[int, int], int]:
        """The weight of the terms that each segment holds, and the weight of them all."""
        hits: dict[int, int] = {}
        total, get = 0, hits.get
        for term, _, count, oldest in statistics:
            worth = weight(term, count, oldest, messages)
            total += worth
            postings = self.postings.get(term, ())
            for segment in postings[bisect_left(postings, oldest) :]:
                hits[segment] = get(segment, 0) + worth
        return hits, total
