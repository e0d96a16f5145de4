"""Runs the benchmarks that are named, or all of them: `python -m tests.benchmarks turns audit`."""

import importlib
import pkgutil
import sys

from tests import benchmarks
from tests.benchmarks.workload import Aim, table

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
aims = []
for name in sys.argv[1:] or names:
    if main := getattr(importlib.import_module(f"tests.benchmarks.{name}"), "main", None):
        aims += [each for each in main() or () if isinstance(each, Aim)]
if aims:
    table("Aims", ("Figure", "Measured", "Aim", "Met"), [aim.row() for aim in aims])
