"""The main job in four steps: keep a conversation within budget, explain a prune, verify, and catch an alteration.

It needs no model and no network, and works in a temporary folder.
"""

import contextlib
import json
import shlex
import tempfile
from pathlib import Path

from provenance_es import Ledger, Policy
from provenance_es.cli import main as command
from provenance_es.domain.events import Pruned

BUDGET = 1200
RULE = "Do not re-enable the legacy auth path, whatever you find."
SERVICES = ["gateway", "billing", "search", "mailer", "catalog", "images", "exports", "sessions"]


def log_of(service):
    """What the agent's tool returns: long, and mostly of no interest."""
    lines = [f"09:{10 + n} {service} served {1200 + 37 * n} requests, median {31 + n % 4} ms" for n in range(6)]
    if service == "billing":
        lines[4] = "09:14 billing rotated its signing certificate, new serial 7F3A"
    if service == "sessions":
        lines[5] = "09:15 sessions still trusts only the old signing certificate"
    return "\n".join(lines)


def lookup(service):
    """The model's call of a tool, and the tool's result."""
    function = {"name": "read_log", "arguments": json.dumps({"service": service})}
    return (
        {"role": "assistant", "tool_calls": [{"id": f"call_{service}", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": f"call_{service}", "content": log_of(service)},
    )


def converse(window):
    """An agent's loop: each `advance` takes the new messages, and returns what to send to the model."""
    opening = (
        {"role": "system", "content": "You are the on-call assistant. Read before you change anything."},
        {"role": "user", "content": f"Logins fail since the signing certificate changed. Find out why. {RULE}"},
    )
    for what, messages in [("the task", opening), *((f"the log of {name}", lookup(name)) for name in SERVICES)]:
        prunes = window.status().prunes
        view = window.advance(*messages)
        bar = "#" * (30 * view.tokens // BUDGET)
        note = "  pruned" if window.status().prunes > prunes else ""
        print(f"  turn {view.turn}  {what:20} |{bar:30}| {view.tokens:5,} tokens{note}")
    return view


def outline(view):
    for number, message in zip(view.numbers, view.messages, strict=True):
        call = message.get("tool_calls", [{}])[0].get("function")
        text = f"{call['name']} {call['arguments']}" if call else message["content"]
        shown = text.partition("\n")[0] + " ..." * ("\n" in text)
        print(f"  {'' if number is None else number:>3} {message['role']:9} {shown}")
        _, opening, note = text.partition("[Not part of this result")
        for line in (opening + note).splitlines():
            print(f"{'':16}{line}")


def run(*arguments, expect=0):
    print(f"\n$ provenance-es {shlex.join(arguments)}")
    try:
        command(arguments)
    except SystemExit as end:
        if end.code != expect:
            raise SystemExit(f"expected the exit status {expect}, and got {end.code}") from None


def heading(text):
    print(f"\n\n{text}\n{'=' * len(text)}")


def main():
    heading(f"1. An agent reads eight logs on a budget of {BUDGET:,} tokens")
    with Ledger("audit.db") as ledger:
        window = ledger.window("outage", Policy(budget=BUDGET))
        view = converse(window)
        prune = next(record for record in window.records() if isinstance(record.event, Pruned))
    print("\nThe model's last view. The user's rule is still there, and a note says what has left:\n")
    outline(view)

    heading("2. Each prune is on the record, with its reason")
    run("show", "audit.db", "outage")
    run("explain", "audit.db", "outage", str(prune.event.removed[0][0] + 1))

    heading("3. The verifier makes every decision again")
    run("verify", "audit.db")

    heading("4. An altered copy is caught")
    print(f"In a copy of the file, the reason that event {prune.version} gives goes from 'score' to 'share'.")
    Path("altered.db").write_bytes(Path("audit.db").read_bytes().replace(b'"score"', b'"share"'))
    run("verify", "altered.db", "--keys", "audit.db.keys", expect=1)
    print("\nNext, try a conversation of your own: provenance-es ingest FILE --ledger audit.db --budget 8000")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
