"""Checkpoints, the proofs of RFC 6962, and a bundle's run of the log."""

import re

from tests.independent.findings import Fault, reading, require
from tests.independent.keys import Note, raw, sha


class Checkpoint(Note):
    def __init__(self, data, what):
        super().__init__(data, what)
        with reading(Fault.NOTE, what):
            self.origin, size, root, *_ = self.text.split("\n")
            self.size, self.root = number(size), raw(root)


def number(text):
    if not re.fullmatch("0|[1-9][0-9]*", text):
        raise ValueError("not a decimal number")
    return int(text)


def lines(data):
    """The lines of a `.tsv` member, each in three fields."""
    *whole, rest = data.split(b"\n")
    if rest:
        raise ValueError("a line with no line feed")
    return [line.split(b"\t", 2) for line in whole]


def node(left, right):
    return sha(b"\1", left, right)


def half_of(size):
    return 1 << (size - 1).bit_length() - 1


def root_from(leaf, index, size, proof):
    """The root that an inclusion proof leads to."""
    if size == 1:
        require(not proof and index == 0, Fault.LOG, "a proof of the wrong length")
        return sha(b"\0", leaf)
    half, sibling = half_of(size), bytes.fromhex(proof[-1])
    if index < half:
        return node(root_from(leaf, index, half, proof[:-1]), sibling)
    return node(sibling, root_from(leaf, index - half, size - half, proof[:-1]))


def roots_from(old, size, proof, known):
    """The old and the new root that a consistency proof leads to. It leaves out the `known` old root."""
    if old == size:
        (root,) = [known, *proof] if known else map(bytes.fromhex, proof)
        return root, root
    half, sibling = half_of(size), bytes.fromhex(proof[-1])
    if old <= half:
        before, after = roots_from(old, half, proof[:-1], known)
        return before, node(after, sibling)
    before, after = roots_from(old - half, size - half, proof[:-1], None)
    return node(sibling, before), node(sibling, after)


def check_extends(checkpoint, held, extends):
    require(held.origin == checkpoint.origin, Fault.LOG, "a held checkpoint is of another origin")
    proofs = {entry["size"]: entry["proof"] for entry in extends if entry["size"] < checkpoint.size}
    proof = [] if held.size == checkpoint.size else proofs.get(held.size)
    require(proof is not None, Fault.UNCOVERED, "there is no proof from a held checkpoint")
    with reading(Fault.LOG, "a consistency proof"):
        roots = roots_from(held.size, checkpoint.size, proof, held.root)
    require(roots == (held.root, checkpoint.root), Fault.LOG, "the log does not extend a held checkpoint")


class Run:
    """`log.tsv`: the leaves from `start` to just before `end`."""

    def __init__(self, data):
        with reading(Fault.LOG, "log.tsv"):
            (start, word, peaks), *rows = (map(bytes.decode, line) for line in lines(data))
            self.start, self.peaks = number(start), [bytes.fromhex(peak) for peak in peaks.split()]
            require(word == "peaks" and len(self.peaks) == self.start.bit_count(), Fault.LOG, "log.tsv has wrong peaks")
            self.end, self.leaves = self.start + len(rows), []
            for expected, (index, word, leaf) in enumerate(rows, self.start):
                require((number(index), word) == (expected, "leaf"), Fault.LOG, "log.tsv has a gap")
                chain, version, head = leaf.split(" ")
                self.leaves.append((expected, chain, number(version), head))

    def leaves_in(self, held):
        """Its leaves in a checkpoint that it reaches, once they are shown to give that root."""
        peaks, leaves = list(self.peaks), self.leaves[: held.size - self.start]
        for index, chain, version, head in leaves:
            peaks.append(sha(b"\0", f"{chain} {version} {head}"))
            while index & 1:
                peaks[-2:], index = [node(*peaks[-2:])], index >> 1
        while len(peaks) > 1:
            peaks[-2:] = [node(*peaks[-2:])]
        require(peaks == [held.root], Fault.LOG, "log.tsv gives another root than a held checkpoint")
        return leaves
