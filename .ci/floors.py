"""Prints, as constraints for pip, the lowest version of each dependency that pyproject.toml allows."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [each for name, extra in project["optional-dependencies"].items() if name != "dev" for each in extra]
for requirement in [*project["dependencies"], *extras]:
    if floor := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
    elif not requirement.startswith(project["name"]):
        sys.exit(f"pyproject.toml gives no lowest version for {requirement}: write it as NAME>=VERSION")
