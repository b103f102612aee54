"""The stored records of repository learning. In `ResourceUsage`, None means not measured."""

from datetime import datetime
from posixpath import normpath
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, Field

from promptward.common.records import Record, TaggedRecord
from promptward.programs.models.budget import Limits

TaskOutcome = Literal["succeeded", "failed", "partial", "interrupted", "unknown"]
FailureLayer = Literal[
    "intent",
    "specification",
    "context",
    "memory",
    "prompt",
    "tool",
    "orchestration",
    "model",
    "environment",
    "evaluator",
    "unknown",
]
LessonStatus = Literal["proposed", "validated", "active", "stale", "rejected", "superseded", "retired"]
CandidateStatus = Literal["proposed", "evaluated", "awaiting_review", "accepted", "rejected", "reverted"]
RunStatus = Literal["awaiting_review", "evaluated", "timed_out", "blocked", "failed", "interrupted"]
ChangeClass = Literal["lesson", "development_aid", "improvement_module", "reversal"]
ShortText = Annotated[str, Field(min_length=1, max_length=600)]
RelativePath = Annotated[str, Field(pattern=r"^[^/~`\x00-\x1f][^`\x00-\x1f]{0,199}$"), AfterValidator(normpath)]


class AgentInfo(Record):
    platform: ShortText = "unknown"
    version: ShortText | None = None
    model: ShortText | None = None


class ResourceUsage(Record):
    duration_ms: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    cost: float | None = Field(default=None, ge=0)
    currency: Literal["USD"] | None = None


class LogArtifact(TaggedRecord):
    """A sanitized log. It is stored only in the local store."""

    stored_kind = "Artifact"

    text: str


class EvidenceRef(Record):
    kind: Literal["log"] = "log"
    ref: str  # The artifact's content hash
    sha256: str  # The hash of the artifact's text


class TaskReport(Record):
    """The fields that an agent or a hook may report. Any other field is ignored."""

    summary: str = Field(min_length=1, max_length=2000)
    outcome: TaskOutcome = "failed"
    layer: FailureLayer = "unknown"
    task_id: ShortText | None = None
    agent: AgentInfo = AgentInfo()
    check: ShortText | None = None  # The check that reproduces the failure
    correction: bool | None = None  # Whether a person corrected the agent, or gave an instruction
    paths: tuple[RelativePath, ...] = Field(default=(), max_length=20)
    lessons_used: tuple[ShortText, ...] = Field(default=(), max_length=20)
    resource_usage: ResourceUsage = ResourceUsage()


class RepositoryObservation(TaskReport, TaggedRecord):
    stored_kind = "Observation"

    id: UUID
    created_at: datetime
    project_id: str
    base_commit: str | None = None
    evidence: tuple[EvidenceRef, ...] = ()
    sensitivity: Literal["sanitized"] = "sanitized"
    redaction_version: Literal["1"] = "1"
    schema_version: Literal[1] = 1


class RepositoryProblem(Record):
    """A group of observations with a suspected common cause, from the diagnosis module.

    Attributes:
        observation_ids: The observations in the group.
        hypothesis: The suspected cause. It is unverified, and is never used as an instruction.
        layer: The layer suspected to be at fault, or `unknown`.
        check: The check that reproduces the problem, if any.
    """

    observation_ids: tuple[UUID, ...] = Field(min_length=1)
    hypothesis: str = Field(min_length=1, max_length=2500)
    layer: FailureLayer = "unknown"
    check: str | None = None


class LessonDraft(Record):
    """The fields of a lesson that its author supplies.

    Attributes:
        actionable_rule: The rule for agents to follow.
        scope_paths: Globs of the paths that the rule applies to.
        applicability_conditions: When the rule applies.
        counterexamples: When the rule does not apply.
        depends_on: Files whose change makes the lesson stale.
        sets: Named values that the rule sets, which are used to detect contradictions.
        supersedes: The proposal id of the lesson that this one replaces.
        review_days: The number of days after which the lesson becomes stale.
    """

    actionable_rule: ShortText
    scope_paths: tuple[RelativePath, ...] = Field(default=("*",), min_length=1, max_length=10)
    applicability_conditions: ShortText | None = None
    counterexamples: ShortText | None = None
    depends_on: tuple[RelativePath, ...] = Field(default=(), max_length=20)
    sets: dict[ShortText, ShortText] | None = None
    supersedes: str | None = None
    review_days: float = Field(default=30, gt=0, le=3650)


class ProposedLesson(LessonDraft):
    """A lesson as it was proposed, with its evidence.

    Attributes:
        id: The lesson's id.
        revision: The revision number, starting at 1.
        created_at: When it was proposed.
        project_id: The id of the repository.
        layer: The kind of failure that the lesson addresses.
        observation_ids: The observations that it cites.
        hypothesis: The assumed cause of the failure.
        valid_from_commit: The commit at which it was proposed.
        invalidation_conditions: File hashes by path. A changed hash makes the lesson stale.
        schema_version: The version of this record's format.
    """

    id: UUID
    revision: int = 1
    created_at: datetime
    project_id: str
    layer: FailureLayer
    observation_ids: tuple[UUID, ...] = Field(min_length=1)
    hypothesis: str
    valid_from_commit: str
    invalidation_conditions: dict[str, str]
    schema_version: Literal[1] = 1


class RepositoryLesson(ProposedLesson):
    """A repository lesson with its current status. This is also the format of its file in `.learning/lessons/`.

    Attributes:
        proposal_id: The proposal that introduced the lesson.
        status: `proposed`, `validated`, `active`, `stale`, `rejected`, `superseded` or `retired`.
        because: The reason for the status, if there is one.
        conflicts_with: The proposal ids of the active lessons that it contradicts.
        validation_refs: The ids of the evaluations that it passed.
        approved_by: The approvers.
        approval_ref: The approved digest, or None if it is not approved.
        updated_at: When it was accepted or rejected, or else when it was created.
        expires_at: When it becomes due for review, or None if it is not approved.
        last_used_at: The time of the latest observation that reports using it.
    """

    proposal_id: str
    status: LessonStatus
    because: str | None
    conflicts_with: tuple[str, ...] = ()
    validation_refs: tuple[UUID, ...]
    approved_by: tuple[str, ...]
    approval_ref: str | None
    updated_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class RepositoryCheck(Record):
    command: tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...] = Field(min_length=1)
    critical: bool = False  # A candidate must pass it, even if the baseline fails it.


class EvaluationContract(Record):
    """The checks that a candidate is evaluated by. They are fixed before the candidate is generated."""

    checks: dict[str, RepositoryCheck]
    target: str | None = None  # Must fail before the patch and pass after it. If None, all checks must pass.
    readable: tuple[str, ...] = ()
    evaluator_version: Literal["1"] = "1"


class CandidateManifest(Record):
    id: UUID
    base_commit: str
    baseline_learning_revision: str
    proposer: str
    hypothesis: str
    observation_ids: tuple[UUID, ...]
    permitted_change_class: ChangeClass
    affected_paths: tuple[str, ...] = ()
    patch: str = ""
    patch_hash: str | None = None
    file_hashes: dict[str, str] = Field(default_factory=dict)  # After the patch; "" for a deleted file
    lesson: ProposedLesson | None = None
    is_instruction: bool | None = None  # The lesson rests on a person's correction, and has no check.
    reverses: str | None = None  # The id of the reversed proposal
    retires: ProposedLesson | None = None  # The lesson of the reversed proposal
    implementation_version: dict[str, str] = Field(default_factory=dict)  # Module hashes by path
    expected_benefit: str
    regression_risks: tuple[str, ...] = ()
    contract: EvaluationContract
    evaluation_contract_hash: str
    environment_fingerprint: str
    resource_budget: Limits
    schema_version: Literal[1] = 1

    @property
    def needs_checks(self) -> bool:
        return not (self.reverses or self.is_instruction)


class RepositoryCandidate(CandidateManifest):
    """A manifest with its proposal's current status."""

    proposal_id: str
    status: CandidateStatus
    merged: bool  # Whether the patch is in HEAD
    result_refs: tuple[UUID, ...]
    external_decision_ref: str | None  # The hash of the journal entry that closed the proposal


class CheckOutcome(Record):
    passed: bool
    exit_status: int
    duration_ms: int
    changed_files: tuple[str, ...]  # Tracked files that the check modified
    output: str  # The content hash of the log artifact


class CheckComparison(Record):
    baseline: CheckOutcome
    candidate: CheckOutcome | None = None  # None for a lesson, which changes no code


class RepositoryEvaluationResult(Record):
    id: UUID
    candidate_id: UUID
    evaluator_version: str
    evaluation_contract_hash: str
    baseline_commit: str
    candidate_patch_hash: str | None = None
    environment_fingerprint: str
    test_suite_revision: str
    attempts: Literal[1] = 1  # Runs per check, on the baseline and on the candidate
    per_case_outcomes: dict[str, CheckComparison]
    critical_failures: tuple[str, ...]
    preexisting_failures: tuple[str, ...]
    resource_usage: ResourceUsage
    resource_measurement_available: dict[str, bool]
    decision_recommendation: Literal["eligible_for_review", "ineligible"]
    limitations: tuple[str, ...]
    artifact_hashes: tuple[str, ...]
    schema_version: Literal[1] = 1


class RepositorySetup(Record):
    project_id: str
    modules: dict[str, str]  # The initial module hashes by path


class RepositoryRunStart(Record):
    id: UUID
    key: str | None = None  # The idempotency key
    agent: str
    base_commit: str
    learning_revision: str
    modules: dict[str, str]  # Hashes of the modules that ran, by path
    problem: RepositoryProblem
    contract: EvaluationContract


class RepositoryRunResult(Record):
    """The result of `Repository.run`.

    Attributes:
        run_id: The run's id.
        status: `awaiting_review` on success. Otherwise `evaluated` (the checks failed), `timed_out`, `blocked`,
            `failed` or `interrupted`.
        reason: An explanation of the status.
        violations: The policy violations for which the patch was discarded.
        proposal_id: The proposal that the run opened, if any.
        transcript_ref: The content hash of the agent's sanitized output, if any.
        resource_usage: The duration, tokens and cost. None means not measured.
    """

    run_id: UUID
    status: RunStatus
    reason: str
    violations: tuple[str, ...] = ()
    proposal_id: str | None = None
    transcript_ref: str | None = None
    resource_usage: ResourceUsage = ResourceUsage()
