"""The parsers of the record as fuzz targets. Each returns, or raises one of our own errors.

`python -m tests.support.fuzzing TARGET -max_total_time=60` runs one under atheris, with libFuzzer's options.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def targets(folder):
    """By name: a function of some bytes, and valid inputs to start from."""
    from provenance_es import Keys, Ledger, ProvenanceError, verify
    from provenance_es.record import chain
    from provenance_es.record.log import checkpoint_in
    from provenance_es.record.signing import VerifierKey
    from provenance_es.store.files import read_checkpoint
    from provenance_es.verifier.findings import Report
    from provenance_es.verifier.recorded import Divergence
    from provenance_es.verifier.replay import Replay
    from tests.support.evidence import POLICY, converse, members, resigned, signed, zipped

    keys, scratch = Keys.generate(), folder / "fuzzed"
    with Ledger(folder / "audit.db", keys) as ledger:
        held = ledger.checkpoint()
        converse(ledger.window("case", POLICY), 4)
        ledger.window("case").recall("passport number")
        files = members(ledger.export("case", folder / "b.zip", content="all", checkpoint=held).path)
        commits = list(chain.commits(ledger._database.rows("w/case"), b""))
        log = ledger._database.last("log")
    files = resigned({name: data for name, data in files.items() if name != "report.html"}, keys.signer)
    inner = ["manifest.json", "checkpoint.txt", "ledger/events.tsv", "windows/1/events.tsv", "windows/1/evidence.tsv"]
    rows, parsed = [row for commit in commits for row in commit.rows], [commit.events() for commit in commits]

    def archive(data):
        scratch.write_bytes(data)
        if verify(scratch, key=keys.signer.key, depth="chain").verdict == "verified":
            assert members(scratch) == files

    def member(data):
        """The manifest is signed again, so that the change reaches what lies behind the signature."""
        name, data = inner[data[0] % len(inner)], data[1:]
        changed = signed(files, data, keys.signer) if name == inner[0] else resigned(files | {name: data}, keys.signer)
        report = verify(zipped(scratch, changed), key=keys.signer.key, checkpoint=held)
        if report.verdict == "verified" and name in inner[2:4]:
            assert data == files[name]

    def checkpoint(data):
        text = data.decode("utf-8", "replace")
        for parse in (
            lambda: read_checkpoint(text + "\n").note.signers([keys.signer.key]),
            lambda: checkpoint_in(log._replace(data=data)),
            lambda: VerifierKey.parse(text),
            lambda: Keys.parse(text),
        ):
            with suppress(ProvenanceError):
                parse()

    def event(data):
        """An event that parses is replayed in its place, which unpacks its denominator."""
        row = rows[data[0] % len(rows)]
        changed, replay = chain.parse(row.version, row.name, data[1:]), Replay("case", Report("decisions"))
        with suppress(Divergence):
            for commit, events in zip(commits, parsed, strict=True):
                replay.commit([changed if own is row else e for own, e in zip(commit.rows, events, strict=True)])

    def guarded(target):
        def call(data):
            with suppress(ProvenanceError):
                target(data or b"\0")

        return call

    found = {
        archive: [zipped(scratch, files, method).read_bytes() for method in (0, 8)],
        member: [bytes([place]) + files[name] for place, name in enumerate(inner)],
        checkpoint: [str(held).encode(), log.data, str(keys.signer.key).encode(), keys.export().encode()],
        event: [bytes([place]) + row.data.partition(b"\n")[0] for place, row in enumerate(rows)],
    }
    return {target.__name__: (guarded(target), seeds) for target, seeds in found.items()}


def main():
    import atheris

    with tempfile.TemporaryDirectory() as folder:
        with atheris.instrument_imports(include=["provenance_es"]):
            target, seeds = targets(Path(folder))[sys.argv[1]]
        corpus = Path(folder) / "corpus"
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
