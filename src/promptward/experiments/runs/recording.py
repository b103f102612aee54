"""Builds and stores the record of a run that has ended."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from promptward.common.timestamps import get_current_time
from promptward.errors import BudgetExceededError, PromptwardError
from promptward.experiments.outbox_messages import RunRecorded
from promptward.experiments.runs.analysis import SCORE_PRIOR, analyze_rows, estimate_interval
from promptward.experiments.runs.log import RunLog
from promptward.experiments.runs.records import Run, RunKind, StoredDetails
from promptward.experiments.runs.rows import ExampleResult, build_rows
from promptward.experiments.search.result import SearchResult
from promptward.programs.metrics.registry import Metric
from promptward.programs.models.budget import Budget
from promptward.programs.models.usage import Usage
from promptward.programs.release import Release
from promptward.store import Writer


@dataclass(frozen=True)
class RunRecorder:
    kind: RunKind
    release: Release
    metric: Metric
    environment: str
    person: str

    def store_run(
        self,
        writer: Writer,
        results: Sequence[ExampleResult],
        budget: Budget,
        *,
        search: SearchResult | None = None,
        **fields: Any,
    ) -> tuple[Run, StoredDetails]:
        """Store the run. `fields` are fields of `Run`, and replace those that `results` give."""
        results = list({result.example.example_id: result for result in results}.values())
        rows = build_rows(results, self.release.program, self.metric)
        run = Run(
            kind=self.kind,
            prompt_id=self.release.prompt_id,
            model=self.release.model.name,
            environment=self.environment,
            person=self.person,
            created_at=get_current_time(),
            metric_hash=self.metric.content_hash,
            calls=budget.segment_paid.calls,
            tokens=budget.segment_paid.tokens,
            cost_usd=budget.segment_paid.cost_usd,
            uncached_cost_usd=budget.segment_uncached.cost_usd,
            **_summarize_scores(results) | _summarize_usage([result.outcome.usage for result in results]) | fields,
        )
        details = StoredDetails(
            analysis=analyze_rows(rows),
            texts=None if run.prompt_version or search else self.release.texts,
            search=search,
            mirror_key=secrets.token_hex(8)
            if self.kind == "score"
            else None,  # the other kinds have their own messages
        )
        run = RunLog(writer).add(run, details, zip((result.example for result in results), rows, strict=True))
        if details.mirror_key:
            writer.enqueue_message(RunRecorded(prompt_id=run.prompt_id, run_id=run.run_id))
        return run, details


def describe_stop(error: BaseException) -> str:
    """Return the `stop_reason` of a run that `error` ended. It never quotes the error, which can quote an input."""
    if isinstance(error, BudgetExceededError):
        return error.limit
    return error.code if isinstance(error, PromptwardError) else "stopped"


def _summarize_scores(results: Sequence[ExampleResult]) -> dict[str, Any]:
    if not (scored := [result for result in results if result.is_scored]):
        return {}
    groups: dict[str, list[float]] = defaultdict(list)
    for result in scored:
        groups[result.example.group_key].append(result.outcome.score)
    baseline_scores = [result.baseline.score for result in scored if result.baseline]
    return {
        "mean": fmean(result.outcome.score for result in scored),
        "interval": estimate_interval(((sum(scores), len(scores)) for scores in groups.values()), SCORE_PRIOR),
        "baseline_mean": fmean(baseline_scores) if len(baseline_scores) == len(scored) else None,
        "scored": len(scored),
    }


def _summarize_usage(usages: Sequence[Usage]) -> dict[str, Any]:
    if not usages:
        return {}
    total = Usage.total(usages)
    latencies = sorted(1000 * usage.seconds for usage in usages if usage.seconds is not None)
    return {
        "tokens_per_example": None if total.tokens is None else total.tokens / len(usages),
        "cost_per_example_usd": None if total.cost_usd is None else total.cost_usd / len(usages),
        "latency_ms": median(latencies) if latencies else None,
        "latency_p95_ms": latencies[len(latencies) * 95 // 100] if latencies else None,
    }
