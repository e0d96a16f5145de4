"""Subcommands that look after a ledger in PostgreSQL."""

from typing import Annotated

import typer

from provenance_es.cli.common import AnchorOption, KeysOption, Result, command, counted
from provenance_es.store.database import shown

UrlArgument = Annotated[str, typer.Argument(metavar="URL", help="A postgresql:// URL.")]


@command()
def init(
    url: UrlArgument,
    writer: Annotated[list[str] | None, typer.Option(metavar="ROLE", help="May select and insert.")] = None,
    reader: Annotated[list[str] | None, typer.Option(metavar="ROLE", help="May select.")] = None,
    eraser: Annotated[list[str] | None, typer.Option(metavar="ROLE", help="May write, and erase evidence.")] = None,
) -> Result:
    """Create a ledger's tables in PostgreSQL, and grant existing roles their rights."""
    from provenance_es import postgres

    roles = {"writer": writer or [], "reader": reader or [], "eraser": eraser or []}
    schema, created = postgres.init(url, **roles)
    lines = [f"{'Created' if created else 'Found'} the ledger's tables in schema {schema} of {shown(url)}."]
    lines += [f"{kind}: {', '.join(names)}" for kind, names in roles.items() if names]
    if created:
        lines.append(
            "Next, make the ledger's keys: `provenance-es keygen` prints a secret for `--keys env:NAME`, and "
            "`provenance-es keygen --out FOLDER` saves one. A ledger that you `copy` here keeps its own keys."
        )
    return Result({"ledger": shown(url), "schema": schema, "created": created, **roles}, "\n".join(lines))


@command()
def copy(
    source: Annotated[str, typer.Argument(metavar="LEDGER", help="A SQLite file that nothing is writing to.")],
    url: UrlArgument,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Copy a SQLite ledger to an empty PostgreSQL one, with its hashes unchanged, and verify the copy."""
    from provenance_es import postgres

    rows, report = postgres.copy(source, url, keys=keys, anchors=anchor or ())
    lines = [
        f"Copied {counted(rows, 'row')} to {shown(url)}.",
        f"The copy is {report.verdict}, at depth {report.depth}.",
    ]
    lines += [*(finding.message for finding in report.findings), *report.incomplete, *report.notes]
    return Result({"ledger": shown(url), "rows": rows, **report.to_dict()}, "\n".join(lines), report.exit_status)


@command()
def purge(url: UrlArgument) -> Result:
    """Rewrite a PostgreSQL ledger's files without what was erased. Its other users wait meanwhile."""
    from provenance_es import postgres

    postgres.purge(url)
    text = "Erased evidence has left the tables' files. The write-ahead log and backups keep it until they expire."
    return Result({"ledger": shown(url), "purged": True}, text)
