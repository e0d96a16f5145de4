"""Checks a bundle by docs/format.md alone: `verifier.py BUNDLE KEY`. It prints each window's last version."""

import hashlib
import json
import sys
import zipfile
from base64 import b64decode, b64encode

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def sha(*parts):
    return hashlib.sha256(b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)).digest()


def require(holds, what):
    if not holds:
        sys.exit(f"not verified: {what}")


def check_signature(key, key_id, signature, data):
    name, _, public = key.split("+", 2)
    require(key_id == sha(name, "\n", b64decode(public))[:4], "another key signed")
    Ed25519PublicKey.from_public_bytes(b64decode(public)[1:]).verify(signature, data)


def opened(note, key):
    text, _, line = note.rpartition(b"\n\n")
    signature = b64decode(line.split()[2])
    check_signature(key, signature[:4], signature[4:], text + b"\n")
    return text.decode().split("\n")


def lines(data):
    return [line.split(b"\t", 2) for line in data.split(b"\n")[:-1]]


def walk(data, origin, stream):
    """Gives each event's name and value, the head after it, and any key id, signature and signed bytes."""
    head = sha("provenance-es chain\n", origin, "\n", stream)
    for expected, (version, name, row) in enumerate(lines(data), 1):
        require(int(version) == expected, "a gap in the versions")
        parts, before, seal = row.split(b"\t"), (head, version, "\n", name, "\n"), None
        if len(parts) > 1:
            algorithm, key_id, signature = parts[2].split(b" ")
            require(algorithm == b"ed25519", "an unknown algorithm")
            signed = b"provenance-es commit\n" + sha(*before, parts[0], "\n", parts[1])
            seal = bytes.fromhex(key_id.decode()), b64decode(signature), signed
        head = sha(*before, b"\n".join(parts))
        yield name.decode(), json.loads(parts[0]), head.hex(), seal


def root_from(node, index, size, proof):
    if size == 1:
        require(not proof and index == 0, "a proof of the wrong length")
        return node
    half, sibling = 1 << (size - 1).bit_length() - 1, bytes.fromhex(proof[-1])
    if index < half:
        return sha(b"\1", root_from(node, index, half, proof[:-1]), sibling)
    return sha(b"\1", sibling, root_from(node, index - half, size - half, proof[:-1]))


def commitments(value):
    if isinstance(value, dict) and "commitment" in value:
        yield value["n"], value["commitment"]
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from commitments(child)


def main(path, trusted):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["manifest.json"])
    folders = {chain["window"]: chain["folder"] for chain in manifest["chains"]}
    # Step 2.
    keys, signers, retired, current = {}, set(), {}, None
    for name, event, _, seal in walk(files[f"{folders[None]}/events.tsv"], "", "ledger"):
        if current is None:
            origin, current = event["origin"], event["key"]
        check_signature(current, *seal)
        signers.add(current)
        keys[seal[0]] = current
        if name == "keys-rotated.1":
            current = event["key"]
        elif name == "keys-retired.1":
            retired = dict.fromkeys(signers - {current, trusted}, event["size"]) | retired
    require(trusted in signers, "the trusted key did not sign the ledger's chain")
    # Step 3.
    stated = opened(files.pop("manifest.sig"), current)
    require(stated == ["provenance-es bundle", f"sha256 {sha(files.pop('manifest.json')).hex()}"], "the manifest")
    require({name: sha(data).hex() for name, data in files.items()} == manifest["files"], "the members")
    checkpoint = opened(files["checkpoint.txt"], current)
    require(checkpoint[0] == origin, "the checkpoint's origin")
    for chain in manifest["chains"]:
        window, folder = chain["window"], chain["folder"]
        stream = "ledger" if window is None else f"w/{window}"
        rows = list(walk(files[f"{folder}/events.tsv"], "" if window is None else origin, stream))
        # Steps 4 and 5.
        for leaf in chain["leaves"]:
            node = sha(b"\0", sha(rows[0][1]["salt"], "\n", stream).hex()[:32], " ", leaf["version"], " ", leaf["head"])
            root = root_from(node, leaf["index"], int(checkpoint[1]), leaf["proof"])
            require(root == b64decode(checkpoint[2]) and rows[leaf["version"] - 1][2] == leaf["head"], "a leaf")
        require((len(rows), rows[-1][2]) == (chain["version"], chain["head"]) and rows[-1][3], "the chain's end")
        # Step 6, with every signature.
        for version, (_, _, _, seal) in enumerate(rows, 1):
            if seal and window is not None:
                check_signature(key := keys[seal[0]], *seal)
                covered = (leaf["version"] for leaf in chain["leaves"] if leaf["index"] < retired[key])
                require(key not in retired or version <= max(covered, default=0), "a retired key signed")
        # Step 7, as far as the commitments.
        committed = dict(commitments([event for _, event, _, _ in rows]))
        for number, salt, text in lines(files.get(f"{folder}/evidence.tsv", b"")):
            require(b64encode(sha(b64decode(salt), text)).decode() == committed[int(number)], "a commitment")
        if window is not None:
            print(window, len(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
