"""The `policy` and `reviewer` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from promptward.cli import options
from promptward.cli.context import CommandContext, CommandGroup, CommandResult
from promptward.presentation.text import format_table

ReviewerName = Annotated[
    str, Argument(help="The reviewer's git email address, which identifies the proposals that they authored.")
]


def show_policy(command_context: CommandContext) -> CommandResult:
    """Print the active policy, which can differ from the policy files."""
    import tomlkit

    policy = command_context.workbench.policy.in_force()
    return CommandResult(
        policy, tomlkit.dumps({key: value for key, value in policy.to_json_dict().items() if value}).strip()
    )


def propose_policy(
    command_context: CommandContext, reason: options.Reason = "The policy's files were edited."
) -> CommandResult:
    """Propose the edited policy, reviewers, metrics and golden fixtures."""
    return render_policy_proposal(command_context.workbench.policy.propose(reason))


def add_reviewer(
    command_context: CommandContext,
    name: ReviewerName,
    key: Annotated[Path, Argument(help="The reviewer's SSH public key file.")],
) -> CommandResult:
    """Propose to add a reviewer. Once there is one, approvals must be signed."""
    return render_policy_proposal(command_context.workbench.policy.add_reviewer(name, key))


def remove_reviewer(command_context: CommandContext, name: ReviewerName) -> CommandResult:
    """Propose to remove a reviewer."""
    return render_policy_proposal(command_context.workbench.policy.remove_reviewer(name))


def list_reviewers(command_context: CommandContext) -> CommandResult:
    """List the active reviewers."""
    reviewers = command_context.workbench.policy.in_force().reviewers
    return CommandResult(
        {"reviewers": reviewers},
        format_table((reviewer.name, reviewer.key) for reviewer in reviewers)
        or "No reviewers: the workspace is in local mode.",
    )


def render_policy_proposal(proposal_id: str) -> CommandResult:
    text = f"Opened {proposal_id}. Nothing changes until it is approved under the active policy, and activated."
    return CommandResult({"proposal_id": proposal_id}, text, f"promptward review {proposal_id}")


group = CommandGroup("Show the policy, or propose a change to it.", {"show": show_policy, "propose": propose_policy})
reviewer_group = CommandGroup(
    "Manage the reviewers who can sign approvals.",
    {"add": add_reviewer, "remove": remove_reviewer, "list": list_reviewers},
)
