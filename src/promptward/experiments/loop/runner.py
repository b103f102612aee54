"""Runs each case through the evaluator and revisor, and has the judge score it before and after."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import BudgetExceededError, InvalidProgramError, JudgeResponseError, PromptwardError
from promptward.experiments.loop.definition import LoopTest
from promptward.experiments.loop.records import LoopOutcome
from promptward.experiments.outcome import Outcome
from promptward.experiments.rejections import JudgeRejectedError
from promptward.experiments.runner import Runner
from promptward.programs.executor import RunResult
from promptward.programs.failures import RejectionKind, is_rejection
from promptward.programs.metrics.base import MetricScore
from promptward.programs.metrics.judges import format_fields, score_rubric
from promptward.programs.models.usage import Usage
from promptward.programs.release import Release
from promptward.protocol.schema import format_value

_VISIBLE_INPUTS = {"task", "criteria", "artifact", "sources"}  # only the judge receives the reference


class LoopStep(NamedTuple):
    release: Release
    inputs: dict[str, Any]
    result: RunResult

    @property
    def findings(self) -> list[Any]:
        return list(self.result.output.get("findings", ()))


@dataclass
class LoopCaseResult:
    case: PromptOptimizationExample
    artifact: str
    steps: list[LoopStep] = field(default_factory=list)  # evaluations at even indexes, revisions at odd ones
    before: Mapping[str, MetricScore] | None = None
    after: Mapping[str, MetricScore] | None = None
    error: PromptwardError | None = None

    @property
    def deltas(self) -> dict[str, float]:
        before = self.before or {}
        after = self.after or {}
        return {name: after[name].value - before[name].value for name in after}

    @property
    def gain(self) -> float:
        return round(fmean(self.deltas.values()), 9) if self.deltas else 0

    @property
    def usage(self) -> Usage:
        return Usage.total(step.result.usage for step in self.steps)

    @property
    def failed_step(self) -> LoopStep | None:
        return next((step for step in self.steps if step.result.failure), None)

    @property
    def rejection(self) -> RejectionKind | None:
        if isinstance(self.error, JudgeRejectedError):
            return self.error.kind
        return next((step.result.failure for step in self.steps if is_rejection(step.result.failure)), None)

    def to_outcome(self) -> Outcome:
        """Return the judge's score of the loop's result. An unparsable reply scores zero, and an outage is raised."""
        example_id = self.case.example_id
        if isinstance(self.error, JudgeRejectedError):
            return Outcome(example_id, 0, {}, str(self.error), self.usage, self.error.kind)
        if self.error:
            raise self.error
        if step := self.failed_step:
            return Outcome(example_id, 0, {}, step.result.failure_message, self.usage, step.result.failure)
        feedback = " ".join(score.feedback for score in (self.after or {}).values())
        return Outcome(example_id, compute_mean_score(self.after), {}, feedback, self.usage)

    @property
    def outcome(self) -> LoopOutcome:
        if self.error:
            return "test_incomplete"
        if self.gain:
            return "improved" if self.gain > 0 else "worsened"
        return "indeterminate" if self.failed_step or any(self.deltas.values()) else "no_effect"


class LoopRunner:
    def __init__(
        self, test: LoopTest, releases: Mapping[str, Release], runner: Runner, *, revalidates: bool = True
    ) -> None:
        """Without `revalidates`, the evaluation after the last round is skipped. It affects only the records."""
        evaluator = releases[test.evaluator]
        revisor = releases[test.revisor]
        _validate_signature(evaluator, _VISIBLE_INPUTS, "findings", "array")
        _validate_signature(revisor, _VISIBLE_INPUTS | {"findings"}, "revised", "string")
        self._test = test
        self._evaluator = evaluator
        self._revisor = revisor
        self._runner = runner
        self._revalidates = revalidates

    def run(
        self, cases: Sequence[PromptOptimizationExample], on_progress: Callable[[], None] = lambda: None
    ) -> list[LoopCaseResult]:
        def run_and_report(case: PromptOptimizationExample) -> LoopCaseResult:
            result = self.run_case(case)
            on_progress()
            return result

        return self._runner.map_items(run_and_report, cases, using=[self._evaluator, self._revisor])

    def run_case(self, case: PromptOptimizationExample) -> LoopCaseResult:
        result = LoopCaseResult(case, case.inputs["artifact"])
        try:
            result.before = self._score_artifact(result)
            self._revise_artifact(result)
            result.after = self._score_artifact(result)
        except (JudgeResponseError, BudgetExceededError) as error:
            result.error = error
        if result.rejection:
            self._runner.rejections[case.example_id] = result.rejection
        return result

    def _score_artifact(self, result: LoopCaseResult) -> dict[str, MetricScore]:
        case = result.case.inputs
        test = self._test
        task = format_fields({name: case[name] for name in ("task", "sources") if case[name]})
        return score_rubric(self._runner.ask_judge, test.judge, test.criteria, task, result.artifact, case["reference"])

    def _revise_artifact(self, result: LoopCaseResult) -> None:
        """Alternate evaluation and revision, until there are no findings or a revision fails or is a no-op."""
        findings = self._run_step(result, self._evaluator).findings
        for round_number in range(1, self._test.rounds + 1):
            if not findings:
                return
            revised = self._run_step(result, self._revisor, findings=findings).result.output.get("revised")
            if revised is None or revised.split() == result.artifact.split():
                return
            result.artifact = revised
            if self._revalidates or round_number < self._test.rounds:
                findings = self._run_step(result, self._evaluator).findings

    def _run_step(self, result: LoopCaseResult, release: Release, **extra_inputs: Any) -> LoopStep:
        criteria = "\n".join(f"{name}: {criterion}" for name, criterion in self._test.criteria.items())
        available = {**result.case.inputs, "artifact": result.artifact, "criteria": criteria, **extra_inputs}
        inputs = {}
        for input_field in release.program.inputs:
            value = available[input_field.name]
            inputs[input_field.name] = format_value(value) if input_field.json_schema.get("type") == "string" else value
        result.steps.append(LoopStep(release, inputs, self._runner.run_once(release, inputs)))
        return result.steps[-1]


def compute_mean_score(scores: Mapping[str, MetricScore] | None) -> float:
    return fmean(score.value for score in (scores or {}).values())


def _validate_signature(release: Release, inputs: set[str], output: str, output_type: str) -> None:
    actual_type = release.program.output_schemas.get(output, {}).get("type")
    if not {"artifact"} <= set(release.program.input_names) <= inputs or actual_type != output_type:
        raise InvalidProgramError(
            f"{release.prompt_id} has the wrong fields for its role in the loop. It must take artifact, may take "
            f"{', '.join(sorted(inputs - {'artifact'}))}, and must output {output} as a JSON {output_type}."
        )
