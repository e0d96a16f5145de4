"""Finds which of many texts stand whole in another, without trying each of them."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

# Trying this many texts is quicker than splitting the other into words.
_FEW = 16


class Needles:
    """A text can stand in another only if its inner words do, so each is filed under the rarest of them.

    The words only choose what to try. No result depends on how a text is split.
    """

    def __init__(self, needles: Iterable[str]) -> None:
        distinct = dict.fromkeys(needles)
        inner = {needle: needle.split()[1:-1] if len(distinct) > _FEW else [] for needle in distinct}
        uses = Counter(chain.from_iterable(inner.values()))
        self._unfiled = [needle for needle, words in inner.items() if not words]
        self._by_word: dict[str, list[str]] = {}
        for needle, words in inner.items():
            if words:
                self._by_word.setdefault(min(words, key=uses.__getitem__), []).append(needle)

    def within(self, text: str) -> set[str]:
        words = self._by_word.keys() & text.split() if self._by_word else ()
        likely = chain(self._unfiled, *(self._by_word[word] for word in words))
        return {needle for needle in likely if needle in text}
