"""Resolves ties between labels, by recording an explicit instruction that outranks the input's other traces."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.datasets.io.trace_reader import TraceReader
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.curation import Curator
from promptward.datasets.traces.label_resolution import LabelCandidate, LabelResolver
from promptward.datasets.traces.records import EditTrace
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import InvalidArgumentError, InvalidTraceError
from promptward.governance.history.journal_view import JournalView
from promptward.protocol.schema import SchemaValidationError
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import evidence_transaction, load_evidence_schema
from promptward.services.traces import TraceCounts, build_accepted_cells, require_fields, store_traces
from promptward.store import retry_on_preemption
from promptward.workspace import is_same_person

TieRule = Literal["majority", "latest"]


class TieResolutionResult(Record):
    """The result of `traces.settle_all`. The dataset changes at the next `datasets.curate`.

    Attributes:
        settled: The number of inputs whose tie was resolved.
        remaining: The number of tied inputs for which the rule selects no label.
    """

    settled: int
    remaining: int


def parse_label(reader: TraceReader, trace: EditTrace, accepted: Mapping[str, Any]) -> dict[str, Any] | None:
    """Convert `accepted`, which a person typed for `trace`, to the types of the outputs."""
    require_fields(accepted, reader.program.output_names)
    try:
        label = reader.parse_output(build_accepted_cells(accepted, reader.program), "accepted")
        reader.validate_label((trace.label or {}) | (label or {}))
    except SchemaValidationError as error:
        raise InvalidTraceError(f"The label is invalid: {error}.") from None
    return label


def settle_trace(context: WorkspaceContext, trace_id: str, accepted: Mapping[str, Any] | None = None) -> TraceCounts:
    with context.write_transaction() as writer:
        trace = TraceLog(writer).get(trace_id).trace
        journal = JournalView(writer, context.environment)
        program, metric, _ = load_evidence_schema(context.workspace, journal, trace.prompt_id)
        label = parse_label(TraceReader(trace.prompt_id, program, metric, CallLog(writer).get), trace, accepted or {})
        if not label and (trace.accepted is None and not trace.good):
            raise InvalidTraceError(f"Trace {trace_id} has no label. Pass one with --accepted NAME=VALUE.")
        return store_traces(context, writer, [_build_instruction(trace, label, context.person)], origin="tie")[0]


@retry_on_preemption
def settle_ties(context: WorkspaceContext, prompt_id: str, keep: TieRule, person: str | None) -> TieResolutionResult:
    if keep not in ("majority", "latest"):
        raise InvalidArgumentError(f"keep must be majority or latest, got {keep!r}.")
    with evidence_transaction(context, prompt_id) as (writer, schema):
        curator = Curator(prompt_id, *schema, JournalView(writer).load_redacted_trace_hashes(prompt_id))
        ties = list(curator.iter_ties(writer))
        instructions = []
        for candidates in ties:
            source = next(candidate.stored.trace for candidate in candidates if candidate.stored)
            voters = [candidate for candidate in candidates if not person or _is_by(candidate, person)]
            if winner := _select_winner(voters, keep, curator.resolver):
                trace, label = (winner.stored.trace, None) if winner.stored else (source, winner.label)
                instructions.append(_build_instruction(trace, label, context.person))
        store_traces(context, writer, instructions, origin="tie")
    return TieResolutionResult(settled=len(instructions), remaining=len(ties) - len(instructions))


def _is_by(candidate: LabelCandidate, person: str) -> bool:
    author = candidate.stored and candidate.stored.trace.person
    return bool(author and is_same_person(author, person))


def _select_winner(
    candidates: Sequence[LabelCandidate], keep: TieRule, resolver: LabelResolver
) -> LabelCandidate | None:
    """A negative rating is a vote against its label. `candidates` are ordered oldest first."""
    positives = {resolver.get_label_key(candidate): candidate for candidate in candidates if not candidate.is_negative}
    if keep == "latest":
        return next((candidate for candidate in reversed(candidates) if not candidate.is_negative), None)
    votes = Counter[str]()
    for candidate in candidates:
        votes[resolver.get_label_key(candidate)] += -1 if candidate.is_negative else 1
    match (+votes).most_common(2):
        case [(key, _)]:
            return positives[key]
        case [(key, count), (_, second_count)] if count > second_count:
            return positives[key]
    return None


def _build_instruction(trace: EditTrace, label: Mapping[str, Any] | None, person: str) -> EditTrace:
    """Build the trace that confirms `trace`, with the outputs in `label` replaced."""
    return trace.replace(
        accepted={**(trace.accepted or {}), **(label or {})},
        reason=None if label else trace.reason,
        good=None,
        sampled=None,
        capture_moment="final_acceptance",
        at=get_current_time(),
        person=person,
        evidence_class="explicit_user_instruction",
    )
