"""The `trace` commands, and `forget`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from promptward.api.constants import Privacy
from promptward.cli import options
from promptward.cli.context import CommandContext, CommandGroup, CommandResult
from promptward.presentation.text import (
    format_count,
    format_counts,
    format_display_time,
    format_section_lines,
    format_skipped_lines,
    format_table,
    format_truncated_values,
)

if TYPE_CHECKING:
    from promptward.types import TraceDetails, TraceImportChange, TraceRecordingResult

AcceptedOutputs = Annotated[
    options.RepeatedOption, Option(metavar="NAME=VALUE", help="The correct value of an output field.")
]
ImportId = Annotated[str, Argument(metavar="IMPORT", help="An id from `promptward trace imports`.")]
PrivacyClass = Annotated[
    Privacy,
    Option(help="Privacy class. Prompts may quote public traces. Restricted ones are unused until redacted."),
]


def add_trace(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    call: Annotated[str | None, Option(help="A recorded call's id, instead of --input and --proposed.")] = None,
    inputs: options.Inputs = None,
    input_files: options.InputFiles = None,
    proposed: Annotated[
        options.RepeatedOption, Option(metavar="NAME=VALUE", help="The model's value for an output field.")
    ] = None,
    accepted: AcceptedOutputs = None,
    decision: Annotated[
        Literal["accept", "reject", "skip"] | None, Option(help="A decision on the output, instead of --accepted.")
    ] = None,
    reason: Annotated[str | None, Option(help="The reason. It becomes a lesson, and the optimizer reads it.")] = None,
    customer: options.Customer = None,
    group: Annotated[
        str | None, Option(help="A group key. Traces of one group are assigned to the same split.")
    ] = None,
    privacy: PrivacyClass = "internal",
) -> CommandResult:
    """Record that you accepted, corrected or rejected an output."""
    result = command_context.workbench.traces.add(
        prompt_id,
        call_id=call,
        inputs=options.parse_inputs(inputs, input_files),
        proposed=dict(options.parse_pairs(proposed, "--proposed")),
        accepted=dict(options.parse_pairs(accepted, "--accepted")),
        decision=decision,
        reason=reason,
        customer=customer,
        group=group,
        privacy=privacy,
    )
    return _render_recorded_traces(result, prompt_id)


def import_file(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    file: options.TableFile,
    columns: options.ColumnMap = None,
    constants: options.ConstantFields = None,
    where: options.RowFilter = None,
    rename: options.LabelRenames = None,
    tags: options.TagColumns = None,
    explode_column: options.ExplodeColumn = None,
    sheet: options.SheetName = None,
    privacy: PrivacyClass = "internal",
    random_sample: Annotated[
        bool, Option("--random-sample", help="The rows were selected independently of the model's results.")
    ] = False,
) -> CommandResult:
    """Import a file of edits, or a reviewed sample."""
    selection = options.parse_selection(columns, constants, where, rename, tags, explode_column, sheet)
    traces = command_context.workbench.traces
    return _render_recorded_traces(
        traces.import_file(prompt_id, file, privacy=privacy, random_sample=random_sample, **selection), prompt_id
    )


def list_imports(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """List the imported files."""
    imports = command_context.workbench.traces.list_imports(prompt_id)
    rows = [
        (
            summary.import_id,
            summary.file,
            f"{summary.traces:,}",
            "yes" if summary.random_sample else "no",
            summary.privacy,
            summary.person,
            format_display_time(summary.at.isoformat()),
        )
        for summary in imports
    ]
    table = format_table([("Import", "File", "Traces", "Random sample", "Privacy", "By", "At"), *rows])
    return CommandResult({"imports": imports}, table if rows else "No imports.")


def undo_import(command_context: CommandContext, import_id: ImportId) -> CommandResult:
    """Delete the traces of an import."""
    return _render_import_change(command_context.workbench.traces.undo_import(import_id), "Deleted")


def reclassify_import(
    command_context: CommandContext,
    import_id: ImportId,
    random_sample: Annotated[
        bool | None, Option(help="Whether the rows were selected independently of the model's results.")
    ] = None,
    privacy: Annotated[Privacy | None, Option(help="The new privacy class.")] = None,
) -> CommandResult:
    """Change whether an import is a random sample, or its privacy class."""
    result = command_context.workbench.traces.reclassify(import_id, random_sample=random_sample, privacy=privacy)
    return _render_import_change(result, "Reclassified")


def _render_import_change(result: TraceImportChange, verb: str) -> CommandResult:
    summary = result.trace_import
    text = f"{verb} {result.changed:,} of the {format_count(summary.traces, 'trace')} from {summary.file}."
    return CommandResult(result, text, f"promptward dataset curate {summary.prompt_id}")


def pull_traces(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    experiment: Annotated[str, Option(help="The MLflow experiment that your application traces to.")],
    tracking_uri: Annotated[str | None, Option(help="MLflow tracking URI. Default: the workspace's.")] = None,
    privacy: PrivacyClass = "internal",
) -> CommandResult:
    """Import the expectations and feedback from MLflow traces."""
    result = command_context.workbench.traces.pull(prompt_id, experiment, tracking_uri=tracking_uri, privacy=privacy)
    return _render_recorded_traces(result, prompt_id)


def list_traces(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    last: Annotated[int, Option(min=1, help="Number of traces.")] = 20,
    restricted: Annotated[bool, Option("--restricted", help="List only restricted traces.")] = False,
) -> CommandResult:
    """Show the latest traces, each with its diff."""
    traces = command_context.workbench.traces.latest(prompt_id, last, restricted=restricted)
    return CommandResult({"traces": traces}, _format_traces(traces, width=100) or "No traces.")


def resolve_tie(
    command_context: CommandContext,
    trace_id: Annotated[str, Argument(metavar="TRACE", help="The trace with the correct label.")],
    accepted: AcceptedOutputs = None,
) -> CommandResult:
    """Resolve a tie between conflicting labels."""
    result = command_context.workbench.traces.settle(trace_id, dict(options.parse_pairs(accepted, "--accepted")))
    return CommandResult(result, "Tie resolved. The next `promptward dataset curate` uses this label.")


def resolve_all_ties(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    keep: Annotated[
        Literal["majority", "latest"], Option(help="Keep the label with the most traces, or the most recent one.")
    ],
    person: Annotated[str | None, Option(help="Consider only this person's labels.")] = None,
) -> CommandResult:
    """Resolve every tie by one rule."""
    result = command_context.workbench.traces.settle_all(prompt_id, keep, person=person)
    remaining = f" The rule selects no label for {result.remaining:,} more." if result.remaining else ""
    text = f"Resolved {format_count(result.settled, 'tie')}.{remaining}"
    return CommandResult(result, text, f"promptward dataset curate {prompt_id}")


def redact_traces(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    trace_ids: Annotated[
        options.RepeatedOption, Argument(metavar="[TRACE]...", help="Trace ids. Default: all restricted traces.")
    ] = None,
    remove: Annotated[
        options.RepeatedOption, Option(metavar="WORDS", help="Additional text to remove, such as a name.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the redacted traces without changing them.")] = False,
) -> CommandResult:
    """Remove identifiers from restricted traces, so that they can be curated."""
    traces = command_context.workbench.traces.redact(prompt_id, trace_ids or (), remove=remove or (), dry_run=dry_run)
    if not traces:
        return CommandResult({"traces": traces}, f"{prompt_id} has no restricted traces.")
    summary = "Nothing was changed." if dry_run else "These may now be curated."
    warning = "Names are not detected automatically: check the output, and use --remove."
    text = f"{_format_traces(traces, width=100_000)}\n{summary} {warning}"
    return CommandResult({"traces": traces}, text, None if dry_run else f"promptward dataset curate {prompt_id}")


def forget_customer(
    command_context: CommandContext,
    customer: Annotated[str, Argument(help="The customer value in their calls, traces or examples.")],
) -> CommandResult:
    """Permanently erase a customer's content."""
    result = command_context.workbench.forget(customer)
    other_counts = {"sets of side-by-side examples": result.reviews_emptied, "earlier releases": result.releases_erased}
    erased = format_counts(result.erased | other_counts)
    lines = [f"Erased {', '.join(erased)}." if erased else f"Nothing more can be erased for {customer!r} now."]
    lines += format_section_lines("\n".join(map(str, result.remaining_copies)), "These copies remain. To remove them:")
    lines += [
        "Files that you imported, exported or copied are not tracked: delete their rows yourself.",
        "Commit governance/erasures.jsonl, so that a restore in any clone repeats this erasure.",
    ]
    return CommandResult(result, "\n".join(lines))


def _render_recorded_traces(result: TraceRecordingResult, prompt_id: str) -> CommandResult:
    kinds = {name: getattr(result, name) for name in ("accepted", "corrected", "rated", "unlabelled")}
    other_counts = {
        "already recorded": result.duplicates,
        "reclassified": result.reclassified or 0,
        "had a secret or a private value removed": result.scrubbed,
        "skipped for erased customers": result.forgotten,
    }
    lines = [f"{', '.join([f'{result.added:,} added', *format_counts(other_counts)])}."]
    lines += [f"Read: {', '.join(format_counts(kinds))}."] if sum(kinds.values()) > 1 else []
    lines += format_skipped_lines([f"{count}x {reason}" for reason, count in (result.skipped or {}).items()])
    if (lesson := result.lesson) and lesson.state == "active":
        lines += format_section_lines(
            lesson.normalized_instruction, f"{lesson.memory_id} now applies to your own similar calls:"
        )
    elif lesson and lesson.state == "candidate":
        lines.append(f"Your reason may be case-specific: confirm {lesson.memory_id} with `promptward train`.")
    if result.casebook_entry_id:
        return CommandResult(
            result, "\n".join([*lines, f"It is {result.casebook_entry_id} in the project's casebook."])
        )
    return CommandResult(result, "\n".join(lines), f"promptward dataset curate {prompt_id}")


def _format_traces(traces: Sequence[TraceDetails], width: int) -> str:
    lines = []
    for details in traces:
        trace = details.trace
        diff = details.diff
        attributes: list[object] = [trace.person, trace.evidence_class, trace.privacy == "restricted" and "restricted"]
        attributes += [
            diff and diff.undo_detected and "undoes an edit",
            {True: "good", False: "bad", None: ""}[trace.good],
        ]
        body = [
            format_truncated_values(trace.inputs, width),
            *([f"proposed {format_truncated_values(trace.proposed, width)}"] if trace.proposed else []),
        ]
        if diff:
            body += [f"{change} ({change.semantic_change_class})" for change in diff.field_diffs] or ["accepted"]
        body += [f"because {trace.reason}"] if trace.reason else []
        lines += format_section_lines(
            "\n".join(body), "  ".join(map(str, filter(None, [details.trace_id, *attributes])))
        )
    return "\n".join(lines)


group = CommandGroup(
    "Record corrections and feedback on outputs.",
    {
        "add": add_trace,
        "import": import_file,
        "imports": list_imports,
        "undo": undo_import,
        "reclassify": reclassify_import,
        "pull": pull_traces,
        "list": list_traces,
        "settle": resolve_tie,
        "settle-all": resolve_all_ties,
        "redact": redact_traces,
    },
)
