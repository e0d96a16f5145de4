"""How version 2 weighs a summary's claims and reads a prune's reason. Words are compared, and meaning is not."""

import re

from provenance_es.evidence.v1.cues import Phrases, sentences
from provenance_es.evidence.v1.terms import folded
from provenance_es.evidence.v2.terms import terms

_DECIDING = (
    "decided, decision is, decision was, decision to, agreed, we chose, i chose, user chose, chose to, was chosen, "
    "settled on, opted, resolved to, was approved, were approved, user approved, signed off, we will go with, "
    "we'll go with, we are going with, we're going with, we went with, gave the go ahead, "
    "entschieden, beschlossen, vereinbart, decidimos, decidido, acordamos, décidé, convenu, решили"
)
_DECISIONS = Phrases((1, _DECIDING + "; 決定し 決めまし 决定 합의 결정"))
_UNDECIDED = re.compile(rb"\b(?:not|nothing|never|t|be)(?: [a-z]+){0,2} (?:decided|agreed)\b")
_OF_ANY_CLAIM = terms(_DECIDING + " assistant said asked")
_NEGATIONS = frozenset(b"not no never t dont cannot avoid without against stop nicht kein keine nie nunca pas".split())
# How many words a negation reaches.
_REACH = 4
_NAMED = re.compile(r"\b(?:messages?|msgs?) ?#?([0-9]{1,9}(?:(?:,? and |, ?| ?& ?)#?[0-9]{1,9})*)", re.ASCII | re.I)
_LONGEST = 200_000


def states_a_decision(text: str) -> bool:
    words = _UNDECIDED.sub(b"", b" ".join(folded(text[:_LONGEST]).split())).split()
    return bool(_DECISIONS.points(text, words))


def bears_on(claim: str, source: str, quote: str, decision: bool) -> bool:
    """Whether a quote, or with none some sentence of the source, is about a claim.

    They must share a telling word, and two if the claim is a decision or is long. The rest of a quote's sentence
    counts too, unless the claim is a decision or the quote tells nothing. A decision is not borne out by a sentence
    that denies it, nor a refusal by one that does not.
    """
    subject, at = terms(claim) - _OF_ANY_CLAIM, source.find(quote)
    least = max(1, min(2 if decision or len(subject) > 6 else 1, len(subject)))
    spans = sentences(source)
    if quote:
        around = [span for span in spans if span[0] < at + len(quote) and at < span[1]]
        passages = [(quote, source[around[0][0] : around[-1][1]])]
    else:
        passages = [(source[start:stop],) * 2 for start, stop in spans]
    for passage, sentence in passages:
        shared = subject & terms(sentence if terms(passage) and not decision else passage)
        if len(shared) >= least and not (decision and _denies(claim, shared) != _denies(sentence, shared)):
            return True
    return False


def _denies(text: str, subject: set[bytes]) -> bool:
    """Whether a negation comes just before the first word of a subject."""
    words = folded(text).split()
    first = next((place for place, word in enumerate(words) if subject & terms(word.decode("latin-1"))), 0)
    return not _NEGATIONS.isdisjoint(words[max(0, first - _REACH) : first])


def messages_named(reason: str) -> list[int]:
    """The numbers in "message 2" and in "messages 4, 6 and 9"."""
    return [int(number) for named in _NAMED.findall(reason[:_LONGEST]) for number in re.findall("[0-9]+", named)]
