"""Summarizes a run's rows by category, field and tag, and estimates the interval of a mean."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from promptward.experiments.runs.records import Confusion, ErrorAnalysis, GroupScore, LabelScores, RunRow

_MAX_GROUPS = 200
_Z_95 = 1.96
# Pseudo-observations keep the interval's coverage near 95% for few examples and extreme means (Agresti and Coull).
SCORE_PRIOR = (0, 0, 1, 1)
DIFFERENCE_PRIOR = (-1, 1)


def analyze_rows(rows: Sequence[RunRow]) -> ErrorAnalysis:
    cells = Counter((row.label, row.predicted) for row in rows if row.label is not None and row.predicted is not None)
    supports = Counter[str]()
    predictions = Counter[str]()
    for (label, predicted), count in cells.items():
        supports[label] += count
        predictions[predicted] += count
    per_label = {
        label: LabelScores(
            precision=cells[label, label] / predictions[label] if predictions[label] else None,
            recall=cells[label, label] / support,
            support=support,
        )
        for label, support in sorted(supports.items())
    }
    confusions = sorted((-count, *cell) for cell, count in cells.items() if cell[0] != cell[1])
    scores = [(row, row.score) for row in rows if row.score is not None]
    return ErrorAnalysis(
        failures=sum(score < 1 for _, score in scores),
        per_label=per_label,
        confusions=tuple(
            Confusion(label=label, predicted=predicted, count=-count) for count, label, predicted in confusions
        ),
        per_field=_average_groups(item for row in rows for item in (row.field_scores or {}).items()),
        per_tag=_average_groups(
            (f"{name}={value}", score) for row, score in scores for name, value in (row.tags or {}).items()
        ),
    )


class ConfusionMatrix(NamedTuple):
    rows: list[str]  # the expected categories
    columns: list[str]  # the predicted ones
    counts: dict[tuple[str, str], int]


def build_confusion_matrix(analysis: ErrorAnalysis, max_labels: int) -> ConfusionMatrix:
    """Return the matrix. If there are more than `max_labels` categories, it has those of the largest confusions."""
    names = [name for cell in analysis.confusions for name in (cell.label, cell.predicted)]
    shown = set(list(dict.fromkeys([*names, *analysis.per_label]))[:max_labels])
    rows = [label for label in analysis.per_label if label in shown]
    counts = {
        (label, label): round((scores.recall or 0) * scores.support) for label, scores in analysis.per_label.items()
    }
    counts |= {(cell.label, cell.predicted): cell.count for cell in analysis.confusions}
    return ConfusionMatrix(rows, [*rows, *sorted(shown - set(rows))], counts)


def _average_groups(scores: Iterable[tuple[str, float]]) -> dict[str, GroupScore]:
    """Return the means of the largest groups, by name."""
    groups: dict[str, list[float]] = defaultdict(list)
    for name, score in scores:
        groups[name].append(score)
    largest = sorted(groups, key=lambda name: -len(groups[name]))[:_MAX_GROUPS]
    return {name: GroupScore(mean=fmean(groups[name]), examples=len(groups[name])) for name in sorted(largest)}


def estimate_interval(groups: Iterable[tuple[float, int]], prior: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval of a mean over examples, from each independent group's (sum, size).

    The interval stays within the range of `prior`.
    """
    groups = list(groups)
    mean_size = fmean(size for _, size in groups)
    weighted = [*groups, *((value * mean_size, mean_size) for value in prior)]
    total_size = sum(size for _, size in weighted)
    center = sum(total for total, _ in weighted) / total_size
    half_width = _Z_95 * math.hypot(*(total - center * size for total, size in weighted)) / total_size
    return max(min(prior), center - half_width), min(max(prior), center + half_width)
