"""What all subcommands share: options, safe output, and errors as exit statuses."""

import functools
import inspect
import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TextIO

import typer
from rich.cells import cell_len

from provenance_es.audit.verdict import counted as counted
from provenance_es.audit.verdict import some as some
from provenance_es.errors import (
    InputError,
    KeysError,
    LaterReleaseError,
    NotFoundError,
    PluginError,
    ProvenanceError,
    StoreError,
)
from provenance_es.ledger import Ledger
from provenance_es.limits import NO_BUDGET
from provenance_es.window import Window

app = typer.Typer(
    help="Owns an agent's context window, and proves what became of it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
LedgerArgument = Annotated[str, typer.Argument(metavar="LEDGER", help="A SQLite file or a postgresql:// URL.")]
WindowArgument = Annotated[str, typer.Argument(metavar="WINDOW", help="The window's id.")]
KeysOption = Annotated[Path | None, typer.Option("--keys", help="The keys folder, if not LEDGER.keys; or env:NAME.")]
AnchorOption = Annotated[
    list[str] | None, typer.Option("--anchor", metavar="FOLDER", help="A further anchor for checkpoints. Repeatable.")
]
ActorOption = Annotated[str, typer.Option(help="Who does this. It is recorded, and public.")]
ReasonOption = Annotated[str, typer.Option(help="Why. It is recorded as encrypted evidence.")]
# Seconds between two reports of progress, off and on a terminal.
PATIENCE = {False: 5.0, True: 0.25}
_STDOUT = "standard output"
# EX_SOFTWARE: a crash must never read as the verdict `broken`.
_OUR_FAULT = 70
_JSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Result(NamedTuple):
    """What a subcommand has to say, as JSON and as text, and its exit status."""

    data: Any
    text: str
    status: int = 0


def harmless(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def _write(stream: TextIO, text: str) -> None:
    """A reader that has gone, as `head` does, is no failure and changes no exit status."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # Python flushes again at exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, _STDOUT) from None


def _remark(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, text)


def numbered(messages: Sequence[int]) -> str:
    return f"message{'s' * (len(messages) > 1)} {some(messages)}"


def budget_shown(budget: int) -> int | str:
    return "none" if budget == NO_BUDGET else budget


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Aligns columns: those that hold a number to the right, and the rest to the left."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = [f"{cell:,}" if isinstance(cell, int) else harmless(str(cell)).replace("\n", "\\n") for cell in cells]
        width, right = max(map(cell_len, texts)), any(isinstance(cell, int) for cell in cells)
        padded = ((" " * (width - cell_len(text)), text) for text in texts)
        columns.append([pad + text if right else text + pad for pad, text in padded])
    return "\n".join(indent + "  ".join(line).rstrip() for line in zip(*columns, strict=True))


@contextmanager
def progress(label: str, ticking: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Says on standard error how far long work has come: in place on a terminal, and else a line now and then.

    With `ticking`, a thread says so between steps too, for work where one step can be most of it.
    """
    live, start, ended = sys.stderr.isatty(), time.monotonic(), threading.Event()
    due, count, line = start + PATIENCE[live], (0, 0), ""

    def step(done: int, total: int) -> None:
        nonlocal due, count, line
        count, now = (done, total), time.monotonic()
        if now >= due:
            due, line = now + PATIENCE[live], f"{label}: {f'{done:,} of {total:,}, ' * bool(total)}{now - start:.0f} s"
            _remark(line + ("\r" if live else "\n"))

    def tick() -> None:
        while not ended.wait(PATIENCE[live]):
            step(*count)

    ticker = threading.Thread(target=tick, daemon=True)
    if ticking:
        ticker.start()
    try:
        yield step
    finally:
        ended.set()
        if ticking:
            ticker.join()
        if live and line:
            _remark(" " * len(line) + "\r")


@contextmanager
def opened(
    ledger: str, window: str, keys: Path | None, write: bool = False, anchors: Sequence[str] | None = None
) -> Iterator[Window]:
    """A window that exists. A mistyped name creates nothing."""
    with Ledger(ledger, keys, anchors=anchors or (), read_only=not write, create=False) as store:
        yield window_in(store, window, exact=write)


def window_in(ledger: Ledger, window: str, exact: bool = True) -> Window:
    """A command that only reads need not be `exact`: see `id_among`."""
    try:
        return ledger.window(window)
    except NotFoundError:
        return ledger.window(id_among(ledger.windows(), window, exact))


def id_among(ids: Sequence[str], name: str, exact: bool = False) -> str:
    """The gateway's ids are NAME@CALLER. The name alone will do if only one window has it."""
    named = [each for each in ids if each.rpartition("@")[0] == name]
    if name in ids or (len(named) == 1 and not exact):
        return name if name in ids else named[0]
    there = some(list(map(repr, named or ids)), 5) or "none"
    advice = f"give the whole id of {'one of ' * (len(named) > 1)}{there}" if named else f"the ledger has {there}"
    raise NotFoundError(f"there is no window {name!r}: {advice}", window=name)


def command_names() -> list[str | None]:
    return [each.name for each in app.registered_commands] + [each.name for each in app.registered_groups]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        _write(sys.stdout, f"provenance-es {version('provenance-es')}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


def _failure(error: Exception) -> Result:
    """An error's positions and hashes go into the JSON beside its message."""
    details, status = {}, 2
    if isinstance(error, ProvenanceError):
        message = str(error)
        details = {name: value for name, value in vars(error).items() if isinstance(value, int | str)}
        status = 2 if isinstance(error, InputError | KeysError | PluginError | StoreError) else 1
        status = 3 if isinstance(error, LaterReleaseError) else status
    elif isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    elif isinstance(error, MemoryError):
        message = "there is not enough memory for this"
    elif sys.flags.dev_mode:
        raise error
    else:
        # Another library's message may quote a conversation or a password, so only the place is given.
        place, status = traceback.extract_tb(error.__traceback__)[-1], _OUR_FAULT
        message = (
            f"an unexpected {type(error).__name__} at {Path(place.filename).name}:{place.lineno} stopped the "
            "command: run it with PYTHONDEVMODE=1 for a traceback"
        )
    return Result({**details, "error": type(error).__name__, "message": message}, f"error: {message}", status)


def fail(error: Exception, as_json: bool) -> int:
    """Says what went wrong, wherever that can still be said, and returns the exit status."""
    result = _failure(error)
    if as_json and getattr(error, "filename", None) != _STDOUT:
        with suppress(OSError):
            _write(sys.stdout, json.dumps(result.data, indent=2) + "\n")
            return result.status
    with suppress(OSError):
        _write(sys.stdout, "")  # Gives up any help that could not be written.
    _remark(harmless(result.text) + "\n")
    return result.status


def command(group: typer.Typer = app, name: str | None = None) -> Callable[[Callable[..., Result]], None]:
    """Adds a subcommand, with `--json`."""

    def add(function: Callable[..., Result]) -> None:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            try:
                result = function(**options)
                _write(sys.stdout, (json.dumps(result.data, indent=2) if as_json else harmless(result.text)) + "\n")
            except Exception as error:
                raise typer.Exit(fail(error, as_json)) from None
            raise typer.Exit(result.status)

        signature = inspect.signature(function)
        flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON)
        run.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
        run.__annotations__ = {**function.__annotations__, "as_json": _JSON}
        group.command(name or function.__name__.replace("_", "-"))(run)

    return add
