"""Reads issues and recommendations together with their state and text."""

from promptward.features.improver.issue_index import IssueIndex, IssueState, RecommendationState
from promptward.features.improver.records import (
    DiagnosticImprovementRecommendation,
    ImprovementIssue,
    ImprovementOutcomeRecord,
    RecommendationContent,
)
from promptward.services.context import WorkspaceContext

OPTIMIZATION_MAX_CALLS = 2000
_SEVERITY_ORDER = ("critical", "high", "medium", "low")


class RecommendationDetails(DiagnosticImprovementRecommendation):
    """A model's recommendation for an issue, with its current state.

    Attributes:
        recommendation_id: The recommendation's id, such as `r-1`.
        issue_id: The issue that was diagnosed.
        invocation_mode: What started the diagnosis.
        verdict: `change`, `advice_only`, `unknown` or `failed_checks`. Only a `change` can be accepted.
        change_kind: The kind of change, if there is one.
        intervention_tier: 1 for a prompt or rubric, 2 for a lesson, 3 for a setting, 4 for a schema or code.
        target_ref: The name of the target, such as `prompt:router`.
        target_prompt: The prompt that the target belongs to.
        target_hash: The hash of the target's text at the time of the diagnosis.
        produced_by: The version of `tie_main` and its model.
        advice: The hash of `content`.
        cost_usd: The cost of the diagnosis, or `None` if the model has no price.
        created_at: The time of the diagnosis.
        schema_version: The version of this record's format.
        state: `waiting`, `accepted`, `rejected`, `no_change`, `failed_checks`, `outdated` or `erased`.
        content: The model's answer and the diff, or `None` if they were erased with a customer's data.
        proposal_id: The proposal that accepting it opened, if any.
        outcome: The final assessment of its effect, if there is one.
        track_record: The number of other recommendations with the same `change_kind`, by outcome.
    """

    state: RecommendationState
    content: RecommendationContent | None
    proposal_id: str | None
    outcome: ImprovementOutcomeRecord | None
    track_record: dict[str, int]

    @property
    def optimization_max_calls(self) -> int | None:
        """The budget of the optimization that it recommends, or `None` if it recommends something else."""
        return OPTIMIZATION_MAX_CALLS if self.change_kind == "prompt_optimization" else None


class IssueDetails(ImprovementIssue):
    """A recurring failure or a requested audit, with its current state.

    Attributes:
        issue_id: The issue's id, such as `i-1`.
        key: The deduplication key.
        trigger_kind: The detector that created the issue, or `user_requested_audit`.
        prompt_id: The prompt.
        environment: The environment of the evidence.
        severity: `low`, `medium`, `high` or `critical`.
        observed: The bad outcomes and the total.
        expected_rate: The baseline or tolerated rate of bad outcomes.
        evidence_refs: The ids of example calls, traces or loop test runs.
        wording: The hash of the stored summary.
        detected_at: The time of detection.
        schema_version: The version of this record's format.
        state: `open`, `being_fixed`, `fixed`, `dismissed` or `erased`.
        pattern_summary: A one-sentence description.
        recommendations: The recommendations for this issue, oldest first.
    """

    state: IssueState
    pattern_summary: str
    recommendations: tuple[RecommendationDetails, ...]


def list_issues(context: WorkspaceContext, *, include_closed: bool = False) -> list[IssueDetails]:
    context.require_environment()
    with context.read_transaction() as reader:
        return select_issues(IssueIndex(reader), context.environment, include_closed=include_closed)


def select_issues(issue_index: IssueIndex, environment: str, *, include_closed: bool) -> list[IssueDetails]:
    """Return the environment's issues, most severe first."""
    issues = [
        build_issue_details(issue_index, issue)
        for issue in issue_index.issues.values()
        if issue.environment == environment and (include_closed or issue_index.needs_attention(issue))
    ]
    return sorted(issues, key=lambda issue: _SEVERITY_ORDER.index(issue.severity))


def list_recommendations(context: WorkspaceContext) -> list[RecommendationDetails]:
    issues = list_issues(context, include_closed=True)
    recommendations = [recommendation for issue in issues for recommendation in issue.recommendations]
    return sorted(recommendations, key=lambda recommendation: recommendation.created_at, reverse=True)


def get_issue_details(context: WorkspaceContext, issue_id: str) -> IssueDetails:
    with context.read_transaction() as reader:
        issue_index = IssueIndex(reader)
        return build_issue_details(issue_index, issue_index.get_issue(issue_id))


def get_recommendation_details(context: WorkspaceContext, recommendation_id: str) -> RecommendationDetails:
    with context.read_transaction() as reader:
        issue_index = IssueIndex(reader)
        return build_recommendation_details(issue_index, issue_index.get_recommendation(recommendation_id))


def build_recommendation_details(
    issue_index: IssueIndex, recommendation: DiagnosticImprovementRecommendation
) -> RecommendationDetails:
    recommendation_id = recommendation.recommendation_id
    decision = issue_index.decisions.get(recommendation_id)
    return RecommendationDetails(
        **dict(recommendation),
        state=issue_index.get_recommendation_state(recommendation),
        content=issue_index.find_content(recommendation),
        proposal_id=decision.proposal_id if decision else None,
        outcome=issue_index.outcomes.get(recommendation_id),
        track_record={
            str(result): count for result, count in issue_index.count_similar_outcomes(recommendation).items()
        },
    )


def build_issue_details(issue_index: IssueIndex, issue: ImprovementIssue) -> IssueDetails:
    description = issue_index.find_description(issue)
    return IssueDetails(
        **dict(issue),
        state=issue_index.get_issue_state(issue),
        pattern_summary=description.pattern_summary
        if description
        else "The summary was erased with a customer's data.",
        recommendations=tuple(
            build_recommendation_details(issue_index, recommendation)
            for recommendation in issue_index.list_recommendations(issue)
        ),
    )
