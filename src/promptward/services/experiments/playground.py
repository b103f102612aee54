"""Runs edited texts beside the active release on a few inputs. Nothing is proposed, and no run is stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptward.common.records import Record
from promptward.datasets.examples.browser import ExampleBrowser
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import BudgetExceededError, InvalidArgumentError
from promptward.experiments.outcome import Outcome
from promptward.experiments.runs.records import RunRow
from promptward.experiments.runs.rows import ExampleResult, build_rows
from promptward.programs.models.budget import Budget
from promptward.programs.models.usage import UsageResult
from promptward.programs.release import Release
from promptward.protocol.texts import redact_private_fields
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.trials import TrialSetup, load_trial_setup
from promptward.services.prompts.invocation import validate_inputs

MAX_PLAYGROUND_ROWS = 50


class PlaygroundColumn(Record):
    """One text on one model.

    Attributes:
        model: The model's name.
        is_active: Whether this is the active release.
        rows: Its result for each input, in order. If the budget ended, the last ones are missing.
    """

    model: str
    is_active: bool
    rows: tuple[RunRow, ...]


class PlaygroundResult(UsageResult):
    """The result of `experiments.try_texts`.

    Attributes:
        prompt_version: The version of the active release.
        columns: The active release, and then the texts on each model.
        stop_reason: The limit that ended the run, or `None` if it is complete.
    """

    prompt_version: str
    columns: tuple[PlaygroundColumn, ...]
    stop_reason: str | None


class Playground:
    """The constructor loads and validates the inputs, and calls no model."""

    def __init__(
        self,
        context: WorkspaceContext,
        prompt_id: str,
        texts: Mapping[str, str],
        models: Sequence[str],
        inputs: Mapping[str, Any],
        example_ids: Sequence[str],
    ) -> None:
        if not (inputs or example_ids) or len(example_ids) > MAX_PLAYGROUND_ROWS:
            raise InvalidArgumentError(f"Type an input, or choose from 1 to {MAX_PLAYGROUND_ROWS} examples.")
        self._context = context
        with context.read_journal() as journal:
            self._setup: TrialSetup = load_trial_setup(
                journal, context.settings, prompt_id, None, dict(texts.items()), models
            )
            browser = ExampleBrowser(journal.reader, prompt_id)
            self._examples = [browser.get(example_id)[1] for example_id in dict.fromkeys(example_ids)]
        self.typed_inputs: dict[str, Any] = {}
        if inputs:  # the job and its result are stored, so a private value is not even sent
            content = {"inputs": validate_inputs(context, self._setup.base, inputs)}
            self.typed_inputs = redact_private_fields(content, self._setup.base.program.private_inputs)["inputs"]
            self._examples.insert(0, PromptOptimizationExample(inputs=self.typed_inputs, expected={}))

    def run(self, budget: Budget) -> PlaygroundResult:
        setup = self._setup
        releases = [setup.base, *(release for release in setup.releases if release != setup.base)]
        results: dict[tuple[int, int], ExampleResult] = {}
        stop_reason = None
        with self._context.create_runner(setup.metric, setup.judges, budget) as runner:

            def run_cell(key: tuple[int, int]) -> None:
                example = self._examples[key[0]]
                release = releases[key[1]]
                is_scored = not (self.typed_inputs and key[0] == 0)
                result = runner.run_once(release, example.inputs)
                unscored = Outcome(
                    example.example_id, 0, result.output, result.failure_message, result.usage, result.failure
                )
                outcome = runner.score_result(release, example, result) if is_scored else unscored
                results[key] = ExampleResult(example, outcome, is_scored=is_scored)
                self._context.progress("Running", len(results) / len(keys))

            keys = [(row, column) for row in range(len(self._examples)) for column in range(len(releases))]
            try:
                runner.map_items(run_cell, keys, using=releases)
            except BudgetExceededError as error:
                stop_reason = error.limit
        columns = tuple(self._build_column(release, index, dict(results)) for index, release in enumerate(releases))
        return PlaygroundResult(
            prompt_version=setup.version, columns=columns, stop_reason=stop_reason, **budget.get_usage_totals()
        )

    def _build_column(
        self, release: Release, column: int, results: Mapping[tuple[int, int], ExampleResult]
    ) -> PlaygroundColumn:
        row_count = next(
            (row for row in range(len(self._examples)) if (row, column) not in results), len(self._examples)
        )
        rows = build_rows([results[row, column] for row in range(row_count)], release.program, self._setup.metric)
        return PlaygroundColumn(model=release.model.name, is_active=column == 0, rows=tuple(rows))
