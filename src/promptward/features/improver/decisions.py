"""Records a person's decision on a recommendation or issue. Acceptance opens a proposal, and activates nothing."""

import tomlkit

from promptward.errors import (
    AlreadyDecidedError,
    AlreadyExistsError,
    RecommendationNotAcceptableError,
    RecommendationOutdatedError,
    Refused,
)
from promptward.features.improver.details import (
    OPTIMIZATION_MAX_CALLS,
    IssueDetails,
    RecommendationDetails,
    build_recommendation_details,
    get_issue_details,
    get_recommendation_details,
)
from promptward.features.improver.issue_index import IssueIndex, RecommendationState
from promptward.features.improver.records import DiagnosticImprovementRecommendation, ImproverDecision
from promptward.features.improver.targets import ChangeTarget, list_allowed_targets
from promptward.features.improver.validation import parse_setting_value
from promptward.features.memory.shared_lessons import add_shared_lesson
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.governance.proposals.policy_change import open_policy_proposal
from promptward.governance.records import Event
from promptward.programs.metrics.judges import RubricJudge
from promptward.programs.release import Release, SharedLesson
from promptward.prompts.artifact import normalize_prompt_text
from promptward.services.context import WorkspaceContext
from promptward.services.validation import validate_text
from promptward.store import Writer
from promptward.workspace import Settings

_REFUSALS: dict[RecommendationState, tuple[type[Refused], str]] = {
    "accepted": (AlreadyDecidedError, "it was already accepted"),
    "rejected": (AlreadyDecidedError, "it was rejected"),
    "no_change": (RecommendationNotAcceptableError, "it recommends no change that can be proposed"),
    "failed_checks": (RecommendationNotAcceptableError, "it failed its checks"),
    "outdated": (RecommendationOutdatedError, "the active release has changed since the diagnosis"),
    "erased": (RecommendationNotAcceptableError, "it was erased with a customer's data"),
}


def accept_recommendation(context: WorkspaceContext, recommendation_id: str) -> RecommendationDetails:
    prefix = f"Cannot accept {recommendation_id}"
    with context.write_transaction() as writer:
        issue_index = IssueIndex(writer)
        recommendation = issue_index.get_recommendation(recommendation_id)
        issue = issue_index.issues[recommendation.issue_id]
        content = issue_index.find_content(recommendation)
        state = issue_index.get_recommendation_state(recommendation)
        if state != "waiting" or not content:
            error_class, cause = _REFUSALS[state]
            raise error_class(f"{prefix}: {cause}.")
        if issue_index.get_close_time(issue):
            raise AlreadyDecidedError(f"{prefix}: {issue.issue_id} is {issue_index.get_issue_state(issue)}.")
        journal = JournalView(writer, issue.environment)
        targets = list_allowed_targets(journal, context.workspace, recommendation.target_prompt or "")
        target = next((allowed for allowed in targets if allowed.name == recommendation.target_ref), None)
        if not target or target.content_hash != recommendation.target_hash:
            raise RecommendationOutdatedError(
                f"{prefix}: {recommendation.target_ref} or its policy has changed.",
                next_step=f"promptward improve diagnose {issue.issue_id}",
            )
        proposal_id = _propose_recommendation(context, writer, journal, recommendation, target, content.result)
        decision = ImproverDecision(about=recommendation_id, accepted=True, proposal_id=proposal_id)
        writer.append_entry(Event.RECOMMENDATION_DECIDED, issue.prompt_id, decision, actor=context.person)
        return build_recommendation_details(IssueIndex(writer), recommendation)


def reject_issue_or_recommendation(
    context: WorkspaceContext, name: str, reason: str
) -> IssueDetails | RecommendationDetails:
    decision = ImproverDecision(about=name, accepted=False, reason=validate_text(reason, "reason"))
    is_recommendation = name.startswith("r-")
    with context.write_transaction() as writer:
        issue_index = IssueIndex(writer)
        issue = issue_index.get_issue(issue_index.get_recommendation(name).issue_id if is_recommendation else name)
        # An accepted optimization or code diff can still be rejected here, because it has no proposal to reject.
        previous = issue_index.decisions.get(name)
        if previous and (previous.proposal_id or not previous.accepted or name in issue_index.outcomes):
            raise AlreadyDecidedError(f"{name} was already {'accepted' if previous.accepted else 'rejected'}.")
        writer.append_entry(Event.RECOMMENDATION_DECIDED, issue.prompt_id, decision, actor=context.person)
    return get_recommendation_details(context, name) if is_recommendation else get_issue_details(context, name)


def _propose_recommendation(
    context: WorkspaceContext,
    writer: Writer,
    journal: JournalView,
    recommendation: DiagnosticImprovementRecommendation,
    target: ChangeTarget,
    new_text: str,
) -> str | None:
    """Return the proposal's id, or None for a diff, which a person applies, and an optimization, which they run."""
    recommendation_id = recommendation.recommendation_id
    history = journal.load_prompt_history(target.prompt_id)
    reason = (
        f"The improver's {recommendation_id}, for {recommendation.issue_id}. "
        f"See: promptward improve show {recommendation_id}"
    )
    if target.tier == 4:
        return None
    if target.kind == "prompt_optimization":
        if (path := context.workspace.get_experiment_file(recommendation_id)).exists():
            raise AlreadyExistsError(f"{path} already exists. Move it, and try again.")
        writer.write_file(path, tomlkit.dumps({"prompt": target.prompt_id, "max_calls": OPTIMIZATION_MAX_CALLS}))
        return None
    if target.kind == "rubric_refinement":
        policy = journal.load_policy()
        evaluation_config = history.load_evaluation_config(policy)
        assert isinstance(evaluation_config.metric, RubricJudge)
        metric = evaluation_config.metric.replace(criteria=evaluation_config.metric.criteria | {target.part: new_text})
        config_hash = writer.put_record(evaluation_config.replace(metric=metric))
        policy = policy.replace(standards=policy.standards | {target.prompt_id: config_hash})
        return open_policy_proposal(writer, policy, author=context.person, reason=reason).proposal_id
    baseline = history.require_baseline_release()
    release = _apply_to_release(baseline, target, new_text, recommendation_id, context.settings)
    draft = PromptDraft(release, context.person, reason, source="tie_recommendation", environment=journal.environment)
    return propose_prompt(writer, context.workspace, context.settings, draft)[0].proposal_id


def _apply_to_release(
    release: Release, target: ChangeTarget, new_text: str, recommendation_id: str, settings: Settings
) -> Release:
    if target.kind == "configuration_change":
        parameters = release.model.parameters | {target.part: parse_setting_value(target, new_text)}
        return release.replace(model=release.model.replace(parameters=parameters))
    if target.kind == "direct_instruction_memory_candidate":
        return add_shared_lesson(
            release, SharedLesson(lesson_id=recommendation_id, rule=new_text), None, settings.learning.max_tokens
        )
    return release.replace(texts=release.texts | {target.part: normalize_prompt_text(new_text)})
