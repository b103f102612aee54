"""Plots that MLflow's built-in charts cannot draw."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from promptward.experiments.runs.analysis import build_confusion_matrix
from promptward.experiments.runs.records import ErrorAnalysis
from promptward.experiments.search.result import SearchResult


def build_search_figures(result: SearchResult) -> Iterator[tuple[str, Figure]]:
    candidates = result.candidates
    yield "family_tree.png", _plot_candidates(result, [candidate.calls for candidate in candidates], "Model calls")
    lengths: list[float] = [candidate.character_count for candidate in candidates]
    yield "quality_by_length.png", _plot_candidates(result, lengths, "Characters in the prompt")
    costs = [1000 * candidate.cost_per_example_usd for candidate in candidates if candidate.cost_per_example_usd]
    tokens = [candidate.tokens_per_example for candidate in candidates if candidate.tokens_per_example]
    if len(costs) == len(candidates):
        yield "quality_by_cost.png", _plot_candidates(result, costs, "USD per 1,000 examples")
    elif len(tokens) == len(candidates):
        yield "quality_by_cost.png", _plot_candidates(result, tokens, "Tokens per example")


def _plot_candidates(result: SearchResult, x_values: list[float], x_label: str) -> Figure:
    """Plot each candidate as a numbered point, with a line to its parent."""
    figure = Figure(figsize=(8, 4.5))
    axes = figure.subplots()
    points = [(x_value, candidate.panel_score) for x_value, candidate in zip(x_values, result.candidates, strict=True)]
    for index, (point, candidate) in enumerate(zip(points, result.candidates, strict=True)):
        if candidate.parent is not None:
            axes.plot(*zip(points[candidate.parent], point, strict=True), color="lightgray", zorder=1)
        axes.scatter(*point, color="tab:orange" if index == result.best else "tab:blue", zorder=2)
        axes.annotate(str(index or "seed"), point, xytext=(4, 4), textcoords="offset points")
    axes.set(xlabel=x_label, ylabel="Score on the panel")
    return figure


def plot_confusion_matrix(analysis: ErrorAnalysis) -> Figure:
    matrix = build_confusion_matrix(analysis, max_labels=30)
    size = 3 + 0.3 * len(matrix.columns)
    figure = Figure(figsize=(size, size), layout="constrained")
    axes = figure.subplots()
    counts = [[matrix.counts.get((label, predicted), 0) for predicted in matrix.columns] for label in matrix.rows]
    axes.imshow(counts, cmap="Blues", vmin=0, vmax=2 * max(map(max, counts)))
    for row, row_counts in enumerate(counts):
        for column, count in enumerate(row_counts):
            axes.text(column, row, str(count or ""), ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(matrix.columns)), matrix.columns, rotation=90, parse_math=False)
    axes.set_yticks(range(len(matrix.rows)), matrix.rows, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Expected")
    return figure
