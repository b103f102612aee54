"""Formats tables, sections, counts and timestamps as plain text."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MODE_DESCRIPTIONS = {
    "local": "Local mode: an approval names a user, and is not signed. "
    "It prevents mistakes, but is not a security boundary.",
    "signed": "Signed mode: each approval and rollback requires a reviewer's SSH signature.",
}
# Escape codes and direction marks could hide or reorder what a reviewer reads.
_INVISIBLE_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\ufffe\uffff\U000e0000-\U000e007f]"
)


def escape_invisible_characters(text: str) -> str:
    return _INVISIBLE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[" ".join(str("" if cell is None else cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def format_section_lines(text: str, heading: str) -> list[str]:
    """Return `heading` and the indented lines of `text`, or no lines if `text` is empty."""
    return [heading, *(f"  {line}" for line in text.split("\n"))] if text else []


def format_sections(bodies_by_title: Mapping[str, str]) -> list[str]:
    """Return each non-empty section as its title and indented body."""
    return ["\n".join(format_section_lines(body, title)) for title, body in bodies_by_title.items() if body]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {label}" for label, count in counts.items() if count]


def format_skipped_lines(reasons: Sequence[str]) -> list[str]:
    overflow_lines = [f"and {len(reasons) - 20:,} more, which --json lists"] if len(reasons) > 20 else []
    return format_section_lines("\n".join([*reasons[:20], *overflow_lines]), "Skipped:")


def format_truncated_values(values: Mapping[str, Any], width: int = 60) -> str:
    return _truncate_text(_format_values(values), width)


def format_differences(
    before: Mapping[str, Any], after: Mapping[str, Any], expected: Mapping[str, Any], width: int = 60
) -> list[str]:
    """Return an excerpt of each, from where `before` and `after` differ, and from where `expected` and `after` do."""
    before_text, after_text, expected_text = map(_format_values, (before, after, expected))
    pairs = [(before_text, after_text), (after_text, before_text), (expected_text, after_text)]
    return [_excerpt_difference(text, other, width) for text, other in pairs]


def _excerpt_difference(text: str, other: str, width: int) -> str:
    shared_length = len(os.path.commonprefix([text, other]))  # noqa: RUF071
    if text == other or shared_length <= width // 2 or max(len(text), len(other)) <= width:
        return _truncate_text(text, width)
    return _truncate_text(f"...{text[shared_length - width // 3 :]}", width)


def _format_values(values: Mapping[str, Any]) -> str:
    return json.dumps(next(iter(values.values())) if len(values) == 1 else values, ensure_ascii=False)


def _truncate_text(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def format_usage(calls: int, tokens: int | None, cost_usd: float | None) -> str:
    if not calls:
        return "No new model calls."
    counts = format_count(calls, "model call") + ("" if tokens is None else f", {tokens:,} tokens")
    return f"{counts}, {'cost unknown' if cost_usd is None else f'${cost_usd:.4f}'}."


def format_gain(mean: float, interval: tuple[float, float], alpha: float = 0.05) -> str:
    points, low, high = (f"{100 * fraction:+.1f}" for fraction in (mean, *interval))
    return f"Gain {points} points: above {low} with {100 * (1 - alpha):.4g}% confidence, below {high} with 95%."


def format_display_time(timestamp: str | None) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC" if timestamp else ""
