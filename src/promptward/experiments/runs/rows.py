"""Converts outcomes to a run's rows, with their categories and the scores of their fields."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import Outcome
from promptward.experiments.runs.records import RunRow
from promptward.programs.fields import Field
from promptward.programs.metrics.base import MetricInput
from promptward.programs.metrics.field_metrics import FieldMetric, as_list
from promptward.programs.metrics.registry import Metric, list_parts
from promptward.programs.release import Program
from promptward.protocol.schema import format_value

NO_ANSWER = "(no answer)"
OTHER_ANSWER = "(other)"  # text that is not a category, which the summary must not quote
NO_CALL = "(no call)"
_MAX_CATEGORIES = 500
_MAX_CATEGORY_LENGTH = 100


class ExampleResult(NamedTuple):
    example: PromptOptimizationExample
    outcome: Outcome
    baseline: Outcome | None = None
    is_scored: bool = True  # False for an input with no label


def build_rows(results: Sequence[ExampleResult], program: Program, metric: Metric) -> list[RunRow]:
    field, categories = _find_category_field(results, program, metric)
    parts = [part for part in list_parts(metric) if isinstance(part, FieldMetric)]
    all_field_scores = [
        _score_fields(parts, program, example, outcome)
        if is_scored and example.expected.keys() >= metric.required_labels  # a loop's case has no labels
        else {}
        for example, outcome, _, is_scored in results
    ]
    has_several_fields = len(set().union(*all_field_scores)) > 1  # a single field would repeat the score
    rows = []
    for (example, outcome, baseline, is_scored), field_scores in zip(results, all_field_scores, strict=True):
        label = None
        predicted = None
        if field and is_scored and field.name in example.expected:
            label = _format_category(field, example.expected[field.name])
            predicted = NO_ANSWER if outcome.failure else _format_category(field, outcome.output.get(field.name))
            if field_scores.get(field.name, outcome.score) == 1:
                predicted = label  # the metric can accept another spelling or an alternative
            predicted = predicted if predicted in categories or outcome.failure else OTHER_ANSWER
        rows.append(
            RunRow(
                example_id=example.example_id,
                inputs=example.inputs,
                expected=example.expected,
                output=dict(outcome.output),
                score=outcome.score if is_scored else None,
                feedback=outcome.feedback,
                failure=outcome.failure,
                label=label,
                predicted=predicted,
                field_scores=field_scores if field_scores and has_several_fields else None,
                tags=example.tags,
                baseline_output=dict(baseline.output) if baseline else None,
                baseline_score=baseline.score if baseline and is_scored else None,
                tokens=outcome.usage.tokens,
                cost_usd=outcome.usage.cost_usd,
                latency_ms=None if outcome.usage.seconds is None else 1000 * outcome.usage.seconds,
                is_private=bool(example.captured or example.customer) or None,
            )
        )
    return rows


def _score_fields(
    parts: Sequence[FieldMetric], program: Program, example: PromptOptimizationExample, outcome: Outcome
) -> dict[str, float]:
    output = {} if outcome.failure else outcome.output
    metric_input = MetricInput(example.expected, output, program.output_schemas, {}, {}, Path(), _refuse_judge)
    return {name: score for part in reversed(parts) for name, score in part.score_fields(metric_input).items()}


def _refuse_judge(judge: str, /, **inputs: str) -> Mapping[str, Any]:
    raise AssertionError("a field metric calls no judge")


def _find_category_field(
    results: Sequence[ExampleResult], program: Program, metric: Metric
) -> tuple[Field | None, set[str]]:
    """Return the first labelled output that has declared choices or whose labels repeat, and its categories."""
    for field in sorted(program.outputs, key=lambda field: field.name not in metric.required_labels):
        schema: Any = field.json_schema
        labels = [result.example.expected[field.name] for result in results if field.name in result.example.expected]
        if not (labels and (field.tool_calls or schema.get("type") in ("string", "boolean", "integer"))):
            continue
        categories = {_format_category(field, label) for label in labels}
        if field.tool_calls:
            return field, categories | {NO_CALL, *schema["items"]["properties"]["name"]["enum"]}
        if choices := schema.get("enum", [True, False] if schema["type"] == "boolean" else None):
            return field, categories | set(map(format_value, choices))
        is_short = max(map(len, categories)) <= _MAX_CATEGORY_LENGTH
        if is_short and len(categories) <= min(_MAX_CATEGORIES, len(labels) / 2):
            return field, categories
    return None, set()


def _format_category(field: Field, value: Any) -> str:
    if field.tool_calls:
        return " + ".join(sorted({call["name"] for call in value or ()})) or NO_CALL
    return format_value(next(iter(as_list(value)), None)).strip()
