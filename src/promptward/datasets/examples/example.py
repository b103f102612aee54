"""The labelled example record, and its default split."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import Field

from promptward.common.records import Record
from promptward.protocol.digests import compute_digest, compute_text_digest
from promptward.protocol.texts import fold_case, iterate_texts, map_texts
from promptward.redaction.personal_data import contains_personal_data

# From the highest authority to the lowest.
LearningEvidenceClass = Literal[
    "explicit_user_instruction",
    "user_corrected_output",
    "accepted_exemplar",
    "human_rating",
    "loop_effectiveness_delta",
    "repair_cycle_delta",
    "downstream_evaluator_result",
    "repeated_pattern_statistic",
    "task_importance_signal",
    "user_attention_weak_signal",
    "llm_self_critique",
    "system_inference",
]

Split = Literal["train", "validation", "holdout"]
SPLITS: tuple[Split, ...] = get_args(Split)
_PUNCTUATION = re.compile(r"[.,;:!?](?!\w)|[\"'\u2018\u2019\u201c\u201d]")


class Provenance(Record):
    evidence_class: LearningEvidenceClass
    trace_ids: tuple[str, ...]
    eligible_for_gate: bool  # human-labelled, and sampled independently of whether the model was right
    split: Split | None = None  # set if the source has already assigned one


class PromptOptimizationExample(Record):
    inputs: dict[str, Any] = Field(validation_alias="input_context", serialization_alias="input_context")
    expected: dict[str, Any] = Field(
        validation_alias="accepted_or_corrected_output", serialization_alias="accepted_or_corrected_output"
    )
    feedback: str | None = None  # a person's reason for the label
    group: str | None = None
    tags: dict[str, str] | None = None
    captured: bool | None = None  # contains text from real users, so no prompt may quote it
    customer: str | None = None
    provenance: Provenance | None = None  # None for an imported example
    schema_version: Literal[1] = 1

    @cached_property
    def content_hash(self) -> str:
        """The hash of the fields that can affect a score, which excludes `provenance` and `feedback`."""
        return compute_digest(self.model_dump(mode="json", exclude_none=True, exclude={"provenance", "feedback"}))

    @cached_property
    def example_id(self) -> str:
        return compute_digest(self.inputs)

    @cached_property
    def near_key(self) -> str:
        """A hash of the inputs that ignores case, whitespace and the punctuation around words."""
        return compute_digest(map_texts(self.inputs, lambda text: _normalize_text(_PUNCTUATION.sub(" ", text))))

    @cached_property
    def group_key(self) -> str:
        """Examples with the same key share a split, and are one unit in the gate's statistics."""
        if self.group:
            return compute_text_digest(f"group:{self.group}")
        return compute_digest(map_texts(self.inputs, _normalize_text))

    @cached_property
    def is_quotable(self) -> bool:
        """Whether the text may leave the store. Computed on read, so detector updates apply to earlier imports."""
        return not (self.captured or self.customer or any(map(contains_personal_data, self.iter_texts())))

    @property
    def is_eligible_for_gate(self) -> bool:
        """Whether the example was curated, and may be in the validation split or the holdout."""
        return bool(self.provenance and self.provenance.eligible_for_gate)

    def iter_texts(self) -> Iterator[str]:
        return iterate_texts([self.inputs, self.expected])


def compute_split(group_key: str) -> Split:
    """Assign 40% train, 30% validation and 30% holdout by key alone, so that a split is stable as data is added."""
    fraction = int(group_key[:8], 16) / 16**8
    return "train" if fraction < 0.4 else "validation" if fraction < 0.7 else "holdout"


def _normalize_text(text: str) -> str:
    return " ".join(fold_case(text).split())
