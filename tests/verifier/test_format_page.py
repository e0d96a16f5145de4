"""The page on the stored format is enough to check a record without this package."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from provenance_es import Keys, Ledger
from provenance_es.store import rotation
from tests.support.evidence import POLICY, converse, members, resigned, zipped
from tests.support.talk import user

VERIFIER = Path(__file__).parents[1] / "independent" / "verifier.py"


def test_a_verifier_written_from_the_page_accepts_a_bundle_and_no_changed_one(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "GRACE_SECONDS", 0)
    window, first = ledger.window("case", POLICY), ledger.key
    converse(window, 3)
    ledger.rotate(actor="ops")
    window.advance(user("本番 🙂 \ud83d\ttab"), actor="Zoë", key="once")
    files = members(ledger.export("case", tmp_path / "b.zip", content="all").path)
    signer = Keys.load(tmp_path / "audit.db.keys").signer

    def checked(files, key=ledger.key):
        command = [sys.executable, "-I", VERIFIER, zipped(tmp_path / "c.zip", files), key]
        return subprocess.run(command, capture_output=True, text=True)

    assert "provenance_es" not in VERIFIER.read_text()
    assert [checked(files, key).stdout for key in (first, ledger.key)] == [f"case {window.status().events}\n"] * 2
    assert "trusted key" in checked(files, str(Keys.generate().signer.key)).stderr
    assert "members" in checked(files | {"decisions.csv": b""}).stderr
    for name, old, new, why in (
        ("events", b"user", b"tool", "a leaf"),
        ("evidence", b"Settle", b"Reject", "commitment"),
    ):
        member = f"windows/1/{name}.tsv"
        assert why in checked(resigned(files | {member: files[member].replace(old, new, 1)}, signer)).stderr


def test_evidence_decrypts_as_the_page_says(path):
    keys = Keys.generate()
    with Ledger(path, keys) as ledger:
        ledger.window("case", POLICY).append(user("Short."), user("Long. " * 400))
        rows, origin = list(ledger._database.rows("e/case")), ledger.checkpoint().origin
    (key,), texts = keys.data_keys, []
    for version, name, data in rows:
        assert name == hashlib.sha256(b"provenance-es data key\n" + key).hexdigest()[:8]
        packed = AESGCM(key).decrypt(data[:12], data[12:], f"{origin}\ne/case\n{version - 1}".encode())
        texts.append({b"p": bytes, b"z": zstandard.decompress}[packed[:1]](packed[1:])[16:])
    assert list(map(json.loads, texts)) == [user("Short."), user("Long. " * 400)]
