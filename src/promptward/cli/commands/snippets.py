"""The `snippet` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands.prompts import read_text_file
from promptward.cli.context import CommandContext, CommandGroup, CommandResult, with_env_option
from promptward.errors import InvalidArgumentError
from promptward.presentation.text import format_table

SnippetName = Annotated[str, Argument(metavar="NAME", help="The snippet's name.")]


@with_env_option
def set_snippet(
    command_context: CommandContext,
    name: SnippetName,
    text_file: Annotated[Path, Option(help="A UTF-8 file with the snippet's text.")],
    reason: options.Reason,
) -> CommandResult:
    """Create or change a snippet, and propose it to the prompts that include it."""
    result = command_context.workbench.snippets.set(name, read_text_file(text_file) or "", reason=reason)
    lines = [f"The snippet {name} is at version {result.version}."]
    lines += [f"Opened {item.proposal_id}: {item.prompt_id} {item.prompt_version}." for item in result.proposed]
    if not result.proposed:
        return CommandResult(result, f'{lines[0]} A chat template includes it with {{% include "{name}" %}}.')
    next_step = command_context.format_command(f"evaluate {result.proposed[0].proposal_id}")
    return CommandResult(result, "\n".join(lines), next_step)


@with_env_option
def list_snippets(command_context: CommandContext) -> CommandResult:
    """List the snippets, and the version that each prompt pins."""
    snippets = command_context.workbench.snippets.list()
    rows = [
        (
            snippet.name,
            f"version {snippet.version}",
            ", ".join(f"{prompt_id} ({version})" for prompt_id, version in snippet.used_by.items()) or "unused",
        )
        for snippet in snippets
    ]
    return CommandResult({"snippets": snippets}, format_table(rows) if rows else "There are no snippets yet.")


def show_snippet(command_context: CommandContext, name: SnippetName) -> CommandResult:
    """Print a snippet's latest text."""
    snippets = {snippet.name: snippet for snippet in command_context.workbench.snippets.list()}
    if name not in snippets:
        raise InvalidArgumentError(f"There is no snippet {name!r}.", next_step="promptward snippet list")
    return CommandResult(snippets[name], snippets[name].text.rstrip("\n"))


group = CommandGroup(
    "Share text between chat templates.", {"set": set_snippet, "list": list_snippets, "show": show_snippet}
)
