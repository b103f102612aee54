"""Records which calls used each memory, and counts the reactions to their outputs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import func, insert, select

from promptward.datasets.traces.reactions import select_latest_reaction
from promptward.features.memory.priors import LearningPriorBundle
from promptward.features.memory.records import MemoryUsageCounts
from promptward.store import Reader, Writer
from promptward.store.rows import select_matching
from promptward.store.tables import calls, retrievals

_COUNTER_BY_REACTION = {
    "accepted": "accepted_without_edit_count",
    "good": "accepted_without_edit_count",
    "corrected": "modified_after_retrieval_count",
    "bad": "rejected_after_retrieval_count",
}


def record_retrievals(writer: Writer, call_id: str, bundle: LearningPriorBundle) -> None:
    usage = {memory_id: False for conflict in bundle.conflicts for memory_id in conflict.excluded_ids}
    usage |= {block.prior_id: True for block in bundle.prior_blocks}
    rows = [{"memory_id": memory_id, "call_id": call_id, "used": was_used} for memory_id, was_used in usage.items()]
    if rows:
        writer.connection.execute(insert(retrievals), rows)


def find_calls_with_priors(reader: Reader, call_ids: Iterable[str]) -> set[str]:
    """Return those of `call_ids` whose request included a lesson or a casebook entry."""
    query = select(retrievals.c.call_id).where(retrievals.c.used)
    return {call_id for (call_id,) in select_matching(reader.connection, query, retrievals.c.call_id, call_ids)}


def measure_memory_usage(reader: Reader, memory_ids: Collection[str]) -> dict[str, MemoryUsageCounts]:
    column = retrievals.c
    counts = defaultdict[str, Counter[str]](Counter)
    latest_reaction = select_latest_reaction(column.call_id).label("latest_reaction")
    query = select(column.memory_id, column.used, latest_reaction, func.count())
    query = query.group_by(column.memory_id, column.used, latest_reaction)
    for memory_id, was_used, reaction, count in select_matching(reader.connection, query, column.memory_id, memory_ids):
        counts[memory_id] += _count_reaction(reaction, count) if was_used else Counter(conflict_count=count)
    return {memory_id: MemoryUsageCounts(**counts[memory_id]) for memory_id in memory_ids}


def measure_version_usage(reader: Reader, prompt_id: str, versions: Collection[str]) -> MemoryUsageCounts:
    """Measure the usage of a shared lesson, which every call of these `versions` included."""
    reaction = select_latest_reaction(calls.c.call_id).label("latest_reaction")
    query = select(reaction, func.count()).where(calls.c.prompt_id == prompt_id, calls.c.version.in_(versions))
    rows = reader.connection.execute(query.group_by(reaction))
    return MemoryUsageCounts(**sum((_count_reaction(*row) for row in rows), Counter[str]()))


def _count_reaction(reaction: str | None, count: int) -> Counter[str]:
    return Counter({"retrieval_count": count} | ({_COUNTER_BY_REACTION[reaction]: count} if reaction else {}))
