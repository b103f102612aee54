"""Proposes adding a lesson to a release, or removing it.

A shared lesson changes what applications send, so it is part of the release and must pass the gate.
"""

from promptward.datasets.examples.dataset import Dataset
from promptward.errors import (
    HoldoutLeakError,
    InvalidArgumentError,
    InvalidStateError,
    LessonConflictError,
    LessonNotShareableError,
    PriorsNotEnabledError,
)
from promptward.features.memory.corrections import MAX_RULE_LENGTH
from promptward.features.memory.lessons import (
    find_prompts_sharing,
    format_opt_in_hint,
    get_visible_lesson,
    list_open_sharing_proposals,
)
from promptward.features.memory.priors import Prior, estimate_tokens
from promptward.features.memory.records import DirectInstructionLearningRecord
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.programs.release import Release, SharedLesson
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.drafts import ProposalResult
from promptward.services.validation import validate_text
from promptward.store import Reader, Writer


def share_lesson(
    context: WorkspaceContext,
    lesson_id: str,
    *,
    prompt_id: str | None = None,
    wording: str | None = None,
    reason: str | None = None,
) -> ProposalResult:
    if wording is not None:
        wording = validate_text(wording, "rule", MAX_RULE_LENGTH)
    with context.write_transaction() as writer:
        lesson = get_visible_lesson(context, writer, lesson_id)
        prompt_id = prompt_id or lesson.applies_to.prompt_id
        if not prompt_id:
            raise InvalidArgumentError(
                f"{lesson_id} applies to every prompt, but a proposal changes one. Add --prompt ID."
            )
        release = JournalView(writer, context.environment).load_prompt_history(prompt_id).load_current_release()
        if not release.program.priors:
            raise PriorsNotEnabledError(format_opt_in_hint(prompt_id))
        _require_shareable(writer, lesson, release.prompt_id)
        shared = _build_shared_lesson(lesson, wording)
        release = add_shared_lesson(release, shared, lesson.supersedes, context.settings.learning.max_tokens)
        for proposal, proposed_lesson in list_open_sharing_proposals(writer, lesson_id):
            if (proposal.prompt_id, proposed_lesson, proposal.candidate) == (prompt_id, shared, release.content_hash):
                return ProposalResult.from_proposal(proposal, [])
        return _propose_release(context, writer, release, reason or f"Share the lesson {lesson_id}.")


def unshare_lesson(context: WorkspaceContext, lesson_id: str, reason: str, prompt_id: str | None) -> ProposalResult:
    with context.write_transaction() as writer:
        journal = JournalView(writer, context.environment)
        prompt_ids = [name for name in find_prompts_sharing(journal, lesson_id) if prompt_id in (None, name)]
        if not prompt_ids:
            raise InvalidStateError(f"{lesson_id} is not shared in {prompt_id or 'any active release'}.")
        if len(prompt_ids) > 1:
            raise InvalidArgumentError(f"{lesson_id} is shared in {', '.join(prompt_ids)}. Add --prompt ID.")
        release = journal.load_prompt_history(prompt_ids[0]).load_current_release()
        remaining = [lesson for lesson in release.lessons or () if lesson.lesson_id != lesson_id]
        return _propose_release(context, writer, release.replace(lessons=remaining or None), reason)


def add_shared_lesson(release: Release, shared: SharedLesson, replaced_id: str | None, max_tokens: int) -> Release:
    """Return `release` with `shared` added and `replaced_id` removed. Shared lessons may use half of `max_tokens`."""
    lesson_id = shared.lesson_id
    others = [lesson for lesson in release.lessons or () if lesson.lesson_id not in (lesson_id, replaced_id)]
    for other in others:
        if Prior.from_shared_lesson(other).conflicts_with(Prior.from_shared_lesson(shared)):
            raise LessonConflictError(f"Cannot share {lesson_id}: it contradicts the shared lesson {other.lesson_id}.")
    updated_release = release.replace(lessons=(*others, shared))
    if estimate_tokens(updated_release.priors) > max_tokens // 2:
        raise LessonNotShareableError(
            f"Cannot share {lesson_id}: {release.prompt_id}'s shared lessons would use more than half of the "
            f"{max_tokens:,} tokens for priors. Move some into the prompt text, or raise max_tokens under [learning]."
        )
    return updated_release


def _require_shareable(reader: Reader, lesson: DirectInstructionLearningRecord, prompt_id: str) -> None:
    prefix = f"Cannot share {lesson.memory_id}"
    if lesson.state not in ("active", "candidate"):
        raise LessonNotShareableError(f"{prefix}: it is {lesson.state}.")
    if lesson.privacy == "restricted":
        raise LessonNotShareableError(f"{prefix}: it comes from restricted evidence.")
    if lesson.applies_to.project:
        raise LessonNotShareableError(
            f"{prefix}: it applies only to the project {lesson.applies_to.project}.",
            next_step=f"promptward lesson rescope {lesson.memory_id} --any project",
        )
    holdout_keys = Dataset(reader, lesson.applies_to.prompt_id or prompt_id).list_holdout_keys()
    if not holdout_keys.isdisjoint(lesson.split_keys):
        raise HoldoutLeakError(f"{prefix}: an input that it was learned from is now in the holdout.")


def _build_shared_lesson(lesson: DirectInstructionLearningRecord, wording: str | None) -> SharedLesson:
    lesson_id = lesson.memory_id
    rule = wording or lesson.normalized_instruction
    if not 0 < len(rule) <= MAX_RULE_LENGTH:
        raise InvalidArgumentError(
            f"A shared lesson must have 1 to {MAX_RULE_LENGTH:,} characters. Rewrite it with --as RULE."
        )
    if lesson.applies_to.example and not wording:
        raise InvalidArgumentError(
            f"{lesson_id} applies only to inputs similar to its example, but a shared lesson is sent with every call. "
            "Use --as to rewrite it as a general rule.",
            next_step=f"promptward lesson share {lesson_id} --as RULE",
        )
    return SharedLesson(lesson_id=lesson_id, rule=rule, sets=None if lesson.applies_to.example else lesson.sets)


def _propose_release(context: WorkspaceContext, writer: Writer, release: Release, reason: str) -> ProposalResult:
    draft = PromptDraft(release, context.person, validate_text(reason, "reason"), environment=context.environment)
    return ProposalResult.from_proposal(*propose_prompt(writer, context.workspace, context.settings, draft))
