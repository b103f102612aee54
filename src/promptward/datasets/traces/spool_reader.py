"""Parses and stores the records that applications write. An invalid record is counted and skipped."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from promptward.common.timestamps import format_timestamp
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.ingestor import EvidenceIngestor
from promptward.datasets.traces.records import EditTrace, RecordedCall, TaskImportanceSignal
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import PromptwardError
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.evidence import find_limit_violation
from promptward.protocol.schema import SchemaValidationError
from promptward.redaction import redact_secrets
from promptward.redaction.identifiers import find_identifiers, redact_unlisted_identifiers
from promptward.store import observations
from promptward.store.observations import ObservationRow

SpoolRecord = dict[str, Any]
_MAX_CALL_WAIT_SECONDS = 7 * 24 * 3600
_MAX_CLOCK_SKEW_SECONDS = 24 * 3600
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2_000_000
_MAYBE_UNSERIALIZABLE = re.compile(rb"\\u[dD]|NaN|Infinity|\d[eE]\+?\d{3}")  # surrogates, non-finite numbers
# An application may not set `sampled` or `evidence_class`, which would raise a trace's authority.
_ALLOWED_FIELDS = {
    "call": RecordedCall.model_fields.keys() - {"person", "project"},
    "trace": {"accepted", "good", "reason", "person", "capture_moment"},
    "signal": {"signal_kind"},
}


class SpoolReader:
    def __init__(self, ingestor: EvidenceIngestor, environments: Collection[str]) -> None:
        self.drop_counts = Counter[str]()
        self.pending_records: list[SpoolRecord] = []  # their call may still arrive from another host
        self.explained_traces: list[EditTrace] = []  # have a person and a reason
        self._ingestor = ingestor
        self._environments = environments

    def store_batch(self, records: list[SpoolRecord]) -> None:
        """Store `records` idempotently, so that a sender can safely retry."""
        self._ingestor.add_calls(self._parse_records(records, "call", self._parse_call))
        self._add_reactions([record for record in records if record["kind"] != "call"])

    def _parse_call(self, record: SpoolRecord) -> RecordedCall:
        call = RecordedCall.model_validate(record)
        if not self._ingestor.find_schema(call.prompt_id):
            raise SchemaValidationError("its prompt is not in this workspace")
        if call.environment not in self._environments:
            raise SchemaValidationError("its environment is not in this workspace")
        return call

    def _add_reactions(self, records: list[SpoolRecord]) -> None:
        call_log = CallLog(self._ingestor.writer)
        call_ids = {record["call_id"] for record in records}
        calls = call_log.find(call_ids)
        erased_ids = call_log.find_erased_ids(call_ids - calls.keys())
        matched = []
        for record in records:
            if record["call_id"] in calls:
                matched.append(record)
            elif record["call_id"] in erased_ids:
                self.drop_counts["its call was a forgotten customer's"] += 1
            elif record["at"] > time.time() - _MAX_CALL_WAIT_SECONDS:
                self.pending_records.append(redact_secrets(record))
            else:
                self.drop_counts["its call was never recorded"] += 1

        def parse_signal(record: SpoolRecord) -> ObservationRow:
            call = calls[record["call_id"]]
            return ObservationRow(call.prompt_id, TaskImportanceSignal.model_validate(record), call.customer)

        traces = self._parse_records(
            matched, "trace", lambda record: self._parse_trace(calls[record["call_id"]], record)
        )
        # A batch is read again after a crash, and must not create its lessons twice.
        stored_times = TraceLog(self._ingestor.writer).find_explained_times(calls)
        self.explained_traces += [
            trace
            for _, trace in self._ingestor.add_traces(traces)
            if trace.person
            and trace.reason
            and trace.at
            and format_timestamp(trace.at) > stored_times.get(trace.trace_id, "")
        ]
        observations.add_observations(self._ingestor.writer, self._parse_records(matched, "signal", parse_signal))

    def _parse_trace(self, call: RecordedCall, record: SpoolRecord) -> EditTrace:
        """Validate a correction against its call's program, which the runtime's `correct` does not know."""
        if (schema := self._ingestor.find_schema(call.prompt_id)) and schema.program.private_inputs:
            # The private values were not stored, so any identifier that is not in the call could be one of them.
            user_content = {name: record[name] for name in ("accepted", "reason") if name in record}
            record = record | redact_unlisted_identifiers(user_content, find_identifiers([call.inputs, call.output]))
        if "accepted" not in record or not schema:
            return call.build_trace(**record)
        names = schema.program.output_names
        values = record["accepted"]
        if not isinstance(values, dict):
            values = {names[0]: values} if len(names) == 1 else {}
        if not (accepted := {name: values[name] for name in names if name in values}):
            raise SchemaValidationError(
                f"a correction of {call.prompt_id} has none of its outputs ({', '.join(names)})"
            )
        return call.build_trace(**record | {"accepted": accepted})

    def _parse_records[T](self, records: list[SpoolRecord], kind: str, parse: Callable[[SpoolRecord], T]) -> list[T]:
        bodies = (
            {name: value for name, value in record.items() if name != "kind"}
            for record in records
            if record["kind"] == kind
        )
        return _convert_valid(bodies, parse, self.drop_counts)


def parse_batches(file: Iterable[bytes], drop_counts: Counter[str]) -> Iterator[list[SpoolRecord]]:
    """Yield the valid records, in batches of bounded count and size. Count the invalid ones in `drop_counts`."""
    batch = []
    byte_count = 0
    for line in filter(bytes.strip, file):
        batch.append(line)
        byte_count += len(line)
        if len(batch) >= _BATCH_RECORDS or byte_count >= _BATCH_BYTES:
            yield _convert_valid(batch, _parse_record, drop_counts)
            batch = []
            byte_count = 0
    if batch:
        yield _convert_valid(batch, _parse_record, drop_counts)


def _convert_valid[T](items: Iterable[Any], convert: Callable[[Any], T], drop_counts: Counter[str]) -> list[T]:
    converted = []
    for item in items:
        try:
            converted.append(convert(item))
        except SchemaValidationError as error:
            drop_counts[str(error)] += 1
        except ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, PromptwardError:
            drop_counts["it was cut short, or is not a record"] += 1
    return converted


def _parse_record(text: bytes) -> SpoolRecord:
    if violation := find_limit_violation(text):
        raise SchemaValidationError(violation)
    record = json.loads(text.decode())
    if record.keys() - _ALLOWED_FIELDS[record["kind"]] - {"kind", "call_id", "at"}:
        raise SchemaValidationError("it has a field that an application cannot set")
    if _MAYBE_UNSERIALIZABLE.search(text):
        format_canonical_json(record).encode()  # fail this record now, instead of the whole batch later
    if not 0 <= (at := float(record["at"])) < time.time() + _MAX_CLOCK_SKEW_SECONDS:
        raise SchemaValidationError("its time is not in seconds since 1970, or is more than a day ahead")
    return {**record, "call_id": str(record["call_id"]), "at": at}
