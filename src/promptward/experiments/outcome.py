"""The results of running and scoring a release on one example."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.programs.failures import FailureKind
from promptward.programs.models.usage import Usage


class PredictorStep(NamedTuple):
    """One call to one predictor of a multi-step module."""

    predictor: str
    inputs: Mapping[str, Any]
    output: Mapping[str, Any]
    feedback: str
    expected: Mapping[str, Any] | None = None  # the correct outputs, if they differ from the example's


class Outcome(NamedTuple):
    """Stored as a JSON array in the `measurements` table, so the field order must not change."""

    example_id: str
    score: float
    output: Mapping[str, Any]
    feedback: str
    usage: Usage
    failure: FailureKind | None = None  # if set, the score is zero
    steps: Sequence[PredictorStep] = ()
    served_model: str | None = None


class UnscoredExample(NamedTuple):
    """The program or its metric raised on every attempt, so the example has no score."""

    example_id: str
    error: str


class OutcomePair(NamedTuple):
    example: PromptOptimizationExample
    baseline: Outcome
    candidate: Outcome

    @property
    def difference(self) -> float:
        return self.candidate.score - self.baseline.score
