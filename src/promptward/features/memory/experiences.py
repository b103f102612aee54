"""An append-only log with one experience for each eligible trace that has a reason.

An experience has only digests and ids. The text stays in the trace, so that redaction and erasure apply to it.
"""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Literal

from sqlalchemy import func, insert, select

from promptward.common.timestamps import get_current_time
from promptward.datasets.traces.labelled_calls import build_unlabelled_example
from promptward.datasets.traces.records import EditTrace
from promptward.datasets.traces.trace_log import StoredTrace, TraceLog
from promptward.features.memory.corrections import create_holdout_key_loader, is_learnable
from promptward.features.memory.records import NonBindingRecord
from promptward.features.memory.usage import find_calls_with_priors
from promptward.governance.history.journal_view import JournalView
from promptward.protocol.digests import compute_digest
from promptward.protocol.evidence import Privacy
from promptward.store import Reader, Writer
from promptward.store.rows import split_batches
from promptward.store.tables import experiences

ExperienceType = Literal[
    "success", "failure", "workaround", "repeated-question", "rework", "exception", "pattern-mismatch"
]
_RETENTION_PERIOD = timedelta(days=180)
_PUNCTUATION = re.compile(r"[.,;:!](?!\w)")
_column = experiences.c


class Experience(NonBindingRecord):
    """One person's feedback, with a reason, on one execution of a prompt."""

    experience_id: str
    experience_type: ExperienceType
    prompt_id: str
    trace_id: str
    call_id: str | None = None
    feedback_digest: str
    authorization_id: str  # the digest of a person and a task
    deduplication_key: str
    privacy: Privacy
    redaction_state: Literal["not_required", "enveloped"]
    created_at: datetime
    retention_eligible_at: datetime
    schema_version: Literal[1] = 1


def collect_experiences(writer: Writer) -> None:
    """Append an experience for each eligible trace that has none yet."""
    redacted_hashes = JournalView(writer).load_redacted_trace_hashes()
    load_holdout_keys = create_holdout_key_loader(writer)
    trace_log = TraceLog(writer)
    new_traces = [
        stored
        for stored in trace_log.iter_explained(excluded_ids=select(_column.trace_id))
        if _is_eligible(stored.trace, redacted_hashes)
        and is_learnable(stored.trace, load_holdout_keys(stored.trace.prompt_id))
    ]
    primed_call_ids = find_calls_with_priors(writer, filter(None, (stored.trace.call_id for stored in new_traces)))
    rows = (_build_row(stored, _classify_trace(stored, trace_log, primed_call_ids)) for stored in new_traces)
    for batch in split_batches(rows):
        writer.connection.execute(insert(experiences), batch)


def get_last_position(reader: Reader) -> int:
    return reader.connection.scalar(select(func.max(_column.position))) or 0


def count_experiences_after(reader: Reader, cursor: int) -> dict[str, int]:
    """Count the experiences after position `cursor`, by privacy class."""
    query = select(_column.privacy, func.count()).where(_column.position > cursor).group_by(_column.privacy)
    return dict(reader.connection.execute(query).all())


def list_latest_experiences(reader: Reader, privacy_classes: Collection[Privacy], limit: int) -> list[Experience]:
    query = (
        select(_column.content)
        .where(_column.privacy.in_(privacy_classes))
        .order_by(_column.position.desc())
        .limit(limit)
    )
    return list(map(Experience.model_validate_json, reader.connection.scalars(query)))


def group_repeated_experiences(
    reader: Reader, privacy_classes: Collection[Privacy], min_authorizations: int
) -> Iterator[list[Experience]]:
    """Yield each group of equal key and privacy class with at least `min_authorizations` distinct authorizations."""
    groups = select(_column.key, _column.privacy).where(_column.privacy.in_(privacy_classes))
    groups = groups.group_by(_column.key, _column.privacy).order_by(func.min(_column.position))
    supported_groups = groups.having(func.count(_column.authorization_id.distinct()) >= min_authorizations)
    for key, privacy in reader.connection.execute(supported_groups).all():
        query = select(_column.content).where(_column.key == key, _column.privacy == privacy).order_by(_column.position)
        yield list(map(Experience.model_validate_json, reader.connection.scalars(query)))


def _is_eligible(trace: EditTrace, redacted_hashes: Collection[str]) -> bool:
    """Return True if the trace refers to an execution, has no project, and is redacted if it is restricted."""
    has_execution = (trace.call_id or trace.proposed) and trace.label is not None
    return bool(has_execution and not trace.project) and (
        trace.privacy != "restricted" or trace.content_hash in redacted_hashes
    )


def _build_row(stored: StoredTrace, experience_type: ExperienceType) -> dict[str, object]:
    trace = stored.trace
    recommendation = " ".join(_PUNCTUATION.sub(" ", trace.reason or "").casefold().split())
    login = (trace.person or "").casefold().partition("@")[0]  # a login and its address are one person
    experience = Experience(
        experience_id=f"e-{compute_digest(stored.trace_id)[:12]}",
        experience_type=experience_type,
        prompt_id=trace.prompt_id,
        trace_id=stored.trace_id,
        call_id=trace.call_id,
        feedback_digest=trace.content_hash,
        authorization_id=compute_digest([login, trace.group or build_unlabelled_example(trace).near_key]),
        deduplication_key=compute_digest([trace.prompt_id.casefold(), recommendation]),
        privacy=trace.privacy,
        redaction_state="enveloped" if trace.privacy == "restricted" else "not_required",
        created_at=get_current_time(),
        retention_eligible_at=min(trace.at or get_current_time(), get_current_time()) + _RETENTION_PERIOD,
    )
    columns = {name: getattr(experience, name) for name in ("trace_id", "privacy", "authorization_id")}
    return columns | {
        "key": experience.deduplication_key,
        "customer": trace.customer,
        "content": experience.to_canonical_json(),
    }


def _classify_trace(stored: StoredTrace, trace_log: TraceLog, primed_call_ids: Collection[str]) -> ExperienceType:
    """Return the most specific type that applies."""
    trace = stored.trace
    if trace.proposed is None:
        return "exception"
    if trace.good is not False and trace.label == trace.proposed:
        return "success"
    if trace.call_id in primed_call_ids:
        return "pattern-mismatch"
    if _is_repeated(stored, trace_log):
        return "repeated-question"
    if trace.good is False:
        return "failure"
    return "workaround" if trace.capture_moment == "post_run_correction" else "rework"


def _is_repeated(stored: StoredTrace, trace_log: TraceLog) -> bool:
    """Return whether the author had already given feedback on another call with the same input."""
    trace = stored.trace
    input_traces = trace_log.list_for_input(trace.prompt_id, trace.input_id) if trace.call_id else []
    earlier_traces = takewhile(lambda other: other.trace_id != stored.trace_id, input_traces)
    return any(other.person == trace.person and other.call_id != trace.call_id for _, other in earlier_traces)
