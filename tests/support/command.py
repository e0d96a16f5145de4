"""Runs the command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

from provenance_es.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Run(end.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")
