"""The use cases behind the `Repository` methods, which document their arguments and errors."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from promptward.errors import InvalidArgumentError, LinkedWorktreeError, RepositoryLockedError
from promptward.features.repository.agents import ReplayAdapter, create_live_adapter
from promptward.features.repository.change import find_outdated_reason, open_proposal
from promptward.features.repository.git import GitRepository
from promptward.features.repository.index import publish_index
from promptward.features.repository.manifests import ManifestBuilder
from promptward.features.repository.observations import find_observation, parse_report, read_log, store_observation
from promptward.features.repository.paths import POLICY_FILE
from promptward.features.repository.policy import RepositoryPolicy, matches_any_glob
from promptward.features.repository.records import (
    LessonDraft,
    RepositoryLesson,
    RepositoryRunResult,
    RepositorySetup,
    TaskReport,
)
from promptward.features.repository.report import RepositoryReport, build_report
from promptward.features.repository.results import (
    ObservationRecordResult,
    RepositoryIndexResult,
    RepositoryProposalDetails,
)
from promptward.features.repository.runner import RepositoryRunner
from promptward.features.repository.scaffold import compute_module_hashes
from promptward.features.repository.state import RepositoryState
from promptward.governance.proposals import lifecycle
from promptward.governance.records import REPOSITORY_SUBJECT, Event
from promptward.services.context import WorkspaceContext
from promptward.services.proposals import approvals
from promptward.services.proposals.activation import activate_proposal
from promptward.services.proposals.evaluation import load_review
from promptward.services.validation import validate_text


def record_setup(context: WorkspaceContext, git: GitRepository) -> None:
    """Journal the project id and the initial module hashes, unless an earlier `init` did."""
    with context.write_transaction() as writer:
        setup = RepositorySetup(
            project_id=_read_working_policy(git).project_id, modules=compute_module_hashes(git.root)
        )
        if not writer.count_entries(Event.REPOSITORY_SET_UP):
            writer.append_entry(Event.REPOSITORY_SET_UP, REPOSITORY_SUBJECT, setup, actor=context.person)


def record_observation(
    context: WorkspaceContext,
    git: GitRepository,
    fields: Mapping[str, Any],
    log_files: Sequence[Path],
    idempotency_key: str | None,
) -> ObservationRecordResult:
    report = parse_report(fields, git.root)
    logs = [read_log(path, git.root) for path in log_files]
    policy = _read_working_policy(git)
    commit = GitRepository(git.current_worktree).get_head()
    if report.check and report.check not in policy.checks:
        context.add_warning(f"{POLICY_FILE} has no check {report.check!r}. Add it, or `repo run` skips this failure.")
    # Use the store directly, so that recording also works in a clone that has no journal.
    with context.store.write_transaction() as writer:
        observation_id, is_new = store_observation(writer, report, logs, policy.project_id, commit, idempotency_key)
    ignored_fields = tuple(sorted(fields.keys() - TaskReport.model_fields.keys()))
    return ObservationRecordResult(observation_id=observation_id, new=is_new, left_out=ignored_fields)


def list_lessons(context: WorkspaceContext, git: GitRepository, path: str | None) -> list[RepositoryLesson]:
    with context.read_transaction() as reader:
        repository_state = RepositoryState(reader, git)
        if not path:
            return list(repository_state.lessons.values())
        path = os.path.relpath(git.root / path, git.root)
        return [lesson for lesson in repository_state.active_lessons if matches_any_glob(path, lesson.scope_paths)]


def propose_lesson(
    context: WorkspaceContext,
    git: GitRepository,
    lesson: Mapping[str, Any],
    observation_prefixes: Sequence[str],
    checks: Sequence[str],
    *,
    is_instruction: bool,
) -> RepositoryProposalDetails:
    draft = LessonDraft.parse(lesson, "The lesson")
    with context.write_transaction() as writer:
        if is_instruction or not observation_prefixes:
            report = parse_report({"summary": draft.actionable_rule, "layer": "intent", "correction": True}, git.root)
            project_id = _read_working_policy(git).project_id
            observation_id, _ = store_observation(writer, report, (), project_id, git.get_head(), None)
            observation_prefixes = [*observation_prefixes, str(observation_id)]
        repository_state = RepositoryState(writer, git)
        builder = ManifestBuilder(repository_state, context.person)
        observation_ids = [
            find_observation(repository_state.observations, prefix).id for prefix in observation_prefixes
        ]
        manifest = builder.build_lesson_manifest(builder.build_lesson(draft, observation_ids), checks)
        proposal_id = repository_state.find_duplicate_lesson(manifest) or open_proposal(
            writer, manifest, context.person
        )
    return get_proposal_details(context, git, proposal_id)


def run_candidate(
    context: WorkspaceContext,
    git: GitRepository,
    *,
    patch: Path | None,
    live: bool,
    check: str | None,
    lesson: Mapping[str, Any] | None,
    idempotency_key: str | None,
) -> RepositoryRunResult | None:
    if live == bool(patch):
        raise InvalidArgumentError("Pass exactly one of --patch and --mode live.")
    draft = LessonDraft.parse(lesson, "The lesson") if lesson else None
    with _repository_lock(context, git):
        return RepositoryRunner(context, git).run(
            lambda policy: ReplayAdapter(patch) if patch else create_live_adapter(policy.live),
            check,
            draft,
            idempotency_key,
        )


def evaluate_proposal(context: WorkspaceContext, git: GitRepository, proposal_id: str) -> RepositoryProposalDetails:
    with _repository_lock(context, git):
        proposal_id = _reopen_if_outdated(context, git, proposal_id)
        details = get_proposal_details(context, git, proposal_id)
        if not details.review.decision.needs_evaluation:
            return details
        RepositoryRunner(context, git).evaluate_proposal(proposal_id)
    return get_proposal_details(context, git, proposal_id)


def get_proposal_details(context: WorkspaceContext, git: GitRepository, proposal_id: str) -> RepositoryProposalDetails:
    with context.read_transaction() as reader:
        repository_state = RepositoryState(reader, git)
        candidate = repository_state.get_candidate(proposal_id)
        results = repository_state.get_proposal(proposal_id).results
    review = load_review(context, proposal_id)
    return RepositoryProposalDetails(review=review, candidate=candidate, result=results[-1] if results else None)


def accept_proposal(
    context: WorkspaceContext,
    git: GitRepository,
    proposal_id: str,
    digest: str | None,
    key: str | os.PathLike[str] | None,
) -> RepositoryProposalDetails:
    with _repository_lock(context, git):
        if digest or not get_proposal_details(context, git, proposal_id).review.decision.can_activate:
            approvals.approve_proposal(context, proposal_id, approvals.build_consent(digest or ""), key)
        if load_review(context, proposal_id).decision.can_activate:
            activate_proposal(context, proposal_id)
    return get_proposal_details(context, git, proposal_id)


def reject_proposal(
    context: WorkspaceContext, git: GitRepository, proposal_id: str, reason: str
) -> RepositoryProposalDetails:
    candidate = get_proposal_details(context, git, proposal_id).candidate
    approvals.reject_proposal(context, candidate.proposal_id, reason)
    return get_proposal_details(context, git, proposal_id)


def propose_rollback(
    context: WorkspaceContext, git: GitRepository, proposal_id: str, reason: str
) -> RepositoryProposalDetails:
    with _repository_lock(context, git), context.write_transaction() as writer:
        builder = ManifestBuilder(RepositoryState(writer, git), context.person)
        manifest = builder.build_reversal_manifest(proposal_id, validate_text(reason, "reason"))
        reversal_id = open_proposal(writer, manifest, context.person)
    return get_proposal_details(context, git, reversal_id)


def regenerate_index(context: WorkspaceContext, git: GitRepository) -> RepositoryIndexResult:
    with _repository_lock(context, git), context.write_transaction() as writer:
        repository_state = RepositoryState(writer, git)
        quarantined = publish_index(writer, repository_state, context.workspace.get_state_path("quarantine"))
        return RepositoryIndexResult(active=len(repository_state.active_lessons), quarantined=tuple(quarantined))


def load_report(context: WorkspaceContext, git: GitRepository) -> RepositoryReport:
    with context.read_transaction() as reader:
        return build_report(RepositoryState(reader, git))


def _reopen_if_outdated(context: WorkspaceContext, git: GitRepository, proposal_id: str) -> str:
    """Replace an outdated, failed or stale proposal with a new one at HEAD. Return the id to evaluate."""
    with context.write_transaction() as writer:
        repository_state = RepositoryState(writer, git)
        record = repository_state.get_proposal(proposal_id)
        lesson = repository_state.lessons.get(proposal_id)
        if not (lesson and lesson.status == "stale"):
            context.load_proposal_state(writer, proposal_id).require_open("evaluate")
            has_failed = bool(record.results) and not record.is_eligible
            if not (find_outdated_reason(repository_state, record.manifest) or has_failed):
                return proposal_id
        manifest = ManifestBuilder(repository_state, context.person).rebuild_manifest(proposal_id)
        new_id = repository_state.find_duplicate_lesson(manifest) if record.closed_by else None
        new_id = new_id or open_proposal(writer, manifest, context.person)
        if not record.closed_by:
            proposal_state = context.load_proposal_state(writer, proposal_id)
            lifecycle.reject_proposal(writer, proposal_state, f"Superseded by {new_id}.", context.person)
    context.add_warning(f"{proposal_id} was reopened at HEAD as {new_id}.")
    return new_id


def _read_working_policy(git: GitRepository) -> RepositoryPolicy:
    return RepositoryPolicy.from_toml((git.root / POLICY_FILE).read_bytes())


@contextmanager
def _repository_lock(context: WorkspaceContext, git: GitRepository) -> Iterator[None]:
    # A linked worktree shares the store, but its HEAD and files are not the ones that would be evaluated and written.
    if git.current_worktree != git.root:
        raise LinkedWorktreeError(
            f"A linked worktree can only record, propose and read. Run this command in {git.root}."
        )
    with context.store.lock("repository", wait=False) as is_acquired:
        if not is_acquired:
            raise RepositoryLockedError("Another command holds this repository's lock. Try again when it has finished.")
        RepositoryRunner(context, git).close_interrupted_runs()
        yield
