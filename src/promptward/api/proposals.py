"""`Workbench.proposals`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from promptward.governance.proposals.review import Review
from promptward.governance.records import Consent
from promptward.prompts.versions import VersionBump
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.options import LimitOptions, create_budget
from promptward.services.prompts.drafts import DemoChange, ProposalResult, propose_change
from promptward.services.proposals import activation, approvals
from promptward.services.proposals.evaluation import (
    ProposalEvaluationResult,
    describe_review_changes,
    evaluate_proposal,
    load_review,
)
from promptward.services.proposals.shadow import ShadowReport, run_shadow


class ProposalsApi:
    """The lifecycle of every change: propose, evaluate, review, approve and activate."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def propose(
        self,
        prompt_id: str,
        *,
        reason: str,
        text: str | None = None,
        predictor: str | None = None,
        texts: Mapping[str, str] | None = None,
        model: str | None = None,
        program: str | os.PathLike[str] | None = None,
        demos: DemoChange | None = None,
        bump: VersionBump | None = None,
        change_variables: bool = False,
    ) -> ProposalResult:
        """Propose a new version of a prompt. Whatever is not given is copied from the active release.

        With none of `text`, `model`, `program` and `demos`, it proposes the edits to the prompt's program file and to
        the files that it names, such as a module's code and data.

        Args:
            prompt_id: The prompt to change.
            reason: The reason for the change. It is stored in the journal.
            text: The new text.
            predictor: The predictor that `text` is for. It is required if the module has several. `tools` selects the
                descriptions of a prompt's tools.
            texts: Several new texts, by predictor.
            model: A model table of `promptward.toml`, or a model name.
            program: The path of a program file with the new fields, demonstrations or module.
            demos: `refresh` rebuilds the optimizer's demonstrations from the training split. `remove` removes them.
            bump: The part of the version number to increment. By default it is derived from the change.
            change_variables: Allow `text` to add or remove template variables, which lint otherwise refuses.

        Returns:
            The proposal's id, the new version and any lint warnings.

        Raises:
            InvalidArgumentError: `predictor` is invalid.
            PromptNotFoundError: No prompt has this id.
            NoChangeError: The candidate equals the active release.
            ImmutablePromptError: The prompt's `mutable_by` does not allow this author.
            LintError: Lint found errors in the candidate.
        """
        return propose_change(
            self._context,
            prompt_id,
            reason=reason,
            texts=dict((texts or {}).items()) | ({} if text is None else {predictor: text}),
            model=model,
            program_path=Path(program) if program else None,
            demo_change=demos,
            bump=bump,
            variables_may_change=change_variables,
        )

    def describe_changes(self, proposal_id: str, conditions: str) -> str:
        """Describe why an earlier review's digest is no longer current.

        Args:
            proposal_id: The proposal.
            conditions: That review's `decision.binding.conditions`, as JSON.

        Returns:
            The conditions that changed, in words.
        """
        return describe_review_changes(self._context, proposal_id, conditions)

    def evaluate(self, proposal_id: str, *, max_calls: int | None = None) -> ProposalEvaluationResult:
        """Run the checks that the policy requires, and whose results are missing or stale.

        Args:
            proposal_id: The proposal, such as `p-7`.
            max_calls: The maximum number of model calls. There is no limit by default.

        Returns:
            The updated review and model usage. A failed check sets `passed` to `False`, and raises no exception.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            UnsupportedOperationError: The proposal is a repository patch. Use `Repository.evaluate`.
            GateRefusedError: The proposal is closed, or blocked for another reason.
            CheckPreconditionError: A required check cannot run.
        """
        return evaluate_proposal(self._context, proposal_id, create_budget({"max_calls": max_calls}))

    def shadow(
        self,
        proposal_id: str,
        *,
        file: str | os.PathLike[str] | None = None,
        follow: bool = False,
        last: int | None = None,
        out: str | os.PathLike[str] | None = None,
        **limits: Unpack[LimitOptions],
    ) -> ShadowReport:
        """Compare the candidate with the active release on real inputs. Applications never receive its outputs.

        Args:
            proposal_id: The proposal.
            file: A table of inputs. By default the inputs are those of the most recent recorded calls.
            follow: Use new calls as they arrive, until there is a verdict or a limit is reached.
            last: The number of recorded calls or file rows to use.
            out: The path of a new table for the inputs on which the outputs differ.
            **limits: The keys of `LimitOptions`. If none is given, `max_calls` is 1,000.

        Returns:
            The verdict, the metrics, the number of disagreements and model usage.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            UnsupportedOperationError: The proposal does not change a prompt.
            InvalidArgumentError: `last` is less than 1, or both `file` and `follow` are given.
        """
        return run_shadow(
            self._context,
            proposal_id,
            limits,
            input_path=Path(file) if file else None,
            follow=follow,
            last=last,
            output_path=Path(out) if out else None,
        )

    def review(self, proposal_id: str) -> Review:
        """Load what a reviewer needs to decide on a proposal. No model is called.

        Args:
            proposal_id: The proposal.

        Returns:
            The diff, the check results, the gate's decision, and the `digest` that `approve` requires.

        Raises:
            ProposalNotFoundError: No proposal has this id.
        """
        return load_review(self._context, proposal_id)

    def approve(
        self,
        proposal_id: str,
        digest: str,
        *,
        key: str | os.PathLike[str] | None = None,
        accept_unproven: str | None = None,
        accept_regression: str | None = None,
        shadow_only: bool = False,
    ) -> Review:
        """Approve a proposal as it was reviewed. The approval becomes stale if the change or its evidence changes.

        Args:
            proposal_id: The proposal.
            digest: The `digest` of the review that you read, or at least its first 12 characters.
            key: The path of your SSH key. It is required in signed mode.
            accept_unproven: Your reason for approving a candidate that was not shown to be better.
            accept_regression: Your reason for accepting the regressions that the review lists.
            shadow_only: Approve shadow runs only, and not activation.

        Returns:
            The updated review.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            DigestMismatchError: `digest` is not that of the current review.
            GateRefusedError: A required check is missing, stale or failed.
            SelfApprovalError: The policy does not allow the author to approve.
            SignatureRequiredError: The workspace is in signed mode, and `key` is not given.
            InvalidSignatureError: `key` does not belong to a reviewer.
        """
        consent = approvals.build_consent(
            digest, accept_unproven=accept_unproven, accept_regression=accept_regression, shadow_only=shadow_only
        )
        return approvals.approve_proposal(self._context, proposal_id, consent, key)

    def add_consent(self, proposal_id: str, consent: Consent) -> Review:
        """Record an approval that a reviewer signed on another machine.

        Args:
            proposal_id: The proposal.
            consent: The signed approval, as `promptward sign` writes it.

        Returns:
            The updated review.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            DigestMismatchError: The consent is not for the current review.
            GateRefusedError: A required check is missing, stale or failed.
            InvalidSignatureError: The signature is invalid, or is not a reviewer's.
        """
        return approvals.record_consent(self._context, proposal_id, consent)

    def reject(self, proposal_id: str, reason: str) -> Review:
        """Close a proposal without activating it.

        Args:
            proposal_id: The proposal.
            reason: The reason for the rejection. It is stored in the journal.

        Returns:
            The updated review.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            ProposalClosedError: The proposal is already closed.
        """
        return approvals.reject_proposal(self._context, proposal_id, reason)

    def activate(
        self, proposal_id: str, *, percent: float | None = None, expected_percent: float | None = None
    ) -> Review:
        """Apply an approved proposal, and publish the result in `releases.json`.

        Args:
            proposal_id: The proposal.
            percent: Release it as a canary for this percentage of calls. Defaults to all calls.
            expected_percent: Refuse unless the proposal's canary has this percentage now. 0 means no canary.

        Returns:
            The updated review.

        Raises:
            ProposalNotFoundError: No proposal has this id.
            GateRefusedError: A required check or approval is missing or stale.
            CanaryRefusedError: Another canary is running, or the change cannot be a canary.
            ConcurrentChangeError: The canary's percentage is not `expected_percent`.
        """
        return activation.activate_proposal(
            self._context, proposal_id, percent=percent, expected_percent=expected_percent
        )

    def promote(self, prompt_id: str) -> Review:
        """Make a prompt's canary the active release for all calls.

        Args:
            prompt_id: The prompt.

        Returns:
            The updated review of the canary's proposal.

        Raises:
            PromptNotFoundError: No prompt has this id.
            InvalidStateError: The prompt has no canary in the environment.
            GateRefusedError: The gate does not allow the activation.
        """
        return activation.promote_canary(self._context, prompt_id)
