"""Dataset use cases: import, sample, curate, export, summarize and rotate the holdout."""

from functools import partial
from itertools import islice, product
from pathlib import Path

from pydantic import Field

from promptward.common.records import Record
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.holdout_duplicates import scan_if_needed
from promptward.datasets.examples.label_hints import find_label_hints, find_list_hints
from promptward.datasets.examples.labels import list_exact_text_outputs
from promptward.datasets.examples.rows import PackedRow
from promptward.datasets.io.columns import Selection
from promptward.datasets.io.example_reader import ExamplePrivacy, ExampleReader
from promptward.datasets.io.export import check_table_output, export_examples, write_table
from promptward.datasets.io.image_cells import ImageCells
from promptward.datasets.io.trace_reader import build_review_rows
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.curation import CurationSummary, Curator
from promptward.datasets.traces.records import RecordedCall
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import InsufficientDataError, InsufficientHoldoutError, InvalidArgumentError, InvalidStateError
from promptward.governance.history.erasures import build_erasure_filter
from promptward.governance.history.journal_view import JournalView, PromptHistory
from promptward.governance.records import Event, HoldoutRecord, Note
from promptward.integrations.importers.datasets.registry import DatasetSource, import_table
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import evidence_transaction, ingest_spool, load_evidence_schema
from promptward.services.split_advice import advise_on_splits
from promptward.store import Reader, Writer, retry_on_preemption
from promptward.store.images import load_image

_MIN_ROTATION_EXAMPLES = 30  # rotation is irreversible, and a smaller holdout has too little statistical power


class DatasetSummary(Record):
    """The size and state of a prompt's dataset.

    Attributes:
        splits: The number of examples in `train`, `validation` and `holdout`.
        groups: The number of groups in each split. An example with no `group` is a group of its own.
        version: A hash of all examples and their splits.
        frozen_holdout: The size of the holdout when an evaluation froze it, or 0 if none has.
        waiting_for_rotation: The number of holdout examples added since then. They are used after `rotate`.
        excluded_from_holdout: The number of holdout examples that the gate ignores, because they have a
            near-duplicate in training or validation.
        holdout_uses: The number of evaluations on the frozen holdout.
        recorded_calls: The number of stored calls.
        recorded_traces: The number of stored edit traces.
        shortfall: Why a split is too small to optimize or evaluate on, or `None` if none is.
        next_step: The command that fills the splits or, if they are large enough, uses them.
    """

    splits: dict[str, int]
    groups: dict[str, int]
    version: str
    frozen_holdout: int
    waiting_for_rotation: int
    excluded_from_holdout: int
    holdout_uses: int
    recorded_calls: int
    recorded_traces: int
    shortfall: str | None
    next_step: str = Field(exclude=True)


class DatasetImportResult(DatasetSummary):
    """The outcome of an import, with the fields of `DatasetSummary` for the dataset after it.

    Attributes:
        added: The number of new examples.
        duplicates: The number of rows that were already stored, or whose copy is in another split.
        relabelled: The number of stored examples whose label was replaced.
        withheld: The number of corrections that were not stored, because their group or a near-duplicate is in
            validation or the holdout.
        skipped: A reason for each part of the file that was not imported.
        hints: Suggested fixes for labels that would make correct outputs score 0.
    """

    added: int
    duplicates: int
    relabelled: int
    withheld: int
    skipped: tuple[str, ...]
    hints: tuple[str, ...]


class CurationResult(DatasetSummary, CurationSummary):
    """The outcome of a curation run, with the fields of `DatasetSummary` for the dataset after it.

    Attributes:
        traces: The number of edit traces that were read.
        used: The number of traces that support a label. The others are counted in `dropped`.
        dropped: The number of unused traces, by reason.
        evidence: The number of labels, by the evidence class of their highest-ranked trace.
        added: The number of new examples.
        updated: The number of examples that were replaced.
        removed: The number of curated examples that no longer have a label.
        kept_in_train: The number of sampled examples that stay in training, because a search or a proposal could
            already have learned from them.
        tied_inputs: The number of inputs with conflicting labels of equal authority.
        ties: The first 100 of those conflicts. `traces.settle` resolves one.
    """


@retry_on_preemption
def import_examples(
    context: WorkspaceContext,
    prompt_id: str,
    path: Path,
    selection: Selection,
    *,
    source: DatasetSource | None,
    corrections: bool,
    privacy: ExamplePrivacy | None,
    relabel: bool,
) -> DatasetImportResult:
    with context.read_journal() as journal:
        program, metric, _ = load_evidence_schema(context.workspace, journal, prompt_id)
        is_forgotten = build_erasure_filter(journal)
    images = ImageCells(path.parent, by_reference=True)
    reader = ExampleReader(program, metric.required_labels, selection, corrections, privacy, metric, images)
    table = import_table(path, source, program, selection) if source else reader.load_table(path)
    all_rows = [PackedRow.from_example(row.example, row.line, row.split) for row in reader.convert_table(table)]
    table_source = table.source
    del table
    skipped = list(table_source.skipped)
    rows = [row for row in all_rows if not is_forgotten(row.customer, None)]
    if len(rows) < len(all_rows):
        skipped.append(f"rows of forgotten customers: {len(all_rows) - len(rows)}")
    scan_if_needed(context.store, prompt_id)
    with context.read_transaction() as transaction:
        near_duplicates = Dataset(transaction, prompt_id).find_near_duplicates(rows)
    with context.write_transaction() as writer:
        counts = Dataset(writer, prompt_id).add_rows(
            table_source, rows, near_duplicates, corrections=corrections, relabel=relabel
        )
        for name, row in product(program.image_inputs, rows):
            images.store_image(writer, row.unpack().inputs[name])
        summary = _summarize_dataset(writer, prompt_id)
        if counts.added or counts.relabelled:
            text = f"{path.name}: {counts.added} added, {counts.relabelled} relabelled; version {summary.version[:12]}"
            writer.append_entry(Event.IMPORTED, prompt_id, Note(text=text), actor=context.person)
    hints: list[str] = []
    with context.read_transaction() as transaction:
        for name in list_exact_text_outputs(program, metric):
            # Unpacking is slow, and a row with no bracket has no list.
            hints += find_list_hints(name, (row.unpack() for row in rows if "[" in row.content))
            hints += find_label_hints(prompt_id, name, Dataset(transaction, prompt_id).iter_labels())
    return DatasetImportResult(**dict(summary), **counts._asdict(), skipped=tuple(skipped), hints=tuple(hints))


def sample_calls(context: WorkspaceContext, prompt_id: str, size: int, output_file: Path | None) -> list[RecordedCall]:
    context.require_environment()
    if size < 1:
        raise InvalidArgumentError(f"The sample size must be at least 1, got {size}.")
    if output_file:
        check_table_output(output_file)
    with evidence_transaction(context, prompt_id) as (writer, schema):
        log = CallLog(writer)
        unreviewed_count = sum(1 for _ in log.iter_unreviewed(prompt_id))
        log.extend_sample(prompt_id, context.environment, max(0, size - unreviewed_count))
        if not (calls := list(islice(log.iter_unreviewed(prompt_id), size))):
            raise InsufficientDataError(
                f"{prompt_id} has no unreviewed recorded calls. An application records calls with prompts.record(). "
                "Restricted calls and calls from `promptward run` are never sampled."
            )
        if output_file:
            rows = list(build_review_rows(calls, schema.program))
            write_table(output_file, rows, list(rows[0]))
    return calls


def curate_dataset(context: WorkspaceContext, prompt_id: str) -> CurationResult:
    curation = apply_traces(context, prompt_id)
    return CurationResult(**dict(load_dataset_summary(context, prompt_id)), **dict(curation))


@retry_on_preemption
def apply_traces(context: WorkspaceContext, prompt_id: str) -> CurationSummary:
    with evidence_transaction(context, prompt_id) as (writer, schema):
        journal = JournalView(writer)
        curator = Curator(prompt_id, *schema, journal.load_redacted_trace_hashes(prompt_id))
        summary = curator.curate(writer, _find_last_use(journal.load_prompt_history(prompt_id)))
        if summary.added or summary.updated or summary.removed:
            text = (
                f"{summary.traces} traces: {summary.added} added, {summary.updated} updated, {summary.removed} removed"
            )
            writer.append_entry(Event.CURATED, prompt_id, Note(text=text), actor=context.person)
    return summary


def _find_last_use(history: PromptHistory) -> int:
    """Return the number of the latest journal entry that could have learned from a curated example, or 0."""
    curations = history.list_entries(Event.CURATED)
    uses = history.list_entries(Event.PROPOSED, Event.OPTIMIZED, Event.HOLDOUT_RETIRED, all_environments=True)
    return uses[-1].seq if curations and curations[0].seq < uses[-1].seq else 0


def export_dataset(context: WorkspaceContext, prompt_id: str, path: Path, *, reveal_holdout: bool) -> int:
    with context.write_transaction() if reveal_holdout else context.read_transaction() as session:
        journal = JournalView(session, context.environment)
        dataset = Dataset(session, prompt_id)
        program = load_evidence_schema(context.workspace, journal, prompt_id).program
        if isinstance(session, Writer):
            frozen = journal.load_prompt_history(prompt_id).holdout
            version, size = dataset.freeze_holdout()
            dataset.retire_holdout(version)
            retired = HoldoutRecord(version=frozen.version if frozen else version, examples=size)
            session.append_entry(Event.HOLDOUT_RETIRED, prompt_id, retired, actor=context.person)
        return export_examples(path, dataset, program, partial(load_image, session))


def load_dataset_summary(context: WorkspaceContext, prompt_id: str) -> DatasetSummary:
    ingest_spool(context)
    scan_if_needed(context.store, prompt_id)
    with context.read_transaction() as reader:
        return _summarize_dataset(reader, prompt_id)


@retry_on_preemption
def rotate_holdout(context: WorkspaceContext, prompt_id: str) -> DatasetSummary:
    with context.write_transaction() as writer:
        holdout = JournalView(writer).load_prompt_history(prompt_id).holdout
        dataset = Dataset(writer, prompt_id)
        if not holdout:
            raise InvalidStateError(f"No evaluation has used {prompt_id}'s holdout, so there is nothing to retire.")
        dataset.retire_holdout(holdout.version)
        unused_count = dataset.count_unfrozen_holdout() - dataset.holdout_duplicates.count_excluded()
        if unused_count < (required_count := min(holdout.examples, _MIN_ROTATION_EXAMPLES)):
            raise InsufficientHoldoutError(
                f"Replacing the holdout requires {required_count} unused holdout examples; there are {unused_count}.",
                next_step=f"promptward dataset import {prompt_id} FILE",
            )
        writer.append_entry(Event.HOLDOUT_RETIRED, prompt_id, holdout, actor=context.person)
        return _summarize_dataset(writer, prompt_id)


def _summarize_dataset(reader: Reader, prompt_id: str) -> DatasetSummary:
    history = JournalView(reader).load_prompt_history(prompt_id)
    dataset = Dataset(reader, prompt_id)
    frozen = history.holdout
    splits = dataset.count_by_split()
    return DatasetSummary(
        **advise_on_splits(JournalView(reader), prompt_id, splits)._asdict(),
        splits=splits,
        groups=dataset.count_groups_by_split(),
        version=dataset.compute_version(),
        frozen_holdout=frozen.examples if frozen else 0,
        waiting_for_rotation=dataset.count_unfrozen_holdout() if frozen else 0,
        excluded_from_holdout=dataset.holdout_duplicates.count_excluded(),
        holdout_uses=len(history.trials),
        recorded_calls=CallLog(reader).count(prompt_id),
        recorded_traces=TraceLog(reader).count(prompt_id),
    )
