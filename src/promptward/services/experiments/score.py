"""Scores a release on the training or validation split, and stores the run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from promptward.common.progress import create_progress_counter
from promptward.datasets.examples.dataset import Dataset
from promptward.errors import IncompleteRunError, InsufficientDataError, InvalidArgumentError, PromptwardError
from promptward.experiments.near_misses import suggest_metric
from promptward.experiments.outcome import Outcome, UnscoredExample
from promptward.experiments.rejections import quote_rejected_inputs, require_mostly_answered
from promptward.experiments.runs.recording import RunRecorder, describe_stop
from promptward.experiments.runs.records import ErrorAnalysis, Run
from promptward.experiments.runs.rows import ExampleResult
from promptward.programs.failures import RejectionKind, is_rejection
from promptward.programs.models.budget import Budget
from promptward.programs.models.identity import ReplacementDetectedError
from promptward.programs.models.usage import UsageResult
from promptward.programs.release import Release
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.trials import load_trial_setup
from promptward.services.prompts.unapplied_edits import find_unapplied_edits

_MAX_REPORTED_MISTAKES = 5
_MAX_REPEATS = 100

_Attempts = dict[str, list[Outcome | UnscoredExample]]  # by example id


class ScoreResult(ErrorAnalysis, UsageResult):
    """The result of `experiments.score`, with the fields of `ErrorAnalysis`.

    With several models, the usage is their total, `runs` has each one, and the other fields describe the first.

    Attributes:
        prompt_id: The prompt.
        prompt_version: The version that was scored, or that another text or model was applied to.
        split: `train` or `validation`.
        run_id: The stored run, for `runs.show`.
        runs: The run of each model.
        mean: The mean score, from 0 to 1. It is `None` unless every example was scored.
        interval: The 95% confidence interval of `mean`.
        scored: The number of examples that were scored.
        errors: The number of examples on which the program or the metric raised an exception.
        unparsable: The number of replies that did not match the output fields.
        truncated: The number of runs whose reply was truncated, or whose request exceeded the context window.
        rejected: The reason for each request that the provider rejected, by example id.
        consistency: With `repeats`, the fraction of examples whose output was the same in every run.
        commonest_mistakes: The metric's most frequent feedback for imperfect outputs, with counts.
        unscored: The exception's message, by example id.
    """

    prompt_id: str
    prompt_version: str
    split: str
    run_id: str
    runs: tuple[Run, ...]
    mean: float | None
    interval: tuple[float, float] | None
    scored: int
    errors: int
    unparsable: int
    truncated: int
    rejected: dict[str, RejectionKind]
    consistency: float | None
    commonest_mistakes: dict[str, int]
    unscored: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class ScoreRequest:
    prompt_id: str
    version: str | None
    texts: Mapping[str | None, str]
    models: Sequence[str]
    split: Literal["train", "validation"]
    limit: int | None
    seed: int
    repeats: int
    skip_cache: bool


class Scorer:
    """The constructor loads and validates the inputs, and calls no model."""

    def __init__(self, context: WorkspaceContext, request: ScoreRequest) -> None:
        prompt_id = request.prompt_id
        split = request.split
        if split not in ("train", "validation"):
            raise InvalidArgumentError(
                f"split must be train or validation, got {split!r}. Only the gate uses the holdout."
            )
        if not 1 <= request.repeats <= _MAX_REPEATS:
            raise InvalidArgumentError(f"repeats must be from 1 to {_MAX_REPEATS}, got {request.repeats}.")
        if request.limit is not None and request.limit < 1:
            raise InvalidArgumentError(f"limit must be at least 1, got {request.limit}.")
        self._context = context
        self._request = request
        with context.read_journal() as journal:
            self._setup = load_trial_setup(
                journal, context.settings, prompt_id, request.version, request.texts, request.models
            )
            dataset = Dataset(journal.reader, prompt_id)
            self._examples = dataset.sample_examples(split, request.limit, request.seed)
            self._dataset_version = dataset.compute_version()
            history = journal.load_prompt_history(prompt_id)
            context.add_warning(
                *find_unapplied_edits(context.workspace, context.settings, history, journal.load_policy())
            )
        if not self._examples:
            raise InsufficientDataError(
                f"{prompt_id} has no {split} examples.", next_step=f"promptward dataset import {prompt_id} FILE"
            )
        if shown_count := sum(example.example_id in self._setup.base.demo_example_ids for example in self._examples):
            context.add_warning(
                f"{shown_count:,} of these examples are the release's own demonstrations, so the score is too high."
            )

    def run(self, budget: Budget) -> ScoreResult:
        with self._context.sync_mlflow_on_exit():
            results = [self._score_release(release, budget) for release in self._setup.releases]
        return results[0].replace(runs=[result.runs[0] for result in results], **budget.get_usage_totals())

    def _score_release(self, release: Release, budget: Budget) -> ScoreResult:
        """Score one model. Whatever ends the run early, the results so far are stored as a partial run."""
        context = self._context
        attempts: _Attempts = defaultdict(list)
        budget.start_segment()
        try:
            self._run_examples(release, budget, attempts)
            outcomes = [result for results in attempts.values() for result in results if isinstance(result, Outcome)]
            rejected = {outcome.example_id: outcome.failure for outcome in outcomes if is_rejection(outcome.failure)}
            context.add_warning(*quote_rejected_inputs(self._examples, rejected))
            require_mostly_answered(outcomes, f"{release.prompt_id} {self._setup.version}")
        except ReplacementDetectedError:
            raise
        except (PromptwardError, KeyboardInterrupt) as error:
            if attempts:
                partial = self._store_run(release, budget, attempts, describe_stop(error))
                if isinstance(error, PromptwardError):
                    _add_partial_result(error, partial.runs[0])
            raise
        has_errors = len(outcomes) < len(self._examples) * self._request.repeats
        result = self._store_run(release, budget, attempts, IncompleteRunError.code if has_errors else None)
        if has_errors:
            raise IncompleteRunError(
                f"There is no score: the program or its metric raised on {result.errors} of {len(self._examples)} "
                f"examples, first with {next(iter(result.unscored.values()))[:400]}.",
                details=result.model_dump(mode="json"),
            )
        context.add_warning(
            *suggest_metric(release.prompt_id, release.program.output_schemas, self._examples, outcomes)
        )
        return result

    def _run_examples(self, release: Release, budget: Budget, attempts: _Attempts) -> None:
        setup = self._setup
        with self._context.create_runner(
            setup.metric, setup.judges, budget, skip_cache=self._request.skip_cache
        ) as runner:
            from promptward.experiments.runner import ExampleJob

            repeats = range(self._request.repeats)
            jobs = [ExampleJob(release, example, repeat) for example in self._examples for repeat in repeats]
            activity = f"Scoring {release.model.name}" if len(setup.releases) > 1 else "Scoring"
            count_result = create_progress_counter(self._context.progress, activity, len(jobs))

            def on_result(result: Outcome | UnscoredExample) -> None:
                attempts[result.example_id].append(result)
                count_result()

            runner.try_jobs(jobs, on_result)

    def _store_run(self, release: Release, budget: Budget, attempts: _Attempts, stop_reason: str | None) -> ScoreResult:
        request = self._request
        results = []
        outcomes: list[Outcome] = []
        unscored: dict[str, str] = {}
        consistencies = []
        for example in self._examples:
            all_attempts = list(attempts.get(example.example_id, ()))
            unscored |= {item.example_id: item.error for item in all_attempts if isinstance(item, UnscoredExample)}
            if len(scored := [item for item in all_attempts if isinstance(item, Outcome)]) == request.repeats:
                worst = min(scored, key=lambda outcome: outcome.score)
                results.append(ExampleResult(example, worst._replace(score=fmean(item.score for item in scored))))
                consistencies.append(all(outcome.output == worst.output for outcome in scored))
                outcomes += scored
        recorder = RunRecorder("score", release, self._setup.metric, self._context.environment, self._context.person)
        with self._context.store.write_transaction() as writer:
            run, details = recorder.store_run(
                writer,
                results,
                budget,
                prompt_version=self._setup.version if release.texts == self._setup.base.texts else None,
                source=request.split,
                dataset_version=self._dataset_version,
                stop_reason=stop_reason,
                planned=len(self._examples),
            )
        failures = Counter(outcome.failure for outcome in outcomes)
        mistakes = Counter(outcome.feedback for outcome in outcomes if outcome.score < 1)
        return ScoreResult(
            **dict(details.analysis),
            **budget.get_usage_totals(),
            prompt_id=run.prompt_id,
            prompt_version=self._setup.version,
            split=request.split,
            run_id=run.run_id,
            runs=(run,),
            mean=None if stop_reason else run.mean,
            interval=None if stop_reason else run.interval,
            scored=run.scored,
            errors=len(unscored),
            unparsable=failures["unparsable"],
            truncated=failures["truncated"] + failures["overflow"],
            rejected={outcome.example_id: outcome.failure for outcome in outcomes if is_rejection(outcome.failure)},
            consistency=fmean(consistencies) if consistencies and request.repeats > 1 else None,
            commonest_mistakes=dict(mistakes.most_common(_MAX_REPORTED_MISTAKES)),
            unscored=unscored,
        )


def _add_partial_result(error: PromptwardError, run: Run) -> None:
    if run.mean is not None:
        summary = f"The partial result, {run.run_id}, is {run.mean:.1%} on {run.scored:,} of {run.planned:,} examples."
        error.args = (f"{error}\n{summary}",)
        error.details |= {"run_id": run.run_id, "partial_mean": run.mean, "scored": run.scored}
        error.next_step = error.next_step or f"promptward runs show {run.run_id}"
