"""`expire`: erases the windows that have been idle for too long."""

from typing import Annotated

import typer

from provenance_es.audit.catalogue.selection import Selection, microseconds, period
from provenance_es.cli.bulk import erase_all
from provenance_es.cli.common import (
    ActorOption,
    AnchorOption,
    KeysOption,
    LedgerArgument,
    ReasonOption,
    Result,
    command,
)
from provenance_es.cli.selectors import DryRunOption, EveryWindowOption, search, tags_given
from provenance_es.errors import InputError
from provenance_es.ledger import Ledger
from provenance_es.writer.tags import without_values


@command()
def expire(
    ledger: LedgerArgument,
    older_than: Annotated[str, typer.Option(metavar="PERIOD", help="How long without a message, such as 180d.")],
    actor: ActorOption,
    reason: ReasonOption,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only windows with this tag.")] = None,
    dry_run: DryRunOption = False,
    every_window: EveryWindowOption = False,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Erase every window that has been idle for longer than a period, except those under a legal hold."""
    if not (idle := period(older_than)) and not every_window:
        raise InputError("a period of 0 takes every window, even one in use: if you mean it, add --every-window")
    cutoff, selection = microseconds("--older-than", idle), Selection.of(tags_given(tag), until=idle)
    with Ledger(ledger, keys, anchors=anchor or (), create=False, read_only=dry_run) as store:
        found = search(store, selection)
        due = [entry for entry in found.entries if entry.active < cutoff and not entry.erased]
        grounds = without_values(reason, selection.tags)
        return erase_all(store, found._replace(entries=due), actor, grounds, dry_run, idle=True)
