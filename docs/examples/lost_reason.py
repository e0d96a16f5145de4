"""An agent that summarises its own steps loses the reason for a decision, and does the same work again and again.

At step 7 a diff shows that retry.yaml is no longer used. Every third step the agent replaces its past steps with
a paragraph that keeps conclusions and drops reasons. One agent runs on a plain list, and then under guard.
"""

import json
import tempfile
from pathlib import Path

from provenance_es import Ledger, Policy, Proposal

TASK = {"role": "user", "content": "Find out why uploads time out."}
CONTENTS = "retries: 3\nbackoff_seconds: 20\n"
DIFF = "- settings = load('retry.yaml')\n+ settings = from_environment()\n"
PARAGRAPH = "Several logs were searched, with no finding yet. Reading retry.yaml was redundant."


def tool_step(step, name, result):
    call = {"id": f"call{step}", "type": "function", "function": {"name": name, "arguments": f'{{"step": {step}}}'}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def agent(memory):
    """Returns the steps at which it read retry.yaml. It remembers nothing but what `memory.view()` shows."""
    reads = []
    for step in range(1, 41):
        if step >= 9 and step % 3 == 0:
            memory.summarise(PARAGRAPH)
        shown = {message["content"] for message in memory.view()}
        # It takes no verdict on trust: it wants to see the settings, or why they do not matter.
        if step >= 6 and not shown & {CONTENTS, DIFF}:
            reads.append(step)
            memory.add(tool_step(step, "read_retry_yaml", CONTENTS))
        elif step == 7:
            memory.add(tool_step(step, "git_diff", DIFF))
            memory.decide("retry.yaml does not matter.")
        else:
            memory.add(tool_step(step, "search_logs", json.dumps([f"upload {step}.{n} took 9 s" for n in range(12)])))
    return reads


class PlainList:
    def __init__(self):
        self.messages = [TASK]

    def view(self):
        return self.messages

    def add(self, messages):
        self.messages += messages

    def decide(self, decision):
        self.messages.append({"role": "assistant", "content": decision})

    def summarise(self, paragraph):
        self.messages = [TASK, {"role": "assistant", "content": paragraph}]


class Guarded:
    def __init__(self, window):
        self.window, self.newest, self.summaries = window, window.append(TASK), []

    def view(self):
        self.seen = self.window.advance()
        return self.seen.messages

    def add(self, messages):
        self.newest = self.window.append(*messages)

    def decide(self, decision):
        self.decision = self.window.justify(decision, self.newest[-1:], actor="agent")

    def summarise(self, paragraph):
        """Asks to replace every past step, and if that is refused, all but the protected ones."""
        view = self.seen
        calls = [n for n, message in zip(view.numbers, view.messages, strict=True) if n and "tool_calls" in message]

        def ask(steps):
            proposal = Proposal(policy_hash=view.policy_hash, turn=view.turn, summarise=steps, summary=paragraph)
            return self.window.propose(proposal, actor="agent")

        verdict = ask(calls + self.summaries)
        if not verdict.accepted:
            verdict = ask([n for n in calls + self.summaries if n not in verdict.protected])
        self.summaries = [verdict.summary] if verdict.accepted else self.summaries


def main():
    print(f"On a plain list, retry.yaml is read at steps {agent(PlainList())}.")
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "audit.db") as ledger:
        memory = Guarded(ledger.window("uploads", Policy(budget=4000)))
        print(f"Under guard, it is read at steps {agent(memory)}.\n")
        print(memory.window.explain(memory.decision))
        print(f"\nThe ledger is {ledger.verify().verdict}.")


if __name__ == "__main__":
    main()
