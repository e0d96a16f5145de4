"""`keygen`: a new secret for a ledger, or a reader's copy of one."""

import json
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.cli.common import Result, command
from provenance_es.errors import InputError
from provenance_es.store.keys import SECRET_FILE, Keys
from provenance_es.store.whereabouts import saved_keys


@command()
def keygen(
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save it as a keys folder, unprinted.")] = None,
    read_only: Annotated[
        str | None, typer.Option(metavar="KEYS", help="Copy these keys, a folder or env:NAME, without the signing key.")
    ] = None,
) -> Result:
    """Make the secret keys for a new ledger, as PostgreSQL needs them, or a secret that can only read."""
    keys = Keys.generate() if read_only is None else saved_keys(read_only).read_only()
    if out is None:
        return Result(json.loads(keys.export()), keys.export())
    if (out / SECRET_FILE).exists() or keys.save(out).export() != keys.export():
        raise InputError(f"{out} holds keys already, and they were left as they are: give another folder")
    text = f"Saved the keys in {out}. " + (
        "Back that folder up: without it the ledger's text is gone."
        if keys.can_sign
        else "They read all of the ledger's text, and cannot write."
    )
    return Result({"keys": str(out), "key": keys.public and str(keys.public), "read_only": not keys.can_sign}, text)
