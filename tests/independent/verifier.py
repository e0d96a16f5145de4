"""Checks a bundle by the published format alone: `verifier.py BUNDLE KEY [CHECKPOINT_FILE...]`.

It prints each window's last version, or else exits with the verdict and the findings. The steps are those under
"Verifying" in docs/format.md, with the invariants in place of replay.
"""

import json
import sys
import zipfile
from pathlib import Path

if not __package__:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.independent.chains import Chain, Ledger
from tests.independent.events import WINDOW, parse
from tests.independent.findings import Fault, Report, reading, require
from tests.independent.invariants import Window
from tests.independent.keys import Note, Trust, b64, raw, sha
from tests.independent.log import Checkpoint, Run, check_extends, lines, number, root_from

FORMAT = "provenance-es-bundle.1"
MANIFEST = {"format", "origin", "created", "content", "chains", "extends", "files"}
CHAIN = {"window", "folder", "version", "head", "leaves", "withheld"}
LEAF, EXTENSION = {"version", "head", "index", "proof"}, {"size", "proof"}


class Members(dict):
    listed = ()  # the manifest's `files`

    def __missing__(self, name):
        require(False, Fault.MEMBER_MISSING if name in self.listed else Fault.NOTE, f"{name} is not among the members")


def unzip(path):
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        files = {entry.filename: archive.read(entry) for entry in entries}
    require(len(files) == len(entries), Fault.NOTE, "a member's name comes twice")
    folder = "" if "manifest.json" in files else min(files, default="").partition("/")[0] + "/"
    return Members({name.removeprefix(folder): data for name, data in files.items()})


def is_known(manifest):
    return (
        manifest.get("format", FORMAT) == FORMAT
        and manifest.keys() <= MANIFEST
        and all(entry.keys() <= CHAIN for entry in manifest["chains"])
        and all(leaf.keys() <= LEAF for entry in manifest["chains"] for leaf in entry["leaves"])
        and all(entry.keys() <= EXTENSION for entry in manifest.get("extends", []))
    )


def check_manifest(manifest):
    chains = manifest["chains"]
    whole = MANIFEST - {"format"} <= manifest.keys() and all(CHAIN - {"withheld"} <= entry.keys() for entry in chains)
    require(whole, Fault.NOTE, "the manifest lacks a field")
    for field in ("window", "folder"):
        require(len({entry[field] for entry in chains}) == len(chains), Fault.NOTE, f"the manifest repeats a {field}")


def check_members(files, listed, report):
    present = {name: sha(data).hex() for name, data in files.items() if name not in ("manifest.json", "manifest.sig")}
    report.expect(present.items() <= listed.items(), Fault.MEMBER_CHANGED, "the members are not the manifest's")
    report.expect(listed.keys() <= present.keys(), Fault.MEMBER_MISSING, "some of the manifest's members are missing")


def check_inclusion(chain, checkpoint):
    for leaf in chain.entry["leaves"]:
        with reading(Fault.LOG, "an inclusion proof"):
            text = f"{chain.id} {leaf['version']} {leaf['head']}"
            root = root_from(text, leaf["index"], checkpoint.size, leaf["proof"])
        require(root == checkpoint.root, Fault.LOG, f"a leaf of {chain.stream} is not in the log")


def check_coverage(held, chains, files):
    """Adds the leaves that a held checkpoint has for each chain, and requires that no later one can be hidden."""
    run, start = Run(files["log.tsv"]) if "log.tsv" in files else None, held.size
    if run and run.start < held.size <= run.end:
        start, leaves = run.start, run.leaves_in(held)
        for chain in chains:
            chain.leaves |= {(index, version, head) for index, owner, version, head in leaves if owner == chain.id}
    for chain in chains:
        if chain.window is not None and (run or any(row.name == "format-declared.1" for row in chain.rows)):
            spans = start <= chain.last_leaf(held.size)[0] + 1
            require(spans, Fault.UNCOVERED, f"log.tsv does not show where a held checkpoint leaves {chain.stream}")


def check_window(chain, ledger, evidence, all_text, report):
    """Step 7. Nothing is read from the first commit that fails or is of a later release."""
    window, texts, finished = Window(ledger), set(), False
    with report.check():
        for commit in chain.commits():
            for row, event in [(row, parse(WINDOW, row)) for row in commit]:
                window.take(row, event)
        finished = True
    with reading(Fault.TEXT, "evidence.tsv"):
        for stated, salt, text in lines(evidence):
            piece, commitment = number(stated.decode()), b64(sha(raw(salt), text))
            require(len(raw(salt)) == 16 and piece not in texts, Fault.TEXT, f"piece {piece} is malformed or repeated")
            require(piece not in window.destroyed, Fault.TEXT, f"piece {piece} is there though erased")
            require(window.commitments.get(piece, commitment) == commitment, Fault.TEXT, f"the commitment of {piece}")
            texts.add(piece)
    if finished:
        named = window.commitments.keys()
        require(not all_text or named - window.destroyed <= texts, Fault.TEXT, "some text is missing")
        require(texts <= named, Fault.EXTRA_TEXT if all_text else Fault.TEXT, "there is text that no event names")


def take_steps(files, trust, held, report):
    # Step 1.
    held = [Checkpoint(data, "a held checkpoint") for data in held]
    note = Note(files["manifest.sig"], "the manifest")
    names_it = note.text == f"provenance-es bundle\nsha256 {sha(files['manifest.json']).hex()}\n"
    require(names_it and len(note.signatures) == 1, Fault.MANIFEST, "manifest.sig is not the manifest's one signature")
    manifest = json.loads(files["manifest.json"])
    if not is_known(manifest):
        trust.check(note)
        require(False, Fault.LATER, "the manifest is of a later release")
    check_manifest(manifest)
    files.listed = manifest["files"]
    # Step 2.
    (own,) = (entry for entry in manifest["chains"] if entry["window"] is None)
    chains = [Chain(own, files[f"{own['folder']}/events.tsv"], "")]
    ledger = Ledger(chains[0], trust, report)
    # Step 3.
    with report.check():
        trust.check(note)
    check_members(files, manifest["files"], report)
    # Step 4.
    checkpoint = Checkpoint(files["checkpoint.txt"], "the checkpoint")
    report.expect(checkpoint.origin == manifest["origin"] == ledger.origin, Fault.LOG, "the origins differ")
    report.expect(len(manifest["chains"]) > 1, Fault.UNCOVERED, "there is no window")
    for place, entry in enumerate(manifest["chains"]):
        report.chain = place
        if entry is not own:
            with report.check():
                chains.append(Chain(entry, files[f"{entry['folder']}/events.tsv"], ledger.origin))
    for signed in (checkpoint, *held):
        with report.check():
            trust.check(signed, signed.size)
    for earlier in held:
        with report.check():
            check_extends(checkpoint, earlier, manifest["extends"])
        with report.check():
            check_coverage(earlier, chains, files)
    for chain in chains:
        report.chain = manifest["chains"].index(chain.entry)
        with report.check():
            check_inclusion(chain, checkpoint)
        # Steps 5 to 7.
        chain.check_heads(report)
        with report.check():
            chain.check_signatures(trust)
            if chain.window is not None:
                report.versions[chain.window] = len(chain.rows)
                evidence = files.get(f"{chain.entry['folder']}/evidence.tsv", b"")
                check_window(chain, ledger, evidence, manifest["content"] == "all", report)


def verify(path, keys, held=()):
    """Reports on a bundle, given the verifier keys that you trust and the bytes of any checkpoints that you hold."""
    report = Report()
    with report.check(), reading(Fault.NOTE, "the manifest"):
        take_steps(unzip(path), Trust(keys), held, report)
    return report


def main(path, key, *checkpoints):
    report = verify(path, [key], [Path(checkpoint).read_bytes() for checkpoint in checkpoints])
    if report.findings:
        findings = (f"{finding.fault.kind or 'incomplete'}: {finding}" for finding in report.findings)
        sys.exit("\n".join([report.verdict, *findings]))
    for window, version in report.versions.items():
        print(window, version)


if __name__ == "__main__":
    main(*sys.argv[1:])
