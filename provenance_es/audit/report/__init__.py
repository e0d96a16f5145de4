"""The report: one HTML page that needs no network, for a reader who is no engineer."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from os import PathLike
from typing import Any, NamedTuple

from provenance_es.audit import verdict as words
from provenance_es.audit.report import wording
from provenance_es.audit.report.chronicle import Chronicle
from provenance_es.audit.report.outline import Outline, evidence, records
from provenance_es.audit.source import open_source
from provenance_es.audit.verify import verify
from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import b64
from provenance_es.store.whereabouts import KeysGiven
from provenance_es.verifier.findings import Report
from provenance_es.verifier.source import Source

MEGABYTES = 25
_SCRIPTS = ("dom", "record", "messages", "picture", "losses", "calls", "turn", "acts", "fleet", "search", "main")
_BRIEF = 400
Row = dict[str, Any]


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
    megabytes: float = MEGABYTES,
    **options: Any,
) -> Page:
    """Verifies a ledger or a bundle, with the options of `verify`, and draws one window, some or all.

    The page holds the conversation in the clear, unless `text` is false. It lists every window, and holds them in
    full, the gravest first, until they pass `megabytes`. The report's notes say if some did not fit.
    """
    if not isinstance(megabytes, int | float) or not megabytes >= 0:
        raise InputError("megabytes must be a number, 0 or more")
    report = verify(location, window, keys=keys, **options)
    try:
        with open_source(location, keys) as (source, origin):
            rows, details = _gather(source, origin, report, text, megabytes)
    except (CorruptLedgerError, LaterReleaseError):
        if report.verdict == "verified":
            raise
        rows, details = [], []
    page = Page(_page(report, rows, details, text=text, bundled=False), report)
    if len(details) < len(rows):
        report.notes.append(f"the page lists {len(rows):,} windows, and holds {len(details):,} of them in full")
    return page


def render(source: Source, origin: str, report: Report, *, bundled: bool = False, text: bool = True) -> str:
    """The page, in ASCII, for the windows that a report covers, each up to the version that was checked.

    Evidence that the source does not give is drawn as withheld. A `bundled` page travels with the record that
    it draws, so it gives no verdict and says nothing of the ledger at large.
    """
    return _page(report, *_gather(source, origin, report, text, MEGABYTES), text=text, bundled=bundled)


def _gather(source: Source, origin: str, report: Report, text: bool, megabytes: float) -> tuple[list[Row], list[str]]:
    """A row for each window, the gravest first, and the whole of as many as fit, in that order and as JSON."""

    def chronicle(window: str) -> Chronicle:
        return Chronicle().read(records(source, origin, window, report.windows[window]))

    # A window on its own is sure to be held in full, so one fold serves for its row too.
    only = chronicle(*report.windows) if len(report.windows) == 1 else None
    faulty, rows = {finding.window for finding in report.findings}, []
    for window in report.windows:
        outline = only or Outline().read(records(source, origin, window, report.windows[window]))
        row = outline.row(window, evidence(source, origin, window, text))
        broken = window in faulty or None in faulty
        rows.append(row | {"verdict": "broken" if broken else "incomplete" if report.incomplete else "verified"})
    rows.sort(key=lambda row: (row["id"] in faulty, *_concern(row)), reverse=True)
    details, size = list[str](), 0
    for row in rows:
        if size > megabytes * 10**6:
            break
        details.append(_data((only or chronicle(row["id"])).data(row["id"], evidence(source, origin, row["id"], text))))
        size += len(details[-1])
    return rows, details


def _concern(row: Row) -> tuple[int, ...]:
    lost = row.get("lost", {})
    return "grave_words" in lost, "grave" in lost, "violations" in row, "escalations" in row, row.get("used", 0)


def _page(report: Report, rows: list[Row], details: list[str], *, text: bool, bundled: bool) -> str:
    # Imported here, so that a process that only writes windows never loads it.
    import jinja2

    folder = files(__name__) / "page"
    style = (folder / "page.css").read_text("ascii")
    script = "\n".join(['"use strict";', *((folder / f"{name}.js").read_text("ascii") for name in _SCRIPTS)])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(data=_data, brief=_brief)
    others = report.windows.keys() - {row["id"] for row in rows}
    losses = Counter[str]()
    for row in rows:
        losses.update(row.pop("kinds", ()))
        row.update({"verdict": "unchecked"} if bundled else {})
    html = environment.from_string((folder / "page.html").read_text("ascii")).render(
        report=report,
        verdict="unchecked" if bundled else report.verdict,
        checked_at=datetime.now(UTC),
        checkpoints=list(map(Checkpoint.parse, report.checkpoints)),
        findings=[] if bundled else [found for found in report.findings if found.window not in others],
        rows=rows,
        details=details,
        losing=Counter(group for row in rows for group in row.get("lost", ())),
        losses=losses,
        violations=sum(row.get("violations", 0) for row in rows),
        words=words,
        page={"rows": rows, "full": len(details), "text": text, "words": wording.for_script()},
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
