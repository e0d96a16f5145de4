"""What a release wrote, and the checks that today's code must pass on it.

`version-N/vectors.json.xz` holds inputs and outputs of pure functions. Each `version-N/NAME.tar.xz` holds a
history: its calls with their outcomes and, if it is a specimen, the ledger that those calls left.
"""

import json
import lzma
import tarfile
from contextlib import closing
from pathlib import Path

from provenance_es import Ledger
from tests.released import functions
from tests.released.calls import PLUGINS, WINDOW, Caller, contents

HERE = Path(__file__).parent
VECTORS, HISTORY, LEDGER = "vectors.json.xz", "history.json", "ledger.db"


def folder_of(version):
    return HERE / f"version-{version}"


def versions():
    return sorted(int(folder.name.removeprefix("version-")) for folder in HERE.glob("version-*"))


def histories(version, kind="*"):
    """`kind` is "specimen" for those that come with their ledger."""
    return sorted(folder_of(version).glob(f"{kind}-*.tar.xz"))


def vectors(version):
    return json.loads(lzma.decompress((folder_of(version) / VECTORS).read_bytes()))


def unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return json.loads((folder / HISTORY).read_bytes())


def check_vectors(version, name, cases):
    function = functions.found(functions.TODAY[version])[name]
    for arguments, expected in cases:
        actual = functions.as_json(function(*arguments))
        assert actual == expected, f"{name}{arguments!r:.300} gave {expected} on release, and now {actual}"


def check_ledger(archive, folder):
    """The stored ledger verifies, with as much recomputed as on release, and gives back all that it held."""
    history = unpack(archive, folder)
    with Ledger(folder / LEDGER, **PLUGINS) as ledger:
        report = ledger.verify(depth="evidence")
        assert report.verdict == "verified", (report.findings[:3], report.incomplete)
        assert report.windows == {WINDOW: history["events"]}
        assert sum(report.not_recomputed.values()) <= history["not_recomputed"]
        assert contents(ledger.window(WINDOW)) == history["contents"]


def check_calls(archive, folder):
    """The same calls on a new ledger have the same outcomes. This reaches what replay takes as recorded."""
    history = unpack(archive, folder)
    caller = Caller(folder / "again.db", history["policy"], history["format"])
    with closing(caller.ledger):
        for place, (*call, expected) in enumerate(history["calls"]):
            _, actual = caller.call(*call)
            assert actual == expected, f"call {place}, {call[0]}, gave {expected} on release, and now {actual}"
