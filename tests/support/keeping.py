"""A small window, and ways to fill it."""

import pytest

from provenance_es import Policy
from tests.support.talk import assistant, exchange, filler, text_of, user

TASK = user("Migrate the billing schema.")


def only(version):
    """Marks a test of what one policy version in particular does."""
    return pytest.mark.parametrize("version", [version], ids=[f"v{version}"])


@pytest.fixture
def opened(ledger, version):
    """Opens a window on the task. Whatever a test then does must replay."""

    def open_window(policy=None, form="openai-chat", **fields):
        window = ledger.window("w", (policy or Policy(budget=1000, **fields)).under(version), form)
        window.append(TASK)
        return window

    yield open_window
    assert ledger.verify().verdict == "verified"


def work(window, steps, start=0):
    """Tool calls about nothing. Returns the text of each view."""
    calls = (exchange(window.format, (f"w{n}", "work", {"n": n}, filler(n, 400))) for n in range(start, start + steps))
    return [text_of(window.advance(*call)) for call in calls]


def chat(window, turns, size=200, lead=""):
    """The user talks about nothing, at such length that their words overflow their share."""
    pairs = ((assistant(filler(-n, 100)), user(lead + filler(n + 1000, size))) for n in range(turns))
    return [text_of(window.advance(*pair)) for pair in pairs]
