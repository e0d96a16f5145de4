"""Makes the specimen of a stored format: `python -m tests.support.specimen FOLDER`. It is run once for each format."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

from provenance_es import ErasedError, Ledger, Policy
from tests.support import polyglot
from tests.support.editing import WHY
from tests.support.eventful import play_claim
from tests.support.histories import HISTORIES, VERSIONS
from tests.support.talk import PARTED, exchange, filler, user

LEDGER, BUNDLE, CONTENTS = "ledger.db", "bundle.zip", "contents.json"


def contents(ledger):
    """For each window, its events and a digest of every view and every message."""

    def digest(values):
        return hashlib.sha256(json.dumps(list(values), sort_keys=True).encode()).hexdigest()

    def message(window, number):
        try:
            return window.message(number), window.attachment(number)
        except ErasedError:
            return None

    found = {}
    for window in map(ledger.window, ledger.windows()):
        status = window.status()
        found[window.id] = {
            "events": status.events,
            "views": digest(window.view(turn).request() for turn in range(status.turns)),
            "messages": digest(message(window, number) for number in range(status.messages)),
        }
    return found


def make(folder):
    folder.mkdir(parents=True)
    path, backup = folder / LEDGER, folder / "backup"
    polyglot.write(path)
    shutil.copy(path, backup)
    with Ledger(path) as ledger:
        ledger.window(ledger.windows()[-1]).append(user("A restore loses this message."))
    backup.replace(path)
    with Ledger(path) as ledger:
        ledger.recover(**WHY)
        play_claim(ledger)
        ledger.rotate(actor=WHY["actor"])
        for history in HISTORIES:
            for version in VERSIONS:
                history(ledger, f"{history.__name__}-{version}", version)
        for form in PARTED:
            window = ledger.window(form, Policy(budget=400), form)
            for step in range(8):
                window.advance(
                    user(f"Step {step}.", form), *exchange(form, (f"c{step}", "read", {}, filler(step, 300)))
                )
        old, new = Policy(budget=300), Policy(budget=400)
        ledger.window("rolled-out", old).advance(user("Hello."))
        ledger.roll_out(old, new, **WHY)
        ledger.window("rolled-out", new).advance(user("Hello again."))
        ledger.rekey(actor=WHY["actor"])
        ledger.export(ledger.windows(), folder / BUNDLE, content="all")
        (folder / CONTENTS).write_text(json.dumps(contents(ledger), indent=2, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
