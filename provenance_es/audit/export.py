"""Writes a bundle. Its chains are checked before the manifest is signed, and its report is drawn from it alone."""

import csv
import hashlib
import io
import os
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Literal, get_args

from provenance_es import limits
from provenance_es.audit import calls_csv, decisions_csv
from provenance_es.audit.report import render
from provenance_es.audit.verify import verify_draft
from provenance_es.domain import events as ev
from provenance_es.domain.history import spans
from provenance_es.errors import CorruptLedgerError, ErasedError, InputError, KeysError, RefusedError
from provenance_es.record.chain import commits, parse
from provenance_es.record.log import Leaf, read_log, salted_id
from provenance_es.record.merkle import Tree
from provenance_es.record.note import Checkpoint, Note
from provenance_es.record.streams import EVENTS, LEDGER, LOG
from provenance_es.store.files import staged
from provenance_es.store.store import Store
from provenance_es.verifier import bundle
from provenance_es.verifier.bundle import BundleSource, Chain, Consistency, Inclusion, Manifest
from provenance_es.writer.aggregate import Aggregate, Record
from provenance_es.writer.open_windows import OpenWindows
from provenance_es.writer.writer import WindowWriter

Log = tuple[list[Leaf], Tree, Checkpoint | None]
# The text that a caller asks for, and how much of it a bundle then holds.
Choice = Literal["none", "conversation", "all"]
Content = Literal["none", "some", "all"]
_PAGE = 64
# A bundle proves itself complete up to its own checkpoint only if that takes at most this many entries of the log.
_LONGEST_RUN = 100_000
_README = """\
This is a provenance-es bundle: a signed record of what a language model was handed, and of why.

Check it before you rely on it, with a verifier key that you got from the ledger's owner by another route:

    provenance-es verify BUNDLE.zip --key KEY

report.html     the record, drawn for a browser
decisions.csv   each turn, prune, recall and intervention, for a spreadsheet
calls.csv       each call of a model that was recorded: its settings, and what the provider reported
policies/       every policy that ran, named by its SHA-256
windows/        each window's events as stored, and any text that was disclosed
ledger/         the ledger's own events: its keys, and any recovery
checkpoint.txt  the signed state of the ledger's log
log.tsv         a run of that log, which shows that no later part of a window was left out
manifest.json   the hash of every file, the proofs, and what is withheld; manifest.sig signs it
"""


@dataclass(frozen=True)
class Bundle:
    """What was written: each window up to a version, less `withheld` pieces of evidence."""

    path: Path
    content: Content
    withheld: int
    windows: dict[str, int]


@dataclass(frozen=True)
class Extract:
    """A window up to a head, with the pieces of its evidence that exist and those to disclose."""

    window: str
    head: Leaf
    pieces: frozenset[int]
    disclosed: frozenset[int]


class _Writer:
    """Adds members to a zip file, and keeps their hashes."""

    def __init__(self) -> None:
        self.files, self._size = dict[str, str](), 0

    def add(self, archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> None:
        entry = zipfile.ZipInfo(name, time.gmtime()[:6])
        entry.compress_type, entry.external_attr, digest = zipfile.ZIP_DEFLATED, 0o100644 << 16, hashlib.sha256()
        with archive.open(entry, "w") as member:
            for chunk in _joined(chunks):
                self._size += len(chunk)
                bundle.require_within_limit(self._size)
                digest.update(chunk)
                member.write(chunk)
        self.files[name] = digest.hexdigest()


def _joined(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Fewer and larger chunks, since each write to a zip file has a cost of its own."""
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        if len(buffer) > 2**18:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)


def export(
    windows: OpenWindows, ids: Sequence[str], out: Path, content: str | Sequence[int], since: Sequence[Checkpoint]
) -> Bundle:
    """`content` is `none`, `conversation`, `all`, or the messages of the one window whose text to disclose."""
    store, chosen = windows.store, None if isinstance(content, str) else list(content)
    if not store.keys.can_sign:
        raise KeysError("a bundle is signed, and these keys can only read: export with the ledger's full keys")
    if not ids:
        raise InputError("name a window to export")
    if content not in get_args(Choice) if chosen is None else any(isinstance(each, bool) for each in chosen):
        raise InputError("content must be none, conversation, all, or the numbers of some messages")
    if chosen and len(ids) > 1:
        raise InputError("to export the text of chosen messages, name one window only")
    if out.exists() and not (out.suffix == ".zip" and out.is_file()):
        raise InputError(f"{out} exists, and only a .zip file is replaced: give another name")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent} to write the bundle in: create it")

    def extract(aggregate: Aggregate) -> Extract:
        state = aggregate.state
        pieces = frozenset(range(state.pieces)) - state.destroyed.keys()
        if erased := [number for number in chosen or () if state.row(number).piece not in pieces]:
            raise ErasedError(f"message {erased[0]} was erased", number=erased[0])
        disclosed = pieces if content == "all" else frozenset(state.row(number).piece for number in chosen or ())
        if content == "conversation":
            disclosed = pieces - {piece.n for record in aggregate.records() for piece in _asides(record.event) if piece}
        head = Leaf(salted_id(state.salt, aggregate.stream), state.version, aggregate.head)
        return Extract(aggregate.id, head, pieces, disclosed)

    extracts = [WindowWriter(windows, window).read(extract) for window in ids]
    if store.writable:
        store.checkpointer.cover({EVENTS + each.window: each.head for each in extracts})
    log = read_log(store.database.rows(LOG, -(2**62)), store.origin)
    # A writer at work may have had more of a window logged by now, and a bundle holds all that its checkpoint covers.
    newest = {leaf.chain: leaf.version for leaf in log[0]}
    for place, each in enumerate(extracts):
        if newest.get(each.head.chain, 0) > each.head.version:
            extracts[place] = WindowWriter(windows, each.window).read(extract)
    extent: Content = "all" if content == "all" else "some" if chosen or content == "conversation" else "none"
    return _write(store, log, extracts, extent, out, since)


def _asides(event: ev.Event) -> list[ev.Piece | None]:
    """The text of an event that is about the conversation, and no part of it. Every reason is such text."""
    match event:
        case ev.Appended():
            return [event.attachment]
        case ev.Tagged():
            return [event.tags]
        case ev.Justified():
            return [event.decision]
        case ev.Recalled():
            return [event.query]
        case ev.Proposed() | ev.Escalated() if event.request:
            return [event.request.reason]
    return [getattr(event, "reason", None)]


def _write(
    store: Store, log: Log, extracts: Sequence[Extract], content: Content, out: Path, since: Sequence[Checkpoint]
) -> Bundle:
    checkpoint, chains, extends = _proofs(store, log, extracts, since)
    held, run = _run(log, chains, checkpoint, since)
    with staged(out) as temporary:
        writer = _Writer()
        with zipfile.ZipFile(temporary, "w") as archive:
            writer.add(archive, "README.txt", [_README.encode()])
            writer.add(archive, bundle.CHECKPOINT, [str(checkpoint).encode()])
            writer.add(archive, bundle.LOG_FILE, run)
            for chain in chains:
                rows = store.database.rows(chain.stream, 0, chain.version)
                writer.add(archive, f"{chain.folder}/{bundle.EVENTS_FILE}", map(bundle.event_line, rows))
            for chain, extract in zip(chains[1:], extracts, strict=True) if content != "none" else ():
                writer.add(archive, f"{chain.folder}/{bundle.EVIDENCE_FILE}", _evidence(store, extract))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = Manifest(
            origin=store.origin, created=created, content=content, chains=chains, extends=extends, files={}
        )
        with closing(BundleSource(str(temporary), manifest)) as source:
            report = verify_draft(source, store.keys.signer.key, held)
            if report.verdict != "verified":
                cause = report.findings[0].message if report.findings else report.incomplete[0]
                raise RefusedError(
                    f"nothing was exported, since the record is {report.verdict}: {cause}", report=report
                )
            policies: dict[str, str] = {}
            table, page = _table(source, policies), render(source, store.origin, report, bundled=True)
            calls = calls_csv.table(source)
        with zipfile.ZipFile(temporary, "a") as archive:
            writer.add(archive, "decisions.csv", [table.encode("utf-8-sig")])
            if calls:
                writer.add(archive, "calls.csv", [calls.encode("utf-8-sig")])
            writer.add(archive, "report.html", [page.encode()])
            for digest, policy in policies.items():
                writer.add(archive, f"policies/{digest}.json", [policy.encode()])
            listing = manifest.model_copy(update={"files": writer.files}).model_dump_json(indent=1).encode()
            if len(listing) > limits.BUNDLE_INDEX_BYTES:
                raise InputError(f"a manifest holds at most {limits.BUNDLE_INDEX_BYTES:,} bytes: export fewer windows")
            signature = Note.sign(bundle.statement(listing), [store.keys.signer])
            writer.add(archive, bundle.MANIFEST, [listing])
            writer.add(archive, bundle.SIGNATURE, [str(signature).encode()])
        os.replace(temporary, out)
    return Bundle(out, content, sum(len(each.pieces - each.disclosed) for each in extracts), report.windows)


def _proofs(
    store: Store, read: Log, extracts: Sequence[Extract], since: Sequence[Checkpoint]
) -> tuple[Checkpoint, tuple[Chain, ...], tuple[Consistency, ...]]:
    """Proves each chain's last leaf in the newest checkpoint, in each of `since`, and wherever a key was retired."""
    log, tree, checkpoint = read
    if checkpoint is None:
        raise RefusedError("the ledger has no checkpoint yet: run `provenance-es checkpoint`")
    for held in since:
        if not store.log.extends(held):
            raise CorruptLedgerError(f"the ledger does not extend the checkpoint of size {held.size} that was given")
    own = store.head(LEDGER)
    heads = {head.chain: head for head in (own, *(each.head for each in extracts))}
    logged = {chain: list[tuple[int, Leaf]]() for chain in heads}
    for index, leaf in enumerate(log):
        if leaf.chain in heads and leaf.version <= heads[leaf.chain].version:
            logged[leaf.chain].append((index, leaf))
    sizes = {checkpoint.size, *(held.size for held in since), *store.keyring.succession.retired.values()}
    end = checkpoint.size

    def described(window: str | None, folder: str, head: Leaf, withheld: Iterable[int] = ()) -> Chain:
        last = {max(before) for size in sizes if (before := [each for each in logged[head.chain] if each[0] < size])}
        leaves = tuple(
            Inclusion(version=leaf.version, head=leaf.head.hex(), index=n, proof=_hex(tree.prove_inclusion(n, end)))
            for n, leaf in sorted(last)
        )
        place = {"window": window, "folder": folder, "version": head.version, "head": head.head.hex()}
        return Chain.model_validate({**place, "leaves": leaves, "withheld": spans(withheld)})

    windows = (described(e.window, f"windows/{n}", e.head, e.pieces - e.disclosed) for n, e in enumerate(extracts, 1))
    older = sorted({held.size for held in since})
    extends = tuple(Consistency(size=n, proof=_hex(tree.prove_consistency(n, end))) for n in older)
    return checkpoint, (described(None, "ledger", own), *windows), extends


def _run(
    log: Log, chains: Sequence[Chain], own: Checkpoint, since: Sequence[Checkpoint]
) -> tuple[list[Checkpoint], list[bytes]]:
    """The checkpoints that a reader may hold, and the lines of `log.tsv`.

    Those show that no window has a later leaf in any of these checkpoints than the one that is proved.
    """

    def start_for(held: Checkpoint) -> int:
        return min(max((e.index for e in chain.leaves if e.index < held.size), default=0) for chain in chains[1:])

    leaves, tree, _ = log
    held = [own, *since] if own.size - start_for(own) <= _LONGEST_RUN else list(since)
    start, end = min(map(start_for, held), default=0), max((each.size for each in held), default=0)
    bits = (1 << bit for bit in reversed(range(start.bit_length())) if start >> bit & 1)
    peaks = (tree.root(first, last).hex() for first, last in pairwise(accumulate(bits, initial=0)))
    lines = (bundle.log_line(place, b"leaf", bytes(leaves[place])) for place in range(start, end))
    return held, [bundle.log_line(start, b"peaks", " ".join(peaks).encode()), *lines]


def _hex(proof: list[bytes]) -> tuple[str, ...]:
    return tuple(map(bytes.hex, proof))


def _evidence(store: Store, extract: Extract) -> Iterator[bytes]:
    page: dict[int, bytes] = {}
    for piece in sorted(extract.disclosed):
        if piece not in page:
            page = store.evidence(extract.window, piece, _PAGE)
        if piece not in page:
            raise RefusedError(
                f"nothing was exported, since evidence {piece} is missing or was erased just now: "
                "export again, and if that fails run `provenance-es verify`"
            )
        yield bundle.evidence_line(piece, page[piece])


def _table(source: BundleSource, policies: dict[str, str]) -> str:
    """The decisions as CSV. It adds the policies that it meets, by hash."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(decisions_csv.COLUMNS)
    for window in source.windows():
        turn, policy = 0, ""
        for commit in commits(source.rows(EVENTS + window), b""):
            for row in (row for row in commit.rows if row.name != ev.Appended.name):
                event = parse(*row)
                if isinstance(event, ev.Opened | ev.Amended):
                    policy = hashlib.sha256(event.policy.encode()).hexdigest()
                    policies[policy] = event.policy
                table.writerows(decisions_csv.rows_of(Record(window, row.version, event, commit.stamp()), turn, policy))
                turn += isinstance(event, ev.TurnTaken | ev.Observed)
    return text.getvalue()
