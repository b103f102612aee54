"""The union of all metric kinds, and the functions that parse and inspect a metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import Field

from promptward.common.records import Record
from promptward.errors import InvalidMetricError
from promptward.programs.code.record import PythonCode
from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.programs.metrics.chrf import Chrf
from promptward.programs.metrics.field_metrics import (
    Contains,
    ExactMatch,
    FieldMatch,
    FieldMetric,
    Numeric,
    Regex,
    SetF1,
    ValidJson,
    as_list,
)
from promptward.programs.metrics.judges import JudgeMetric, PairwiseJudge, RubricJudge
from promptward.programs.metrics.python_metric import PythonMetric
from promptward.programs.metrics.tool_match import ToolMatch
from promptward.protocol.schema import Schema

_SingleMetric = Annotated[
    ExactMatch
    | FieldMatch
    | SetF1
    | Numeric
    | Chrf
    | ToolMatch
    | Contains
    | Regex
    | ValidJson
    | PythonMetric
    | RubricJudge
    | PairwiseJudge,
    Field(discriminator="kind"),
]


class Mix(Record):
    """The weighted mean of several metrics."""

    kind: Literal["mix"] = "mix"
    parts: tuple[_SingleMetric, ...] = Field(min_length=1)

    @property
    def required_labels(self) -> set[str]:
        return {label for part in self.parts for label in part.required_labels}

    def score(self, metric_input: MetricInput) -> MetricScore:
        scores = [part.score(metric_input) for part in self.parts]
        value = fmean([score.value for score in scores], [part.weight or 1 for part in self.parts])
        return MetricScore(min(1, value), " ".join(score.feedback for score in scores))


Metric = Annotated[_SingleMetric | Mix, Field(discriminator="kind")]


def has_python_metric(metric: Metric) -> bool:
    return any(isinstance(part, PythonMetric) for part in list_parts(metric))


def list_judges(metric: Metric) -> set[str]:
    return {part.judge for part in list_parts(metric) if isinstance(part, JudgeMetric)}


def count_judge_calls(metric: Metric) -> int:
    """Return the number of judge calls per example."""
    return sum(part.judge_call_count for part in list_parts(metric) if isinstance(part, RubricJudge | PairwiseJudge))


def validate_labels(metric: Metric, expected: Mapping[str, Any]) -> None:
    """Raise `SchemaValidationError` for a label in `expected` that `metric` cannot score against."""
    for part, name in _list_scored_fields(metric):
        if name in expected:
            part.validate_label(name, expected[name])


def validate_output_types(metric: Metric, schemas: Mapping[str, Schema]) -> None:
    """Raise `InvalidMetricError` if `metric` does not apply to the type of an output that it scores."""
    for part, name in _list_scored_fields(metric):
        if conflict := part.find_type_conflict(schemas.get(name, {})):
            kind = part.to_json_dict()["kind"]
            raise InvalidMetricError(
                f"The metric {kind} cannot score {name}, which {conflict}, or omit it from `fields`."
            )


def _list_scored_fields(metric: Metric) -> list[tuple[FieldMetric, str]]:
    return [(part, name) for part in list_parts(metric) if isinstance(part, FieldMetric) for name in part.fields]


def list_parts(metric: Metric) -> Sequence[Metric]:
    return metric.parts if isinstance(metric, Mix) else [metric]


class _MetricHolder(Record):
    metric: Metric


def list_pinned_code(metric: Metric) -> list[PythonCode]:
    return [part.function for part in list_parts(metric) if isinstance(part, PythonMetric)]


def pin_metric(
    table: Mapping[str, Any],
    outputs: Sequence[str],
    root: Path,
    known: Sequence[PythonCode] = (),
    defaults: Mapping[str, Mapping[str, Any]] = {},
) -> Metric:
    """Parse a `[metric]` table with all defaults expanded, so that later program changes cannot alter it.

    Args:
        known: Functions that are already pinned. Their files are not read again.
        defaults: The settings that suit this program, by the metric's kind.
    """

    def expand_defaults(table: Mapping[str, Any]) -> dict[str, Any]:
        if table.get("kind") == "mix":
            return {**table, "parts": list(map(expand_defaults, table.get("parts", ())))}
        if table.get("kind") == "python":
            return _pin_function(dict(table), root, known)
        if unknown := [name for name in as_list(table.get("fields", [])) if name not in outputs]:
            raise InvalidMetricError(f"The metric scores {unknown[0]!r}, and the outputs are {', '.join(outputs)}.")
        return {"kind": "exact_match", "fields": outputs, **defaults.get(str(table.get("kind")), {}), **table}

    return _MetricHolder.parse({"metric": expand_defaults(table)}, "The metric", error_class=InvalidMetricError).metric


def _pin_function(table: dict[str, Any], root: Path, known: Sequence[PythonCode]) -> dict[str, Any]:
    from promptward.programs.code.discovery import find_pinned_code, pin_code

    reference = str(table.get("function", ""))
    patterns = list(map(str, as_list(table.pop("data", []))))
    return table | {
        "function": find_pinned_code(root, reference, patterns, known) or pin_code(root, reference, patterns)
    }
