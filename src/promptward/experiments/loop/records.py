"""The stored records of a loop test."""

from typing import Any, Literal

from promptward.common.records import Record, TaggedRecord
from promptward.datasets.examples.example import Split

LoopOutcome = Literal["improved", "no_effect", "worsened", "indeterminate", "test_incomplete"]
LoopTrigger = Literal["manual", "scheduled_sample", "tie_diagnostic"]


class QualitativeDelta(Record):
    findings_before: int
    findings_after: int
    resolved_finding_ids: tuple[str, ...]
    new_finding_ids: tuple[str, ...]
    regressed_outcome_ids: tuple[str, ...]  # the criteria whose score decreased


class LoopEffectivenessTestRunRecord(TaggedRecord):
    """The result of one case."""

    stored_kind = "LoopEffectivenessTestRunRecord"

    test_run_id: str
    task_id: str
    trigger: LoopTrigger
    split: Split | None = None
    original_artifact: str | None = None  # a holdout case has no text
    revised_artifact: str | None = None
    baseline_judge_result: dict[str, float] | None = None
    revised_judge_result: dict[str, float] | None = None
    score_delta_by_dimension: dict[str, float]
    qualitative_delta: QualitativeDelta
    loop_iterations: int
    total_cost_usd: float | None = None  # cost and latency exclude the judge's calls
    total_latency_ms: float | None = None
    outcome: LoopOutcome
    fault: str | None = None
    schema_version: Literal[1] = 1


class ProgressSignal(Record):
    downstream_outcome_delta: float | None = None
    findings_resolved_count: int | None = None
    new_findings_count: int | None = None
    regression_count: int


class ProcessSupervisionRecord(TaggedRecord):
    """One step of one case."""

    stored_kind = "ProcessSupervisionRecord"

    test_run_id: str
    task_id: str
    step: int
    pipeline_stage: Literal["evaluation", "revision_execution", "revalidation"]
    prompt_id: str
    input_snapshot: dict[str, Any]
    output: dict[str, Any]
    actual_local_success: Literal["success", "partial", "failure", "unknown"]
    progress_signal: ProgressSignal
    label_source: Literal["loop_effectiveness_test"] = "loop_effectiveness_test"
    schema_version: Literal[1] = 1


class LoopReport(Record):
    """The totals of a loop test. It contains no case text, so it can be stored in the journal.

    Attributes:
        test_run_id: The id of the run.
        name: The name of the loop test.
        versions: The versions of the evaluator, the revisor and the judge.
        cases: The number of cases.
        outcomes: The number of cases with each outcome.
        verdict: `helps`, `hurts` or `unproven`, or `None` unless every case finished.
        tested_cases: The number of cases behind the verdict and the scores. Cases that either prompt could have
            learned from are excluded, unless they prove a loss.
        tested_groups: The number of their groups. Each mean counts a group once.
        are_training_cases: `True` if no case was unseen, so that the scores cannot prove a gain.
        baseline_score: The judge's mean score before revision, from 0 to 1.
        revised_score: The judge's mean score after revision.
        interval: The confidence interval of the gain.
        score_delta_by_dimension: The mean change in score, by criterion.
        findings_resolved: The number of findings that revision resolved.
        new_findings: The number of findings that appeared after revision.
        false_fixes: The number of revisions that the evaluator passed, but the judge did not score higher.
        passed_unrevised: The number of cases in which the evaluator found nothing, so that the revisor did not run.
        passed_with_errors: How many of those have an error, according to their reference or the judge.
        cost_per_case_usd: The loop's mean cost in US dollars, or `None` if unknown.
        latency_per_case_ms: The loop's mean latency in milliseconds, or `None` if unknown.
    """

    test_run_id: str
    name: str
    versions: dict[str, str]
    cases: int
    outcomes: dict[LoopOutcome, int]
    verdict: Literal["helps", "hurts", "unproven"] | None = None
    tested_cases: int | None = None
    tested_groups: int | None = None
    are_training_cases: bool | None = None
    baseline_score: float | None = None
    revised_score: float | None = None
    interval: tuple[float, float] | None = None
    score_delta_by_dimension: dict[str, float]
    findings_resolved: int
    new_findings: int
    false_fixes: int
    passed_unrevised: int | None = None
    passed_with_errors: int | None = None
    cost_per_case_usd: float | None = None
    latency_per_case_ms: float | None = None
