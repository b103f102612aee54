"""The stored result of one gate check on one proposal."""

from typing import Literal

from pydantic import Field

from promptward.common.records import Record
from promptward.experiments.outbox_messages import ComparisonRow
from promptward.experiments.statistics.verdict import Verdict
from promptward.governance.policy import CheckName
from promptward.governance.records import Conditions
from promptward.prompts.lint import LintFinding

StopReason = Literal[
    "settled", "data_ended", "unlikely_to_win", "no_holdout", "new_inputs", "baseline_retired", "no_cases"
]


class OutcomeTotals(Record):
    """Per-example means for one release, and its failure count."""

    score: float | None = None
    failures: int  # the number of truncated or unparsable replies
    tokens: float | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None


class SliceResult(Record):
    """Mean scores of the baseline and the candidate on a subset of the examples."""

    examples: int
    baseline: float
    candidate: float


class ComparisonMetrics(Record):
    """Aggregate results of a paired comparison. They contain no holdout example."""

    task_success_rate_delta: float
    interval: tuple[float, float]
    alpha: float
    attempt: int | None = None  # the attempt number on this holdout
    units: int
    units_available: int
    examples: int | None = None  # in `units`. The scores, the gain, `wins` and `losses` count each unit once.
    wins: int
    losses: int
    baseline: OutcomeTotals
    candidate: OutcomeTotals
    slices: dict[str, SliceResult] = Field(default_factory=dict)
    recall_per_label: dict[str, SliceResult] | None = None
    score_per_tag: dict[str, SliceResult] | None = None


class EffectEstimate(Record):
    """The mean paired difference, with its confidence interval and verdict."""

    units: int
    mean: float
    interval: tuple[float, float]
    alpha: float
    verdict: Verdict


class ShadowMetrics(Record):
    """Aggregate results of a shadow run."""

    calls: int
    left_out: int  # inputs excluded because they are training or holdout examples
    agreement: float
    baseline: OutcomeTotals  # `score` is None without unbiased labels
    candidate: OutcomeTotals
    labels: EffectEstimate | None = None
    preference: EffectEstimate | None = None  # from the pairwise judge
    corrected: int  # calls labelled by a correction, not by a random sample
    corrected_scores: tuple[float, float] | None = None


class Samples(Record):
    """Outputs of both releases on the same inputs. They are stored separately, so that they can be erased."""

    rows: tuple[ComparisonRow, ...]


class AdvisorOpinion(Record):
    """The advisor's assessment of a proposal."""

    text: str
    risk: str


class PromptEvaluationRecord(Record):
    """The result of one gate check, and the conditions under which it ran."""

    evaluation_kind: CheckName
    conditions: Conditions
    findings: tuple[LintFinding, ...] = ()  # any error fails the check
    regressions: tuple[str, ...] | None = None  # each needs `accept_regression` on the approval
    baseline_prompt_version: str | None = None
    verdict: Verdict | None = None
    ending: StopReason | None = None
    metrics: ComparisonMetrics | None = None
    shadow: ShadowMetrics | None = None
    opinion: AdvisorOpinion | None = None
    report: str | None = None  # text summary of a repository's checks
    result: str | None = None  # hash of the full result of a repository's checks
    examples_needed: int | None = None
    samples: str | None = None  # hash of the `Samples` record
    schema_version: Literal[1] = 1
