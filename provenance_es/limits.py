"""The largest inputs that are accepted."""

from provenance_es.errors import InputError

MESSAGE_BYTES = 64 * 2**20
NESTING = 100
# The largest budget that a policy takes. An observed pruner that was given none is held to this.
NO_BUDGET = 10**9
NAME_LENGTH = 200
TAGS = 100
# A checkpoint, a key file or the signature of a manifest, in characters.
NOTE_LENGTH = 100_000
# A bundle, zipped or unpacked, and its manifest or the index of its zip file.
BUNDLE_BYTES = 2 * 2**30
BUNDLE_INDEX_BYTES = 16 * 2**20


def check_name(what: str, name: str) -> str:
    """Window ids and actors are public, and are shown in terminals and reports."""
    if not isinstance(name, str) or not 0 < len(name) <= NAME_LENGTH:
        raise InputError(f"{what} must be text of 1 to {NAME_LENGTH} characters")
    if any(c < " " or "\x7f" <= c <= "\x9f" or "\ud800" <= c <= "\udfff" for c in name):
        raise InputError(f"{what} must not hold control characters or lone surrogates")
    return name
