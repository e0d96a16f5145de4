"""Cues in a text. They rank the user's words and spot failures; they never decide what counts as a rule."""

import re

from provenance_es.domain import history as h
from provenance_es.scoring.terms import folded


class _Phrases:
    """Finds phrases in folded text, looking only at those whose first word is there."""

    def __init__(self, phrases: str, unspaced: str = "") -> None:
        self._by_word: dict[bytes, list[bytes]] = {}
        for phrase in phrases.split(","):
            words = folded(phrase).split()
            self._by_word.setdefault(words[0], []).append(b" " + b" ".join(words) + b" ")
        self._first_words = frozenset(self._by_word)
        self._unspaced = re.compile(unspaced.replace(" ", "|")) if unspaced else None

    def count(self, said: "Said") -> int:
        starts = self._first_words.intersection(said.words)
        found = sum([phrase in said.spaced for word in starts for phrase in self._by_word[word]])
        wide = self._unspaced and not said.text.isascii() and self._unspaced.search(said.text)
        return found + bool(wide)


_STANDING = _Phrases(
    "from now on, going forward, moving forward, always, never, whenever, every time, under no circumstances,"
    "no longer, from here on, in the future, at all times, immer, niemals, nie, ab jetzt, ab sofort, keinesfalls,"
    "siempre, nunca, a partir de ahora, toujours, jamais, désormais, sempre, всегда, никогда",
    "絶対 必ず 今後 常に 決して 永远 始终 从现在 절대 항상",
)
_BINDING = _Phrases(
    "must, do not, don't, dont, should not, shouldn't, avoid, make sure, remember, rule, convention, only, stop,"
    "instead, i want you, i'd like you, i need you, forbidden, prohibited, not allowed, required, muss, musst,"
    "darf, darfst, verboten, auf keinen fall, debe, debes, prohibido, doit, dois, interdit, нельзя, должен",
    "禁止 しないで ないでください てはいけ てはなら こと。 不要 必须 不得 금지 마세요",
)
_REPLIES = frozenset(
    folded(
        "yes yeah yep yup y ok okay sure no nope fine correct right agreed confirmed confirm approved proceed go "
        "lgtm ja nein sí si oui non sim да нет はい いいえ 是 是的 好 好的 네"
    ).split()
)
_COURTESIES = _REPLIES | frozenset(
    folded(
        "thanks thank you great good nice cool perfect please ahead do it that that's sounds looks continue hi "
        "hello hey bye very much so all and danke bitte gracias merci ありがとう 谢谢"
    ).split()
)
_FAILURES = _Phrases(
    "failed because, fails because, failing because, failed due to, fails due to, failed since, did not work,"
    "didn't work, does not work because, doesn't work because, won't work because, dead end, fehlgeschlagen,"
    "falló porque, échoué",
    "失敗しました 失敗した 失败了",
)
_COMMITMENTS = _Phrases(
    "i promise, i will not, i won't, i will never, i will always, i'll always, i'll never, from now on,"
    "we decided, i decided, i've decided, we agreed, going forward"
)
# How tools say that they failed, at the start of a result, in its exit status, or in a traceback.
_ERROR = re.compile(
    r"""\A[\s\[{"'<]*(?:tool_use_error|[a-z_.]*(?:error|exception)(?:["']?\s*:(?!\s*(?:null|false|""|0|\[\]))|\()"""
    r"""|fatal:|failed\b|an error occurred|error (?:executing|invoking|calling|while))"""
    r"""|(?:exit|return)[ _]?(?:code|status)["']?[ :=>]{1,3}-?[1-9]|^traceback \(most recent call last\)"""
    r"""|"(?:success|ok)": ?false|"status": ?"(?:error|failed)"|: command not found""",
    re.ASCII | re.IGNORECASE | re.MULTILINE,
)
_ERROR_LINE = re.compile(r"error|exception|fail|fatal|denied|not found|panic", re.ASCII | re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?]+[ \t\n]+|[。！？]+|\n+")
_LITERAL = re.compile(r"""(?:^|[ (])(?:'[^' ]{1,40}'|"[^" ]{1,40}"|`[^` ]{1,40}`)""")
_PASTED_CHARACTERS = 1000
_LONGEST = 200_000


class Said:
    """Some prose, folded once for all the cues that are looked for in it."""

    def __init__(self, text: str) -> None:
        self.text = text[:_LONGEST]
        self.words = folded(self.text).split()
        self.spaced = b" %b " % b" ".join(self.words)

    def rule_strength(self) -> int:
        return 8 * min(_STANDING.count(self), 2) + 3 * min(_BINDING.count(self), 3)

    def user_cues(self) -> tuple[int, int]:
        """The rank and the traits of the user's words."""
        text, strength = self.text, self.rule_strength()
        traits = (h.CUED if strength else 0) | (h.REPLY if self.words and self.words[0] in _REPLIES else 0)
        traits |= h.NEGATIVE if _FAILURES.count(self) else 0
        if len(self.words) <= 8 and _COURTESIES.issuperset(self.words):
            return h.ACKNOWLEDGEMENT, traits | h.REPLY
        if len(text) > _PASTED_CHARACTERS:
            return h.PASTED + min(strength, 9), traits
        if strength:
            return h.RULE + strength + (8 if _LITERAL.search(text) else 0), traits
        return h.QUESTION if text.rstrip(" \n").endswith(("?", "？")) else h.STATEMENT, traits

    def assistant_traits(self) -> int:
        return (h.NEGATIVE if _FAILURES.count(self) else 0) | (h.COMMITMENT if _COMMITMENTS.count(self) else 0)


def is_error(result: str) -> bool:
    """Looks at the two ends only, since a file that was read may well mention errors in between."""
    return bool(_ERROR.search(result if len(result) < 600 else result[:300] + " " + result[-300:]))


def worth_keeping(text: str, size: int, is_prose: bool) -> list[tuple[int, int]]:
    """Stretches of a text, `size` characters in all: sentences with a cue, error lines, and its two ends."""
    picks = _cued_sentences(text, size) if is_prose else _error_line(text, size)
    rest = size - sum(stop - start for start, stop in picks)
    head, tail = rest - rest // 3, len(text) - rest // 3
    if is_prose:
        head = max((match.end() for match in _SENTENCE_END.finditer(text, 0, head)), default=0 if picks else head)
        match = _SENTENCE_END.search(text, tail)
        tail = match.end() if match else tail
    merged: list[tuple[int, int]] = []
    for start, stop in sorted([(0, head), *picks, (tail, len(text))]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        elif stop > start:
            merged.append((start, stop))
    return merged


def _cued_sentences(text: str, size: int) -> list[tuple[int, int]]:
    picks, room = [], size - size // 5
    for _, start, stop in _sentences_by_strength(text):
        if stop - start <= room:
            picks.append((start, stop))
            room -= stop - start
    return picks


def _sentences_by_strength(text: str) -> list[tuple[int, int, int]]:
    ends = [match.end() for match in _SENTENCE_END.finditer(text, 0, _LONGEST)]
    found = []
    for start, stop in zip([0, *ends], [*ends, len(text)], strict=True):
        said = Said(text[start:stop])
        if strength := said.rule_strength() + 8 * _FAILURES.count(said):
            found.append((-strength, start, stop))
    return sorted(found)


def _error_line(text: str, size: int) -> list[tuple[int, int]]:
    match = _ERROR_LINE.search(text, 0, _LONGEST) if is_error(text) else None
    if match is None:
        return []
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - size // 6)
    stop = text.find("\n", match.end())
    return [(start, min(len(text) if stop < 0 else stop, start + size // 3))]
