"""The `repo` commands."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands.proposals import (
    format_review_text,
    prompt_for_digest,
    serialize_review,
)
from promptward.cli.context import EXIT_FAILURE, EXIT_REFUSED, CommandContext, CommandGroup, CommandResult, to_json_data
from promptward.common.files import MEGABYTE
from promptward.errors import InvalidArgumentError
from promptward.presentation.repository import (
    format_discovery,
    format_lessons,
    format_problems,
    format_report,
    format_run_end,
)
from promptward.presentation.text import format_table

if TYPE_CHECKING:
    from promptward.types import RepositoryProposalDetails

IdempotencyKey = Annotated[
    str | None, Option(metavar="KEY", help="Repeating the command with the same key has no effect.")
]
ScopePaths = Annotated[
    options.RepeatedOption,
    Option("--scope", metavar="GLOB", help="Paths that the lesson applies to. Default: all paths."),
]
DependsOn = Annotated[
    options.RepeatedOption, Option(metavar="FILE", help="The lesson becomes stale when this file changes.")
]
Supersedes = Annotated[str | None, Option(metavar="PROPOSAL", help="The lesson that this one replaces.")]


def init_repository(command_context: CommandContext) -> CommandResult:
    """Create .learning/, and add an instruction block to CLAUDE.md and AGENTS.md."""
    from promptward.api.repository import Repository

    result = Repository.init()
    next_step = "git add .learning CLAUDE.md AGENTS.md && git commit" if result.added else "promptward repo doctor"
    return CommandResult(result, format_discovery(result), next_step)


def check_health(command_context: CommandContext) -> CommandResult:
    """Check the setup, and report how isolation and approvals are enforced."""
    result = command_context.repository.doctor()
    is_healthy = all(check.ok for check in result.checks)
    rows = format_table(("ok" if check.ok else "FAILED", check.name, check.detail) for check in result.checks)
    text = "\n".join([rows, "", *result.enforcement.statements])
    return CommandResult(to_json_data(result) | {"ok": is_healthy}, text, exit_code=0 if is_healthy else EXIT_FAILURE)


def record_observation(
    command_context: CommandContext,
    summary: Annotated[
        str, Argument(help="A summary of what happened, or - to read a JSON object from standard input.")
    ],
    outcome: Annotated[
        str | None, Option(help="failed (the default), partial, interrupted, succeeded or unknown.")
    ] = None,
    layer: Annotated[
        str | None, Option(help="The layer at fault, such as specification, context, tool or model.")
    ] = None,
    check: Annotated[str | None, Option(help="The check that reproduces it. `repo run` requires one.")] = None,
    correction: Annotated[
        bool, Option("--correction", help="A person corrected the agent. A lesson that cites this needs no check.")
    ] = False,
    evidence: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A log file. Its tail is sanitized and stored.")
    ] = None,
    paths: Annotated[
        options.RepeatedOption, Option("--path", help="A related file, relative to the repository root.")
    ] = None,
    task: Annotated[str | None, Option(help="Task id.")] = None,
    agent: Annotated[str | None, Option(help="Agent name, such as claude-code.")] = None,
    used: Annotated[
        options.RepeatedOption, Option(metavar="PROPOSAL", help="A lesson that was applied in the task.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> CommandResult:
    """Record a failure, a correction or a success."""
    fields = {"outcome": outcome, "layer": layer, "check": check, "paths": paths, "task_id": task, "lessons_used": used}
    report = _read_stdin_report() if summary == "-" else {"summary": summary}
    report |= _drop_none_values(fields | {"agent": agent and {"platform": agent}, "correction": correction or None})
    result = command_context.repository.record(report, evidence=evidence or (), idempotency_key=idempotency_key)
    ignored_note = f" Ignored fields: {', '.join(result.left_out)}." if result.left_out else ""
    text = f"{'Recorded' if result.new else 'Already recorded as'} {str(result.observation_id)[:8]}.{ignored_note}"
    return CommandResult(result, text, "promptward repo diagnose")


def list_lessons(
    command_context: CommandContext,
    path: Annotated[
        str | None, Option(help="List only the active lessons for this file, relative to the repository root.")
    ] = None,
) -> CommandResult:
    """List the lessons, with their status and conflicts."""
    lessons = command_context.repository.lessons(path)
    return CommandResult({"lessons": lessons}, format_lessons(lessons))


def diagnose_observations(command_context: CommandContext) -> CommandResult:
    """Group the recorded failures into problems, each with a hypothesis."""
    problems = command_context.repository.diagnose()
    if not problems:
        return CommandResult({"problems": problems}, "No unresolved failures.")
    problem = max(problems, key=lambda problem: len(problem.observation_ids))
    next_step = f"promptward repo propose RULE --observation {str(problem.observation_ids[0])[:8]} --check NAME"
    if problem.check:  # a lesson's check must pass, and this one fails
        next_step = f"promptward repo run --check {shlex.quote(problem.check)} --patch FILE"
    return CommandResult({"problems": problems}, format_problems(problems), next_step)


def propose_lesson(
    command_context: CommandContext,
    rule: Annotated[str, Argument(help="The rule, at most 600 characters.")],
    observations: Annotated[
        options.RepeatedOption, Option("--observation", metavar="ID", help="A supporting observation. Repeatable.")
    ] = None,
    instruction: Annotated[
        bool,
        Option(
            "--instruction",
            help="The rule is a person's instruction, so it needs no check. Implied without --observation.",
        ),
    ] = False,
    checks: Annotated[
        options.RepeatedOption, Option("--check", help="A check that must pass to validate the lesson. Repeatable.")
    ] = None,
    scope: ScopePaths = None,
    when: Annotated[str | None, Option(help="The conditions under which the rule applies.")] = None,
    unless: Annotated[str | None, Option(help="The conditions under which the rule does not apply.")] = None,
    depends_on: DependsOn = None,
    sets: Annotated[
        options.RepeatedOption,
        Option(metavar="NAME=VALUE", help="A setting that the rule decides, used to detect conflicts."),
    ] = None,
    supersedes: Supersedes = None,
    days: Annotated[float | None, Option(help="Days until the lesson is due for review. Default: 30.")] = None,
) -> CommandResult:
    """Propose a lesson."""
    lesson = {
        "actionable_rule": rule,
        "scope_paths": scope,
        "applicability_conditions": when,
        "counterexamples": unless,
        "review_days": days,
        "depends_on": depends_on,
        "supersedes": supersedes,
        "sets": dict(options.parse_pairs(sets, "--sets")) or None,
    }
    details = command_context.repository.propose(
        _drop_none_values(lesson), observations or (), checks or (), instruction=instruction
    )
    if not (checks or details.candidate.is_instruction):
        command_context.add_warning("Without --check or --instruction, the lesson cannot be accepted.")
    return _render_proposal(details)


def run_candidate(
    command_context: CommandContext,
    mode: Annotated[
        Literal["replay", "live"], Option(help="replay applies --patch. live starts the agent named in the policy.")
    ] = "replay",
    patch: Annotated[Path | None, Option(help="A `git diff` file, or a directory of CHECK.patch files.")] = None,
    check: Annotated[str | None, Option(help="Consider only problems that this check reproduces.")] = None,
    lesson: Annotated[
        str | None, Option(metavar="RULE", help="A lesson that is activated and rolled back with the patch.")
    ] = None,
    scope: ScopePaths = None,
    depends_on: DependsOn = None,
    supersedes: Supersedes = None,
    idempotency_key: IdempotencyKey = None,
) -> CommandResult:
    """Evaluate one patch in a temporary worktree, and open a proposal for review."""
    draft = _drop_none_values(
        {"actionable_rule": lesson, "scope_paths": scope, "depends_on": depends_on, "supersedes": supersedes}
    )
    result = command_context.repository.run(
        patch=patch, live=mode == "live", check=check, lesson=draft, idempotency_key=idempotency_key
    )
    if not result:
        text = "Nothing to run: no unresolved failure names a check in the policy."
        return CommandResult({"status": None, "proposal_id": None}, text, "promptward repo record SUMMARY --check NAME")
    next_step = result.proposal_id and f"promptward repo review {result.proposal_id}"
    return CommandResult(
        result, format_run_end(result), next_step, 0 if result.status == "awaiting_review" else EXIT_REFUSED
    )


def evaluate_proposal(command_context: CommandContext, proposal: options.ProposalId) -> CommandResult:
    """Run a proposal's checks."""
    details = command_context.repository.evaluate(proposal)
    return _render_proposal(details, 0 if details.review.ready else EXIT_REFUSED)


def show_review(command_context: CommandContext, proposal: options.ProposalId) -> CommandResult:
    """Show a proposal's diff, check results and limitations."""
    return _render_proposal(command_context.repository.review(proposal))


def accept_proposal(
    command_context: CommandContext,
    proposal: options.ProposalId,
    digest: options.Digest = None,
    key: options.SigningKeyFile = None,
) -> CommandResult:
    """Approve and activate a proposal that you reviewed. Agents must not run this."""
    if not (digest or (review := command_context.repository.review(proposal).review).decision.can_activate):
        digest = prompt_for_digest(command_context, review, "Accept", ignore_blockers=False)
    details = command_context.repository.accept(proposal, digest, key=key)
    if details.review.mode == "local":
        command_context.add_warning("This acceptance is unsigned: any process running as you could have made it.")
    data = _serialize_proposal(details)
    if not details.review.activated:
        return CommandResult(data, f"Approved {proposal}. It needs {details.review.decision.approvals_needed} more.")
    if details.branch:
        text = f"Accepted {proposal}. It is on the branch {details.branch}, and is not merged."
        return CommandResult(data, text, f"git merge {details.branch} && promptward repo index")
    return CommandResult(data, f"Accepted {proposal}, and wrote the index.", "git add .learning && git commit")


def reject_proposal(
    command_context: CommandContext, proposal: options.ProposalId, reason: options.Reason
) -> CommandResult:
    """Reject a proposal. It remains in the journal."""
    return CommandResult(
        _serialize_proposal(command_context.repository.reject(proposal, reason)), f"Rejected {proposal}."
    )


def regenerate_index(command_context: CommandContext) -> CommandResult:
    """Regenerate the index and the lesson files."""
    result = command_context.repository.index()
    text = f"Active lessons: {result.active}."
    if result.quarantined:
        text += f" Unapproved files moved to .learning/.promptward/quarantine: {', '.join(result.quarantined)}."
    return CommandResult(result, text, "git add .learning && git commit")


def propose_rollback(
    command_context: CommandContext, proposal: options.ProposalId, reason: options.Reason
) -> CommandResult:
    """Propose the reversal of an accepted patch or lesson."""
    return _render_proposal(command_context.repository.rollback(proposal, reason))


def show_report(command_context: CommandContext) -> CommandResult:
    """Summarize the observations, runs, proposals and merges."""
    report = command_context.repository.report()
    return CommandResult(report, format_report(report))


def _render_proposal(details: RepositoryProposalDetails, exit_code: int = 0) -> CommandResult:
    return CommandResult(
        _serialize_proposal(details), format_review_text(details.review), details.review.next_step, exit_code
    )


def _serialize_proposal(details: RepositoryProposalDetails) -> dict[str, Any]:
    return serialize_review(details.review) | {"candidate": details.candidate, "result": details.result}


def _drop_none_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _read_stdin_report() -> dict[str, Any]:
    try:
        if isinstance(report := json.loads(sys.stdin.buffer.read(10 * MEGABYTE)), dict):
            return report
    except ValueError, RecursionError:
        pass
    raise InvalidArgumentError("Standard input must be one JSON object of at most 10 MB.")


group = CommandGroup(
    "Manage reviewed lessons and patches for a repository's coding agents.",
    {
        "init": init_repository,
        "doctor": check_health,
        "record": record_observation,
        "diagnose": diagnose_observations,
        "propose": propose_lesson,
        "lessons": list_lessons,
        "run": run_candidate,
        "evaluate": evaluate_proposal,
        "review": show_review,
        "accept": accept_proposal,
        "reject": reject_proposal,
        "index": regenerate_index,
        "rollback": propose_rollback,
        "report": show_report,
    },
)
