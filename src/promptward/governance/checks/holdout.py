"""The holdout check: a sequential paired test of candidate against baseline. No other code runs holdout examples."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.datasets.examples.holdout_duplicates import EXCLUDED
from promptward.errors import (
    BudgetExceededError,
    ConcurrentChangeError,
    ModelRequestError,
    Outage,
    StoreCorruptionError,
)
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.rejections import require_both_answered
from promptward.experiments.runner import Runner, has_required_inputs
from promptward.experiments.runs.recording import describe_stop
from promptward.experiments.runs.rows import ExampleResult
from promptward.experiments.statistics.comparison import build_units, run_comparison
from promptward.experiments.statistics.paired_test import WINNER_UNITS, PairedTest, compute_attempt_alpha
from promptward.experiments.statistics.subgroups import Subgroup, SubgroupIndex, SubgroupScores
from promptward.governance.checks.context import CheckInput, EvaluationContext
from promptward.governance.checks.holdout_attempts import HoldoutAttempt, freeze_holdout, register_attempt
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.checks.regressions import (
    describe_cost_increase,
    find_constant_answers,
    find_cost_increase,
    find_limit_violations,
    find_subgroup_losses,
    summarize_subgroups,
)
from promptward.governance.checks.summaries import (
    build_comparison_message,
    build_sample_row,
    compute_comparison_metrics,
    compute_mean_scores,
    compute_totals,
    run_sample_examples,
)
from promptward.governance.evaluations import (
    ComparisonMetrics,
    PromptEvaluationRecord,
    Samples,
    SliceResult,
    StopReason,
)
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import HOLDOUT_CHECK
from promptward.programs.metrics.registry import list_judges
from promptward.prompts.lint import LintFinding
from promptward.store import Writer

_CANDIDATE_PROBE_COUNT = 20
_MIN_SUBGROUP_UNITS = 30
_MIN_BATCH_SIZE = 8  # alternating prompts on every example would defeat a model's prefix cache


def run_holdout_check(context: EvaluationContext) -> None:
    with context.store.read_transaction() as reader:
        check_input = context.load_input(reader)
        metric = check_input.config.metric
        judges = load_live_releases(JournalView(reader), list_judges(metric))
    skip_cache = check_input.rules.max_latency_ms is not None  # a cached reply has no latency to measure
    with context.create_runner(metric, judges, skip_cache=skip_cache) as runner:
        HoldoutComparison(context, runner, check_input).run()


class HoldoutComparison:
    """One comparison. The constructor freezes the holdout and records the attempt, before any model call."""

    def __init__(self, context: EvaluationContext, runner: Runner, expected_input: CheckInput) -> None:
        self._context = context
        self._runner = runner
        prompt_id = expected_input.prompt_id
        with context.write_transaction() as writer:
            freeze_holdout(writer, prompt_id, context.person)
            self._input = check_input = context.load_input(writer)
            journal = JournalView(writer)
            config = check_input.config
            if config != expected_input.config or runner.judges != load_live_releases(
                journal, list_judges(config.metric)
            ):
                raise ConcurrentChangeError(
                    "The metric or its judge changed while the evaluation was starting. Run it again."
                )
            assert check_input.baseline  # this check is not required for a first version
            self._baseline = check_input.baseline
            self._candidate = check_input.candidate
            dataset = Dataset(writer, prompt_id)
            holdout_version = check_input.conditions.holdout
            self._erased_hashes = journal.list_erased_example_hashes(holdout_version)
            examples = dataset.load_frozen_holdout(holdout_version, self._erased_hashes) if holdout_version else []
            marks = dataset.holdout_duplicates.get_marks(holdout_version)
            self._unseen_examples = [example for example in examples if marks.get(example.example_id) != EXCLUDED]
            self._units = build_units(
                self._filter_runnable(self._unseen_examples), shuffle_seed=holdout_version or "", cluster_ids=marks
            )
            self._validation_examples = self._filter_runnable(
                list(dataset.iter_examples("validation", context.settings.review.examples))
            )
            self._attempt = HoldoutAttempt()
            if self._units:
                self._attempt = register_attempt(
                    writer, prompt_id, context.proposal_id, check_input.conditions, context.person
                )
        self._subgroups = SubgroupIndex(
            self._units, self._candidate.program.output_schemas, config.metric.required_labels
        )
        self._measurements = context.create_measurement_store(runner, check_input.conditions)
        self._paired_test = PairedTest(
            len(self._units),
            compute_attempt_alpha(self._attempt.number),
            check_input.rules.margin,
            must_win=check_input.gate_input.must_win,
            winner_units=WINNER_UNITS,
        )

    def run(self) -> None:
        context = self._context
        baseline = self._baseline
        candidate = self._candidate
        self._require_stored_measurements()
        evaluation = None
        pairs: list[OutcomePair] = []
        self._runner.models.budget.start_segment()
        try:
            evaluation = self._compare() if self._units else self._evaluate_candidate_only(self._explain_no_units())
            pairs = run_sample_examples(self._runner, baseline, candidate, self._validation_examples, context.progress)
        except ModelRequestError as error:
            is_baseline_only = error.model == baseline.model.name != candidate.model.name
            if not (is_baseline_only and error.is_retired):
                raise
            evaluation = evaluation or self._evaluate_candidate_only("baseline_retired")
        except (BudgetExceededError, KeyboardInterrupt) as error:
            with context.store.write_transaction() as writer:  # with no scores, which would allow a look at the holdout
                self._record_run(writer, [], stop_reason=describe_stop(error))
            raise
        samples = Samples(rows=tuple(map(build_sample_row, pairs)))
        with context.write_transaction() as writer:
            self._record_run(writer, pairs, verdict=evaluation.verdict, **_summarize_holdout(evaluation.metrics))
            evaluation = evaluation.replace(samples=writer.put_record(samples))
            context.record_evaluation(writer, candidate.prompt_id, evaluation)
            writer.enqueue_message(
                build_comparison_message(self._input.proposal, baseline, candidate, evaluation, samples)
            )

    def _record_run(self, writer: Writer, pairs: Sequence[OutcomePair], **fields: Any) -> None:
        results = [ExampleResult(pair.example, pair.candidate, pair.baseline) for pair in pairs]
        fields |= {"source": "holdout", "dataset_version": Dataset(writer, self._input.prompt_id).compute_version()}
        self._context.record_run(writer, "evaluation", self._input, results, self._runner.models.budget, **fields)

    def _require_stored_measurements(self) -> None:
        remaining_count = max(0, self._attempt.evaluated_unit_count - len(self._erased_hashes))
        examples = [example for unit in self._units[:remaining_count] for example in unit]
        if not all(
            self._measurements.has_outcome(release, example)
            for release in (self._baseline, self._candidate)
            for example in examples
        ):
            raise StoreCorruptionError("scores from an earlier evaluation of this candidate are missing")

    def _filter_runnable(self, examples: Sequence[PromptOptimizationExample]) -> list[PromptOptimizationExample]:
        """Drop the examples that lack an input field of either release."""
        return [
            example
            for example in examples
            if has_required_inputs(self._baseline, example) and has_required_inputs(self._candidate, example)
        ]

    def _explain_no_units(self) -> StopReason:
        return "new_inputs" if self._unseen_examples else "no_holdout"

    def _measure_pairs(self, examples: Sequence[PromptOptimizationExample]) -> list[OutcomePair]:
        return self._measurements.measure_pairs(self._baseline, self._candidate, examples)

    def _compare(self) -> PromptEvaluationRecord:
        test = self._paired_test
        batch_size = max(_MIN_BATCH_SIZE, self._runner.get_concurrency(self._candidate))
        tested_units = run_comparison(self._units, test, self._measure_pairs, batch_size, self._context.progress)
        pairs = [pair for unit in tested_units for pair in unit]
        try:
            require_both_answered(pairs)
        except Outage:
            new_examples = [example for unit in self._units[self._attempt.evaluated_unit_count :] for example in unit]
            self._measurements.discard_rejections([self._baseline, self._candidate], new_examples)
            raise
        is_conclusive = test.verdict in ("candidate_better", "candidate_worse")
        can_pass = test.verdict == "candidate_better" or not (is_conclusive or self._input.gate_input.must_win)
        scores = self._subgroups.compute_scores([*pairs, *self._run_small_subgroups()] if can_pass else pairs)
        metrics = compute_comparison_metrics(test, tested_units).replace(
            attempt=self._attempt.number,
            slices=dict(self._measure_slices()) if can_pass else {},
            recall_per_label=summarize_subgroups(scores, "label") or None,
            score_per_tag=summarize_subgroups(scores, "tag") or None,
        )
        findings, regressions = self._find_violations(metrics, pairs, scores) if can_pass else ([], [])
        return self._build_evaluation(
            verdict=test.verdict,
            ending="settled" if is_conclusive else "unlikely_to_win" if test.is_futile else "data_ended",
            metrics=metrics,
            examples_needed=self._estimate_examples_needed() if test.verdict == "insufficient_data" else None,
            findings=tuple(findings),
            regressions=tuple(regressions) or None,
        )

    def _run_small_subgroups(self) -> list[OutcomePair]:
        """Measure more units of rare labels and tags, which early stopping can leave too small to show a loss."""
        evaluated_count = len(self._paired_test.differences)
        units = self._subgroups.choose_extra_units(self._units, evaluated_count, _MIN_SUBGROUP_UNITS, WINNER_UNITS)
        return self._measure_pairs([example for unit in units for example in unit])

    def _find_violations(
        self, metrics: ComparisonMetrics, pairs: Sequence[OutcomePair], scores: Mapping[Subgroup, SubgroupScores]
    ) -> tuple[list[LintFinding], list[str]]:
        """Return the findings, whose errors cannot be waived, and the regressions that an approver may accept."""
        rules = self._input.rules
        is_better = self._paired_test.verdict == "candidate_better"
        findings = list(find_limit_violations(rules, metrics.candidate, metrics.slices))
        if is_better and (increase := describe_cost_increase(metrics, rules.get_max_cost_ratio())):
            findings.append(LintFinding(rule="cost", severity="warning", message=increase))
        regressions = [
            *find_subgroup_losses(scores, rules),
            *find_constant_answers(pairs, self._subgroups.labelled_outputs, rules),
            *find_cost_increase(metrics, rules, is_proved_better=is_better),
        ]
        if rules.allow_regression is False:
            return [*findings, *(LintFinding.from_error("regression", regression) for regression in regressions)], []
        return findings, regressions

    def _evaluate_candidate_only(self, stop_reason: StopReason) -> PromptEvaluationRecord:
        """Check that the candidate responds and meets the policy's limits, when no comparison is possible."""
        probes = [unit[0] for unit in self._units[:_CANDIDATE_PROBE_COUNT]]
        [outcomes] = self._measurements.measure_outcomes([self._candidate], probes)
        candidate_totals = compute_totals(outcomes) if outcomes else None
        return self._build_evaluation(
            verdict="insufficient_data",
            ending=stop_reason,
            examples_needed=None if self._units else self._estimate_examples_needed(),
            findings=tuple(find_limit_violations(self._input.rules, candidate_totals, {})),
        )

    def _build_evaluation(self, **fields: Any) -> PromptEvaluationRecord:
        return PromptEvaluationRecord(
            evaluation_kind=HOLDOUT_CHECK,
            conditions=self._input.conditions,
            baseline_prompt_version=self._input.baseline_version,
            **fields,
        )

    def _estimate_examples_needed(self) -> int | None:
        units = self._paired_test.estimate_required_units()
        return units and round(units * fmean([len(unit) for unit in self._units] or [1]))

    def _measure_slices(self) -> Iterator[tuple[str, SliceResult]]:
        """Measure every example of each slice, because early stopping can leave too few of a small slice."""
        for name, slice_rule in self._input.rules.slices.items():
            examples = [example for unit in self._units for example in unit if slice_rule.matches(example)]
            if pairs := self._measure_pairs(examples):
                baseline_score, candidate_score = compute_mean_scores(pairs)
                yield name, SliceResult(examples=len(pairs), baseline=baseline_score, candidate=candidate_score)


def _summarize_holdout(metrics: ComparisonMetrics | None) -> dict[str, Any]:
    """Return the fields of a run that describe the holdout, in place of those of its validation rows."""
    return {
        "mean": metrics.candidate.score if metrics else None,
        "baseline_mean": metrics.baseline.score if metrics else None,
        "scored": metrics.examples if metrics else 0,
        "interval": None,
    }
