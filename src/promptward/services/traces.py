"""Use cases for edit traces and recorded calls: record, list and redact."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.io.trace_reader import TraceReader
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.diff import StructuredProposalDiff, diff_outputs
from promptward.datasets.traces.ingestor import EvidenceSchema
from promptward.datasets.traces.label_resolution import is_undo
from promptward.datasets.traces.records import EditTrace, RecordedCall
from promptward.datasets.traces.trace_log import SHORT_ID_LENGTH, TraceLog
from promptward.errors import InvalidArgumentError, InvalidTraceError, PermissionDeniedError
from promptward.governance.records import Event, RedactionEnvelope
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.programs.release import Program
from promptward.protocol.evidence import CaptureMoment, Privacy
from promptward.protocol.schema import SchemaValidationError
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import create_ingestor, evidence_transaction, ingest_spool, load_evidence_schema
from promptward.store import Reader, Writer, retry_on_preemption
from promptward.store.rows import split_batches

Decision = Literal["accept", "reject", "skip"]
TraceOrigin = Literal["person", "file", "tie"]
_MAX_SKIP_REASONS = 20


class TraceCounts(Record):
    """The outcome of recording edit traces. `accepted`, `corrected`, `rated` and `unlabelled` include duplicates.

    Attributes:
        added: The number of new traces.
        duplicates: The number of traces that were already stored.
        accepted: The number of traces that accept the proposed output unchanged.
        corrected: The number of traces that change the proposed output.
        rated: The number of traces that only rate the proposed output.
        unlabelled: The number of traces with neither an accepted output nor a rating.
        scrubbed: The number of traces from which a secret or a private value was removed.
        forgotten: The number of traces that were not stored, because their customer was erased with `forget`.
        trace_id: The id of the trace, if exactly one was recorded.
        skipped: The number of skipped items by reason, for `import_file` and `pull`.
        import_id: For `import_file`, the id for `undo_import` and `reclassify`.
        reclassified: For `import_file`, the number of stored traces that took its `random_sample` or `privacy`.
    """

    added: int
    duplicates: int
    accepted: int
    corrected: int
    rated: int
    unlabelled: int
    scrubbed: int
    forgotten: int
    trace_id: str | None = None
    skipped: dict[str, int] | None = None
    import_id: str | None = None
    reclassified: int | None = None


_COUNT_FIELDS = [name for name, field in TraceCounts.model_fields.items() if field.is_required()]


class TraceDetails(Record):
    """A stored edit trace with its diff.

    Attributes:
        trace_id: The id of the trace, for `traces.settle` and `traces.redact`.
        trace: The inputs, the proposed and accepted outputs, and the metadata.
        diff: The changes from the proposed to the accepted output, or `None` if no output was accepted.
    """

    trace_id: str
    trace: EditTrace
    diff: StructuredProposalDiff | None


@dataclass(frozen=True, kw_only=True)
class TraceInput:
    """The arguments of `traces.add`, before they are validated against the program."""

    prompt_id: str
    accepted: Mapping[str, Any]
    call_id: str | None
    inputs: Mapping[str, Any]
    proposed: Mapping[str, Any]
    decision: Decision | None
    reason: str | None
    customer: str | None
    group: str | None
    capture_moment: CaptureMoment
    privacy: Privacy


def add_trace(
    context: WorkspaceContext, writer: Writer, schema: EvidenceSchema, trace_input: TraceInput
) -> TraceCounts:
    program, metric, _ = schema
    call_id = trace_input.call_id
    inputs = trace_input.inputs
    proposed = trace_input.proposed
    accepted = trace_input.accepted
    require_fields(inputs, program.input_names)
    require_fields({**proposed, **accepted}, program.output_names)
    if not (accepted or trace_input.decision) or bool(call_id) == bool(inputs) or (call_id and proposed):
        raise InvalidArgumentError("Pass --accepted or --decision, and either --call, or --input and --proposed.")
    metadata = {
        "call_id": call_id,
        "decision": trace_input.decision,
        "reason": trace_input.reason,
        "customer": trace_input.customer,
        "group": trace_input.group,
        "person": context.person,
        "capture_moment": trace_input.capture_moment,
        "at": get_current_time().isoformat(),
    }
    cells = {
        **{f"proposed_{name}": value for name, value in proposed.items()},
        **build_accepted_cells(accepted, program),
        **{f"trace.{name}" if name in program.input_names else name: value for name, value in metadata.items()},
        **inputs,
    }
    find_call = partial(get_visible_call, writer, context.person)
    reader = TraceReader(trace_input.prompt_id, program, metric, find_call, privacy=trace_input.privacy)
    try:
        trace = reader.parse_trace(cells)
    except SchemaValidationError as error:
        raise InvalidTraceError(f"The trace cannot be recorded: {error}.") from None
    return store_traces(context, writer, [trace] if trace else [])[0]


@retry_on_preemption
def pull_mlflow_traces(
    context: WorkspaceContext, prompt_id: str, experiment: str, *, tracking_uri: str | None, privacy: Privacy
) -> TraceCounts:
    skipped = Counter[str]()
    with context.read_journal() as journal:
        program, metric, _ = load_evidence_schema(context.workspace, journal, prompt_id)
        reader = TraceReader(prompt_id, program, metric, CallLog(journal.reader).get, privacy=privacy)
        with MlflowConnection(context.workspace, context.settings).import_client(tracking_uri) as client:
            from promptward.integrations.mlflow.assessments import read_assessed_traces

            traces = list(read_assessed_traces(client, experiment, reader, skipped))
    with context.write_transaction() as writer:
        counts, _ = store_traces(context, writer, traces)
    return counts.replace(skipped=dict(skipped.most_common(_MAX_SKIP_REASONS)))


def list_traces(
    context: WorkspaceContext, prompt_id: str, limit: int, *, restricted: bool, after: str | None
) -> list[TraceDetails]:
    if restricted:
        context.require_read_access("restricted")
    ingest_spool(context)
    with context.read_journal() as journal:
        log = TraceLog(journal.reader)
        schema = load_evidence_schema(context.workspace, journal, prompt_id)
        restricted_filter = (restricted or None) if context.can_read("restricted") else False
        stored_traces = log.iter_latest(prompt_id, restricted=restricted_filter, after=after)
        visible_traces = (stored for stored in stored_traces if _is_visible_to(context.person, stored.trace))
        return [_build_trace_details(log, *stored, schema) for stored in list(islice(visible_traces, limit))]


def list_calls(context: WorkspaceContext, prompt_id: str, limit: int, *, after: str | None) -> list[RecordedCall]:
    context.require_environment()
    ingest_spool(context)
    with context.read_journal() as journal:
        holdout_ids = Dataset(journal.reader, journal.load_prompt_history(prompt_id).subject).list_holdout_ids()
        calls = CallLog(journal.reader).iter_latest(prompt_id, journal.environment, after=after)
        return list(islice((call for call in calls if call.input_id not in holdout_ids), limit))


@retry_on_preemption
def redact_traces(
    context: WorkspaceContext, prompt_id: str, trace_ids: Sequence[str], *, remove: Sequence[str], dry_run: bool
) -> list[TraceDetails]:
    with evidence_transaction(context, prompt_id) as (writer, schema):
        log = TraceLog(writer)
        results = []
        for trace_id, trace in [*map(log.get, trace_ids)] or list(log.iter_latest(prompt_id, restricted=True)):
            if (trace.prompt_id, trace.privacy) != (prompt_id, "restricted"):
                raise InvalidArgumentError(f"{trace_id[:SHORT_ID_LENGTH]} is not a restricted trace of {prompt_id}.")
            redacted = trace.redact(remove)
            results.append(_build_trace_details(log, trace_id, redacted, schema))
            if not dry_run:
                log.replace_content(trace_id, redacted)
        if results and not dry_run:
            envelope = RedactionEnvelope(traces=tuple(sorted(result.trace.content_hash for result in results)))
            writer.append_entry(Event.REDACTED, prompt_id, envelope, actor=context.person)
    if results and not dry_run:
        context.store.flush_deletions()
    return results


def _is_visible_to(person: str, evidence: RecordedCall | EditTrace) -> bool:
    """Return False for evidence that another person recorded under a project."""
    return not evidence.project or (evidence.person or "").casefold() == person.casefold()


def get_visible_call(reader: Reader, person: str, call_id: str) -> RecordedCall:
    if not _is_visible_to(person, call := CallLog(reader).get(call_id)):
        raise PermissionDeniedError(f"The call {call_id} belongs to another person's project.")
    return call


def store_traces(
    context: WorkspaceContext, writer: Writer, traces: Iterable[EditTrace], *, origin: TraceOrigin = "person"
) -> tuple[TraceCounts, list[str]]:
    """Store `traces`, and return their distinct ids. Except for a tie's, a sampled call's trace is its review."""
    ingestor = create_ingestor(context.workspace, writer)
    kind_counts = Counter[str]()
    trace_ids: dict[str, None] = {}
    for batch in split_batches(traces):
        call_ids = {trace.call_id for trace in batch if trace.call_id and origin != "tie"}
        sampled_ids = CallLog(writer).find_sampled_ids(call_ids)
        marked = [trace.replace(sampled=True) if trace.call_id in sampled_ids else trace for trace in batch]
        for trace in marked:
            require_correction_if_sampled(trace)
        for trace_id, trace in ingestor.add_traces(marked, ignore_class=origin == "file"):
            kind_counts[_classify_trace(trace)] += 1
            trace_ids[trace_id] = None
    counts = {name: (ingestor.counts + kind_counts)[name] for name in _COUNT_FIELDS}
    only_id = next(iter(trace_ids))[:SHORT_ID_LENGTH] if kind_counts.total() == 1 else None
    return TraceCounts.model_validate({**counts, "trace_id": only_id}), list(trace_ids)


def build_accepted_cells(accepted: Mapping[str, Any], program: Program) -> dict[str, Any]:
    return {"accepted": dict(accepted) if len(program.outputs) > 1 else next(iter(accepted.values()), None)}


def require_correction_if_sampled(trace: EditTrace) -> None:
    if trace.sampled and trace.good is False:
        raise InvalidTraceError(
            f"A sampled call{f', {trace.call_id},' if trace.call_id else ''} is rejected without a correction. Provide "
            "its correct output as accepted: omitting failures would bias the sample in favour of the active release."
        )


def _classify_trace(trace: EditTrace) -> str:
    if trace.accepted is None:
        return "unlabelled" if trace.good is None else "rated"
    return "accepted" if trace.label == trace.proposed else "corrected"


def _build_trace_details(log: TraceLog, trace_id: str, trace: EditTrace, schema: EvidenceSchema) -> TraceDetails:
    changes = None
    if trace.accepted is not None:
        is_undone = is_undo([*log.list_earlier_edits(trace_id, trace), trace], schema.edit_rules)
        metadata = {"undo_detected": is_undone, "capture_moment": trace.capture_moment}
        changes = diff_outputs(trace.proposed or {}, trace.label or {}, schema.edit_rules, **metadata)
    return TraceDetails(trace_id=trace_id[:SHORT_ID_LENGTH], trace=trace, diff=changes)


def require_fields(values: Mapping[str, Any], names: Sequence[str]) -> None:
    if unknown := values.keys() - set(names):
        raise InvalidArgumentError(f"Unknown field {min(unknown)}. Expected one of {', '.join(names)}.")
