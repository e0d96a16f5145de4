"""A small ledger with some history, and ways to take its bundles apart."""

import hashlib
import json
import zipfile

from provenance_es import Ledger, Policy
from provenance_es.record.note import Note
from provenance_es.verifier.bundle import statement
from tests.support.talk import assistant, exchange, filler, user

SECRET = "The passport number of the claimant is XK4471902."
WHY = {"actor": "ops", "reason": "a request from the claimant"}
POLICY = Policy(budget=500, counter="chars/4")


def converse(window, turns=6, start=0):
    """Message 1 of a new window is `SECRET`."""
    if not window.status().messages:
        window.append(user("Settle the claim."), user(SECRET))
    for turn in range(start, start + turns):
        window.advance(*exchange("openai-chat", (f"c{turn}", "read", {"page": turn}, filler(turn, 500))))
        window.append(assistant(filler(-1 - turn, 200)))


def written(location, windows=("case",), turns=6, **options):
    """Writes and closes a ledger, and gives its verifier key."""
    with Ledger(location, **options) as ledger:
        for name in windows:
            converse(ledger.window(name, POLICY), turns)
        return ledger.key


def members(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def resigned(files, signer, change=None):
    """The files with a manifest that lists them as they are now."""
    listed = {name: data for name, data in files.items() if not name.startswith("manifest.")}
    manifest = json.loads(files["manifest.json"])
    manifest["files"] = {name: hashlib.sha256(data).hexdigest() for name, data in listed.items()}
    if change:
        change(manifest)
    return signed(listed, json.dumps(manifest).encode(), signer)


def signed(files, manifest, signer):
    return {**files, "manifest.json": manifest, "manifest.sig": str(Note.sign(statement(manifest), [signer])).encode()}
