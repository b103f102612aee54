"""`Repository`: the Python API for repository learning."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from promptward.common.progress import ProgressCallback, ignore_progress
from promptward.errors import RepositoryNotInitializedError
from promptward.features.repository import operations
from promptward.features.repository.discovery import inspect_repository
from promptward.features.repository.doctor import RepositoryDoctorResult, run_health_checks
from promptward.features.repository.feature import REPOSITORY
from promptward.features.repository.git import GitRepository
from promptward.features.repository.paths import LEARNING_DIRECTORY, POLICY_FILE
from promptward.features.repository.records import RepositoryLesson, RepositoryProblem, RepositoryRunResult
from promptward.features.repository.report import RepositoryReport
from promptward.features.repository.results import (
    ObservationRecordResult,
    RepositoryIndexResult,
    RepositoryInitResult,
    RepositoryProposalDetails,
)
from promptward.features.repository.runner import RepositoryRunner
from promptward.features.repository.scaffold import create_scaffold
from promptward.protocol.releases import PRODUCTION
from promptward.services.context import Principal, WorkspaceContext
from promptward.workspace import Workspace


class Repository:
    """Reviewed lessons and patches for the coding agents of a git repository.

    Use it as a context manager, which closes it and emits its warnings as `RuntimeWarning`.

    Args:
        directory: Any directory in the repository. Defaults to the current directory.
        person: The name recorded in the journal. Defaults to the git user.
        progress: A callback that receives the activity, the completed fraction and a note.

    Attributes:
        root: The repository's root directory.

    Raises:
        RepositoryNotInitializedError: `directory` is not in a git repository, or `init` has not been run there.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".",
        *,
        person: str | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._git = GitRepository.from_path(Path(directory))
        self.root = self._git.root
        if not (self.root / POLICY_FILE).exists():
            raise RepositoryNotInitializedError(f"{self.root} has no {POLICY_FILE}.", next_step="promptward repo init")
        workspace = Workspace(self.root / LEARNING_DIRECTORY)
        principal = Principal(name=person, can_read_restricted=True)
        self._context = WorkspaceContext(workspace, PRODUCTION, principal, [REPOSITORY], progress)

    @classmethod
    def init(cls, directory: str | os.PathLike[str] = ".") -> RepositoryInitResult:
        """Create `.learning/`, and add an instruction block to `CLAUDE.md` and `AGENTS.md`.

        Calling it again adds only what is missing. Commit the files before you propose or run anything.

        Args:
            directory: Any directory in the repository. Defaults to the current directory.

        Returns:
            What was detected in the repository, and the paths that were written.

        Raises:
            RepositoryNotInitializedError: `directory` is not in a git repository.
            AlreadyExistsError: `.learning/` exists and is not a Promptward workspace.
            InvalidFileError: An instruction file is not UTF-8 text, or links outside the repository.
        """
        git = GitRepository.from_path(Path(directory))
        profile = inspect_repository(git)
        added = create_scaffold(git.root, profile)
        with cls(directory) as repository:
            operations.record_setup(repository._context, git)
        return RepositoryInitResult(**dict(profile), added=tuple(added))

    def doctor(self) -> RepositoryDoctorResult:
        """Check the instruction files, the index, the modules, the check commands and the live agent.

        Returns:
            Each check's result, and the isolation level and approval mode. A failed check does not raise.
        """
        return run_health_checks(self._context, self._git)

    def record(
        self,
        report: Mapping[str, Any],
        *,
        evidence: Sequence[str | os.PathLike[str]] = (),
        idempotency_key: str | None = None,
    ) -> ObservationRecordResult:
        """Sanitize and store an observation about a task. This does not wait for a run in progress.

        Args:
            report: `summary`, and optionally `outcome`, `layer`, `task_id`, `agent`, `check`, `correction`, `paths`,
                `lessons_used` and `resource_usage`. Other keys are ignored.
            evidence: Log files. The last 8,000 characters of each are stored, after sanitizing.
            idempotency_key: Reports with the same key are stored once. By default, equal reports are stored once per
                task or, without `task_id`, per commit.

        Returns:
            The observation's id, and whether it is new.

        Raises:
            InvalidArgumentError: `report` has an invalid field, or a blank summary.
            InvalidFileError: `repository.toml` is not valid TOML.
        """
        log_files = [Path(path) for path in evidence]
        return operations.record_observation(self._context, self._git, report, log_files, idempotency_key)

    def lessons(self, path: str | None = None) -> list[RepositoryLesson]:
        """List the lessons.

        Args:
            path: A file, relative to the repository root. If given, only the active lessons for it are listed.

        Returns:
            The lessons with their current status, oldest first.
        """
        return operations.list_lessons(self._context, self._git, path)

    def diagnose(self) -> list[RepositoryProblem]:
        """Group the unresolved observations into problems, with the repository's diagnosis module.

        Returns:
            The problems, each with a hypothesis.

        Raises:
            RepositoryNotInitializedError: `repository.toml` has not been committed.
            UnapprovedModuleError: A committed module is not an accepted version.
            UserCodeError: The diagnosis module failed, or returned an invalid result.
        """
        return RepositoryRunner(self._context, self._git).diagnose_problems()

    def propose(
        self,
        lesson: Mapping[str, Any],
        observations: Sequence[str] = (),
        checks: Sequence[str] = (),
        *,
        instruction: bool = False,
    ) -> RepositoryProposalDetails:
        """Propose a lesson.

        Args:
            lesson: `actionable_rule` (at most 600 characters), and optionally `scope_paths`,
                `applicability_conditions`, `counterexamples`, `depends_on`, `sets`, `supersedes` and `review_days`
                (default 30).
            observations: The ids, or unique id prefixes, of the supporting observations.
            checks: The names of the checks that validate the lesson. A lesson needs one, unless it cites a correction.
            instruction: Whether the rule is a person's instruction, which is then recorded as a correction. This is
                implied if there are no `observations`.

        Returns:
            The new proposal, or the existing one if the same lesson is already open or active.

        Raises:
            InvalidArgumentError: `lesson` has an invalid field.
            SecretDetectedError: The lesson contains a credential.
            ObservationNotFoundError: An id prefix matches no observation, or more than one.
            CheckNotFoundError: The committed `repository.toml` has no such check.
        """
        return operations.propose_lesson(
            self._context, self._git, lesson, observations, checks, is_instruction=instruction
        )

    def run(
        self,
        *,
        patch: str | os.PathLike[str] | None = None,
        live: bool = False,
        check: str | None = None,
        lesson: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> RepositoryRunResult | None:
        """Select one problem, evaluate one patch for it in a temporary worktree, and open a proposal.

        Args:
            patch: A `git diff` file to replay, or a directory of `CHECK.patch` files.
            live: If True, the agent named in `repository.toml` writes the patch.
            check: Consider only the problems that this check reproduces.
            lesson: A lesson that is activated and rolled back with the patch, with the keys of `propose`.
            idempotency_key: If an earlier run had this key, its result is returned and nothing runs.

        Returns:
            The run's result, or None if no unresolved failure names a check. A failed run is reported in `status`.

        Raises:
            InvalidArgumentError: Not exactly one of `patch` and `live` is given.
            CheckNotFoundError: The committed `repository.toml` has no such check.
            AgentUnavailableError: The patch file is missing, or the agent cannot be used.
            IsolationRequiredError: Bubblewrap is unavailable, and `accept_no_isolation` is not set.
            UncommittedChangesError: Uncommitted files would affect the evaluation.
            UnapprovedModuleError: A committed module is not an accepted version.
            RepositoryLockedError: Another command holds the repository's lock.
            LinkedWorktreeError: The repository was opened from a linked worktree.
        """
        return operations.run_candidate(
            self._context,
            self._git,
            patch=Path(patch) if patch else None,
            live=live,
            check=check,
            lesson=lesson,
            idempotency_key=idempotency_key,
        )

    def evaluate(self, proposal_id: str) -> RepositoryProposalDetails:
        """Run a proposal's checks. An outdated or failed proposal, or a stale lesson, is reopened under a new id.

        Args:
            proposal_id: The proposal's id, such as `p-7`.

        Returns:
            The evaluated proposal. Its id is `candidate.proposal_id`.

        Raises:
            ProposalNotFoundError: The repository has no such proposal.
            ProposalClosedError: The proposal was already accepted or rejected, and is not a stale lesson.
            PatchConflictError: The patch no longer applies, or now violates the policy.
            CheckTimeoutError: The checks exceeded `max_seconds`.
            RepositoryLockedError: Another command holds the repository's lock.
            LinkedWorktreeError: The repository was opened from a linked worktree.
        """
        return operations.evaluate_proposal(self._context, self._git, proposal_id)

    def review(self, proposal_id: str) -> RepositoryProposalDetails:
        """Get a proposal's diff, check results and digest.

        Args:
            proposal_id: The proposal's id, such as `p-7`.

        Returns:
            The proposal. Pass its `review.digest` to `accept`.

        Raises:
            ProposalNotFoundError: The repository has no such proposal.
        """
        return operations.get_proposal_details(self._context, self._git, proposal_id)

    def accept(
        self, proposal_id: str, digest: str | None = None, *, key: str | os.PathLike[str] | None = None
    ) -> RepositoryProposalDetails:
        """Approve a proposal, and activate it once it has enough approvals.

        Activation adds a lesson to the index, or commits a patch to a new branch for you to merge.

        Args:
            proposal_id: The proposal's id, such as `p-7`.
            digest: The digest of the review that you read. Optional only if the proposal has enough approvals.
            key: The path of your SSH key, in signed mode.

        Returns:
            The proposal. `review.activated` tells whether it was activated.

        Raises:
            ProposalNotFoundError: The repository has no such proposal.
            DigestMismatchError: `digest` is not the current review's digest.
            GateRefusedError: The proposal is outdated, or has not passed its checks.
            SignatureRequiredError: The workspace is in signed mode, and `key` is missing.
            PatchConflictError: The branch already exists with different content.
            RepositoryLockedError: Another command holds the repository's lock.
            LinkedWorktreeError: The repository was opened from a linked worktree.
        """
        return operations.accept_proposal(self._context, self._git, proposal_id, digest, key)

    def reject(self, proposal_id: str, reason: str) -> RepositoryProposalDetails:
        """Reject a proposal permanently.

        Args:
            proposal_id: The proposal's id, such as `p-7`.
            reason: The reason, which is recorded in the journal.

        Returns:
            The rejected proposal.

        Raises:
            ProposalNotFoundError: The repository has no such proposal.
            ProposalClosedError: The proposal was already accepted or rejected.
        """
        return operations.reject_proposal(self._context, self._git, proposal_id, reason)

    def rollback(self, proposal_id: str, reason: str) -> RepositoryProposalDetails:
        """Propose the reversal of an accepted lesson or patch. It must then be accepted, and merged if it has a patch.

        Args:
            proposal_id: The id of the accepted proposal.
            reason: The reason, which is recorded in the journal.

        Returns:
            The new proposal for the reversal.

        Raises:
            ProposalNotFoundError: The repository has no such proposal.
            RollbackRefusedError: The proposal is not accepted, is already reversed, or is itself a reversal.
            PatchConflictError: Later commits changed the patch's lines.
            RepositoryLockedError: Another command holds the repository's lock.
            LinkedWorktreeError: The repository was opened from a linked worktree.
        """
        return operations.propose_rollback(self._context, self._git, proposal_id, reason)

    def index(self) -> RepositoryIndexResult:
        """Regenerate `.learning/index.md` and the lesson files, and quarantine unapproved lesson files.

        Returns:
            The number of active lessons, and the names of the quarantined files.

        Raises:
            RepositoryLockedError: Another command holds the repository's lock.
            LinkedWorktreeError: The repository was opened from a linked worktree.
        """
        return operations.regenerate_index(self._context, self._git)

    def report(self) -> RepositoryReport:
        """Summarize the observations, lessons, runs and proposals.

        Returns:
            The report.
        """
        return operations.load_report(self._context, self._git)

    def close(self) -> list[str]:
        """Close the store.

        Returns:
            The warnings collected since the repository was opened.
        """
        return self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._context.close_with_warnings()
