"""Labels the random sample of live calls one at a time, and curates each answer at once."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from promptward.common.records import Record
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import Split
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.records import RecordedCall
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import ConcurrentChangeError, InvalidStateError, PermissionDeniedError
from promptward.programs.fields import Field
from promptward.services.context import WorkspaceContext
from promptward.services.datasets import apply_traces
from promptward.services.ingestion import evidence_transaction, load_evidence_schema
from promptward.services.traces import Decision, TraceInput, add_trace
from promptward.workspace import is_same_person

_MAX_COUNTED_CALLS = 1000


class LabellingQueue(Record):
    """The next call of a prompt's sample.

    Attributes:
        call: The first sampled call that has no review, or `None` if there is none.
        remaining: The number of sampled calls that have no review, up to 1,000.
        outputs: The program's output fields.
    """

    call: RecordedCall | None
    remaining: int
    outputs: tuple[Field, ...]


class LabelResult(Record):
    """Where a label went.

    Attributes:
        trace_id: The trace that was recorded, for `datasets.undo_label`.
        split: The split of the example with this input, or `None` if the dataset has none.
    """

    trace_id: str
    split: Split | None


def load_labelling_queue(context: WorkspaceContext, prompt_id: str) -> LabellingQueue:
    with context.read_journal() as journal:
        program = load_evidence_schema(context.workspace, journal, prompt_id).program
        calls = list(islice(CallLog(journal.reader).iter_unreviewed(prompt_id), _MAX_COUNTED_CALLS))
    return LabellingQueue(call=calls[0] if calls else None, remaining=len(calls), outputs=program.outputs)


def label_call(
    context: WorkspaceContext, prompt_id: str, call_id: str, accepted: Mapping[str, Any], decision: Decision | None
) -> LabelResult:
    with evidence_transaction(context, prompt_id) as (writer, schema):
        log = CallLog(writer)
        input_id = log.get(call_id).input_id
        if not any(call.call_id == call_id for call in log.iter_unreviewed(prompt_id)):
            raise ConcurrentChangeError(
                "This call is not waiting for a label: someone may have labelled it. Nothing was stored."
            )
        trace_input = TraceInput(
            prompt_id=prompt_id,
            accepted=accepted,
            call_id=call_id,
            inputs={},
            proposed={},
            decision=decision,
            reason=None,
            customer=None,
            group=None,
            capture_moment="final_acceptance",
            privacy="internal",
        )
        trace_id = add_trace(context, writer, schema, trace_input).trace_id or ""
    return LabelResult(trace_id=trace_id, split=curate_input(context, prompt_id, input_id))


def curate_input(context: WorkspaceContext, prompt_id: str, input_id: str) -> Split | None:
    """Curate the dataset, and return the split of the example with `input_id`."""
    apply_traces(context, prompt_id)
    with context.read_transaction() as reader:
        state = Dataset(reader, prompt_id).load_states(input_id).get(input_id)
    return state.split if state else None


def undo_label(context: WorkspaceContext, prompt_id: str, trace_id: str) -> None:
    with context.write_transaction() as writer:
        full_id, trace = TraceLog(writer).get(trace_id)
        is_label = trace.prompt_id == prompt_id and trace.sampled and trace.call_id
        if not (is_label and is_same_person(trace.person or "", context.person)):
            raise PermissionDeniedError(f"{trace_id} is not your label of a sampled call of {prompt_id}.")
        dataset = Dataset(writer, prompt_id)
        state = dataset.load_states(trace.input_id).get(trace.input_id)
        if state and state.frozen:
            raise InvalidStateError("An evaluation has already used this label, so it cannot be undone.")
        TraceLog(writer).remove([full_id])
        if state and not state.imported:  # curation keeps an example whose call is waiting for a review
            dataset.remove([trace.input_id])
    apply_traces(context, prompt_id)
