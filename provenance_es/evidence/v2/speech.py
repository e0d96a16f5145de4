"""Tells the person's words from a program's, and a rule from a request that one answer settles."""

import re

from provenance_es.domain import history as h
from provenance_es.evidence.v1.cues import Phrases, asks, sentences, user_cues
from provenance_es.evidence.v1.terms import folded

# Words in the tags that programs put around their own text. A tag of any other name may be the person's.
_TAG = re.compile(
    r"<(?=[a-z_-]{1,200}+[ >])"
    r"((?:[a-z]+[-_])*(?:reminder|environment|env|notification|command|bash|ide|hook|stdout|stderr|observation|"
    r"tick|heartbeat|system|tool|function|aborted)(?:[-_][a-z]+)*)(?: [^<>\n]{0,200})?>",
    re.ASCII | re.IGNORECASE,
)
_PROGRAMS = re.compile(
    r"\[Request interrupted by user[a-z ]*\]|Caveat: The messages below were generated|Observation:|OBSERVATION:"
    r"|\[File: |Tool (?:result|output|response):|Stop hook feedback:|This is the Gemini CLI\."
)
# A program's text that the work depends on: a skill, a file of instructions, or the summary of a compaction.
_LOADED = re.compile(
    r"Base directory for this skill: [^\n]*|# AGENTS\.md instructions[^\n]*|This session is being continued"
    r"|Another language model started to solve|Here is a summary of the conversation to date"
    # Pydantic AI's change of an instruction, for a model that takes no system message in mid-conversation.
    r"|<system>\n?<pyai:context(?: [^>\n]*>|_diff [\s\S]{0,2000})"
)
_NOT_BINDING = re.compile(r"```[^`]*+(?:`{1,2}[^`]++)*+```|(?:['’]ve|\bhave|\bhas|\bhad) (?:never|always)\b", re.ASCII)
_PLAIN_QUESTION = re.compile(r"\b(?:how|why|what|which)\b", re.ASCII | re.IGNORECASE)
_ID = re.compile(rb"(?<![a-z_])[a-z_]*+[0-9][a-z0-9_]*")
_LONGEST = 200_000
_MOST_TAGS = 64
_BRIEF = 140


def loaded_topic(text: str) -> str | None:
    """What a program's text loads, if it loads something. A later text with the same topic replaces it."""
    found = _LOADED.match(text)
    return found[0] if found else None


def persons_part(text: str) -> str:
    """A text in the user's role, less what a program put there."""
    if _PROGRAMS.match(text) or _LOADED.match(text):
        return ""
    parts, end = [], 0
    for _ in range(_MOST_TAGS if "<" in text else 0):
        tag = _TAG.search(text, end)
        close = text.find(f"</{tag[1]}>", tag.end()) if tag else -1
        # A tag in the middle of a sentence is something that the person talks about.
        if (
            tag is None
            or close < 0
            or text[max(end, text.rfind("\n", end, tag.start())) : tag.start()].strip(" \t\r\n")
        ):
            break
        parts.append(text[end : tag.start()])
        end = close + len(tag[1]) + 3
    return "".join([*parts, text[end:]]).strip(" \t\r\n") if parts else text


def pattern(text: str) -> bytes:
    """What is left of a text without its numbers, times and ids."""
    return b" ".join(_ID.sub(b"0", folded(text[:_LONGEST])).split())


_LIFTS = Phrases(
    (
        2,
        "no longer, disregard, scratch that, scrap that, forget what, forget that, forget about, forget my,"
        "ignore what, ignore my, ignore that, changed my mind, take that back, never mind, nevermind,"
        "on second thought, lifted, lifting, revoke, revoked, cancel that, now allowed, allowed now, allowed again,"
        "doesn't apply, does not apply, drop that rule, nicht mehr, vergiss, aufgehoben, ya no, olvida, oublie,"
        "забудь, больше не; 撤回 取り消し 忘れて 解除 不再 取消",
    ),
    (
        1,  # These lift something only in a brief message.
        "anymore, any more, is over, has ended, withdraw, withdrawn, is allowed, are allowed, fine now, fine to,"
        "okay to, ok to, okay now, ok now, safe to, can now, may now, now you can, you may, free to, go ahead with,"
        "after all",
    ),
)
_DEEDS = frozenset(
    b"add amend analyse analyze apply book build bump calculate cancel change check clean close commit "
    b"compare continue convert copy create debug delete deploy describe diagnose draft explain export fetch "
    b"find finish fix generate get give go implement import inspect install investigate list load look make "
    b"merge migrate move open port print pull push read rebase rebuild refactor remove rename replace rerun "
    b"restart restore retry revert review run save search send show start summarise summarize tell test "
    b"translate try undo update upgrade upload verify write".split()
)
_LEAD_INS = frozenset(
    b"please now next then also and ok okay great good so can could would will you we let s us just".split()
)
# Words that point at one thing, where a rule speaks of any.
_POINTERS = frozenset(b"the this that these those it them me our now next again".split())
_ANY = frozenset(b"my your all every each any whenever when unless sure".split())
_BEGINNINGS = frozenset(b"ok okay alright right fine sure go".split())
_WONDERINGS = frozenset(b"what when where which who whom whose why how remind recall tell".split())


def lifts(text: str) -> bool:
    """Whether the person withdraws or loosens something."""
    text = text[:_LONGEST]
    return _LIFTS.points(text, folded(text).split()) > (len(text) > _BRIEF) and not all(
        asks(text[a:b]) for a, b in sentences(text)
    )


def _is_one_off(sentence: str) -> bool:
    words = folded(sentence).split()
    deed = next((word for word in words if word not in _LEAD_INS), None)
    if deed is None or asks(sentence):
        return True
    specific = not _POINTERS.isdisjoint(words) or not b"".join(words).isalpha()
    return deed in _DEEDS and specific and _ANY.isdisjoint(words)


def _binds(text: str) -> bool:
    """Whether a cue stands where it can bind: not in code, nor in a story of what someone has never done."""
    text = _NOT_BINDING.sub(" ", text[:_LONGEST])
    said = (text[start:stop] for start, stop in sentences(text))
    binding = [each for each in said if not asks(each) or not _PLAIN_QUESTION.search(each)]
    return bool(user_cues(" ".join(binding) or "-")[1] & h.CUED)


def standing_of(text: str) -> tuple[int, int]:
    """The rank and the traits of the person's words."""
    rank, traits = user_cues(text)
    if rank <= h.ACKNOWLEDGEMENT:
        return rank, traits
    # "Okay" or "right" before words of substance is only a way to begin.
    if traits & h.REPLY and len(text) > _BRIEF // 2 and not _BEGINNINGS.isdisjoint(folded(text[:20]).split()[:1]):
        traits &= ~h.REPLY
    if traits & h.CUED and not _binds(text):
        rank, traits = min(rank, h.STATEMENT + 8), traits & ~h.CUED
    if rank > h.PASTED + 9 and lifts(text):
        return max(rank, h.RULE + 10), traits
    if rank >= h.STATEMENT and not traits & h.CUED and all(_is_one_off(text[a:b]) for a, b in sentences(text)):
        return h.ONE_OFF, traits
    if rank >= h.STATEMENT and traits & (h.CUED | h.REPLY) == h.REPLY:
        # A reply stays only with the question that it answers, so it is dear to keep.
        return h.STATEMENT, traits
    if rank >= h.STATEMENT and not traits & h.CUED and asks(text):
        # What leads up to a question is mostly there for its sake.
        return h.PASTED + (rank - h.STATEMENT) // 4, traits
    return rank, traits


def is_question(text: str) -> bool:
    """Whether the person wants to be told something."""
    first = next((word for word in folded(text[:200]).split() if word not in _LEAD_INS), b"")
    return first in _WONDERINGS or "?" in text or "？" in text


# The most characters in the opening of an answer, and the fewest that make a sentence worth showing alone.
_OPENING, _SHORTEST_OPENING = 100, 6


def opening(text: str) -> str:
    """The first sentence, or as many of its words as fit. Nothing marks the cut, since models copy their own marks."""
    text = text.lstrip(" \t\r\n")[: _OPENING + 1]
    end = next(stop for _, stop in sentences(text) if stop >= min(_SHORTEST_OPENING, len(text)))
    if end > _OPENING:
        end = text.rfind(" ", _OPENING // 2, _OPENING) + 1 or _OPENING
    return text[:end].rstrip(" \t\r\n")


_DEAD_ENDS = Phrases(
    (
        1,
        "made no difference, makes no difference, did not help, didn't help, doesn't help, does not help, "
        "so i reverted,i reverted, backed it out, backed that out, rolled it back, is not the cause, "
        "isn't the cause, was not the cause,wasn't the cause, is not the problem, wasn't the problem, "
        "ruled out, ruled that out, had no effect, made it worse,doesn't work, does not work, no luck, "
        "was a mistake",
    )
)


def outcome(text: str) -> int:
    """The trait of a negative result, if the assistant reports one in plain words."""
    text = text[:_LONGEST]
    return h.NEGATIVE if len(text) <= 1000 and _DEAD_ENDS.points(text, folded(text).split()) else 0
