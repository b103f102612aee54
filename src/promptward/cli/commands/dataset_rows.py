"""The `dataset` commands that list, edit and delete single examples."""

from typing import Annotated, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.context import CommandContext, CommandResult
from promptward.presentation.text import format_count, format_table, format_truncated_values

_ID_HELP = "An example's id from `dataset rows`, or its first 8 or more characters."


def list_rows(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    search: Annotated[str, Option(help="List only examples that contain this text, ignoring case.")] = "",
    label: Annotated[str | None, Option(help="List only examples with this label.")] = None,
    split: Annotated[Literal["train", "validation"] | None, Option(help="List only this split.")] = None,
    limit: Annotated[
        int | None, Option(min=1, help="The maximum number of rows. Default: 50, or 1,000 with --json.")
    ] = None,
    after: Annotated[str | None, Option(metavar="EXAMPLE_ID", help="Continue after this example.")] = None,
) -> CommandResult:
    """List and search the training and validation examples."""
    limit = limit or (1000 if command_context.as_json else 50)
    datasets = command_context.workbench.datasets
    result = datasets.rows(prompt_id, search=search, label=label, split=split, limit=limit, after=after)
    rows = [
        (
            row.example_id[:12],
            row.split,
            format_truncated_values(row.inputs, 70),
            format_truncated_values(row.expected, 40),
        )
        for row in result.rows
    ]
    lines = [format_table(rows) if rows else "No example matches."]
    lines += [f"For more, add --after {result.next_cursor}."] if result.next_cursor else []
    return CommandResult(result, "\n".join(lines))


def edit_row(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    example_id: Annotated[str, Argument(metavar="EXAMPLE_ID", help=_ID_HELP)],
    values: Annotated[list[str], Option("--set", metavar="FIELD=VALUE", help="A new input or label. Repeatable.")],
) -> CommandResult:
    """Change an example's labels or inputs."""
    result = command_context.workbench.datasets.edit(prompt_id, example_id, dict(options.parse_pairs(values, "--set")))
    assert result.row
    return CommandResult(
        result, f"Edited {result.row.example_id[:12]}. The dataset is at version {result.version[:12]}."
    )


def delete_rows(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    example_ids: Annotated[list[str], Argument(metavar="EXAMPLE_ID...", help=_ID_HELP)],
) -> CommandResult:
    """Delete training or validation examples."""
    result = command_context.workbench.datasets.delete(prompt_id, *example_ids)
    deleted = format_count(result.deleted, "example")
    return CommandResult(result, f"Deleted {deleted}. The dataset is at version {result.version[:12]}.")
