"""Derives the status of each proposal and lesson from the journal, HEAD and the date. Generated files are not read."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

from promptward.common.timestamps import get_current_time
from promptward.errors import ProposalNotFoundError
from promptward.features.repository.git import GitRepository, compute_file_hash
from promptward.features.repository.observations import read_observations
from promptward.features.repository.records import (
    CandidateManifest,
    CandidateStatus,
    LessonStatus,
    ProposedLesson,
    RepositoryCandidate,
    RepositoryEvaluationResult,
    RepositoryLesson,
    RepositoryObservation,
    RepositoryRunResult,
    RepositoryRunStart,
    RepositorySetup,
)
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.history.journal_view import SubjectHistory
from promptward.governance.records import REPOSITORY_SUBJECT, Activation, Event, Patch, Proposal
from promptward.prompts.rule_conflicts import extract_stances, have_conflict
from promptward.protocol.digests import compute_digest
from promptward.store import JournalEntry, Reader


class RepositoryProposalRecord(NamedTuple):
    """The journal's records for one proposal."""

    manifest: CandidateManifest
    results: list[RepositoryEvaluationResult]
    closed_by: JournalEntry | None

    @property
    def is_accepted(self) -> bool:
        return bool(self.closed_by and self.closed_by.event == Event.ACTIVATED)

    @property
    def is_eligible(self) -> bool:
        return bool(self.results and not self.results[-1].critical_failures)


class RepositoryState:
    def __init__(self, reader: Reader, git: GitRepository) -> None:
        self.reader = reader
        self.git = git
        self.history = SubjectHistory(reader, REPOSITORY_SUBJECT)
        self.head = git.get_head()
        self.proposals = {
            proposal.proposal_id: self._read_proposal(proposal)
            for proposal in self.history.load_records(Proposal, Event.PROPOSED)
        }
        self._merged: dict[str, bool] = {}

    def get_proposal(self, proposal_id: str) -> RepositoryProposalRecord:
        if proposal_id not in self.proposals:
            raise ProposalNotFoundError(
                f"The repository has no proposal {proposal_id!r}.", next_step="promptward repo report"
            )
        return self.proposals[proposal_id]

    @cached_property
    def observations(self) -> dict[UUID, RepositoryObservation]:
        return read_observations(self.reader)

    @cached_property
    def runs(self) -> list[tuple[RepositoryRunStart, RepositoryRunResult | None]]:
        ends = {end.run_id: end for end in self.history.load_records(RepositoryRunResult, Event.RUN_ENDED)}
        return [
            (start, ends.get(start.id)) for start in self.history.load_records(RepositoryRunStart, Event.RUN_STARTED)
        ]

    def is_merged(self, proposal_id: str) -> bool:
        """Return whether the patch is in HEAD. A reverted patch is not; a merged reversal always remains merged."""
        if proposal_id not in self._merged:
            manifest = (record := self.proposals[proposal_id]).manifest
            merged = False
            if record.is_accepted and manifest.patch and self.head:
                merged = bool(is_present := self.git.contains_patch(manifest.patch))
                if is_present is None or (manifest.reverses and not is_present):
                    merged = self.git.history_contains_patch(
                        manifest.patch, manifest.affected_paths, manifest.base_commit
                    )
            self._merged[proposal_id] = merged
        return self._merged[proposal_id]

    def has_taken_effect(self, proposal_id: str) -> bool:
        record = self.proposals[proposal_id]
        return record.is_accepted and (not record.manifest.patch or self.is_merged(proposal_id))

    def find_reversal(self, proposal_id: str) -> str | None:
        reversal_ids = (key for key, record in self.proposals.items() if record.manifest.reverses == proposal_id)
        return next(filter(self.has_taken_effect, reversal_ids), None)

    def get_candidate(self, proposal_id: str) -> RepositoryCandidate:
        record = self.get_proposal(proposal_id)
        return RepositoryCandidate(
            **dict(record.manifest),
            proposal_id=proposal_id,
            status=self._get_candidate_status(proposal_id),
            merged=self.is_merged(proposal_id),
            result_refs=tuple(result.id for result in record.results),
            external_decision_ref=record.closed_by.hash if record.closed_by else None,
        )

    def find_module_origin(self, path: str, source_hash: str, *, include_reverted: bool = False) -> str | None:
        """Return the id of the proposal that introduced this module version, `init`, or None if unapproved."""
        for proposal_id, record in reversed(self.proposals.items()):
            if (
                record.is_accepted
                and record.manifest.file_hashes.get(path) == source_hash
                and (include_reverted or not self.find_reversal(proposal_id))
            ):
                return proposal_id
        initial_hashes = (
            setup.modules.get(path) for setup in self.history.load_records(RepositorySetup, Event.REPOSITORY_SET_UP)
        )
        return "init" if source_hash in initial_hashes else None

    @cached_property
    def lessons(self) -> dict[str, RepositoryLesson]:
        """The lessons by proposal id. Two otherwise active lessons that conflict are both stale."""
        lessons = {
            key: self._build_lesson(key, record.manifest.lesson)
            for key, record in self.proposals.items()
            if record.manifest.lesson
        }
        active_lessons = [other for other in lessons.values() if other.status == "active"]
        for key, lesson in lessons.items():
            is_open = lesson.status in ("proposed", "validated", "active")
            if conflicting_ids := tuple(
                other.proposal_id for other in active_lessons if is_open and _has_conflict(lesson, other)
            ):
                status_update = {"status": "stale"} if lesson.status == "active" else {}
                reason = f"it contradicts {', '.join(conflicting_ids)}"
                lessons[key] = lesson.replace(conflicts_with=conflicting_ids, because=reason, **status_update)
        return lessons

    @property
    def active_lessons(self) -> list[RepositoryLesson]:
        return [lesson for lesson in self.lessons.values() if lesson.status == "active"]

    @property
    def learning_revision(self) -> str:
        return compute_digest(sorted(lesson.approval_ref or "" for lesson in self.active_lessons))

    def find_duplicate_lesson(self, manifest: CandidateManifest) -> str | None:
        """Return the proposal with the same rule and scope, if it is active, or open with the same checks."""

        def get_comparison_key(lesson: ProposedLesson) -> object:
            return lesson.actionable_rule.casefold().split(), set(lesson.scope_paths)

        lesson = manifest.lesson
        assert lesson
        for key, other in self.lessons.items():
            record = self.proposals[key]
            is_open = not record.closed_by and record.manifest.contract == manifest.contract
            is_open_duplicate = is_open and other.supersedes == lesson.supersedes
            if get_comparison_key(other) == get_comparison_key(lesson) and (
                is_open_duplicate or (other.status == "active" and not lesson.supersedes)
            ):
                return key
        return None

    def _find_changed_dependencies(self, lesson: ProposedLesson) -> Iterator[str]:
        for path, expected_hash in lesson.invalidation_conditions.items():
            if compute_file_hash(self.git.read_file(self.head or "HEAD", path)) != expected_hash:
                yield path

    def _read_proposal(self, proposal: Proposal) -> RepositoryProposalRecord:
        manifest = self.reader.get_record(CandidateManifest, self.reader.get_record(Patch, proposal.candidate).manifest)
        evaluations = self.history.load_records(PromptEvaluationRecord, Event.EVALUATED, proposal.proposal_id)
        results = [
            self.reader.get_record(RepositoryEvaluationResult, evaluation.result)
            for evaluation in evaluations
            if evaluation.result
        ]
        return RepositoryProposalRecord(manifest, results, self.history.find_closing_entry(proposal.proposal_id))

    def _get_candidate_status(self, proposal_id: str) -> CandidateStatus:
        record = self.proposals[proposal_id]
        if record.closed_by:
            if not record.is_accepted:
                return "rejected"
            return "reverted" if self.find_reversal(proposal_id) else "accepted"
        if record.is_eligible or not record.manifest.needs_checks:
            return "awaiting_review"
        return "evaluated" if record.results else "proposed"

    def _build_lesson(self, proposal_id: str, proposed: ProposedLesson) -> RepositoryLesson:
        record = self.proposals[proposal_id]
        closed = self.proposals[proposal_id].closed_by
        activation = self.reader.get_record(Activation, closed.record) if closed and record.is_accepted else None
        updated = datetime.fromisoformat(closed.at) if closed else proposed.created_at
        expires = updated + timedelta(days=proposed.review_days) if activation else None
        status, reason = self._get_lesson_status(proposal_id, proposed, expires)
        return RepositoryLesson(
            **dict(proposed),
            proposal_id=proposal_id,
            status=status,
            because=reason,
            validation_refs=tuple(result.id for result in record.results if not result.critical_failures),
            approved_by=tuple(approval.approver for approval in activation.approvals) if activation else (),
            approval_ref=activation.binding.content_hash if activation else None,
            updated_at=updated,
            expires_at=expires,
            last_used_at=self._last_used_times.get(proposal_id),
        )

    def _get_lesson_status(
        self, proposal_id: str, lesson: ProposedLesson, expires: datetime | None
    ) -> tuple[LessonStatus, str | None]:
        record = self.proposals[proposal_id]
        if not expires:
            return ("rejected" if record.closed_by else "validated" if record.is_eligible else "proposed"), None
        if reversal := self.find_reversal(proposal_id):
            return "retired", f"{reversal} rolled it back"
        if not self.has_taken_effect(proposal_id):
            return "validated", "its patch is not in HEAD"
        for other_id, other in self.proposals.items():
            replaces = other.manifest.lesson and other.manifest.lesson.supersedes == proposal_id
            if replaces and self.has_taken_effect(other_id) and not self.find_reversal(other_id):
                return "superseded", f"{other_id} superseded it"
        reasons = ["it is due for review"] if expires <= get_current_time() else []
        reasons += [f"{path} has changed" for path in self._find_changed_dependencies(lesson)]
        if any(observation_id not in self.observations for observation_id in lesson.observation_ids):
            reasons.append("its evidence is missing")
        return ("stale", " and ".join(reasons)) if reasons else ("active", None)

    @cached_property
    def _last_used_times(self) -> dict[str, datetime]:
        return {
            proposal_id: observation.created_at
            for observation in self.observations.values()
            for proposal_id in observation.lessons_used
        }


def _has_conflict(lesson: RepositoryLesson, other: RepositoryLesson) -> bool:
    if other.proposal_id in (lesson.proposal_id, lesson.supersedes):
        return False
    prefixes, other_prefixes = ([re.split(r"[*?\[]", path)[0] for path in item.scope_paths] for item in (lesson, other))
    may_overlap = any(
        prefix.startswith(other_prefix) or other_prefix.startswith(prefix)
        for prefix in prefixes
        for other_prefix in other_prefixes
    )
    return may_overlap and have_conflict(
        extract_stances(lesson.actionable_rule, lesson.sets), extract_stances(other.actionable_rule, other.sets)
    )
