"""Borrows the calls that a release's own tests make, since those were written to reach each of its rules.

Only the calls are taken. Their outcomes are found by making them again, as for any other history.
"""

import dataclasses
import json
from collections import defaultdict
from contextlib import suppress
from functools import wraps

import pytest

from provenance_es import Entry, Window
from tests.released.calls import Caller

# These files use inputs of our own. The shared data must never be stored here.
FILES = {
    2: (
        *(f"domain/test_{name}.py" for name in ("faithful_views", "budget", "losses", "program_label", "observing")),
        *(f"formats/test_{name}.py" for name in ("alternation", "converse_and_gemini", "media", "provider_rules")),
    )
}
_METHODS = ("advance", "append", "sync", "observe", "recall", "pin", "release", "rewind", "justify", "failed")
_MOST_CALLS, _MOST_BYTES, _MOST_CASES = 130, 400_000, 4


def _plain(value):
    if isinstance(value, Entry):
        return dataclasses.asdict(value)
    raise TypeError


class _Listener:
    """Notes, for each window of one version, the calls that are JSON and that a test makes itself."""

    def __init__(self, version):
        self.version, self.windows, self.depth = version, defaultdict(list), 0

    def _noting(self, name, test):
        method = getattr(Window, name)

        @wraps(method)
        def noted(window, *arguments, **options):
            policy = window.policy
            if not self.depth and policy.version == self.version and policy.counter in ("estimate", "chars/4"):
                calls = self.windows[test, window.id]
                if not calls:
                    calls.append(json.dumps(["open", [json.loads(policy.canonical()), window.format], {}]))
                with suppress(TypeError, ValueError):
                    calls.append(json.dumps([name, arguments, options], default=_plain))
            self.depth += 1
            try:
                return method(window, *arguments, **options)
            finally:
                self.depth -= 1

        return noted

    @pytest.fixture(autouse=True)
    def listen(self, request, monkeypatch):
        if any(mark.name == "skipif" for mark in request.node.iter_markers()):
            pytest.skip("it may read the shared data")
        for name in _METHODS:
            monkeypatch.setattr(Window, name, self._noting(name, request.node.name))


def play(version, path, caller: Caller):
    """Runs one file of tests, and has `caller` make their calls. Of a test with many cases, a few are taken."""
    listener, cases = _Listener(version), defaultdict(list)
    pytest.main([str(path), "-q", "-p", "no:cacheprovider"], plugins=[listener])
    for (test, _), calls in listener.windows.items():
        if sum(map(len, calls := calls[:_MOST_CALLS])) < _MOST_BYTES:
            cases[test.partition("[")[0]].append(calls)
    for each in cases.values():
        for calls in each[:: -(-len(each) // _MOST_CASES)]:
            for name, arguments, options in map(json.loads, calls):
                caller.do(name, *arguments, **options)
