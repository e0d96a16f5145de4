"""RFC 6962 Merkle trees: roots, and proofs of inclusion and consistency."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + data).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


class Frontier(NamedTuple):
    """The roots of a tree's perfect subtrees, largest first: enough to extend it and to give its root."""

    size: int = 0
    peaks: tuple[bytes, ...] = ()

    def extended(self, leaf: bytes) -> "Frontier":
        peaks, size = [*self.peaks, leaf], self.size
        while size & 1:
            peaks[-2:] = [_node(*peaks[-2:])]
            size >>= 1
        return Frontier(self.size + 1, tuple(peaks))

    @property
    def root(self) -> bytes:
        if not self.peaks:
            return hashlib.sha256().digest()
        return reduce(lambda right, left: _node(left, right), reversed(self.peaks))


class Tree:
    """Holds every perfect subtree's root, so that a proof takes a few hashes."""

    def __init__(self, leaves: Iterable[bytes]) -> None:
        self._levels = [list(leaves)]
        while len(level := self._levels[-1]) > 1:
            self._levels.append(list(map(_node, level[::2], level[1::2])))

    def root(self, start: int, end: int) -> bytes:
        size = end - start
        if size == 0:
            return Frontier().root
        if size & size - 1 == 0:
            return self._levels[size.bit_length() - 1][start // size]
        middle = _split(start, end)
        return _node(self.root(start, middle), self.root(middle, end))

    def prove_inclusion(self, index: int, end: int, start: int = 0) -> list[bytes]:
        """Of a leaf in the tree of the first `end` leaves."""
        if end - start == 1:
            return []
        middle = _split(start, end)
        if index < middle:
            return [*self.prove_inclusion(index, middle, start), self.root(middle, end)]
        return [*self.prove_inclusion(index, end, middle), self.root(start, middle)]

    def prove_consistency(self, old_size: int, end: int, start: int = 0) -> list[bytes]:
        if old_size == end:
            return [self.root(start, end)] if start else []
        middle = _split(start, end)
        if old_size <= middle:
            return [*self.prove_consistency(old_size, middle, start), self.root(middle, end)]
        return [*self.prove_consistency(old_size, end, middle), self.root(start, middle)]


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _climb(index: int, last: int, start: bytes, proof: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """RFC 9162's walk up a proof: the root of the tree that ends at the start node, and of the whole tree."""
    old = new = start
    for sibling in proof:
        if last == 0 or len(sibling) != 32:
            return None
        if index & 1 or index == last:
            old, new = _node(sibling, old), _node(sibling, new)
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            new = _node(new, sibling)
        index, last = index >> 1, last >> 1
    return (old, new) if last == 0 else None


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree_root: bytes) -> bool:
    roots = _climb(index, size - 1, leaf, proof) if 0 <= index < size and len(leaf) == 32 else None
    return roots is not None and roots[1] == tree_root


def check_consistency(old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes) -> bool:
    """Every tree extends the empty one, so a proof from size 0 would show nothing, and is refused."""
    if not 0 < old_size < size:
        return 0 < old_size == size and not proof and old_root == new_root
    path = [old_root, *proof] if old_size & old_size - 1 == 0 else list(proof)
    index, last = old_size - 1, size - 1
    while index & 1:
        index, last = index >> 1, last >> 1
    return bool(proof) and _climb(index, last, path[0], path[1:]) == (old_root, new_root)
