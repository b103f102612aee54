"""Creates, rescopes and retracts a person's private lessons."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.records import Evidence
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import (
    CallFailedError,
    HoldoutLeakError,
    InvalidArgumentError,
    InvalidStateError,
    LessonEndedError,
    PermissionDeniedError,
    PromptwardError,
    ProposalRequiredError,
)
from promptward.features.memory.conflicts import predict_conflicts, record_ties
from promptward.features.memory.corrections import (
    MAX_EXAMPLE_LENGTH,
    MAX_RULE_LENGTH,
    add_trace_to_casebook,
    build_similarity_text,
    get_split_keys,
    learn_from_correction,
)
from promptward.features.memory.experience_review import get_granted_privacy_classes
from promptward.features.memory.priors import Prior, PriorConflict
from promptward.features.memory.records import (
    AppliesTo,
    DirectInstructionLearningRecord,
    LearningScopeRef,
    WorkProductContinuityRecord,
)
from promptward.features.memory.store import MemoryStore, get_owner_id, save_memory, supersede_memory
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.lifecycle import reject_proposal
from promptward.governance.records import Event, PromptChangeProposal, is_prompt_subject
from promptward.programs.models.budget import Budget
from promptward.programs.release import SharedLesson
from promptward.prompts.rule_conflicts import normalize_words
from promptward.protocol.digests import compute_digest
from promptward.redaction import redact_secrets
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import ingest_spool
from promptward.services.traces import get_visible_call
from promptward.services.validation import validate_text
from promptward.store import Reader, Writer

INTERPRETER_PROMPT_ID = "feedback_interpreter_main"
MAX_DAYS = 36_500
_SCOPE_FIELDS = {"prompt": "prompt_id", "project": "project", "input": "example"}


class LessonSaveResult(Record):
    """The result of teaching or rescoping a lesson.

    Attributes:
        lesson_id: The lesson's id.
        lesson: The lesson as it was stored.
        conflicts: Its conflicts with your other lessons and with shared lessons.
    """

    lesson_id: str
    lesson: DirectInstructionLearningRecord
    conflicts: tuple[PriorConflict, ...]


def teach_lesson(
    context: WorkspaceContext,
    prompt_id: str | None,
    rule: str,
    *,
    like: str | None,
    call_id: str | None,
    project: str | None,
    sets: Mapping[str, str] | None,
    days: float | None,
    supersedes: str | None,
    customer: str | None,
    verbatim: bool,
) -> LessonSaveResult:
    if like is not None and call_id is not None:
        raise InvalidArgumentError("Pass --like or --call, not both.")
    lesson = _build_lesson(context, rule, _build_applies_to(prompt_id, project, like), sets, days)
    lesson = lesson.replace(supersedes=supersedes, customer=customer)
    ingest_spool(context)
    with context.read_journal() as journal:
        shared_lessons = (
            journal.load_prompt_history(prompt_id).load_current_release().lessons if prompt_id is not None else None
        )
        if supersedes is not None and supersedes not in [shared.lesson_id for shared in shared_lessons or ()]:
            # Raises if the lesson does not exist.
            MemoryStore(journal.reader, context.person).get(DirectInstructionLearningRecord, supersedes)
        lesson = _add_example_split_keys(journal, lesson)
        if call_id is not None:
            lesson = _restrict_to_call(journal.reader, context.person, lesson, call_id)
    if not verbatim:
        lesson = _interpret_lesson(context, lesson)
    with context.write_transaction() as writer:
        return _save_lesson(context, writer, lesson)


def rescope_lesson(
    context: WorkspaceContext,
    lesson_id: str,
    *,
    prompt_id: str | None = None,
    project: str | None = None,
    like: str | None = None,
    days: float | None = None,
    lift: Collection[str] = (),
) -> LessonSaveResult:
    new_scope = _build_applies_to(prompt_id, project, like).to_json_dict()
    if unknown := set(lift) - {*_SCOPE_FIELDS, "time"}:
        raise InvalidArgumentError(f"--any must be {', '.join(_SCOPE_FIELDS)} or time, got {min(unknown)!r}.")
    with context.write_transaction() as writer:
        lesson = get_visible_lesson(context, writer, lesson_id)
        if lesson.support:
            raise ProposalRequiredError(
                f"{lesson_id} was inferred from repeated feedback, so only a proposal can activate it.",
                next_step=f"promptward lesson share {lesson_id}",
            )
        _require_not_ended(lesson)
        if lesson.source_kind == "correction" and "input" in lift:  # the corrected label applies only to that input
            lesson = lesson.replace(sets=None)
        cleared_scope = {_SCOPE_FIELDS[name]: None for name in lift if name != "time"}
        lesson = lesson.replace(
            applies_to=lesson.applies_to.replace(**new_scope | cleared_scope),
            expires_at=None if "time" in lift else _compute_expiry(days) or lesson.expires_at,
            lifecycle_state="active",
        )
        if like is not None:
            lesson = _add_example_split_keys(JournalView(writer, context.environment), lesson)
        if lesson.state == "stale":
            raise InvalidStateError(f"{lesson_id} has expired. Renew it with --days N, or --any time.")
        return _save_lesson(context, writer, lesson)


def retract_lesson(context: WorkspaceContext, lesson_id: str, reason: str) -> DirectInstructionLearningRecord:
    reason = validate_text(reason, "reason")
    with context.write_transaction() as writer:
        prompt_ids = find_prompts_sharing(JournalView(writer, context.environment), lesson_id)
        next_step = f"promptward lesson unshare {lesson_id} --reason TEXT"
        if prompt_ids and not MemoryStore(writer, context.person).find(DirectInstructionLearningRecord, lesson_id):
            raise ProposalRequiredError(
                f"{lesson_id} is shared, so removing it requires a proposal.", next_step=next_step
            )
        lesson = get_visible_lesson(context, writer, lesson_id)
        _require_not_ended(lesson)
        if prompt_ids:
            context.add_warning(f"{', '.join(prompt_ids)} still has the shared copy. To remove it: {next_step}")
        for proposal, _ in list_open_sharing_proposals(writer, lesson_id):
            state = context.load_proposal_state(writer, proposal.proposal_id)
            reject_proposal(writer, state, f"The lesson {lesson_id} was retracted.", context.person)
            context.add_warning(f"{proposal.proposal_id} would have shared it, and was rejected.")
        return save_memory(writer, lesson.replace(lifecycle_state="retracted", ended_because=reason), context.person)


def list_open_sharing_proposals(reader: Reader, lesson_id: str) -> list[tuple[PromptChangeProposal, SharedLesson]]:
    """Return the proposals that add the lesson to a release, and that have served no call in any environment."""
    resolving_events = (Event.ACTIVATED, Event.REJECTED, Event.CANARY_STARTED)
    resolved_ids = {entry.proposal_id for entry in reader.list_entries(*resolving_events)}
    found = []
    for entry in reader.list_entries(Event.PROPOSED):
        if is_prompt_subject(entry.subject) and entry.proposal_id not in resolved_ids:
            proposal = reader.get_record(PromptChangeProposal, entry.record)
            history = JournalView(reader).load_prompt_history(entry.subject)
            base_lessons = (history.load_release(proposal.base).lessons or ()) if proposal.base else ()
            lessons = history.load_release(proposal.candidate).lessons or ()
            found += [
                (proposal, lesson) for lesson in lessons if lesson.lesson_id == lesson_id and lesson not in base_lessons
            ]
    return found


def get_visible_lesson(context: WorkspaceContext, reader: Reader, lesson_id: str) -> DirectInstructionLearningRecord:
    """Return an inferred candidate or the person's own lesson. A candidate that they may not read is not found."""
    candidate = MemoryStore(reader, None).find(DirectInstructionLearningRecord, lesson_id)
    if (
        candidate
        and context.can_read(candidate.privacy)
        and candidate.privacy in get_granted_privacy_classes(reader, context.person)
    ):
        return candidate
    return MemoryStore(reader, context.person).get(DirectInstructionLearningRecord, lesson_id)


def find_prompts_sharing(journal: JournalView, lesson_id: str) -> list[str]:
    return [
        prompt_id
        for prompt_id in journal.list_prompt_ids()
        if any(
            lesson.lesson_id == lesson_id
            for lesson in journal.load_prompt_history(prompt_id).load_current_release().lessons or ()
        )
    ]


def _require_not_ended(lesson: DirectInstructionLearningRecord) -> None:
    if lesson.lifecycle_state in ("superseded", "retracted"):
        raise LessonEndedError(
            f"{lesson.memory_id} was {lesson.lifecycle_state}: {lesson.ended_because}. Teach it again as a new lesson."
        )


def _build_lesson(
    context: WorkspaceContext, rule: str, applies_to: AppliesTo, sets: Mapping[str, str] | None, days: float | None
) -> DirectInstructionLearningRecord:
    rule = validate_text(rule, "rule", MAX_RULE_LENGTH)
    assignments = {
        validate_text(name, "name", 100): validate_text(value, "value", 100) for name, value in (sets or {}).items()
    }
    return DirectInstructionLearningRecord(
        key="",
        scope=LearningScopeRef(principal_id=get_owner_id(context.person)),
        applies_to=applies_to,
        source_kind="manual_teaching",
        authority_class="explicit_user_instruction",
        original_user_text=rule,
        normalized_instruction=rule,
        sets=assignments or None,
        expires_at=_compute_expiry(days),
    )


def _build_applies_to(prompt_id: str | None, project: str | None, like: str | None) -> AppliesTo:
    example = None if like is None else validate_text(redact_secrets(like[:MAX_EXAMPLE_LENGTH]), "example")
    return AppliesTo(prompt_id=prompt_id, project=normalize_project_name(project), example=example)


def normalize_project_name(project: str | None) -> str | None:
    return None if project is None else validate_text(project, "project", 200).casefold()


def _compute_expiry(days: float | None) -> datetime | None:
    if days is not None and not 0 < days <= MAX_DAYS:
        raise InvalidArgumentError(f"--days must be above 0 and at most {MAX_DAYS:,}, got {days}.")
    return get_current_time() + timedelta(days=days) if days else None


def _restrict_to_call(
    reader: Reader, person: str, lesson: DirectInstructionLearningRecord, call_id: str
) -> DirectInstructionLearningRecord:
    call = get_visible_call(reader, person, call_id)
    if lesson.applies_to.prompt_id not in (None, call.prompt_id):
        raise InvalidArgumentError(
            f"The call {call_id} belongs to {call.prompt_id}, not to {lesson.applies_to.prompt_id}."
        )
    if call.privacy == "restricted" or not (example := build_similarity_text(call.inputs)):
        raise PermissionDeniedError(
            f"The input of the call {call_id} is restricted or private. Describe such inputs with --like."
        )
    if CallLog(reader).find_sampled_ids([call_id]):
        raise HoldoutLeakError(f"The call {call_id} is in a random sample, so it cannot be used for a lesson.")
    _require_outside_holdout(reader, call.prompt_id, get_split_keys(call))
    applies_to = lesson.applies_to.replace(example=example, project=call.project or lesson.applies_to.project)
    provenance = {"source_event_refs": (call_id,), "split_keys": get_split_keys(call)}
    return lesson.replace(applies_to=applies_to, customer=call.customer or lesson.customer, **provenance)


def _add_example_split_keys(
    journal: JournalView, lesson: DirectInstructionLearningRecord
) -> DirectInstructionLearningRecord:
    """Check a typed example against the holdout. It can match only if it is the program's entire input."""
    prompt_id = lesson.applies_to.prompt_id
    example = lesson.applies_to.example
    if not (prompt_id and example):
        return lesson
    input_name = journal.load_prompt_history(prompt_id).load_current_release().program.input_names[0]
    keys = get_split_keys(Evidence(prompt_id=prompt_id, inputs={input_name: example}))
    _require_outside_holdout(journal.reader, prompt_id, keys)
    return lesson.replace(split_keys=sorted({*lesson.split_keys, *keys}))


def _require_outside_holdout(reader: Reader, prompt_id: str, keys: Collection[str]) -> None:
    if not Dataset(reader, prompt_id).list_holdout_keys().isdisjoint(keys):
        raise HoldoutLeakError("The input matches a holdout example, so it cannot be used for a lesson.")


def _interpret_lesson(
    context: WorkspaceContext, lesson: DirectInstructionLearningRecord
) -> DirectInstructionLearningRecord:
    """Normalize the rule with the feedback interpreter. Return it unchanged if that is inactive or fails."""
    with context.read_journal() as journal:
        try:
            [interpreter] = load_live_releases(journal, {INTERPRETER_PROMPT_ID}).values()
        except PromptwardError:
            return lesson
    inputs = {"comment": lesson.original_user_text, "context": lesson.applies_to.example or ""}
    try:
        with context.create_runner(None, {}, Budget(), persist_cache=False) as runner:
            result = runner.run_once(interpreter, inputs)
        if result.failure:
            raise CallFailedError(result.failure_message)
        if result.output.get("reach") != "rule":  # only a correction is demoted, never an explicit `teach`
            return lesson.replace(lifecycle_state="candidate") if lesson.source_kind == "correction" else lesson
        instruction = validate_text(str(result.output.get("instruction", "")), "instruction", MAX_RULE_LENGTH)
    except PromptwardError as error:
        context.add_warning(f"The lesson was stored verbatim, because {INTERPRETER_PROMPT_ID} failed. {error}")
        return lesson
    return lesson.replace(normalized_instruction=instruction, instruction_type=result.output.get("instruction_type"))


def learn_from_trace(
    context: WorkspaceContext, writer: Writer, trace_id: str
) -> tuple[DirectInstructionLearningRecord | None, WorkProductContinuityRecord | None]:
    trace = TraceLog(writer).get(trace_id).trace
    holdout_keys = Dataset(writer, trace.prompt_id).list_holdout_keys()
    if (trace.reason or trace.project) and not (trace.sampled or holdout_keys.isdisjoint(get_split_keys(trace))):
        context.add_warning("The input matches a holdout example, so no lesson or casebook entry was created.")
    lesson = learn_from_correction(writer, trace, holdout_keys, is_authenticated=True)
    return lesson, add_trace_to_casebook(writer, trace, holdout_keys)


def interpret_stored_lesson(
    context: WorkspaceContext, lesson: DirectInstructionLearningRecord
) -> DirectInstructionLearningRecord:
    """Interpret a lesson after its transaction has committed: no model may be called under the write lock."""
    interpreted = _interpret_lesson(context, lesson)
    with context.write_transaction() as writer:
        if (
            interpreted != lesson
            and MemoryStore(writer, context.person).find(DirectInstructionLearningRecord, lesson.memory_id) == lesson
        ):
            lesson = save_memory(writer, interpreted, context.person)
        return _report_lesson_effect(context, writer, lesson).lesson


def _save_lesson(
    context: WorkspaceContext, writer: Writer, lesson: DirectInstructionLearningRecord
) -> LessonSaveResult:
    """Save the lesson, or renew an identical active one, and supersede the lesson that it replaces."""
    memory_store = MemoryStore(writer, context.person)
    if not lesson.memory_id:
        lesson = lesson.replace(
            key=compute_digest([lesson.applies_to.to_json_dict(), normalize_words(lesson.original_user_text)])
        )
        duplicate = memory_store.find_latest(DirectInstructionLearningRecord, lesson.key)
        if duplicate and duplicate.lifecycle_state == "active" and duplicate.applies_to == lesson.applies_to:
            lesson = _renew_lesson(duplicate, lesson)
    lesson = save_memory(writer, lesson, context.person)
    superseded = memory_store.find(DirectInstructionLearningRecord, lesson.supersedes or "")
    if (
        superseded
        and superseded.memory_id != lesson.memory_id
        and superseded.lifecycle_state in ("active", "candidate")
    ):
        supersede_memory(writer, superseded, lesson, context.person)
    return _report_lesson_effect(context, writer, lesson)


def _renew_lesson(
    old: DirectInstructionLearningRecord, new: DirectInstructionLearningRecord
) -> DirectInstructionLearningRecord:
    if old.customer and new.customer not in (None, old.customer):
        return new
    preserved_fields = {name: getattr(old, name) for name in ("memory_id", "created_at", "compatible_with")}
    return new.replace(**preserved_fields, customer=new.customer or old.customer, sets=new.sets or old.sets)


def _report_lesson_effect(
    context: WorkspaceContext, writer: Writer, lesson: DirectInstructionLearningRecord
) -> LessonSaveResult:
    """Warn if the prompt does not use priors, and record and return the lesson's conflicts."""
    shared_priors: list[Prior] = []
    if (prompt_id := lesson.applies_to.prompt_id) is not None:
        release = JournalView(writer, context.environment).load_prompt_history(prompt_id).load_current_release()
        shared_priors = list(map(Prior.from_shared_lesson, release.lessons or ()))
        if not release.program.priors:
            context.add_warning(format_opt_in_hint(prompt_id))
    other_lessons = MemoryStore(writer, context.person).list_overlapping_lessons(lesson.applies_to.example)
    conflicts = predict_conflicts(lesson, other_lessons, shared_priors) if lesson.state == "active" else []
    record_ties(writer, context.person, conflicts)
    return LessonSaveResult(lesson_id=lesson.memory_id, lesson=lesson, conflicts=tuple(conflicts))


def format_opt_in_hint(prompt_id: str) -> str:
    return (
        f"{prompt_id} does not use priors. Add priors = true at the top of programs/{prompt_id}.toml, and propose "
        f"the change: promptward propose {prompt_id} --program programs/{prompt_id}.toml --reason TEXT"
    )
