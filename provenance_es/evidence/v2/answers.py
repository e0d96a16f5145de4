"""A short answer is recorded alike whatever it says, since its counts and labels are public and outlast erasure."""

from provenance_es.domain import history as h
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.v1.terms import folded
from provenance_es.evidence.v2 import speech
from provenance_es.formats.base import Block, Reading

# The most characters of a short answer, and what is counted in its place, with its tokens by the default counter.
SHORT = 40
_STAND_IN, _TOKENS = " ".join(["word"] * 10), 10
_STATED = h.STATEMENT + 16
_SUBJECTS = frozenset(b"i we it he she they there".split())
# The words of "no, I have not" or "yes, we do", which add nothing to the first.
_ECHOES = _SUBJECTS.union(
    b"m ve s re d ll t not never always am is are was were do does did have has had will would can could isn aren "
    b"wasn weren don doesn didn haven hasn hadn won wouldn cannot couldn".split()
)


def standing_of(text: str) -> tuple[int, int]:
    """As `speech.standing_of`, but a negative answer is no prohibition, and nor is one word by itself."""
    rank, traits = speech.standing_of(text)
    if len(text) > SHORT or rank <= h.ACKNOWLEDGEMENT or speech.is_question(text) or speech.lifts(text):
        return rank, traits
    rest = folded(text).split()[1:]
    if not rest:
        return _STATED, traits & h.REPLY
    if not traits & h.REPLY or (rest[0] not in _SUBJECTS and rest[1:]):
        return rank, traits
    if _ECHOES.issuperset(rest):
        return h.ACKNOWLEDGEMENT, h.REPLY
    # "No, we must not deploy" is a rule, and "no, I don't smoke" is not.
    return (_STATED, traits & ~h.CUED) if rest[0] == b"i" and b"want" not in rest else (rank, traits)


def is_one(message: h.Segment) -> bool:
    return 0 < message.words <= _TOKENS and message.rank in (h.ACKNOWLEDGEMENT, _STATED) and not message.traits & h.CUED


def is_telling(text: str) -> bool:
    """Whether a link to a message with the same pattern would give the text away. Numbers are no part of a pattern."""
    return len(text) <= SHORT and set(text).isdisjoint("0123456789")


def as_counted(reading: Reading, asked: bool, meter: Meter) -> Reading:
    """The message with a stand-in for each short text of the person's. If a tool `asked`, its results are theirs."""
    most = meter.text(_STAND_IN)

    def counted(block: Block) -> Block:
        if block.kind != "text" or block.trust not in (("user", "tool") if asked else ("user",)):
            return block
        words = speech.persons_part(block.text)
        if not words or len(words) > 2 * SHORT or meter.text(words) > most:
            return block
        return block._replace(text=_STAND_IN.join(block.text.rsplit(words, 1)))

    return Reading(reading.role, list(map(counted, reading.blocks)))


def words_as_counted(words: str, reading: Reading, counted: Reading) -> str:
    """The person's words in a message, with the stand-ins that `as_counted` gave it."""
    for block, other in zip(reading.blocks, counted.blocks, strict=True):
        if block != other:
            words = _STAND_IN.join(words.rsplit(speech.persons_part(block.text), 1))
    return words
