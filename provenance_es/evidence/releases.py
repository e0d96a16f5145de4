"""Tells the events of a later release from those that this one can fold, for writing and for replay alike."""

import json

from provenance_es.domain import events as ev
from provenance_es.domain.policy import VERSIONS
from provenance_es.errors import LaterReleaseError
from provenance_es.formats import BY_VERSION
from provenance_es.record.chain import Commit

_WITH_POLICY = {ev.Opened, ev.Drafted, ev.Amended}
_NEWEST_FORMAT = 2


def known_events(commit: Commit) -> list[ev.Event]:
    """Raises `LaterReleaseError` for an unknown name, field, policy version, message format or stored format.

    An altered row can look the same, so the caller believes that error only once a signature holds.
    """
    events = commit.events()
    for place, event in enumerate(events):
        # The exact type is asked first, since `isinstance` of a model is slow.
        if type(event) in _WITH_POLICY and isinstance(event, ev.Opened | ev.Drafted | ev.Amended):
            number, version = commit.rows[place].version, _version_of(event.policy or "")
            if version > max(VERSIONS):
                raise LaterReleaseError.of(f"event {number} has policy version {version}, which is one")
            if isinstance(event, ev.Opened) and version in BY_VERSION and event.format not in BY_VERSION[version]:
                raise LaterReleaseError.of(f"event {number} names a message format")
        elif type(event) is ev.FormatDeclared and event.number > _NEWEST_FORMAT:
            raise LaterReleaseError.of(f"event {commit.rows[place].version} declares a stored format")
    return events


def _version_of(policy: str) -> int:
    """0 for text that is no policy of any release, which folding it will show."""
    try:
        version = json.loads(policy)["version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return 0
    return version if type(version) is int else 0
