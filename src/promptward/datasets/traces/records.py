"""The records that applications and people submit: calls, edit traces and importance signals."""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, AwareDatetime, Field

from promptward.common.records import Record, TaggedRecord
from promptward.common.timestamps import convert_to_utc
from promptward.datasets.examples.example import LearningEvidenceClass, Split
from promptward.protocol.digests import compute_digest
from promptward.protocol.evidence import CaptureMoment, Privacy, SignalKind
from promptward.protocol.releases import PRODUCTION
from promptward.protocol.texts import compute_pseudonym, redact_private_fields
from promptward.redaction import redact_secrets
from promptward.redaction.identifiers import redact_identifiers

EVIDENCE_HIERARCHY: tuple[LearningEvidenceClass, ...] = get_args(LearningEvidenceClass)
HUMAN_EVIDENCE_CLASSES = EVIDENCE_HIERARCHY[:4]
LOOP_EVIDENCE_CLASS: LearningEvidenceClass = "loop_effectiveness_delta"
NON_LABEL_EVIDENCE_CLASSES = ("task_importance_signal", "user_attention_weak_signal")
_CONTENT_FIELDS = {"inputs", "tags", "output", "error", "proposed", "accepted", "reason"}
UtcDatetime = Annotated[AwareDatetime, AfterValidator(convert_to_utc)]
BadOutcomeCount = tuple[float, int]  # (bad, total); `bad` is fractional if a unit counts as its mean outcome


class Evidence(Record):
    """The fields that calls and edit traces share."""

    prompt_id: str
    inputs: dict[str, Any]
    customer: str | None = None
    group: str | None = None
    project: str | None = None
    tags: dict[str, str] | None = None
    privacy: Privacy = "internal"

    @cached_property
    def input_id(self) -> str:
        """The id of an example with these inputs."""
        return compute_digest(self.inputs)

    def get_content(self) -> dict[str, Any]:
        """Return the fields that contain text from a user, a model or a reviewer."""
        return {name: value for name, value in self if name in _CONTENT_FIELDS and value is not None}

    def scrub(self, private_inputs: Collection[str]) -> Self:
        """Remove secrets and the values of `private_inputs`. Return `self` if there are none."""
        content = self.get_content() | {"group": self.group, "customer": self.customer}
        scrubbed = redact_secrets(redact_private_fields(content, private_inputs))
        return self if scrubbed == content else self.replace(**scrubbed)


class LearningDecisionLog(Record):
    """The random assignment of a call to a version during a canary.

    Attributes:
        decision_kind: Always `prompt_variant_selection`.
        options_considered: The active version and the canary version.
        selected_option: The version that served the call.
        propensity_score: The probability of selecting that version, from 0 to 1.
        unit: A hash of the `key` that the application passed to `get`, if any.
    """

    decision_kind: Literal["prompt_variant_selection"] = "prompt_variant_selection"
    options_considered: tuple[str, str]
    selected_option: str
    propensity_score: float
    unit: str | None = None

    @property
    def period(self) -> str:
        """The canary version and its traffic share, which together identify one stage of a canary."""
        canary = self.options_considered[1]
        return format_canary_period(
            canary, self.propensity_score if self.selected_option == canary else 1 - self.propensity_score
        )


def format_canary_period(version: str, share: float) -> str:
    return f"{version} at {share:.9f}"


class RecordedCall(Evidence):
    """One model call that an application or `prompts.run` recorded.

    Attributes:
        prompt_id: The id of the prompt.
        inputs: The inputs by name, without secrets or private values.
        customer: The customer whose content this is. `forget` erases by this id.
        group: A key for related inputs, such as a conversation id. A group shares one split.
        project: The casebook project that the call used. The record is not used outside that project.
        tags: Additional values, for subgroup reports and Python metrics.
        privacy: `public`, `internal` or `restricted`.
        call_id: The id that corrections and feedback refer to.
        at: The time of the call, in UTC.
        version: The version of the release that served the call.
        environment: The environment of that release.
        decision: The canary assignment, if a canary was running.
        output: The outputs by name, or `None` if the call failed.
        error: The error message of a failed call.
        latency_ms: The duration of the call, in milliseconds.
        tokens: The total token count.
        cost_usd: The cost, in US dollars.
        person: The person who ran the call manually. Such a call is not sampled or monitored.
        schema_version: The version of this record's format.
    """

    call_id: str = Field(min_length=1, max_length=64)
    at: UtcDatetime
    version: str
    environment: str = PRODUCTION
    decision: LearningDecisionLog | None = None
    output: dict[str, Any] | None = None
    error: str | None = None
    latency_ms: float | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    person: str | None = None
    schema_version: Literal[1] = 1

    def build_trace(self, **fields: object) -> EditTrace:
        shared_fields = {name: getattr(self, name) for name in Evidence.model_fields}
        return EditTrace.parse(
            {**shared_fields, "call_id": self.call_id, "proposed": self.output, **fields}, "The edit"
        )


class EditTrace(Evidence):
    """A correction, acceptance or rating of a model's output.

    Attributes:
        prompt_id: The id of the prompt.
        inputs: The inputs by name, without secrets or private values.
        customer: The customer whose content this is. `forget` erases by this id.
        group: A key for related inputs, such as a conversation id. A group shares one split.
        project: The casebook project that the call used. The record is not used outside that project.
        tags: Additional values, for subgroup reports and Python metrics.
        privacy: `public`, `internal` or `restricted`.
        call_id: The recorded call that the trace refers to, if any.
        proposed: The model's outputs, by name.
        accepted: The correct outputs. An omitted output is accepted as proposed. `None` for a rating.
        good: The rating of the proposed output, if any.
        reason: The author's explanation.
        person: The author of the trace.
        evidence_class: The authority of the trace. By default it is derived from `accepted` and `good`.
        capture_moment: When the edit was captured. An `intermediate_save` never becomes a label.
        sampled: Whether the call was sampled at random, before its outcome was known.
        split: For a loop test's case whose label comes from its reference, the split of that case.
        origin: An external reference, such as the id of an MLflow trace.
        at: The time of the edit, in UTC.
        schema_version: The version of this record's format.
    """

    call_id: str | None = None
    proposed: dict[str, Any] | None = None
    accepted: dict[str, Any] | None = None
    good: bool | None = None
    reason: str | None = None
    person: str | None = None
    evidence_class: LearningEvidenceClass | None = None
    capture_moment: CaptureMoment = "final_acceptance"
    sampled: bool | None = None
    split: Split | None = None
    origin: str | None = None
    at: UtcDatetime | None = None
    schema_version: Literal[1] = 1

    @cached_property
    def trace_id(self) -> str:
        """A hash of all fields except `at`, so that recording a trace again does not duplicate it."""
        return compute_digest({name: value for name, value in self.to_json_dict().items() if name != "at"})

    @property
    def unclassified_id(self) -> str:
        """A hash like `trace_id`, which also ignores the fields that reclassification changes."""
        return compute_digest(self.model_dump(mode="json", exclude_none=True, exclude={"at", "sampled", "privacy"}))

    def redact(self, words: Collection[str]) -> Self:
        """Remove identifiers and `words` from the content. The program's field names are preserved."""
        words = [*words, self.customer or ""]
        content = {
            field_name: {name: redact_identifiers(item, words) for name, item in value.items()}
            if isinstance(value, dict)
            else redact_identifiers(value, words)
            for field_name, value in self.get_content().items()
        }
        ids = {"group": self.group, "customer": self.customer}
        pseudonyms = {
            name: compute_pseudonym(identifier)
            for name, identifier in ids.items()
            if identifier and identifier != redact_identifiers(identifier, words)
        }
        return self.replace(**content, **pseudonyms)

    @property
    def session_key(self) -> object:
        """Among the traces for one input, a later trace supersedes an earlier one with the same key."""
        if self.evidence_class == "explicit_user_instruction" and self.person:
            return "explicit_instructions"  # one session for all authors
        return self.call_id, self.person, self.evidence_class, self.accepted is None

    @property
    def label(self) -> dict[str, Any] | None:
        """The outputs that the trace accepts or rates, or None if it does neither."""
        if self.accepted is None:
            return None if self.good is None else self.proposed
        return (self.proposed or {}) | self.accepted


class TaskImportanceSignal(TaggedRecord):
    stored_kind = "TaskImportanceSignal"

    call_id: str
    signal_kind: SignalKind
    at: UtcDatetime
    schema_version: Literal[1] = 1
