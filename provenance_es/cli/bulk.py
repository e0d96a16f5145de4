"""Erases or holds many windows. Each is a commit of its own, so a run that stops is finished by running it again."""

from collections.abc import Callable
from dataclasses import dataclass, field

from provenance_es import limits
from provenance_es.audit.catalogue import Found
from provenance_es.audit.catalogue.entry import Entry
from provenance_es.cli.common import Result, counted, progress, some
from provenance_es.cli.selectors import listing
from provenance_es.errors import CorruptLedgerError, LaterReleaseError, LegalHoldError, NotFoundError
from provenance_es.ledger import Ledger
from provenance_es.store.database import is_url
from provenance_es.writer.arguments import stated
from provenance_es.writer.erasure import ChangedError, erase

REMAINS = (
    "Backups, and PostgreSQL's logs and files, hold the text encrypted until `provenance-es rekey` retires its key. "
    "Bundles and reports with text hold it in the clear until you delete them."
)


@dataclass
class Tally:
    """What became of each window. In a dry run, `done` is what would be."""

    dry_run: bool
    failed: dict[str, str]
    done: list[Entry] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    already: int = 0

    def work(self, label: str, entries: list[Entry], act: Callable[[Entry], object]) -> None:
        """Goes on past a window that is at fault. A failing database stops it."""
        with progress(label) as step:
            for number, entry in enumerate(entries):
                step(number, len(entries))
                try:
                    if not self.dry_run:
                        act(entry)
                    self.done.append(entry)
                except LegalHoldError:
                    self.held.append(entry.window)
                except ChangedError:
                    self.changed.append(entry.window)
                except (CorruptLedgerError, LaterReleaseError) as error:
                    self.failed[entry.window] = str(error)

    def result(self, did: str, would: str, status: int = 0, remark: str = "") -> Result:
        ids = [entry.window for entry in self.done]
        lines = [f"{would if self.dry_run else did} {counted(len(ids), 'window')}"]
        if ids:
            lines[0] += f":\n{listing(self.done)}" if self.dry_run else f": {some(list(map(repr, ids)))}"
        elif not (self.held or self.changed or self.already):
            lines[0] = "No window matches, so nothing was changed."
        lines += [f"Nothing to do for {counted(self.already, 'window')}."] * bool(self.already)
        lines += (f"Kept window {window!r}: it is under a legal hold." for window in self.held)
        lines += (f"Kept window {window!r}: it was written to meanwhile." for window in self.changed)
        lines += (f"Window {window!r} cannot be read, and was left: {why}" for window, why in self.failed.items())
        lines += [remark] * bool(remark and ids and not self.dry_run)
        data = {"dry_run": self.dry_run, "windows": [{"window": window} for window in ids], "already": self.already}
        left = {"held": self.held, "changed": self.changed, "failed": self.failed}
        return Result(data | left, "\n".join(lines), 1 if self.failed else status)


def _tally(found: Found, actor: str, reason: str, dry_run: bool) -> Tally:
    limits.check_name("an actor", actor)
    stated("a reason", reason)
    return Tally(dry_run, {window: str(error) for window, error in found.unreadable.items()})


def erase_all(ledger: Ledger, found: Found, actor: str, reason: str, dry_run: bool, idle: bool = False) -> Result:
    """With `idle`, as for `expire`, a window that was written to meanwhile is kept, and a legal hold is no failure."""
    tally, store = _tally(found, actor, reason, dry_run), ledger.catalogue.store
    left = [entry for entry in found.entries if not entry.erased]
    tally.held, tally.already = [entry.window for entry in left if entry.held], len(found.entries) - len(left)

    def act(entry: Entry) -> None:
        erase(ledger.window(entry.window).writer, None, actor, reason, None, entry.version if idle else None)

    tally.work("erasing", [entry for entry in left if not entry.held], act)
    if not dry_run:
        # An earlier run may have been stopped between a window's commit and these.
        store.require_purged("")
        ledger.catalogue.renew()
    purge = " Run `provenance-es purge` to take it out of PostgreSQL's files too." * is_url(store.database.location)
    return tally.result("Erased", "Would erase", 1 if tally.held and not idle else 0, REMAINS + purge)


def hold_all(ledger: Ledger, found: Found, held: bool, actor: str, reason: str, dry_run: bool) -> Result:
    tally, left = _tally(found, actor, reason, dry_run), [entry for entry in found.entries if entry.held != held]
    # After a mistyped tag, a script must not take the windows for held. An erasure that is run again matches none too.
    if not (found.entries or found.unreadable or dry_run):
        raise NotFoundError("no window matches, so nothing was changed: check the selectors")
    tally.already = len(found.entries) - len(left)
    tally.work("holding", left, lambda entry: ledger.window(entry.window).hold(held, actor=actor, reason=reason))
    if held:
        return tally.result("Placed a legal hold on", "Would place a legal hold on")
    return tally.result("Lifted the legal hold on", "Would lift the legal hold on")
