"""The `loop` and `judge` commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands.policy import render_policy_proposal
from promptward.cli.context import EXIT_REFUSED, CommandContext, CommandGroup, CommandResult
from promptward.presentation.text import (
    format_count,
    format_counts,
    format_gain,
    format_section_lines,
    format_table,
    format_usage,
)

if TYPE_CHECKING:
    from promptward.types import LoopTestResult

LoopName = Annotated[str, Argument(help="Name of a loop test in experiments/.")]
_VERDICTS = {
    "helps": "The loop helps: the improvement is statistically significant.",
    "hurts": "The loop makes outputs worse: the regression is statistically significant.",
    "unproven": "The loop has no statistically significant effect.",
}
_TRAINING_CASES_MESSAGE = (
    "No gain can be proved, because the prompts could have learned from every case. Add new cases."
)


def run_loop_test(
    command_context: CommandContext,
    name: LoopName,
    rounds: Annotated[int | None, Option(help="Maximum number of revisions per case.")] = None,
    max_cases: Annotated[int | None, Option(help="Use a random sample of this many cases.")] = None,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
) -> CommandResult:
    """Measure whether an evaluator and a revisor improve outputs."""
    result = command_context.workbench.experiments.run_loop(
        name,
        rounds=rounds,
        max_cases=max_cases,
        max_calls=max_calls,
        max_tokens=max_tokens,
        max_usd=max_usd,
        max_seconds=max_seconds,
    )
    assert result.verdict and result.interval and result.baseline_score is not None and result.revised_score is not None
    cost = "unknown" if result.cost_per_case_usd is None else f"${result.cost_per_case_usd:.4f}"
    latency = "unknown" if result.latency_per_case_ms is None else f"{result.latency_per_case_ms / 1000:.1f} s"
    dimensions = format_table((key, f"{100 * delta:+.1f}") for key, delta in result.score_delta_by_dimension.items())
    lines = [
        _TRAINING_CASES_MESSAGE if result.are_training_cases else _VERDICTS[result.verdict],
        f"The judge's score {result.baseline_score:.1%} -> {result.revised_score:.1%}, on {_describe_cases(result)}.",
        *[format_gain(result.revised_score - result.baseline_score, result.interval)] * (not result.are_training_cases),
        *format_section_lines(dimensions, "By dimension, in points:"),
        f"All cases: {', '.join(format_counts({str(outcome): count for outcome, count in result.outcomes.items()}))}.",
        f"Findings: {result.findings_resolved:,} resolved, {result.new_findings:,} new.",
        f"The evaluator passed {format_count(result.passed_unrevised or 0, 'case')} unrevised, "
        f"of which {result.passed_with_errors:,} had a known error. "
        f"It passed {format_count(result.false_fixes, 'revision')} with no gain.",
        f"Per case, the loop's cost is {cost} and its latency is {latency}.",
        format_usage(result.calls, result.tokens, result.cost_usd),
    ]
    next_step = None
    if result.traces_added:
        lines.append(
            f"Recorded {format_count(result.traces_added, 'edit trace')} for {result.evaluator} and {result.revisor}."
        )
        prompt_id = result.evaluator if result.passed_unrevised == result.cases else result.revisor
        next_step = f"promptward dataset curate {prompt_id}"
    return CommandResult(result, "\n".join(lines), next_step, EXIT_REFUSED if result.verdict == "hurts" else 0)


def _describe_cases(result: LoopTestResult) -> str:
    text = format_count(result.tested_cases or 0, "case")
    if result.tested_cases != result.cases:
        text = f"the {text} of {result.cases:,} that neither prompt has learned from"
    return text if result.tested_groups == result.tested_cases else f"{result.tested_groups:,} groups, with {text}"


def require_loop_test(command_context: CommandContext, name: LoopName) -> CommandResult:
    """Propose that the gate judges the evaluator and the revisor by this test."""
    return render_policy_proposal(command_context.workbench.policy.require_loop(name))


def calibrate_judge(
    command_context: CommandContext,
    judge_id: Annotated[str, Argument(metavar="JUDGE", help="The judge's prompt id.")],
    file: options.TableFile,
    pass_mark: Annotated[
        int | None, Option(help="Compare pass or fail at this score threshold, not exact scores.")
    ] = None,
    columns: options.ColumnMap = None,
    constants: options.ConstantFields = None,
    where: options.RowFilter = None,
    rename: options.LabelRenames = None,
    sheet: options.SheetName = None,
    max_calls: options.MaxCalls = None,
) -> CommandResult:
    """Measure a judge's agreement with reference labels."""
    selection = options.parse_selection(columns, constants, where, rename, sheet=sheet)
    result = command_context.workbench.experiments.calibrate(
        judge_id, file, pass_mark=pass_mark, max_calls=max_calls, **selection
    )
    kappa = "undefined, since there is only one class" if result.kappa is None else f"{result.kappa:.2f}"
    labels = list(next(iter(result.confusion.values())))
    confusion = format_table([("", *labels), *((label, *row.values()) for label, row in result.confusion.items())])
    lines = [f"{judge_id} agrees with {result.agreement:.1%} of {result.rows:,} labels. Cohen's kappa is {kappa}."]
    lines += format_section_lines(confusion, "Confusion matrix (rows: reference labels, columns: the judge):")
    if result.first_chosen is not None:
        lines.append(
            f"It chose the answer shown first {result.first_chosen:.1%} of the time, where 50% is no bias. "
            f"Swapping the answers changed {result.order_flips:.1%} of its verdicts; those count as ties."
        )
    return CommandResult(result, "\n".join([*lines, format_usage(result.calls, result.tokens, result.cost_usd)]))


loop_group = CommandGroup(
    "Test an evaluator and a revisor together.", {"run": run_loop_test, "require": require_loop_test}
)
judge_group = CommandGroup("Calibrate an LLM judge against reference labels.", {"calibrate": calibrate_judge})
