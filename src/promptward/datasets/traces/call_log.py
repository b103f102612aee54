"""Recorded calls in the store, and the random sample of them that people review."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from sqlalchemy import ColumnElement, bindparam, exists, func, select, update

from promptward.common.timestamps import format_timestamp
from promptward.datasets.traces.records import RecordedCall
from promptward.errors import CallNotFoundError
from promptward.store import Reader
from promptward.store.rows import insert_new, select_matching, stream_rows
from promptward.store.tables import calls, erased_calls, traces

_column = calls.c
_SYSTEM_RANDOM = random.SystemRandom()  # cannot be seeded, so a caller cannot choose the sample
_IS_UNRESTRICTED_TRAFFIC = ~_column.by_hand & ~_column.restricted
_IS_REVIEWED = exists().where(traces.c.call_id == _column.call_id, traces.c.sampled)


class CallLog:
    def __init__(self, session: Reader) -> None:
        self._connection = session.connection

    def add(self, recorded_calls: Sequence[RecordedCall]) -> None:
        rows = [
            {
                "call_id": call.call_id,
                "prompt_id": call.prompt_id,
                "version": call.version,
                "at": format_timestamp(call.at),
                "customer": call.customer,
                "environment": call.environment,
                "canary": call.decision.period if call.decision else None,
                "unit": (call.decision.unit if call.decision else None) or call.group,
                "failed": call.output is None,
                "by_hand": bool(call.person),
                "restricted": call.privacy == "restricted",
                "content": call.to_canonical_json(),
            }
            for call in recorded_calls
        ]
        insert_new(self._connection, calls, rows)

    def find(self, call_ids: Collection[str]) -> dict[str, RecordedCall]:
        rows = select_matching(self._connection, select(_column.call_id, _column.content), _column.call_id, call_ids)
        return {call_id: RecordedCall.model_validate_json(content) for call_id, content in rows}

    def get(self, call_id: str) -> RecordedCall:
        if not (calls_by_id := self.find([call_id])):
            raise CallNotFoundError(f"There is no recorded call {call_id!r}.")
        return calls_by_id[call_id]

    def mark_erased(self, call_ids: Iterable[str]) -> None:
        insert_new(self._connection, erased_calls, [{"call_id": call_id} for call_id in call_ids])

    def find_erased_ids(self, call_ids: Collection[str]) -> set[str]:
        rows = select_matching(self._connection, select(erased_calls), erased_calls.c.call_id, call_ids)
        return {call_id for (call_id,) in rows}

    def find_sampled_ids(self, call_ids: Collection[str]) -> set[str]:
        query = select(_column.call_id).where(_column.drawn.is_not(None))
        return {call_id for (call_id,) in select_matching(self._connection, query, _column.call_id, call_ids)}

    def count(self, prompt_id: str) -> int:
        return self._connection.execute(select(func.count()).where(_column.prompt_id == prompt_id)).scalar_one()

    def iter_latest(
        self, prompt_id: str, environment: str, since: str = "", after: str | None = None
    ) -> Iterator[RecordedCall]:
        """Yield calls newest first, except restricted calls and manual runs. `after` is a call id cursor."""
        in_scope = (_column.prompt_id == prompt_id) & (_column.environment == environment) & (_column.at >= since)
        query = (
            select(_column.content)
            .where(in_scope, _IS_UNRESTRICTED_TRAFFIC)
            .order_by(_column.at.desc(), _column.call_id.desc())
        )
        if after:
            cursor_time = format_timestamp(self.get(after).at)
            query = query.where(_column.at <= cursor_time, (_column.at < cursor_time) | (_column.call_id < after))
        return map(RecordedCall.model_validate_json, stream_rows(self._connection, query).scalars())

    def extend_sample(self, prompt_id: str, environment: str, size: int) -> None:
        """Append up to `size` calls to the prompt's sample, chosen uniformly and independently of their outcomes."""
        of_prompt = _column.prompt_id == prompt_id
        last_position = self._connection.scalar(select(func.max(_column.drawn)).where(of_prompt)) or 0
        is_candidate = (
            of_prompt & _column.drawn.is_(None) & _IS_UNRESTRICTED_TRAFFIC & (_column.environment == environment)
        )
        if call_ids := self._select_random_ids(is_candidate, size):
            statement = update(calls).where(_column.call_id == bindparam("id")).values(drawn=bindparam("position"))
            rows = [{"id": call_id, "position": index} for index, call_id in enumerate(call_ids, last_position + 1)]
            self._connection.execute(statement, rows)

    def has_calls_to_review(self, prompt_id: str, environment: str) -> bool:
        in_scope = (_column.prompt_id == prompt_id) & (_column.environment == environment) & _IS_UNRESTRICTED_TRAFFIC
        return self._connection.scalar(select(_column.call_id).where(in_scope, ~_IS_REVIEWED).limit(1)) is not None

    def iter_unreviewed(self, prompt_id: str) -> Iterator[RecordedCall]:
        """Yield the sampled calls that have no review, in sample order."""
        return self._iter_sampled(prompt_id, ~_IS_REVIEWED)

    def iter_uncounted(self, prompt_id: str) -> Iterator[RecordedCall]:
        """Yield the sampled calls from the first unreviewed one on. Counting them would allow selection bias."""
        query = select(func.min(_column.drawn)).where(_column.prompt_id == prompt_id, _column.drawn > 0, ~_IS_REVIEWED)
        first_unreviewed = self._connection.scalar(query)
        return self._iter_sampled(prompt_id, _column.drawn >= first_unreviewed) if first_unreviewed else iter(())

    def _select_random_ids(self, condition: ColumnElement[bool], size: int) -> list[str]:
        """Seek to random offsets in the index, which is several times as fast as ORDER BY random()."""
        count = self._connection.execute(select(func.count()).where(condition)).scalar_one()
        query = select(_column.call_id).where(condition, _column.call_id > bindparam("after")).order_by(_column.call_id)
        query = query.limit(1).offset(bindparam("skip"))
        indexes = _SYSTEM_RANDOM.sample(range(count), min(size, count))
        ids_by_index = {-1: ""}
        for previous_index, index in pairwise([-1, *sorted(indexes)]):
            parameters = {"after": ids_by_index[previous_index], "skip": index - previous_index - 1}
            ids_by_index[index] = self._connection.execute(query, parameters).scalar_one()
        return [ids_by_index[index] for index in indexes]

    def _iter_sampled(self, prompt_id: str, condition: ColumnElement[bool]) -> Iterator[RecordedCall]:
        query = select(_column.content).where(_column.prompt_id == prompt_id, _column.drawn > 0, condition)
        return map(RecordedCall.model_validate_json, self._connection.scalars(query.order_by(_column.drawn)))
