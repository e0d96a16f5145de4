"""The `provenance-es` command. Each module here adds its subcommands to `common.app`."""

import importlib
import json
import pkgutil
import sys
from collections.abc import Sequence

import typer

from provenance_es.cli.common import app, command_names

# The help lists the commands of these modules first.
_EVERYDAY = ("ingest", "show", "verify", "whatif", "escalations")


def main(arguments: Sequence[str] | None = None) -> None:
    """Imports no more modules than it takes to find the subcommand, starting with the one of its name."""
    arguments = sys.argv[1:] if arguments is None else arguments
    wanted = arguments[0] if arguments else ""
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    for module in sorted(modules, key=lambda name: (name != wanted, (*_EVERYDAY, name).index(name))):
        importlib.import_module(f"{__name__}.{module}")
        if wanted in command_names():
            break
    try:
        sys.exit(app(arguments, prog_name="provenance-es", standalone_mode="--json" not in arguments))
    except typer.TyperException as error:
        print(json.dumps({"error": "InputError", "message": error.format_message()}, indent=2))
        sys.exit(2)
