"""What all subcommands share: options, safe output, and errors as exit statuses."""

import functools
import inspect
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from provenance_es.errors import InputError, KeysError, PluginError, ProvenanceError
from provenance_es.ledger import Ledger
from provenance_es.window import Window

app = typer.Typer(
    help="Owns an agent's context window, and proves what became of it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
LedgerArgument = Annotated[str, typer.Argument(metavar="LEDGER", help="A SQLite file or a postgresql:// URL.")]
WindowArgument = Annotated[str, typer.Argument(metavar="WINDOW", help="The window's id.")]
KeysOption = Annotated[Path | None, typer.Option("--keys", help="The keys folder, if not LEDGER.keys.")]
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


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Aligns columns: numbers to the right, and the rest to the left."""
    cells = [[(f"{c:,}", ">") if isinstance(c, int) else (str(c), "<") for c in row] for row in rows]
    columns = list(zip(*cells, strict=True))
    shapes = [f"{column[-1][1]}{max(len(text) for text, _ in column)}" for column in columns]
    lines = ("  ".join(format(text, shape) for (text, _), shape in zip(row, shapes, strict=True)) for row in cells)
    return "\n".join(indent + line.rstrip() for line in lines)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Says on standard error how far long work has come: in place on a terminal, and else a line now and then."""
    live = sys.stderr.isatty()
    due, line = time.monotonic() + PATIENCE[live], ""

    def step(done: int, total: int) -> None:
        nonlocal due, line
        if time.monotonic() >= due:
            due, line = time.monotonic() + PATIENCE[live], f"{label}: {done:,} of {total:,}"
            print(line, end="\r" if live else "\n", file=sys.stderr, flush=True)

    try:
        yield step
    finally:
        if live and line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


@contextmanager
def opened(ledger: str, window: str, keys: Path | None, write: bool = False) -> Iterator[Window]:
    """A window that exists. It is looked for read-only, so that a mistyped name creates nothing."""
    with Ledger(ledger, keys, read_only=True) as reading:
        found = reading.window(window)
        if not write:
            yield found
            return
    with Ledger(ledger, keys) as writing:
        yield writing.window(window)


def command(group: typer.Typer = app, name: str | None = None) -> Callable[[Callable[..., Result]], None]:
    """Adds a subcommand, with `--json`."""

    def add(function: Callable[..., Result]) -> None:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            stream = sys.stdout
            try:
                result = function(**options)
            except (ProvenanceError, OSError) as error:
                status = 2 if isinstance(error, InputError | KeysError | PluginError | OSError) else 1
                result = Result({"error": type(error).__name__, "message": str(error)}, f"error: {error}", status)
                stream = sys.stdout if as_json else sys.stderr
            text = json.dumps(result.data, indent=2) if as_json else harmless(result.text)
            encoding = stream.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
            raise typer.Exit(result.status)

        signature = inspect.signature(function)
        flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON)
        run.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
        run.__annotations__ = {**function.__annotations__, "as_json": _JSON}
        group.command(name)(run)

    return add
