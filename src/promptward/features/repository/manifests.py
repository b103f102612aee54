"""Builds the manifest of a lesson, a patch or a reversal, based on HEAD."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID, uuid4

from promptward.common.timestamps import get_current_time
from promptward.errors import (
    GitError,
    InvalidArgumentError,
    PatchConflictError,
    RollbackRefusedError,
    SecretDetectedError,
)
from promptward.features.repository.git import compute_file_hash
from promptward.features.repository.paths import MODULE_PATHS
from promptward.features.repository.policy import RepositoryPolicy
from promptward.features.repository.records import (
    CandidateManifest,
    EvaluationContract,
    LessonDraft,
    ProposedLesson,
    RepositoryObservation,
    RepositoryRunStart,
)
from promptward.features.repository.sandbox import get_environment_fingerprint
from promptward.features.repository.state import RepositoryState
from promptward.features.repository.worktree import WorktreeChanges, temporary_worktree
from promptward.protocol.digests import compute_text_digest
from promptward.redaction import find_secrets


class ManifestBuilder:
    def __init__(self, repository_state: RepositoryState, proposer: str) -> None:
        self._repository_state = repository_state
        self._git = repository_state.git
        self._proposer = proposer
        self.commit = self._git.require_head()
        self.policy = RepositoryPolicy.from_commit(self._git, self.commit)
        self.learning_revision = repository_state.learning_revision

    def build_lesson(
        self, draft: LessonDraft, observation_ids: Sequence[UUID], hypothesis: str | None = None
    ) -> ProposedLesson:
        if secrets := find_secrets(draft.to_canonical_json()):
            raise SecretDetectedError(f"The lesson contains a secret ({secrets[0][1]}). Remove it.")
        if not draft.actionable_rule.strip():
            raise InvalidArgumentError("The rule is blank.")
        superseded = self._repository_state.lessons.get(draft.supersedes or "")
        if draft.supersedes and not (superseded and superseded.status in ("active", "stale")):
            raise InvalidArgumentError(
                f"{draft.supersedes} is not an active or stale lesson.", next_step="promptward repo lessons"
            )
        hashes = {path: compute_file_hash(self._git.read_file(self.commit, path)) for path in draft.depends_on}
        if missing := [path for path, content_hash in hashes.items() if not content_hash]:
            raise InvalidArgumentError(f"{missing[0]} is not a committed file, relative to the repository root.")
        evidence = [
            self._repository_state.observations[observation_id]
            for observation_id in observation_ids
            if observation_id in self._repository_state.observations
        ]
        if not evidence:
            raise InvalidArgumentError(
                "A lesson requires at least one observation.", next_step="promptward repo diagnose"
            )
        layers = Counter(observation.layer for observation in evidence)
        return ProposedLesson(
            **dict(draft),
            id=uuid4(),
            revision=superseded.revision + 1 if superseded else 1,
            created_at=get_current_time(),
            project_id=self.policy.project_id,
            layer=evidence[0].layer if len(layers) == 1 else "unknown",
            observation_ids=tuple(dict.fromkeys(observation.id for observation in evidence)),
            hypothesis=hypothesis or _describe_evidence(evidence[-1]),
            valid_from_commit=self.commit,
            invalidation_conditions=hashes,
        )

    def build_lesson_manifest(self, lesson: ProposedLesson, checks: Iterable[str]) -> CandidateManifest:
        contract = self.policy.build_contract(check_names=checks)
        evidence = [self._repository_state.observations[observation_id] for observation_id in lesson.observation_ids]
        unrelated_checks = contract.checks.keys() - {observation.check for observation in evidence}
        return self._build_manifest(
            contract,
            permitted_change_class="lesson",
            is_instruction=(not contract.checks and any(observation.correction for observation in evidence)) or None,
            regression_risks=tuple(
                f"No cited observation names the check {name}, so it may be unrelated to the rule."
                for name in sorted(unrelated_checks)
            ),
            hypothesis=lesson.hypothesis,
            observation_ids=lesson.observation_ids,
            lesson=lesson,
            expected_benefit="Agents read the rule before later tasks.",
        )

    def build_patch_manifest(
        self, run: RepositoryRunStart, changes: WorktreeChanges, lesson: ProposedLesson | None
    ) -> CandidateManifest:
        changes_module = any(path in MODULE_PATHS for path in changes.after)
        return self._build_manifest(
            run.contract,
            changes,
            proposer=run.agent,
            permitted_change_class="improvement_module" if changes_module else "development_aid",
            hypothesis=run.problem.hypothesis,
            observation_ids=run.problem.observation_ids,
            lesson=lesson,
            implementation_version=run.modules,
            expected_benefit=f"The check {run.contract.target} passes.",
            regression_risks=tuple(f"Whatever relies on {path} and has no check." for path in changes.after),
        )

    def build_reversal_manifest(self, proposal_id: str, reason: str) -> CandidateManifest:
        """Build the reversal of an accepted proposal. It has a patch only if the original patch was merged."""
        repository_state = self._repository_state
        record = self._repository_state.get_proposal(proposal_id)
        if record.manifest.reverses:
            raise RollbackRefusedError(f"{proposal_id} is itself a reversal. To restore the change, propose it again.")
        if not record.is_accepted or (
            repository_state.find_reversal(proposal_id) and not repository_state.is_merged(proposal_id)
        ):
            status = repository_state.get_candidate(proposal_id).status.replace("_", " ")
            raise RollbackRefusedError(f"Cannot roll back {proposal_id}: it is {status}.")
        return self._build_manifest(
            EvaluationContract(checks={}),
            self._apply_patch(proposal_id, reverse=True) if repository_state.is_merged(proposal_id) else None,
            permitted_change_class="reversal",
            hypothesis=reason,
            observation_ids=record.manifest.observation_ids,
            reverses=proposal_id,
            retires=record.manifest.lesson,
            expected_benefit=f"Things are as they were before {proposal_id}.",
        )

    def rebuild_manifest(self, proposal_id: str) -> CandidateManifest:
        """Rebuild a proposal's manifest at HEAD. An accepted lesson becomes a new revision that supersedes it."""
        record = self._repository_state.get_proposal(proposal_id)
        previous = record.manifest
        lesson = record.manifest.lesson
        if previous.reverses:
            return self.build_reversal_manifest(previous.reverses, previous.hypothesis)
        if lesson:
            draft = LessonDraft(**lesson.model_dump(include=set(LessonDraft.model_fields)))
            draft = draft.replace(supersedes=proposal_id) if record.is_accepted else draft
            lesson = self.build_lesson(draft, lesson.observation_ids, lesson.hypothesis)
            if record.is_accepted or not previous.patch:
                return self.build_lesson_manifest(
                    lesson, [previous.contract.target] if previous.contract.target else previous.contract.checks
                )
        changes = self._apply_patch(proposal_id)
        if violations := list(self.policy.find_violations(changes)):
            raise PatchConflictError(f"{proposal_id} is no longer allowed: {'; '.join(violations)}.")
        copied_names = ("proposer", "permitted_change_class", "hypothesis", "observation_ids", "implementation_version")
        copied_fields = previous.model_dump(include={*copied_names, "expected_benefit", "regression_risks"})
        return self._build_manifest(
            self.policy.build_contract(target=previous.contract.target), changes, lesson=lesson, **copied_fields
        )

    def _apply_patch(self, proposal_id: str, *, reverse: bool = False) -> WorktreeChanges:
        with temporary_worktree(self._git, self.commit) as worktree:
            try:
                worktree.apply_patch(
                    self._repository_state.get_proposal(proposal_id).manifest.patch.encode(), reverse=reverse
                )
            except GitError as error:
                advice = "Revert it manually and commit; a rollback then retires it." if reverse else "Run a new patch."
                raise PatchConflictError(
                    f"Later commits have changed the lines of {proposal_id}. {error}. {advice}"
                ) from None
            return worktree.collect_changes()

    def _build_manifest(
        self, contract: EvaluationContract, changes: WorktreeChanges | None = None, **fields: Any
    ) -> CandidateManifest:
        if changes:
            patch = changes.patch.decode()
            hashes = changes.hashes
            fields |= {
                "patch": patch,
                "patch_hash": compute_text_digest(patch),
                "affected_paths": tuple(hashes),
                "file_hashes": hashes,
            }
            if (lesson := fields.get("lesson")) is not None:  # Dependencies are hashed as they are after the patch.
                dependency_hashes = {
                    path: hashes.get(path, previous_hash)
                    for path, previous_hash in lesson.invalidation_conditions.items()
                }
                fields["lesson"] = lesson.replace(invalidation_conditions=dependency_hashes)
        fields.setdefault("proposer", self._proposer)
        return CandidateManifest(
            id=uuid4(),
            base_commit=self.commit,
            baseline_learning_revision=self.learning_revision,
            contract=contract,
            evaluation_contract_hash=contract.content_hash,
            environment_fingerprint=get_environment_fingerprint(),
            resource_budget=self.policy.limits,
            **fields,
        )


def _describe_evidence(observation: RepositoryObservation) -> str:
    prefix = (
        "It records a person's correction" if observation.correction else "It would have prevented or repeated this"
    )
    return f"{prefix}: {observation.summary}"
