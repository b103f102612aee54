"""The `python` metric, which calls a user's function."""

import inspect
from annotationlib import Format
from numbers import Real
from typing import Literal

from pydantic import Field

from promptward.common.records import Record
from promptward.programs.code.loader import load_object
from promptward.programs.code.record import PythonCode
from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.protocol.digests import format_canonical_json


class PythonMetric(Record):
    """A function in DSPy's convention: (gold, prediction[, trace[, pred_name, pred_trace]])."""

    kind: Literal["python"] = "python"
    function: PythonCode
    weight: float | None = Field(default=None, gt=0)

    @property
    def required_labels(self) -> set[str]:
        return set()

    def score(self, metric_input: MetricInput) -> MetricScore:
        import dspy

        function = load_object(self.function, metric_input.root)
        expected = metric_input.expected
        gold = dspy.Example({**metric_input.tags, **metric_input.inputs, **expected}).with_inputs(*metric_input.inputs)
        # Many DSPy metrics treat a trace as bootstrapping mode and become stricter, so pass it only for step feedback.
        extras = (metric_input.trace, *metric_input.step) if metric_input.step else (None, None, None)
        arguments = (gold, dspy.Prediction(**metric_input.output), *extras)
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
        result = function(*arguments[: len(parameters)])
        value, feedback = (result.get("score"), result.get("feedback")) if hasattr(result, "get") else (result, None)
        value = value.item() if hasattr(value, "item") else value  # NumPy's booleans are not numbers
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise ValueError(f"{self.function.reference} returned {value!r}; expected a score from 0 to 1")
        labels = f" The right answer is {format_canonical_json(expected)}." if expected else ""
        return MetricScore(float(value), str(feedback or f"The score is {float(value):g} out of 1.{labels}"))
