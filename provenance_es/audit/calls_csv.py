"""Each turn's call as rows for a spreadsheet. They are read from the chain alone, so they hold no text."""

import csv
import io

from provenance_es import jsontext
from provenance_es.audit.decisions_csv import as_text
from provenance_es.calls.record import calls_in
from provenance_es.domain import events as ev
from provenance_es.record.chain import parse
from provenance_es.record.streams import EVENTS
from provenance_es.verifier.bundle import BundleSource

COLUMNS = (
    *("window", "turn", "asked", "settings", "model", "response_id", "outcome", "stop", "status"),
    *("input_tokens", "cached_tokens", "output_tokens", "source", "at"),
)
_READ = {kind.name for kind in (ev.Asked, ev.Answered, ev.TurnTaken, ev.Observed)}


def table(source: BundleSource) -> str | None:
    """None if no call is on the record."""
    rows = []
    for window in source.windows():
        for call in calls_in(parse(*row) for row in source.rows(EVENTS + window) if row.name in _READ):
            cells = {**call.to_dict(), "window": window, "settings": jsontext.dumps(call.settings)}
            rows.append([as_text(cell) if isinstance(cell, str) else cell for cell in map(cells.get, COLUMNS)])
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *rows])
    return text.getvalue() if rows else None
