"""Words what an observed pruner lost, for the end of `ingest --observe`."""

import textwrap
from collections.abc import Sequence

from provenance_es.audit.compactions import Compaction, Lost
from provenance_es.cli.common import counted, numbered, some

_MOST_COMPACTIONS, _MOST_MESSAGES, _MOST_RULES = 10, 12, 4
_WIDTH, _LINES, _LONG = 100, 4, 280


def described(found: Sequence[Compaction]) -> list[str]:
    """A paragraph for each compaction. Where there are many, those that lost rules are chosen first."""
    telling = [each for each in found if each.lost or each.erased or each.pins or len(found) <= _MOST_COMPACTIONS]
    gravest = sorted(telling, key=lambda each: all(lost.kind != "rule" for lost in each.lost))
    listed = sorted(gravest[:_MOST_COMPACTIONS], key=lambda each: each.turn)
    parts = list(map(_paragraph, listed))
    if rest := len(found) - len(listed):
        lost = sum(len(each.lost) + len(each.erased) for each in gravest[_MOST_COMPACTIONS:])
        parts.append(f"{counted(rest, 'other compaction')} lost {lost:,} of the user's messages: --json lists all.")
    return parts


def _paragraph(each: Compaction) -> str:
    when = f" ({each.time[:16].replace('T', ' ')} UTC)" if each.time else ""
    lines = [
        f"The compaction before turn {each.turn}{when} {'replaced' if each.summarised else 'dropped'} "
        f"{counted(each.left_out, 'message')}: {each.tokens_before:,} tokens became {each.tokens_after:,}."
    ]
    gone = [lost for lost in each.lost if lost.missing]
    nearly = sorted(lost.message for lost in each.lost if not lost.missing)
    if quoted := each.quoted + len(nearly):
        lines.append(f"  Its summary quotes {quoted:,} of the user's messages, word for word or nearly.")
    if nearly:
        lines.append(f"  `verify` accepts only exact quotes, so it counts {numbered(nearly)} as lost.")
    if gone:
        caveat = ", though the summary may paraphrase them" * each.summarised
        lines.append(f"  These words of the user's are gone{caveat}:")
        lines += (line for lost in gone[:_MOST_MESSAGES] for line in _lines(lost))
        lines += [f"    and {len(gone) - _MOST_MESSAGES:,} more: --json lists all."] * (len(gone) > _MOST_MESSAGES)
    if each.erased:
        lines.append(f"  It lost words of the user's that were erased since: {numbered(each.erased)}.")
    elif not gone:
        lines.append(f"  None of the user's {'other ' * bool(nearly)}words went missing.")
    if each.pins:
        pins = ["the system prompt" if number < 0 else f"message {number}" for number in each.pins]
        lines.append(f"  It dropped standing instructions: {some(pins)}.")
    if failures := each.failures:
        lines.append(f"  It dropped {counted(len(failures), 'unresolved failure')}: {numbered(failures)}.")
    return "\n".join(lines)


def _lines(lost: Lost) -> list[str]:
    """What is missing of a short message. Of a long one, its first few rules."""
    whole, rules = " ".join(lost.missing), lost.rules[:_MOST_RULES]
    is_long = len(whole) > _LONG
    label = f"    {lost.message:>4}  {lost.kind.replace('acknowledgement', 'remark'):<9}  "
    indent, lines = " " * len(label), list[str]()
    for text in rules if is_long and rules else [whole]:
        quoted, first = f'"{" ".join(text[: 2 * _LONG].split())}"', indent if lines else label
        lines += textwrap.wrap(
            quoted, _WIDTH, initial_indent=first, subsequent_indent=indent, max_lines=_LINES, placeholder=' ..."'
        )
    if is_long:
        lines.append(f"{indent}({counted(len(lost.missing), 'sentence')} of this message went missing in all)")
    return lines
