"""The default counter against a real tokenizer."""

import base64
import gettext
import inspect
import json
import random
import unicodedata
import uuid
from importlib.util import find_spec
from pathlib import Path

import mistral_common
import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from provenance_es.evidence.v2 import counters
from provenance_es.evidence.v2.counters import estimate
from provenance_es.formats import FORMATS
from tests.support.shared import DATA, TRANSCRIPTS, needs_data, transcript

RANDOM = random.Random(7)
ROWS = [{"id": RANDOM.randrange(10**6), "state": "open", "tags": ["a", "b"], "paid": True} for _ in range(20)]
SAMPLES = {
    "code": inspect.getsource(counters),
    "json": json.dumps(ROWS),
    "indented json": json.dumps(ROWS, indent=2),
    "hex": " ".join(RANDOM.randbytes(20).hex() for _ in range(20)),
    "uuid": " ".join(str(uuid.UUID(bytes=RANDOM.randbytes(16))) for _ in range(20)),
    "base64": base64.b64encode(RANDOM.randbytes(900)).decode(),
    "emoji": "Shipped 🚀🎉 tests ✅ lint ❌ thanks 🙂👍",
    "german": "Bitte prüfe vor der Auslieferung, ob die Datenbank gesichert wurde. Die alte Anmeldung bleibt "
    "abgeschaltet, und Änderungen an den Rechnungen müssen von der Buchhaltung freigegeben werden.",
    "spanish": "Antes de publicar la nueva versión, comprueba que existe una copia de la base de datos. El acceso "
    "antiguo sigue desactivado y contabilidad debe aprobar cualquier cambio en las facturas.",
    "russian": "Перед выпуском новой версии проверь, что есть резервная копия базы данных. Старый способ входа "
    "остаётся отключённым, а любые изменения в счетах утверждает бухгалтерия.",
    "amharic": "እባክዎ አዲሱን ስሪት ከመልቀቅዎ በፊት የመረጃ ቋቱን ቅጂ ያስቀምጡ።",
    "khmer": "សូមរក្សាទុកទិន្នន័យមុនពេលចេញផ្សាយកំណែថ្មី។",
    "lao": "ກະລຸນາສຳຮອງຂໍ້ມູນກ່ອນອອກເວີຊັນໃໝ່",
    "sinhala": "නව අනුවාදය නිකුත් කිරීමට පෙර දත්ත සුරකින්න.",
    "table": "\n".join(",".join(RANDOM.choices("tf", k=12)) for _ in range(40)),
    "letters": " ".join(RANDOM.choices("abcdefgh", k=200)),
    "dna": "".join(RANDOM.choices("ACGT", k=600)),
    "decomposed korean": unicodedata.normalize("NFD", "새 버전을 내기 전에 데이터를 백업해 주세요."),
    "decomposed vietnamese": unicodedata.normalize("NFD", "Hãy sao lưu dữ liệu trước khi phát hành phiên bản mới."),
    "half-width katakana": "ｾｲｷｭｳｼｮ ｦ ｶｸﾆﾝ ｼﾃｸﾀﾞｻｲ",
    "misread": "Сначала сохрани копию базы данных.".encode().decode("latin-1"),
    "chinese": "发布新版本之前，请先确认数据库已经备份。旧的登录方式保持关闭，发票的任何修改都必须经过财务部门批准。",
}


@pytest.fixture(scope="module")
def ratio():
    tekken = Tekkenizer.from_file(Path(mistral_common.__file__).parent / "data" / "tekken_240911.json")
    return lambda texts: sum(map(estimate, texts)) / sum(len(tekken.encode(text, False, False)) for text in texts)


@needs_data
def test_the_estimate_is_at_most_5_percent_under_and_35_over_on_each_conversation(ratio):
    for path in TRANSCRIPTS:
        form, messages = transcript(path)
        texts = ["\n".join(block.name + block.text for block in FORMATS[form].read(m).blocks) for m in messages]
        assert 0.95 <= ratio(texts) <= 1.35, path.name


@needs_data
@pytest.mark.parametrize("name", ["m-ifeval", "mgsm"])
@pytest.mark.parametrize("language", ["ja", "es", "en"])
def test_the_estimate_is_at_most_5_percent_under_in_each_language(ratio, name, language):
    rows = map(json.loads, (DATA / "constraints" / f"{name}.jsonl").read_bytes().splitlines())
    assert 0.95 <= ratio([row["text"] for row in rows if row["lang"] == language]) <= 1.35


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_errs_high_on_other_kinds_of_text(ratio, kind):
    assert 0.95 <= ratio([SAMPLES[kind]]) <= 1.6


@pytest.mark.slow
def test_the_estimate_is_at_most_10_percent_under_in_all_languages_but_esperanto_and_igbo(ratio):
    """Django's translations had no part in fitting the prices."""
    ratios = {}
    for file in Path(find_spec("django").origin).parent.glob("conf/locale/*/LC_MESSAGES/django.mo"):
        with file.open("rb") as opened:
            pairs = gettext.GNUTranslations(opened)._catalog.items()
        text = " ".join(said for key, said in pairs if key and said != key and len(said) > 30 and "%" not in said)
        if len(text) > 1500:
            ratios[file.parts[-3]] = round(ratio([text]), 2)
    assert len(ratios) >= 50 and 0.85 <= min(ratios.values()) <= max(ratios.values()) <= 1.5
    assert {language for language, each in ratios.items() if each < 0.9} <= {"eo", "ig"}


def test_no_character_is_free():
    assert estimate("") == 0
    assert all(estimate(chr(point) * 100) >= 4 for point in [*range(0x900), 0xD800, 0xFFFF, 0x10FFFF])
