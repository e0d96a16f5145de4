"""Measures how well a version is frozen: `python -m tests.released.mutate VERSION`. It takes a few minutes.

It makes seeded random changes to the version's code, one at a time and in memory only: a third each to numbers,
comparisons and words. It prints those that every check of `frozen.py` survives. Each of these is either harmless,
or calls for a new input in `making/`.
"""

import argparse
import ast
import gc
import os
import random
import re
import resource
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

from tests.released.releases import ROOT

FOLDERS = ("domain", "evidence", "formats")
_PAIRS = [(ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.In, ast.NotIn), (ast.Is, ast.IsNot)]
_OTHER = {old: new for pair in _PAIRS for old, new in (pair, pair[::-1])}
# A change that loops for ever, or eats memory, counts as caught.
_SECONDS, _BYTES = 150, 4 * 2**30


class Site(NamedTuple):
    """A node of a file's tree, and which of its operators, or which stretch of its text, is to change."""

    path: Path
    tree: ast.Module
    node: ast.AST
    part: object = None


def _deciding(node):
    """The nodes below one, less docstrings, annotations and the wording of errors and help."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or isinstance(node, ast.Raise) or (isinstance(node, ast.keyword) and node.arg == "description"):
        return
    yield node
    for child in ast.iter_child_nodes(node):
        if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
            yield from _deciding(child)


def sites(version):
    numbers, comparisons, words = [], [], []
    for path in sorted(path for folder in FOLDERS for path in (ROOT / "provenance_es" / folder).rglob("*.py")):
        # The code outside the versions' folders came with version 1.
        if version != int(next(iter(re.findall(r"/v([0-9]+)[/.]", f"/{path.relative_to(ROOT)}")), 1)):
            continue
        tree = ast.parse(path.read_text("utf-8"))
        for node in _deciding(tree):
            value = node.value if isinstance(node, ast.Constant) else None
            if isinstance(node, ast.Compare):
                comparisons += (Site(path, tree, node, place) for place in range(len(node.ops)))
            elif isinstance(value, int | float):
                numbers.append(Site(path, tree, node))
            elif isinstance(value, str | bytes):
                found = re.finditer(r"\w\w+", value if isinstance(value, str) else value.decode("latin-1"))
                words += (Site(path, tree, node, word.span()) for word in found)
    return numbers, comparisons, words


def change(site, chance):
    """Changes the site's tree in place, and says how."""
    node = site.node
    if isinstance(node, ast.Compare):
        old = ast.unparse(node)
        node.ops[site.part] = _OTHER[type(node.ops[site.part])]()
        return f"{old}  ->  {ast.unparse(node)}"
    old = node.value
    if site.part:
        start, stop = site.part
        node.value = old[:stop] + ("q" if isinstance(old, str) else b"q") + old[stop:]
        return f"{old[start:stop]!r}  ->  {node.value[start : stop + 1]!r}"
    step = 0.001 if isinstance(old, float) else 1
    node.value = not old if isinstance(old, bool) else chance.choice((old + step, old - step, 2 * old or step))
    return f"{old}  ->  {node.value}"


def _failing(version, checks, vectors):
    """The place of the first check that fails, or None. A library that cannot be imported fails the first."""
    place = 0
    try:
        from tests.released import frozen

        for place, (kind, subject) in enumerate(checks):  # noqa: B007
            if kind == "vectors":
                frozen.check_vectors(version, subject, vectors[subject])
            else:
                with tempfile.TemporaryDirectory() as folder:
                    getattr(frozen, f"check_{kind}")(subject, Path(folder))
    except Exception:
        return place
    return None


def _load_instead(site):
    stored = SourceFileLoader.get_code

    def get_code(loader, name):
        changed = Path(loader.path) == site.path
        return compile(site.tree, loader.path, "exec") if changed else stored(loader, name)

    SourceFileLoader.get_code = get_code


def trial(label, site, version, checks, vectors):
    """Tries one change in a copy of this process. Returns the place of the check that caught it, or None."""
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CPU, (_SECONDS, _SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
        how = change(site, random.Random(label))
        _load_instead(site)
        place = _failing(version, checks, vectors)
        if place is None:
            where = f"{site.path.relative_to(ROOT)}:{site.node.lineno}:{site.node.col_offset + 1}"
            print(f"{label} survived: {where}: {how}", flush=True)
        os._exit(0 if place is None else min(1 + place, 255))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return max(status - 1, 0) if status else None


def warm_up(version):
    """Runs every check on the code as it is, and then forgets the library, but not what the library imports."""
    from tests.released import frozen, functions

    vectors = frozen.vectors(version)
    checks = [("vectors", name) for name in ("constant", "stored_policy", "event_default") if name in vectors]
    checks += [("calls", archive) for archive in frozen.histories(version)]
    checks += [("ledger", archive) for archive in frozen.histories(version, "specimen")]
    checks += [("vectors", name) for name in functions.TODAY[version]]
    if (place := _failing(version, checks, vectors)) is not None:
        raise SystemExit(f"a check fails with nothing changed: {checks[place]}")
    homes = {
        name: ROOT / f"provenance_es/{place.partition(':')[0].replace('.', '/')}.py"
        for name, place in functions.TODAY[version].items()
    }
    for name in [name for name in sys.modules if name.startswith(("provenance_es", "tests"))]:
        del sys.modules[name]
    gc.freeze()
    return checks, vectors, homes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--changes", type=int, default=100)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the changes to try again")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    kinds = [chance.sample(kind, len(kind)) for kind in sites(options.version)]
    checks, vectors, homes = warm_up(options.version)
    numbers, caught = options.only or range(options.changes), 0
    for number in numbers:
        site = kinds[number % 3][number // 3]
        order = sorted(checks, key=lambda check: homes.get(check[1]) != site.path)
        place = trial(f"{options.seed}/{number}", site, options.version, order, vectors)
        if place is not None:
            caught += 1
            # A history that caught one change is likely to catch the next.
            checks.sort(key=lambda check: check != order[place] or check[0] == "vectors")
    print(f"{caught} of {len(numbers)} changes were caught")


if __name__ == "__main__":
    main()
