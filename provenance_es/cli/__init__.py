"""The `provenance-es` command. Each module here adds its subcommands to `common.app`."""

import importlib
import pkgutil
from collections.abc import Sequence

from provenance_es.cli.common import app


def main(arguments: Sequence[str] | None = None) -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    app(arguments, prog_name="provenance-es")
