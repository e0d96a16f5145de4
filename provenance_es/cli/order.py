"""`order`: lists the prunes whose order mattered."""

from provenance_es.cli.common import KeysOption, LedgerArgument, Result, WindowArgument, command, counted, opened, table
from provenance_es.evidence.claims import name_of


@command()
def order(ledger: LedgerArgument, window: WindowArgument, keys: KeysOption = None) -> Result:
    """List the neighbouring prunes that would have left another view in the other order."""
    with opened(ledger, window, keys) as found:
        window, conflicts, prunes = found.id, found.non_commuting(), found.status().prunes
    data, rows = [], list[tuple[str, str, str]]()
    for conflict in conflicts:
        names = [name_of(key) for key in conflict.segments]
        left = {how: [[name_of(key), size] for key, size in residue] for how, residue in conflict.residues}
        data.append({"events": conflict[:2], "turns": conflict.turns, "segments": names, **left})
        rows.append(("{}, {}".format(*conflict), "{}, {}".format(*conflict.turns), ", ".join(map(str, names))))
    text = f"Window {window!r} has {counted(prunes, 'prune')}. The order matters for {counted(len(rows), 'pair')}."
    if rows:
        text += "\n\n" + table([("events", "turns", "segments whose fate depends on it"), *rows], "  ")
    return Result({"window": window, "prunes": prunes, "conflicts": data}, text)
