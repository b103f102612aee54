"""Finds the correct inputs and outputs of each predictor: from the labels, or else from runs that scored well."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import dspy
from pydantic.fields import FieldInfo

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import Outcome
from promptward.experiments.search.labelled_rows import build_demo
from promptward.programs.demos import Demo
from promptward.programs.release import Program
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.outputs import REASONING_FIELD
from promptward.protocol.tools import TOOLS_TEXT
from promptward.redaction import find_secrets
from promptward.redaction.personal_data import contains_personal_data

_MIN_BOOTSTRAP_SCORE = 0.8


class PredictorFields(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]
    accepts_demos: bool = True  # False if a value, such as an image or a tool, cannot be stored as JSON
    calls_tools: bool = False

    @property
    def accepts_reasoning(self) -> bool:
        return not self.calls_tools and REASONING_FIELD not in map(str.casefold, (*self.inputs, *self.outputs))


def list_predictors(program: Program, module: dspy.Module | None) -> dict[str, PredictorFields]:
    if not module:
        input_names = [field.name for field in program.inputs if not field.history]
        output_names = [field.name for field in program.outputs if field.tool_calls] or program.output_names
        fields = PredictorFields(input_names, output_names, program.accepts_demos, bool(program.tools))
        return dict.fromkeys([MAIN_PREDICTOR, TOOLS_TEXT] if program.tools else [MAIN_PREDICTOR], fields)
    return {
        name: PredictorFields(
            list(predictor.signature.input_fields),
            list(predictor.signature.output_fields),
            not any(map(_has_dspy_type, predictor.signature.fields.values())),
        )
        for name, predictor in module.named_predictors()
    }


def _has_dspy_type(field: FieldInfo) -> bool:
    return field.annotation is dspy.History or bool(dspy.Type.extract_custom_type_from_annotation(field.annotation))


def build_labelled_rows(
    fields: PredictorFields, program: Program, examples: Sequence[PromptOptimizationExample]
) -> list[Demo]:
    """Return a row for each example that has all of the predictor's fields, apart from its reasoning."""
    output_names = [name for name in fields.outputs if name != REASONING_FIELD or name in program.output_names]
    if not set(output_names) <= set(program.output_names):
        return []
    return [row for example in examples if (row := build_demo(example, program, fields.inputs, output_names))]


def iterate_bootstrapped_rows(predictor: str, outcomes: Sequence[Outcome]) -> Iterator[Demo]:
    """Yield the predictor's first step in each run that scored well, unless it has personal data or a secret."""
    for outcome in outcomes:
        step = next((step for step in outcome.steps if step.predictor == predictor), None)
        if step and outcome.score >= _MIN_BOOTSTRAP_SCORE:
            text = format_canonical_json([step.inputs, step.output])
            if not (contains_personal_data(text) or find_secrets(text)):
                yield Demo(example_id=outcome.example_id, inputs=dict(step.inputs), outputs=dict(step.output))
