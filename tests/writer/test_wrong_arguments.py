"""Whatever is given for any argument of a public call, only the library's own errors come out."""

import inspect

import pytest

from provenance_es import Entry, InputError, Ledger, Policy, Proposal, ProvenanceError, Window
from provenance_es.tools import Tools
from tests.support.talk import user

WRONG = [None, "x", "", "\ud800", "a\0b", b"x", -1, 10**30, 1.5, True, [], [None], [[]], {"a": 1}, set(), object()]
# What each call is given for the arguments that are not being tried, by their names.
RIGHT = {
    "number": 0,
    "to": 1,
    "wanted": 0,
    "actor": "operator",
    "reason": "asked",
    "decision": "We go on.",
    "cites": [0],
    "targets": [0],
    "a": [0],
    "b": [1],
    "escalation": 1,
    "approve": True,
    "draft": 1,
    "piece": None,
    "proposal": Proposal(policy_hash="", turn=0, drop=[0]),
    "policy": Policy(budget=900),
    "messages": [user("Hello.")],
    "id": "w",
    "window": "w",
    "windows": "w",
    "out": "bundle.zip",
    "path": "backup.db",
    "location": "other.db",
    "name": "recall",
    "arguments": {},
}


def foreign_errors(call, **right):
    """Tries each wrong value for each argument, and gives the errors that are not ours."""
    parameters = inspect.signature(call).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    given, found = {name: (RIGHT | right).get(name) for name in needed}, {}
    for parameter in (p for p in parameters if p.kind != p.VAR_KEYWORD):
        for value in WRONG:
            try:
                if parameter.kind == parameter.VAR_POSITIONAL:
                    call(*given.values(), value)
                else:
                    call(**{**given, parameter.name: value})
            except ProvenanceError:
                pass
            except Exception as error:
                found.setdefault(parameter.name, f"{value!r}: {error!r}"[:120])
    return found


def calls_of(kind):
    return [name for name, member in vars(kind).items() if inspect.isfunction(member) and name[0] != "_"]


@pytest.fixture
def window(ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opened = ledger.window("w", Policy(budget=1000))
    opened.advance(user("One."), user("Two."))
    return opened


@pytest.mark.parametrize("name", calls_of(Window))
def test_a_window_raises_only_our_errors(window, ledger, name):
    assert foreign_errors(getattr(window, name)) == {}
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("name", calls_of(Ledger))
def test_a_ledger_raises_only_our_errors(window, ledger, name):
    assert foreign_errors(getattr(ledger, name)) == {}


def test_opening_a_ledger_raises_only_our_errors(window):
    def open_and_close(**given):
        Ledger(**given).close()

    open_and_close.__signature__ = inspect.signature(Ledger)
    assert foreign_errors(open_and_close) == {}


def test_entries_proposals_and_tools_raise_only_our_errors(window):
    def append(message, label=None, pin=False, attachment=None):
        window.append(Entry(message, label, pin, attachment))

    def propose(policy_hash="", turn=0, drop=(), keep=(), summarise=(), summary=None, reason=None):
        window.propose(Proposal(**{name: value for name, value in locals().items() if name != "window"}))

    tools = Tools()
    for call in append, propose, Tools, tools.definitions, tools.call, tools.answer:
        assert foreign_errors(call, message=user("Hello."), window=window) == {}, call
    with pytest.raises(InputError, match="set is not JSON"):
        append(user("Hello."), attachment=set())
