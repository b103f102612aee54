"""Lists journal entries, each with a one-line summary of its record."""

from promptward.common.records import Record
from promptward.experiments.calibration import JudgeCalibration
from promptward.experiments.loop.records import LoopReport
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.gate import CHECK_TITLES
from promptward.governance.proposals.snippets import SnippetVersion
from promptward.governance.records import (
    Activation,
    Approval,
    Erasure,
    Event,
    HoldoutRecord,
    HoldoutTrial,
    Note,
    OptimizationRecord,
    PromptChangeProposal,
    Proposal,
    RedactionEnvelope,
    is_prompt_subject,
)
from promptward.programs.models.identity import ModelReplacement
from promptward.prompts.lint import select_lint_errors
from promptward.services.context import WorkspaceContext
from promptward.services.feature import EventDefinition
from promptward.services.tokens import IssuedToken
from promptward.store import JournalEntry, Reader


class JournalEntrySummary(Record):
    """One journal entry.

    Attributes:
        seq: The entry's position, starting at 1.
        at: The time, in ISO 8601 format.
        actor: The person or process that made the change.
        event: The kind of entry, such as `proposal.activated`.
        subject: The prompt id, or a name that starts with `@`, such as `@policy`.
        proposal_id: The related proposal, if any.
        environment: The environment, if the entry applies to one.
        summary: A one-line description.
        hash: The entry's hash, which covers the previous entry's.
    """

    seq: int
    at: str
    actor: str
    event: str
    subject: str
    proposal_id: str | None
    environment: str | None
    summary: str
    hash: str


def list_entries(context: WorkspaceContext, prompt_id: str | None, last: int | None) -> list[JournalEntrySummary]:
    with context.read_journal() as journal:
        subject = prompt_id and journal.load_prompt_history(prompt_id).subject
        entries = journal.reader.list_entries(subject=subject, last=last)
        return [_summarize_entry(context, journal.reader, entry) for entry in entries]


def list_entries_after(context: WorkspaceContext, seq: int, limit: int) -> list[JournalEntrySummary]:
    with context.read_transaction() as reader:
        return [_summarize_entry(context, reader, entry) for entry in reader.list_entries_after(seq, limit=limit)]


def _summarize_evaluation(evaluation: PromptEvaluationRecord) -> str:
    outcome = evaluation.verdict or ("failed" if select_lint_errors(evaluation.findings) else "passed")
    return f"{CHECK_TITLES[evaluation.evaluation_kind]}: {outcome}"


def _summarize_approval(approval: Approval) -> str:
    waivers = _format_waivers(approval.accept_unproven, approval.accept_regression)
    return f"{approval.status} {approval.digest[:12]}{', signed' if approval.signature else ''}{waivers}"


def _format_waivers(unproven: str | None, regression: str | None) -> str:
    reasons = {"unproven": unproven, "regression accepted": regression}
    return "".join(f", {name}: {reason}" for name, reason in reasons.items() if reason)


def _summarize_activation(activation: Activation) -> str:
    approvers = ", ".join(approval.approver for approval in activation.approvals)
    waivers = _format_waivers(activation.unproven_reason, activation.regression_reason)
    target = activation.binding.version or f"the {activation.binding.subject.removeprefix('@')} change"
    return f"{target}, approved by {approvers}{waivers}"


def _summarize_rollback(activation: Activation) -> str:
    return f"{activation.binding.version}: {activation.binding.rollback_reason}"


_NOTE_EVENT = EventDefinition(Note, lambda note: note.text)
_NON_PROMPT_PROPOSAL_EVENT = EventDefinition(Proposal, lambda proposal: proposal.rationale)
_CORE_EVENTS: dict[str, EventDefinition] = {
    Event.CREATED: EventDefinition(Note, lambda _: ""),
    Event.PROPOSED: EventDefinition(
        PromptChangeProposal,
        lambda proposal: f"{proposal.prompt_version}: {proposal.rationale}",
        "prompt.candidate.created",
    ),
    Event.EVALUATED: EventDefinition(PromptEvaluationRecord, _summarize_evaluation, "prompt.candidate.evaluated"),
    Event.APPROVED: EventDefinition(Approval, _summarize_approval, "prompt.candidate.approved"),
    Event.REJECTED: EventDefinition(Note, lambda note: note.text, "prompt.candidate.rejected"),
    Event.ACTIVATED: EventDefinition(Activation, _summarize_activation, "prompt.version.activated"),
    Event.ROLLED_BACK: EventDefinition(
        Activation, lambda rollback: f"to {_summarize_rollback(rollback)}", "prompt.version.rolled_back"
    ),
    Event.WITHDRAWN: EventDefinition(Activation, _summarize_rollback, "prompt.version.withdrawn"),
    Event.CANARY_STARTED: EventDefinition(
        Activation,
        lambda canary: f"{canary.percent:g}% of calls: {_summarize_activation(canary)}",
        "prompt.version.canary_started",
    ),
    Event.IMPORTED: _NOTE_EVENT,
    Event.DATASET_EDITED: _NOTE_EVENT,
    Event.CURATED: _NOTE_EVENT,
    Event.OPTIMIZED: EventDefinition(OptimizationRecord, lambda run: run.summary),
    Event.HOLDOUT_FROZEN: EventDefinition(HoldoutRecord, lambda holdout: f"{holdout.examples} examples"),
    Event.HOLDOUT_USED: EventDefinition(HoldoutTrial, lambda trial: f"attempt {trial.attempt} against this baseline"),
    Event.HOLDOUT_RETIRED: EventDefinition(
        HoldoutRecord, lambda holdout: f"{holdout.examples} examples moved to training"
    ),
    Event.REDACTED: EventDefinition(
        RedactionEnvelope, lambda envelope: f"{len(envelope.traces)} restricted traces may now be used"
    ),
    Event.CUSTOMER_ERASED: EventDefinition(
        Erasure, lambda erasure: ", ".join(f"{count} {table}" for table, count in erasure.counts.items())
    ),
    Event.LOOP_TESTED: EventDefinition(
        LoopReport,
        lambda loop: f"{loop.name}, {loop.cases} cases: {loop.verdict or 'unfinished'}",
        "learning.loop_effectiveness.completed",
        "test_run_id",
    ),
    Event.CALIBRATED: EventDefinition(
        JudgeCalibration, lambda calibration: f"kappa {calibration.kappa or 0:.2f} on {calibration.rows} rows"
    ),
    Event.MODEL_REPLACED: EventDefinition(
        ModelReplacement, lambda replacement: f"{replacement.model} at {replacement.endpoint}"
    ),
    Event.SNIPPET_CHANGED: EventDefinition(
        SnippetVersion, lambda snippet: f"{snippet.name}, version {snippet.version}: {snippet.reason}"
    ),
    Event.TOKEN_ISSUED: EventDefinition(IssuedToken, lambda token: f"{token.token_id}: {token.role}, for {token.name}"),
    Event.TOKEN_REVOKED: _NOTE_EVENT,
}


def get_event_definition(context: WorkspaceContext, entry: JournalEntry) -> EventDefinition:
    if entry.event == Event.PROPOSED and not is_prompt_subject(entry.subject):
        return _NON_PROMPT_PROPOSAL_EVENT
    for feature in context.features:
        if entry.event in feature.events:
            return feature.events[entry.event]
    return _CORE_EVENTS[entry.event]


def _summarize_entry(context: WorkspaceContext, reader: Reader, entry: JournalEntry) -> JournalEntrySummary:
    definition = get_event_definition(context, entry)
    summary = definition.summarize(reader.get_record(definition.record_class, entry.record))
    return JournalEntrySummary(
        **{name: getattr(entry, name) for name in JournalEntrySummary.model_fields if name != "summary"},
        summary=summary,
    )
