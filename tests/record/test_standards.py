"""Trees, notes and timestamps, against published vectors and other people's programs."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import accumulate
from pathlib import Path

import pytest

from provenance_es import AnchorError, CorruptLedgerError, InputError, Keys, Ledger, verify
from provenance_es.record.merkle import Frontier, Tree, check_consistency, check_inclusion, leaf_hash
from provenance_es.record.note import Checkpoint, Note
from provenance_es.record.signing import VerifierKey
from provenance_es.store.files import read_checkpoint
from provenance_es.store.timestamps import TimestampAnchor
from tests.support.command import run
from tests.support.evidence import POLICY, members, written, zipped
from tests.support.programs import missing, program
from tests.support.shared import DATA, needs_data
from tests.support.talk import user

GOPATH = Path("/usr/share/gocode")


def cases(name):
    for line in (DATA / "vectors" / "rfc6962" / name).read_text().splitlines():
        case = json.loads(line)
        hashes = {key: base64.b64decode(case[key] or "") for key in case if key.startswith(("root", "leafHash"))}
        yield case | hashes | {"proof": [base64.b64decode(each or "") for each in case["proof"] or ()]}


@needs_data
def test_roots_match_the_published_vectors():
    vectors = json.loads((DATA / "vectors/rfc6962/roots.json").read_text())
    leaves = [leaf_hash(bytes.fromhex(each)) for each in vectors["leaf_inputs_hex"]]
    frontiers = list(accumulate(leaves, Frontier.extended, initial=Frontier()))
    assert [each.root.hex() for each in frontiers] == vectors["root_hex_by_tree_size"]
    assert [Tree(leaves).root(0, size).hex() for size in range(1, 9)] == vectors["root_hex_by_tree_size"][1:]


@needs_data
def test_proofs_are_judged_as_the_published_vectors_say():
    inclusion, consistency = list(cases("inclusion.jsonl")), list(cases("consistency.jsonl"))
    assert len(inclusion) == len(consistency) == 98
    judged = [
        (c, check_inclusion(c["leafHash"], c["leafIdx"], c["treeSize"], c["proof"], c["root"])) for c in inclusion
    ]
    judged += [(c, check_consistency(c["size1"], c["size2"], c["proof"], c["root1"], c["root2"])) for c in consistency]
    assert [case["file"] for case, accepted in judged if accepted == case["wantErr"]] == []


@needs_data
def test_the_published_notes_are_read_checked_and_written_back():
    vectors = json.loads((DATA / "vectors/signed-note/notes.json").read_text())
    for vector in vectors:
        note = Note.parse(vector["note"])
        assert str(note) == vector["note"]
        for key in map(VerifierKey.parse, filter(None, [vector["vkey"]])):
            assert (note.signers([key]), str(key)) == ([key], vector["vkey"])
            with pytest.raises(CorruptLedgerError):
                note._replace(text=note.text.upper()).signers([key])
    assert Checkpoint.parse(vectors[2]["note"])[:2] == ("example.com/behind-the-sofa", 20852163)


def test_every_small_proof_holds_and_no_damaged_one_does():
    leaves = [leaf_hash(bytes([n])) for n in range(20)]
    tree = Tree(leaves)

    def damaged(proof):
        changed = [[*proof[:at], bytes(32), *proof[at + 1 :]] for at in range(len(proof))]
        return [*changed, [*proof, bytes(32)], *([proof[:-1]] if proof else [])]

    for size in range(1, 21):
        root = tree.root(0, size)
        for at in range(size):
            proof, old = tree.prove_inclusion(at, size), tree.root(0, at + 1)
            assert check_inclusion(leaves[at], at, size, proof, root)
            assert not any(check_inclusion(leaves[at], at, size, each, root) for each in damaged(proof))
            proof = tree.prove_consistency(at + 1, size)
            assert check_consistency(at + 1, size, proof, old, root)
            assert not any(check_consistency(at + 1, size, each, old, root) for each in damaged(proof))


@pytest.mark.parametrize("size", ["01", "+1", "1_0", " 1", "١", "-1", ""])
def test_a_checkpoints_size_has_one_spelling(size):
    note = Note.sign(f"origin\n{size}\n{base64.b64encode(bytes(32)).decode()}\n", [Keys.generate().signer])
    with pytest.raises(InputError):
        Checkpoint.parse(str(note))


def test_a_checkpoint_and_a_key_survive_an_editor(path, tmp_path):
    key = written(path, turns=1)
    (held,) = verify(path).checkpoints
    for name, text in (("key", key + "\n"), ("held", held)):
        (tmp_path / name).write_bytes(("\n" + text + "\n").replace("\n", " \r\n").encode("utf-8-sig"))
    assert read_checkpoint(tmp_path / "held") == Checkpoint.parse(held)
    assert verify(path, key=tmp_path / "key", checkpoint=tmp_path / "held").verdict == "verified"
    (tmp_path / "key").write_text(key, "utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        verify(path, key=tmp_path / "key")


def test_go_accepts_our_checkpoints_and_proofs(ledger, tmp_path):
    if not (GOPATH / "src/golang.org/x/mod/sumdb").is_dir():
        missing("golang-golang-x-mod-dev")
    offline = {"GO111MODULE": "off", "GOPATH": str(GOPATH), "GOPROXY": "off", "GOFLAGS": "", "CGO_ENABLED": "0"}
    source, checker = Path(__file__).parents[1] / "independent" / "proofs.go", tmp_path / "proofs"
    subprocess.run([program("go"), "build", "-o", checker, source], env=os.environ | offline, check=True)
    held = []
    for name in "abcdefghijk":
        ledger.window(name, POLICY).append(user("Hello."))
        held.append(ledger.checkpoint())
        (tmp_path / name).write_text(str(held[-1]), "utf-8")
    files = members(ledger.export(list("abcdefghijk"), tmp_path / "b.zip", checkpoint=held).path)

    def checked(files, key=ledger.key):
        older = [tmp_path / name for name in "abcdefghijk"]
        return subprocess.run([checker, key, zipped(tmp_path / "c.zip", files), *older], capture_output=True, text=True)

    done = checked(files)
    assert (done.stdout, done.stderr) == ("12 inclusion proofs, 11 consistency proofs\n", "")
    assert checked(files, str(Keys.generate().signer.key)).returncode
    manifest = json.loads(files["manifest.json"])
    for proof in (manifest["chains"][3]["leaves"][0]["proof"], manifest["extends"][2]["proof"]):
        proof.reverse()
        assert checked(files | {"manifest.json": json.dumps(manifest)}).returncode
        proof.reverse()


class Authority(HTTPServer):
    """`openssl ts` behind HTTP on loopback, with a root of its own."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url, self.roots = folder, f"http://127.0.0.1:{self.server_port}/", folder / "root.pem"
        self.requests, self.answer = [], lambda reply: reply
        new = "req -x509 -config tsa.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        (folder / "serial").write_text("01\n")
        (folder / "tsa.cnf").write_text(
            "[req]\ndistinguished_name = names\n[names]\n"
            "[root]\nbasicConstraints = critical,CA:TRUE\nkeyUsage = critical,keyCertSign\n"
            "[leaf]\nbasicConstraints = CA:FALSE\nextendedKeyUsage = critical,timeStamping\n"
            "[tsa]\ndefault_tsa = own\n[own]\nserial = serial\nsigner_cert = tsa.pem\nsigner_key = tsa.key\n"
            "signer_digest = sha256\ndefault_policy = 1.2.3.4\ndigests = sha256,sha512\ness_cert_id_alg = sha256\n"
        )
        for name in ("root", "other"):
            self.openssl(f"{new} -extensions root -subj /CN={name} -keyout {name}.key -out {name}.pem")
        self.openssl(f"{new} -extensions leaf -subj /CN=tsa -CA root.pem -CAkey root.key -keyout tsa.key -out tsa.pem")

    def openssl(self, words, *more):
        command = [program("openssl"), *words.split(), *more]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True).stdout


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        authority = self.server
        authority.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
        (authority.folder / "query").write_bytes(authority.requests[-1])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(authority.answer(authority.openssl("ts -reply -config tsa.cnf -queryfile query")))

    def log_message(self, *_):
        pass


@pytest.fixture
def authority(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Authority(tmp_path_factory.mktemp("authority")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_timestamp_verifies_here_and_with_openssl_and_checking_contacts_nobody(path, tmp_path, authority):
    written(path, turns=1)
    folder, options = tmp_path / "stamps", ("--authority", authority.url, "--roots", authority.roots, "--json")
    kept = folder / f"checkpoint-{run('checkpoint', path, '--timestamps', folder, *options).json['size']}"
    assert b"OK" in authority.openssl("ts -verify -CAfile root.pem -data", kept, "-in", f"{kept}.tsr")
    anchor = TimestampAnchor(folder, authority.url, authority.roots)
    report = verify(path, anchors=anchor)
    assert (report.verdict, "is timestamped" in report.notes[0], len(authority.requests)) == ("verified", True, 1)
    other = TimestampAnchor(folder, authority.url, authority.folder / "other.pem")
    assert verify(path, anchors=other).verdict == "incomplete"
    written(path, turns=1, anchors=anchor)
    assert kept.exists()
    anchor.path(anchor.latest()).with_suffix(".tsr").write_bytes(kept.with_suffix(".tsr").read_bytes())
    assert "does not hold" in verify(path, anchors=anchor).incomplete[0]


@pytest.mark.parametrize("name", ["a", "z" * 60])
def test_certificates_may_come_in_chain_order(path, tmp_path, authority, name):
    """DER puts the shorter certificate first, so one of these names leaves the chain unsorted."""
    new = "req -x509 -config tsa.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -extensions"
    authority.openssl(f"{new} root -subj /CN={'m' * 30} -CA root.pem -CAkey root.key -keyout mid.key -out mid.pem")
    authority.openssl(f"{new} leaf -subj /CN={name} -CA mid.pem -CAkey mid.key -keyout tsa.key -out tsa.pem")
    settings = authority.folder / "tsa.cnf"
    settings.write_text(f"{settings.read_text()}certs = mid.pem\n")
    anchor = TimestampAnchor(tmp_path / "stamps", authority.url, authority.roots)
    written(path, turns=1, anchors=anchor)
    assert verify(path, anchors=anchor).verdict == "verified"
    other = TimestampAnchor(tmp_path / "stamps", authority.url, authority.folder / "other.pem")
    assert verify(path, anchors=other).verdict == "incomplete"


@pytest.mark.parametrize("answer", [lambda reply: b"<html>busy</html>", lambda reply: reply[:-4] + bytes(4)])
def test_a_bad_reply_is_reported_and_never_kept(path, tmp_path, authority, answer):
    authority.answer = answer
    with Ledger(path, anchors=TimestampAnchor(tmp_path / "stamps", authority.url, authority.roots)) as ledger:
        ledger.window("case", POLICY)
        with pytest.raises(AnchorError, match="does not hold"):
            ledger.checkpoint()
    assert not (tmp_path / "stamps").exists()
    assert verify(path).verdict == "verified"
