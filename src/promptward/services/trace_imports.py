"""Imports files of edit traces, and lists, reclassifies and undoes those imports."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.datasets.io.columns import Selection
from promptward.datasets.io.image_cells import ImageCells
from promptward.datasets.io.trace_reader import TraceReader
from promptward.datasets.traces import import_log
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.import_log import StoredImport, TraceImport
from promptward.datasets.traces.trace_log import SHORT_ID_LENGTH, TraceLog
from promptward.errors import InvalidArgumentError
from promptward.governance.records import Event, Note
from promptward.protocol.digests import compute_digest
from promptward.protocol.evidence import Privacy
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import evidence_transaction
from promptward.services.traces import TraceCounts, require_correction_if_sampled, store_traces
from promptward.store import Writer, retry_on_preemption


class TraceImportChange(Record):
    """The result of `traces.undo_import` or `traces.reclassify`. The dataset changes at the next `datasets.curate`.

    Attributes:
        trace_import: The import.
        changed: The number of traces that were deleted or reclassified.
    """

    trace_import: TraceImport
    changed: int


@retry_on_preemption
def import_traces(
    context: WorkspaceContext, prompt_id: str, path: Path, selection: Selection, *, privacy: Privacy, is_sampled: bool
) -> TraceCounts:
    """Import `path`. Traces that are already stored take `is_sampled` and `privacy`, unless those are the defaults."""
    with evidence_transaction(context, prompt_id) as (writer, (program, metric, _)):
        images = ImageCells(path.parent)
        reader = TraceReader(prompt_id, program, metric, CallLog(writer).get, selection, privacy, is_sampled, images)
        traces, skipped = reader.read(path)
        counts, trace_ids = store_traces(context, writer, traces, origin="file")
        counts = counts.replace(skipped=Counter(skipped) or None)
        if not trace_ids:
            return counts
        summary = TraceImport(
            import_id=compute_digest(sorted(trace_ids))[:SHORT_ID_LENGTH],
            prompt_id=prompt_id,
            file=path.name,
            person=context.person,
            at=get_current_time(),
            traces=len(trace_ids),
            random_sample=is_sampled,
            privacy=privacy,
        )
        earlier_imports = {stored.summary.import_id: stored for stored in import_log.list_imports(writer, prompt_id)}
        stored = earlier_imports.get(summary.import_id) or StoredImport(summary=summary, trace_ids=tuple(trace_ids))
        change = _reclassify(
            writer,
            stored,
            trace_ids if counts.duplicates else (),
            random_sample=is_sampled or None,
            privacy=None if privacy == "internal" else privacy,
        )
        _record_change(context, writer, change, "reclassified")
        return counts.replace(import_id=summary.import_id, reclassified=change.changed)


def list_trace_imports(context: WorkspaceContext, prompt_id: str) -> list[TraceImport]:
    with context.read_journal() as journal:
        journal.load_prompt_history(prompt_id)
        return [stored.summary for stored in import_log.list_imports(journal.reader, prompt_id)]


@retry_on_preemption
def reclassify_import(
    context: WorkspaceContext, import_id: str, *, random_sample: bool | None, privacy: Privacy | None
) -> TraceImportChange:
    if random_sample is None and not privacy:
        raise InvalidArgumentError("Pass --random-sample, --no-random-sample or --privacy.")
    with context.write_transaction() as writer:
        stored = import_log.get_import(writer, import_id)
        if stored.summary.privacy == "restricted" and privacy not in (None, "restricted"):
            raise InvalidArgumentError(
                f"The import {import_id} is restricted, and only redaction makes its traces usable.",
                next_step=f"promptward trace redact {stored.summary.prompt_id} --dry-run",
            )
        change = _reclassify(writer, stored, stored.trace_ids, random_sample=random_sample, privacy=privacy)
        _record_change(context, writer, change, "reclassified")
    return change


@retry_on_preemption
def undo_import(context: WorkspaceContext, import_id: str) -> TraceImportChange:
    """Delete the import's traces, except those that another import also has."""
    with context.write_transaction() as writer:
        stored = import_log.get_import(writer, import_id)
        import_log.delete_import(writer, import_id)
        trace_ids = set(stored.trace_ids).difference(
            *(other.trace_ids for other in import_log.list_imports(writer, stored.summary.prompt_id))
        )
        change = TraceImportChange(trace_import=stored.summary, changed=TraceLog(writer).remove(trace_ids))
        _record_change(context, writer, change, "deleted")
    return change


def _reclassify(
    writer: Writer,
    stored: StoredImport,
    trace_ids: Collection[str],
    *,
    random_sample: bool | None,
    privacy: Privacy | None,
) -> TraceImportChange:
    """Save `stored` with the new classes, and apply them to `trace_ids`. None keeps a class."""
    log = TraceLog(writer)
    changed_count = 0
    for trace_id, trace in log.iter_by_ids(trace_ids):
        changes: dict[str, object] = {}
        # Whether a recorded call was sampled is a fact of the store, and its privacy can only become stricter.
        if random_sample is not None and not trace.call_id:
            changes["sampled"] = random_sample or None
        if privacy and trace.privacy != "restricted" and (privacy == "restricted" or not trace.call_id):
            changes["privacy"] = privacy
        if (reclassified := trace.replace(**changes)) != trace:
            require_correction_if_sampled(reclassified)
            log.replace_content(trace_id, reclassified)
            changed_count += 1
    summary = stored.summary
    summary = summary.replace(
        random_sample=summary.random_sample if random_sample is None else random_sample,
        privacy=privacy if privacy and summary.privacy != "restricted" else summary.privacy,
    )
    import_log.save_import(writer, stored.replace(summary=summary))
    return TraceImportChange(trace_import=summary, changed=changed_count)


def _record_change(context: WorkspaceContext, writer: Writer, change: TraceImportChange, action: str) -> None:
    if change.changed:
        summary = change.trace_import
        note = Note(text=f"{summary.file}: {change.changed} traces {action}")
        writer.append_entry(Event.IMPORTED, summary.prompt_id, note, actor=context.person)
