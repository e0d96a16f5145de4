"""The default counter. It prices each pair of neighbouring bytes, and each character beyond ASCII.

Pairs tell words that a tokenizer knows from letters that it must spell out. Prices are in 32nds of a token, fitted by
least squares to the Tekken tokenizer, with too few tokens weighing more than too many. A few that the
samples hardly held were set by hand: symbols, and a letter after a separator.
"""

from binascii import unhexlify
from string import digits
from zlib import adler32

from provenance_es.evidence.v1 import counters
from provenance_es.jsontext import utf8

_UNIT = 32
_ASCII = bytes(range(0x80))

# In both grids a row is a byte's group, and a column is the next byte's, in the same order. A pair pays in both.
_LETTERS = ["a", "e", "i", "o", "u", "y", "h", "n", "lr", "s", "t", "dg", "cpf", "bmvw", "jkqxz"]
_LETTER_PAIRS = """
     32 14 28  2  0  5  2  2  0  0  0 13  3 17  4 20   a
      0  9 19  6 21 11  6  0  2  0 11  0  0  0  0  1   e
      3 13 13 11  8 16  5  0 17 23  0  9  1  4 16 34   i
      0 26  3  2  0  5 11  0  0  0 16 15  0  0  9  7   o
      9  0  0 10 11  0  7  0  0  0  0  0  6 25 28  3   u
     13 21  0  0  8  6  5 38 12  0 12 38 12 12  0  0   y
     18  0  0  0 19  5  3  1 23  0  0 15  6 21  6 16   h
      0 18  4  1  3 18  0 41  0  1  0  0  0  7  5  1   n
      0  0  3  0 12  0 12  0  9  0  5 10  3 27  0  2   lr
      4  0  7  4  0  2  0  5 21  2  0 24  0 14  0  0   s
      0  0  0  0 12  0  0  2  0  7  6 15  0  5 15  0   t
      0  1 23  0  9 17 32 21  0  0 11 35 13  6 33  0   dg
      2  1  0  0  0  6 11  1  0  9  0 19  7 21  4  8   cpf
      9  3  0  0 11 22  4  5  1 10 15 17  6 20 18 12   bmvw
      1  4 11  9 17  9 15  0 13  0  1 11  0 38 34  0   jkqxz
      0  0  1  6  3 16  3  6 10  7  0 15  0  0  4  0   other
"""
_KINDS = [
    *("aeiouy", "bcdfghlmnprstvw", "jkqxz", "AEIOU", "BCDFGHJKLMNPQRSTVWXYZ", digits, " ", "\r\n", "\t"),
    *(",;|", "\"'`:", "._/-", "()[]{}", "!#$%&*+<=>?@\\^~", "".join(map(chr, range(0x80, 0x100)))),
]
_KIND_PAIRS = """
      0  0  2 18 31 42  8 17 20 15 29 13  7  5  7 32   vowel
      0  0 24 26 18 44  8 40 23 12 25  4 12  0  0 32   consonant
     16 24 30 20 28 35  0 21 19 17 21 19 28 20  5 32   rare consonant
     28  8 23 22  3 35 11 19 20 16  0 19 17 19  3 32   capital vowel
      1  0 28  6  8 34 30 14 27 20 25  0 22 20  0 32   capital consonant
     17 19 24 24 32 27 36 36 23 33 23 22 24 24  0 32   digit
      7 12  5 14 19 57  3 21 20 33 26 33 18 14  0 32   space
     22 18 19  0  0 29 18  2 19 20  5 17 15 20  0 32   line break
     18 20 19 20 26 34 11 19 20 19 14 18 21 19  2 32   tab
     22 22 22 19 19 43  4 11 20 21 18 20 26 25  0 32   separator
     37 19 15 10  9 35 29  0 20 12  4 14  4 24  7 32   quote
     34 24  8 19  0 49  4  0 21 20 14 12 29 38  0 32   joiner
     16 23 32 19 14 32 30  3 19  0  3 30 14 46  4 32   bracket
     20 38 19 15  8 30  6  0 17 25 18 40 32  4  0 32   sign
      0  0 15 22 23  1  7 30  9 26 36 22 27 20  0 32   beyond ASCII
     19 19 19 19 19 32 10 19 19 19 19 19 17 19  0 32   control
"""
# The first and last code point, and the price of each. A later entry overrides an earlier one. A letter that marks a
# language which tokenizers know badly pays for its neighbours too.
_CHARACTERS = (
    # What is not listed below is spelt out, at a token for each byte.
    (0x0080, 0x07FF, 64),
    (0x0800, 0xFFFF, 96),
    (0x00A0, 0x00BF, 53),  # Latin-1 signs
    (0x00C0, 0x00DF, 53),  # Latin-1 capitals
    (0x00E0, 0x00FF, 26),  # Latin-1 small letters
    (0x0100, 0x017F, 26),  # Latin Extended-A
    (0x0111, 0x0111, 11),  # D with a stroke
    (0x01A0, 0x01B0, 15),  # Vietnamese horns
    (0x0259, 0x0259, 11),  # Schwa
    (0x0386, 0x03AB, 36),  # Greek capitals
    (0x03AC, 0x03CE, 14),  # Greek
    (0x0400, 0x042F, 33),  # Cyrillic capitals
    (0x0430, 0x044F, 12),  # Cyrillic
    (0x044A, 0x044A, 44),  # The hard sign, common in Bulgarian
    (0x044D, 0x044D, 29),  # Cyrillic E, common in Mongolian
    (0x0450, 0x045F, 19),  # Cyrillic of Ukrainian, Belarusian and Serbian
    (0x0490, 0x04FF, 82),  # Cyrillic of Central Asia
    (0x0531, 0x058F, 12),  # Armenian
    (0x0590, 0x05CF, 66),  # Hebrew points
    (0x05D0, 0x05EA, 19),  # Hebrew
    (0x05F0, 0x05F4, 47),  # Yiddish
    (0x0600, 0x066F, 13),  # Arabic
    (0x0670, 0x06FF, 96),  # Arabic of Urdu, Pashto and Uyghur
    (0x067E, 0x067E, 30),  # Persian peh
    (0x0686, 0x0686, 36),  # Persian cheh
    (0x06A9, 0x06A9, 11),  # Persian kaf
    (0x06AF, 0x06AF, 51),  # Persian gaf
    (0x06CC, 0x06CC, 21),  # Persian yeh
    (0x0900, 0x097F, 17),  # Devanagari
    (0x0980, 0x09EF, 16),  # Bengali
    (0x09F0, 0x09FF, 93),  # Assamese
    (0x0A00, 0x0AFF, 24),  # Gurmukhi and Gujarati
    (0x0B80, 0x0BFF, 13),  # Tamil
    (0x0C00, 0x0CFF, 15),  # Telugu and Kannada
    (0x0D00, 0x0D7F, 15),  # Malayalam
    (0x0E00, 0x0E7F, 18),  # Thai
    (0x1000, 0x109F, 20),  # Myanmar
    (0x10D0, 0x10FF, 16),  # Georgian
    (0x1EA0, 0x1EFF, 11),  # Vietnamese
    (0x2010, 0x2027, 39),  # Dashes and quotes
    (0x2100, 0x22FF, 64),  # Arrows and mathematics
    (0x2500, 0x26FF, 64),  # Boxes and shapes
    (0x2500, 0x2502, 32),  # Straight lines
    (0x3000, 0x303F, 32),  # CJK punctuation
    (0x3040, 0x30FF, 23),  # Kana
    (0x4E00, 0x9FFF, 35),  # Han
    (0xAC00, 0xD7A3, 22),  # Hangul
    (0xFF01, 0xFF20, 32),  # Full-width punctuation and digits
)
_FOUR_BYTES = 4 * _UNIT


class _Pairs:
    """Prices all the pairs of a text without a loop in Python, since every message is counted."""

    def __init__(self, groups: list[str], grid: str) -> None:
        group_of = {ord(member): number for number, group in enumerate(groups) for member in group}
        self._groups = b"".join(b"%x" % group_of.get(byte, 15) for byte in range(256))
        self._prices = bytes(int(price) for row in grid.strip().splitlines() for price in row.split()[:16])

    def prices(self, data: bytes) -> bytes:
        # A group is a hexadecimal digit, so a pair reads as one byte: first the even pairs, and then the odd ones.
        groups, size = data.translate(self._groups), len(data)
        return unhexlify(groups[: size - size % 2] + groups[1 : size - 1 + size % 2]).translate(self._prices)


def _character_prices() -> bytes:
    prices = bytearray(0x10000)
    for first, last, price in _CHARACTERS:
        prices[first : last + 1] = bytes([price]) * (last + 1 - first)
    return bytes(prices)


_BY_LETTER = _Pairs([group + group.upper() for group in _LETTERS], _LETTER_PAIRS)
_BY_KIND = _Pairs(_KINDS, _KIND_PAIRS)
_BY_CHARACTER = _character_prices()


def _sum(prices: bytes) -> int:
    """Faster than `sum`. The low half of Adler-32 is the sum modulo 65,521, which 500 prices cannot reach."""
    total = 0
    for start in range(0, len(prices), 500):
        total += adler32(prices[start : start + 500], 0) & 0xFFFF
    return total


def estimate(text: str) -> int:
    data = b"\n" + utf8(text)
    prices, beyond = _BY_LETTER.prices(data) + _BY_KIND.prices(data), 0
    if not text.isascii():
        rest = data.translate(None, _ASCII).decode("utf-8", "surrogatepass")
        # Characters of four bytes lie past the table's end, so they stay as they are, and the encoding drops them.
        listed = rest.translate(_BY_CHARACTER).encode("latin-1", "ignore")
        prices, beyond = prices + listed, len(rest) - len(listed)
    tokens = max((_sum(prices) + _FOUR_BYTES * beyond + _UNIT - 1) // _UNIT, 1 if text else 0)
    # However cheap its letters are, no token holds two words. Spaces that stand in pairs are indentation.
    return tokens if (spaces := text.count(" ")) <= tokens else max(tokens, spaces - 2 * text.count("  "))


BUILT_IN = {**counters.BUILT_IN, "estimate": counters.Counter(estimate)}
