"""Words what an observed pruner lost, for the end of `ingest --observe`."""

import textwrap
from collections.abc import Sequence

from provenance_es.audit.compactions import Compaction, Lost
from provenance_es.cli.common import counted, some

_MOST_COMPACTIONS, _MOST_MESSAGES, _WIDTH, _LINES = 10, 12, 100, 3


def described(found: Sequence[Compaction]) -> list[str]:
    """A paragraph for each compaction. Where there are many, those that lost instructions come first in line."""
    telling = [each for each in found if each.lost or each.pins or len(found) <= _MOST_COMPACTIONS]
    gravest = sorted(telling, key=lambda each: all(lost.kind != "instruction" for lost in each.lost))
    listed = sorted(gravest[:_MOST_COMPACTIONS], key=lambda each: each.turn)
    parts = list(map(_paragraph, listed))
    if rest := len(found) - len(listed):
        lost = sum(len(each.lost) for each in gravest[_MOST_COMPACTIONS:])
        parts.append(f"{counted(rest, 'other compaction')} lost {lost:,} of the user's messages: --json lists all.")
    return parts


def _paragraph(each: Compaction) -> str:
    lines = [
        f"The compaction before turn {each.turn} {'replaced' if each.summarised else 'dropped'} "
        f"{counted(each.left_out, 'message')}: {each.tokens_before:,} tokens became {each.tokens_after:,}."
    ]
    gone = [lost for lost in each.lost if lost.missing]
    quoted = each.quoted + len(each.lost) - len(gone)
    if quoted:
        lines.append(f"  Its summary quotes {quoted:,} of the user's messages, word for word or nearly.")
    if gone:
        lines.append(f"  The model no longer saw these words of the user's, from {counted(len(gone), 'message')}:")
        lines += (_line(lost) for lost in gone[:_MOST_MESSAGES])
        lines += [f"    and {len(gone) - _MOST_MESSAGES:,} more: --json lists all."] * (len(gone) > _MOST_MESSAGES)
    else:
        lines.append("  None of the user's words went missing.")
    if each.pins:
        pins = ["the system prompt" if number < 0 else f"message {number}" for number in each.pins]
        lines.append(f"  It dropped standing instructions: {some(pins)}.")
    if each.failures:
        lines.append(
            f"  It dropped {counted(len(each.failures), 'unresolved failure')}: message {some(each.failures)}."
        )
    return "\n".join(lines)


def _line(lost: Lost) -> str:
    label = f"    {lost.message:>4}  {lost.kind.replace('acknowledgement', 'remark'):<11}  "
    text = " ".join(lost.missing[: 2 * _WIDTH * _LINES].split())
    return textwrap.fill(
        f'"{text}"',
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        max_lines=_LINES,
        placeholder=' ..."',
    )
