"""Joins recorded calls with the human labels for their inputs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.datasets.traces.label_resolution import LabelResolver
from promptward.datasets.traces.records import HUMAN_EVIDENCE_CLASSES, Evidence, RecordedCall
from promptward.datasets.traces.trace_log import TraceLog
from promptward.store import Reader


class LabelledCall(NamedTuple):
    call: RecordedCall
    label: dict[str, Any] | None
    sampled: bool


def label_calls(reader: Reader, calls: Iterable[RecordedCall], resolver: LabelResolver) -> Iterator[LabelledCall]:
    log = TraceLog(reader)
    for call in calls:
        input_traces = log.list_for_input(call.prompt_id, call.input_id)
        traces = [
            stored for stored in input_traces if stored.trace.privacy != "restricted" and not stored.trace.project
        ]
        resolution = resolver.resolve(traces, None)
        is_usable = (
            resolution.winners
            and resolution.winners[0].evidence_class in HUMAN_EVIDENCE_CLASSES
            and resolution.label.keys() >= resolver.metric.required_labels
        )
        label = resolution.label if is_usable else None
        yield LabelledCall(call, label, sampled=any(stored.trace.sampled for stored in traces))


def build_unlabelled_example(call: Evidence) -> PromptOptimizationExample:
    return PromptOptimizationExample(
        inputs=call.inputs,
        expected={},
        group=call.group,
        tags=call.tags,
        customer=call.customer,
        captured=call.privacy != "public" or None,
    )
