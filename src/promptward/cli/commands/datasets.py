"""The `dataset` commands."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands import dataset_rows
from promptward.cli.context import CommandContext, CommandGroup, CommandResult, with_env_option
from promptward.cli.sample_review import review_calls_interactively
from promptward.presentation.text import (
    format_counts,
    format_section_lines,
    format_skipped_lines,
    format_table,
    format_truncated_values,
)

if TYPE_CHECKING:
    from promptward.types import CurationResult, DatasetSummary

_MAX_TIES_SHOWN = 5
_DROP_REASONS = {
    "restricted": "restricted, and not redacted by `promptward trace redact`",
    "project_only": "generated with a project's casebook, so limited to that project",
    "attention": "an importance signal, which is not a label",
    "no_label": "skipped, empty, or rated bad with no correction",
    "does_not_fit": "does not match the program's fields and types",
    "unfinished": "an intermediate save that was never accepted",
    "superseded": "superseded by the same person's later edit",
    "undone": "an edit that was reverted",
    "trivial": "changes only whitespace or a field marked mechanical",
    "outranked": "contradicted by stronger evidence",
    "tied": "contradicted by equally strong evidence",
    "awaiting_review": "in a sample, at or after its first unreviewed call",
    "deleted": "its example was deleted or edited since",
    "frozen": "would change the frozen holdout",
    "held_out_group": "not from a random sample, and too similar to a validation or holdout example",
}


def import_file(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    file: options.TableFile,
    source: Annotated[
        Literal["promptfoo", "langfuse", "openai"] | None,
        Option("--from", help="Read the file in this tool's export format."),
    ] = None,
    columns: options.ColumnMap = None,
    constants: options.ConstantFields = None,
    where: options.RowFilter = None,
    rename: options.LabelRenames = None,
    tags: options.TagColumns = None,
    explode_column: options.ExplodeColumn = None,
    sheet: options.SheetName = None,
    corrections: Annotated[
        bool,
        Option(
            "--corrections", help="The rows were selected because the model failed on them. Use them for training only."
        ),
    ] = False,
    privacy: Annotated[
        Literal["public", "internal"] | None,
        Option(help="Privacy class of the rows. Prompts may not quote internal rows."),
    ] = None,
    relabel: Annotated[
        bool, Option("--relabel", help="Replace the labels of examples that are already stored.")
    ] = False,
) -> CommandResult:
    """Import labelled examples. If any row is invalid, nothing is imported."""
    selection = options.parse_selection(columns, constants, where, rename, tags, explode_column, sheet)
    result = command_context.workbench.datasets.import_file(
        prompt_id, file, source=source, corrections=corrections, privacy=privacy, relabel=relabel, **selection
    )
    other_counts = {
        "duplicates skipped": result.duplicates,
        "relabelled": result.relabelled,
        "withheld from training because of their group": result.withheld,
    }
    lines = [
        f"{', '.join([f'{result.added:,} added', *format_counts(other_counts)])}.",
        *format_skipped_lines(result.skipped),
        _format_summary(result),
    ]
    lines += [f"Hint: {hint}" for hint in result.hints]
    return CommandResult(result, "\n".join(lines), result.next_step)


@with_env_option
def sample_calls(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    size: Annotated[int, Option(min=1, help="Number of calls to sample.")] = 100,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the sample to a .csv or .jsonl file instead of prompting.")
    ] = None,
) -> CommandResult:
    """Sample recorded calls at random, for you to accept or correct."""
    calls = command_context.workbench.datasets.sample(prompt_id, size, out=out)
    data = {"calls": calls, "file": out and str(out)}
    if out:
        text = (
            f"Wrote {len(calls):,} calls to {out}. Review the rows in order, without gaps: enter accept or skip in "
            "the decision column, or the correct output in the accepted column."
        )
        return CommandResult(data, text, f"promptward trace import {prompt_id} {shlex.quote(str(out))}")
    if not command_context.is_interactive:
        return CommandResult(
            data, f"Sampled {len(calls):,} calls.", f"promptward dataset sample {prompt_id} --out review.csv"
        )
    reviewed_count = review_calls_interactively(command_context, prompt_id, calls)
    return CommandResult(
        data, f"You reviewed {reviewed_count:,} of {len(calls):,}.", f"promptward dataset curate {prompt_id}"
    )


def curate_dataset(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """Convert edit traces into labelled examples."""
    result = command_context.workbench.datasets.curate(prompt_id)
    return CommandResult(result, format_curation(result, prompt_id), result.next_step)


def format_curation(result: CurationResult, prompt_id: str) -> str:
    lines = [f"Of {result.traces:,} traces, {result.used:,} support a label."]
    lines += format_section_lines(
        format_table((f"{count:,}", _DROP_REASONS[reason]) for reason, count in result.dropped.items()), "Dropped:"
    )
    lines += format_section_lines(
        format_table((f"{count:,}", name) for name, count in result.evidence.items()), "Labels by evidence class:"
    )
    for tie in result.ties[:_MAX_TIES_SHOWN]:
        labels = [
            (
                label.trace_id or "imported",
                "not" * label.against,
                label.changes[:100] or format_truncated_values(label.label),
                label.person,
            )
            for label in tie.labels
        ]
        lines += format_section_lines(format_table(labels), f"Tied: {format_truncated_values(tie.inputs, 100)}")
    if result.ties:
        lines.append(
            f"Tied inputs: {result.tied_inputs:,}. Choose one label with `promptward trace settle TRACE`, "
            f"or all with `promptward trace settle-all {prompt_id} --keep majority`."
        )
    lines.append(f"Examples: {result.added:,} added, {result.updated:,} updated, {result.removed:,} removed.")
    if result.used and not result.added:
        lines.append("None was added, because every labelled input is already an example.")
    if result.kept_in_train:
        lines.append(
            f"{result.kept_in_train:,} sampled examples stay in training, because a search or a proposal could "
            "already have learned from them. Only new inputs can fill the other splits."
        )
    return "\n".join([*lines, _format_summary(result)])


def export_dataset(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    file: Annotated[Path, Argument(help="Output file: .csv or .jsonl.")],
    reveal_holdout: Annotated[
        bool, Option("--reveal-holdout", help="Include the holdout. This permanently makes it training data.")
    ] = False,
) -> CommandResult:
    """Write the training and validation examples to a file."""
    row_count = command_context.workbench.datasets.export(prompt_id, file, reveal_holdout=reveal_holdout)
    holdout = "The holdout is training data now." if reveal_holdout else "The holdout was excluded."
    return CommandResult({"rows": row_count}, f"Wrote {row_count:,} examples to {file}. {holdout}")


def show_dataset(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """Show the size of each split, and the holdout's use count."""
    summary = command_context.workbench.datasets.show(prompt_id)
    return CommandResult(summary, _format_summary(summary), summary.next_step if summary.shortfall else None)


def rotate_holdout(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """Replace the frozen holdout with newer examples. The old one becomes training data."""
    summary = command_context.workbench.datasets.rotate(prompt_id)
    return CommandResult(
        summary,
        f"The old holdout is training data now. Open proposals must be evaluated again.\n{_format_summary(summary)}",
    )


def _format_summary(summary: DatasetSummary) -> str:
    sizes = ", ".join(f"{size:,} {split}" for split, size in summary.splits.items())
    lines = [f"The dataset has {sizes} (version {summary.version[:12]})."]
    if summary.groups != summary.splits:
        groups = ", ".join(f"{size:,} {split}" for split, size in summary.groups.items())
        lines.append(f"Groups: {groups}. The gate counts each group once.")
    if summary.recorded_calls or summary.recorded_traces:
        lines.append(f"Recorded: {summary.recorded_calls:,} calls, {summary.recorded_traces:,} edit traces.")
    if summary.frozen_holdout:
        lines.append(f"{summary.frozen_holdout:,} holdout examples are frozen. Uses so far: {summary.holdout_uses}.")
    if summary.excluded_from_holdout:
        lines.append(
            f"{summary.excluded_from_holdout:,} holdout examples are excluded: "
            "each has a near-duplicate in training or validation."
        )
    if summary.waiting_for_rotation:
        lines.append(
            f"{summary.waiting_for_rotation:,} newer holdout examples are unused until `promptward dataset rotate`."
        )
    return "\n".join([*lines, *filter(None, [summary.shortfall])])


group = CommandGroup(
    "Import and curate examples, and manage the holdout.",
    {
        "import": import_file,
        "rows": dataset_rows.list_rows,
        "edit": dataset_rows.edit_row,
        "delete": dataset_rows.delete_rows,
        "sample": sample_calls,
        "curate": curate_dataset,
        "show": show_dataset,
        "export": export_dataset,
        "rotate": rotate_holdout,
    },
)
