"""Which segments hold which terms. Only a term's newest postings are kept, so a query's cost is bounded."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from itertools import accumulate, compress, pairwise
from operator import eq, itemgetter
from struct import Struct

from provenance_es.evidence.v1.terms import is_identifier

POSTINGS = 32
# The weight of each term of a query.
Weights = dict[bytes, int]
_CELL = Struct("i")


class Index:
    """A posting says that a segment holds a term."""

    # How many of a term's postings are kept.
    newest = POSTINGS

    def __init__(self) -> None:
        # Each term's segments, as packed numbers. The garbage collector would have to visit a list or an array.
        self.postings: dict[bytes, bytes] = {}

    def add(self, segment: int, terms: Iterable[bytes]) -> dict[bytes, bytes]:
        """Returns what `restore` needs to undo it."""
        postings, cell = self.postings, _CELL.pack(segment)
        last, kept = -_CELL.size, _CELL.size * (1 - self.newest)
        earlier = {}
        for term in terms:
            if (old := postings.get(term, b""))[last:] != cell:
                earlier[term], postings[term] = old, old[kept:] + cell
        return earlier

    def restore(self, earlier: Mapping[bytes, bytes]) -> None:
        for term, old in earlier.items():
            if old:
                self.postings[term] = old
            else:
                del self.postings[term]

    def holding(self, term: bytes, most: int = 2**16) -> Sequence[int]:
        """The newest segments that hold a term, the oldest first."""
        cells = self.postings.get(term) if most > 0 else None
        return array("i", cells[-most * _CELL.size :]) if cells else ()

    def dump(self) -> list[bytes]:
        # `bytes.join` would take 80 bytes for each term, which is more than they hold.
        words, cells = BytesIO(), BytesIO()
        words.writelines(term + b" " for term in self.postings)
        cells.writelines(self.postings.values())
        return [words.getvalue(), array("H", map(len, self.postings.values())).tobytes(), cells.getvalue()]

    def load(self, words: bytes, lengths: bytes, cells: bytes) -> None:
        bounds = pairwise(accumulate(array("H", lengths), initial=0))
        self.postings.update(zip(words.split(), (cells[first:last] for first, last in bounds), strict=True))

    def weights(self, query: Iterable[bytes], own: int, messages: int, most: int) -> Weights:
        """The rarest terms of a query that some segment other than its own holds, with their rarity in quarter bits.

        A common term's rate is taken over the stretch that its newest postings cover. An identifier counts double.
        """
        get, before, newest, alone = self.postings.get, -messages - 1, self.newest, _CELL.pack(own)
        size, oldest = _CELL.size, _CELL.unpack_from
        gaps = [
            (16 * (before + (oldest(cells)[0] if (count := len(cells) // size) == newest else 0)) // count, term)
            for term in query
            if (cells := get(term, alone)) != alone
        ]
        gaps.sort()
        return {term: max((gap**4).bit_length() - 16, 0) << is_identifier(term) for gap, term in gaps[:most]}

    def bounds(self, term: bytes, messages: int, unread: int) -> tuple[int, int]:
        """The least and the most that a term can weigh, if some messages could not be indexed."""
        weights = []
        for holding in (min(unread, self.newest), 0):
            supposed, segments = type(self)(), [*self.holding(term), *[messages] * holding] or [0]
            supposed.postings[term] = array("i", segments[-self.newest :]).tobytes()
            weights.append(supposed.weights([term], -1, messages, 1)[term])
        return weights[0], weights[1]

    def sharing(self, terms: Iterable[bytes], least: int, most: int) -> dict[int, int]:
        """The segments that hold at least so many of some terms, with how many. It reads `most` postings of each."""
        cells = [each[-most * _CELL.size :] for each in map(self.postings.get, terms) if each] if most > 0 else []
        # Sorting runs that are in order already is quicker than counting them.
        keys = sorted(array("i", b"".join(cells))) if len(cells) >= least else []
        found = set(compress(keys, map(eq, keys, keys[least - 1 :])))
        return {key: bisect_right(keys, key) - bisect_left(keys, key) for key in found}

    def holders(self, weights: Mapping[bytes, int], least: int, most: int = 2**16) -> dict[int, int]:
        """The segments whose terms weigh at least `least`, with that weight. It reads `most` postings of each term.

        The heaviest terms come first. Once those that are left weigh too little, only what was found is followed up.
        That could start just below `least`, but a little later most of what was found can be dropped at once.
        """
        found, left = dict[int, int](), sum(weights.values())
        for term, weight in sorted(weights.items(), key=itemgetter(1), reverse=True):
            if 8 * left >= 7 * least:
                for key in self.holding(term, most):
                    found[key] = found.get(key, 0) + weight
            elif found := {key: so_far for key, so_far in found.items() if so_far + left >= least}:
                for key in found.keys() & self.holding(term, most):
                    found[key] += weight
            else:
                break
            left -= weight
        return {key: weight for key, weight in found.items() if weight >= least}
