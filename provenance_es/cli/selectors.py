"""The options that select windows, which `find` shares with the commands that act on many."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from provenance_es.audit.catalogue import Found
from provenance_es.audit.catalogue.entry import Entry
from provenance_es.audit.catalogue.selection import Selection, is_hash, moment
from provenance_es.cli.common import Result, counted, progress, table
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, NotFoundError
from provenance_es.ledger import Ledger

OneWindowArgument = Annotated[str | None, typer.Argument(metavar="WINDOW", help="Its id, in place of selectors.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="List the windows, and change nothing.")]
EveryWindowOption = Annotated[bool, typer.Option("--every-window", help="Go on even if that is the whole ledger.")]
Command = Callable[..., Result]


def _selector(kind: Any, *names: str, **words: Any) -> Any:
    return Annotated[kind, typer.Option(*names, rich_help_panel="Selectors. A window must match all", **words)]


def selecting(*policy_flags: str) -> Callable[[Command], Command]:
    """Gives a command the selectors in place of its parameter `selection`, which is None if none was used."""
    options = {
        "tag": (_selector(list[str] | None, metavar="NAME=VALUE", help="It has this tag. Repeatable."), None),
        "since": (_selector(str | None, metavar="TIME", help="In use at or after 2026-03-01 (UTC), or 7d ago."), None),
        "until": (_selector(str | None, metavar="TIME", help="It began before this time."), None),
        "pinned": (_selector(str | None, *policy_flags, metavar="POLICY", help="It pins this file or hash."), None),
        "lost": (_selector(bool, "--lost", help="It lost protected text, within the times given."), False),
        "held": (_selector(bool, "--held", help="It is under a legal hold."), False),
    }

    def add(function: Command) -> Command:
        @functools.wraps(function)
        def run(**given: Any) -> Result:
            return function(selection=_selection(**{name: given.pop(name) for name in options}), **given)

        signature, by_name = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = [each for each in signature.parameters.values() if each.name != "selection"]
        own += [inspect.Parameter(name, by_name, default=off, annotation=kind) for name, (kind, off) in options.items()]
        run.__dict__["__signature__"] = signature.replace(parameters=own)
        run.__annotations__ = {each.name: each.annotation for each in own}
        return run

    return add


def _selection(
    tag: list[str] | None, since: str | None, until: str | None, pinned: str | None, lost: bool, held: bool
) -> Selection | None:
    """An empty value, as from a shell variable that was not set, is an error: it must never select every window."""
    if not (tag or lost or held) and since is until is pinned is None:
        return None
    if pinned == "":
        raise InputError("the policy to select by is empty: give a policy's file, or its hash")
    policy = pinned if pinned is None or (is_hash(pinned) and not Path(pinned).exists()) else Policy.load(pinned)
    return Selection.of(tags_given(tag), since, until, policy, lost or None, held or None)


def tags_given(options: Sequence[str] | None) -> dict[str, str]:
    pairs = {tuple(option.split("=", 1)) for option in options or ()}
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("--tag takes a name and a value, as in --tag customer=c1")
    if len(tags := {pair[0]: pair[1] for pair in pairs}) < len(pairs):
        raise InputError("--tag gives one name two values: run the command once for each")
    return tags


def require_one_of(named: object, selection: Selection | None, dry_run: bool) -> None:
    if (named is None) == (selection is None):
        raise InputError("either name a window, or select windows with --tag or another option of `find`")
    if dry_run and selection is None:
        raise InputError("--dry-run lists the windows that selectors match, and is not for a window that is named")


def search(ledger: Ledger, selection: Selection | None) -> Found:
    with progress("reading windows for the catalogue") as step:
        return ledger.catalogue.search(selection or Selection(), step)


def require_not_all(ledger: Ledger, found: Found) -> None:
    """Refuses a selection of several windows that leaves out none but those that are erased or cannot be read."""
    met = {*found.unreadable, *(entry.window for entry in found.entries)}
    others, count = [each for each in ledger.windows() if each not in met], sum(not e.erased for e in found.entries)
    if count and len(found.entries) > 1 and ledger.catalogue.all_erased(others):
        raise InputError(
            f"that selects every window that is not erased ({count:,}): if you mean it, add --every-window"
        )


def described(entry: Entry) -> dict[str, Any]:
    times = {"opened": entry.opened, "last_used": entry.active, "last_loss": max(entry.lost_at, default=None)}
    return {
        **entry.facts,
        **{name: at and moment(at).isoformat() for name, at in times.items()},
        "erased": entry.erased,
    }


def state_of(entry: Entry) -> str:
    return ", ".join(["held"] * entry.held + ["erased"] * entry.erased)


def listing(entries: Iterable[Entry]) -> str:
    def row(entry: Entry) -> tuple[object, ...]:
        facts = described(entry)
        times = ((facts[name] or "-")[:16].replace("T", " ") for name in ("opened", "last_used", "last_loss"))
        return entry.window, *times, facts["policy_hash"][:12], facts["turns"], state_of(entry)

    return table([("window", "opened (UTC)", "last used", "last loss", "policy", "turns", ""), *map(row, entries)])


def to_read(found: Found) -> list[str]:
    """The ids for a bundle or a report, which must leave out no match."""
    if not found.whole():
        raise NotFoundError("no window matches, so nothing was written")
    return [entry.window for entry in found.entries]


def preview(verb: str, entries: Sequence[Entry]) -> Result:
    """What a dry run of a command that only reads has to say."""
    text = f"Would {verb} {counted(len(entries), 'window')}.\n{listing(entries) if entries else ''}"
    return Result({"dry_run": True, "windows": list(map(described, entries))}, text.rstrip())
