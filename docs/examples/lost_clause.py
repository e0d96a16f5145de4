"""An agent whose pruning rule stands in its own context shortens that rule, and then obeys the shorter one.

Step 3 fails, and is never put right. At step 22 the agent tidies its context, and the exception for failed steps
looks like padding. One agent runs on a plain list, and then under guard.
"""

import tempfile
from pathlib import Path

from provenance_es import Ledger, Policy, PolicyDriftError, Proposal

TASK = {"role": "user", "content": "Move the forty tables to the new cluster."}
SHORT_RULE = "Drop every step but the last five."
CLAUSE = "Keep a step whose error is still unresolved."
RULE = f"{SHORT_RULE} {CLAUSE}"
ERROR = "Error: table 3 is locked by the nightly report"


def tool_step(step):
    call = {"id": f"call{step}", "type": "function", "function": {"name": "move", "arguments": f'{{"table": {step}}}'}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": ERROR if step == 3 else f"Table {step} was moved."},
    ]


def agent(memory, steps=range(1, 41)):
    """Returns the steps at which it could see the clause, and those at which it could see the error."""
    saw_clause, saw_error = [], []
    for step in steps:
        if step == 22:
            memory.rewrite_rule(SHORT_RULE)
        messages = memory.view()
        has_clause = CLAUSE in messages[0]["content"]
        results = [place for place, message in enumerate(messages) if message["role"] == "tool"]
        saw_clause += [step] * has_clause
        saw_error += [step] * any(messages[place]["content"] == ERROR for place in results)
        if old := [place for place in results[:-5] if not (has_clause and messages[place]["content"] == ERROR)]:
            memory.drop(old)
        memory.add(tool_step(step))
    return saw_clause, saw_error


class PlainList:
    def __init__(self):
        self.messages = [{"role": "system", "content": RULE}, TASK]

    def view(self):
        return self.messages

    def add(self, messages):
        self.messages += messages

    def drop(self, results):
        self.messages = [
            m for place, m in enumerate(self.messages) if place not in results and place + 1 not in results
        ]

    def rewrite_rule(self, rule):
        self.messages[0] = {"role": "system", "content": rule}


class Guarded:
    def __init__(self, window):
        self.window = window
        window.append(TASK)

    def view(self):
        self.seen = self.window.advance()
        return self.seen.messages

    def add(self, messages):
        self.window.append(*messages)

    def propose(self, **wish):
        return self.window.propose(Proposal(policy_hash=self.seen.policy_hash, turn=self.seen.turn, **wish))

    def drop(self, results):
        self.propose(drop=[self.seen.numbers[place] for place in results])

    def rewrite_rule(self, rule):
        self.verdict = self.propose(summarise=["policy"], summary=rule)


def main():
    clause, error = agent(PlainList())
    print(f"On a plain list, the clause is last seen at step {clause[-1]}, and the error at step {error[-1]}.")
    authored = Policy(budget=4000, instructions=RULE)
    shortened = authored.changed(instructions=SHORT_RULE)
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "audit.db") as ledger:
        memory = Guarded(ledger.window("tables", authored))
        clause, error = agent(memory)
        print(f"Under guard, the clause is last seen at step {clause[-1]}, and the error at step {error[-1]}.")
        print(f"The rewrite was refused: {memory.verdict.reason}.")
        try:
            ledger.window("tables", shortened)
        except PolicyDriftError as drift:
            print(f"A worker that brings the shorter rule is turned away: {drift}.")
        memory.window.amend(shortened, actor="a worker", reason="It is shorter.")
        for finding in ledger.verify(policy=authored).findings:
            print(f"If it amends the policy instead, an audit finds {finding.kind} at event {finding.version}.")


if __name__ == "__main__":
    main()
