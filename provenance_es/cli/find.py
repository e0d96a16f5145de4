"""`find`: lists the windows that match some selectors."""

from provenance_es.audit.catalogue.selection import Selection
from provenance_es.cli.common import KeysOption, LedgerArgument, Result, command
from provenance_es.cli.selectors import described, listing, search, selecting
from provenance_es.ledger import Ledger


@command()
@selecting("--policy", "--pinned")
def find(ledger: LedgerArgument, selection: Selection | None, keys: KeysOption = None) -> Result:
    """List the windows of a customer, a period or a policy, or those with a loss or a hold."""
    with Ledger(ledger, keys, read_only=True) as store:
        entries, unreadable = search(store, selection)
    lines = [listing(entries) if entries else "No window matches."]
    lines += (f"Window {window!r} cannot be read, and may match too: {error}" for window, error in unreadable.items())
    doubts = {"unreadable": list(unreadable)} if unreadable else {}
    return Result({"windows": list(map(described, entries)), **doubts}, "\n".join(lines), int(bool(unreadable)))
