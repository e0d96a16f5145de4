"""The report: one HTML page that needs no network, for a reader who is no engineer."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from os import PathLike
from typing import Any, NamedTuple

from provenance_es.audit.report import wording
from provenance_es.audit.report.chronicle import chronicle
from provenance_es.audit.source import open_source
from provenance_es.audit.verify import verify
from provenance_es.errors import CorruptLedgerError, LaterReleaseError, NotFoundError
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import b64
from provenance_es.store.whereabouts import KeysGiven
from provenance_es.verifier.findings import Report
from provenance_es.verifier.source import Source

_SCRIPTS = ("dom.js", "record.js", "messages.js", "picture.js", "turn.js", "acts.js", "main.js")
_BRIEF = 400


class Page(NamedTuple):
    """A page, and the verification that it gives an account of."""

    html: str
    report: Report


def report_page(
    location: str | PathLike[str],
    window: str | Sequence[str] | None = None,
    *,
    text: bool = True,
    keys: KeysGiven = None,
    **options: Any,
) -> Page:
    """Verifies a ledger or a bundle, with the options of `verify`, and draws one window, some or all.

    The page holds the conversation in the clear, unless `text` is false.
    """
    report = verify(location, window, keys=keys, **options)
    try:
        with open_source(location, keys) as (source, origin):
            return Page(render(source, origin, report, text=text), report)
    except (CorruptLedgerError, LaterReleaseError):
        if report.verdict == "verified":
            raise
        return Page(_page(report, [], bundled=False), report)


def render(
    source: Source,
    origin: str,
    report: Report,
    windows: Sequence[str] | None = None,
    *,
    bundled: bool = False,
    text: bool = True,
) -> str:
    """The page, in ASCII, for some of the windows that a report covers, each up to the version that was checked.

    Evidence that the source does not give is drawn as withheld. A `bundled` page travels with the record that
    it draws, so it gives no verdict and says nothing of the ledger at large.
    """
    drawn = []
    for window in report.windows if windows is None else windows:
        if window not in report.windows:
            raise NotFoundError(f"the verification does not cover window {window!r}", window=window)
        drawn.append(chronicle(source, origin, window, report.windows[window], text))
    return _page(report, drawn, bundled)


def _page(report: Report, windows: list[dict[str, Any]], bundled: bool) -> str:
    # Imported here, so that a process which only writes windows never loads it.
    import jinja2

    folder = files(__name__) / "page"
    style = (folder / "page.css").read_text("ascii")
    script = "\n".join(['"use strict";', *((folder / name).read_text("ascii") for name in _SCRIPTS)])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(data=_data, brief=_brief)
    others = report.windows.keys() - {window["id"] for window in windows}
    html = environment.from_string((folder / "page.html").read_text("ascii")).render(
        report=report,
        verdict="unchecked" if bundled else report.verdict,
        checked_at=datetime.now(UTC),
        checkpoints=list(map(Checkpoint.parse, report.checkpoints)),
        findings=[] if bundled else [found for found in report.findings if found.window not in others],
        windows=windows,
        words={"settings": wording.settings(), "reasons": wording.REASONS},
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
    )
    return html.encode("ascii", "xmlcharrefreplace").decode()


def _data(value: Any) -> str:
    """JSON that cannot end the script element which holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _BRIEF else f"{text[:_BRIEF]} ... (verify --json has it whole)"


def _digest(text: str) -> str:
    return "sha256-" + b64(hashlib.sha256(text.encode()).digest())
