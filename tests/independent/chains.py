"""A chain's rows, heads and signatures: steps 2, 5 and 6 of docs/format.md."""

import json
from typing import NamedTuple

from tests.independent.events import LEDGER, parse
from tests.independent.findings import Fault, reading, require
from tests.independent.keys import name_and_id, raw, sha, signs
from tests.independent.log import lines


class Row(NamedTuple):
    version: int
    name: str
    event: bytes
    head: str
    stamp: bytes | None = None  # this and the rest are on a commit's last row
    algorithm: str | None = None
    key_id: str | None = None
    signature: bytes | None = None
    signed: bytes | None = None

    def is_signed_by(self, key):
        return self.algorithm == "ed25519" and signs(key, self.signature, self.signed)


class Chain:
    def __init__(self, entry, data, origin):
        self.entry, self.window, self.rows = entry, entry["window"], []
        self.stream = "ledger" if self.window is None else f"w/{self.window}"
        self.leaves = {(leaf["index"], leaf["version"], leaf["head"]) for leaf in entry["leaves"]}
        fault = Fault.LEDGER if self.window is None else Fault.GAP
        head = sha("provenance-es chain\n", origin, "\n", self.stream)
        with reading(fault, self.stream):
            for version, (stated, name, row) in enumerate(lines(data), 1):
                require(stated.decode() == str(version), fault, f"{self.stream} has a gap in its versions")
                (event, *rest), before, seal = row.split(b"\t"), (head, version, "\n", name, "\n"), ()
                if rest:
                    stamp, line = rest
                    algorithm, key_id, signature = line.decode().split(" ")
                    signed = b"provenance-es commit\n" + sha(*before, event, "\n", stamp)
                    seal = stamp, algorithm, key_id, raw(signature), signed
                head = sha(*before, row.replace(b"\t", b"\n"))
                self.rows.append(Row(version, name.decode(), event, head.hex(), *seal))
        require(self.rows, Fault.NO_LEDGER if self.window is None else Fault.LOG, f"{self.stream} has no rows")
        require(self.rows[-1].stamp, fault, f"the last row of {self.stream} ends no commit")
        with reading(Fault.NOTE, f"the first event of {self.stream}"):
            self.id = sha(json.loads(self.rows[0].event)["salt"], "\n", self.stream).hex()[:32]

    def last_leaf(self, size):
        """The index and version of its last leaf among the log's first `size`."""
        return max(((index, version) for index, version, _ in self.leaves if index < size), default=(-1, 0))

    def check_heads(self, report):
        stated = [("a leaf", version, head) for _, version, head in sorted(self.leaves)]
        for what, version, head in [*stated, ("the manifest", self.entry["version"], self.entry["head"])]:
            with report.check():
                require(version <= len(self.rows), Fault.SHORT, f"{self.stream} ends before the version of {what}")
                require(self.rows[version - 1].head == head, Fault.HEAD, f"{self.stream} has another head than {what}")
        report.expect(len(self.rows) <= self.entry["version"], Fault.LONG, f"{self.stream} goes on past the manifest")

    def check_signatures(self, trust):
        last = {row.key_id: row for row in self.rows if row.stamp}
        keys = {row: trust.by_id(key_id) for key_id, row in last.items()}
        for row, key in keys.items():
            holds = key is None or row.is_signed_by(key)
            require(holds, Fault.SIGNATURE, f"the signature at {self.stream} {row.version} does not hold")
        for row, key in keys.items():
            require(key, Fault.UNTRUSTED, f"no trusted key signed {self.stream} {row.version}")
            in_time = trust.until[key] is None or row.version <= self.last_leaf(trust.until[key])[1]
            require(in_time, Fault.UNTRUSTED, f"a retired key signed {self.stream} {row.version}")

    def commits(self):
        commit = []
        for row in self.rows:
            commit.append(row)
            if row.stamp:
                yield commit
                commit = []


class Ledger:
    """What the ledger's own chain says, up to any event of a later release."""

    def __init__(self, chain, trust, report):
        self.origin, self.roll_outs = None, {}
        self.keys, signers = {}, set()  # the current key is the last
        with reading(Fault.LEDGER, "the ledger's own chain"):
            for row in chain.rows:
                require(row.stamp, Fault.LEDGER, "a commit of the ledger's own chain has several events")
                if row.version == 1:
                    first = json.loads(row.event)
                    require("origin" in first and "key" in first, Fault.LATER, "the ledger's first event is unknown")
                    self.origin, self.keys = first["origin"], {first["key"]: None}
                current = list(self.keys)[-1]
                holds = row.key_id == name_and_id(current)[1] and row.is_signed_by(current)
                require(holds, Fault.LEDGER, f"the current key did not sign ledger {row.version}")
                signers.add(current)
                event = None
                with report.check():
                    event = parse(LEDGER, row)
                if event is None:
                    break
                self.fold(row, event, current)
        if not signers.isdisjoint(trust.until):
            trust.until = self.keys | trust.until

    def fold(self, row, event, current):
        placed = (row.name == "ledger-created.1") == (row.version == 1)
        require(placed, Fault.LEDGER, f"ledger {row.version} is out of place")
        if row.name == "keys-rotated.1" and event.key != current:
            require(event.key not in self.keys, Fault.LEDGER, "an earlier key is made current again")
            self.keys[event.key] = None
        elif row.name == "keys-retired.1":
            self.keys |= {key: event.size for key, until in self.keys.items() if until is None and key != current}
        elif row.name == "rolled-out.1":
            self.roll_outs[row.version] = event
