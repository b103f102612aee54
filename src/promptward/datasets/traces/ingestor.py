"""The single entry point for storing calls and traces. It removes secrets, private fields and erased customers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.diff import diff_outputs
from promptward.datasets.traces.records import EditTrace, RecordedCall
from promptward.datasets.traces.trace_log import StoredTrace, TraceLog
from promptward.programs.definition import ChangeClass
from promptward.programs.metrics.registry import Metric
from promptward.programs.release import Program
from promptward.protocol.images import is_image_data_url
from promptward.store import Writer
from promptward.store.images import put_image


class EvidenceSchema(NamedTuple):
    """The fields, metric and edit rules that apply to a prompt's calls and traces."""

    program: Program
    metric: Metric
    edit_rules: dict[str, ChangeClass]


class EvidenceIngestor:
    def __init__(
        self,
        writer: Writer,
        find_schema: Callable[[str], EvidenceSchema | None],
        is_forgotten: Callable[[str | None, datetime | None], bool],
    ) -> None:
        self.counts = Counter[str]()
        self.writer = writer
        self.find_schema = find_schema
        self._is_forgotten = is_forgotten

    def add_calls(self, calls: Sequence[RecordedCall]) -> list[RecordedCall]:
        accepted_calls = self._filter_and_scrub(calls)
        CallLog(self.writer).mark_erased({call.call_id for call in calls} - {call.call_id for call in accepted_calls})
        CallLog(self.writer).add(accepted_calls)
        return accepted_calls

    def add_traces(self, traces: Iterable[EditTrace], *, ignore_class: bool = False) -> list[StoredTrace]:
        """With `ignore_class`, a trace that is stored with another sample or privacy class is a duplicate."""
        log = TraceLog(self.writer)
        accepted_traces = self._filter_and_scrub(traces)
        stored_ids = log.find_reclassified_ids(accepted_traces) if ignore_class else {}
        new_traces = [trace for trace in accepted_traces if trace.trace_id not in stored_ids]
        added_count = log.add(new_traces, self._classify_reaction)
        self.counts.update(added=added_count, duplicates=len(accepted_traces) - added_count)
        return [StoredTrace(stored_ids.get(trace.trace_id, trace.trace_id), trace) for trace in accepted_traces]

    def _classify_reaction(self, trace: EditTrace) -> str | None:
        """Classify a person's final reaction to a recorded call, for the monitor."""
        if not trace.call_id or trace.evidence_class or trace.capture_moment == "intermediate_save":
            return None
        if trace.accepted is None:
            return {True: "good", False: "bad", None: None}[trace.good]
        schema = self.find_schema(trace.prompt_id)
        changes = diff_outputs(trace.proposed or {}, trace.label or {}, schema.edit_rules if schema else {})
        return "accepted" if changes.trivial_change else "corrected"

    def _filter_and_scrub[E: (RecordedCall, EditTrace)](self, records: Iterable[E]) -> list[E]:
        scrubbed = []
        for record in records:
            if self._is_forgotten(record.customer, record.at):
                self.counts["forgotten"] += 1
                continue
            schema = self.find_schema(record.prompt_id)
            if schema and schema.program.image_inputs:
                record = self._store_images(record, schema.program.image_inputs)
            scrubbed.append(record.scrub(schema.program.private_inputs if schema else ()))
            self.counts["scrubbed"] += scrubbed[-1] is not record
        return scrubbed

    def _store_images[E: (RecordedCall, EditTrace)](self, record: E, names: Sequence[str]) -> E:
        data_urls = {name: value for name in names if is_image_data_url(value := str(record.inputs.get(name)))}
        references = {name: put_image(self.writer, data_url) for name, data_url in data_urls.items()}
        return record.replace(inputs=record.inputs | references)
