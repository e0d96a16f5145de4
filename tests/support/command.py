"""Runs the command in this process."""

import contextlib
import io
import json
from typing import NamedTuple
from unittest import mock

from provenance_es.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def saved(file, value):
    """Writes a value as a JSON file."""
    file.write_text(json.dumps(value))
    return file


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def run(*arguments, stdin=b""):
    out, err = io.StringIO(), io.StringIO()
    piped = mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), piped:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Run(end.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")
