"""Asks the prompt `tie_main` to diagnose an issue, validates its answer, and records the recommendation."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from promptward.common.timestamps import get_current_time
from promptward.common.unicode import replace_surrogates
from promptward.errors import (
    AlreadyDecidedError,
    BudgetExceededError,
    InvalidArgumentError,
    InvalidProgramError,
    InvalidStateError,
    PromptNotFoundError,
)
from promptward.features.improver.advisor import call_advisor
from promptward.features.improver.details import RecommendationDetails, get_recommendation_details
from promptward.features.improver.detectors import IssueCandidate
from promptward.features.improver.issue_index import IssueIndex
from promptward.features.improver.issues import create_issue
from promptward.features.improver.packet import DiagnosisPacket, build_packet
from promptward.features.improver.records import (
    DiagnosisAnswer,
    DiagnosticImprovementRecommendation,
    ImprovementIssue,
    InvocationMode,
    RecommendationContent,
)
from promptward.features.improver.validation import apply_edit, find_target, find_violations, format_target_diff
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import ADVISOR_PROMPT_ID, Event
from promptward.programs.models.budget import Budget, Limits
from promptward.programs.release import Release
from promptward.protocol.texts import map_texts
from promptward.redaction import redact_secrets
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.options import LimitOptions
from promptward.services.ingestion import ingest_spool
from promptward.services.validation import validate_text
from promptward.store import Writer, observations
from promptward.store.observations import ObservationRow

if TYPE_CHECKING:
    from promptward.experiments.runner import Runner
    from promptward.programs.models.client import ModelClient


def diagnose_on_request(
    context: WorkspaceContext,
    issue_or_prompt_id: str,
    *,
    question: str | None,
    tiers: Collection[int],
    may_generalize: bool,
    limits: LimitOptions,
) -> RecommendationDetails:
    budget = Budget(Limits.parse_or_default(limits, Limits(max_usd=context.settings.improver.diagnosis_usd)))
    ingest_spool(context)
    issue = _get_issue_or_create_audit(context, issue_or_prompt_id, question)
    recommendation = diagnose_issue(context, issue, "user_requested", budget, tiers, may_generalize=may_generalize)
    return get_recommendation_details(context, recommendation.recommendation_id)


def _get_issue_or_create_audit(context: WorkspaceContext, name: str, question: str | None) -> ImprovementIssue:
    """Return the issue `name` or, if `name` is a prompt id, its open audit for `question`."""
    with context.write_transaction() as writer:
        issue_index = IssueIndex(writer)
        journal = JournalView(writer, context.environment)
        if name in issue_index.issues or name not in journal.list_prompt_ids():
            issue = issue_index.get_issue(name)
            if question:
                raise InvalidArgumentError(f"--question applies only to an audit of a prompt, but {name} is an issue.")
            if issue_index.get_close_time(issue):
                raise AlreadyDecidedError(f"Cannot diagnose {name}: it is {issue_index.get_issue_state(issue)}.")
            return issue
        # Fail before the audit is recorded if it could not be diagnosed.
        journal.load_prompt_history(name).require_baseline()
        _get_advisor_release(journal)
        summary = validate_text(question or f"What most needs improving in {name}?", "question", 2000)
        audit = IssueCandidate(
            name,
            "user_requested_audit",
            summary,
            observed=(0, 0),
            expected_rate=0,
            p_value=0,
            attributes={"question": summary},
        )
        for issue in issue_index.issues.values():
            if issue.key == audit.compute_key(context.environment) and not issue_index.get_close_time(issue):
                return issue
        return create_issue(writer, audit, context.environment, context.person)


def _get_advisor_release(journal: JournalView) -> Release:
    if ADVISOR_PROMPT_ID not in journal.list_prompt_ids():
        raise PromptNotFoundError(
            f"A diagnosis requires the starter prompt {ADVISOR_PROMPT_ID}.",
            next_step=f"promptward prompt new {ADVISOR_PROMPT_ID}",
        )
    return load_live_releases(journal, {ADVISOR_PROMPT_ID})[ADVISOR_PROMPT_ID]


def diagnose_issue(
    context: WorkspaceContext,
    issue: ImprovementIssue,
    mode: InvocationMode,
    budget: Budget,
    tiers: Collection[int],
    *,
    may_generalize: bool = False,
) -> DiagnosticImprovementRecommendation:
    """Request a diagnosis, retry once if it violates a rule, and record the last answer."""
    with context.read_transaction() as reader:
        journal = JournalView(reader, issue.environment)
        erasure_count = reader.count_entries(Event.CUSTOMER_ERASED)
        release = _get_advisor_release(journal)
        version = JournalView(reader).load_prompt_history(ADVISOR_PROMPT_ID).require_live().version
        packet = build_packet(journal, context.workspace, issue, mode, tiers, may_generalize=may_generalize)
    initial_cost_usd = budget.counted.cost_usd
    context.progress(f"Diagnosing {issue.issue_id}", 0)
    with context.create_runner(None, {}, budget, persist_cache=False) as runner:
        model = runner.models[release.model.name]
        is_guided = model.settings.is_local
        answer, violations = (
            _guide_diagnosis(model, packet) if is_guided else _request_diagnosis(runner, release, packet, [])
        )
        if violations and not is_guided:
            with suppress(BudgetExceededError):
                answer, violations = _request_diagnosis(runner, release, packet, violations)
    fields: dict[str, Any] = {
        "produced_by": f"{'guided questions' if is_guided else version} on {release.model.name}",
        "cost_usd": None,
    }
    if budget.paid.cost_usd is not None:
        fields["cost_usd"] = budget.counted.cost_usd - initial_cost_usd
    with context.write_transaction() as writer:
        if writer.count_entries(Event.CUSTOMER_ERASED) != erasure_count:
            raise InvalidStateError(
                "A customer's data was erased during the diagnosis, so it was discarded. Run it again."
            )
        return _save_recommendation(writer, packet, answer, violations, fields, context.person)


def _guide_diagnosis(model: ModelClient, packet: DiagnosisPacket) -> tuple[DiagnosisAnswer | None, list[str]]:
    from promptward.features.improver.guided_diagnosis import run_guided_diagnosis

    return _check_answer(run_guided_diagnosis(model, packet).to_json_dict(), packet)


def _request_diagnosis(
    runner: Runner, release: Release, packet: DiagnosisPacket, previous_violations: list[str]
) -> tuple[DiagnosisAnswer | None, list[str]]:
    retry_feedback = {"your_last_answer_was_refused_because": previous_violations} if previous_violations else {}
    result = call_advisor(runner, release, packet.to_model_input() | retry_feedback)
    if result.failure:
        return None, [f"its reply was {result.failure}"]
    return _check_answer(result.output, packet)


def _check_answer(raw_output: Mapping[str, Any], packet: DiagnosisPacket) -> tuple[DiagnosisAnswer, list[str]]:
    output = map_texts(raw_output, replace_surrogates)
    try:
        answer = DiagnosisAnswer.model_validate({name: output.get(name) for name in DiagnosisAnswer.model_fields})
    except ValidationError as error:
        raise InvalidProgramError(
            f"The output {error.errors()[0]['loc'][0]} of {ADVISOR_PROMPT_ID} is missing, or differs in type from "
            "the starter prompt's."
        ) from None
    return DiagnosisAnswer.model_validate(redact_secrets(dict(answer))), list(find_violations(answer, packet))


def _save_recommendation(
    writer: Writer,
    packet: DiagnosisPacket,
    answer: DiagnosisAnswer | None,
    violations: list[str],
    fields: dict[str, Any],
    person: str,
) -> DiagnosticImprovementRecommendation:
    recommendation_id = f"r-{writer.count_entries(Event.RECOMMENDED) + 1}"
    issue = packet.issue
    cited = [
        packet.evidence[evidence_id]
        for evidence_id in dict.fromkeys(answer.evidence if answer else ())
        if evidence_id in packet.evidence
    ]
    content = RecommendationContent(
        recommendation_id=recommendation_id, answer=answer, cited=tuple(cited), faults=tuple(violations)
    )
    if violations or not answer:
        fields["verdict"] = "failed_checks"
    elif target := find_target(answer, packet):
        new_text = apply_edit(answer, target)
        content = content.replace(result=new_text, diff=format_target_diff(target, new_text))
        fields |= {"verdict": "change", "change_kind": target.kind, "intervention_tier": target.tier}
        fields |= {"target_ref": target.name, "target_prompt": target.prompt_id, "target_hash": target.content_hash}
    else:
        fields["verdict"] = "unknown" if answer.layer == "unknown" else "advice_only"
    customers = {record.customer for record in packet.quoted} | observations.get_quoted_customers(writer, issue.wording)
    observations.add_observations(writer, [ObservationRow(issue.prompt_id, content)])
    observations.add_quotations(writer, content, customers)
    recommendation = DiagnosticImprovementRecommendation(
        recommendation_id=recommendation_id,
        issue_id=issue.issue_id,
        invocation_mode=packet.invocation_mode,
        advice=content.content_hash,
        created_at=get_current_time(),
        **fields,
    )
    writer.append_entry(Event.RECOMMENDED, issue.prompt_id, recommendation, actor=person)
    return recommendation
