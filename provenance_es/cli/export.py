"""`export`."""

from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from provenance_es.cli.common import AnchorOption, KeysOption, LedgerArgument, Result, command, counted, table
from provenance_es.errors import InputError
from provenance_es.ledger import Ledger


@command()
def export(
    ledger: LedgerArgument,
    windows: Annotated[list[str], typer.Argument(metavar="WINDOW...", help="The ids of the windows.")],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The zip file to write.")],
    content: Annotated[str, typer.Option(help="none, or all to include the text, unencrypted.")] = "none",
    message: Annotated[list[int] | None, typer.Option(help="Include this message's text. Repeatable.")] = None,
    checkpoint: Annotated[
        list[str] | None, typer.Option(help="A checkpoint that the reader holds, to prove against. Repeatable.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Do not checkpoint the windows first.")] = False,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Write windows as one signed file, which verifies offline with the public key."""
    if message and content != "none":
        raise InputError("give either --content or --message")
    with Ledger(ledger, keys, anchors=anchor or (), create=False, read_only=read_only) as store:
        chosen = message or cast(Literal["none", "all"], content)
        bundle, key = store.export(windows, out, content=chosen, checkpoint=checkpoint or ()), store.key
    depth = "evidence" if bundle.content == "all" else "decisions"
    text = {"none": "none", "some": f"{counted(len({*(message or ())}), 'message')}", "all": "all"}[bundle.content]
    rows = [
        *(("complete to", f"version {version} of {window!r}") for window, version in bundle.windows.items()),
        ("text", f"{text}; {counted(bundle.withheld, 'piece')} of evidence withheld"),
        ("can be checked", f"at depth {depth}"),
        ("key", f"{key} (send it by another route)"),
    ]
    facts = {"bundle": str(out), "windows": bundle.windows, "content": bundle.content, "withheld": bundle.withheld}
    return Result({**facts, "depth": depth, "key": key}, f"Wrote {out}\n{table(rows, '  ')}")
