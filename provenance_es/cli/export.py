"""`export`: writes windows as a signed bundle."""

from pathlib import Path
from typing import Annotated, cast

import typer

from provenance_es.audit.catalogue.selection import Selection
from provenance_es.audit.export import Choice
from provenance_es.cli.common import (
    AnchorOption,
    KeysOption,
    LedgerArgument,
    Result,
    command,
    counted,
    progress,
    table,
    window_in,
)
from provenance_es.cli.selectors import (
    DryRunOption,
    EveryWindowOption,
    preview,
    require_not_all,
    require_one_of,
    search,
    selecting,
    to_read,
)
from provenance_es.errors import InputError
from provenance_es.ledger import Ledger

_LISTED = 20
_TEXT = {
    "none": "none",
    "conversation": "the conversation, without its reasons or tags",
    "all": "all, with every reason and tag",
}


@command()
@selecting("--policy", "--pinned")
def export(
    ledger: LedgerArgument,
    selection: Selection | None,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The zip file to write.")],
    windows: Annotated[list[str] | None, typer.Argument(metavar="WINDOW...", help="In place of selectors.")] = None,
    content: Annotated[
        str, typer.Option(help="Text to include, unencrypted: none, conversation (no reasons or tags) or all.")
    ] = "none",
    message: Annotated[list[int] | None, typer.Option(help="Include this message's text. Repeatable.")] = None,
    checkpoint: Annotated[
        list[str] | None, typer.Option(help="A checkpoint that the reader holds, to prove against. Repeatable.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Do not checkpoint the windows first.")] = False,
    dry_run: DryRunOption = False,
    every_window: EveryWindowOption = False,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Write windows as one signed file, which verifies offline with the public key."""
    require_one_of(windows or None, selection, dry_run)
    if message and content != "none":
        raise InputError("give either --content or --message")
    with Ledger(ledger, keys, anchors=anchor or (), create=False, read_only=read_only or dry_run) as store:
        if selection:
            found = search(store, selection)
            if dry_run:
                return preview("export", found.whole())
            if content != "none" and not (every_window or selection.tags):
                require_not_all(store, found)
            windows = to_read(found)
        else:
            windows = [window_in(store, window, exact=False).id for window in windows or ()]
        chosen = message or cast(Choice, content)
        with progress("exporting", ticking=True):
            bundle, key = store.export(windows, out, content=chosen, checkpoint=checkpoint or ()), store.key
    depth = "evidence" if bundle.content == "all" else "decisions"
    text = counted(len(set(message)), "message") if message else _TEXT[content]
    complete = [("complete to", f"version {version} of {window!r}") for window, version in bundle.windows.items()]
    rows = [
        *(complete if len(complete) <= _LISTED else [("windows", f"{len(complete):,}: --json lists them")]),
        ("text", f"{text}; {counted(bundle.withheld, 'piece')} of evidence withheld"),
        ("can be checked", f"at depth {depth}"),
        ("key", f"{key} (send it by another route)"),
    ]
    facts = {"bundle": str(out), "windows": bundle.windows, "content": bundle.content, "withheld": bundle.withheld}
    return Result({**facts, "depth": depth, "key": key}, f"Wrote {out}\n{table(rows, '  ')}")
