"""The `improve` commands, and `report`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.context import (
    EXIT_FAILURE,
    EXIT_REFUSED,
    CommandContext,
    CommandGroup,
    CommandResult,
    with_env_option,
)
from promptward.presentation.formatters import format_command
from promptward.presentation.improver import (
    format_issue,
    format_outcome,
    format_recommendation,
    format_recommendation_heading,
)
from promptward.presentation.text import format_counts, format_section_lines, format_table, format_usage

if TYPE_CHECKING:
    from promptward.types import ImproverScanResult, RecommendationDetails

IssueOrRecommendationId = Annotated[
    str, Argument(metavar="ISSUE|RECOMMENDATION", help="Issue or recommendation id, such as i-7 or r-7.")
]


@with_env_option
def scan_for_issues(command_context: CommandContext) -> CommandResult:
    """Detect issues, and measure the outcomes of live changes. No model is called."""
    result = command_context.workbench.improver.scan()
    next_step = f"promptward improve diagnose {result.raised[0].issue_id}" if result.raised else None
    return CommandResult(result, "\n".join(_format_scan(result)), next_step)


@with_env_option
def run_reviews(
    command_context: CommandContext,
    due: Annotated[bool, Option("--due", help="Run only the reviews that are due and have new evidence.")] = False,
) -> CommandResult:
    """Run the daily, weekly and monthly reviews."""
    result = command_context.workbench.improver.run(due=due)
    if not result.cadences:
        return CommandResult(result, "No due review has new evidence.")
    lines = [f"Reviews: {', '.join(result.cadences)}.", *(f"Ran the loop test {name}." for name in result.loop_tests)]
    lines += [
        *_format_scan(result),
        *map(format_recommendation_heading, result.recommendations),
        *format_section_lines("\n".join(result.problems), "Not completed:"),
        format_usage(result.calls, result.tokens, result.cost_usd),
    ]
    next_step = (
        f"promptward improve show {result.recommendations[0].recommendation_id}" if result.recommendations else None
    )
    return CommandResult(result, "\n".join(lines), next_step, EXIT_FAILURE if result.problems else 0)


@with_env_option
def list_issues(
    command_context: CommandContext, closed: Annotated[bool, Option("--all", help="Include closed issues.")] = False
) -> CommandResult:
    """List the issues, each with its recommendations."""
    issues = command_context.workbench.improver.issues(closed=closed)
    return CommandResult({"issues": issues}, "\n".join(map(format_issue, issues)) or "No issues.")


def show_issue_or_recommendation(
    command_context: CommandContext,
    name: IssueOrRecommendationId,
    diff: Annotated[bool, Option("--diff", help="Print only the diff.")] = False,
) -> CommandResult:
    """Show an issue or a recommendation."""
    improver = command_context.workbench.improver
    if name.startswith("r-") or diff:
        recommendation = improver.recommendation(name)
        if not diff:
            return _render_recommendation(recommendation)
        content = recommendation.content
        return CommandResult(recommendation, content.diff.removesuffix("\n") if content else "")
    issue = improver.issue(name)
    next_step = f"promptward improve diagnose {name}" if issue.state == "open" else None
    return CommandResult(
        issue, f"{format_issue(issue)}\n  Evidence: {', '.join(issue.evidence_refs) or 'as above'}", next_step
    )


@with_env_option
def diagnose_issue(
    command_context: CommandContext,
    name: Annotated[str, Argument(metavar="ISSUE|ID", help="An issue id, or the id of a prompt to audit.")],
    question: Annotated[str | None, Option(help="The question that an audit should investigate.")] = None,
    tiers: Annotated[
        list[int] | None, Option("--tier", min=1, max=4, help="Allow only changes of this tier. Repeatable.")
    ] = None,
    generalize: Annotated[bool, Option("--generalize", help="Allow a general change based on a single run.")] = False,
    max_usd: options.MaxUsd = None,
    max_tokens: options.MaxTokens = None,
    max_calls: options.MaxCalls = None,
) -> CommandResult:
    """Find the root cause with the tie_main prompt, and recommend one change."""
    recommendation = command_context.workbench.improver.diagnose(
        name,
        question=question,
        tiers=tiers or (1, 2, 3, 4),
        generalize=generalize,
        max_usd=max_usd,
        max_tokens=max_tokens,
        max_calls=max_calls,
    )
    return _render_recommendation(recommendation, EXIT_REFUSED if recommendation.state == "failed_checks" else 0)


def accept_recommendation(
    command_context: CommandContext,
    name: Annotated[str, Argument(metavar="RECOMMENDATION", help="Recommendation id, such as r-7.")],
) -> CommandResult:
    """Open a proposal from a recommendation. It must pass the gate like any other."""
    improver = command_context.workbench.improver
    recommendation = improver.accept(name)
    environment = improver.issue(recommendation.issue_id).environment
    if recommendation.proposal_id:
        verb = "review" if recommendation.change_kind == "rubric_refinement" else "evaluate"
        return CommandResult(
            recommendation,
            f"Opened {recommendation.proposal_id}.",
            format_command(f"{verb} {recommendation.proposal_id}", environment),
        )
    if recommendation.change_kind == "prompt_optimization":
        return CommandResult(
            recommendation,
            f"Wrote experiments/{name}.toml.",
            format_command(f"optimize --experiment {name}", environment),
        )
    message = "No file was changed. Read the diff, apply it yourself, and propose the program."
    return CommandResult(recommendation, message, f"promptward improve show {name} --diff")


def reject_issue_or_recommendation(
    command_context: CommandContext, name: IssueOrRecommendationId, reason: options.Reason
) -> CommandResult:
    """Reject a recommendation, or dismiss an issue."""
    result = command_context.workbench.improver.reject(name, reason)
    return CommandResult(result, f"{name} is {result.state}.")


@with_env_option
def show_report(command_context: CommandContext) -> CommandResult:
    """Show what has been observed, proposed, evaluated, approved and made live."""
    from promptward.presentation.runs import format_run_table

    result = command_context.workbench.report()
    lines = []
    for stage in ("observed", "proposed", "evaluated", "approved", "live"):
        counts = ", ".join(format_counts(result.counts)) if stage == "observed" else ""
        parts = [counts, format_table((item.id, item.subject, item.text) for item in getattr(result, stage))]
        lines += format_section_lines("\n".join(filter(None, parts)) or "Nothing.", stage.capitalize())
    lines += format_section_lines(format_run_table(result.runs) if result.runs else "", "Latest runs")
    lines += format_section_lines(", ".join(format_counts(result.outcomes)), "Outcomes of the improver's changes")
    return CommandResult(result, "\n".join(lines))


def _format_scan(result: ImproverScanResult) -> list[str]:
    outcomes = [
        f"{outcome.recommendation_id}: {format_outcome(outcome)}{'' if outcome.final else ' Preliminary.'}"
        for outcome in result.outcomes
    ]
    return [*(map(format_issue, result.raised) if result.raised else ["No new issues."]), *outcomes]


def _render_recommendation(recommendation: RecommendationDetails, exit_code: int = 0) -> CommandResult:
    next_step = (
        f"promptward improve accept {recommendation.recommendation_id}" if recommendation.state == "waiting" else None
    )
    return CommandResult(recommendation, format_recommendation(recommendation), next_step, exit_code)


group = CommandGroup(
    "Detect recurring failures, and recommend fixes.",
    {
        "scan": scan_for_issues,
        "list": list_issues,
        "show": show_issue_or_recommendation,
        "diagnose": diagnose_issue,
        "accept": accept_recommendation,
        "reject": reject_issue_or_recommendation,
        "run": run_reviews,
    },
)
