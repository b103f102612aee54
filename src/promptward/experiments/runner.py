"""Runs and scores examples in parallel, for scoring, the gate, optimization, loop tests and shadow runs."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import dspy

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import IncompleteRunError, InvalidInputError, JudgeResponseError, PromptwardError
from promptward.experiments.outcome import Outcome, PredictorStep, UnscoredExample
from promptward.experiments.parallel import map_parallel
from promptward.experiments.rejections import JudgeRejectedError
from promptward.programs.executor import ReleaseExecutor, RunResult, to_json_values
from promptward.programs.failures import RejectionKind, is_rejection
from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.programs.metrics.judges import get_judge_kind
from promptward.programs.metrics.registry import Metric, has_python_metric
from promptward.programs.models.cache import current_example_id
from promptward.programs.models.client import ModelClient, ModelPool
from promptward.programs.models.lm import CallTracker
from promptward.programs.release import Release
from promptward.workspace.settings import RaySettings

_MAX_ATTEMPTS = 3
_MAX_UNSCORED_EXAMPLES = 10  # this many exceptions indicate a bug in the program or metric, so the run stops


class ExampleJob(NamedTuple):
    release: Release
    example: PromptOptimizationExample
    repeat: int = 0
    collect_step_feedback: bool = False  # get the metric's feedback on each predictor, for reflection


class MetricCluster(Protocol):
    """Runs Python metrics on other machines."""

    @property
    def settings(self) -> RaySettings: ...

    def compute_score(self, metric: Metric, metric_input: MetricInput, judge: ModelClient | None) -> MetricScore: ...


class Runner:
    def __init__(
        self,
        root: Path,
        models: ModelPool,
        metric: Metric | None,
        judges: Mapping[str, Release],
        cluster: MetricCluster | None = None,
        load_image: Callable[[str], str] = str,
    ) -> None:
        self.models = models
        self.judges = judges
        self._root = root
        self._load_image = load_image
        self._metric = metric
        self._has_python_metric = bool(metric and has_python_metric(metric))
        self._cluster = cluster if self._has_python_metric else None
        self.rejections: dict[str, RejectionKind] = {}  # by example id
        self._executors: dict[str, ReleaseExecutor] = {}
        for judge in judges.values():
            get_judge_kind(judge)

    def get_concurrency(self, release: Release) -> int:
        """Return how many examples to process concurrently. Each model also enforces its own request limit."""
        metric_concurrency = self._cluster.settings.metrics_at_once if self._cluster else 1
        return max(self.models[release.model.name].concurrency, metric_concurrency)

    def get_executor(self, release: Release) -> ReleaseExecutor:
        if release.content_hash not in self._executors:
            self._executors[release.content_hash] = ReleaseExecutor(
                release, self._root, self.models[release.model.name], self._load_image
            )
        return self._executors[release.content_hash]

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], using: Iterable[Release]
    ) -> list[Result]:
        """Apply `function` to `items`, with the highest concurrency of the releases in `using`."""
        releases = {release.content_hash: release for release in using}.values()
        for release in releases:
            self.get_executor(release)
        return map_parallel(function, items, max(map(self.get_concurrency, releases), default=1), self.models)

    def run_once(
        self, release: Release, inputs: Mapping[str, Any], priors: str | None = None, repeat: int = 0
    ) -> RunResult:
        return _require_result(_call_with_retries(lambda: self.get_executor(release)(inputs, repeat, priors), ""))

    def score_result(self, release: Release, example: PromptOptimizationExample, result: RunResult) -> Outcome:
        return _require_result(
            _call_with_retries(lambda: self._build_outcome(release, example, result), example.example_id)
        )

    def ask_judge(self, judge: str, /, **inputs: str) -> Mapping[str, Any]:
        executor = self.get_executor(self.judges[judge])
        failures = []
        for repeat in range(_MAX_ATTEMPTS):
            if not (result := executor(inputs, repeat)).failure:
                return result.output
            if is_rejection(result.failure):
                raise JudgeRejectedError(result.failure)
            failures.append(result)
        # Evict the unparsable replies, so that the next run calls the judge again.
        self.models.cache.discard(key for failure in failures for key in failure.cache_keys)
        raise JudgeResponseError(
            f"The judge {judge} returned no parsable reply in {_MAX_ATTEMPTS} attempts. {result.failure_message}"
        )

    def run_jobs(self, jobs: Sequence[ExampleJob], on_progress: Callable[[], None] = lambda: None) -> list[Outcome]:
        """Return an outcome for every job, or raise an `Outage`. A partial sample is never returned."""
        results = self.try_jobs(jobs, lambda _: on_progress())
        outcomes = [result for result in results if isinstance(result, Outcome)]
        if len(outcomes) < len(results):
            raise _build_incomplete_run_error([result for result in results if isinstance(result, UnscoredExample)])
        return outcomes

    @staticmethod
    def is_mistake(outcome: Outcome) -> bool:
        return outcome.score < 1

    def try_jobs(
        self, jobs: Sequence[ExampleJob], on_result: Callable[[Outcome | UnscoredExample], None] = lambda _: None
    ) -> list[Outcome | UnscoredExample]:
        """Return a result for every job, in order, including unscored ones. A model outage stops the run."""
        unscored: list[UnscoredExample] = []
        lock = threading.Lock()

        def run_job(job: ExampleJob) -> Outcome | UnscoredExample:
            with current_example_id.set(job.example.example_id):
                result = _call_with_retries(lambda: self._run_job(job), job.example.example_id)
            with lock:
                on_result(result)
                if isinstance(result, UnscoredExample):
                    unscored.append(result)
                    if len(unscored) >= _MAX_UNSCORED_EXAMPLES:
                        raise _build_incomplete_run_error(unscored)
            return result

        return self.map_items(run_job, jobs, using=(job.release for job in jobs))

    def _run_job(self, job: ExampleJob) -> Outcome:
        release = job.release
        example = job.example
        executor = self.get_executor(release)
        if not has_required_inputs(release, example):
            raise InvalidInputError(
                f"An example has the inputs {', '.join(example.inputs)}, "
                f"and this release of {release.prompt_id} needs {', '.join(release.program.input_names)}."
            )
        result = executor(example.inputs, job.repeat)
        outcome = self._build_outcome(release, example, result)._replace(served_model=result.served_model)
        if job.collect_step_feedback and executor.module and not outcome.failure:
            metric_input = self._build_metric_input(release, example, result)
            return outcome._replace(steps=self._build_steps(executor.module, metric_input, outcome.feedback))
        return outcome

    def _build_outcome(self, release: Release, example: PromptOptimizationExample, result: RunResult) -> Outcome:
        if is_rejection(result.failure):
            self.rejections[example.example_id] = result.failure
        if result.failure:
            answer = f" The right answer is {json.dumps(example.expected, ensure_ascii=False)}."
            feedback = result.failure_message + (answer if example.expected else "")
            return Outcome(example.example_id, 0.0, result.output, feedback, result.usage, result.failure)
        try:
            score = self._compute_score(self._build_metric_input(release, example, result))
        except JudgeRejectedError as error:
            self.rejections[example.example_id] = error.kind
            return Outcome(example.example_id, 0.0, result.output, str(error), result.usage, error.kind)
        return Outcome(example.example_id, score.value, result.output, score.feedback, result.usage)

    def _build_metric_input(
        self, release: Release, example: PromptOptimizationExample, result: RunResult
    ) -> MetricInput:
        schemas = release.program.output_schemas
        tags = example.tags or {}
        return MetricInput(
            example.expected, result.output, schemas, example.inputs, tags, self._root, self.ask_judge, result.trace
        )

    def _compute_score(self, metric_input: MetricInput) -> MetricScore:
        assert self._metric
        judge = self.models["judge"] if self._has_python_metric and "judge" in self.models.settings.models else None
        return (self._cluster.compute_score if self._cluster else compute_score)(self._metric, metric_input, judge)

    def _build_steps(self, module: dspy.Module, metric_input: MetricInput, feedback: str) -> list[PredictorStep]:
        """Return the module's predictor calls. Only a Python metric gives per-step feedback in place of `feedback`."""
        names = {id(predictor): name for name, predictor in module.named_predictors()}
        steps = []
        for call in metric_input.trace:
            predictor, inputs, prediction = call
            if name := names.get(id(predictor)):
                if self._has_python_metric:
                    feedback = self._compute_score(metric_input._replace(step=(name, [call]))).feedback
                output = to_json_values(dict(prediction.items()))
                steps.append(PredictorStep(name, to_json_values(inputs), output, feedback))
        return steps


def compute_score(metric: Metric, metric_input: MetricInput, judge: ModelClient | None) -> MetricScore:
    """Apply `metric` in this process. DSPy calls made by a Python metric go to the model `judge`."""
    if not judge:
        return metric.score(metric_input)
    with (
        CallTracker(judge) as tracker,
        dspy.context(lm=tracker.create_lm(judge.settings.sampling_parameters), disable_history=True),
    ):
        try:
            return metric.score(metric_input)
        finally:
            if tracker.rejection:  # even if the metric caught the rejection
                raise JudgeRejectedError(tracker.rejection)


def has_required_inputs(release: Release, example: PromptOptimizationExample) -> bool:
    return all(name in example.inputs for name in release.program.input_names)


def _call_with_retries[Result](function: Callable[[], Result], example_id: str) -> Result | UnscoredExample:
    """Call `function`, retrying exceptions from the user's module or metric."""
    for _ in range(_MAX_ATTEMPTS):
        try:
            return function()
        except PromptwardError:
            raise
        except Exception as error:
            last_error = repr(error)
    return UnscoredExample(example_id, last_error)


def _require_result[Result](result: Result | UnscoredExample) -> Result:
    if isinstance(result, UnscoredExample):
        raise _build_incomplete_run_error([result])
    return result


def _build_incomplete_run_error(unscored: Sequence[UnscoredExample]) -> IncompleteRunError:
    return IncompleteRunError(
        f"The run could not finish: the program or its metric raised on {len(unscored)} of the examples, "
        f"first with {unscored[0].error[:400]}. Replies so far are cached."
    )
