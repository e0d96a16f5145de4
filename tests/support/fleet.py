"""Small fleets of tagged windows."""

import time
from datetime import timedelta
from unittest import mock

from provenance_es import Policy
from tests.support.command import contents
from tests.support.postgres import sql
from tests.support.talk import assistant, user

POLICY = Policy(budget=2000)


def chat(ledger, name, tags=None, policy=POLICY):
    window = ledger.window(name, policy, tags=tags)
    window.advance(user(f"Where is the parcel of {name}?"))
    window.append(assistant("On its way."))
    return window


def lose_a_rule(window):
    window.advance(user("Never send anything to my old address."))
    window.rewind(window.status().messages - 1, reason="The framework went back")
    window.advance(user("And the other parcel?"))


def ago(**period):
    """While it lasts, commits are stamped so long ago."""
    at = time.time_ns() // 1000 - timedelta(**period) // timedelta(microseconds=1)
    return mock.patch("provenance_es.writer.aggregate.now", lambda: at)


def stored_bytes(location, folder):
    """Every file in a folder, and every row of a PostgreSQL ledger."""
    select = "SELECT state FROM provenance_events UNION ALL SELECT name || data FROM provenance_catalogue"
    rows = [data for (data,) in sql(location, select)] if isinstance(location, str) else []
    return b"\n".join([*contents(folder).values(), *rows])
