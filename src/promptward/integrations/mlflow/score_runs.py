"""The metrics, tables and confusion matrix of a stored score run, as MLflow takes them."""

from collections.abc import Iterator, Sequence
from typing import Any

from promptward.experiments.runs.records import ErrorAnalysis, Run, RunRow
from promptward.protocol.schema import format_value

_PARAMETER_FIELDS = {"run_id", "model", "environment", "dataset_version", "stop_reason"}


def build_parameters(run: Run) -> dict[str, Any]:
    return run.model_dump(include=_PARAMETER_FIELDS, exclude_none=True) | {
        "version": run.prompt_version or "edited",
        "split": run.source,
    }


def build_metrics(run: Run) -> dict[str, float | None]:
    """A partial mean has its own name, so that a chart of `mean` never shows it."""
    metrics: dict[str, float | None] = {name: value for name, value in run if isinstance(value, int | float)}
    return {f"partial_{name}" if name == "mean" and run.is_partial else name: value for name, value in metrics.items()}


def iterate_tables(analysis: ErrorAnalysis, rows: Sequence[RunRow]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield the name and the rows of each table. A tag can name a customer, so it needs a public row."""
    public_rows = [row for row in rows if row.is_quotable]
    public_tags = {f"{name}={value}" for row in public_rows for name, value in (row.tags or {}).items()}
    yield "examples.json", list(map(_build_table_row, public_rows))
    yield "per_label.json", [{"label": name, **dict(scores)} for name, scores in analysis.per_label.items()]
    yield "confusions.json", list(map(dict, analysis.confusions))
    yield "per_field.json", [{"field": name, **dict(score)} for name, score in analysis.per_field.items()]
    yield (
        "per_tag.json",
        [{"tag": name, **dict(score)} for name, score in analysis.per_tag.items() if name in public_tags],
    )


def _build_table_row(row: RunRow) -> dict[str, Any]:
    texts = {
        name: format_value(getattr(row, name)) for name in ("example_id", "inputs", "expected", "output", "feedback")
    }
    return texts | {"score": row.score, "latency_ms": row.latency_ms}
