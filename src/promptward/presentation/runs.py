"""Formats runs, their error analysis and their comparison."""

from collections.abc import Iterator, Sequence

from promptward.experiments.runs.analysis import build_confusion_matrix as build_confusion_matrix
from promptward.experiments.runs.records import ErrorAnalysis, GroupScore, Run, RunRow
from promptward.presentation.text import (
    format_count,
    format_differences,
    format_display_time,
    format_sections,
    format_table,
    format_truncated_values,
)
from promptward.services.experiments.estimates import CostEstimate
from promptward.services.experiments.runs import ChangedRow, RunComparison

_MAX_LINES = 10
_SOURCE_NOUNS = {"train": "training example", "calls": "labelled call"}


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def format_dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def format_latency(milliseconds: float | None) -> str:
    return "unknown" if milliseconds is None else f"{milliseconds:,.0f} ms"


def format_subject(run: Run) -> str:
    return f"{run.prompt_id} {run.prompt_version or ('candidate' if run.kind == 'optimization' else 'edited')}"


def format_state(run: Run) -> str:
    return f"partial ({run.stop_reason})" if run.is_partial else (run.verdict or "").replace("_", " ")


def format_sample(run: Run) -> str:
    sample = format_count(run.scored, _SOURCE_NOUNS.get(run.source, f"{run.source} example"))
    return f"{sample} of {run.planned:,}" if run.is_partial and run.planned else sample


def format_interval(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def format_cost_per_thousand(run: Run) -> str:
    return format_dollars(None if run.cost_per_example_usd is None else 1000 * run.cost_per_example_usd)


def format_estimate(estimate: CostEstimate) -> str:
    cost = "an unknown price" if estimate.cost_usd is None else f"about {format_dollars(estimate.cost_usd)}"
    calls = format_count(estimate.calls, "call")
    return f"Up to {calls}: about {estimate.tokens:,} tokens, at {cost}. Cached replies are free."


def format_run_table(runs: Sequence[Run]) -> str:
    rows = [
        (
            run.run_id,
            format_display_time(run.created_at.isoformat()),
            run.kind,
            format_subject(run),
            run.model,
            format_percent(run.mean),
            f"{run.scored:,}",
            format_state(run),
        )
        for run in runs
    ]
    return format_table([("Run", "Ended", "Kind", "Prompt", "Model", "Score", "Examples", ""), *rows])


def format_model_table(runs: Sequence[Run]) -> str:
    """Return each run's quality, cost and latency."""
    rows = [
        (
            run.run_id,
            run.model,
            format_percent(run.mean),
            format_interval(run.interval) if run.interval else "",
            format_cost_per_thousand(run),
            "unknown" if run.tokens_per_example is None else f"{run.tokens_per_example:,.0f}",
            format_latency(run.latency_ms),
        )
        for run in runs
    ]
    return format_table([("Run", "Model", "Score", "95% interval", "Cost of 1,000", "Tokens", "Median latency"), *rows])


def format_run_heading(run: Run) -> str:
    lines = [f"{run.run_id}: {run.kind} of {format_subject(run)} on {run.model}, in {run.environment}"]
    if run.is_partial:
        lines.append(f"Partial: it ended with {run.stop_reason}.")
    if run.mean is not None:
        interval = f" (95% interval: {format_interval(run.interval)})" if run.interval else ""
        baseline = "" if run.baseline_mean is None else f" The active release scored {run.baseline_mean:.1%}."
        lines.append(f"Score {run.mean:.1%}{interval} on {format_sample(run)}.{baseline}")
    lines.append(
        f"Paid {format_dollars(run.cost_usd)} for {format_count(run.calls, 'call')}; with no cache, "
        f"{format_dollars(run.uncached_cost_usd)}. Latency: median {format_latency(run.latency_ms)}, "
        f"95th percentile {format_latency(run.latency_p95_ms)}."
    )
    return "\n".join(lines)


def format_analysis(analysis: ErrorAnalysis) -> list[str]:
    """Return a section for each breakdown, the worst lines first."""
    labels = sorted(analysis.per_label.items(), key=lambda item: (item[1].recall, -item[1].support))
    label_rows = [
        (
            name,
            f"precision {format_percent(scores.precision)}",
            f"recall {format_percent(scores.recall)}",
            f"on {scores.support:,}",
        )
        for name, scores in labels
    ]
    confusion_rows = [(f"{cell.count}x", f"{cell.label} -> {cell.predicted}") for cell in analysis.confusions]
    tables: dict[str, Sequence[Sequence[str]]] = {
        "Per label:": label_rows,
        "Most confused, as expected -> predicted:": confusion_rows,
        "Per field:": _list_group_rows(analysis.per_field),
        "Per tag:": _list_group_rows(analysis.per_tag),
    }
    return format_sections({title: _format_first_rows(rows) for title, rows in tables.items()})


def _list_group_rows(groups: dict[str, GroupScore]) -> list[tuple[str, str, str]]:
    ordered = sorted(groups.items(), key=lambda item: item[1].mean)
    return [(name, format_percent(score.mean), f"on {score.examples:,}") for name, score in ordered]


def _format_first_rows(rows: Sequence[Sequence[str]]) -> str:
    more = f"\nand {len(rows) - _MAX_LINES:,} more, which --json lists" if len(rows) > _MAX_LINES else ""
    return format_table(rows[:_MAX_LINES]) + more if rows else ""


def format_rows(rows: Sequence[RunRow]) -> Iterator[str]:
    for row in rows:
        output, _, expected = format_differences(row.output, row.expected, row.expected)
        yield f"{row.example_id[:12]}  {format_truncated_values(row.inputs, 100)}"
        score = "" if row.score is None else f"{row.score:.2g}: "
        yield f"  {score}{output}" + f"; expected {expected}" * bool(row.expected and row.score != 1)


def format_difference(comparison: RunComparison) -> str:
    gain, low, high = (
        f"{100 * value:+.1f}" for value in (comparison.second_mean - comparison.first_mean, *comparison.interval)
    )
    return f"{gain} points (95% interval: {low} to {high})"


def format_comparison(comparison: RunComparison) -> str:
    heading = (
        f"On {format_count(comparison.paired, 'shared example')}, {comparison.first.run_id} scores "
        f"{comparison.first_mean:.1%} and {comparison.second.run_id} {comparison.second_mean:.1%}: "
        f"{format_difference(comparison)}.\nIt fixed {comparison.fixed_count:,} and broke {comparison.broken_count:,}."
    )
    sections = {"Broken:": comparison.broken, "Fixed:": comparison.fixed}
    bodies = {title: "\n".join(_format_changed_rows(rows)) for title, rows in sections.items()}
    return "\n".join([format_model_table([comparison.first, comparison.second]), "", heading, *format_sections(bodies)])


def _format_changed_rows(rows: Sequence[ChangedRow]) -> Iterator[str]:
    for row in rows:
        before, after, expected = format_differences(row.first.output, row.second.output, row.first.expected)
        yield f"{row.example_id[:12]}  {format_truncated_values(row.first.inputs, 100)}"
        yield f"  was {before}, now {after}" + f"; expected {expected}" * (1 not in (row.first.score, row.second.score))
