"""`Workbench.experiments`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from promptward.datasets.io.columns import Selection, SelectionOptions
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.calibration import CalibrationResult, run_calibration
from promptward.services.experiments.estimates import CostEstimate, estimate_cost
from promptward.services.experiments.loop_optimization import LoopOptimizationResult, optimize_loop
from promptward.services.experiments.loop_tests import LoopRunDetails, LoopTestResult, get_loop_run, run_saved_loop_test
from promptward.services.experiments.optimization import (
    OptimizationForecast,
    OptimizationResult,
    Optimizer,
    load_search_config,
)
from promptward.services.experiments.options import LimitOptions, SearchOptions, create_budget
from promptward.services.experiments.playground import Playground, PlaygroundResult
from promptward.services.experiments.score import Scorer, ScoreRequest, ScoreResult


class ExperimentsApi:
    """Scoring, optimization, loop tests and judge calibration. None of them reveals the holdout."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def score(
        self,
        prompt_id: str,
        *,
        version: str | None = None,
        text: str | None = None,
        predictor: str | None = None,
        models: Sequence[str] = (),
        split: Literal["train", "validation"] = "validation",
        limit: int | None = None,
        seed: int = 0,
        repeats: int = 1,
        cache: bool = True,
        **limits: Unpack[LimitOptions],
    ) -> ScoreResult:
        """Run a version on one split of its dataset, and score the outputs with the prompt's metric. The run is stored.

        Args:
            prompt_id: The prompt to score.
            version: The version to score. Defaults to the active version or, if none is active, the latest.
            text: A text to score in place of the version's, without proposing it.
            predictor: The predictor that `text` is for, if there are several.
            models: Model tables or names to score in place of the version's model. They share the limits.
            split: The split to run. Only `proposals.evaluate` can use the holdout.
            limit: The size of a random sample of the split. By default, all of it is scored.
            seed: Selects the sample.
            repeats: The number of runs per example, from 1 to 100. More than 1 also measures consistency.
            cache: If `False`, ignore the replies that earlier runs cached.
            **limits: The keys of `LimitOptions`. There is no limit by default.

        Returns:
            The mean score with its interval, the error analysis and model usage.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
            InvalidArgumentError: `split` or `repeats` is invalid.
            InsufficientDataError: The split has no examples.
            IncompleteRunError: The program or the metric raised an exception on some examples.
            BudgetExceededError: A limit was reached. `details["run_id"]` is the partial run.
            TooManyRejectionsError: The provider rejected most examples.
        """
        budget = create_budget(limits)
        request = ScoreRequest(
            prompt_id=prompt_id,
            version=version,
            texts={} if text is None else {predictor: text},
            models=models,
            split=split,
            limit=limit,
            seed=seed,
            repeats=repeats,
            skip_cache=not cache,
        )
        return self._context.retry_on_model_replacement(lambda: Scorer(self._context, request).run(budget))

    def try_texts(
        self,
        prompt_id: str,
        texts: Mapping[str, str],
        *,
        inputs: Mapping[str, Any] | None = None,
        example_ids: Sequence[str] = (),
        models: Sequence[str] = (),
        **limits: Unpack[LimitOptions],
    ) -> PlaygroundResult:
        """Run edited texts beside the active release on a few inputs, as the playground does. Nothing is stored.

        Args:
            prompt_id: The prompt.
            texts: The edited texts, by predictor. A prompt with one text has the predictor `main`.
            inputs: One input, by field name. It has no label, so it is not scored.
            example_ids: Up to 50 training or validation examples.
            models: The model tables or names that run `texts`. Defaults to the active release's model.
            **limits: The keys of `LimitOptions`. A run that reaches one returns what it has.

        Returns:
            The outputs of the active release, and of `texts` on each model.

        Raises:
            LintError: A text cannot run.
            ExampleNotFoundError: An id names no training or validation example.
            InvalidInputError: `inputs` does not match the input fields.
        """
        playground = Playground(self._context, prompt_id, texts, models, inputs or {}, example_ids)
        return self._context.retry_on_model_replacement(lambda: playground.run(create_budget(limits)))

    def estimate(
        self,
        prompt_id: str,
        *,
        version: str | None = None,
        models: Sequence[str] = (),
        split: Literal["train", "validation", "holdout"] = "validation",
        limit: int | None = None,
        calls: int | None = None,
    ) -> CostEstimate:
        """Estimate the cost of running a version, from its latest run or else its length. No model is called.

        Args:
            prompt_id: The prompt.
            version: Defaults to the active version or, if none is active, the latest.
            models: Model tables or names in place of the version's model.
            split: The split whose examples would run.
            limit: The maximum number of examples.
            calls: A number of calls, instead of `split` and `limit`.

        Returns:
            The calls, tokens and dollars, with no cached reply.
        """
        return estimate_cost(self._context, prompt_id, version, models, split, limit, calls)

    def optimize(self, prompt_id: str | None = None, **options: Unpack[SearchOptions]) -> OptimizationResult:
        """Search for a better prompt, starting from the active release.

        If a candidate beats the active release on the validation split, a proposal is opened. Nothing is activated.

        Args:
            prompt_id: The prompt to optimize. It can be omitted if the `experiment` file names one.
            **options: The keys of `SearchOptions`. At least one limit is required, here or in the `experiment` file.

        Returns:
            The search's result. Its `proposal_id` is `None` if no candidate was confirmed to be better.

        Raises:
            InvalidArgumentError: Neither `prompt_id` nor `experiment` is given.
            PromptNotFoundError: No prompt has this id.
            NoActiveReleaseError: The prompt has no active release to start from.
            ImmutablePromptError: The prompt's `mutable_by` does not allow optimizer candidates.
            InvalidBudgetError: The limits are too low, or cannot be enforced for the model.
            InsufficientDataError: There are too few training or validation examples.
        """
        return self._create_optimizer(prompt_id, options).run()

    def optimize_loop(self, name: str, **options: Unpack[SearchOptions]) -> LoopOptimizationResult:
        """Optimize a loop test's revisor with half of the budget, and then its evaluator with the rest.

        The evaluator's search uses the revisor's proposal, so evaluate and activate that one first.

        Args:
            name: The test, which `experiments/<name>.toml` defines.
            **options: The keys of `SearchOptions`, except `experiment`. At least one limit is required.

        Returns:
            Both searches' results.

        Raises:
            InvalidStateError: The policy does not judge both prompts by this test. See `policy.require_loop`.
            PromptwardError: Any error of `optimize`.
        """
        return optimize_loop(self._context, name, options)

    def forecast(self, prompt_id: str | None = None, **options: Unpack[SearchOptions]) -> OptimizationForecast:
        """Show how `optimize` would divide its budget, without calling a model.

        Args:
            prompt_id: The prompt to optimize. It can be omitted if the `experiment` file names one.
            **options: The keys of `SearchOptions`, as for `optimize`.

        Returns:
            The search plan and the sizes of the splits.

        Raises:
            PromptwardError: Any error that `optimize` would raise before its first model call.
        """
        return self._create_optimizer(prompt_id, options).build_forecast()

    def run_loop(
        self, name: str, *, rounds: int | None = None, max_cases: int | None = None, **limits: Unpack[LimitOptions]
    ) -> LoopTestResult:
        """Test whether an evaluator prompt and a revisor prompt improve the artifacts that they process.

        The test runs the active releases, and its report is added to the journal.

        Args:
            name: The test, which `experiments/<name>.toml` defines.
            rounds: The maximum number of revisions per case. Defaults to the file's value.
            max_cases: The maximum number of cases to run. Defaults to the file's value.
            **limits: The keys of `LimitOptions`. There is no limit by default.

        Returns:
            The verdict, a record per case, and model usage.

        Raises:
            InsufficientDataError: Every case belongs to an erased customer.
            IncompleteRunError: Some cases did not finish. `details` has the partial result.
        """
        return run_saved_loop_test(self._context, name, create_budget(limits), rounds=rounds, max_cases=max_cases)

    def show_loop(self, test_run_id: str) -> LoopRunDetails:
        """Load an earlier loop test run.

        Args:
            test_run_id: The `test_run_id` that `run_loop` returned.

        Returns:
            The run's report, with a record per case.

        Raises:
            LoopRunNotFoundError: No run has this id.
        """
        return get_loop_run(self._context, test_run_id)

    def calibrate(
        self,
        judge_id: str,
        file: str | os.PathLike[str],
        *,
        pass_mark: int | None = None,
        max_calls: int | None = None,
        **selection: Unpack[SelectionOptions],
    ) -> CalibrationResult:
        """Measure how well a judge prompt agrees with human labels, and add the result to the journal.

        Args:
            judge_id: The judge prompt. Its active release is run.
            file: A table with the judge's inputs and a human label in each row.
            pass_mark: For a rubric judge, compare only whether each score is at least this value.
            max_calls: The maximum number of model calls. There is no limit by default.
            **selection: The keys of `SelectionOptions`, which select the file's rows and columns.

        Returns:
            The agreement statistics and model usage.

        Raises:
            InvalidArgumentError: `pass_mark` is out of range, or the judge is not a rubric judge.
        """
        budget = create_budget({"max_calls": max_calls})
        return run_calibration(self._context, judge_id, Path(file), Selection(**selection), pass_mark, budget)

    def _create_optimizer(self, prompt_id: str | None, options: SearchOptions) -> Optimizer:
        return Optimizer(self._context, load_search_config(self._context.workspace, prompt_id, options))
