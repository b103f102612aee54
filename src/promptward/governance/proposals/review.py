"""The review: everything that a reviewer reads. It can be exported, and verified against its digest elsewhere."""

from collections.abc import Iterator
from typing import Literal

from promptward.common.records import Record
from promptward.errors import DigestMismatchError
from promptward.governance.checks.demos import list_added_demos
from promptward.governance.environments import format_environment_suffix
from promptward.governance.evaluations import PromptEvaluationRecord, Samples
from promptward.governance.gate import GateDecision
from promptward.governance.history.journal_view import JournalView, PromptHistory
from promptward.governance.policy import HOLDOUT_CHECK, CheckName, EvaluationConfig, Policy
from promptward.governance.proposals.state import ProposalState
from promptward.governance.records import (
    POLICY_SUBJECT,
    Activation,
    ApprovalStatus,
    Event,
    Patch,
    PromptChangeProposal,
    Proposal,
)
from promptward.governance.releases.diff import ChangeContent, diff_settings, diff_texts, pair_texts
from promptward.programs.demos import Demo
from promptward.programs.metrics.registry import list_pinned_code
from promptward.programs.release import Release
from promptward.protocol.digests import compute_digest
from promptward.store import Reader


class Review(Record):
    """A proposal with its diff, its evaluations and the gate's decision.

    Attributes:
        proposal: The proposal's id, author and rationale, and for a prompt its version.
        approval_status: `pending`, `approved`, `approved_for_shadow_only` or `rejected`.
        activated: Whether the proposal was activated for all calls.
        canary_percent: The percentage of calls that it serves as a canary, or None.
        mode: `signed` if an approval needs a reviewer's signature, and otherwise `local`.
        by_machine: Whether the optimizer, the improver or a coding agent wrote the change.
        candidate: The proposed release, policy or patch.
        baseline: The release or policy that it replaces, or None.
        baseline_version: The version of `baseline`, for a prompt.
        standards: Each evaluation config that changes, as (prompt id, current config or None, proposed config).
        evaluations: The latest result of each required check that has run.
        samples: The outputs of both releases on some validation examples.
        samples_erased: Whether the samples were deleted, because they held an erased customer's content.
        holdout_uses: The number of attempts on the frozen holdout.
        decision: The state of each check, the unmet requirements and the valid approvals.
        next_step: The command to run next, or None.
    """

    proposal: PromptChangeProposal | Proposal
    approval_status: ApprovalStatus
    activated: bool
    canary_percent: float | None = None
    mode: Literal["local", "signed"]
    by_machine: bool
    candidate: ChangeContent
    baseline: ChangeContent | None = None
    baseline_version: str | None = None
    standards: tuple[tuple[str, EvaluationConfig | None, EvaluationConfig], ...] = ()
    evaluations: tuple[PromptEvaluationRecord, ...]
    samples: Samples | None = None
    samples_erased: bool = False
    holdout_uses: int = 0
    decision: GateDecision
    next_step: str | None = None

    @property
    def digest(self) -> str:
        """The digest to pass to `approve`. It covers the change, its conditions and every evaluation."""
        return self.decision.binding.content_hash

    @property
    def ready(self) -> bool:
        """Whether every requirement is met, apart from approvals."""
        return not self.decision.missing

    @property
    def title(self) -> str:
        """A short name for the change, such as `router 1.1.0`."""
        payload = self.decision.binding
        if isinstance(self.candidate, Patch):
            return self.candidate.title
        if payload.subject == POLICY_SUBJECT:
            return "Policy change"
        return f"{payload.subject} {payload.version}{format_environment_suffix(payload.conditions.environment)}"

    @property
    def comparison(self) -> PromptEvaluationRecord | None:
        """The holdout comparison, or None if it is missing or stale."""
        return self.find_evaluation(HOLDOUT_CHECK)

    def find_evaluation(self, check_name: CheckName) -> PromptEvaluationRecord | None:
        """Return the current evaluation of one gate check.

        Args:
            check_name: The check's name in `required_tests`, such as `shadow_run`.

        Returns:
            The evaluation, or None if it is missing or stale.
        """
        if any(check.test == check_name and check.state == "stale" for check in self.decision.checks):
            return None
        return next((evaluation for evaluation in self.evaluations if evaluation.evaluation_kind == check_name), None)

    @property
    def diff(self) -> str:
        """The unified diff of the prompt texts and settings."""
        return "\n".join(
            filter(None, [*diff_texts(self.baseline, self.candidate, *self._diff_labels), self.settings_diff])
        )

    @property
    def settings_diff(self) -> str:
        """The unified diff of everything except the prompt texts."""
        if isinstance(self.candidate, Patch):
            return self.candidate.diff
        parts = [diff_settings(self.baseline, self.candidate, "settings", *self._diff_labels)]
        for prompt_id, before, after in self.standards:
            parts.append(diff_settings(before, after, f"evaluation config of {prompt_id}", "now", "proposed"))
        return "\n".join(filter(None, parts))

    @property
    def texts(self) -> dict[str, tuple[str, str]]:
        """The (baseline, candidate) texts, by predictor name."""
        return pair_texts(self.baseline, self.candidate)

    @property
    def added_demos(self) -> list[Demo]:
        """The demonstrations that the candidate has and the baseline lacks."""
        baseline = self.baseline if isinstance(self.baseline, Release) else None
        return list_added_demos(self.candidate, baseline) if isinstance(self.candidate, Release) else []

    @property
    def unpinned(self) -> list[str]:
        """The dependencies of the candidate's module, and of each changed Python metric, that are not pinned."""
        codes = [code for _, _, config in self.standards for code in list_pinned_code(config.metric)]
        if isinstance(self.candidate, Release) and self.candidate.program.module:
            codes.insert(0, self.candidate.program.module)
        return [f"{code.reference}: {item}" for code in codes for item in code.list_unpinned()]

    @property
    def _diff_labels(self) -> tuple[str, str]:
        return self.baseline_version or "in force", self.decision.binding.version or "proposed"

    def require_authentic(self) -> None:
        """Verify that the digest covers the content of this review. Call it before signing an exported review.

        Raises:
            DigestMismatchError: The review was altered.
        """
        payload = self.decision.binding
        comparison = self.comparison
        pinned_configs = self.candidate.standards if isinstance(self.candidate, Policy) else {}
        if isinstance(self.proposal, PromptChangeProposal) and not self.baseline:
            pinned_configs = {payload.subject: self.proposal.standard or ""}
        baseline_configs = self.baseline.standards if isinstance(self.baseline, Policy) else {}
        claims = {
            "proposal": (self.proposal.content_hash, payload.proposal),
            "author": (self.proposal.author, payload.author),
            "candidate": (self.candidate.content_hash, payload.conditions.candidate),
            "baseline": (self.baseline and self.baseline.content_hash, payload.conditions.baseline),
            "evaluations": (
                {evaluation.evaluation_kind: evaluation.content_hash for evaluation in self.evaluations},
                payload.evaluations,
            ),
            "examples": (
                self.samples and self.samples.content_hash,
                comparison.samples if comparison and not self.samples_erased else None,
            ),
            "metric": (
                {prompt_id: after.content_hash for prompt_id, _, after in self.standards},
                {
                    prompt_id: config_hash
                    for prompt_id, config_hash in pinned_configs.items()
                    if baseline_configs.get(prompt_id) != config_hash
                },
            ),
        }
        for part, (actual, expected) in claims.items():
            if compute_digest(actual) != compute_digest(expected):
                raise DigestMismatchError(
                    f"This review was altered: its digest does not match the {part} that it shows."
                )


def build_review(reader: Reader, state: ProposalState) -> Review:
    change = state.change
    decision = state.decision
    activation = None
    if state.closing_entry and state.closing_entry.event == Event.ACTIVATED:
        # Show the payload that was approved. The current one may compare the release with itself.
        activation = reader.get_record(Activation, state.closing_entry.record)
        decision = decision.replace(binding=activation.binding, approvals=activation.approvals)
        decision = decision.replace(checks=(), approvals_needed=0, stale_approval=None)
    conditions = decision.binding.conditions
    candidate = change.load_content(conditions.candidate)
    baseline = change.load_content(conditions.baseline) if conditions.baseline else None
    review = Review(
        proposal=change.proposal,
        approval_status=_get_approval_status(state, activated=bool(activation)),
        activated=bool(activation),
        canary_percent=canary.activation.percent if state.is_canary and (canary := change.history.canary) else None,
        mode=state.policy.mode,
        by_machine=state.gate_input.by_machine,
        candidate=candidate,
        baseline=baseline,
        baseline_version=state.gate_input.versions.get(conditions.baseline),
        standards=tuple(_list_config_changes(reader, state, candidate, baseline)),
        evaluations=tuple(
            reader.get_record(PromptEvaluationRecord, evaluation_hash)
            for evaluation_hash in decision.binding.evaluations.values()
        ),
        holdout_uses=len(change.history.trials) if isinstance(change.history, PromptHistory) else 0,
        decision=decision,
        next_step=state.get_next_step(),
    )
    samples = review.comparison.samples if review.comparison else None
    if samples in JournalView(reader).load_erased_sample_hashes():
        return review.replace(samples_erased=True)
    return review.replace(samples=reader.get_record(Samples, samples)) if samples else review


def _get_approval_status(state: ProposalState, *, activated: bool) -> ApprovalStatus:
    if state.closing_entry and not activated:
        return "rejected"
    if activated or state.decision.can_activate:
        return "approved"
    has_shadow_approval = any(
        approval.status == "approved_for_shadow_only" for approval, _ in state.gate_input.approvals
    )
    return "approved_for_shadow_only" if has_shadow_approval else "pending"


def _list_config_changes(
    reader: Reader, state: ProposalState, candidate: ChangeContent, baseline: ChangeContent | None
) -> Iterator[tuple[str, EvaluationConfig | None, EvaluationConfig]]:
    proposal = state.change.proposal
    if isinstance(proposal, PromptChangeProposal) and proposal.standard and not baseline:
        yield state.subject, None, reader.get_record(EvaluationConfig, proposal.standard)
    if isinstance(candidate, Policy) and isinstance(baseline, Policy):
        for prompt_id, config_hash in sorted(candidate.standards.items() - baseline.standards.items()):
            yield (
                prompt_id,
                JournalView(reader).load_prompt_history(prompt_id).load_evaluation_config(baseline),
                reader.get_record(EvaluationConfig, config_hash),
            )
