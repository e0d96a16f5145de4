"""Builds a bundle from any commits, honest or not. All that it writes is hashed, signed and logged as it should be."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from provenance_es.record.chain import Row, genesis, link
from provenance_es.record.log import Leaf, following, salted_id
from provenance_es.record.merkle import Tree, leaf_hash
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import Signer, b64
from provenance_es.record.streams import EVENTS, LEDGER
from provenance_es.verifier.bundle import event_line, evidence_line, log_line
from tests.support.evidence import signed

WINDOW = "case"
STREAM = EVENTS + WINDOW
MOMENT = 1_800_000_000


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


@dataclass(frozen=True)
class Commit:
    """`events` are pairs of a name and a JSON object."""

    stream: str
    events: list
    signer: Signer
    stamp: dict = field(default_factory=lambda: {"at": MOMENT * 10**6})


@dataclass(frozen=True)
class History:
    """A ledger with one window. Each commit adds a leaf to its log, and `signer` signs its checkpoints and bundles."""

    commits: list
    evidence: dict
    signer: Signer

    @property
    def origin(self):
        return self.commits[0].events[0][1]["origin"]

    def having(self, commits, **others):
        return replace(self, commits=commits, **others)

    def find(self, name, wanted=lambda event: True):
        """The first such event, with the place of its commit and its place there."""
        for at, commit in enumerate(self.commits):
            for place, (each, event) in enumerate(commit.events):
                if each == name and wanted(event):
                    return event, at, place
        raise LookupError(f"the conversation gave no such {name}")

    def forged(self, name, change, wanted=lambda event: True):
        """Ends with the commit of the first such event, which `change` alters in place."""
        event, at, place = self.find(name, wanted)
        change(event := json.loads(compact(event)))
        events = [*self.commits[at].events]
        events[place] = name, event
        return self.having([*self.commits[:at], replace(self.commits[at], events=events)])

    def then(self, name, event, stream=STREAM, signer=None, **stamp):
        commit = Commit(stream, [(name, event)], signer or self.signer)
        return self.having([*self.commits, replace(commit, stamp=commit.stamp | stamp)])

    def sealed(self):
        """Each chain's rows, and the log as pairs of a stream and a leaf."""
        rows, heads, salts, log = {}, {}, {}, []
        for commit in self.commits:
            stream, key = commit.stream, commit.signer.key
            chain = rows.setdefault(stream, [])
            head = heads.get(stream) or genesis("" if stream == LEDGER else self.origin, stream)
            for place, (name, event) in enumerate(commit.events, 1):
                version, data = len(chain) + 1, compact(event)
                if place == len(commit.events):
                    data += b"\n" + compact(commit.stamp)
                    signature = commit.signer.sign(b"provenance-es commit\n" + link(head, version, name, data))
                    data += f"\ned25519 {key.id} {b64(signature)}".encode()
                chain.append(Row(version, name, data))
                head = heads[stream] = link(head, version, name, data)
            salt = salts.setdefault(stream, commit.events[0][1].get("salt"))
            log.append((stream, Leaf(salted_id(salt, stream), len(chain), head)))
        return rows, log

    def checkpoint(self, size=None):
        tree, size = _tree(self.sealed()[1]), size or len(self.commits)
        return str(Checkpoint.sign(self.origin, size, tree.root(0, size), [self.signer], following(None)))

    def files(self, content="none", since=None, upto=None, start=0):
        """A bundle for a reader with the checkpoint of size `since`, with the chains as of `upto` commits.

        Its run of the log begins at `start`.
        """
        rows, log = self.sealed()
        tree, size, chains = _tree(log), len(log), []
        retirements = [event["size"] for c in self.commits for name, event in c.events if name == "keys-retired.1"]
        files = {"checkpoint.txt": self.checkpoint().encode(), "log.tsv": _run(log, tree, start)}
        for stream in rows:
            window, folder = (None, "ledger") if stream == LEDGER else (WINDOW, "windows/1")
            own = [(index, leaf) for index, (each, leaf) in enumerate(log[:upto]) if each == stream]
            last = {max(before) for n in (size, since or 0, *retirements) if (before := [e for e in own if e[0] < n])}
            leaves = [
                {**_place(leaf), "index": index, "proof": _hex(tree.prove_inclusion(index, size))}
                for index, leaf in sorted(last)
            ]
            chains.append({"window": window, "folder": folder, **_place(own[-1][1]), "leaves": leaves})
            files[f"{folder}/events.tsv"] = b"".join(map(event_line, rows[stream][: own[-1][1].version]))
        if content != "none":
            files["windows/1/evidence.tsv"] = b"".join(evidence_line(*each) for each in sorted(self.evidence.items()))
        manifest = {
            "format": "provenance-es-bundle.1",
            "origin": self.origin,
            "created": "2027-01-15T08:00:00+00:00",
            "content": content,
            "chains": chains,
            "extends": [{"size": since, "proof": _hex(tree.prove_consistency(since, size))}] if since else [],
            "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        return signed(files, compact(manifest), self.signer)


def history_of(ledger, signer):
    """What a real ledger holds. The ledger's own commits come first."""
    store, commits = ledger._windows.store, []
    for stream in (LEDGER, STREAM):
        for commit in store.read(stream, 0, store.genesis(stream)):
            events = [(row.name, json.loads(row.data.partition(b"\n")[0])) for row in commit.rows]
            commits.append(Commit(stream, events, signer, json.loads(commit.rows[-1].data.split(b"\n")[1])))
    return History(commits, store.evidence(WINDOW, 0, 10**6), signer)


def _tree(log):
    return Tree([leaf_hash(bytes(leaf)) for _, leaf in log])


def _run(log, tree, start):
    sizes = (1 << bit for bit in reversed(range(start.bit_length())) if start >> bit & 1)
    peaks = " ".join(tree.root(*span).hex() for span in pairwise(accumulate(sizes, initial=0)))
    leaves = (log_line(index, b"leaf", bytes(log[index][1])) for index in range(start, len(log)))
    return log_line(start, b"peaks", peaks.encode()) + b"".join(leaves)


def _place(leaf):
    return {"version": leaf.version, "head": leaf.head.hex()}


def _hex(proof):
    return [node.hex() for node in proof]
