"""Selects the label for an input from all of its traces. It does no I/O.

Different rewrites of a free text are all references. Any other disagreement at the highest rank is a tie.
Every trace either supports the selected label or is dropped for exactly one reason.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from promptward.datasets.examples.example import LearningEvidenceClass
from promptward.datasets.examples.labels import is_text_field, list_scored_outputs
from promptward.datasets.traces.diff import diff_outputs
from promptward.datasets.traces.records import (
    EVIDENCE_HIERARCHY,
    LOOP_EVIDENCE_CLASS,
    NON_LABEL_EVIDENCE_CLASSES,
    EditTrace,
)
from promptward.datasets.traces.trace_log import StoredTrace
from promptward.programs.definition import ChangeClass
from promptward.programs.metrics.chrf import Chrf
from promptward.programs.metrics.judges import JudgeMetric
from promptward.programs.metrics.registry import Metric, has_python_metric
from promptward.programs.release import Program
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.retrieval import split_words
from promptward.protocol.texts import map_texts

DropReason = Literal[
    "restricted",
    "project_only",
    "attention",
    "no_label",
    "does_not_fit",
    "unfinished",
    "superseded",
    "undone",
    "trivial",
    "outranked",
    "tied",
    "awaiting_review",
    "frozen",
    "held_out_group",
    "deleted",
]
_MIN_PROSE_WORDS = 5  # a shorter text that must match exactly is a category or a value, so it has one correct form
_MAX_REFERENCES = 20


class LabelCandidate(NamedTuple):
    """Evidence for a label or, if `is_negative`, against it."""

    evidence_class: LearningEvidenceClass
    label: Mapping[str, Any]
    stored: StoredTrace | None = None  # None for an imported label
    changes: str = ""
    is_negative: bool = False

    @property
    def rank(self) -> int:
        return EVIDENCE_HIERARCHY.index(self.evidence_class)


@dataclass
class LabelResolution:
    winners: list[LabelCandidate] = field(default_factory=list)  # support the selected label; highest rank first
    label: dict[str, Any] = field(default_factory=dict)  # an output with several references has a list of them
    tied: list[LabelCandidate] = field(default_factory=list)
    dropped: list[DropReason] = field(default_factory=list)

    def drop(self, candidates: Sequence[LabelCandidate], reason: DropReason) -> None:
        self.dropped += [reason for candidate in candidates if candidate.stored]


@dataclass(frozen=True)
class LabelResolver:
    program: Program
    metric: Metric
    edit_rules: Mapping[str, ChangeClass]

    @cached_property
    def _compared_outputs(self) -> Collection[str]:
        return self.metric.required_labels or (
            self.program.output_names if has_python_metric(self.metric) else list_scored_outputs(self.metric)
        )

    @cached_property
    def _min_reference_words(self) -> dict[str, int]:
        """For each output that can have several references, the length from which a text is one."""
        if has_python_metric(self.metric):  # it expects one label, not a list
            return {}
        prose_names = list_scored_outputs(self.metric, (Chrf, JudgeMetric))
        return {
            output.name: 0 if output.name in prose_names else _MIN_PROSE_WORDS
            for output in self.program.outputs
            if is_text_field(output) and output.is_free_text
        }

    def resolve(self, traces: Sequence[StoredTrace], imported_label: Mapping[str, Any] | None) -> LabelResolution:
        """Resolve `traces`, which must be ordered oldest first. `imported_label` has the rank of a correction."""
        resolution = LabelResolution()
        candidates = [LabelCandidate("user_corrected_output", imported_label)] if imported_label is not None else []
        sessions: dict[object, list[StoredTrace]] = {}
        for stored in traces:
            trace = stored.trace
            if trace.evidence_class in NON_LABEL_EVIDENCE_CLASSES:
                resolution.dropped.append("attention")
            elif trace.label is None:
                resolution.dropped.append("no_label")
            else:
                sessions.setdefault(trace.session_key, []).append(stored)
        for session in sessions.values():
            candidates += self._iter_candidates(session, resolution.dropped)
        self._select_winners(sorted(candidates, key=lambda candidate: candidate.rank), resolution)
        return resolution

    def _iter_candidates(self, session: list[StoredTrace], dropped: list[DropReason]) -> Iterator[LabelCandidate]:
        """Yield a session's last final edit. Anonymous edits may be by several people, so each of them is yielded."""
        first_trace = session[0].trace
        final_traces = [edit for edit in session if edit.trace.capture_moment != "intermediate_save"]
        has_one_author = first_trace.person or first_trace.call_id or first_trace.evidence_class == LOOP_EVIDENCE_CLASS
        effective_traces = final_traces[-1:] if has_one_author else final_traces
        dropped += ["superseded" if effective_traces else "unfinished"] * (len(session) - len(effective_traces))
        # Dropping any outcome would bias a random sample, so a trivial edit of a sampled call is an acceptance.
        is_sampled = any(edit.trace.sampled for edit in session)
        for stored in effective_traces:
            trace = stored.trace
            label = stored.trace.label or {}
            proposed = first_trace.proposed if len(effective_traces) == 1 else trace.proposed
            if trace.accepted is None:
                yield LabelCandidate(trace.evidence_class or "human_rating", label, stored, is_negative=not trace.good)
                continue
            changes = diff_outputs(proposed or {}, label, self.edit_rules)
            if not changes.trivial_change:
                summary = changes.semantic_summary if proposed else ""
                yield LabelCandidate(trace.evidence_class or "user_corrected_output", label, stored, summary)
            elif trace.evidence_class or is_sampled:
                yield LabelCandidate(trace.evidence_class or "accepted_exemplar", label, stored)
            elif len(effective_traces) == 1 and is_undo([edit.trace for edit in session], self.edit_rules):
                dropped.append("undone")
            elif changes.field_diffs:
                dropped.append("trivial")
            else:
                yield LabelCandidate("accepted_exemplar", label, stored)

    def _select_winners(self, candidates: list[LabelCandidate], resolution: LabelResolution) -> None:
        negatives = [candidate for candidate in candidates if candidate.is_negative]
        negative_ranks = {self.get_label_key(candidate): candidate.rank for candidate in reversed(negatives)}
        positives = [
            candidate
            for candidate in candidates
            if not candidate.is_negative
            and candidate.rank <= negative_ranks.get(self.get_label_key(candidate), len(EVIDENCE_HIERARCHY))
        ]
        resolution.dropped += ["outranked"] * (len(candidates) - len(negatives) - len(positives))
        if not positives:
            resolution.drop(negatives, "no_label")
            return
        best = positives[0]
        same_rank = [candidate for candidate in (*positives, *negatives) if candidate.rank == best.rank]
        labels = {self.get_label_key(candidate): candidate for candidate in same_rank if not candidate.is_negative}
        if any(self._contradicts(candidate, best, labels) for candidate in same_rank):
            resolution.tied = same_rank
            resolution.drop(same_rank, "tied")
            resolution.drop(
                [candidate for candidate in (*positives, *negatives) if candidate.rank != best.rank], "outranked"
            )
            return
        resolution.winners = [candidate for candidate in positives if self.get_label_key(candidate) in labels]
        resolution.label = self._merge_labels(best, labels.values())
        resolution.drop(
            [candidate for candidate in positives if self.get_label_key(candidate) not in labels], "outranked"
        )
        resolution.drop(negatives, "no_label")

    def _contradicts(self, candidate: LabelCandidate, best: LabelCandidate, label_keys: Collection[str]) -> bool:
        if candidate.is_negative:
            return self.get_label_key(candidate) in label_keys
        return any(
            not (best.stored and self._are_references(name, best.label.get(name), candidate.label.get(name)))
            for name in self._list_differences(candidate, best)
        )

    def _are_references(self, name: str, *values: Any) -> bool:
        return (
            name in self._min_reference_words
            and all(isinstance(value, str) for value in values)
            and max(len(split_words(value)) for value in values) >= self._min_reference_words[name]
        )

    def _merge_labels(self, best: LabelCandidate, candidates: Iterable[LabelCandidate]) -> dict[str, Any]:
        label = {name: value.strip() if isinstance(value, str) else value for name, value in best.label.items()}
        references: dict[str, list[str]] = {}
        for candidate in candidates:
            for name in self._list_differences(candidate, best):
                references.setdefault(name, [label[name]]).append(candidate.label[name].strip())
        return label | {name: list(dict.fromkeys(texts))[:_MAX_REFERENCES] for name, texts in references.items()}

    def _list_differences(self, candidate: LabelCandidate, other: LabelCandidate) -> list[str]:
        return [
            name
            for name in self._compared_outputs
            if candidate is not other
            and _get_value_key(candidate.label.get(name)) != _get_value_key(other.label.get(name))
        ]

    def get_label_key(self, candidate: LabelCandidate) -> str:
        return _get_value_key({name: candidate.label.get(name) for name in self._compared_outputs})


def _get_value_key(value: Any) -> str:
    """Return a key that is equal for values that differ only in whitespace."""
    return format_canonical_json(map_texts(value, lambda text: " ".join(text.split())))


def is_undo(session: Sequence[EditTrace], rules: Mapping[str, ChangeClass]) -> bool:
    """Return whether the last edit in `session` restores the proposed output after an earlier edit changed it."""
    *earlier_are_trivial, last_is_trivial = (
        diff_outputs(session[0].proposed or {}, trace.label or {}, rules).trivial_change for trace in session
    )
    return last_is_trivial and not all(earlier_are_trivial)
