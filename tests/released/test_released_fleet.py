"""A ledger that release 1.0 made, on either database, gains tags, searches and roll-outs with no row changed."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from provenance_es import Ledger, Policy, postgres
from provenance_es.audit import catalogue
from provenance_es.store.database import connect
from tests.support.command import run
from tests.support.editing import WHY
from tests.support.postgres import ROLES, as_role, sql
from tests.support.talk import user

pytestmark = pytest.mark.slow
SPECIMEN = Path(__file__).parents[1] / "specimens" / "format-1"


def rows_of(location):
    with closing(connect(location, "read")) as database:
        return set(database.all_rows())


@pytest.mark.parametrize("version", [1], indirect=True)
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_released_ledger_gains_all_of_it(release, database, tmp_path, request):
    def released(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(release)}
        command = [sys.executable, "-m", "provenance_es", *arguments, "--json"]
        return json.loads(subprocess.run(command, cwd=release, env=environment, stdout=subprocess.PIPE).stdout)

    shutil.copytree(SPECIMEN, tmp_path / "old")
    location, keys = tmp_path / "old" / "ledger.db", tmp_path / "old" / "ledger.db.keys"
    windows = json.loads((SPECIMEN / "contents.json").read_text())
    if database == "postgresql":
        server = request.getfixturevalue("server")
        source, location = location, server.url(server.schema())
        released("init", location, *(f"--{role}={role}" for role in ROLES))
        assert released("copy", source, location)["verdict"] == "verified"
    before, (first, *_, last) = rows_of(location), sorted(windows)
    with mock.patch.object(catalogue, "SAVE_AFTER_EVENTS", 1), Ledger(as_role(location, "writer"), keys) as ledger:
        assert ledger.find() == sorted(windows)
        if database == "postgresql":
            postgres.init(location)
            assert ledger.find() == sorted(windows)
            assert sql(as_role(location, "reader"), "SELECT count(*) > 0 FROM provenance_catalogue") == [(True,)]
        assert rows_of(location) == before
        assert sum(1 for _ in ledger.follow()) == sum(each["events"] for each in windows.values())
        released("hold", location, last, "--actor=legal", "--reason=An old process writes on", f"--keys={keys}")
        assert last in ledger.find(held=True)

        old = ledger.window(first, tags={"customer": "c1"}).policy
        new = Policy(version=2, budget=old.budget + 500)
        ledger.roll_out(old, new, **WHY)
        ledger.window(first, new).advance(user("Where were we?"))
        assert ledger.find({"customer": "c1"}, policy=new) == [first]
        assert before < rows_of(location)
        by = "--actor=dpo", "--reason=Asked", "--keys", keys
        assert run("erase", as_role(location, "eraser"), "--tag", "customer=c1", *by).status == 0
        assert (ledger.find({"customer": "c1"}), ledger.verify().verdict) == ([], "verified")
