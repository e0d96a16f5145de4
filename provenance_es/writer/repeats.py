"""Finds the messages that repeat some of the text of those that are to be erased."""

from provenance_es.domain.events import Numbers
from provenance_es.evidence.needles import Needles
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.terms import folded, is_identifier, terms

# Another message repeats an erased one if they share this many words in a row, or most of a short one.
_RUN = 6
# An identifier that more messages than this hold is a common word of the conversation.
_RARE = 5


def repeating_messages(texts: Texts, numbers: Numbers) -> set[int]:
    state = texts.state
    erased = [reading.text() for n in numbers if state.row(n) and (reading := texts.reading(n))]
    runs: dict[int, set[tuple[bytes, ...]]] = {}
    for words in filter(None, (folded(text).split() for text in erased)):
        size = min(_RUN, len(words))
        runs.setdefault(size, set()).update(_runs(words, size))
    holders: dict[bytes, list[int]] = {term: [] for text in erased for term in terms(text) if is_identifier(term)}
    whole, doomed, found = Needles(filter(None, erased)), set(numbers), set()
    for number in range(len(state.history)):
        if number not in doomed and (reading := texts.reading(number, ahead=256)):
            text = "\n".join(block.text for block in reading.blocks)
            words = folded(text).split()
            if any(runs[n] & _runs(words, n) for n in runs) or whole.within(text):
                found.add(number)
            for term in holders.keys() & terms(text):
                holders[term].append(number)
    return found.union(*(holding for holding in holders.values() if len(holding) <= _RARE))


def _runs(words: list[bytes], size: int) -> set[tuple[bytes, ...]]:
    return set(zip(*(words[start:] for start in range(size)), strict=False))
