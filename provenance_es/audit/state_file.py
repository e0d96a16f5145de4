"""The auditor's state file: a line that names it, the SHA-256 of the rest, and the memory as JSON."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from provenance_es.errors import InputError, StoreError
from provenance_es.record.streams import LEDGER
from provenance_es.store.files import publish, staged
from provenance_es.verifier.chains import Seen
from provenance_es.verifier.findings import Report
from provenance_es.verifier.memory import Memory

_FIRST_LINE = b"provenance-es audit state 1\n"


@cache
def release() -> str:
    """This release, as its version and a digest of its source, so that a patched copy counts as another."""
    from importlib.metadata import version

    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{version('provenance-es')} {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}"


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode() + b"\n"


def _load(path: Path) -> Memory | None:
    """None for a file that is damaged, or is something else. One that is absent or empty remembers nothing."""
    # A long replay must not end in finding that it cannot be saved.
    with staged(path):
        pass
    try:
        with path.open("rb") as file:
            first = file.readline(len(_FIRST_LINE))
            checksum, body = (file.readline(), file.read()) if first == _FIRST_LINE else (b"", b"")
    except FileNotFoundError:
        return Memory()
    except OSError as error:
        raise InputError(f"cannot use {path} as the state file: {error.strerror}") from None
    if not first:
        return Memory()
    if checksum != _checksum(body):
        return None
    try:
        fields = json.loads(body)
        chains = {stream: Seen(*seen) for stream, seen in fields["chains"].items()}
        return Memory(fields["origin"], tuple(fields["log"]), fields["terms"], chains)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def remembering(path: Path, verify: Callable[[Memory | None], Report]) -> Report:
    """Verifies with what the file remembers, and saves what was learnt."""
    memory = _load(path)
    is_new = memory == Memory()
    report = verify(memory)
    if memory is None:
        report.doubt(
            f"the state file {path} is damaged, or is no state file, so nothing was held to an earlier audit. No "
            "replay was spared, and the file was left as it is: restore it, or move it away to start afresh"
        )
        return report
    if is_new:
        report.notes.append(f"the state file {path} is new, so nothing was held to an earlier audit")
    _save(path, memory, report)
    return report


def _save(path: Path, memory: Memory, report: Report) -> None:
    """Nothing is learnt from a ledger that is broken as a whole, or whose own chain no trusted key has signed."""
    if not (memory.in_use and LEDGER in memory.chains) or any(each.window is None for each in report.findings):
        return
    body = json.dumps({name: getattr(memory, name) for name in ("origin", "log", "terms", "chains")}).encode()
    try:
        publish(path, _FIRST_LINE + _checksum(body) + body, replace=True)
    except StoreError as error:
        report.doubt(f"the state file was not saved, so the next run is not held to this one: {error}")
