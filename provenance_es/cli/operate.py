"""An operator's commands: `checkpoint`, `backup`, `recover`, `rotate`, `rekey`, `erase` and `hold`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.audit.catalogue.selection import Selection
from provenance_es.cli.bulk import REMAINS, erase_all, hold_all
from provenance_es.cli.common import (
    ActorOption,
    AnchorOption,
    KeysOption,
    LedgerArgument,
    ReasonOption,
    Result,
    command,
    counted,
    window_in,
)
from provenance_es.cli.selectors import (
    DryRunOption,
    EveryWindowOption,
    OneWindowArgument,
    require_not_all,
    require_one_of,
    search,
    selecting,
)
from provenance_es.errors import InputError
from provenance_es.ledger import Ledger
from provenance_es.record.note import Checkpoint
from provenance_es.store.backup import back_up
from provenance_es.store.files import publish
from provenance_es.store.timestamps import TimestampAnchor
from provenance_es.store.whereabouts import AnchorGiven, resolved, saved_keys
from provenance_es.writer.tags import without_values

NewKeysOption = Annotated[str | None, typer.Option(help="New keys that you have saved: a folder, or env:NAME.")]


@command()
def checkpoint(
    ledger: LedgerArgument,
    out: Annotated[Path | None, typer.Option(help="Save the checkpoint in this new file too.")] = None,
    anchor: AnchorOption = None,
    timestamps: Annotated[Path | None, typer.Option(help="A folder for timestamped checkpoints.")] = None,
    authority: Annotated[str | None, typer.Option(help="The URL of an RFC 3161 timestamp authority.")] = None,
    roots: Annotated[Path | None, typer.Option(help="The authority's root certificates, as PEM.")] = None,
    keys: KeysOption = None,
) -> Result:
    """Sign a checkpoint of every window, send it to the anchors, and print it."""
    anchors: list[AnchorGiven] = [*(anchor or ())]
    if timestamps and authority and roots:
        anchors.append(TimestampAnchor(timestamps, authority, roots))
    elif timestamps or authority or roots:
        raise InputError("a timestamp needs all of --timestamps, --authority and --roots")
    if out and out.exists():
        raise InputError(f"{out} exists, and an earlier checkpoint is worth keeping: give another name")
    with Ledger(ledger, keys, anchors=anchors, create=False) as store:
        made = store.checkpoint()
    if out and not publish(out, str(made), 0o644):
        raise InputError(f"{out} appeared meanwhile, and was left as it is: give another name")
    return Result({"origin": made.origin, "size": made.size, "checkpoint": str(made)}, str(made).rstrip("\n"))


@command()
def backup(
    ledger: LedgerArgument, out: Annotated[str, typer.Argument(metavar="FILE", help="The new SQLite file.")]
) -> Result:
    """Copy a ledger, as it stands at one moment, to a new file. Its writers go on, and no keys are needed."""
    path, windows, newest = back_up(ledger, out)
    text = f"Backed up {counted(windows, 'window')} to {path}.\nIt holds no keys: back those up too, in another place."
    return Result({"backup": str(path), "windows": windows, "checkpoint": str(newest) if newest else None}, text)


@command()
def recover(
    ledger: LedgerArgument,
    actor: ActorOption,
    reason: Annotated[str, typer.Option(help="Why. It is public: every later verdict and bundle shows it.")],
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Go on after a restore from backup, and record for good that events were lost."""
    with Ledger(ledger, keys, anchors=anchor or (), create=False) as store:
        gap = store.recover(actor=actor, reason=reason)
    sizes = [Checkpoint.parse(lost).size for lost in gap.lost]
    seen = f"an anchor had seen {max(sizes):,}" if sizes else "no anchor held a checkpoint"
    text = (
        f"Recorded the gap: the restored log has {gap.size:,} entries, and {seen}.\n"
        "The ledger takes writes again. Repeat any erasure or legal hold that was made after the backup."
    )
    return Result(gap.model_dump(), text)


@command()
def rotate(
    ledger: LedgerArgument,
    actor: ActorOption,
    to: NewKeysOption = None,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Replace the signing key and add an encryption key. Old history still verifies."""
    new = None if to is None else saved_keys(to)
    with Ledger(ledger, keys, anchors=anchor or (), create=False) as store:
        old, key = store.key, store.rotate(new, actor=actor)
    text = f"The verifier key is now {key}\nBack up the keys and the ledger: older copies of the keys cannot open it."
    return Result({"key": key, "previous": old}, text)


@command()
def rekey(
    ledger: LedgerArgument,
    actor: ActorOption,
    to: NewKeysOption = None,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Encrypt all text under a new key and retire the old ones, so that old backups and logs cannot be read."""
    new = None if to is None else saved_keys(to)
    with Ledger(ledger, keys, anchors=anchor or (), create=False) as store:
        done = store.rekey(new, actor=actor)
    key = done.keys.data_key_ids[-1]
    lines = [f"Encrypted {counted(done.pieces, 'piece')} of evidence under data key {key}."]
    if isinstance(folder := resolved(to), Path):
        done.keys.save(folder, replace=True)
    elif to:
        lines.append(f"In the secret that {to} holds, delete every entry of `data` but the last.")
    lines.append(
        "Back up the keys and the ledger now. Then destroy every older copy of the keys: each opens old backups."
    )
    return Result({"data_key": key, "retired": done.retired, "pieces": done.pieces}, "\n".join(lines))


@command()
@selecting("--policy", "--pinned")
def erase(
    ledger: LedgerArgument,
    selection: Selection | None,
    actor: ActorOption,
    reason: ReasonOption,
    window: OneWindowArgument = None,
    messages: Annotated[list[int] | None, typer.Argument(metavar="N...", help="The messages' numbers.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase all of the window's text.")] = False,
    dry_run: DryRunOption = False,
    every_window: EveryWindowOption = False,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Destroy messages and everything derived from them, or all text of the windows selected, for good."""
    require_one_of(window, selection, dry_run)
    if selection:
        with Ledger(ledger, keys, anchors=anchor or (), create=False, read_only=dry_run) as store:
            found = search(store, selection)
            if not (every_window or dry_run):
                require_not_all(store, found)
            return erase_all(store, found, actor, without_values(reason, selection.tags), dry_run)
    assert window is not None
    if bool(messages) == everything:
        raise InputError("name the messages to erase, or give --all for the whole window, and not both")
    with Ledger(ledger, keys, anchors=anchor or (), create=False) as store:
        done = store.erase(window_in(store, window).id, messages or None, actor=actor, reason=reason)
    text = f"Destroyed {counted(done.pieces, 'piece')} of evidence, as event {done.version} of window {window!r}."
    if not done.pieces:
        text = f"Nothing was left to destroy: event {done.version} of window {window!r} records the erasure."
    if copies := sorted(set(done.messages or ()).difference(messages or ())):
        text += f"\nThese messages were copies, and went too: {' '.join(map(str, copies))}"
    if done.repeated_in:
        text += f"\nThese messages repeat some of the text, and were kept: {' '.join(map(str, done.repeated_in))}"
    if done.also_in:
        others = ", ".join(f"{kind} (event {number})" for kind, number in done.also_in)
        text += (
            f"\nThese repeat it too: {others}. `--all` destroys them, except a policy and a hold's or erasure's reason."
        )
    also_in = [{"kind": kind, "event": number} for kind, number in done.also_in]
    return Result(asdict(done) | {"also_in": also_in}, f"{text}\n{REMAINS}")


@command()
@selecting("--policy", "--pinned")
def hold(
    ledger: LedgerArgument,
    selection: Selection | None,
    actor: ActorOption,
    reason: ReasonOption,
    window: OneWindowArgument = None,
    lift: Annotated[bool, typer.Option("--lift", help="End the hold.")] = False,
    dry_run: DryRunOption = False,
    every_window: EveryWindowOption = False,
    anchor: AnchorOption = None,
    keys: KeysOption = None,
) -> Result:
    """Place a legal hold on a window or on those selected, which blocks erasure, or lift it."""
    require_one_of(window, selection, dry_run)
    with Ledger(ledger, keys, anchors=anchor or (), create=False, read_only=dry_run) as store:
        if selection:
            found = search(store, selection)
            if not (every_window or dry_run or selection.tags):
                require_not_all(store, found)
            return hold_all(store, found, not lift, actor, without_values(reason, selection.tags), dry_run)
        assert window is not None
        window_in(store, window).hold(not lift, actor=actor, reason=reason)
    return Result({"window": window, "held": not lift}, f"Window {window!r} is {'not ' * lift}under a legal hold.")
