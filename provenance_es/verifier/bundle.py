"""A bundle: a zip of plain files, read in place within fixed limits. Nothing is ever unpacked to disk."""

import hashlib
import io
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, KeysView
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Annotated, Any, Literal

from pydantic import Field, ValidationError

from provenance_es import limits
from provenance_es.domain.events import Numbers
from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.evidence.texts import Fetch
from provenance_es.record.chain import Row, refuse_if_later
from provenance_es.record.log import Leaf
from provenance_es.record.merkle import Frontier, leaf_hash
from provenance_es.record.sealed import SALT
from provenance_es.record.signing import b64, unb64
from provenance_es.record.streams import EVENTS, LEDGER
from provenance_es.record.values import Value

MANIFEST, SIGNATURE, CHECKPOINT = "manifest.json", "manifest.sig", "checkpoint.txt"
LOG_FILE = "log.tsv"
EVENTS_FILE, EVIDENCE_FILE = "events.tsv", "evidence.tsv"
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Size = Annotated[int, Field(ge=0, lt=2**62)]
_PEAKS = re.compile(rb"(?:[0-9a-f]{64}(?: [0-9a-f]{64})*)?")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, NotImplementedError)


class Inclusion(Value):
    """Proves that the log holds a chain's head at a version, as its leaf `index`."""

    version: Size
    head: Hash
    index: Size
    proof: tuple[Hash, ...]


class Consistency(Value):
    """Proves that the bundle's checkpoint extends the log's first `size` leaves."""

    size: Size
    proof: tuple[Hash, ...]


class Chain(Value):
    """`window` is None for the ledger's own chain. `withheld` lists evidence, as first-last pairs."""

    window: str | None
    folder: str
    version: Size
    head: Hash
    leaves: tuple[Inclusion, ...]
    withheld: Numbers = ()

    @property
    def stream(self) -> str:
        return LEDGER if self.window is None else EVENTS + self.window


class Manifest(Value):
    """`files` gives the SHA-256 of every member but the manifest and its signature."""

    format: Literal["provenance-es-bundle.1"] = "provenance-es-bundle.1"
    origin: str
    created: str
    content: Literal["none", "some", "all"]
    chains: tuple[Chain, ...]
    extends: tuple[Consistency, ...]
    files: dict[str, Hash]


def statement(manifest: bytes) -> str:
    """The text of the note that signs a manifest. Its second line is no number, so it is no checkpoint."""
    return f"provenance-es bundle\nsha256 {hashlib.sha256(manifest).hexdigest()}\n"


def event_line(row: Row) -> bytes:
    return b"%d\t%b\t%b\n" % (row.version, row.name.encode(), row.data.replace(b"\n", b"\t"))


def log_line(place: int, kind: bytes, data: bytes) -> bytes:
    return b"%d\t%b\t%b\n" % (place, kind, data)


def evidence_line(piece: int, salted: bytes) -> bytes:
    return b"%d\t%b\t%b\n" % (piece, b64(salted[:SALT]).encode(), salted[SALT:])


class _Bounded(io.BufferedReader):
    """`zipfile` reads a whole index at once, and makes an object of every entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > limits.BUNDLE_INDEX_BYTES:
            raise InputError(f"the bundle's index is {size:,} bytes, and the limit is {limits.BUNDLE_INDEX_BYTES:,}")
        return super().read(size)


class BundleSource:
    """`manifest` is given only while the bundle is being made, before it has one."""

    def __init__(self, path: str, manifest: Manifest | None = None) -> None:
        self._path, self._manifest = path, manifest
        self._open: tuple[IO[bytes], zipfile.ZipFile, dict[str, zipfile.ZipInfo]] | None = None
        self._texts: tuple[str, dict[int, bytes]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return BundleSource, (self._path, self._manifest)

    def _opened(self) -> tuple[IO[bytes], zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        if self._open is None:
            require_within_limit(os.path.getsize(self._path))
            file = _Bounded(io.FileIO(self._path))
            try:
                archive = _archive(file, self._path)
                self._open = file, archive, _members(archive.infolist())
            except BaseException:
                file.close()
                raise
        return self._open

    @property
    def names(self) -> KeysView[str]:
        return self._opened()[2].keys()

    def close(self) -> None:
        if self._open:
            self._open[0].close()
        self._open = self._texts = None

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        _, archive, members = self._opened()
        if name not in members:
            raise CorruptLedgerError(f"the bundle lacks {name}")
        try:
            with archive.open(members[name]) as member:
                yield member
        except _DAMAGE:
            raise CorruptLedgerError(f"{name} in the bundle is damaged") from None

    def read(self, name: str, limit: int) -> bytes:
        with self._member(name) as member:
            data = member.read(limit + 1)
        if len(data) > limit:
            raise InputError(f"{name} in the bundle is past its limit of {limit:,} bytes")
        return data

    def digest(self, name: str) -> str:
        digest = hashlib.sha256()
        with self._member(name) as member:
            while chunk := member.read(2**20):
                digest.update(chunk)
        return digest.hexdigest()

    @cached_property
    def manifest_bytes(self) -> bytes:
        return self.read(MANIFEST, limits.BUNDLE_INDEX_BYTES)

    @property
    def manifest(self) -> Manifest:
        if self._manifest is None:
            try:
                self._manifest = Manifest.model_validate_json(self.manifest_bytes)
            except ValidationError as error:
                if any(each["loc"] == ("format",) for each in error.errors()):
                    raise LaterReleaseError.of("the bundle has a format") from None
                refuse_if_later(error, "the bundle's manifest")
                raise CorruptLedgerError(f"{MANIFEST} in the bundle is malformed") from None
        return self._manifest

    @cached_property
    def chains(self) -> dict[str, Chain]:
        chains = {chain.stream: chain for chain in self.manifest.chains}
        if len({chain.folder for chain in chains.values()}) < len(self.manifest.chains) or LEDGER not in chains:
            raise CorruptLedgerError("the manifest must name the ledger's chain, and each chain and folder once")
        return chains

    def windows(self) -> list[str]:
        return [chain.window for chain in self.chains.values() if chain.window is not None]

    @property
    def has_text(self) -> bool:
        return self.manifest.content == "all"

    def _lines(self, name: str, longest: int) -> Iterator[list[bytes]]:
        with self._member(name) as member:
            lines = io.BufferedReader(member, 2**16)  # type: ignore[type-var]
            while line := lines.readline(longest):
                fields = line[:-1].split(b"\t", 2)
                if line[-1] != 10 or len(fields) < 3 or not fields[0].isdigit() or len(fields[0]) > 18:
                    raise ValueError
                yield fields

    def rows(self, stream: str) -> Iterator[Row]:
        if stream in self.chains:
            member = f"{self.chains[stream].folder}/{EVENTS_FILE}"
            for version, name, data in self._lines(member, 2 * limits.MESSAGE_BYTES):
                yield tuple.__new__(Row, (int(version), name.decode("latin-1"), data.replace(b"\t", b"\n")))

    def log(self) -> Iterator[tuple[Frontier, Leaf]]:
        """A run of the log's leaves, each with the tree up to it. Nothing vouches for them until a root matches."""
        frontier = None
        for place, kind, data in self._lines(LOG_FILE, limits.NOTE_LENGTH) if LOG_FILE in self.names else ():
            if frontier is None and kind == b"peaks" and _PEAKS.fullmatch(data):
                frontier = Frontier(int(place), tuple(map(bytes.fromhex, data.decode().split())))
                if len(frontier.peaks) == frontier.size.bit_count():
                    continue
            if frontier is None or (int(place), kind) != (frontier.size, b"leaf"):
                raise CorruptLedgerError(f"{LOG_FILE} in the bundle is malformed")
            frontier = frontier.extended(leaf_hash(data))
            yield frontier, Leaf.parse(data)

    def disclosed(self, window: str) -> dict[int, bytes]:
        if self._texts is None or self._texts[0] != window:
            name, texts = f"{self.chains[EVENTS + window].folder}/{EVIDENCE_FILE}", {}
            # A repair joins any number of messages in one piece, so only the bundle's own limit bounds a line.
            for piece, salt, text in self._lines(name, limits.BUNDLE_BYTES) if name in self.names else ():
                try:
                    salted = unb64(salt) + text
                except ValueError:
                    salted = b""
                if len(salted) != SALT + len(text) or int(piece) in texts:
                    raise CorruptLedgerError(f"evidence {int(piece)} in {name} is malformed or repeated")
                texts[int(piece)] = salted
            self._texts = window, texts
        return self._texts[1]

    def evidence(self, origin: str, window: str) -> Fetch:
        def fetch(piece: int, count: int) -> dict[int, bytes]:
            texts = self.disclosed(window)
            return {piece: texts[piece]} if piece in texts else {}

        return fetch

    def check_intact(self, origin: str, window: str) -> None:
        """The manifest's hashes have shown that already."""

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        return max(self.disclosed(window), default=-1) >= pieces


def require_within_limit(size: int) -> None:
    if size > limits.BUNDLE_BYTES:
        raise InputError(f"the bundle is past the limit of {limits.BUNDLE_BYTES:,} bytes, zipped or unpacked")


def _archive(file: IO[bytes], path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"{path} is a zip file that is cut short or damaged: fetch it again") from None


def _members(entries: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """By name. Zipping a bundle again may put it inside a folder, and add entries for the folders of its files."""
    require_within_limit(sum(entry.file_size for entry in entries))
    # Other methods unpack without a bound.
    if any(e.flag_bits & 1 or e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise InputError("the zip file has a password, or a method other than deflate: zip it again without")
    names = [entry.orig_filename.replace("\\", "/") for entry in entries]
    manifests = [name for name in names if name.rpartition("/")[2] in (MANIFEST, SIGNATURE)]
    top = min(manifests, key=len, default="").rpartition("/")[0]
    for name, count in Counter(names).items():
        if count > 1:
            raise CorruptLedgerError(f"the bundle holds {name!r} more than once")
    files = [name for name in names if not name.endswith("/")]
    folders = {name[: at + 1] for name in files for at, character in enumerate(name[:200]) if character == "/"}
    return {
        name[len(top) + 1 :] if top and name.startswith(f"{top}/") else "../" * bool(top) + name: entry
        for name, entry in zip(names, entries, strict=True)
        if name not in folders or entry.file_size
    }
