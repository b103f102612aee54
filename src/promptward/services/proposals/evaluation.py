"""Runs a proposal's checks, and loads its review."""

from functools import partial

from promptward.datasets.examples.holdout_duplicates import scan_if_needed
from promptward.errors import UnsupportedOperationError
from promptward.experiments.statistics.verdict import Verdict
from promptward.governance.gate import describe_changed_conditions
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.proposals.evaluator import ProposalEvaluator
from promptward.governance.proposals.review import Review, build_review
from promptward.governance.records import Conditions, Patch
from promptward.programs.models.budget import Budget
from promptward.programs.models.usage import UsageResult
from promptward.programs.release import Release
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import ingest_spool
from promptward.services.prompts.unapplied_edits import find_unapplied_edits


class ProposalEvaluationResult(UsageResult):
    """The result of `proposals.evaluate`.

    Attributes:
        review: The proposal's review, with the new check results.
    """

    review: Review

    @property
    def passed(self) -> bool:
        """Whether every required check passed, and no regression is waiting for a reviewer to accept it."""
        decision = self.review.decision
        has_open_regression = bool(decision.regressions) and not decision.approvals
        return not has_open_regression and all(check.state == "passed" for check in decision.checks)

    @property
    def verdict(self) -> Verdict | None:
        """The holdout comparison's verdict, or `None` if there is no comparison."""
        return self.review.comparison.verdict if self.review.comparison else None


def load_review(context: WorkspaceContext, proposal_id: str) -> Review:
    with context.read_transaction() as reader:
        return build_review(reader, context.load_proposal_state(reader, proposal_id))


def describe_review_changes(context: WorkspaceContext, proposal_id: str, conditions_json: str) -> str:
    with context.read_transaction() as reader:
        gate_input = context.load_proposal_state(reader, proposal_id).gate_input
    return describe_changed_conditions(gate_input, Conditions.model_validate_json(conditions_json))


def evaluate_proposal(context: WorkspaceContext, proposal_id: str, budget: Budget) -> ProposalEvaluationResult:
    initial_review = load_review(context, proposal_id)
    if isinstance(initial_review.candidate, Patch):
        raise UnsupportedOperationError(
            f"{proposal_id} is a repository patch, which has its own checks.",
            next_step=f"promptward repo evaluate {proposal_id}",
        )
    evaluator = create_evaluator(context, proposal_id, budget)
    if isinstance(initial_review.candidate, Release):
        context.retry_on_model_replacement(evaluator.probe_models)
    if load_review(context, proposal_id).decision.needs_evaluation:  # a replaced model makes results stale
        ingest_spool(context)  # a shadow run uses recorded calls
        scan_if_needed(context.store, initial_review.decision.binding.subject)
        with context.sync_mlflow_on_exit():
            context.retry_on_model_replacement(evaluator.run)
    with context.read_transaction() as reader:
        state = context.load_proposal_state(reader, proposal_id)
        state.require_no_blockers("evaluate")
        if isinstance(history := state.change.history, PromptHistory):
            context.add_warning(*find_unapplied_edits(context.workspace, context.settings, history, state.policy))
        return ProposalEvaluationResult(review=build_review(reader, state), **budget.get_usage_totals())


def create_evaluator(context: WorkspaceContext, proposal_id: str, budget: Budget) -> ProposalEvaluator:
    return ProposalEvaluator(
        context.store,
        context.workspace,
        context.settings,
        proposal_id,
        context.environment,
        context.person,
        partial(context.create_runner, budget=budget),
        context.progress,
        {name: run_check for feature in context.features for name, run_check in feature.gate_checks.items()},
    )
