"""Lists, shows, compares and lints a prompt's versions."""

from collections.abc import Sequence

from promptward.common.records import Record
from promptward.datasets.examples.dataset import Dataset
from promptward.errors import LintError, PredictorNotFoundError
from promptward.governance.checks.lint import create_linter, lint_release
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.policy import LINT_CHECK
from promptward.governance.proposals.snippets import pin_snippets
from promptward.governance.records import Approval, Event, PromptChangeProposal
from promptward.governance.releases.diff import diff_releases
from promptward.programs.release import ModelPin
from promptward.prompts.artifact import ActiveState, Mutability
from promptward.prompts.lint import LintFinding
from promptward.protocol.digests import compute_digest, compute_text_digest
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.drafts import replace_predictor_text


class PromptVersionSummary(Record):
    """One version of a prompt.

    Attributes:
        prompt_id: The prompt.
        prompt_version: The version, such as `1.2.0`.
        active_state: In the environment: `draft` (only linted), `candidate` (evaluated or approved), `shadow_test`,
            `canary`, `active`, `deprecated` or `rejected`.
        proposal_id: The proposal that introduced the version.
        source: What produced it, such as `user_edit` or `dspy_gepa_candidate`.
        author: The person who proposed it.
        reason: The author's reason.
        created_at: When it was proposed, in ISO 8601 format.
        activated_at: When it was last deployed in the environment, or `None`.
    """

    prompt_id: str
    prompt_version: str
    active_state: ActiveState
    proposal_id: str
    source: str
    author: str
    reason: str
    created_at: str
    activated_at: str | None


class PromptDetails(PromptVersionSummary):
    """The result of `prompts.show`: a version's summary and its content.

    Attributes:
        text: The prompt's text.
        texts: The texts, by predictor.
        inputs: The names of the input fields.
        outputs: The names of the output fields.
        prompt_hash: The hash of the texts.
        release_hash: The hash of the whole release, including its program and model.
        model: The pinned model and its parameters.
        mutable_by: The sources that may propose changes.
    """

    text: str
    texts: dict[str, str]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    prompt_hash: str
    release_hash: str
    model: ModelPin
    mutable_by: tuple[Mutability, ...]


def get_active_versions(context: WorkspaceContext) -> dict[str, str | None]:
    context.require_environment()
    with context.read_journal() as journal:
        versions = {
            live.entry.subject: live.version
            for live, _ in journal.list_prompt_deployment_states()
            if live.environment == journal.environment and not live.withdrawn
        }
        return {prompt_id: versions.get(prompt_id) for prompt_id in journal.list_prompt_ids()}


def list_versions(context: WorkspaceContext, prompt_id: str) -> list[PromptVersionSummary]:
    context.require_environment()
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        return [_summarize_version(history, proposal) for proposal in history.proposals]


def get_prompt_details(context: WorkspaceContext, prompt_id: str, version: str | None) -> PromptDetails:
    context.require_environment()
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        proposal = history.resolve_version(version)
        release = history.load_release(proposal.candidate)
        return PromptDetails(
            **dict(_summarize_version(history, proposal)),
            text=release.text,
            texts=release.texts,
            inputs=tuple(release.program.input_names),
            outputs=tuple(release.program.output_names),
            prompt_hash=compute_text_digest(release.text) if len(release.texts) == 1 else compute_digest(release.texts),
            release_hash=release.content_hash,
            model=release.model,
            mutable_by=history.load_evaluation_config(journal.load_policy(), proposal).mutable_by,
        )


def diff_versions(context: WorkspaceContext, prompt_id: str, old_version: str | None, new_version: str | None) -> str:
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        new = history.get_proposal_by_version(new_version) if new_version else history.proposals[-1]
        old = history.get_proposal_by_version(old_version) if old_version else history.current_proposal
        if not old_version and old == new:
            old = next((proposal for proposal in reversed(history.proposals) if proposal.candidate == new.base), new)
        old_release = history.load_release(old.candidate)
        new_release = history.load_release(new.candidate)
        return diff_releases(old_release, new_release, old.prompt_version, new.prompt_version)


def lint_version(
    context: WorkspaceContext, prompt_id: str, *, version: str | None, text: str | None, predictor: str | None
) -> Sequence[LintFinding]:
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        release = history.load_release(history.resolve_version(version).candidate)
        if predictor and predictor not in release.texts:
            raise PredictorNotFoundError(
                f"{prompt_id} has no predictor {predictor!r}. It has {', '.join(release.texts)}."
            )
        if text is not None:
            release = release.replace(texts=replace_predictor_text(release.texts, text, predictor))
            try:
                release = pin_snippets(journal.reader, release)
            except LintError as error:
                return [LintFinding.from_error("invalid_template", str(error))]
        baseline = history.load_baseline_release()
        linter = create_linter(release, journal.load_policy().get_rules(prompt_id, journal.environment))
        dataset = Dataset(journal.reader, prompt_id)
        return lint_release(release, None if baseline == release else baseline, linter, dataset)[0]


def _summarize_version(history: PromptHistory, proposal: PromptChangeProposal) -> PromptVersionSummary:
    return PromptVersionSummary(
        prompt_id=proposal.prompt_id,
        prompt_version=proposal.prompt_version,
        active_state=_get_active_state(history, proposal),
        proposal_id=proposal.proposal_id,
        source=proposal.source,
        author=proposal.author,
        reason=proposal.rationale,
        created_at=proposal.created_at.isoformat(timespec="milliseconds"),
        activated_at=history.deployment_times.get(proposal.prompt_version),
    )


def _get_active_state(history: PromptHistory, proposal: PromptChangeProposal) -> ActiveState:
    if history.live and history.live.version == proposal.prompt_version:
        return "deprecated" if history.live.withdrawn else "active"
    if history.canary and history.canary.version == proposal.prompt_version:
        return "canary"
    if closing_entry := history.find_closing_entry(proposal.proposal_id):
        return "deprecated" if closing_entry.event == Event.ACTIVATED else "rejected"
    if approvals := history.load_records(Approval, Event.APPROVED, proposal.proposal_id):
        return "shadow_test" if approvals[-1].status == "approved_for_shadow_only" else "candidate"
    evaluations = history.load_records(PromptEvaluationRecord, Event.EVALUATED, proposal.proposal_id)
    return "draft" if all(evaluation.evaluation_kind == LINT_CHECK for evaluation in evaluations) else "candidate"
