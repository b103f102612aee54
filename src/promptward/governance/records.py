"""Journal event types, and the records that journal entries reference. Field names are hashed: never rename one."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from promptward.common.records import Record
from promptward.datasets.traces.records import BadOutcomeCount
from promptward.prompts.artifact import ModuleSystemPromptArtifact
from promptward.prompts.authorship import EditSketch
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.releases import PRODUCTION

# The subject of a journal entry is a prompt id, or a name such as these. A prompt id cannot start with "@".
POLICY_SUBJECT = "@policy"
WORKSPACE_SUBJECT = "@workspace"
TOKENS_SUBJECT = "@tokens"
SNIPPETS_SUBJECT = "@snippets"
REPOSITORY_SUBJECT = "@repository"

ADVISOR_PROMPT_ID = "tie_main"
MONITOR_ACTOR = "the monitor"
ERASED_RULE = "[erased]"  # replaces the text of an erased customer's shared lesson

ProposalSource = Literal["user_edit", "tie_recommendation", "dspy_gepa_candidate", "manual_architect_update", "bug_fix"]
ApprovalStatus = Literal["pending", "approved", "rejected", "approved_for_shadow_only"]
MACHINE_SOURCES: tuple[ProposalSource, ...] = ("dspy_gepa_candidate", "tie_recommendation")


class Event(StrEnum):
    CREATED = "workspace.created"
    PROPOSED = "proposal.opened"
    EVALUATED = "proposal.evaluated"
    APPROVED = "proposal.approved"
    REJECTED = "proposal.rejected"
    ACTIVATED = "proposal.activated"
    ROLLED_BACK = "release.rolled_back"
    WITHDRAWN = "release.withdrawn"
    CANARY_STARTED = "canary.started"
    SNIPPET_CHANGED = "snippet.changed"
    IMPORTED = "dataset.imported"
    DATASET_EDITED = "dataset.edited"
    OPTIMIZED = "optimization.finished"
    HOLDOUT_FROZEN = "holdout.frozen"
    HOLDOUT_USED = "holdout.used"
    HOLDOUT_RETIRED = "holdout.retired"
    CURATED = "dataset.curated"
    REDACTED = "evidence.redacted"
    CUSTOMER_ERASED = "customer.forgotten"
    LOOP_TESTED = "loop_effectiveness.completed"
    CALIBRATED = "judge.calibrated"
    MODEL_REPLACED = "model.replaced"
    MEMORY_CHANGED = "memory.changed"
    EXPERIENCE_REVIEWED = "experience.reviewed"
    ISSUE_RAISED = "improver.issue_detected"
    RECOMMENDED = "improver.recommended"
    RECOMMENDATION_DECIDED = "improver.ruled_on"
    OUTCOME_ASSESSED = "improver.outcome_assessed"
    IMPROVER_RAN = "improver.ran"
    QUESTION_ASKED = "question.asked"
    TOKEN_ISSUED = "token.issued"
    TOKEN_REVOKED = "token.revoked"
    REPOSITORY_SET_UP = "repository.set_up"
    RUN_STARTED = "repository.run_started"
    RUN_ENDED = "repository.run_ended"


RELEASE_EVENTS = (Event.ACTIVATED, Event.ROLLED_BACK, Event.WITHDRAWN)


def is_prompt_subject(subject: str) -> bool:
    return not subject.startswith("@")


class Patch(Record):
    """A change to a repository, as shown to a reviewer."""

    title: str
    diff: str
    manifest: str  # hash of the candidate's manifest


class Proposal(Record):
    """A proposed change of any kind."""

    proposal_id: str
    author: str
    rationale: str
    candidate: str  # hash of the proposed content
    base: str | None = None  # hash of the content that was active when it was proposed
    created_at: datetime
    schema_version: Literal[1] = 1


class QuotedRow(Record):
    """A dataset example that a proposal's text quotes."""

    example_id: str
    passage: str  # normalized, and limited to words in the proposal, because journal records are permanent


class PromptChangeProposal(Proposal):
    """A proposed new version of a prompt."""

    prompt_id: str
    prompt_version: str
    source: ProposalSource
    artifacts: tuple[ModuleSystemPromptArtifact, ...]  # one for each predictor
    standard: str | None = None  # hash of the `EvaluationConfig`, for a first version only
    variables_may_change: bool = False
    quoted_rows: tuple[QuotedRow, ...] | None = None


class Conditions(Record):
    """The conditions of an evaluation. When one changes, each evaluation that depends on it becomes stale."""

    candidate: str
    baseline: str | None = None
    environment: str = PRODUCTION
    policy: str
    metric: str | None = None
    golden: str | None = None
    holdout: str | None = None
    holdout_duplicates: str | None = None  # set if near-duplicates exclude or merge holdout examples
    endpoint: str | None = None
    price: str | None = None  # set if the policy has `max_cost_usd`
    loop: str | None = None  # set if the policy requires a loop test
    shadow_judge: str | None = None
    adviser: str | None = None


class ApprovalPayload(Record):
    """Everything that an approval covers. Its content hash is the digest that a reviewer approves."""

    journal: str  # the journal id, which prevents replay in another workspace
    subject: str
    step: int  # the deployment's number in the subject's history, which prevents a second use
    version: str | None = None
    proposal: str | None = None
    author: str | None = None
    conditions: Conditions
    evaluations: dict[str, str]
    known_good: tuple[str, ...]  # hashes of recent rollback targets, for verification without the store
    rollback_reason: str | None = None
    withdrawn: bool | None = None


class Consent(Record):
    """A reviewer's approval of a digest, before it is authenticated. `promptward sign` writes one to a file.

    Attributes:
        digest: The digest of the review that is approved.
        status: `approved`, or `approved_for_shadow_only` to allow shadow runs and not activation.
        accept_unproven: The reason for accepting an `insufficient_data` verdict, if any.
        accept_regression: The reason for accepting the regressions that the review lists, if any.
        signature: The SSH signature of the statement. Signed mode requires it.
    """

    digest: str
    status: Literal["approved", "approved_for_shadow_only"] = "approved"
    accept_unproven: str | None = None
    accept_regression: str | None = None
    signature: str | None = None

    def build_statement(self) -> str:
        """Return the text that `signature` signs: the other fields, as canonical JSON."""
        statement = {"digest": self.digest, "status": self.status, "accept_unproven": self.accept_unproven}
        return format_canonical_json(
            statement | ({"accept_regression": self.accept_regression} if self.accept_regression else {})
        )


class Approval(Consent):
    """An authenticated approval of a digest.

    Attributes:
        digest: The digest of the review that is approved.
        status: `approved`, or `approved_for_shadow_only` to allow shadow runs and not activation.
        accept_unproven: The reason for accepting an `insufficient_data` verdict, if any.
        accept_regression: The reason for accepting the regressions that the review lists, if any.
        signature: The SSH signature, in signed mode.
        approver: The person who approved. In signed mode, it is the owner of the signing key.
    """

    approver: str


class SignalRates(Record):
    baseline: BadOutcomeCount
    candidate: BadOutcomeCount
    worse: bool


class MonitorResult(Record):
    """The production signal rates of a release, compared with those of its baseline.

    Attributes:
        prompt_id: The prompt's id.
        environment: The release's environment.
        design: `canary` or `before_and_after`.
        percent: The canary's percentage of calls during this period.
        baseline_version: The version that the release is compared with.
        version: The release's version.
        signals: Both versions' rates, by signal.
    """

    prompt_id: str
    environment: str
    design: Literal["canary", "before_and_after"]
    percent: float | None = None
    baseline_version: str
    version: str
    signals: dict[str, SignalRates]

    @property
    def worse_signals(self) -> list[str]:
        return [signal for signal, rates in self.signals.items() if rates.worse]


class Activation(Record):
    """An activation, rollback or withdrawal, with the approvals or monitor evidence that authorize it."""

    binding: ApprovalPayload
    approvals: tuple[Approval, ...]
    percent: float | None = None  # a canary's percentage of calls
    evidence: MonitorResult | None = None  # replaces `approvals` in an automatic rollback

    @property
    def unproven_reason(self) -> str | None:
        return next((approval.accept_unproven for approval in self.approvals if approval.accept_unproven), None)

    @property
    def regression_reason(self) -> str | None:
        return next((approval.accept_regression for approval in self.approvals if approval.accept_regression), None)


class Note(Record):
    text: str


class HoldoutRecord(Record):
    version: str
    examples: int


class HoldoutTrial(Record):
    """One attempt on a frozen holdout. It is recorded before any model call, so an interrupted attempt counts."""

    holdout: str
    baseline: str
    candidate: str
    setting: str  # hash of the metric, endpoint and near-duplicate marks
    attempt: int


class OptimizationRecord(Record):
    summary: str
    fingerprints: tuple[str, ...]  # of every text that the optimizer generated
    edits: tuple[EditSketch, ...] | None = None  # what each of those texts added to the seed


class RedactionEnvelope(Record):
    """Lists the redacted forms of restricted traces. Only those forms may be used."""

    traces: tuple[str, ...]  # hashes of the redacted traces


class Erasure(Record):
    """What the erasure of one customer deleted. It contains only hashes and counts."""

    customer: str  # see `hash_customer`
    counts: dict[str, int]
    holdouts: dict[str, list[str]]  # hashes of the deleted examples, by frozen holdout version
    samples: tuple[str, ...]  # hashes of the deleted `Samples` records
    shared_lessons: dict[str, list[str]] | None = None  # hashes of the customer's released lessons, by prompt id
    demos: dict[str, list[str]] | None = None  # ids of the examples that were demonstrations, by prompt id
    replaced_releases: dict[str, str] | None = None  # a deleted release's hash to its redacted copy's hash
    requested_at: datetime | None = None  # time of the original erasure, if repeated after a restore
