"""Writes a ledger full of text that Pythons treat differently, and prints how many events of each kind it holds."""

import json
import random
import sys
from collections import Counter

from provenance_es import Claim, Ledger, Policy
from tests.support.talk import FORMATS, assistant, exchange, user

PHRASES = [
    "本番のデータベースは絶対に削除しないでください。",
    "请求失败了，因为端口 6543 被占用。",
    "배포는 금요일에 하지 마세요.",
    "Die Straße İstanbul ΟΔΟΣ ǅ ﬁ niemals ändern.",
    "Family 👨‍👩‍👧‍👦 flag 🇯🇵 thumb 👍🏽 done 🙂.",
    # Letters, digits and emoji that Unicode 15.0 and 15.1 added, which Python 3.11 or 3.12 does not know.
    "\U00031350\U00031351\U0002ebf0\U0002ebf1 \U00011f04\U00011f50 \U0001e030\U0001e4d0 \U0001fae8.",
    "Spaces\u00a0\u2028\u3000\x1c\x85 and digits ٣४５ and a lone \ud83d.",
    "Never deploy billing_db7 on Friday.",
]


def write(path):
    rng, counts = random.Random(0), Counter()

    def text(phrases):
        return " ".join(f"{rng.choice(PHRASES)}{chr(0x4E00 + rng.randrange(300)) * 2}" for _ in range(phrases))

    def summariser(instructions, shown):
        number = int(shown.rpartition("[message ")[2].partition(",")[0])
        return [Claim(text(1), [number], shown[-8:]), text(1)]

    with Ledger(path, summarisers={"s": summariser}) as ledger:
        for form in FORMATS:
            policy = Policy(
                budget=2500, horizon=PHRASES[:1], summaries={"summariser": "s" if form == "anthropic" else None}
            )
            window = ledger.window(f"会話 {form}", policy, form)
            for turn in range(24):
                call = (f"c{turn}", "read", {"名前": text(1)}, text(rng.choice([2, 5, 80])))
                window.advance(user(text(rng.choice([1, 1, 12]))), *exchange(form, call), assistant(text(3)))
            window.recall(PHRASES[1])
            counts.update(record.event.name for record in window.records())
    return counts


if __name__ == "__main__":
    print(json.dumps(write(sys.argv[1])))
