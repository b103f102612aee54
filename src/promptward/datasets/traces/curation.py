"""Updates a dataset with the labels from its edit traces. Curation is idempotent."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from promptward.common.records import Record, TaggedRecord
from promptward.datasets.examples.dataset import Dataset, ExampleState
from promptward.datasets.examples.deletions import load_deleted_examples
from promptward.datasets.examples.example import PromptOptimizationExample, Provenance, compute_split
from promptward.datasets.examples.labels import get_alternatives, is_blank, select_labels
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.label_resolution import DropReason, LabelCandidate, LabelResolution, LabelResolver
from promptward.datasets.traces.records import HUMAN_EVIDENCE_CLASSES
from promptward.datasets.traces.trace_log import SHORT_ID_LENGTH, StoredTrace, TraceLog
from promptward.datasets.traces.used_inputs import update_used_inputs
from promptward.programs.definition import ChangeClass
from promptward.programs.fields import Field
from promptward.programs.metrics.registry import Metric, validate_labels
from promptward.programs.release import Program
from promptward.protocol.digests import compute_digest, compute_text_digest
from promptward.protocol.schema import SchemaValidationError, validate_value
from promptward.store import Reader, Writer, observations
from promptward.store.observations import ObservationRow

_MAX_LISTED_TIES = 100
_MAX_REASONS = 3


class TiedLabel(Record):
    """One of the conflicting labels for an input.

    Attributes:
        trace_id: The id of the trace that gives the label, or `None` for an imported label.
        label: The outputs, by name.
        changes: A summary of the differences from the proposed output.
        against: Whether the trace rejects the label instead of supporting it.
        person: The author of the trace, if known.
    """

    trace_id: str | None
    label: dict[str, Any]
    changes: str
    against: bool
    person: str | None


class LabelTie(Record):
    """Conflicting labels of equal authority. `traces.settle` resolves the conflict.

    Attributes:
        inputs: The inputs, by name.
        labels: The conflicting labels.
    """

    inputs: dict[str, Any]
    labels: tuple[TiedLabel, ...]


class TiedInput(TaggedRecord):
    """An observation that points the training queue to an input with tied labels."""

    stored_kind = "TiedInput"

    prompt_id: str
    input_id: str


class CurationSummary(Record):
    """The counts of one curation run. `CurationResult` documents the fields."""

    traces: int
    used: int
    dropped: dict[DropReason, int]
    evidence: dict[str, int]
    added: int
    updated: int
    removed: int
    kept_in_train: int
    tied_inputs: int
    ties: tuple[LabelTie, ...]


@dataclass
class Curator:
    prompt_id: str
    program: Program
    metric: Metric
    edit_rules: Mapping[str, ChangeClass]
    redacted_hashes: Collection[str]  # the content hashes in the journal's redaction envelopes

    @cached_property
    def resolver(self) -> LabelResolver:
        return LabelResolver(self.program, self.metric, self.edit_rules)

    def curate(self, writer: Writer, last_use_seq: int) -> CurationSummary:
        """`last_use_seq` is the latest journal entry that could have learned from curated examples, or 0."""
        dataset = Dataset(writer, self.prompt_id)
        states = dataset.load_states()
        train_ids = (key for key, state in states.items() if state.split == "train" and not state.imported)
        used_ids = update_used_inputs(writer, self.prompt_id, last_use_seq, train_ids)
        deleted_examples = load_deleted_examples(writer, self.prompt_id)
        used_ids |= {deleted.example_id for deleted in deleted_examples}
        overruled_ids = {trace_id for deleted in deleted_examples for trace_id in deleted.trace_ids}
        kept_count = 0
        trace_count = 0
        uncounted_ids = {call.input_id for call in CallLog(writer).iter_uncounted(self.prompt_id)}
        drop_counts = Counter[DropReason]()
        evidence_counts = Counter[str]()
        examples: list[PromptOptimizationExample] = []
        ties: list[LabelTie] = []
        retained_ids = set(uncounted_ids)
        for all_traces in TraceLog(writer).group_by_input(self.prompt_id):
            trace_count += len(all_traces)
            traces = [stored for stored in all_traces if stored.trace_id not in overruled_ids]
            drop_counts.update(["deleted"] * (len(all_traces) - len(traces)))
            if not traces:
                continue
            input_id = traces[0].trace.input_id
            state = states.get(input_id)
            if input_id in uncounted_ids and not state:
                drop_counts["awaiting_review"] += len(traces)
                continue
            resolution, example = self._resolve_input(traces, state)
            drop_counts.update(resolution.dropped)
            if resolution.tied:
                ties.append(_build_tie(resolution))
            if resolution.winners:
                retained_ids.add(input_id)
                evidence_counts[resolution.winners[0].evidence_class] += 1
            if example and example.is_eligible_for_gate and input_id in used_ids:
                kept_count += compute_split(example.group_key) != "train"
            if example and not (state and state.record_hash == compute_text_digest(example.to_canonical_json())):
                examples.append(example)
        stale_ids = [
            example_id
            for example_id, state in states.items()
            if not (example_id in retained_ids or state.imported or state.frozen)
        ]
        moved_ids = [
            example.example_id for example in examples if _needs_new_split(example, states.get(example.example_id))
        ]
        dataset.remove([*stale_ids, *moved_ids])
        tied_inputs = (
            TiedInput(prompt_id=self.prompt_id, input_id=compute_digest(tie.inputs)) for tie in ties[:_MAX_LISTED_TIES]
        )
        observations.add_observations(
            writer, [ObservationRow(self.prompt_id, tied_input) for tied_input in tied_inputs]
        )
        withheld = dataset.upsert_curated(examples, used_ids)
        for example in withheld:
            assert example.provenance
            drop_counts["held_out_group"] += len(example.provenance.trace_ids)
            evidence_counts[example.provenance.evidence_class] -= 1
        withheld_ids = {example.example_id for example in withheld}
        saved_ids = {example.example_id for example in examples} - withheld_ids
        return CurationSummary(
            traces=trace_count,
            used=trace_count - drop_counts.total(),
            dropped=dict(drop_counts.most_common()),
            evidence=dict((+evidence_counts).most_common()),
            added=len(saved_ids - states.keys()),
            updated=len(saved_ids & states.keys()),
            removed=len(stale_ids) + len(withheld_ids & states.keys()),
            kept_in_train=kept_count,
            tied_inputs=len(ties),
            ties=tuple(ties[:_MAX_LISTED_TIES]),
        )

    def iter_ties(self, reader: Reader) -> Iterator[list[LabelCandidate]]:
        """Yield the conflicting labels of each tied input. An imported label is first, then the oldest."""
        states = Dataset(reader, self.prompt_id).load_states()
        for traces in TraceLog(reader).group_by_input(self.prompt_id):
            resolution, _ = self._resolve_input(traces, states.get(traces[0].trace.input_id))
            if resolution.tied:
                positions = {stored.trace_id: index for index, stored in enumerate(traces)}
                yield sorted(resolution.tied, key=lambda tied: positions[tied.stored.trace_id] if tied.stored else -1)

    def find_tie(self, reader: Reader, input_id: str) -> LabelTie | None:
        """Return the tie for `input_id` according to the current traces, if there is one."""
        traces = TraceLog(reader).list_for_input(self.prompt_id, input_id)
        states = Dataset(reader, self.prompt_id).load_states(input_id)
        resolution, _ = self._resolve_input(traces, states.get(input_id))
        return _build_tie(resolution) if resolution.tied else None

    def _resolve_input(
        self, traces: list[StoredTrace], state: ExampleState | None
    ) -> tuple[LabelResolution, PromptOptimizationExample | None]:
        drop_reasons = [self._find_drop_reason(stored) for stored in traces]
        usable = [stored for stored, drop_reason in zip(traces, drop_reasons, strict=True) if not drop_reason]
        imported_labels = None
        if state and state.imported:  # a trace that gives one of the alternatives agrees with the import
            trace_labels = (stored.trace.label or {} for stored in usable if stored.trace.good is not False)
            imported_labels = select_labels(state.expected, self.program, *trace_labels)
        resolution = self.resolver.resolve(usable, imported_labels)
        resolution.dropped += filter(None, drop_reasons)
        is_from_traces = all(candidate.stored for candidate in resolution.winners)
        example = self._build_example(resolution, usable) if is_from_traces else None
        if state and state.frozen:
            matches_holdout = resolution.winners and (not example or example.expected == state.expected)
            return (resolution if matches_holdout else LabelResolution(dropped=["frozen"] * len(traces))), None
        if (
            example
            and state
            and state.split != "train"
            and not example.is_eligible_for_gate
            and resolution.winners[0].evidence_class not in HUMAN_EVIDENCE_CLASSES
        ):
            return LabelResolution(dropped=["held_out_group"] * len(traces)), None
        return resolution, example

    def _find_drop_reason(self, stored: StoredTrace) -> DropReason | None:
        trace = stored.trace
        if trace.privacy == "restricted" and trace.content_hash not in self.redacted_hashes:
            return "restricted"
        if trace.project:
            return "project_only"
        try:
            _validate_fields(trace.inputs, self.program.inputs, self.program.input_names)
            if trace.label is not None and trace.good is not False:
                is_empty = all(
                    value is not None and is_blank(value) for value in trace.label.values()
                )  # null is a label
                if is_empty or not trace.label.keys() >= self.metric.required_labels:
                    return "no_label"
                validate_labels(self.metric, _validate_fields(trace.label, self.program.outputs, ()))
        except SchemaValidationError:
            return "does_not_fit"
        return None

    def _build_example(
        self, resolution: LabelResolution, traces: Sequence[StoredTrace]
    ) -> PromptOptimizationExample | None:
        if not (winners := resolution.winners):
            return None
        best = winners[0]
        supporting_traces = [candidate.stored for candidate in winners if candidate.stored]
        trace = supporting_traces[0].trace
        split = next((stored.trace.split for stored in reversed(traces) if stored.trace.split), None)
        is_sampled = split or any(stored.trace.sampled and stored.trace.accepted is not None for stored in traces)
        reasons = list(dict.fromkeys(stored.trace.reason for stored in supporting_traces if stored.trace.reason))
        feedback = [f"An earlier output was corrected. {best.changes}"] if best.changes else []
        references = get_alternatives(resolution.label, self.program)
        label = select_labels(resolution.label, self.program)
        return PromptOptimizationExample(
            inputs=trace.inputs,
            expected=_validate_fields(label, self.program.outputs, ()) | references,
            feedback=" ".join(feedback + [f"Reason: {reason}" for reason in reasons[:_MAX_REASONS]]) or None,
            group=next((stored.trace.group for stored in traces if stored.trace.group), None),
            tags=trace.tags,
            customer=trace.customer,
            captured=any(stored.trace.privacy != "public" or stored.trace.customer for stored in traces) or None,
            provenance=Provenance(
                evidence_class=best.evidence_class,
                trace_ids=tuple(stored.trace_id[:SHORT_ID_LENGTH] for stored in supporting_traces),
                eligible_for_gate=bool(is_sampled and (trace.split or best.evidence_class in HUMAN_EVIDENCE_CLASSES)),
                split=split,
            ),
        )


def _needs_new_split(example: PromptOptimizationExample, state: ExampleState | None) -> bool:
    """Return whether a correction became part of a random sample, or the reverse."""
    if not state or state.imported or state.is_eligible_for_gate == example.is_eligible_for_gate:
        return False
    return example.is_eligible_for_gate == (state.split == "train")


def _validate_fields(
    values: Mapping[str, Any], fields: Sequence[Field], required_names: Collection[str]
) -> dict[str, Any]:
    if missing := [name for name in required_names if name not in values]:
        raise SchemaValidationError(f"{missing[0]} is missing")
    return {
        field.name: validate_value(values[field.name], field.json_schema, field.name)
        for field in fields
        if field.name in values
    }


def _build_tie(resolution: LabelResolution) -> LabelTie:
    labels = [
        TiedLabel(
            trace_id=candidate.stored.trace_id[:SHORT_ID_LENGTH] if candidate.stored else None,
            label=dict(candidate.label),
            changes=candidate.changes,
            against=candidate.is_negative,
            person=candidate.stored.trace.person if candidate.stored else None,
        )
        for candidate in resolution.tied
    ]
    return LabelTie(
        inputs=next(candidate.stored.trace.inputs for candidate in resolution.tied if candidate.stored),
        labels=tuple(labels),
    )
