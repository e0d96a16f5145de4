"""Has a release write its vectors and histories: `python -m tests.released.freeze VERSION`.

A history that exists is never written again, and a vector is never dropped. To freeze a new version, add its commit
to `releases.py` and its functions to `functions.py`.
"""

import json
import lzma
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released import releases


def write_vectors(version):
    from tests.released import frozen, functions
    from tests.released.making import vectors_v2
    from tests.released.making.vectors import inputs

    path = frozen.folder_of(version) / frozen.VECTORS
    stored = frozen.vectors(version) if path.exists() else {}
    found = functions.found(functions.ON_RELEASE[version])
    made = inputs(version, functions.found((functions.ON_RELEASE if version == 1 else functions.TODAY)[1]))
    for name, cases in (made if version == 1 else vectors_v2.inputs(found, made)).items():
        every = dict.fromkeys(map(json.dumps, [*(arguments for arguments, _ in stored.get(name, ())), *cases]))
        stored[name] = [[each, functions.as_json(found[name](*each))] for each in map(json.loads, every)]
    path.write_bytes(lzma.compress(json.dumps(stored).encode()))


def write_histories(version, scratch):
    from tests.released import frozen
    from tests.released.calls import WINDOW, contents
    from tests.released.making.author import Author
    from tests.released.making.histories import of_version

    for name, (form, policy, play) in of_version(version).items():
        archive, folder = frozen.folder_of(version) / f"{name}.tar.xz", scratch / name
        if archive.exists():
            continue
        folder.mkdir()
        policy = {"version": version, **policy}
        author = Author(folder / frozen.LEDGER, policy, form, seed=name)
        play(author)
        history = {"format": form, "policy": policy, "calls": author.calls}
        with author.ledger as ledger:
            report = ledger.verify(depth="evidence")
            if report.verdict != "verified":
                raise SystemExit(f"the release does not verify its own {name}: {report}")
            history |= {"events": report.windows[WINDOW], "not_recomputed": sum(report.not_recomputed.values())}
            history["contents"] = contents(author.window)
        (folder / frozen.HISTORY).write_text(json.dumps(history))
        with tarfile.open(archive, "w:xz") as files:
            for path in sorted(folder.iterdir()) if name.startswith("specimen") else [folder / frozen.HISTORY]:
                files.add(path, path.name)
        print(f"{name}: {len(author.calls)} calls, {history['events']} events, {archive.stat().st_size} bytes")


def main(version):
    with tempfile.TemporaryDirectory() as scratch:
        release = releases.extract(version, Path(scratch, "release"))
        # Whatever imports the library is imported after this line, and so gets the release's.
        sys.path.insert(0, str(release))
        import provenance_es
        from tests.released import frozen

        if not Path(provenance_es.__file__).is_relative_to(release):
            raise SystemExit(f"expected the release's code, and found {provenance_es.__file__}")
        frozen.folder_of(version).mkdir(exist_ok=True)
        write_vectors(version)
        write_histories(version, Path(scratch))


if __name__ == "__main__":
    main(int(sys.argv[1]))
