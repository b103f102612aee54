"""Edit traces in the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, select, update

from promptward.common.timestamps import format_timestamp, get_current_time
from promptward.datasets.traces.records import EditTrace
from promptward.errors import TraceNotFoundError
from promptward.store import Reader
from promptward.store.rows import delete_matching, insert_new, select_matching, split_batches, stream_rows
from promptward.store.tables import examples, traces

SHORT_ID_LENGTH = 12
_column = traces.c


class StoredTrace(NamedTuple):
    trace_id: str  # computed when the trace was recorded; redaction does not change it
    trace: EditTrace


class TraceLog:
    def __init__(self, session: Reader) -> None:
        self._connection = session.connection

    def add(self, new_traces: Sequence[EditTrace], classify_reaction: Callable[[EditTrace], str | None]) -> int:
        """Store `new_traces`, and return how many were new. A duplicate with a later `at` updates the stored time."""
        start = get_current_time()
        rows = [
            {"trace_id": trace.trace_id, "at": format_timestamp(trace.at or start + timedelta(microseconds=index))}
            | _build_content_columns(trace)
            | {"reaction": classify_reaction(trace)}
            for index, trace in enumerate(new_traces)
        ]
        added_count = insert_new(self._connection, traces, rows)
        timestamps = [{"id": trace.trace_id, "new_at": format_timestamp(trace.at)} for trace in new_traces if trace.at]
        if timestamps and added_count < len(new_traces):
            is_outdated = (_column.trace_id == bindparam("id")) & (_column.at < bindparam("new_at"))
            self._connection.execute(update(traces).where(is_outdated).values(at=bindparam("new_at")), timestamps)
        return added_count

    def replace_content(self, trace_id: str, trace: EditTrace) -> None:
        self._connection.execute(
            update(traces).where(_column.trace_id == trace_id).values(_build_content_columns(trace))
        )

    def remove(self, trace_ids: Iterable[str]) -> int:
        return delete_matching(self._connection, _column.trace_id, trace_ids)

    def iter_by_ids(self, trace_ids: Iterable[str]) -> Iterator[StoredTrace]:
        for batch in split_batches(trace_ids):
            yield from list(self._load(_column.trace_id.in_(batch)))

    def find_reclassified_ids(self, new_traces: Sequence[EditTrace]) -> dict[str, str]:
        """Map the id of each new trace that is stored with another sample or privacy class to the stored id."""
        unlinked = [trace for trace in new_traces if not trace.call_id]
        of_prompts = _column.prompt_id.in_({trace.prompt_id for trace in unlinked})
        stored_traces = list(self._load(of_prompts & _column.input_id.in_({trace.input_id for trace in unlinked})))
        stored_ids = {stored.trace_id for stored in stored_traces}
        unmatched = [trace for trace in unlinked if stored_ids and trace.trace_id not in stored_ids]
        ids = {stored.trace.unclassified_id: stored.trace_id for stored in stored_traces} if unmatched else {}
        return {trace.trace_id: stored_id for trace in unmatched if (stored_id := ids.get(trace.unclassified_id))}

    def has_unsampled_rows(self, prompt_id: str) -> bool:
        """Return whether a trace that has no recorded call is outside every random sample."""
        condition = (_column.prompt_id == prompt_id) & _column.call_id.is_(None) & ~_column.sampled
        return bool(self._connection.scalar(select(exists().where(condition))))

    def find(self, trace_id: str) -> StoredTrace | None:
        return next(iter(list(self._load(_column.trace_id == trace_id))), None)

    def find_explained_times(self, call_ids: Iterable[str]) -> dict[str, str]:
        """Return the timestamps of these calls' traces that have a person and a reason, by trace id."""
        query = select(_column.trace_id, _column.at, _column.explained)
        rows = select_matching(self._connection, query, _column.call_id, call_ids)
        return {trace_id: at for trace_id, at, is_explained in rows if is_explained}

    def get(self, id_prefix: str) -> StoredTrace:
        matches = list(self._load(_column.trace_id.between(id_prefix, f"{id_prefix}g"), limit=2))
        if len(matches) != 1:
            raise TraceNotFoundError(
                f"{'More than one' if matches else 'No'} trace has an id that starts with {id_prefix!r}."
            )
        return matches[0]

    def iter_latest(
        self, prompt_id: str, *, restricted: bool | None = None, after: str | None = None
    ) -> Iterator[StoredTrace]:
        """Yield traces newest first, except those for holdout inputs. `after` is a trace id cursor."""
        holdout_ids = select(examples.c.example_id).where(
            examples.c.prompt_id == prompt_id, examples.c.split == "holdout"
        )
        condition = (_column.prompt_id == prompt_id) & _column.input_id.not_in(holdout_ids)
        if restricted is not None:
            condition &= _column.restricted == restricted
        if after:
            cursor_id = self.get(after).trace_id
            cursor_time = self._connection.scalar(select(_column.at).where(_column.trace_id == cursor_id))
            condition &= (_column.at <= cursor_time) & ((_column.at < cursor_time) | (_column.trace_id < cursor_id))
        return self._load(condition, _column.at.desc(), _column.trace_id.desc(), stream=True)

    def list_earlier_edits(self, trace_id: str, trace: EditTrace) -> list[EditTrace]:
        """Return the earlier traces for the same input and session, oldest first."""
        trace_time = select(_column.at).where(_column.trace_id == trace_id).scalar_subquery()
        condition = (
            (_column.prompt_id == trace.prompt_id) & (_column.input_id == trace.input_id) & (_column.at < trace_time)
        )
        return [edit for _, edit in self._load(condition, _column.at) if edit.session_key == trace.session_key]

    def list_for_input(self, prompt_id: str, input_id: str) -> list[StoredTrace]:
        return list(self._load((_column.prompt_id == prompt_id) & (_column.input_id == input_id), _column.at))

    def iter_explained(self, excluded_ids: Select[str]) -> Iterator[StoredTrace]:
        """Yield the traces that have a person and a reason, oldest first."""
        return self._load(_column.explained & _column.trace_id.not_in(excluded_ids), _column.at)

    def iter_between(self, prompt_id: str, since: str, until: str) -> Iterator[StoredTrace]:
        return self._load((_column.prompt_id == prompt_id) & _column.at.between(since, until), _column.at, stream=True)

    def count(self, prompt_id: str) -> int:
        return self._connection.execute(select(func.count()).where(_column.prompt_id == prompt_id)).scalar_one()

    def group_by_input(self, prompt_id: str) -> Iterator[list[StoredTrace]]:
        """Yield the traces of each input as a list, oldest first."""
        stored_traces = self._load(_column.prompt_id == prompt_id, _column.input_id, _column.at, stream=True)
        return (list(group) for _, group in groupby(stored_traces, key=lambda stored: stored.trace.input_id))

    def _load(
        self, condition: ColumnElement[bool], *order: Any, limit: int | None = None, stream: bool = False
    ) -> Iterator[StoredTrace]:
        query = select(_column.trace_id, _column.content).where(condition).order_by(*order).limit(limit)
        rows = stream_rows(self._connection, query) if stream else self._connection.execute(query)
        return (StoredTrace(trace_id, EditTrace.model_validate_json(content)) for trace_id, content in rows)


def _build_content_columns(trace: EditTrace) -> dict[str, Any]:
    return {
        "prompt_id": trace.prompt_id,
        "call_id": trace.call_id,
        "input_id": trace.input_id,
        "customer": trace.customer,
        "sampled": bool(trace.sampled),
        "restricted": trace.privacy == "restricted",
        "explained": bool(trace.person and trace.reason),
        "content": trace.to_canonical_json(),
    }
