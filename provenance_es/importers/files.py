"""Reads the JSON values of a file, gzipped or not."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from provenance_es import jsontext, limits
from provenance_es.errors import InputError
from provenance_es.importers.session import Records

LARGEST = 2**30
_VALUE = re.compile(r"[^ \t\r\n]")
_OPENINGS = {
    b"PK\x03\x04": "a zip file: unpack it",
    b"SQLite format 3": "a SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it",
    b"%PDF": "a PDF",
    b"<": "HTML or XML",
}


class ForeignFileError(InputError):
    """A file that is no conversation or log at all, as opposed to a damaged one."""


class Values(NamedTuple):
    """`cut` is the fault of an unfinished last line, which a log has while its program is writing."""

    records: Records
    cut: InputError | None = None


def load(stream: IO[bytes]) -> Values:
    """Refuses a file that is too large without reading it."""
    if stream.seekable():
        start = stream.tell()
        _require_within_limit(stream.seek(0, os.SEEK_END) - start)
        stream.seek(start)
    data = _whole(stream)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _whole(gzip.GzipFile(fileobj=io.BytesIO(data)))
        except (OSError, EOFError, zlib.error):
            raise InputError("its gzip data is damaged or cut short: copy the file again") from None
    return parse(data)


def _whole(stream: IO[bytes] | gzip.GzipFile) -> bytearray:
    data = bytearray()
    while chunk := stream.read(2**20):
        data += chunk
        _require_within_limit(len(data))
    return data


def _require_within_limit(size: int) -> None:
    if size > LARGEST:
        raise InputError(f"it is larger than the limit of {LARGEST:,} bytes: split it")


def parse(data: bytes | bytearray) -> Values:
    """Reads one JSON value, or several in a row, as in JSON Lines."""
    for opening, kind in _OPENINGS.items():
        if data.startswith(opening):
            raise ForeignFileError(f"it seems to be {kind}")
    records: Records = []
    try:
        for record in _values(data.decode("utf-8-sig")):
            records.append(record)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8: save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        fault = jsontext.syntax_fault(error)
        if not records:
            raise (InputError if error.doc.lstrip()[:1] in "[{" else ForeignFileError)(fault) from None
        if "\n" in error.doc[error.pos :] or not error.doc.rpartition("\n")[2].startswith("{"):
            raise InputError(fault) from None
        return Values(records, InputError(fault))
    return Values(records)


def _values(text: str) -> Iterator[tuple[str, Any]]:
    decode = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode
    line, start, end = 1, 0, 0
    while found := _VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError:
            raise
        except RecursionError:
            raise InputError(f"the JSON from line {line} is nested more than {limits.NESTING} deep") from None
        except ValueError as error:
            raise InputError(f"the JSON from line {line} cannot be read: {error}") from None
        yield f"line {line}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has the same key twice, and one value would be lost")
    return fields
