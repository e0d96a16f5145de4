"""Cues in a text. They rank the user's words and spot failures; they never decide what counts as a rule."""

import re

from provenance_es.domain import history as h
from provenance_es.evidence.v1.terms import folded


class Phrases:
    """Adds up the points of the phrases in a text. A phrase is looked for only if its longest word is there.

    Those in scripts without spaces follow a semicolon, and count once for their whole group.
    """

    def __init__(self, *groups: tuple[int, str]) -> None:
        self._by_word: dict[bytes, list[tuple[bytes, int]]] = {}
        self._unspaced: list[tuple[re.Pattern[str], int]] = []
        for points, phrases in groups:
            spaced, _, unspaced = phrases.partition(";")
            for words in (folded(phrase).split() for phrase in spaced.split(",")):
                self._by_word.setdefault(max(words, key=len), []).append((b" %b " % b" ".join(words), points))
            if unspaced:
                self._unspaced.append((re.compile("|".join(unspaced.split())), points))
        self._longest_words = frozenset(self._by_word)

    def points(self, text: str, words: list[bytes]) -> int:
        total = 0
        if present := self._longest_words.intersection(words):
            spaced = b" %b " % b" ".join(words)
            total = sum([points for word in present for phrase, points in self._by_word[word] if phrase in spaced])
        if not text.isascii() and _WIDE.search(text):
            total += sum([points for pattern, points in self._unspaced if pattern.search(text)])
        return total


_WIDE = re.compile("[\u3040-\ud7af]")
# The points from which the user's words count as cued, so that losing them is a one-way door.
_CUE = 8
_RULES = Phrases(
    (
        _CUE,  # A rule that stands.
        "from now on, going forward, moving forward, always, never, whenever, every time, under no circumstances,"
        "from here on, at all times, immer, niemals, nie, ab jetzt, ab sofort, keinesfalls, siempre, nunca,"
        "a partir de ahora, toujours, jamais, désormais, sempre, всегда, никогда;"
        "絶対 必ず 今後 常に 決して 永远 始终 从现在 절대 항상",
    ),
    (
        _CUE,  # A prohibition or a duty.
        "must, mustn't, do not, don't, dont, should not, shouldn't, forbidden, prohibited, not allowed, muss, musst,"
        "darf, darfst, verboten, auf keinen fall, debe, debes, prohibido, doit, dois, interdit, нельзя, должен;"
        "禁止 しないで ないでください てはいけ てはなら こと。 不要 必须 不得 금지 마세요",
    ),
    (
        _CUE,  # A rule that is withdrawn, often without a word of it.
        "no longer, disregard, scratch that, scrap that, forget what, forget that, ignore what, ignore my,"
        "changed my mind, take that back, nicht mehr, vergiss, ya no, olvida, oublie, забудь; 撤回 取り消し 忘れて",
    ),
    (
        -_CUE,  # The same words where they bind nobody.
        "i don't, i do not, i dont, you don't, they don't, why don't, don't hesitate, don't be afraid, don't worry,"
        "i must, i always, i never, i'm always, is always, it's always, as always, not always, always feel",
    ),
    (
        3,
        "avoid, make sure, remember, rule, convention, guideline, standard, only, stop, instead, required, prefer,"
        "i want you, i'd like you, i need you, all your, in the future; ください 下さい 请 주세요",
    ),
)
_FAILURES = Phrases(
    (
        _CUE,
        "failed because, fails because, failing because, failed due to, fails due to, failed since, did not work,"
        "didn't work, does not work because, doesn't work because, won't work because, dead end, fehlgeschlagen,"
        "falló porque, échoué; 失敗しました 失敗した 失败了",
    )
)
_COMMITMENTS = Phrases(
    (
        _CUE,
        "i promise, i will not, i won't, i will never, i will always, i'll always, i'll never, from now on,"
        "we decided, i decided, i've decided, we agreed, going forward",
    )
)
_REPLIES = frozenset(
    folded(
        "yes yeah yep yup y ok okay alright sure no nope fine correct right agreed confirmed confirm approved proceed "
        "go lgtm ja nein sí si oui non sim да нет はい いいえ 是 是的 好 好的 네 👍"
    ).split()
)
_PLEASANTRIES = frozenset(
    folded(
        "thanks thank great good nice cool perfect excellent wonderful glad welcome hi hello hey bye goodbye "
        "danke gracias merci спасибо ありがとう 谢谢 감사합니다 "
        "hallo hola bonjour bonsoir salut ciao olá привет здравствуйте こんにちは こんばんは 你好 您好 안녕하세요 👋"
    ).split()
)
_COURTESIES = _REPLIES.union(
    _PLEASANTRIES,
    folded(
        "you please ahead do it that that's sounds looks continue very much so all and bitte "
        "there morning afternoon evening guten morgen tag abend buenos buenas días tardes добрый день"
    ).split(),
)
# How tools say that they failed, at the start of a result, in its exit status, or in a traceback.
_ERROR = re.compile(
    r"""\A[\s\[{"'<]*(?:tool_use_error|[a-z_.]*(?:error|exception)(?:["']?\s*:(?!\s*(?:null|false|""|0|\[\]))|\()"""
    r"""|fatal:|failed\b|an error occurred|error (?:executing|invoking|calling|while))"""
    r"""|(?:exit|return)[ _]?(?:code|status)["']?[ :=>]{1,3}-?[1-9]|^traceback \(most recent call last\)"""
    r"""|"(?:success|ok)": ?false|"status": ?"(?:error|failed)"|: command not found""",
    re.ASCII | re.IGNORECASE | re.MULTILINE,
)
ERROR_LINE = re.compile(r"error|exception|fail|fatal|denied|not found|panic", re.ASCII | re.IGNORECASE)
# It opens with one set of characters, which is far quicker to search for than three alternatives.
_SENTENCE_END = re.compile(r"[.!?。！？\n](?:(?<=[.!?])[ \t\r\n]+|(?<=[。！？])[。！？]*|(?<=\n)\n*)")
_LITERAL = re.compile(r"""(['"`])(?<![A-Za-z0-9].)[^'"` ]{1,40}\1""")
_PASTED_BYTES = 1024
# The highest rank that brevity alone gives.
BRIEF = h.STATEMENT + 16
_LONGEST = 200_000


def user_cues(text: str) -> tuple[int, int]:
    """The rank and the traits of the user's words. Cues raise the rank, and so does being cheap to keep."""
    text = text[:_LONGEST]
    spaced = folded(text)
    words = spaced.split()
    points = _RULES.points(text, words)
    traits = (h.CUED if points >= _CUE else 0) | (h.NEGATIVE if _FAILURES.points(text, words) else 0)
    if len(words) <= 8 and _COURTESIES.issuperset(words):
        return h.ACKNOWLEDGEMENT, traits | h.REPLY
    traits |= h.REPLY if words[0] in _REPLIES else 0
    if len(spaced) > _PASTED_BYTES:
        return h.PASTED + min(max(points, 0) // 3, 9), traits
    # Four points for each halving of the length, down to a line.
    brevity = (_PASTED_BYTES**4).bit_length() - (max(len(spaced), 64) ** 4).bit_length()
    if points > 0:
        # A rule that quotes a name or a value is the hardest to guess again.
        return h.STATEMENT + brevity + min(points, 2 * _CUE) + (12 if _LITERAL.search(text) else 0), traits
    if asks(text) and not any(statements(text)):
        return h.QUESTION, traits
    return h.STATEMENT + (brevity if _PLEASANTRIES.isdisjoint(words[:2]) else 0), traits


def assistant_traits(text: str) -> int:
    text = text[:_LONGEST]
    words = folded(text).split()
    failed, committed = _FAILURES.points(text, words), _COMMITMENTS.points(text, words)
    return (h.NEGATIVE if failed else 0) | (h.COMMITMENT if committed else 0)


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


def sentences(text: str) -> list[tuple[int, int]]:
    ends = [match.end() for match in _SENTENCE_END.finditer(text, 0, _LONGEST)]
    return list(zip([0, *ends], [*ends, len(text)], strict=True))


def statements(text: str) -> list[str]:
    """The sentences that are not questions."""
    return [sentence for start, stop in sentences(text) if not asks(sentence := text[start:stop])]


def asks(text: str) -> bool:
    return text.rstrip(" \t\r\n").endswith(("?", "？"))


def rule_sentences(text: str) -> str:
    return " ".join(text[start:stop] for _, start, stop in _sentences_by_strength(text))


def _sentences_by_strength(text: str) -> list[tuple[int, int, int]]:
    found = []
    for start, stop in sentences(text):
        sentence = text[start:stop][:_LONGEST]
        words = folded(sentence).split()
        if (strength := _RULES.points(sentence, words) + _FAILURES.points(sentence, words)) > 0:
            found.append((-strength, start, stop))
    return sorted(found)


def _error_line(text: str, size: int) -> list[tuple[int, int]]:
    match = ERROR_LINE.search(text, 0, _LONGEST) if is_error(text) else None
    if match is None:
        return []
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - size // 6)
    stop = text.find("\n", match.end())
    return [(start, min(len(text) if stop < 0 else stop, start + size // 3))]
