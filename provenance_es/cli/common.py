"""What all subcommands share: options, safe output, and errors as exit statuses."""

import functools
import inspect
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.cells import cell_len

from provenance_es.errors import InputError, KeysError, NotFoundError, PluginError, ProvenanceError, StoreError
from provenance_es.ledger import Ledger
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def some(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Aligns columns: those that end in a number to the right, and the rest to the left."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = [f"{cell:,}" if isinstance(cell, int) else harmless(str(cell)).replace("\n", "\\n") for cell in cells]
        width, right = max(map(cell_len, texts)), isinstance(cells[-1], int)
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
            print(line, end="\r" if live else "\n", file=sys.stderr, flush=True)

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
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


@contextmanager
def opened(
    ledger: str, window: str, keys: Path | None, write: bool = False, anchors: Sequence[str] | None = None
) -> Iterator[Window]:
    """A window that exists. A mistyped name creates nothing."""
    with Ledger(ledger, keys, anchors=anchors or (), read_only=not write, create=False) as store:
        yield window_in(store, window)


def window_in(ledger: Ledger, window: str) -> Window:
    try:
        return ledger.window(window)
    except NotFoundError:
        held = some(list(map(repr, ledger.windows())), 5) or "none"
        raise NotFoundError(f"there is no window {window!r}: the ledger has {held}", window=window) from None


def command_names() -> list[str | None]:
    return [each.name for each in app.registered_commands] + [each.name for each in app.registered_groups]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"provenance-es {version('provenance-es')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


def _failure(error: Exception) -> Result:
    """An error's positions and hashes go into the JSON beside its message."""
    cannot_run = isinstance(error, InputError | KeysError | PluginError | StoreError | OSError)
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    details = {name: value for name, value in vars(error).items() if isinstance(value, int | str)}
    data = {**details, "error": type(error).__name__, "message": message}
    return Result(data, f"error: {message}", 2 if cannot_run else 1)


def command(group: typer.Typer = app, name: str | None = None) -> Callable[[Callable[..., Result]], None]:
    """Adds a subcommand, with `--json`."""

    def add(function: Callable[..., Result]) -> None:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            stream = sys.stdout
            try:
                result = function(**options)
            except (ProvenanceError, OSError) as error:
                result, stream = _failure(error), sys.stdout if as_json else sys.stderr
            text = json.dumps(result.data, indent=2) if as_json else harmless(result.text)
            encoding = stream.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
            raise typer.Exit(result.status)

        signature = inspect.signature(function)
        flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON)
        run.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
        run.__annotations__ = {**function.__annotations__, "as_json": _JSON}
        group.command(name or function.__name__.replace("_", "-"))(run)

    return add
