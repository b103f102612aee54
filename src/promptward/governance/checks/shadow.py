"""The shadow check: runs the candidate on production inputs, and compares its outputs with the baseline's."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from statistics import fmean

from promptward.errors import BudgetExceededError, CheckPreconditionError
from promptward.experiments.rejections import require_both_answered
from promptward.experiments.runs.rows import ExampleResult
from promptward.experiments.shadow import ShadowInput, ShadowResult, ShadowRunner
from promptward.experiments.statistics.comparison import build_units, compute_unit_means, group_pairs
from promptward.experiments.statistics.paired_test import PairedTest
from promptward.experiments.statistics.verdict import Verdict
from promptward.governance.checks.context import EvaluationContext
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.checks.shadow_inputs import ShadowInputSelector
from promptward.governance.checks.summaries import (
    build_comparison_message,
    build_sample_row,
    compute_mean_scores,
    compute_totals,
)
from promptward.governance.environments import format_command
from promptward.governance.evaluations import EffectEstimate, PromptEvaluationRecord, Samples, ShadowMetrics
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import SHADOW_CHECK
from promptward.programs.definition import ProgramFile
from promptward.programs.metrics.registry import list_judges
from promptward.programs.models.budget import Budget

_ALPHA = 0.05
_DEFAULT_CALL_COUNT = 200
_MAX_SAMPLE_ROWS = 100
_VERDICT_PRECEDENCE: tuple[Verdict, ...] = ("candidate_worse", "candidate_better", "no_material_difference")


def run_shadow_check(context: EvaluationContext) -> None:
    shadow_run = ShadowRun(context)
    shadow_run.run([shadow_run.inputs.select_recorded_calls(shadow_run.default_call_count)])


class ShadowRun:
    """One shadow run. The constructor checks its preconditions."""

    def __init__(self, context: EvaluationContext) -> None:
        self._context = context
        with context.store.read_transaction() as reader:
            self._input = check_input = context.load_input(reader, action="shadow")
            if not check_input.baseline:
                raise CheckPreconditionError(
                    f"Cannot shadow {check_input.title}: there is no active release to compare it with."
                )
            self._baseline = check_input.baseline
            rules = check_input.rules
            pairwise_judges = {rules.shadow_judge} if rules.shadow_criterion else set()
            judge_ids = list_judges(check_input.config.metric) | pairwise_judges
            self._judges = load_live_releases(JournalView(reader), judge_ids)
        if rules.shadow_needs_approval and not check_input.gate_input.approvals:
            raise CheckPreconditionError(
                f"{check_input.title} must be approved before it is shadowed, because of shadow_needs_approval.",
                next_step=format_command(f"approve {context.proposal_id} --shadow-only", context.environment),
            )
        self._require_no_side_effects()
        self.inputs = ShadowInputSelector(context.store, check_input)
        self.default_call_count = max(_DEFAULT_CALL_COUNT, rules.min_shadow_calls)

    def run(
        self, batches: Iterable[Sequence[ShadowInput]], *, endless: bool = False
    ) -> tuple[PromptEvaluationRecord, list[ShadowResult]]:
        """Run `batches` within the budget, and record the evaluation. With `endless`, Ctrl-C stops it normally."""
        check_input = self._input
        results, budget, stop_reason = self._run_batches(batches, endless=endless)
        if not results:
            raise CheckPreconditionError(
                f"There is nothing to shadow {check_input.prompt_id} on: training and holdout examples are excluded. "
                "Record calls with prompts.record(), or pass inputs with `promptward shadow --file`."
            )
        verdict, metrics = _compute_verdict(results, self.inputs.excluded_count, check_input.rules.margin)
        disagreements = [result for result in results if not result.outputs_match][:_MAX_SAMPLE_ROWS]
        rows = (build_sample_row(result.pair, scored=bool(result.shadow_input.label)) for result in disagreements)
        samples = Samples(rows=tuple(rows))
        with self._context.write_transaction() as writer:
            evaluation = PromptEvaluationRecord(
                evaluation_kind=SHADOW_CHECK,
                conditions=check_input.conditions,
                baseline_prompt_version=check_input.baseline_version,
                verdict=verdict,
                shadow=metrics,
                samples=writer.put_record(samples),
            )
            self._context.record_evaluation(writer, check_input.prompt_id, evaluation)
            run_results = [
                ExampleResult(pair.example, pair.candidate, pair.baseline, is_scored=bool(shadow_input.label))
                for shadow_input, pair, _ in results
            ]
            fields = {"source": "calls", "verdict": verdict, "stop_reason": stop_reason}
            self._context.record_run(writer, "shadow", check_input, run_results, budget, **fields)
            writer.enqueue_message(
                build_comparison_message(
                    check_input.proposal, self._baseline, check_input.candidate, evaluation, samples
                )
            )
        return evaluation, results

    def _run_batches(
        self, batches: Iterable[Sequence[ShadowInput]], *, endless: bool
    ) -> tuple[list[ShadowResult], Budget, str | None]:
        """Return the results, the budget that they used, and the limit that ended the run, if one did."""
        rules = self._input.rules
        results: list[ShadowResult] = []
        with self._context.create_runner(self._input.config.metric, self._judges) as runner:
            shadow_runner = ShadowRunner(
                runner, self._baseline, self._input.candidate, rules.shadow_judge, rules.shadow_criterion
            )
            budget = runner.models.budget
            budget.start_segment()
            stop_reason = None

            def on_result(result: ShadowResult) -> None:
                results.append(result)
                self._context.progress("Shadowing", budget.fraction_used, f"{len(results)} calls")

            try:
                with suppress(*([KeyboardInterrupt] if endless else [])):
                    for batch in batches:
                        shadow_runner.run(batch, on_result)
                        if budget.fraction_used >= 1:
                            break
            except BudgetExceededError as error:
                stop_reason = error.limit
            return sorted(results, key=lambda result: result.pair.example.example_id), budget, stop_reason

    def _require_no_side_effects(self) -> None:
        """Refuse a Python module without `side_effects = false`, because its code can call tools outside DSPy."""
        workspace = self._context.workspace
        path = workspace.get_program_file(self._input.prompt_id)
        has_module = self._input.candidate.program.module or self._baseline.program.module
        if has_module and ProgramFile.read(path).side_effects is not False:
            raise CheckPreconditionError(
                f"{self._input.prompt_id} is a Python module, and a shadow run would execute it and its tools on real "
                f"inputs. If safe, set side_effects = false at the top of {workspace.format_relative_path(path)}."
            )


def _compute_verdict(
    results: Sequence[ShadowResult], excluded_count: int, margin: float
) -> tuple[Verdict, ShadowMetrics]:
    """Combine the evidence. Unbiased labels and the judge can show a gain or a loss, format failures only a loss."""
    require_both_answered([result.pair for result in results])
    labelled = [result for result in results if result.shadow_input.label == "fair"]
    corrected = [result for result in results if result.shadow_input.label == "correction"]
    judged = [result for result in results if result.preference is not None]
    alpha = _ALPHA / 2 if labelled and judged else _ALPHA
    labels = _estimate_effect(labelled, lambda result: result.pair.difference, alpha, margin)
    preference = _estimate_effect(judged, lambda result: result.preference or 0, alpha, margin)
    format_effect = _estimate_effect(results, lambda result: result.failure_reduction, _ALPHA, margin)
    verdicts = {effect.verdict for effect in (labels, preference) if effect}
    if format_effect and format_effect.verdict == "candidate_worse":
        verdicts.add(format_effect.verdict)
    baseline_score, candidate_score = (
        compute_unit_means(group_pairs([result.pair for result in labelled])) if labelled else (None, None)
    )
    metrics = ShadowMetrics(
        calls=len(results),
        left_out=excluded_count,
        agreement=fmean(result.outputs_match for result in results),
        baseline=compute_totals([result.pair.baseline for result in results]).replace(score=baseline_score),
        candidate=compute_totals([result.pair.candidate for result in results]).replace(score=candidate_score),
        labels=labels,
        preference=preference,
        corrected=len(corrected),
        corrected_scores=compute_mean_scores([result.pair for result in corrected]) if corrected else None,
    )
    return next((verdict for verdict in _VERDICT_PRECEDENCE if verdict in verdicts), "insufficient_data"), metrics


def _estimate_effect(
    results: Sequence[ShadowResult], get_gain: Callable[[ShadowResult], float], alpha: float, margin: float
) -> EffectEstimate | None:
    gains = {result.pair.example.example_id: get_gain(result) for result in results}
    if not (units := build_units((result.pair.example for result in results), shuffle_seed="shadow")):
        return None
    test = PairedTest.from_differences(
        [fmean(gains[example.example_id] for example in unit) for unit in units], alpha, margin
    )
    return EffectEstimate(
        units=test.unit_count, mean=fmean(test.differences), interval=test.interval, alpha=alpha, verdict=test.verdict
    )
