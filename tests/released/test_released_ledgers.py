"""Ledgers that a release writes from real conversations go on working under today's code."""

import json
import os
import subprocess
import sys

import pytest

from provenance_es import Ledger, Policy
from tests.released.calls import digest
from tests.support.shared import TRANSCRIPTS, needs_data
from tests.support.talk import assistant, filler, user

pytestmark = [needs_data, pytest.mark.slow]
# The release runs this in its own tree. It prints each window's budget and the views that were handed out.
WRITER = """
import json, sys
from pathlib import Path
import provenance_es
from provenance_es import Ledger, Policy
from tests.support.talk import play

assert Path(provenance_es.__file__).is_relative_to(Path.cwd())
written = {}
with Ledger(sys.argv[1]) as ledger:
    for place, path in enumerate(map(Path, sys.argv[2:])):
        body, budget = json.loads(path.read_bytes()), (4000, 6000, 16000)[place % 3]
        window = ledger.window(f"{path.parent.name}-{path.stem}", Policy(budget=budget), path.parent.name)
        system = body.get("system") or body.get("instructions")
        views = play(window, body.get("messages") or body["input"], system=system)
        written[window.id] = budget, [[view.request(), view.tokens, view.numbers] for view in views]
json.dump(written, sys.stdout)
"""


@pytest.fixture(scope="module")
def written(release, tmp_path_factory):
    """The ledger's path, and for each window its budget and a digest of each view."""
    path = tmp_path_factory.mktemp("written") / "ledger.db"
    command, environment = (
        [sys.executable, "-c", WRITER, path, *TRANSCRIPTS],
        {**os.environ, "PYTHONPATH": str(release)},
    )
    windows = json.loads(subprocess.check_output(command, cwd=release, env=environment))
    assert len(windows) == len(TRANSCRIPTS)
    return path, {name: (budget, list(map(digest, views))) for name, (budget, views) in windows.items()}


def test_they_verify_give_the_same_views_and_take_more_turns_under_their_own_version(version, written):
    path, windows = written

    def require_verified(ledger):
        report = ledger.verify(depth="evidence")
        assert (report.verdict, set(report.windows), report.not_recomputed) == ("verified", set(windows), {})

    with Ledger(path) as ledger:
        require_verified(ledger)
        for name, (budget, views) in windows.items():
            shown = map(ledger.window(name).view, range(len(views)))
            assert [digest([view.request(), view.tokens, view.numbers]) for view in shown] == views, name
            pinned = Policy(version=version, budget=budget)
            # The last is how the release's manual reopens a window, whatever version that means today.
            for policy in (None, pinned, Policy(budget=budget)):
                window = ledger.window(name, policy)
                prunes = window.status().prunes
                window.append(assistant(filler(prunes, 4 * budget)))
                view = window.advance(user("Where were we?"))
                assert (view.policy_hash, window.lineage()) == (pinned.hash, (pinned,)), name
                assert window.status().prunes > prunes, name
        require_verified(ledger)
