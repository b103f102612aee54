"""Builds the records and the report of a loop test from its case results."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

from rapidfuzz import fuzz, process, utils

from promptward.datasets.examples.example import Split
from promptward.experiments.loop.labels import list_known_errors
from promptward.experiments.loop.records import (
    LoopEffectivenessTestRunRecord,
    LoopReport,
    LoopTrigger,
    ProcessSupervisionRecord,
    ProgressSignal,
    QualitativeDelta,
)
from promptward.experiments.loop.runner import LoopCaseResult, LoopStep, compute_mean_score
from promptward.experiments.statistics.comparison import build_units
from promptward.experiments.statistics.paired_test import PairedTest
from promptward.programs.metrics.base import MetricScore
from promptward.programs.models.usage import Usage
from promptward.protocol.digests import compute_digest
from promptward.protocol.schema import format_value

_MIN_FINDING_SIMILARITY = 80  # out of 100; a model rarely repeats a finding verbatim
_ID_LENGTH = 12
StepSuccess = Literal["success", "partial", "failure", "unknown"]
_EVALUATION_SUCCESS_BY_OUTCOME: dict[str, StepSuccess] = {"improved": "success", "worsened": "partial"}


def build_case_record(
    result: LoopCaseResult, split: Split, test_run_id: str, trigger: LoopTrigger
) -> LoopEffectivenessTestRunRecord:
    is_sealed = split == "holdout"
    original = result.case.inputs["artifact"]
    usage = result.usage
    failed_step = result.failed_step
    return LoopEffectivenessTestRunRecord(
        test_run_id=test_run_id,
        task_id=result.case.example_id[:_ID_LENGTH],
        trigger=trigger,
        split=split,
        original_artifact=None if is_sealed else original,
        revised_artifact=None if is_sealed or result.artifact == original else result.artifact,
        baseline_judge_result=_get_score_values(result.before),
        revised_judge_result=_get_score_values(result.after),
        score_delta_by_dimension=result.deltas,
        qualitative_delta=_compare_findings(result),
        loop_iterations=len(result.steps[1::2]),
        total_cost_usd=usage.cost_usd,
        total_latency_ms=None if usage.seconds is None else 1000 * usage.seconds,
        outcome=result.outcome,
        fault=str(result.error) if result.error else failed_step.result.failure_message if failed_step else None,
    )


def build_supervision_records(
    result: LoopCaseResult, split: Split, test_run_id: str
) -> Iterator[ProcessSupervisionRecord]:
    steps = result.steps
    regression_count = sum(delta < 0 for delta in result.deltas.values())
    for index, step in enumerate(steps):
        progress = ProgressSignal(
            downstream_outcome_delta=None if result.error else result.gain, regression_count=regression_count
        )
        success = _EVALUATION_SUCCESS_BY_OUTCOME.get(result.outcome, "unknown")
        if index % 2:  # a revision's success is determined by the next evaluation
            success = "unknown" if result.error else "failure"
            if (next_step := next(iter(steps[index + 1 :]), None)) and not next_step.result.failure:
                resolved = _find_unmatched_findings(steps[index - 1], next_step)
                new = _find_unmatched_findings(next_step, steps[index - 1])
                progress = progress.replace(findings_resolved_count=len(resolved), new_findings_count=len(new))
                success = "success" if not next_step.findings else "partial" if resolved else "failure"
        yield ProcessSupervisionRecord(
            test_run_id=test_run_id,
            task_id=result.case.example_id[:_ID_LENGTH],
            step=index + 1,
            pipeline_stage="revision_execution" if index % 2 else "revalidation" if index else "evaluation",
            prompt_id=step.release.prompt_id,
            input_snapshot={} if split == "holdout" else step.inputs,
            output=dict(step.result.output),
            actual_local_success="failure" if step.result.failure else success,
            progress_signal=progress,
        )


def build_loop_report(
    results: Sequence[LoopCaseResult], unseen_ids: Container[str], test_run_id: str, name: str, versions: dict[str, str]
) -> LoopReport:
    finding_deltas = list(map(_compare_findings, results))
    usage = Usage.total(result.usage for result in results)
    passed = [result for result in results if not (result.error or result.failed_step or result.steps[0].findings)]
    totals = LoopReport(
        test_run_id=test_run_id,
        name=name,
        versions=versions,
        cases=len(results),
        outcomes=dict(Counter(result.outcome for result in results).most_common()),
        score_delta_by_dimension={},
        findings_resolved=sum(len(delta.resolved_finding_ids) for delta in finding_deltas),
        new_findings=sum(len(delta.new_finding_ids) for delta in finding_deltas),
        false_fixes=sum(
            bool(delta.findings_before and not delta.findings_after and result.gain <= 0 and not result.error)
            for result, delta in zip(results, finding_deltas, strict=True)
        ),
        passed_unrevised=len(passed),
        passed_with_errors=sum(bool(list_known_errors(result)) for result in passed),
        cost_per_case_usd=None if usage.cost_usd is None else usage.cost_usd / len(results),
        latency_per_case_ms=None if usage.seconds is None else 1000 * usage.seconds / len(results),
    )
    return (
        totals if any(result.error for result in results) else totals.replace(**_estimate_effect(results, unseen_ids))
    )


def _estimate_effect(results: Sequence[LoopCaseResult], unseen_ids: Container[str]) -> dict[str, Any]:
    """A gain counts only on the cases in `unseen_ids`. A loss counts on any."""
    effect = _test_gain(results)
    unseen_results = [result for result in results if result.case.example_id in unseen_ids]
    if effect["verdict"] == "hurts":
        return effect
    if not unseen_results:
        return effect | {"verdict": "unproven", "interval": (-1, effect["interval"][1]), "are_training_cases": True}
    return _test_gain(unseen_results)


def _test_gain(results: Sequence[LoopCaseResult]) -> dict[str, Any]:
    results_by_id = {result.case.example_id: result for result in results}
    units = build_units((result.case for result in results), shuffle_seed="loop")

    def list_unit_means(get_value: Callable[[LoopCaseResult], float]) -> list[float]:
        return [fmean(get_value(results_by_id[case.example_id]) for case in unit) for unit in units]

    def compute_mean_delta(name: str) -> float:
        return fmean(list_unit_means(lambda result: result.deltas[name]))

    test = PairedTest.from_differences(list_unit_means(lambda result: result.gain), alpha=0.05, margin=0)
    return {
        "verdict": {"candidate_better": "helps", "candidate_worse": "hurts"}.get(test.verdict, "unproven"),
        "tested_cases": len(results),
        "tested_groups": len(units),
        "baseline_score": fmean(list_unit_means(lambda result: compute_mean_score(result.before))),
        "revised_score": fmean(list_unit_means(lambda result: compute_mean_score(result.after))),
        "interval": test.interval,
        "score_delta_by_dimension": {name: compute_mean_delta(name) for name in results[0].deltas},
    }


def _compare_findings(result: LoopCaseResult) -> QualitativeDelta:
    evaluations = [step for step in result.steps[::2] if not step.result.failure]
    first, last = (evaluations[0], evaluations[-1]) if evaluations else (None, None)
    return QualitativeDelta(
        findings_before=len(first.findings) if first else 0,
        findings_after=len(last.findings) if last else 0,
        resolved_finding_ids=_find_unmatched_findings(first, last) if first and last else (),
        new_finding_ids=_find_unmatched_findings(last, first) if first and last else (),
        regressed_outcome_ids=tuple(name for name, delta in result.deltas.items() if delta < 0),
    )


def _find_unmatched_findings(step: LoopStep, other: LoopStep) -> tuple[str, ...]:
    """Return the ids of the findings in `step` that have no fuzzy match in `other`."""
    others = list(map(_normalize_finding, other.findings))
    return tuple(
        compute_digest(finding)[:_ID_LENGTH]
        for finding in step.findings
        if not process.extractOne(
            _normalize_finding(finding), others, scorer=fuzz.token_sort_ratio, score_cutoff=_MIN_FINDING_SIMILARITY
        )
    )


def _normalize_finding(finding: Any) -> str:
    return utils.default_process(
        " ".join(map(format_value, finding.values() if isinstance(finding, dict) else [finding]))
    )


def _get_score_values(scores: Mapping[str, MetricScore] | None) -> dict[str, float] | None:
    return {name: score.value for name, score in scores.items()} if scores else None
