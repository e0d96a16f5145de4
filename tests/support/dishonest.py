"""A writer that holds the keys and lies. All that it writes is hashed, signed and anchored as it should be.

It lies in two ways. Under `lying` it runs with a part of its code replaced, so that all that follows the lie is
consistent with it. With `forge` it writes out a recorded history that a test has altered.
"""

import contextlib
from functools import partial
from typing import NamedTuple
from unittest import mock

from provenance_es import Ledger, verify
from provenance_es.domain.rules import RULES
from provenance_es.record.chain import Stamp
from provenance_es.record.log import Leaf, salted_id
from provenance_es.record.streams import EVENTS


class Past(NamedTuple):
    """A window's events, commit by commit, and its salted evidence by number."""

    commits: list
    evidence: dict

    @property
    def events(self):
        return [event for commit in self.commits for event in commit]

    def versions(self, kind):
        return [version for version, event in enumerate(self.events, 1) if isinstance(event, kind)]

    def replacing(self, replacements):
        """`replacements` maps a version to the events that take its place."""
        versions = iter(range(1, len(self.events) + 1))
        commits = [
            [new for old in commit for new in replacements.get(next(versions), [old])] for commit in self.commits
        ]
        return self._replace(commits=[commit for commit in commits if commit])

    def changing(self, version, **fields):
        return self.replacing({version: [self.events[version - 1].model_copy(update=fields)]})


def past_of(ledger, window="w"):
    store, stream = ledger._windows.store, EVENTS + window
    commits = [commit.events() for commit in store.read(stream, 0, store.genesis(stream))]
    return Past(commits, store.evidence(window, 0, 10**6))


def forge(path, past, window="w"):
    """Writes a history into a new ledger, and returns the ledger's path."""
    with Ledger(path) as ledger:
        store, stream = ledger._windows.store, EVENTS + window
        leaf = Leaf(salted_id(past.events[0].salt, stream), 0, store.genesis(stream))
        for commit in past.commits:
            head = store.commit(window, leaf, commit, Stamp(at=1), {} if leaf.version else past.evidence)
            leaf = Leaf(leaf.chain, leaf.version + len(commit), head)
    return path


def lying(owner, name, lie):
    """While it lasts, `lie(honest, *arguments)` is called in place of a function or a method."""
    honest = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *arguments, **options: lie(honest, *arguments, **options))


def lying_rule(name, lie):
    """As `lying`, for one of the rules of every version."""
    lies = {n: rules._replace(**{name: partial(lie, getattr(rules, name))}) for n, rules in RULES.items()}
    return mock.patch.dict(RULES, lies)


@contextlib.contextmanager
def running(window, policy, admitting=True):
    """The window decides under a policy that is not pinned. Unless it admits so, its events name the pinned one."""
    state = window.writer.read(lambda aggregate: aggregate.state)
    pinned, policy = state.lineage, policy.model_copy()
    if not admitting:
        vars(policy)["hash"] = state.policy.hash
    state.lineage = (*pinned, policy)
    try:
        yield
    finally:
        state.lineage = pinned


def first_version(window, kind, after=0):
    return next(r.version for r in window.records() if isinstance(r.event, kind) and r.version > after)


def rescored(scoring, place, score):
    scores = (*scoring.scores[:place], score, *scoring.scores[place + 1 :])
    return scoring.model_copy(update={"scores": scores})


def caught(path, kind, version, depth="decisions", **options):
    """The one finding. The chain itself is sound, and every depth from `depth` on gives the same."""
    assert verify(path, depth="chain").verdict == "verified"
    if depth == "evidence":
        assert verify(path, depth="decisions").verdict == "verified"
    for each in {depth, "evidence"}:
        report = verify(path, depth=each, **options)
        assert report.verdict == "broken"
        assert [(f.kind, f.window, f.version) for f in report.findings] == [(kind, "w", version)]
    return report.findings[0]
