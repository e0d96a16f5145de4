"""RFC 6962 Merkle trees: roots, and proofs of inclusion and consistency."""

import hashlib
from collections.abc import Sequence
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


def root(leaves: Sequence[bytes]) -> bytes:
    return reduce(Frontier.extended, leaves, Frontier()).root


def _split(size: int) -> int:
    return 1 << (size - 1).bit_length() - 1


def prove_inclusion(leaves: Sequence[bytes], index: int) -> list[bytes]:
    if len(leaves) == 1:
        return []
    k = _split(len(leaves))
    if index < k:
        return [*prove_inclusion(leaves[:k], index), root(leaves[k:])]
    return [*prove_inclusion(leaves[k:], index - k), root(leaves[:k])]


def prove_consistency(leaves: Sequence[bytes], old_size: int, whole: bool = True) -> list[bytes]:
    if old_size == len(leaves):
        return [] if whole else [root(leaves)]
    k = _split(len(leaves))
    if old_size <= k:
        return [*prove_consistency(leaves[:k], old_size, whole), root(leaves[k:])]
    return [*prove_consistency(leaves[k:], old_size - k, False), root(leaves[:k])]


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
