"""The parts of the server's pages that need computation: the interval chart, word diffs and commands."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from promptward.governance.environments import format_command
from promptward.governance.proposals.review import Review
from promptward.prompts.diff import compute_word_diff
from promptward.protocol.schema import format_value

__all__ = ["IntervalChart", "build_option_diffs", "build_word_diffs", "format_signed_rollback_command", "format_value"]

_TICK_STEPS = (1, 2, 5, 10, 20, 25, 50)  # percentage points between ticks
_MAX_TICKS = 6
_CONTEXT_LINES = 4


class IntervalChart(NamedTuple):
    """A score difference and its confidence interval, as fractions from -1 to 1."""

    mean: float
    low: float
    high: float

    @property
    def ticks(self) -> range:
        """The axis ticks in percentage points. Zero is always an interior tick."""
        minimum = min(100 * self.low, 100 * self.mean, -1)
        maximum = max(100 * self.high, 100 * self.mean, 1)
        step = next((size for size in _TICK_STEPS if (maximum - minimum) / size < _MAX_TICKS), _TICK_STEPS[-1])
        return range(math.floor(minimum / step) * step, math.ceil(maximum / step) * step + 1, step)

    def format_x(self, points: float) -> str:
        """Format the SVG x coordinate of `points`, as a percentage of the chart's width."""
        ticks = self.ticks
        return f"{6 + 88 * (points - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%"


def build_word_diffs(review: Review) -> dict[str, Iterator[tuple[str, str]]]:
    """Return the (kind, text) spans of each changed predictor. Long unchanged runs have the kind `folded`."""
    return {predictor: _fold_word_diff(old, new) for predictor, (old, new) in review.texts.items() if old != new}


def build_option_diffs(outputs: Mapping[str, Mapping[str, Any]]) -> dict[str, list[tuple[str, str]]]:
    """Return each option's (kind, text) spans, in which the words that the next option lacks have the kind `added`."""
    texts = [
        "\n".join(f"{f'{name}: ' * (len(values) > 1)}{format_value(value)}" for name, value in values.items())
        for values in outputs.values()
    ]
    return {
        option: [(kind, span) for kind, span in compute_word_diff(other, text) if kind != "removed"]
        for option, text, other in zip(outputs, texts, [*texts[1:], *texts[:1]], strict=True)
    }


def format_signed_rollback_command(prompt_id: str, environment: str) -> str:
    return format_command(f"rollback {prompt_id} --reason TEXT --key ~/.ssh/id_ed25519", environment)


def _fold_word_diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    for kind, text in compute_word_diff(old, new):
        lines = text.splitlines(keepends=True)
        if kind == "same" and len(lines) > 4 * _CONTEXT_LINES:
            yield kind, "".join(lines[:_CONTEXT_LINES])
            yield "folded", "".join(lines[_CONTEXT_LINES:-_CONTEXT_LINES])
            yield kind, "".join(lines[-_CONTEXT_LINES:])
        else:
            yield kind, text
