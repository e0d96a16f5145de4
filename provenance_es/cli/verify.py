"""`verify` and `key`."""

from pathlib import Path
from typing import Annotated, cast, get_args

import typer

import provenance_es
from provenance_es.cli.common import AnchorOption, KeysOption, LedgerArgument, Result, command, progress
from provenance_es.cli.verdict import describe
from provenance_es.domain.events import LossKind
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.store.whereabouts import public_key
from provenance_es.verifier.findings import Depth


@command()
def verify(
    location: Annotated[str, typer.Argument(metavar="LEDGER_OR_BUNDLE", help="A file or a postgresql:// URL.")],
    key: Annotated[list[str] | None, typer.Option(help="A verifier key to trust, or its file. Repeatable.")] = None,
    checkpoint: Annotated[list[str] | None, typer.Option(help="A checkpoint file to extend. Repeatable.")] = None,
    policy: Annotated[list[Path] | None, typer.Option(help="A policy that may have run. Repeatable.")] = None,
    depth: Annotated[str | None, typer.Option(help="chain, decisions or evidence. Default: all that it can.")] = None,
    window: Annotated[str | None, typer.Option(help="Check only this window.")] = None,
    state: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own file of earlier runs: replay only what has changed.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Processes to spread the windows over.")] = 1,
    fail_on_loss: Annotated[bool, typer.Option("--fail-on-loss", help="Exit 4 if protected text left a view.")] = False,
    allow_loss: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Fail on every loss but this kind. Repeatable.")
    ] = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Replay a ledger or a bundle, read-only, and say whether it holds."""
    allowed, kinds = set(allow_loss or ()), get_args(LossKind)
    if unknown := sorted(allowed.difference(kinds)):
        raise InputError(f"there is no kind of loss {unknown[0]!r}: the kinds are {', '.join(kinds)}")
    if (fail_on_loss or allowed) and depth == "chain":
        raise InputError("finding losses needs the depth decisions or evidence")
    authored = [Policy.load(path) for path in policy or ()]
    # Workers can be forked, which is quickest, only while there is no other thread.
    with progress("verifying", ticking=jobs == 1) as step:
        report = provenance_es.verify(
            location,
            window,
            depth=cast(Depth | None, depth),
            key=key or (),
            checkpoint=checkpoint or (),
            policy=authored,
            keys=keys,
            anchors=anchor or (),
            state=state,
            jobs=jobs,
            progress=step,
        )
    failed = bool(fail_on_loss or allowed) and not allowed.issuperset(report.losses)
    return Result(report.to_dict(), describe(report), report.exit_status or 4 * failed)


@command()
def key(ledger: LedgerArgument, keys: KeysOption = None) -> Result:
    """Print the public verifier key, as --key takes it."""
    found = str(public_key(ledger, keys))
    return Result({"key": found}, found)
