"""Infers candidate lessons from repeated feedback.

A profile is the most private class that a review reads. Each profile has its own cursor and due time.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import get_args

from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.datasets.traces.records import EditTrace
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import ConcurrentChangeError, PermissionDeniedError, ReviewNotDueError
from promptward.features.memory import experiences
from promptward.features.memory.corrections import create_holdout_key_loader, get_split_keys, is_learnable
from promptward.features.memory.experiences import Experience
from promptward.features.memory.records import (
    MEMORY_SUBJECT,
    AppliesTo,
    DirectInstructionLearningRecord,
    LearningScopeRef,
    LessonSupport,
    NonBindingRecord,
)
from promptward.features.memory.store import MemoryStore, save_memory
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import Event
from promptward.protocol.evidence import Privacy
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import ingest_spool
from promptward.store import Reader, Writer, retry_on_preemption
from promptward.workspace import is_same_person
from promptward.workspace.settings import LearningSettings

_PRIVACY_CLASSES: tuple[Privacy, ...] = get_args(Privacy)  # from least to most private
_UNSUPPORTED_REASON = "too little of its evidence still stands"  # stored in `ended_because`


class ExperienceReview(NonBindingRecord):
    """The result of one review of the experience log.

    Attributes:
        profile: The most private class that was read.
        previous_cursor: The position in the log before the review.
        cursor: The position in the log after the review.
        reviewed: The number of new experiences that were read.
        filtered: The number of new experiences that were skipped because they are more private than the profile.
        candidate_ids: The candidate lessons that were created or whose evidence changed.
        binding: Always false: a candidate affects no call until a proposal shares it.
        policy_change_permitted: Always false.
    """

    profile: Privacy
    previous_cursor: int
    cursor: int
    reviewed: int
    filtered: int
    candidate_ids: tuple[str, ...]


class ExperienceReviewState(Record):
    profile: Privacy
    cursor: int
    next_due: datetime | None
    unseen: int
    filtered: int


class ExperienceDetails(Experience):
    """One person's feedback, with a reason, on one execution of a prompt.

    Attributes:
        experience_id: The experience's id.
        experience_type: `exception`, `success`, `pattern-mismatch`, `repeated-question`, `failure`, `workaround` or
            `rework`.
        prompt_id: The prompt.
        trace_id: The trace that contains the feedback's text.
        call_id: The recorded call, if there is one.
        feedback_digest: The content hash of the trace.
        authorization_id: The digest of the person and the task.
        deduplication_key: The digest of the prompt and the normalized reason.
        privacy: The privacy class of the trace.
        redaction_state: `enveloped` for a restricted trace that was redacted, otherwise `not_required`.
        created_at: The time of creation.
        retention_eligible_at: 180 days after the feedback.
        retention_eligible: Whether `retention_eligible_at` has passed. Nothing is deleted automatically.
        binding: Always false.
        policy_change_permitted: Always false.
        schema_version: The version of this record's format.
    """

    retention_eligible: bool


class ExperienceListResult(ExperienceReviewState):
    """The latest experiences, and the state of the review for one profile.

    Attributes:
        experiences: The experiences, newest first.
        profile: The most private class that was read.
        cursor: The position in the experience log that the last review reached.
        next_due: The earliest time of the next review, or `None` before the first review.
        unseen: The number of experiences after `cursor` that the profile can read.
        filtered: The number of experiences after `cursor` that are more private than the profile.
    """

    experiences: tuple[ExperienceDetails, ...]


def get_granted_privacy_classes(reader: Reader, person: str) -> tuple[Privacy, ...]:
    restricted_readers = JournalView(reader).load_policy().restricted_readers or ()
    return (
        _PRIVACY_CLASSES if any(is_same_person(person, name) for name in restricted_readers) else _PRIVACY_CLASSES[:-1]
    )


def get_readable_privacy_classes(reader: Reader, person: str, profile: Privacy) -> tuple[Privacy, ...]:
    """Return the classes up to and including `profile`. Raise if the policy does not grant it to `person`."""
    if profile not in get_granted_privacy_classes(reader, person):
        raise PermissionDeniedError(
            f"{person} may not read {profile} experience: they are not in the policy's restricted_readers."
        )
    return _PRIVACY_CLASSES[: _PRIVACY_CLASSES.index(profile) + 1]


def _get_review_state(
    reader: Reader, profile: Privacy, privacy_classes: Sequence[Privacy], settings: LearningSettings
) -> ExperienceReviewState:
    cursor = 0
    next_due = None
    for entry in reader.list_entries(Event.EXPERIENCE_REVIEWED):
        if (review := reader.get_record(ExperienceReview, entry.record)).profile == profile:
            cursor = review.cursor
            next_due = datetime.fromisoformat(entry.at) + timedelta(days=settings.review_days)
    counts = experiences.count_experiences_after(reader, cursor)
    unseen_count = sum(counts.get(privacy, 0) for privacy in privacy_classes)
    return ExperienceReviewState(
        profile=profile,
        cursor=cursor,
        next_due=next_due,
        unseen=unseen_count,
        filtered=sum(counts.values()) - unseen_count,
    )


@retry_on_preemption
def list_experiences(context: WorkspaceContext, limit: int, profile: Privacy) -> ExperienceListResult:
    context.require_read_access(profile)
    ingest_spool(context)
    with context.write_transaction() as writer:
        privacy_classes = get_readable_privacy_classes(writer, context.person, profile)
        experiences.collect_experiences(writer)
        state = _get_review_state(writer, profile, privacy_classes, context.settings.learning)
        records = experiences.list_latest_experiences(writer, privacy_classes, limit)
    details = tuple(
        ExperienceDetails(**dict(record), retention_eligible=record.retention_eligible_at <= get_current_time())
        for record in records
    )
    return ExperienceListResult(**dict(state), experiences=details)


@retry_on_preemption
def review_experiences(context: WorkspaceContext, profile: Privacy, expected_cursor: int | None) -> ExperienceReview:
    context.require_read_access(profile)
    ingest_spool(context)
    with context.write_transaction() as writer:
        person = context.person
        settings = context.settings.learning
        privacy_classes = get_readable_privacy_classes(writer, person, profile)
        experiences.collect_experiences(writer)
        state = _get_review_state(writer, profile, privacy_classes, settings)
        if expected_cursor not in (None, state.cursor):
            raise ConcurrentChangeError(
                f"The cursor is at {state.cursor}, not at {expected_cursor}. Nothing was reviewed."
            )
        if state.next_due and state.next_due > get_current_time():
            raise ReviewNotDueError(
                f"The next review is due at {state.next_due:%Y-%m-%d %H:%M} UTC.", details=state.to_json_dict()
            )
        review = ExperienceReview(
            profile=profile,
            previous_cursor=state.cursor,
            cursor=max(state.cursor, experiences.get_last_position(writer)),
            reviewed=state.unseen,
            filtered=state.filtered,
            candidate_ids=tuple(_update_candidates(writer, person, privacy_classes, settings.min_authorizations)),
        )
        if review.cursor > state.cursor:  # an empty review does not postpone the next one
            writer.append_entry(Event.EXPERIENCE_REVIEWED, MEMORY_SUBJECT, review, actor=person)
        return review


def _update_candidates(
    writer: Writer, person: str, privacy_classes: Sequence[Privacy], min_authorizations: int
) -> Iterator[str]:
    """Yield the ids of new and updated candidates, and retract those that no longer have enough support."""
    stored_candidates = {
        (lesson.key, lesson.privacy): lesson
        for lesson in MemoryStore(writer, None).list_all(DirectInstructionLearningRecord)
        if lesson.privacy in privacy_classes
    }
    load_holdout_keys = create_holdout_key_loader(writer)
    trace_log = TraceLog(writer)
    for group in experiences.group_repeated_experiences(writer, privacy_classes, min_authorizations):
        traces = {experience.trace_id: trace_log.get(experience.trace_id).trace for experience in group}
        # The input may have been added to the holdout, or the feedback reversed, after the experience was created.
        group = [
            experience
            for experience in group
            if is_learnable(trace := traces[experience.trace_id], load_holdout_keys(experience.prompt_id))
            and _is_feedback_current(trace, trace_log)
        ]
        support = _build_support(group)
        if len(support.authorization_ids) < min_authorizations:
            continue
        evidence = {
            "support": support,
            "source_event_refs": tuple(experience.trace_id for experience in group),
            "split_keys": tuple(
                sorted({key for experience in group for key in get_split_keys(traces[experience.trace_id])})
            ),
        }
        previous = stored_candidates.pop((group[0].deduplication_key, group[0].privacy), None)
        candidate = (previous or _build_candidate(group[0])).replace(**evidence)
        if candidate.ended_because == _UNSUPPORTED_REASON:
            candidate = candidate.replace(lifecycle_state="candidate", ended_because=None)
        if candidate != previous:
            yield save_memory(writer, candidate, person).memory_id
    for unsupported in (lesson for lesson in stored_candidates.values() if lesson.state == "candidate"):
        save_memory(writer, unsupported.replace(lifecycle_state="retracted", ended_because=_UNSUPPORTED_REASON), person)


def _is_feedback_current(trace: EditTrace, trace_log: TraceLog) -> bool:
    """Return False if the author has since given different final feedback on the same input."""
    author_traces = [
        other
        for _, other in trace_log.list_for_input(trace.prompt_id, trace.input_id)
        if other.person == trace.person and other.label is not None
    ]
    latest = [other for other in author_traces if other.capture_moment != "intermediate_save"][-1]
    return trace.good is False or (latest.label == trace.label and latest.good is not False)


def _build_support(group: Sequence[Experience]) -> LessonSupport:
    return LessonSupport(
        experience_ids=tuple(experience.experience_id for experience in group),
        authorization_ids=tuple(dict.fromkeys(experience.authorization_id for experience in group)),
    )


def _build_candidate(experience: Experience) -> DirectInstructionLearningRecord:
    return DirectInstructionLearningRecord(
        key=experience.deduplication_key,
        privacy=experience.privacy,
        scope=LearningScopeRef(),
        applies_to=AppliesTo(prompt_id=experience.prompt_id),
        source_kind="repeated_experience",
        authority_class="system_inferred_candidate",
        lifecycle_state="candidate",
        original_user_text="",
        normalized_instruction="",
    )
