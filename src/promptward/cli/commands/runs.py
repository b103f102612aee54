"""The `runs` commands."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.context import CommandContext, CommandGroup, CommandResult
from promptward.presentation.text import format_count, format_section_lines

RunId = Annotated[str, Argument(metavar="RUN", help="Run id, such as run-12.")]
ExportFile = Annotated[Path | None, Option(metavar="FILE", help="Also write the rows to a new .csv or .jsonl file.")]
RowLimit = Annotated[
    int | None, Option(min=1, help="The maximum number of rows. Default: 20, or all with --json or --export.")
]
_DEFAULT_ROW_COUNT = 20


def list_runs(
    command_context: CommandContext,
    prompt_id: options.PromptFilter = None,
    kind: Annotated[
        Literal["score", "optimization", "evaluation", "shadow"] | None, Option(help="List only this kind.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="The maximum number of runs.")] = 50,
    before: Annotated[str | None, Option(metavar="RUN", help="List only older runs.")] = None,
    export: ExportFile = None,
) -> CommandResult:
    """List the scores, optimizations, evaluations and shadow runs."""
    from promptward.presentation.runs import format_run_table

    result = command_context.workbench.runs.list(prompt_id, kind=kind, limit=limit, before=before)
    if export:
        result.export(export)
    if not result.runs:
        return CommandResult(result, "There are no runs.", "promptward score --help")
    lines = [format_run_table(result.runs)]
    lines += [f"For older runs, add --before {result.next_cursor}."] if result.next_cursor else []
    return CommandResult(result, "\n".join(lines), f"promptward runs show {result.runs[0].run_id} --failures")


def show_run(
    command_context: CommandContext,
    run_id: RunId,
    failures: Annotated[bool, Option("--failures", help="Show only the rows that scored below 1.")] = False,
    label: Annotated[str | None, Option(help="Show only the rows with this expected category.")] = None,
    predicted: Annotated[str | None, Option(help="Show only the rows with this predicted category.")] = None,
    limit: RowLimit = None,
    export: ExportFile = None,
) -> CommandResult:
    """Show a run's result, where its errors are, and its rows."""
    from promptward.presentation.runs import format_analysis, format_rows, format_run_heading
    from promptward.presentation.search import format_candidates

    limit = limit or (None if export or command_context.as_json else _DEFAULT_ROW_COUNT)
    run = command_context.workbench.runs.show(run_id, failures=failures, label=label, predicted=predicted, limit=limit)
    lines = [format_run_heading(run), *([format_candidates(run.search)] if run.search else ()), *format_analysis(run)]
    if export:
        return CommandResult(run, "\n".join([*lines, f"Wrote {format_count(run.export(export), 'row')} to {export}."]))
    title = "Validation examples:" if run.source == "holdout" else "Failures:" if failures else "Rows:"
    lines += format_section_lines("\n".join(format_rows(run.rows)), title) or ["No row matches."]
    lines += ["There are more. Use --limit, or --export FILE."] if run.next_cursor else []
    return CommandResult(run, "\n".join(lines))


def compare_runs(
    command_context: CommandContext,
    first_id: Annotated[str, Argument(metavar="FIRST", help="The run to compare with.")],
    second_id: Annotated[str, Argument(metavar="SECOND", help="The run whose changes are shown.")],
    limit: RowLimit = None,
    export: ExportFile = None,
) -> CommandResult:
    """Show what one run fixed and broke, compared with another."""
    from promptward.presentation.runs import format_comparison

    limit = limit or (None if export or command_context.as_json else _DEFAULT_ROW_COUNT)
    result = command_context.workbench.runs.compare(first_id, second_id, limit=limit)
    if export:
        summary = format_comparison(result.replace(fixed=(), broken=()))
        return CommandResult(result, f"{summary}\nWrote {format_count(result.export(export), 'row')} to {export}.")
    return CommandResult(result, format_comparison(result))


group = CommandGroup(
    "Inspect and compare earlier runs.", {"list": list_runs, "show": show_run, "compare": compare_runs}
)
