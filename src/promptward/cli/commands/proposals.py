"""Commands for the proposal lifecycle, from `propose` to `promote`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands.prompts import Predictor, TextFile, read_text_file, render_new_proposal
from promptward.cli.context import EXIT_REFUSED, CommandContext, CommandResult, to_json_data, with_env_option
from promptward.presentation.formatters import format_command
from promptward.presentation.text import format_usage

if TYPE_CHECKING:
    from promptward.types import ProposalEvaluationResult, Review

JunitFile = Annotated[Path | None, Option(metavar="FILE", help="Also write the gate checks as JUnit XML.")]
MarkdownFile = Annotated[Path | None, Option(metavar="FILE", help="Also write the review as Markdown.")]
UnprovenReason = Annotated[
    str | None, Option(metavar="REASON", help="Accept a manual edit whose evaluation is inconclusive.")
]
RegressionReason = Annotated[
    str | None, Option(metavar="REASON", help="Accept the label, tag or cost regressions that the review lists.")
]
ShadowOnly = Annotated[bool, Option("--shadow-only", help="Approve shadow runs only, not activation.")]


@with_env_option
def propose_change(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    reason: options.Reason,
    text_file: TextFile = None,
    model: Annotated[str | None, Option(help="The new model: a model name, or a table in promptward.toml.")] = None,
    program: Annotated[Path | None, Option(metavar="FILE", help="A file with the new program definition.")] = None,
    demos: Annotated[
        Literal["refresh", "remove"] | None,
        Option(help="Rebuild the optimizer's demonstrations from the training split, or remove them."),
    ] = None,
    predictor: Predictor = None,
    bump: Annotated[
        Literal["major", "minor", "patch"] | None,
        Option(help="The version increment. Default: minor, or major for new fields."),
    ] = None,
    change_variables: Annotated[
        bool, Option("--change-variables", help="Allow adding or removing a {{variable}}.")
    ] = False,
) -> CommandResult:
    """Propose a new text or model or, by default, the edits to its program and code."""
    result = command_context.workbench.proposals.propose(
        prompt_id,
        reason=reason,
        text=read_text_file(text_file),
        predictor=predictor,
        model=model,
        program=program,
        demos=demos,
        bump=bump,
        change_variables=change_variables,
    )
    return render_new_proposal(command_context, result)


@with_env_option
def evaluate_proposal(
    command_context: CommandContext,
    proposal: options.ProposalId,
    max_calls: options.MaxCalls = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
) -> CommandResult:
    """Run the checks that the policy requires."""
    from promptward.presentation.review_files import ReviewFiles

    files = ReviewFiles(junit=junit, markdown=markdown)
    result = command_context.workbench.proposals.evaluate(proposal, max_calls=max_calls)
    files.write(result.review)
    return render_evaluation(result)


def render_evaluation(result: ProposalEvaluationResult) -> CommandResult:
    data = serialize_review(result.review) | {
        "passed": result.passed,
        "calls": result.calls,
        "tokens": result.tokens,
        "cost_usd": result.cost_usd,
    }
    text = f"{format_review_text(result.review)}\n{format_usage(result.calls, result.tokens, result.cost_usd)}"
    return CommandResult(data, text, result.review.next_step, 0 if result.passed else EXIT_REFUSED)


@with_env_option
def show_review(
    command_context: CommandContext,
    proposal: options.ProposalId,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Export the review, for `promptward sign` on another machine.")
    ] = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
) -> CommandResult:
    """Show what changed and whether it is better."""
    from promptward.presentation.review_files import ReviewFiles

    review = command_context.workbench.proposals.review(proposal)
    ReviewFiles(junit=junit, markdown=markdown, export=export).write(review)
    return CommandResult(
        serialize_review(review),
        format_review_text(review),
        f"promptward sign {export} --key FILE" if export else review.next_step,
    )


@with_env_option
def approve_proposal(
    command_context: CommandContext,
    proposal: options.ProposalId,
    digest: options.Digest = None,
    key: options.SigningKeyFile = None,
    accept_unproven: UnprovenReason = None,
    accept_regression: RegressionReason = None,
    shadow_only: ShadowOnly = False,
    signature: Annotated[Path | None, Option(metavar="FILE", help="A signature file from `promptward sign`.")] = None,
    then_activate: Annotated[bool, Option("--activate", help="Activate the proposal after approving it.")] = False,
) -> CommandResult:
    """Approve the exact change that you reviewed."""
    from promptward.api.offline import read_consent

    proposals = command_context.workbench.proposals
    if signature:
        review = proposals.add_consent(proposal, read_consent(signature))
    else:
        digest = digest or prompt_for_digest(
            command_context, proposals.review(proposal), "Approve", ignore_blockers=shadow_only
        )
        review = proposals.approve(
            proposal,
            digest,
            key=key,
            accept_unproven=accept_unproven,
            accept_regression=accept_regression,
            shadow_only=shadow_only,
        )
    if then_activate:
        return activate_proposal(command_context, proposal)
    text = f"Approved {proposal}{' for shadow runs only' if shadow_only else ''}."
    if review.decision.approvals_needed:
        text += f" It needs {review.decision.approvals_needed} more to be activated."
    return CommandResult(serialize_review(review), text, review.next_step)


def sign_review_file(
    command_context: CommandContext,
    file: Annotated[Path, Argument(help="A file from `promptward review --export`.")],
    key: Annotated[Path, Option(metavar="FILE", help="Your SSH private key. A .pub file uses ssh-agent.")],
    digest: options.Digest = None,
    accept_unproven: UnprovenReason = None,
    accept_regression: RegressionReason = None,
    shadow_only: ShadowOnly = False,
) -> CommandResult:
    """Sign an exported review. No workspace is required."""
    from promptward.api.offline import read_review, sign_review

    review = read_review(file)
    digest = digest or prompt_for_digest(command_context, review, "Sign", ignore_blockers=shadow_only)
    consent = sign_review(
        review,
        digest,
        key,
        accept_unproven=accept_unproven,
        accept_regression=accept_regression,
        shadow_only=shadow_only,
    )
    signature_file = file.with_name(f"{file.name}.sig")
    signature_file.write_text(consent.to_canonical_json(), encoding="utf-8")
    environment = review.decision.binding.conditions.environment
    next_step = format_command(f"approve {review.proposal.proposal_id} --signature {signature_file.name}", environment)
    return CommandResult(
        {"signature": str(signature_file), "digest": review.digest},
        f"Wrote {signature_file}. Copy it to the workspace's machine.",
        next_step,
    )


def reject_proposal(
    command_context: CommandContext, proposal: options.ProposalId, reason: options.Reason
) -> CommandResult:
    """Reject a proposal permanently, in every environment."""
    review = command_context.workbench.proposals.reject(proposal, reason)
    return CommandResult(serialize_review(review), f"Rejected {proposal}.")


@with_env_option
def activate_proposal(
    command_context: CommandContext,
    proposal: options.ProposalId,
    percent: Annotated[
        float | None, Option(help="Release as a canary for this percentage of calls, or increase it.")
    ] = None,
) -> CommandResult:
    """Release an approved proposal."""
    review = command_context.workbench.proposals.activate(proposal, percent=percent)
    return _render_activation(command_context, review, percent)


@with_env_option
def promote_canary(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """Promote a canary to 100% of calls."""
    return _render_activation(command_context, command_context.workbench.proposals.promote(prompt_id), None)


def _render_activation(command_context: CommandContext, review: Review, percent: float | None) -> CommandResult:
    from promptward.presentation.activation import format_activation

    text, next_step = format_activation(review, percent, command_context.environment)
    return CommandResult(serialize_review(review), text, next_step)


def prompt_for_digest(command_context: CommandContext, review: Review, verb: str, *, ignore_blockers: bool) -> str:
    if not command_context.is_interactive:
        raise typer.BadParameter(
            f"required when not on a terminal. The review of {review.proposal.proposal_id} prints it.",
            param_hint="--digest",
        )
    if not review.decision.blockers or ignore_blockers:  # Otherwise the gate refuses next, and lists the blockers.
        command_context.print_message(format_review_text(review))
        typer.confirm(f"{verb} {review.title}?", abort=True)
    return review.digest


def format_review_text(review: Review) -> str:
    from promptward.presentation.review import format_review

    return format_review(review)


def serialize_review(review: Review) -> dict[str, Any]:
    decision = review.decision
    comparison = review.comparison
    data: dict[str, Any] = to_json_data(
        review.model_dump(exclude={"candidate", "baseline", "standards", "decision", "next_step"})
    )
    return data | {
        "proposal_id": review.proposal.proposal_id,
        "prompt_version": decision.binding.version,
        "digest": review.digest,
        "ready": review.ready,
        "can_activate": decision.can_activate,
        "verdict": comparison.verdict if comparison else None,
        "metrics": comparison.metrics if comparison else None,
        "examples_needed": comparison.examples_needed if comparison else None,
        "diff": review.diff,
        "added_demos": review.added_demos,
        **dict(decision),
    }
