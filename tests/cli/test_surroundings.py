"""The command, as a process, where its output or its memory is wanting."""

import json
import os
import subprocess
import sys

import pytest

import provenance_es
from provenance_es import Ledger, Policy
from tests.support.command import run
from tests.support.talk import user

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and ulimit -v")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("written") / "audit.db"
    with Ledger(path) as ledger:
        ledger.window("Grüße 会話", Policy(budget=1000)).advance(user("Hello."))
    return path


def process(*arguments, shell='exec "$@"', stdout=subprocess.PIPE, **environment):
    command = ["sh", "-c", shell, "sh", sys.executable, "-m", "provenance_es", *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env={**os.environ, **environment})


@linux
@pytest.mark.slow
@pytest.mark.parametrize("option", ["--depth=chain", "--json", "--help"])
def test_output_to_a_full_disk_is_one_line_of_error(written, option):
    done = process("verify", written, option, shell='"$@" >/dev/full')
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in done.stderr


@linux
@pytest.mark.slow
def test_an_error_that_cannot_be_written_keeps_its_status(tmp_path):
    assert process("verify", tmp_path / "none.db", shell='"$@" 2>/dev/full').returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize("shell", ['exec "$@"', '"$@" <&- >&- 2>&-'])
def test_a_reader_that_has_gone_does_not_change_the_verdict(written, shell):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = process("verify", written, shell=shell, stdout=pipe)
    assert (done.returncode, done.stderr) == (0, b"")


@linux
@pytest.mark.slow
def test_too_little_memory_is_one_line_of_error_and_makes_no_ledger(tmp_path):
    with open(tmp_path / "large.json", "wb") as file:
        file.truncate(2**30 - 1)
    done = process("ingest", file.name, "--ledger", tmp_path / "a.db", shell='ulimit -v 900000; exec "$@"')
    assert (done.returncode, done.stderr) == (2, b"error: there is not enough memory for this\n")
    assert not (tmp_path / "a.db").exists()


@pytest.mark.slow
@pytest.mark.parametrize("code_page", ["cp437", "cp1252"])
def test_output_survives_a_windows_code_page(written, code_page):
    shown = process("show", written, "Grüße 会話", PYTHONIOENCODING=code_page)
    assert shown.returncode == 0 and "Grüße \\u4f1a" in shown.stdout.decode(code_page)
    helped = process("verify", "--help", PYTHONIOENCODING=code_page, COLUMNS="40")
    assert (helped.returncode, helped.stderr) == (0, b"")


def test_a_crash_is_no_verdict_and_quotes_no_text(written, monkeypatch):
    def crash(*arguments, **options):
        raise KeyError("the patient's name")

    monkeypatch.setattr(provenance_es, "verify", crash)
    plain, as_json = run("verify", written), run("verify", written, "--json")
    assert (plain.status, as_json.status, json.loads(as_json.out)["error"]) == (70, 70, "KeyError")
    assert "KeyError at test_surroundings.py" in plain.err and "patient" not in plain.err + as_json.out
