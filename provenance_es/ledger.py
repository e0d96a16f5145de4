"""A ledger: a store of windows, with its keys and anchors."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Never, Self, cast

from provenance_es import limits
from provenance_es.audit.catalogue import Catalogue
from provenance_es.audit.catalogue.selection import Selection, When
from provenance_es.audit.export import Bundle, Choice, export
from provenance_es.audit.follow import Followed, Follower
from provenance_es.audit.report import report_page
from provenance_es.audit.verify import verify, verify_alone
from provenance_es.domain.policy import Policy
from provenance_es.errors import CorruptLedgerError, InputError, KeysError, LaterReleaseError, ProvenanceError
from provenance_es.evidence.plugins import Plugins, Scorer, Summariser
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import Signer
from provenance_es.record.succession import Recovered
from provenance_es.store import recovery, rekeying, rotation
from provenance_es.store.anchors import held_at
from provenance_es.store.backup import Backup, back_up
from provenance_es.store.database import connect
from provenance_es.store.files import CheckpointsGiven, read_checkpoints
from provenance_es.store.keys import CANNOT_WRITE, Keys
from provenance_es.store.store import Store
from provenance_es.store.whereabouts import AnchorsGiven, KeysGiven, anchors_named, whereabouts
from provenance_es.verifier.findings import Report
from provenance_es.window import Window
from provenance_es.writer.arguments import listed, named, one_of, place, stated, whole
from provenance_es.writer.erasure import Erasure, erase
from provenance_es.writer.open_windows import Listener, OpenWindows
from provenance_es.writer.policies import open_window
from provenance_es.writer.roll_outs import roll_out
from provenance_es.writer.tags import Tags, pairs_of


class Ledger:
    """Opens a ledger, or creates it. One `Ledger` can be shared by threads and tasks.

    `keys` is a folder or a `Keys`, and defaults to the folder `<file>.keys`, which is also the first anchor.
    `on_commit` is called with the record of each event that this object commits. With `create=False` a
    ledger that does not exist is an error.
    """

    def __init__(
        self,
        location: str | PathLike[str],
        keys: KeysGiven = None,
        *,
        anchors: AnchorsGiven = (),
        counters: Mapping[str, Callable[[str], int]] | None = None,
        scorers: Mapping[str, Scorer] | None = None,
        summarisers: Mapping[str, Summariser] | None = None,
        on_commit: Listener | None = None,
        read_only: bool = False,
        create: bool = True,
        windows_in_memory: int = 64,
    ) -> None:
        plugins = Plugins(named("counters", counters), named("scorers", scorers), named("summarisers", summarisers))
        location, most = place("a ledger's location", location), max(1, whole("windows_in_memory", windows_in_memory))
        for given in keys, *(anchors if isinstance(anchors, list | tuple) else [anchors]):
            if isinstance(given, str | PathLike):
                place("the folder of keys or of an anchor", given)
        if on_commit is not None and not callable(on_commit):
            raise InputError(f"on_commit must be a function, not {type(on_commit).__name__}")
        folder, found, self._anchors = whereabouts(location, keys, anchors)
        if found and not (found.can_sign or read_only):
            raise KeysError(CANNOT_WRITE)
        if not (folder or found) or not (self._anchors or read_only):
            raise KeysError("a PostgreSQL ledger needs keys=, as a folder, or as Keys together with anchors=")
        try:
            self._database = connect(location, "read" if read_only else "create" if create else "write")
        except InputError:
            if location.lower().endswith(".zip") and os.path.isfile(location):
                raise InputError(f"{location} is not a ledger. For a bundle, use `verify` or `report`") from None
            raise
        self._opened: OpenWindows | ProvenanceError
        self._folder, self._read_only = folder, read_only
        self._serve = partial(OpenWindows, plugins=plugins, listeners=[on_commit] if on_commit else [], most=most)
        try:
            # Keys come before a ledger's first row, so they are looked for again once that row has been seen.
            if found is None and folder and create and not read_only and self._is_new():
                found = Keys.generate().save(folder)
            found = found or (Keys.load(folder) if folder else None)
            if not found:
                raise KeysError(f"the ledger's keys are not in {folder}: restore that folder, or say where they are")
            self._keys = found
            self._open()
        except BaseException:
            self._database.close()
            raise

    def _is_new(self) -> bool:
        return not any(self._database.streams()) and not any(map(held_at, self._anchors))

    def _open(self) -> None:
        try:
            store = Store(self._database, self._keys, self._anchors, not self._read_only, self._folder)
        except (CorruptLedgerError, LaterReleaseError) as error:
            # Such a ledger can still be verified, which is how to learn what happened to it.
            self._opened = error
        else:
            self._opened = self._serve(store)
            self._catalogue, self._follower = Catalogue(self._opened), Follower(store)
            # Anchors a ledger that nobody closes, once it and all its `Window`s are gone, or at the program's end.
            weakref.finalize(self._opened, store.checkpointer.checkpoint_or_warn)

    @property
    def _current_keys(self) -> Keys:
        if isinstance(self._opened, ProvenanceError):
            return self._keys
        with suppress(ProvenanceError):
            self._opened.store.keyring.follow()
        return self._opened.store.keys

    @property
    def _windows(self) -> OpenWindows:
        if isinstance(self._opened, ProvenanceError):
            raise self._opened
        return self._opened

    @property
    def key(self) -> str:
        """The public verifier key."""
        return str(self._current_keys.signer.key)

    def windows(self) -> list[str]:
        return self._windows.store.database.windows()

    def window(
        self,
        id: str,
        policy: Policy | None = None,
        format: str | None = None,
        *,
        actor: str | None = None,
        tags: Tags | None = None,
        **unknown: Never,
    ) -> Window:
        """Reopens a window, or with a policy creates it. A policy must be of its lineage, or rolled out to it.

        `tags`, such as a customer's number, are added to those that it has. Any `unknown` argument is an error.
        """
        if unknown:
            raise InputError(
                f"window() takes no {next(iter(unknown))}=. A budget and other limits go in a policy, as in "
                "ledger.window(id, Policy(budget=8000))"
            )
        return Window(open_window(self._windows, id, policy, format, actor, pairs_of(tags)))

    def find(
        self,
        tags: Tags | None = None,
        since: When | None = None,
        until: When | None = None,
        policy: Policy | str | None = None,
        lost: bool | None = None,
        held: bool | None = None,
    ) -> list[str]:
        """The ids, in order, of the windows that meet every condition given.

        A window is in a period if it began before `until` and was last used at or after `since`. With `lost`, the
        period is that of a loss instead. `policy` is the one pinned now, or its hash.
        """
        found = self.catalogue.search(Selection.of(tags, since, until, policy, lost, held))
        return [entry.window for entry in found.whole()]

    @property
    def catalogue(self) -> Catalogue:
        """The cache that searches read. It serves the library's other modules, and may change in any release."""
        _ = self._windows  # Raises if the ledger could not be opened.
        return self._catalogue

    def follow(self, after: int | None = None) -> Iterator[Followed]:
        """Every window's records, in the order of the log, from the one after a `position` to the newest.

        A ledger that was opened read-only sees a record only once a checkpoint covers it.
        """
        _ = self._windows  # Raises if the ledger could not be opened.
        return self._follower.follow(0 if after is None else whole("after", after))

    def roll_out(self, old: Policy, new: Policy, *, actor: str, reason: str, approver: Signer | None = None) -> int:
        """Authorises `new` for every window of `old`. Each is amended when it is next opened with `new`.

        If `old` names approvers, `approver` must be one. The reason is public. Returns the roll-out's number.
        """
        return roll_out(self._windows.store, old, new, actor, reason, approver)

    def verify(self, window: str | None = None, **options: Any) -> Report:
        """Replays the ledger, or one window, read-only. It takes the options of `provenance_es.verify`."""
        return verify(self._database.location, _id(window), **self._with_own(**options))

    def report(self, window: str | None = None, **options: Any) -> str:
        """Verifies the ledger, or one window, and draws it as one HTML page. It takes the options of `verify`."""
        return report_page(self._database.location, _id(window), **self._with_own(**options)).html

    def _with_own(self, keys: KeysGiven = None, anchors: AnchorsGiven = (), **options: Any) -> dict[str, Any]:
        """Keys that are given replace the ledger's, and anchors are added to its own."""
        return {"keys": keys or self._current_keys, "anchors": [*self._anchors, *anchors_named(anchors)], **options}

    def checkpoint(self) -> Checkpoint:
        """Signs a checkpoint of every window, whoever wrote to it, and sends it to the anchors."""
        store = self._windows.store
        store.require_writable()
        return cast(Checkpoint, store.checkpointer.checkpoint(store.chains()))

    def backup(self, path: str | PathLike[str]) -> Backup:
        """Copies the ledger, as it stands at one moment, to a new SQLite file. Writers go on. It holds no keys."""
        if isinstance(self._opened, OpenWindows):
            self._opened.store.checkpointer.checkpoint_or_warn()
        return back_up(self._database.location, place("path", path))

    def export(
        self,
        windows: str | Sequence[str],
        out: str | PathLike[str],
        *,
        content: Choice | int | Sequence[int] = "none",
        checkpoint: CheckpointsGiven = (),
    ) -> Bundle:
        """Writes a bundle. It holds no text but `content`: "all", "conversation", or some messages of one window.

        "conversation" is for the person who had it. It leaves out the window's tags and reasons, such as a legal
        hold's. Every bundle has the reasons of roll-outs and recoveries, which are on the ledger's own chain.
        It proves that the ledger extends each `checkpoint`, for a reader who holds one.
        """
        ids = [self.window(each).id for each in ([windows] if isinstance(windows, str) else listed("windows", windows))]
        chosen = [content] if isinstance(content, int) else content
        chosen = chosen if isinstance(chosen, str) else listed("message numbers, or a word, as content", chosen)
        return export(
            self._windows, [*dict.fromkeys(ids)], Path(place("out", out)), chosen, read_checkpoints(checkpoint)
        )

    def rotate(self, keys: Keys | None = None, *, actor: str) -> str:
        """Goes over to new keys, and gives the verifier key. By default they are made, and saved in the keys folder.

        Keys that are given, from `Keys.rotated`, are yours to keep: save them first.
        """
        keys = None if keys is None else one_of(Keys, keys)
        rotation.rotate(self._windows.store, keys, limits.check_name("an actor", actor))
        return self.key

    def rekey(self, keys: Keys | None = None, *, actor: str) -> rekeying.Rekeying:
        """Encrypts all text under a new data key and retires the others, so that no old copy can be read.

        The new key is made, and saved in the keys folder. Or give `keys`, from `Keys.rotated`, and save them first:
        afterwards put the result's `keys` in their place. Writers go on. If it is interrupted, run it again.
        """
        keys = None if keys is None else one_of(Keys, keys)
        done = rekeying.rekey(self._windows.store, keys, limits.check_name("an actor", actor))
        self._catalogue.renew()
        return done

    def recover(self, *, actor: str, reason: str) -> Recovered:
        """Goes on from a restored backup, and records for good what the anchors had seen. The reason is public."""
        limits.check_name("an actor", actor)
        limits.check_name("a reason", stated("a reason", reason))
        store = Store(
            self._database, self._current_keys, self._anchors, not self._read_only, self._folder, recovering=True
        )
        report = verify_alone(self._database.location, store.keys.signer.key)
        if report.findings:
            raise CorruptLedgerError(f"this copy is damaged in itself ({report.findings[0].message}): restore another")
        gap = recovery.recover(store, actor, reason)
        store.close()
        self._keys = store.keys
        self._open()
        return gap

    def erase(
        self,
        window: str,
        messages: int | Sequence[int] | None = None,
        *,
        actor: str,
        reason: str,
        key: str | None = None,
    ) -> Erasure:
        """Destroys some messages, or a whole window's text, and everything recorded as derived from them."""
        erasure = erase(self.window(window).writer, messages, actor, reason, key)
        if messages is None:
            self._catalogue.renew()
        return erasure

    def close(self) -> None:
        """Anchors what was written."""
        if isinstance(self._opened, OpenWindows) and not self._opened.closed:
            self._opened.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _id(window: str | None) -> str | None:
    return None if window is None else limits.check_name("a window id", window)
