"""Formats a review in reading order: the change, the verdict, regressions, cost, and the gate's checklist."""

from collections.abc import Iterator

from promptward.experiments.outbox_messages import ComparisonRow
from promptward.governance.evaluations import (
    ComparisonMetrics,
    OutcomeTotals,
    PromptEvaluationRecord,
    ShadowMetrics,
    SliceResult,
)
from promptward.governance.gate import format_regression
from promptward.governance.policy import ADVICE_CHECK, LOOP_CHECK, REPOSITORY_CHECK, SHADOW_CHECK
from promptward.governance.proposals.review import Review
from promptward.governance.proposals.state import MIN_DIGEST_LENGTH
from promptward.governance.records import PromptChangeProposal
from promptward.presentation.text import (
    format_count,
    format_differences,
    format_gain,
    format_sections,
    format_table,
    format_truncated_values,
)

_MAX_EXAMPLES = 3
_MAX_DEMOS = 16
MAX_BREAKDOWN_ROWS = 12
_CHECKLIST_MARKERS = {"done": "[x]", "failed": "[!]", "open": "[ ]", "warning": "    warning:"}
SAMPLES_ERASED_MESSAGE = "The side-by-side examples were erased with a customer's content."
ADVICE_TITLE = "The improver's advice (written by a model; not an approval)"
DEMOS_TITLE = "Demonstrations that it adds"
DEMOS_NOTICE = "Activation publishes these rows in governance/releases.json. Check them for personal data."
UNPINNED_TITLE = "Not pinned, so it can change without a new version"
QUOTED_ROWS_TITLE = "Dataset rows that it quotes"
VERDICT_DESCRIPTIONS = {
    "candidate_better": "Yes: proved better.",
    "candidate_worse": "No: proved worse.",
    "no_material_difference": "No gain is proved, and a loss beyond the margin is ruled out.",
    "insufficient_data": "Not proved either way.",
}
_STOP_REASON_DESCRIPTIONS = {
    "no_holdout": "There are no eligible holdout examples. Label a random sample of real inputs, not only the "
    "ones that the model got wrong, and import it.",
    "new_inputs": "No holdout example has the candidate's new inputs. Import some that do, and rotate the holdout.",
    "baseline_retired": "The active release's model no longer exists, so there is nothing to compare with.",
    "unlikely_to_win": "The test stopped early, because proving a gain had become unlikely.",
}


def format_review_heading(review: Review) -> str:
    proposal = review.proposal
    state = "activated" if review.activated else review.approval_status.replace("_", " ")
    origin = f"a machine's candidate, submitted by {proposal.author}" if review.by_machine else f"by {proposal.author}"
    return f"{proposal.proposal_id}: {review.title}, {origin} ({state})"


def build_review_sections(review: Review) -> dict[str, str]:
    comparison = review.comparison
    metrics = comparison.metrics if comparison else None
    rows = review.samples.rows if review.samples else ()
    sections = {
        "Why": review.proposal.rationale,
        "What changed": review.diff,
        UNPINNED_TITLE: "\n".join(review.unpinned),
        QUOTED_ROWS_TITLE: "\n".join(format_quoted_rows(review)),
        DEMOS_TITLE: "\n".join(_format_demo_lines(review)),
        "Is it better?": "\n".join(format_verdict_lines(review, comparison)) if comparison else "",
        **build_other_test_sections(review),
        "What got worse": "\n".join(
            [
                *list_regressions(comparison),
                *_format_loss_lines(metrics, rows),
                *[SAMPLES_ERASED_MESSAGE] * review.samples_erased,
            ]
        ),
        **{title: _format_breakdown(results) for title, results in list_breakdowns(metrics)},
        "What got better": "\n".join(
            _format_example_lines([row for row in rows if compute_score_change(row) > 0], len(rows))
        ),
        "What it costs, for one example": _format_costs(metrics.baseline, metrics.candidate) if metrics else "",
        ADVICE_TITLE: format_advice(review),
        "Checklist": "\n".join(f"{_CHECKLIST_MARKERS[state]} {text}" for state, text in build_checklist(review)),
    }
    return {title: body for title, body in sections.items() if body}


def format_quoted_rows(review: Review) -> list[str]:
    """Return a warning that approval publishes the quoted passages, and one line for each passage."""
    if not isinstance(review.proposal, PromptChangeProposal) or not review.proposal.quoted_rows:
        return []
    ids_by_passage: dict[str, list[str]] = {}
    for row in review.proposal.quoted_rows:
        ids_by_passage.setdefault(row.passage, []).append(row.example_id[:MIN_DIGEST_LENGTH])
    lines = ["Approval publishes these passages to prompts/ and MLflow. Check them for personal data."]
    for passage, example_ids in sorted(ids_by_passage.items()):
        suffix = f" and {len(example_ids) - 1:,} more" if len(example_ids) > 1 else ""
        lines.append(f'{example_ids[0]}{suffix}: "{passage}"')
    return lines


def _format_demo_lines(review: Review) -> Iterator[str]:
    if demos := review.added_demos:
        yield DEMOS_NOTICE
    for demo in demos[:_MAX_DEMOS]:
        yield f"  {format_truncated_values(demo.inputs, 110)} -> {format_truncated_values(demo.outputs)}"
    if len(demos) > _MAX_DEMOS:
        yield f"The review page and --json have all {len(demos):,}, in full."


def build_other_test_sections(review: Review) -> dict[str, str]:
    checks = review.find_evaluation(REPOSITORY_CHECK)
    loop = review.find_evaluation(LOOP_CHECK)
    shadow = review.find_evaluation(SHADOW_CHECK)
    shadow_lines = format_shadow_lines(shadow.verdict, shadow.shadow) if shadow and shadow.shadow else ()
    return {
        "In the repository's checks": (checks.report or "") if checks else "",
        "In the loop test": "\n".join(_format_loop_lines(loop)) if loop else "",
        "In the shadow run": "\n".join(shadow_lines),
    }


def format_review(review: Review) -> str:
    sections = format_sections(build_review_sections(review))
    return "\n\n".join([format_review_heading(review), *sections, f"Digest: {review.digest[:MIN_DIGEST_LENGTH]}"])


def format_verdict_lines(review: Review, comparison: PromptEvaluationRecord) -> Iterator[str]:
    yield f"{VERDICT_DESCRIPTIONS[comparison.verdict or '']} ({comparison.verdict})"
    if metrics := comparison.metrics:
        yield from _format_gain_lines("Holdout score", metrics)
        attempt = f"Attempt {metrics.attempt} against {comparison.baseline_prompt_version}"
        yield f"{attempt}. Uses of this holdout so far: {review.holdout_uses}."
    yield f"Replies came from: {comparison.conditions.endpoint}." if metrics else "Nothing was compared."
    if comparison.ending in _STOP_REASON_DESCRIPTIONS:
        yield _STOP_REASON_DESCRIPTIONS[comparison.ending]
    if required_example_count := comparison.examples_needed:
        condition = "they resemble the current ones" if metrics else "the candidate changes no outputs"
        yield f"A holdout of about {required_example_count:,} examples would give a verdict, if {condition}."
        if metrics:
            yield "Import more, then run `promptward dataset rotate`."
    elif comparison.verdict == "insufficient_data" and metrics:
        yield "These results do not suggest that more examples would prove a gain."


def format_advice(review: Review) -> str:
    evaluation = review.find_evaluation(ADVICE_CHECK)
    opinion = evaluation and evaluation.opinion
    return f"{opinion.text}\nRisk: {opinion.risk}" if opinion else ""


def _format_gain_lines(label: str, metrics: ComparisonMetrics) -> Iterator[str]:
    scores = f"{metrics.baseline.score:.1%} -> {metrics.candidate.score:.1%}"
    yield f"{label} {scores}, on {metrics.units} of {metrics.units_available} {name_units(metrics)}."
    if metrics.examples and metrics.examples != metrics.units:
        yield f"Those groups have {metrics.examples:,} examples. The scores and the gain count each group once."
    yield format_gain(metrics.task_success_rate_delta, metrics.interval, metrics.alpha)


def name_units(metrics: ComparisonMetrics) -> str:
    if metrics.examples is None:
        return "examples or groups"
    return "examples" if metrics.examples == metrics.units else "groups"


def _format_loop_lines(evaluation: PromptEvaluationRecord) -> Iterator[str]:
    yield f"{VERDICT_DESCRIPTIONS[evaluation.verdict or '']} ({evaluation.verdict})"
    if evaluation.metrics:
        yield from _format_gain_lines("The judge's score of the loop's result", evaluation.metrics)
    else:
        yield "No case is unseen. Add cases to the loop test, and run `promptward policy propose`."
    if evaluation.examples_needed:
        yield f"About {evaluation.examples_needed:,} cases would give a verdict, if they resemble the current ones."


def format_shadow_lines(verdict: str | None, metrics: ShadowMetrics) -> Iterator[str]:
    baseline = metrics.baseline
    candidate = metrics.candidate
    yield f"{VERDICT_DESCRIPTIONS[verdict or '']} ({verdict})"
    excluded_suffix = (
        f" {metrics.left_out:,} more were excluded, as training or holdout examples." if metrics.left_out else ""
    )
    yield f"It agrees with the active release on {metrics.agreement:.1%} of {metrics.calls:,} calls.{excluded_suffix}"
    yield f"Truncated or unparsable replies: {baseline.failures} -> {candidate.failures}."
    if effect := metrics.labels:
        yield f"Score {baseline.score:.1%} -> {candidate.score:.1%}, on {effect.units:,} labelled calls or groups."
        yield format_gain(effect.mean, effect.interval, effect.alpha)
    if effect := metrics.preference:
        gain = format_gain(effect.mean, effect.interval, effect.alpha)
        yield f"By the judge's preference (win rate minus loss rate): {gain}"
    if scores := metrics.corrected_scores:
        yield (
            f"Score {scores[0]:.1%} -> {scores[1]:.1%} on {metrics.corrected:,} calls that people chose to edit or "
            "rate. That is not a random sample, so it does not affect the verdict."
        )
    if not (metrics.labels or metrics.preference):
        yield "Quality was not measured: there is no reviewed sample and no judge."
    yield from _format_costs(baseline, candidate).split("\n")


def list_regressions(comparison: PromptEvaluationRecord | None) -> list[str]:
    return [f"Regression: {regression}." for regression in (comparison and comparison.regressions) or ()]


def list_breakdowns(metrics: ComparisonMetrics | None) -> Iterator[tuple[str, list[tuple[str, SliceResult]]]]:
    """Yield each table's title and rows, the largest loss first."""
    if metrics:
        tables = {
            "Recall per label": metrics.recall_per_label,
            "Score per tag": metrics.score_per_tag,
            "Slices": metrics.slices,
        }
        for title, results in tables.items():
            if results:
                yield title, sorted(results.items(), key=lambda item: item[1].candidate - item[1].baseline)


def _format_breakdown(results: list[tuple[str, SliceResult]]) -> str:
    rows = format_table(
        (name, f"{result.baseline:.1%} -> {result.candidate:.1%}", f"on {format_count(result.examples, 'example')}")
        for name, result in results[:MAX_BREAKDOWN_ROWS]
    )
    omitted_count = len(results) - MAX_BREAKDOWN_ROWS
    return rows + (f"\n{omitted_count} more, with no larger loss, are listed by --json." if omitted_count > 0 else "")


def _format_loss_lines(metrics: ComparisonMetrics | None, rows: tuple[ComparisonRow, ...]) -> Iterator[str]:
    if metrics:
        yield f"On the holdout it lost {metrics.losses} and won {metrics.wins} {name_units(metrics)}."
        if metrics.candidate.failures or metrics.baseline.failures:
            yield f"Truncated or unparsable replies: {metrics.baseline.failures} -> {metrics.candidate.failures}."
    yield from _format_example_lines([row for row in rows if compute_score_change(row) < 0], len(rows))


def compute_score_change(row: ComparisonRow) -> float:
    return (row.candidate.score or 0) - (row.baseline.score or 0)


def _format_example_lines(rows: list[ComparisonRow], sample_count: int) -> Iterator[str]:
    if sample_count:
        yield f"{len(rows)} of {sample_count} validation examples" + (
            ", such as:" if len(rows) > _MAX_EXAMPLES else ":" if rows else "."
        )
    for row in rows[:_MAX_EXAMPLES]:
        yield f"  {format_truncated_values(row.inputs, 110)}"
        before, after, expected = format_differences(row.baseline.output, row.candidate.output, row.expected)
        yield f"    was {before}, now {after}" + f"; expected {expected}" * bool(
            row.expected and row.candidate.score != 1
        )


def _format_costs(baseline: OutcomeTotals, candidate: OutcomeTotals) -> str:
    rows = build_cost_rows(baseline, candidate)
    return format_table(
        (label, "unknown" if old == new == "unknown" else f"{old} -> {new}") for label, old, new in rows
    )


def build_cost_rows(baseline: OutcomeTotals, candidate: OutcomeTotals) -> Iterator[tuple[str, str, str]]:
    formats = {
        "tokens": ("tokens", "{:,.0f}"),
        "cost_usd": ("cost", "${:.6f}"),
        "latency_ms": ("latency", "{:,.0f} ms"),
    }
    for name, (label, pattern) in formats.items():
        old, new = (
            "unknown" if value is None else pattern.format(value)
            for value in (getattr(baseline, name), getattr(candidate, name))
        )
        yield label, old, new


def build_checklist(review: Review) -> Iterator[tuple[str, str]]:
    """Yield each checklist item's state (`done`, `failed`, `open` or `warning`) and text."""
    decision = review.decision
    yield from (("failed", blocker) for blocker in decision.obstacles if not review.activated)
    for check in decision.checks:
        yield {"passed": "done", "failed": "failed"}.get(check.state, "open"), str(check)
        findings = [
            finding
            for evaluation in review.evaluations
            if evaluation.evaluation_kind == check.test
            for finding in evaluation.findings
        ]
        yield from (("warning", finding.message) for finding in findings if finding.severity == "warning")
    yield from (("done" if decision.approvals else "failed", format_regression(text)) for text in decision.regressions)
    for approval in decision.approvals:
        regression = f", who accepts the regression: {approval.accept_regression}" if approval.accept_regression else ""
        unproven = f", who accepts it unproven: {approval.accept_unproven}" if approval.accept_unproven else ""
        yield "done", f"{'signed' if approval.signature else 'approved'} by {approval.approver}{unproven}{regression}"
    if decision.approvals_needed:
        stale = f"; an earlier one is stale, because {decision.stale_approval}" if decision.stale_approval else ""
        waiver = ", with a reason for accepting it unproven" if decision.waivable else ""
        waiver += ", with a reason for accepting the regression" if decision.regressions else ""
        yield "open", f"approval: {decision.approvals_needed} needed{waiver}{stale}"
