"""`ingest`: plays saved conversations and agents' logs through windows, or records what another pruner sent."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from provenance_es import limits
from provenance_es.audit.compactions import compactions
from provenance_es.audit.rehearsal import Rehearsal
from provenance_es.cli.common import AnchorOption, KeysOption, Result, command, counted, progress, some
from provenance_es.cli.compactions import described
from provenance_es.cli.selectors import tags_given
from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, PinnedOverflowError, ProvenanceError, RefusedError
from provenance_es.evidence.plugins import Meter, Plugins
from provenance_es.evidence.readers import READERS
from provenance_es.formats import FORMATS, format_named, require_format
from provenance_es.formats.base import Format
from provenance_es.importers import files, plan, sources
from provenance_es.importers.plan import Job
from provenance_es.importers.play import Player, observe_requests
from provenance_es.importers.session import Session
from provenance_es.importers.sources import Log
from provenance_es.importers.transcript import Conversation
from provenance_es.jsontext import dumps
from provenance_es.ledger import Ledger
from provenance_es.limits import NO_BUDGET
from provenance_es.window import Window
from provenance_es.writer.tags import pairs_of

DEFAULT_BUDGET = 8000
# More tokens than a gap marker and the smallest excerpt take.
_AROUND_A_PIN = 200


@command()
def ingest(
    ledger: Annotated[str, typer.Option(help="A SQLite file, created if need be, or a postgresql:// URL.")],
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A conversation, an agent's log or a folder; - is standard input.")
    ] = "-",
    window: Annotated[str | None, typer.Option(help="The window's id, if not the file's name.")] = None,
    budget: Annotated[int | None, typer.Option(help=f"Tokens in a view; {DEFAULT_BUDGET} for a new window.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy file, TOML or JSON, in place of --budget.")] = None,
    format: Annotated[str | None, typer.Option(help=f"{', '.join(FORMATS)}. Told from the content.")] = None,
    observe: Annotated[bool, typer.Option("--observe", help="Prune nothing: list what FILE's pruner lost.")] = False,
    final_turn: Annotated[bool, typer.Option("--final-turn", help="Take a turn for an unanswered ending.")] = False,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Tags each window. Repeatable.")] = None,
    actor: Annotated[str | None, typer.Option(help="Who does this. It is recorded, and public.")] = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Play conversations or agents' logs through windows, with a turn before each model reply."""
    for what, name in (("a window id", window), ("an actor", actor)):
        if name is not None:
            limits.check_name(what, name)
    if budget is not None and policy:
        raise InputError("give --budget or --policy, not both")
    rules = Policy.load(policy) if policy else None if budget is None else Policy(budget=budget)
    if rules:
        Plugins().require(rules)
        if observe and rules.instructions:
            raise InputError("a policy with instructions cannot observe, since they would never reach the model")
    pairs_of(tags := tags_given(tag))
    told = format_named(format).name if format is not None else None
    with ExitStack() as stack:
        run = _Run(stack, ledger, keys, anchor or [], rules, told, observe, final_turn, tags, actor)
        if file != "-" and Path(file).is_dir():
            run.folder(Path(file), window)
        else:
            with _about(file):
                log = _read(file)
            run.log(log, window or ("stdin" if file == "-" else plan.name_of(Path(file))), about=file)
        return run.result()


@contextmanager
def _about(file: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (f"{'standard input' if file == '-' else file}: {sources.refusal(error)}",)
        raise


def _read(file: str) -> Log:
    if file == "-" and sys.stdin.isatty():
        raise InputError("standard input is a terminal: name a file, or pipe a conversation in")
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
        return sources.read(files.load(stream))


def _read_in_a_folder(path: Path, suffix: str) -> Log:
    """A file that cannot be read is a failure only if its name says that it is JSON."""
    if suffix not in plan.READABLE or not path.stat().st_size:
        raise files.ForeignFileError("its name is not that of a JSON file" if path.stat().st_size else "it is empty")
    try:
        return _read(str(path))
    except InputError as error:
        raise (error if suffix in plan.JSON else files.ForeignFileError(str(error))) from None


@dataclass
class _Run:
    """One run of `ingest`. The ledger is opened to write, and so created, only when there is something to store."""

    stack: ExitStack
    ledger: str
    keys: Path | None
    anchors: list[str]
    rules: Policy | None
    format: str | None
    observe: bool
    final_turn: bool
    tags: dict[str, str]
    actor: str | None
    store: Ledger | None = None
    windows: dict[str, Result] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    # A folder's files that are no logs, and those that could not be ingested, with the cause.
    left_out: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def folder(self, folder: Path, prefix: str | None) -> None:
        """One bad file stops no other. Logged calls are pooled, since one conversation's may span files."""
        pools: dict[str | None, Log] = {}
        suffixes = dict(plan.files_in(folder))
        names = plan.names_in(folder, (path for path, suffix in suffixes.items() if suffix in plan.READABLE))
        for path, suffix in suffixes.items():
            with self._noting(file := path.relative_to(folder).as_posix()):
                log = _read_in_a_folder(path, suffix)
                for each in log.exchanges:
                    each.file = file
                    placed = [(f"{path.name}, {place}", item) for place, item in each.request.items]
                    each.request = each.request._replace(place=f"{path.name}, {each.request.place}", items=placed)
                if log.exchanges:
                    pools.setdefault(log.source, Log(log.source)).exchanges += log.exchanges
                    self.skipped += log.skipped
                elif log.sessions or log.requests:
                    self.log(log, f"{prefix}/" * bool(prefix) + names[path], [file])
                else:
                    raise files.ForeignFileError(f"it is a log of {log.source} with no conversation")
        for pool in pools.values():
            with self._noting(f"{folder} ({pool.source})"):
                self.log(pool, prefix or folder.resolve().name, first_is_named=False)
        if not (self.windows or self.failed):
            raise InputError(f"{folder}: none of its {counted(len(self.left_out), 'file')} is a log. {sources.TAKEN}")

    @contextmanager
    def _noting(self, file: str) -> Iterator[None]:
        try:
            yield
        except files.ForeignFileError as error:
            self.left_out[file] = str(error)
        except (InputError, RefusedError, PermissionError) as error:
            self.failed[file] = str(error)

    def log(
        self, log: Log, name: str, found_in: Sequence[str] = (), about: str = "", first_is_named: bool = True
    ) -> None:
        """All of a file's conversations are checked before any is stored.

        Errors name the file that they are `about`. In a folder, each window names the files that it was `found_in`.
        """
        with _about(about) if about else nullcontext():
            jobs = plan.jobs(log, limits.check_name("a window id", name), self.observe, self.format, first_is_named)
            if not jobs:
                found = f": it has only {_listed(log.skipped)}" * bool(+log.skipped)
                raise InputError(f"it is a log of {log.source} with no conversation{found}")
            checked = [self._checked(job) for job in jobs]
        self.skipped += log.skipped
        for job, (form, rules, given) in zip(jobs, checked, strict=True):
            if self.store is None:
                self.store = self.stack.enter_context(Ledger(self.ledger, self.keys, anchors=self.anchors))
            window = self.store.window(job.window, rules, form.name, actor=self.actor, tags=self.tags)
            before = window.status()
            with progress("ingesting") as step:
                if isinstance(given, Session):
                    Player(window, self.observe, self.actor, job.source).play(given, self.final_turn, step)
                    own = sum(not said.depth for said in given.said)
                    self.skipped["text by the log's own compaction, which --observe keeps"] += own * (not self.observe)
                else:
                    observe_requests(window, given, self.actor, step)
                    *earlier, last = (request.reply for request in job.requests)
                    self.skipped["reply beside a request, as the next request shows it"] += sum(map(bool, earlier))
                    if last and window.status().turns == len(given):
                        window.append(list(last), actor=self.actor, key=f"ingest reply {len(given)}")
            origin = found_in or sorted(job.session.files if job.session else ())
            self.windows[job.window] = self._outcome(window, job, origin, before.messages, before.turns)

    def _checked(self, job: Job) -> tuple[Format, Policy | None, Session | list[Conversation]]:
        if job.window in self.windows:
            raise InputError(f"another file has taken the window {job.window!r}: ingest this one with its own --window")
        held = self._held(job.window)
        if held and job.format and job.format != held:
            raise InputError(f"window {job.window!r} holds {held} messages, not {job.format}: give another --window")
        form, rules = FORMATS[job.format or held or "openai-chat"], self.rules
        given = job.checked(form, self.observe)
        if not held:
            rules = rules or Policy(budget=NO_BUDGET if self.observe else DEFAULT_BUDGET)
            require_format(form.name, rules.version)
            if isinstance(given, Session) and not self.observe:
                _require_room(rules, form, given, self.final_turn)
        return form, rules, given

    def _held(self, window: str) -> str | None:
        """The window's format, if it exists. Whatever else is wrong with the ledger shows on opening it to write."""
        try:
            with nullcontext(self.store) if self.store else Ledger(self.ledger, self.keys, read_only=True) as store:
                return store.window(window).format
        except ProvenanceError:
            return None

    def _outcome(self, window: Window, job: Job, origin: Sequence[str], messages: int, turns: int) -> Result:
        status, budget = window.status(), window.policy.budget
        added = {"messages": status.messages - messages, "turns": status.turns - turns}
        data: dict[str, Any] = {"window": window.id, "source": job.source, "format": window.format}
        data |= {"budget": None if budget == NO_BUDGET else budget, "added": added, **asdict(status)}
        news = f"{counted(added['messages'], 'message')} and {counted(added['turns'], 'turn')}"
        kind = f"{job.source}, {window.format}" if job.source else window.format
        lines = [f"Added {news if any(added.values()) else 'nothing new'} to window {window.id!r} ({kind})."]
        if origin:
            data["files"] = list(origin)
            lines.append(f"It is from {some(origin, 3)}.")
        if not status.observing:
            lines.append(
                f"It holds {counted(status.messages, 'message')}, {counted(status.turns, 'turn')} and "
                f"{counted(status.prunes, 'prune')}, at a budget of {budget:,} tokens."
            )
        if not status.turns:
            lines.append("No message has a reply yet. --final-turn takes a turn, which also stores system and tools.")
        if status.escalations:
            lines.append(f"It has {counted(status.escalations, 'open escalation')}: see `provenance-es escalations`.")
        if status.observing:
            lines += self._judged(window, data)
            if job.session and job.session.ends_compacted and not self.final_turn:
                lines.append("The log ends with a compaction that no reply has followed: --final-turn judges it too.")
        return Result(data, "\n".join(lines))

    def _judged(self, window: Window, data: dict[str, Any]) -> list[str]:
        found = list(compactions(window))
        turns = [record.event for record in window.records() if isinstance(record.event, ev.Observed)]
        broken = [kind for turn in turns for kind, _ in turn.violations]
        data |= {"violations": len(broken), "compactions": list(map(asdict, found))}
        over = broken.count("over-budget")
        lines = [f"{counted(over, 'request')} went over the budget: see `provenance-es verify`."] * bool(over)
        if not found:
            return [*lines, "The log shows no compaction."]
        # A URL may hold a password.
        place = ["LEDGER" if "://" in self.ledger else self.ledger, window.id]
        place += ["--keys", str(self.keys)] * bool(self.keys)
        room = data["budget"] or max(turn.tokens for turn in turns)
        whatif = shlex.join(["provenance-es", "whatif", *place, "--budget", str(room)])
        size = "the same budget" if data["budget"] else "the room that the log's largest request took"
        advice = f"\nTo see what a policy keeps in {size}:\n  {whatif}"
        return [*lines, *(f"\n{part}" for part in described(found)), advice]

    def result(self) -> Result:
        windows, skipped = list(self.windows.values()), dict(sorted((+self.skipped).items()))
        single = len(windows) == 1
        data = windows[0].data if single else {}
        data = {**data, "windows": [each.data for each in windows], "skipped": skipped}
        notes = [f"Read and not stored: {_listed(self.skipped)}."] * bool(skipped)
        if self.left_out:
            notes.append(f"Left out {counted(len(self.left_out), 'file')} with no conversation:")
            notes += (f"  {name}: {why}" for name, why in list(self.left_out.items())[:5])
            notes += [f"  and {len(self.left_out) - 5:,} more: --json lists all."] * (len(self.left_out) > 5)
        texts = [each.text for each in sorted(windows, key=lambda each: bool(each.data.get("compactions")))]
        if single and notes:
            first, _, rest = texts.pop().partition("\n")
            texts = ["\n".join([first, *notes, rest]).strip()]
        elif notes:
            texts.insert(0, "\n".join(notes))
        texts += ["\n".join(f"error: {name}: {why}" for name, why in self.failed.items())] * bool(self.failed)
        data |= {"left_out": self.left_out, "failed": self.failed}
        return Result(data, "\n\n".join(texts), 2 if self.failed else 0)


def _listed(skipped: Counter[str]) -> str:
    return some([f"{kind} ({number:,})" for kind, number in (+skipped).most_common()])


def _require_room(policy: Policy, form: Format, given: Session, final_turn: bool) -> None:
    """Refuses a budget that the pinned text would overflow, before a window is created that would keep that budget.

    Where an estimate cannot rule that out, the conversation is first played in memory.
    """
    meter = Meter(form, Plugins().counter(policy.counter, READERS[policy.version].counters))
    pins = [said.message for said in given.said if said.message.get("role") in ("system", "developer")]
    frames = {dumps([each.system, each.tools, policy.instructions]) for each in given.script(False, True)}
    if max(map(meter.note, frames)) + meter.messages(pins) + _AROUND_A_PIN * (len(pins) + 1) <= policy.budget:
        return
    try:
        with Rehearsal() as ledger, progress("checking the budget") as step:
            window = ledger.window("rehearsal", policy.changed(halt_on=()), form.name)
            Player(window, False, None).play(given, final_turn, step)
    except PinnedOverflowError as error:
        raise PinnedOverflowError(
            f"the smallest view takes {error.needed:,} tokens, and the budget is {error.budget:,}: system and "
            "developer messages, tools and instructions always stay. Nothing was stored: give a larger budget",
            **vars(error),
        ) from None
