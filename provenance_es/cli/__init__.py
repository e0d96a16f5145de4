"""The `provenance-es` command. Each module here adds its subcommands to `common.app`."""

import gc
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

import typer

from provenance_es.cli.common import app, command_names, fail
from provenance_es.errors import InputError

# The help lists the commands of these modules first.
_EVERYDAY = ("ingest", "show", "verify", "whatif", "escalations")


def main(arguments: Sequence[str] | None = None) -> None:
    """Without `arguments` it reads the command line, and takes the process for its own."""
    is_own_process, arguments = arguments is None, sys.argv[1:] if arguments is None else arguments
    as_json = "--json" in arguments
    _prepare_streams()
    try:
        _load(arguments[0] if arguments else "")
        if is_own_process:
            _spare_the_collector(is_server=arguments[:1] == ["serve"])
        sys.exit(app(arguments, prog_name="provenance-es", standalone_mode=not as_json))
    except typer.TyperException as error:
        sys.exit(fail(InputError(error.format_message()), as_json))
    except Exception as error:
        sys.exit(fail(error, as_json))


def _spare_the_collector(is_server: bool) -> None:
    """Searching modules and records for cycles would take up to a fifth of a command's time, and find next to none."""
    gc.freeze()
    # A server keeps the usual threshold, whose pauses are shorter.
    if not is_server:
        gc.set_threshold(20_000)


def _prepare_streams() -> None:
    """A stream that was closed reads as empty, and a character that the code page lacks is spelled out."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _load(wanted: str) -> None:
    """Imports no more modules than it takes to find the subcommand, starting with the one of its name."""
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    for module in sorted(modules, key=lambda name: (name != wanted, (*_EVERYDAY, name).index(name))):
        importlib.import_module(f"{__name__}.{module}")
        if wanted in command_names():
            break
