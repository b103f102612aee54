"""Runs and their rows in the store."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, delete, exists, func, insert, select, update

from promptward.common.ids import parse_id_number
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import RunNotFoundError
from promptward.experiments.runs.analysis import analyze_rows
from promptward.experiments.runs.records import Run, RunKind, RunRow, StoredDetails
from promptward.store import Reader
from promptward.store.rows import delete_matching, select_matching, split_batches, stream_rows
from promptward.store.tables import examples, run_rows, runs

_ID_PREFIX = "run-"
_row = run_rows.c
_other_row = run_rows.alias("other").c


class RowFilter(NamedTuple):
    only_failures: bool = False
    label: str | None = None
    predicted: str | None = None


class GroupDifference(NamedTuple):
    """The totals of two runs on one group of examples."""

    size: int
    first_sum: float
    second_sum: float
    fixed_count: int
    broken_count: int


class RunLog:
    def __init__(self, session: Reader) -> None:
        self._connection = session.connection

    def add(self, run: Run, details: StoredDetails, rows: Iterable[tuple[PromptOptimizationExample, RunRow]]) -> Run:
        """Store the run, and return it with its id."""
        values = {"prompt_id": run.prompt_id, "kind": run.kind, "content": "", "details": details.to_canonical_json()}
        number = self._connection.scalar(insert(runs).values(values).returning(runs.c.number))
        run = run.replace(run_id=f"{_ID_PREFIX}{number}")
        self._connection.execute(update(runs).where(runs.c.number == number).values(content=run.to_canonical_json()))
        for batch in split_batches(_build_columns(number, example, row) for example, row in rows):
            self._connection.execute(insert(run_rows), batch)
        return run

    def get(self, run_id: str) -> tuple[Run, StoredDetails]:
        query = select(runs.c.content, runs.c.details).where(runs.c.number == _parse_number(run_id))
        if not (row := self._connection.execute(query).first()):
            raise _build_not_found_error(run_id)
        return Run.model_validate_json(row.content), StoredDetails.model_validate_json(row.details)

    def list_latest(
        self, prompt_id: str | None, kind: RunKind | None, limit: int | None, before: str | None = None
    ) -> list[Run]:
        query = select(runs.c.content).order_by(runs.c.number.desc()).limit(limit)
        query = query.where(runs.c.prompt_id == prompt_id) if prompt_id else query
        query = query.where(runs.c.kind == kind) if kind else query
        query = query.where(runs.c.number < _parse_number(before)) if before else query
        return list(map(Run.model_validate_json, self._connection.scalars(query)))

    def iter_rows(self, run: Run, row_filter: RowFilter, after: str | None, limit: int | None) -> Iterator[RunRow]:
        """Yield the matching rows by example id."""
        query = select(_row.content).where(_is_visible_row(run), _row.example_id > (after or ""))
        query = query.where(_row.score < 1) if row_filter.only_failures else query
        query = query if row_filter.label is None else query.where(_row.label == row_filter.label)
        query = query if row_filter.predicted is None else query.where(_row.predicted == row_filter.predicted)
        rows = stream_rows(self._connection, query.order_by(_row.example_id).limit(limit))
        return map(RunRow.model_validate_json, rows.scalars())

    def load_example_results(self, prompt_id: str, example: PromptOptimizationExample, limit: int) -> dict[str, RunRow]:
        """Return the example's latest scored rows by run id, newest first. A row for an earlier label is omitted."""
        query = (
            select(_row.run, _row.content).join(runs, runs.c.number == _row.run).where(runs.c.prompt_id == prompt_id)
        )
        query = query.where(_row.example_id == example.example_id, _row.example_hash == example.content_hash)
        rows = self._connection.execute(query.where(_row.score.is_not(None)).order_by(_row.run.desc()).limit(limit))
        return {f"{_ID_PREFIX}{number}": RunRow.model_validate_json(content) for number, content in rows}

    def sum_differences(self, first: Run, second: Run) -> list[GroupDifference]:
        """Compare the examples that both runs scored with the same label."""
        query = select(
            func.count(),
            func.sum(_row.score),
            func.sum(_other_row.score),
            func.sum(case((_other_row.score > _row.score, 1), else_=0)),
            func.sum(case((_other_row.score < _row.score, 1), else_=0)),
        )
        rows = self._connection.execute(query.where(_is_paired(first, second)).group_by(_row.group_key))
        return list(map(GroupDifference._make, rows))

    def list_changed_pairs(
        self, first: Run, second: Run, *, is_gain: bool, after: str | None, limit: int | None
    ) -> list[tuple[RunRow, RunRow]]:
        is_changed = _other_row.score > _row.score if is_gain else _other_row.score < _row.score
        query = select(_row.content, _other_row.content).where(_is_paired(first, second), is_changed)
        query = query.where(_row.example_id > (after or "")).order_by(_row.example_id).limit(limit)
        return [
            (RunRow.model_validate_json(old), RunRow.model_validate_json(new))
            for old, new in self._connection.execute(query)
        ]

    def erase_rows(
        self, customers: Collection[str], example_ids: Mapping[str, Collection[str]]
    ) -> list[tuple[Run, StoredDetails]]:
        """Delete the rows of `customers`, and those with `example_ids` by prompt. Return the runs that had any."""
        numbers = set(self._connection.scalars(select(_row.run).where(_row.customer.in_(customers))))
        self._connection.execute(delete(run_rows).where(_row.customer.in_(customers)))
        for prompt_id, ids in example_ids.items():
            of_prompt = _row.run.in_(select(runs.c.number).where(runs.c.prompt_id == prompt_id))
            numbers.update(
                number
                for (number,) in select_matching(
                    self._connection, select(_row.run).where(of_prompt), _row.example_id, ids
                )
            )
            delete_matching(self._connection, _row.example_id, ids, of_prompt)
        changed = [self.get(f"{_ID_PREFIX}{number}") for number in sorted(numbers)]
        for run, details in changed:  # the analysis names labels and tags
            analysis = analyze_rows(list(self.iter_rows(run, RowFilter(), None, None)))
            statement = update(runs).where(runs.c.number == _parse_number(run.run_id))
            self._connection.execute(statement.values(details=details.replace(analysis=analysis).to_canonical_json()))
        return changed


def _build_columns(number: int, example: PromptOptimizationExample, row: RunRow) -> dict[str, Any]:
    return {
        "run": number,
        "example_id": row.example_id,
        "example_hash": example.content_hash,
        "group_key": example.group_key,
        "score": row.score,
        "label": row.label,
        "predicted": row.predicted,
        "customer": example.customer,
        "content": row.to_canonical_json(),
    }


def _is_visible_row(run: Run) -> ColumnElement[bool]:
    """A shadowed call or a correction can be labelled into the holdout after the run."""
    column = examples.c
    is_held_out = exists().where(
        column.prompt_id == run.prompt_id, column.example_id == _row.example_id, column.split == "holdout"
    )
    return (_row.run == _parse_number(run.run_id)) & ~is_held_out


def _is_paired(first: Run, second: Run) -> ColumnElement[bool]:
    is_same_example = (_other_row.example_id == _row.example_id) & (_other_row.example_hash == _row.example_hash)
    is_scored = _row.score.is_not(None) & _other_row.score.is_not(None)
    return _is_visible_row(first) & (_other_row.run == _parse_number(second.run_id)) & is_same_example & is_scored


def _parse_number(run_id: str) -> int:
    if (number := parse_id_number(run_id.removeprefix(_ID_PREFIX))) is None:
        raise _build_not_found_error(run_id)
    return number


def _build_not_found_error(run_id: str) -> RunNotFoundError:
    return RunNotFoundError(f"No run has the id {run_id!r}.", next_step="promptward runs list")
