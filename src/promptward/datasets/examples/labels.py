"""Labels with several correct alternatives, and the effect of the metric on how labels are parsed."""

from collections.abc import Mapping
from typing import Any

from promptward.common.files import parse_json
from promptward.programs.fields import Field
from promptward.programs.metrics.field_metrics import ExactMatch, FieldMatch, FieldMetric, Numeric
from promptward.programs.metrics.judges import JudgeMetric
from promptward.programs.metrics.registry import Metric, list_parts
from promptward.programs.release import Program
from promptward.protocol.schema import Schema, SchemaValidationError

ANY_OF = "any_of"  # a column that names the outputs whose text cell is a JSON list of alternatives


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_text_field(field: Field) -> bool:
    """Return whether `field` is plain text or a choice. A list label for such an output lists alternatives."""
    return field.json_schema.get("type") == "string"


def parse_alternatives(cell: Any, output: Field, *, is_list: bool) -> list[Any]:
    """Return the alternatives in `cell`. Text is parsed as JSON only if `is_list` is set or no choice matches it."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        choices = output.json_schema.get("enum")
        try:
            if is_list or (isinstance(choices, list) and cell.strip() not in choices):
                cell = parse_json(cell)
        except ValueError, RecursionError:
            if is_list:
                raise SchemaValidationError(
                    f'{output.name} should be a JSON list such as ["a", "b"], got {cell[:60]}'
                ) from None
    if cell == []:
        raise SchemaValidationError(f"{output.name} is an empty list")
    return cell if isinstance(cell, list) else [cell]


def get_alternatives(expected: Mapping[str, Any], program: Program) -> dict[str, list[str]]:
    """Return the labels in `expected` that list alternatives, by output name."""
    return {
        output.name: label
        for output in program.outputs
        if isinstance(label := expected.get(output.name), list) and is_text_field(output)
    }


def select_labels(
    expected: Mapping[str, Any], program: Program, *preferred_outputs: Mapping[str, Any]
) -> dict[str, Any]:
    """Select one label per output: an alternative that is in `preferred_outputs`, or else the first alternative."""
    labels = dict(expected)
    for name, alternatives in get_alternatives(expected, program).items():
        values = (str(output.get(name, "")).strip() for output in preferred_outputs)
        labels[name] = next((value for value in values if value in alternatives), alternatives[0])
    return labels


def get_cell_schemas(program: Program, metric: Metric | None) -> dict[str, Schema]:
    """Return the schema for parsing each field's cells. A text output with a numeric metric is parsed as a number."""
    numeric_names = list_scored_outputs(metric, (Numeric,))
    return {
        field.name: {"type": "number"} if field.name in numeric_names and field.is_free_text else field.json_schema
        for field in (*program.inputs, *program.outputs)
    }


def list_exact_text_outputs(program: Program, metric: Metric) -> list[str]:
    """Return the names of the plain text outputs that `metric` compares by exact match."""
    names = list_scored_outputs(metric, (ExactMatch, FieldMatch))
    return [
        field.name for field in program.outputs if field.name in names and is_text_field(field) and field.is_free_text
    ]


def list_scored_outputs(
    metric: Metric | None, kinds: tuple[type[FieldMetric | JudgeMetric], ...] = (FieldMetric, JudgeMetric)
) -> set[str]:
    """Return the outputs that the parts of `metric` with one of `kinds` score."""
    parts = list_parts(metric) if metric else ()
    return {name for part in parts if isinstance(part, kinds) for name in part.fields}
