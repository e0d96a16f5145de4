"""The conformance bundles have short logs, so proofs of other shapes are tried against RFC 6962's definitions."""

from tests.independent.keys import sha
from tests.independent.log import roots_from


def split(leaves):
    half = max(2**power for power in range(8) if 2**power < len(leaves))
    return leaves[:half], leaves[half:]


def root(leaves):
    return sha(b"\0", leaves[0]) if len(leaves) == 1 else sha(b"\1", *map(root, split(leaves)))


def subproof(old, leaves, whole):
    if old == len(leaves):
        return [] if whole else [root(leaves).hex()]
    left, right = split(leaves)
    if old <= len(left):
        return [*subproof(old, left, whole), root(right).hex()]
    return [*subproof(old - len(left), right, False), root(left).hex()]


def test_a_consistency_proof_of_any_shape_leads_to_both_roots_and_a_changed_one_does_not():
    for size in range(2, 19):
        leaves = list(range(size))
        for old in range(1, size):
            proof, roots = subproof(old, leaves, True), (root(leaves[:old]), root(leaves))
            assert roots_from(old, size, proof, roots[0]) == roots
            for at in range(len(proof)):
                assert roots_from(old, size, [*proof[:at], "00" * 32, *proof[at + 1 :]], roots[0]) != roots
