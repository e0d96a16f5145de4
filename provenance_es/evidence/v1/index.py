"""Which segments hold which terms. Only a term's newest postings are read, so a query's cost is bounded."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from io import BytesIO
from itertools import accumulate, chain, pairwise

from provenance_es.evidence.v1.terms import is_identifier

POSTINGS = 32
# The weight of each term of a query.
Weights = dict[bytes, int]


class Index:
    # How many of a term's newest postings are read.
    newest = POSTINGS

    def __init__(self) -> None:
        # Most terms come once. Those of one segment share an array, so an array of one is never changed.
        self.postings: dict[bytes, array[int]] = {}

    def add(self, segment: int, terms: Collection[bytes], joins: bool) -> Collection[bytes]:
        """Returns the terms that are new to the segment."""
        postings = self.postings
        if joins:
            terms = [term for term in terms if term not in postings or postings[term][-1] != segment]
        alone = array("i", [segment])
        for term in terms:
            if len(earlier := postings.setdefault(term, alone)) > 1:
                earlier.append(segment)
            elif earlier is not alone:
                postings[term] = earlier + alone
        return terms

    def remove(self, terms: Iterable[bytes]) -> None:
        """Undoes the last `add`."""
        for term in terms:
            if len(self.postings[term]) > 1:
                self.postings[term].pop()
            else:
                del self.postings[term]

    def sweep(self) -> None:
        """Forgets postings that will never be read again. No result depends on when this is done."""
        for postings in self.postings.values():
            del postings[: -self.newest]

    def dump(self) -> list[bytes]:
        self.sweep()
        # `bytes.join` would take 80 bytes for each term, which is more than they hold.
        words, cells = BytesIO(), array("i")
        for term, postings in self.postings.items():
            words.write(term + b" ")
            cells += postings
        return [words.getvalue(), bytes(map(len, self.postings.values())), cells.tobytes()]

    def load(self, words: bytes, lengths: bytes, postings: bytes) -> None:
        cells, bounds = array("i", postings), pairwise(accumulate(lengths, initial=0))
        self.postings.update(zip(words.split(), (cells[first:last] for first, last in bounds), strict=True))

    def weights(self, query: Iterable[bytes], own: int, messages: int, most: int) -> Weights:
        """The rarest terms of a query that some segment other than its own holds, with their rarity in quarter bits.

        A common term's rate is taken over the stretch that its newest postings cover. An identifier counts double.
        """
        get, before, newest = self.postings.get, -messages - 1, self.newest
        gaps = [
            (16 * before // count if count < newest else 16 * (before + postings[-newest]) // newest, term)
            for term in query
            if (postings := get(term)) and ((count := len(postings)) > 1 or postings[0] != own)
        ]
        gaps.sort()
        return {term: max((gap**4).bit_length() - 16, 0) << is_identifier(term) for gap, term in gaps[:most]}

    def bounds(self, term: bytes, messages: int, unread: int) -> tuple[int, int]:
        """The least and the most that a term can weigh, if some messages could not be indexed."""
        weights = []
        for holding in (min(unread, self.newest), 0):
            supposed = type(self)()
            known = self.postings.get(term, ())[-self.newest :]
            supposed.postings[term] = array("i", [*known, *[messages] * holding] or [0])
            weights.append(supposed.weights([term], -1, messages, 1)[term])
        return weights[0], weights[1]

    def holders(self, weights: Mapping[bytes, int], least: int) -> dict[int, int]:
        """The segments whose terms weigh at least `least`, with that weight."""
        newest = [self.postings[term][-self.newest :] for term in weights]
        # Counting is far cheaper than weighing, and rules out every segment that holds too few terms.
        fewest = total = 0
        for weight in sorted(weights.values(), reverse=True):
            if total < least:
                fewest, total = fewest + 1, total + weight
        found = {key: 0 for key, count in Counter(chain.from_iterable(newest)).items() if count >= fewest}
        keys = set(found)
        for postings, weight in zip(newest, weights.values(), strict=True) if found else ():
            for key in keys.intersection(postings):
                found[key] += weight
        return {key: weight for key, weight in found.items() if weight >= least}
