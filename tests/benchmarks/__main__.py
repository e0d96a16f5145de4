"""Runs the benchmarks that are named, or all of them: `python -m tests.benchmarks turns audit`."""

import importlib
import pkgutil
import sys

from tests import benchmarks

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
for name in sys.argv[1:] or names:
    if main := getattr(importlib.import_module(f"tests.benchmarks.{name}"), "main", None):
        main()
