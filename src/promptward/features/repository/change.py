"""Connects repository lessons, patches and reversals to the proposal lifecycle."""

import os
from collections.abc import Iterator

from promptward.common.timestamps import get_current_time
from promptward.errors import GitError
from promptward.features.repository import index
from promptward.features.repository.git import GitRepository
from promptward.features.repository.paths import CANDIDATE_VARIABLE, LEARNING_DIRECTORY, POLICY_FILE, get_branch_name
from promptward.features.repository.records import CandidateManifest, ProposedLesson
from promptward.features.repository.state import RepositoryState
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import REPOSITORY_CHECK, Policy
from promptward.governance.proposals.change import ChangeFacts
from promptward.governance.records import REPOSITORY_SUBJECT, Conditions, Event, Patch, Proposal
from promptward.protocol.digests import compute_digest
from promptward.protocol.releases import PRODUCTION
from promptward.store import JournalEntry, Reader, Writer
from promptward.workspace import Workspace

_TITLES = {
    "lesson": "A lesson",
    "development_aid": "A patch to development aids",
    "improvement_module": "A patch to the loop's own modules",
}


class RepositoryChange:
    """The change kind of a repository proposal."""

    version = None

    def __init__(self, reader: Reader, workspace: Workspace, opening: JournalEntry) -> None:
        self.proposal = reader.get_record(Proposal, opening.record)
        self._repository_state = RepositoryState(reader, GitRepository(workspace.root.parent))
        self.history = self._repository_state.history
        self._manifest = self._repository_state.get_proposal(self.proposal.proposal_id).manifest
        self._reader = reader
        self._workspace = workspace

    def load_content(self, content_hash: str) -> Patch:
        return self._reader.get_record(Patch, content_hash)

    def collect_facts(self, policy: Policy) -> ChangeFacts:
        """Return the gate's inputs. A reversal or an instruction requires approval but no checks."""
        policy_hash = compute_digest(
            [
                policy.get_rules(REPOSITORY_SUBJECT, PRODUCTION).approvers,
                [reviewer.to_json_dict() for reviewer in policy.reviewers],
            ]
        )
        return ChangeFacts(
            Conditions(candidate=self.proposal.candidate, policy=policy_hash),
            required_checks=(REPOSITORY_CHECK,) if self._manifest.needs_checks else (),
            by_machine=bool(self._manifest.patch and not self._manifest.reverses),
            blockers=list(self._find_blockers()),
        )

    def apply(self, writer: Writer) -> None:
        manifest = self._manifest
        git = self._repository_state.git
        proposal = self.proposal
        if manifest.patch:
            message = (
                f"{self.load_content(proposal.candidate).title} ({proposal.proposal_id})\n\n{proposal.rationale}\n"
            )
            git.create_branch(
                get_branch_name(proposal.proposal_id), manifest.base_commit, manifest.patch, message, proposal.author
            )
        index.publish_index(writer, RepositoryState(writer, git), self._workspace.get_state_path("quarantine"))

    def _find_blockers(self) -> Iterator[str]:
        proposal_id = self.proposal.proposal_id
        manifest = self._manifest
        if self._repository_state.get_proposal(proposal_id).closed_by:
            return
        if os.environ.get(CANDIDATE_VARIABLE):
            yield "this process runs in a candidate's sandbox; only a person outside it may decide"
        if reason := find_outdated_reason(self._repository_state, manifest):
            yield f"{reason}; `promptward repo evaluate {proposal_id}` reopens it at HEAD"
        if (
            manifest.reverses
            and not manifest.patch
            and (reversal_id := self._repository_state.find_reversal(manifest.reverses))
        ):
            yield f"{reversal_id} has already rolled {manifest.reverses} back"
        if lesson := self._repository_state.lessons.get(proposal_id):
            yield from (
                f"it contradicts {conflicting_id}; reject it, or propose it with --supersedes {conflicting_id}"
                for conflicting_id in lesson.conflicts_with
            )


def find_outdated_reason(repository_state: RepositoryState, manifest: CandidateManifest) -> str | None:
    """Return why the proposal must be evaluated again, or None.

    A patch depends on HEAD and the active lessons. A lesson depends on the policy and the files outside `.learning/`.
    """
    if manifest.patch and manifest.base_commit != repository_state.head:
        return "HEAD has moved since it was proposed"
    if manifest.reverses:
        return (
            f"{manifest.reverses} has been merged since"
            if not manifest.patch and repository_state.is_merged(manifest.reverses)
            else None
        )
    if manifest.is_instruction:
        return None
    if manifest.patch:
        is_current = manifest.baseline_learning_revision == repository_state.learning_revision
        return None if is_current else "the active lessons have changed since it was proposed"
    try:
        changed = repository_state.git.list_changed_files(since=manifest.base_commit)
    except GitError:
        return "its base commit no longer exists"
    relevant_paths = (path for path in changed if path == POLICY_FILE or not path.startswith(f"{LEARNING_DIRECTORY}/"))
    return next((f"{path} has changed since it was written" for path in relevant_paths), None)


def open_proposal(writer: Writer, manifest: CandidateManifest, author: str) -> str:
    reversal = f"The reversal of {manifest.reverses}{'' if manifest.patch else ', which changes no code'}"
    title = reversal if manifest.reverses else _TITLES[manifest.permitted_change_class]
    title = "A person's instruction, which no check validates" if manifest.is_instruction else title
    lessons = [*_format_lesson_diff(manifest.lesson, "+"), *_format_lesson_diff(manifest.retires, "-")]
    patch = Patch(
        title=title,
        diff="\n".join(filter(None, [manifest.patch.removesuffix("\n"), *lessons])),
        manifest=writer.put_record(manifest),
    )
    proposal = Proposal(
        proposal_id=JournalView(writer).get_next_proposal_id(),
        author=author,
        rationale=manifest.hypothesis,
        candidate=writer.put_record(patch),
        created_at=get_current_time(),
    )
    writer.append_entry(Event.PROPOSED, REPOSITORY_SUBJECT, proposal, actor=author, proposal_id=proposal.proposal_id)
    return proposal.proposal_id


def _format_lesson_diff(lesson: ProposedLesson | None, prefix: str) -> Iterator[str]:
    if lesson:
        replaced = f", in place of {lesson.supersedes}" if lesson.supersedes else ""
        yield f"@@ a lesson for {', '.join(lesson.scope_paths)}, for {lesson.review_days:g} days{replaced} @@"
        yield prefix + index.format_rule(lesson)
