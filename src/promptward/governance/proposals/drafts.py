"""Registers a new version of a prompt and opens its proposal."""

from dataclasses import dataclass, field, replace

from promptward.common.timestamps import get_current_time
from promptward.datasets.examples.dataset import Dataset
from promptward.errors import (
    ImmutablePromptError,
    LintError,
    NoChangeError,
    PriorsNotEnabledError,
)
from promptward.governance.checks.lint import create_linter, lint_release
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.history.journal_view import JournalView, PromptHistory
from promptward.governance.policy import LINT_CHECK, CheckName, EvaluationConfig, PolicyRules
from promptward.governance.proposals.prompt_change import PromptChange, find_mutability_violation, list_required_checks
from promptward.governance.proposals.snippets import pin_snippets
from promptward.governance.proposals.version_files import publish_version
from promptward.governance.records import Event, PromptChangeProposal, ProposalSource, QuotedRow
from promptward.programs.metrics.registry import validate_output_types
from promptward.programs.release import Release
from promptward.prompts.artifact import EvaluationPolicy, ModuleSystemPromptArtifact
from promptward.prompts.lint import LintFinding, select_lint_errors
from promptward.prompts.versions import VersionBump, compute_next_version
from promptward.protocol.digests import compute_text_digest
from promptward.store import Writer
from promptward.workspace import Settings, Workspace


@dataclass(frozen=True)
class PromptDraft:
    release: Release
    author: str
    reason: str
    source: ProposalSource = "user_edit"
    bump: VersionBump | None = None
    evaluation_config: EvaluationConfig | None = None  # used only if the prompt has no release yet
    variables_may_change: bool = False
    environment: str = field(kw_only=True)  # the environment whose release is the baseline


def propose_prompt(
    writer: Writer, workspace: Workspace, settings: Settings, draft: PromptDraft
) -> tuple[PromptChangeProposal, list[LintFinding]]:
    """Validate `draft`, register it as a new version, and return its proposal and lint warnings."""
    journal = JournalView(writer)
    release = pin_snippets(writer, draft.release)
    if release.demos:  # the live release keeps an erased customer's demonstrations, and a new version must not
        release = release.exclude_demos(journal.load_erased_demo_ids(release.prompt_id))
    draft = replace(draft, release=release)
    policy = journal.load_policy()
    history = PromptHistory(writer, release.prompt_id, draft.environment)
    baseline = history.load_baseline_release()
    evaluation_config = (
        draft.evaluation_config if draft.evaluation_config and not baseline else history.load_evaluation_config(policy)
    )
    rules = policy.get_rules(release.prompt_id, draft.environment)
    findings, quoted_rows = _validate_draft(writer, draft, baseline, evaluation_config, rules)
    version = compute_next_version(
        [earlier_proposal.prompt_version for earlier_proposal in history.proposals],
        draft.bump or _infer_version_bump(release, baseline),
    )
    required_checks = list_required_checks(rules, evaluation_config, is_first_version=not baseline)
    proposal = PromptChangeProposal(
        proposal_id=journal.get_next_proposal_id(),
        author=draft.author,
        rationale=draft.reason,
        candidate=writer.put_record(release),
        base=baseline.content_hash if baseline else None,
        created_at=get_current_time(),
        prompt_id=release.prompt_id,
        prompt_version=version,
        source=draft.source,
        artifacts=tuple(_build_artifacts(release, version, evaluation_config, required_checks)),
        standard=None if baseline else writer.put_record(evaluation_config),
        variables_may_change=draft.variables_may_change,
        quoted_rows=quoted_rows or None,
    )
    publish_version(writer, workspace, history, proposal)
    attribution = {"actor": draft.author, "proposal_id": proposal.proposal_id}
    opening_entry = writer.append_entry(Event.PROPOSED, release.prompt_id, proposal, **attribution)
    change = PromptChange(writer, workspace, settings, opening_entry, draft.environment)
    conditions = change.collect_facts(policy).conditions
    lint_evaluation = PromptEvaluationRecord(
        evaluation_kind=LINT_CHECK, conditions=conditions, findings=tuple(findings)
    )
    writer.append_entry(
        Event.EVALUATED, release.prompt_id, lint_evaluation, **attribution, environment=draft.environment
    )
    return proposal, findings


def _validate_draft(
    writer: Writer,
    draft: PromptDraft,
    baseline: Release | None,
    evaluation_config: EvaluationConfig,
    rules: PolicyRules,
) -> tuple[list[LintFinding], tuple[QuotedRow, ...]]:
    """Check mutability and lint before anything is written, so that a secret never reaches a file or the store."""
    release = draft.release
    if release == baseline:
        raise NoChangeError(
            f"The candidate equals the active release of {release.prompt_id}, so there is nothing to propose."
        )
    if release.lessons and not release.program.priors:
        raise PriorsNotEnabledError(
            f"{release.prompt_id} can have shared lessons only if its program file sets priors = true."
        )
    if not baseline:
        validate_output_types(evaluation_config.metric, release.program.output_schemas)
    if baseline and (reason := find_mutability_violation(evaluation_config, rules, draft.source, draft.author)):
        raise ImmutablePromptError(f"Cannot change {release.prompt_id}: {reason}.")
    linter = create_linter(release, rules, variables_may_change=draft.variables_may_change)
    findings, quoted_rows = lint_release(release, baseline, linter, Dataset(writer, release.prompt_id), draft.reason)
    if error_findings := select_lint_errors(findings):
        lines = [
            f"Lint refuses this version of {release.prompt_id}:",
            *(f"  {error_finding.message}" for error_finding in error_findings),
        ]
        if any(error_finding.rule.endswith("_variable") for error_finding in error_findings):
            lines.append("To change the variables, add --change-variables.")
        raise LintError("\n".join(lines), details={"findings": [finding.to_json_dict() for finding in findings]})
    return findings, quoted_rows


def _infer_version_bump(release: Release, baseline: Release | None) -> VersionBump:
    """Return `major` if the input or output fields change, because that breaks callers."""
    if baseline is None:
        return "minor"
    old = baseline.program
    new = release.program
    return "minor" if (old.inputs, old.outputs) == (new.inputs, new.outputs) else "major"


def _build_artifacts(
    release: Release, version: str, evaluation_config: EvaluationConfig, required_checks: list[CheckName]
) -> list[ModuleSystemPromptArtifact]:
    return [
        ModuleSystemPromptArtifact(
            prompt_id=release.prompt_id,
            target_id=predictor,
            prompt_version=version,
            prompt_hash=compute_text_digest(text),
            mutable_by=evaluation_config.mutable_by,
            evaluation_policy=EvaluationPolicy(required_before_activation=(*required_checks, "user_approval")),
            created_at=get_current_time().replace(microsecond=0),
        )
        for predictor, text in release.texts.items()
    ]
