"""What all subcommands share: options, safe output, and errors as exit statuses."""

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from provenance_es.errors import InputError, KeysError, PluginError, ProvenanceError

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
