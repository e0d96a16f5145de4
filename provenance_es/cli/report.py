"""`report`: verifies a record, and draws it as one HTML page."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.audit.catalogue.selection import Selection
from provenance_es.audit.report import MEGABYTES, report_page
from provenance_es.audit.source import source_at
from provenance_es.cli.common import AnchorOption, KeysOption, Result, command, counted, id_among, progress
from provenance_es.cli.selectors import DryRunOption, preview, require_one_of, search, selecting, to_read
from provenance_es.domain.policy import Policy
from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.ledger import Ledger
from provenance_es.store.files import publish

_OPENING = b"<!doctype html"


@command()
@selecting("--pinned")
def report(
    location: Annotated[str, typer.Argument(metavar="LEDGER_OR_BUNDLE", help="A file or a postgresql:// URL.")],
    selection: Selection | None,
    out: Annotated[Path, typer.Option(metavar="PAGE", help="The HTML file to write.")],
    window: Annotated[str | None, typer.Argument(metavar="[WINDOW]", help="The window's id. Default: all.")] = None,
    text: Annotated[bool, typer.Option(help="Put the conversation's text in the page, in the clear.")] = True,
    megabytes: Annotated[int, typer.Option(min=0, help="Hold windows in full up to this size.")] = MEGABYTES,
    key: Annotated[list[str] | None, typer.Option(help="A verifier key to trust, or its file. Repeatable.")] = None,
    checkpoint: Annotated[list[str] | None, typer.Option(help="A checkpoint file to extend. Repeatable.")] = None,
    policy: Annotated[list[Path] | None, typer.Option(help="A policy that may have run. Repeatable.")] = None,
    dry_run: DryRunOption = False,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Verify, and write one HTML page that shows what the model saw. It exits as verify would."""
    _require_replaceable(out)
    windows: str | list[str] | None = window
    if selection or dry_run:
        require_one_of(window, selection, dry_run)
        with Ledger(location, keys, read_only=True) as store:
            matches = search(store, selection)
        if dry_run:
            return preview("report on", matches.whole())
        windows = to_read(matches)
    elif window is not None:
        # A record that cannot be listed is for the verdict to describe.
        with suppress(CorruptLedgerError, LaterReleaseError), closing(source_at(location)) as source:
            ids = source.windows()
            windows = id_among(ids, window) if any(each.startswith(f"{window}@") for each in ids) else window
    authored = [Policy.load(path) for path in policy or ()]
    with progress("verifying") as step:
        html, found = report_page(
            location,
            windows,
            text=text,
            megabytes=megabytes,
            keys=keys,
            anchors=anchor or (),
            key=key or (),
            checkpoint=checkpoint or (),
            policy=authored,
            progress=step,
        )
    publish(out, html, replace=True)
    lines = [f"Wrote {out}, with {counted(len(found.windows), 'window')}: {found.verdict} at depth {found.depth}."]
    lines += (f"  [{finding.kind}] {finding.message}" for finding in found.findings[:1])
    lines += (f"  not checked: {reason}" for reason in found.incomplete)
    lines += (f"  note: {note}" for note in found.notes)
    if found.violations:
        lines.append(f"  The observed pruner has {counted(len(found.violations), 'violation')}.")
    return Result({"page": str(out), **found.to_dict()}, "\n".join(lines), found.exit_status)


def _require_replaceable(out: Path) -> None:
    """A slip of the hand must not put a page in the place of a ledger, a key or a bundle."""
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent} to write the page in")
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(_OPENING)).lower() in (_OPENING, b""):
                return
    if out.exists():
        raise InputError(f"{out} exists and is no HTML page: give --out the name of a new file")
