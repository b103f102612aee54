"""Summarizes a comparison: aggregate metrics, side-by-side samples, and the outbox message for MLflow."""

from collections.abc import Sequence
from statistics import fmean

from promptward.common.progress import ProgressCallback, create_progress_counter
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outbox_messages import (
    ComparisonFinished,
    ComparisonRow,
    ScoredOutput,
    format_comparison_key,
)
from promptward.experiments.outcome import Outcome, OutcomePair
from promptward.experiments.runner import ExampleJob, Runner
from promptward.experiments.statistics.comparison import compute_unit_means
from promptward.experiments.statistics.paired_test import PairedTest
from promptward.governance.checks.quotations import join_release_text
from promptward.governance.evaluations import ComparisonMetrics, OutcomeTotals, PromptEvaluationRecord, Samples
from promptward.governance.records import PromptChangeProposal
from promptward.governance.releases.diff import diff_releases
from promptward.programs.models.usage import Usage
from promptward.programs.release import Release
from promptward.prompts.passages import PassageIndex
from promptward.protocol.texts import iterate_texts
from promptward.redaction.personal_data import contains_personal_data


def compute_comparison_metrics(test: PairedTest, units: Sequence[Sequence[OutcomePair]]) -> ComparisonMetrics:
    pairs = [pair for unit in units for pair in unit]
    baseline_score, candidate_score = compute_unit_means(units)
    return ComparisonMetrics(
        task_success_rate_delta=fmean(test.differences),
        interval=test.interval,
        alpha=test.alpha,
        units=len(test.differences),
        units_available=test.unit_count,
        examples=len(pairs),
        wins=sum(difference > 0 for difference in test.differences),
        losses=sum(difference < 0 for difference in test.differences),
        baseline=compute_totals([pair.baseline for pair in pairs]).replace(score=baseline_score),
        candidate=compute_totals([pair.candidate for pair in pairs]).replace(score=candidate_score),
    )


def compute_totals(outcomes: Sequence[Outcome]) -> OutcomeTotals:
    usage = Usage.total(outcome.usage for outcome in outcomes)
    durations = [outcome.usage.seconds for outcome in outcomes if outcome.usage.seconds is not None]
    return OutcomeTotals(
        score=fmean(outcome.score for outcome in outcomes),
        failures=sum(outcome.failure is not None for outcome in outcomes),
        tokens=None if usage.tokens is None else usage.tokens / len(outcomes),
        cost_usd=None if usage.cost_usd is None else usage.cost_usd / len(outcomes),
        latency_ms=1000 * fmean(durations) if durations else None,
    )


def compute_mean_scores(pairs: Sequence[OutcomePair]) -> tuple[float, float]:
    """Return the mean scores of the baseline and the candidate."""
    return fmean(pair.baseline.score for pair in pairs), fmean(pair.candidate.score for pair in pairs)


def run_sample_examples(
    runner: Runner,
    baseline: Release,
    candidate: Release,
    examples: Sequence[PromptOptimizationExample],
    progress: ProgressCallback,
) -> list[OutcomePair]:
    jobs = [ExampleJob(release, example) for release in (baseline, candidate) for example in examples]
    outcomes = runner.run_jobs(jobs, create_progress_counter(progress, "Examples for the review", len(jobs)))
    return list(map(OutcomePair, examples, outcomes[: len(examples)], outcomes[len(examples) :], strict=True))


def build_sample_row(pair: OutcomePair, *, scored: bool = True) -> ComparisonRow:
    example = pair.example
    before, after = (
        ScoredOutput(output=dict(outcome.output), score=outcome.score if scored else None, feedback=outcome.feedback)
        for outcome in (pair.baseline, pair.candidate)
    )
    outputs = iterate_texts([before.output, after.output])
    return ComparisonRow(
        inputs=example.inputs,
        expected=example.expected,
        baseline=before,
        candidate=after,
        customer=example.customer,
        is_private=not example.is_quotable or any(map(contains_personal_data, outputs)) or None,
    )


def build_comparison_message(
    proposal: PromptChangeProposal,
    baseline: Release,
    candidate: Release,
    evaluation: PromptEvaluationRecord,
    samples: Samples,
) -> ComparisonFinished:
    """Build the MLflow message, without private rows or text that quotes the dataset."""
    baseline_version = evaluation.baseline_prompt_version or ""
    baseline_metrics: dict[str, float | None] = {}
    candidate_metrics: dict[str, float | None] = {}
    if metrics := evaluation.metrics:
        low, high = metrics.interval
        gain = {"gain": metrics.task_success_rate_delta, "gain_low": low, "gain_high": high, "units": metrics.units}
        baseline_metrics = _prefix_metrics("holdout", metrics.baseline)
        candidate_metrics = _prefix_metrics("holdout", metrics.candidate, **gain)
    if shadow_metrics := evaluation.shadow:
        baseline_metrics = _prefix_metrics("shadow", shadow_metrics.baseline)
        candidate_metrics = _prefix_metrics(
            "shadow", shadow_metrics.candidate, agreement=shadow_metrics.agreement, calls=shadow_metrics.calls
        )
    name_suffix = f"({proposal.proposal_id}{', shadow' if shadow_metrics else ''})"
    rows = [row for row in samples.rows if not row.is_private]
    diff = diff_releases(baseline, candidate, baseline_version, proposal.prompt_version)
    if proposal.quoted_rows:
        diff = f"The diff is not shown, because it quotes dataset rows. Run: promptward review {proposal.proposal_id}"
        passages = PassageIndex(join_release_text(candidate), join_release_text(baseline))
        rows = [
            row
            for row in rows
            if not any(map(passages.find_shared_passages, iterate_texts(row.candidate.to_json_dict())))
        ]
    return ComparisonFinished(
        prompt_id=proposal.prompt_id,
        key=format_comparison_key(proposal.proposal_id, evaluation.content_hash),
        proposal_id=proposal.proposal_id,
        name=f"{proposal.prompt_version} candidate {name_suffix}",
        baseline_name=f"{baseline_version} baseline {name_suffix}",
        parameters={
            "verdict": evaluation.verdict or "",
            "model": candidate.model.name,
            "examples_withheld": str(len(samples.rows) - len(rows)),
        },
        baseline_metrics=baseline_metrics,
        metrics=candidate_metrics,
        diff=diff,
        rows=tuple(rows),
    )


def _prefix_metrics(prefix: str, totals: OutcomeTotals, **extra_metrics: float) -> dict[str, float | None]:
    return {f"{prefix}_{name}": value for name, value in (totals.to_json_dict() | extra_metrics).items()}
