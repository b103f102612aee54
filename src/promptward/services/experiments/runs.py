"""Lists, shows, compares and exports runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from promptward.common.records import Record
from promptward.datasets.io.export import write_table
from promptward.errors import InvalidArgumentError, MissingDependencyError
from promptward.experiments.runs.analysis import DIFFERENCE_PRIOR, estimate_interval
from promptward.experiments.runs.log import RowFilter, RunLog
from promptward.experiments.runs.records import ErrorAnalysis, Run, RunKind, RunRow
from promptward.experiments.search.result import SearchResult
from promptward.services.context import WorkspaceContext


class _Tabular(Record):
    def to_pandas(self) -> Any:
        """Convert the rows to a table.

        Returns:
            A `pandas.DataFrame`, with one column for each input, label and output.

        Raises:
            MissingDependencyError: pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise MissingDependencyError("to_pandas() needs pandas.", next_step="pip install pandas") from None
        return pandas.DataFrame(list(self._iterate_table_rows()))

    def export(self, file: str | Path) -> int:
        """Write the columns of `to_pandas` to a new `.csv` or `.jsonl` file.

        Args:
            file: The file to create.

        Returns:
            The number of rows.
        """
        rows = list(self._iterate_table_rows())
        return write_table(Path(file), rows, dict.fromkeys(name for row in rows for name in row))

    def _iterate_table_rows(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError


class RunList(_Tabular):
    """The result of `runs.list`. It has `to_pandas()` and `export(file)`.

    Attributes:
        runs: The runs, newest first.
        next_cursor: The value of `before` for the next page, or `None` if this is the last.
    """

    runs: tuple[Run, ...]
    next_cursor: str | None

    def _iterate_table_rows(self) -> Iterable[dict[str, Any]]:
        return (run.model_dump(mode="json") for run in self.runs)


class RunDetails(Run, ErrorAnalysis, _Tabular):
    """A run, with the fields of `Run` and `ErrorAnalysis`. It has `to_pandas()` and `export(file)`.

    Attributes:
        rows: The selected rows, by example id. An evaluation has its validation examples, never the holdout.
        next_cursor: The value of `after` for the next page, or `None` if this is the last.
        texts: The texts that ran, if they are not a version of the prompt.
        search: The candidates of an optimization.
    """

    rows: tuple[RunRow, ...]
    next_cursor: str | None
    texts: dict[str, str] | None
    search: SearchResult | None

    def _iterate_table_rows(self) -> Iterable[dict[str, Any]]:
        return (dict(_flatten_fields(row.model_dump(exclude={"is_private"}))) for row in self.rows)


class ChangedRow(Record):
    """An example that two runs scored differently.

    Attributes:
        example_id: The example's id.
        first: Its result in the first run.
        second: Its result in the second run.
    """

    example_id: str
    first: RunRow
    second: RunRow


class RunComparison(_Tabular):
    """Two runs on the examples that both scored with the same label. It has `to_pandas()` and `export(file)`.

    Attributes:
        first: The first run.
        second: The second run.
        paired: The number of those examples.
        first_mean: The first run's mean on them.
        second_mean: The second run's mean on them.
        interval: The 95% confidence interval of `second_mean - first_mean`, with each group counted once.
        fixed_count: The number of examples that score higher in the second run.
        broken_count: The number of examples that score lower.
        fixed: Those that score higher, by example id, up to the limit.
        broken: Those that score lower.
    """

    first: Run
    second: Run
    paired: int
    first_mean: float
    second_mean: float
    interval: tuple[float, float]
    fixed_count: int
    broken_count: int
    fixed: tuple[ChangedRow, ...]
    broken: tuple[ChangedRow, ...]

    def _iterate_table_rows(self) -> Iterator[dict[str, Any]]:
        for change, rows in (("broken", self.broken), ("fixed", self.fixed)):
            for row in rows:
                shared = row.first.model_dump(include={"example_id", "inputs", "expected"})
                sides = {
                    name: getattr(row, name).model_dump(include={"output", "score"}) for name in ("first", "second")
                }
                results = {f"{name}_{key}": value for name, side in sides.items() for key, value in side.items()}
                yield dict(_flatten_fields({"change": change, **shared, **results}))


def _flatten_fields(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        elif value is not None:
            yield name, value


def list_runs(
    context: WorkspaceContext, prompt_id: str | None, kind: RunKind | None, limit: int, before: str | None
) -> RunList:
    with context.read_journal() as journal:
        subject = prompt_id and journal.load_prompt_history(prompt_id).subject
        runs = RunLog(journal.reader).list_latest(subject, kind, _add_lookahead(limit), before)
    return RunList(runs=tuple(runs[:limit]), next_cursor=runs[limit - 1].run_id if runs[limit:] else None)


def load_run(
    context: WorkspaceContext, run_id: str, row_filter: RowFilter, limit: int | None, after: str | None
) -> RunDetails:
    with context.read_transaction() as reader:
        run, details = RunLog(reader).get(run_id)
        rows = list(RunLog(reader).iter_rows(run, row_filter, after, _add_lookahead(limit)))
    return RunDetails(
        **dict(run),
        **dict(details.analysis),
        rows=tuple(rows[:limit]),
        next_cursor=rows[limit - 1].example_id if limit and rows[limit:] else None,
        texts=details.texts,
        search=details.search,
    )


def compare_runs(
    context: WorkspaceContext, first_id: str, second_id: str, limit: int | None, after: str | None
) -> RunComparison:
    with context.read_transaction() as reader:
        log = RunLog(reader)
        first, second = (log.get(run_id)[0] for run_id in (first_id, second_id))
        if not (groups := log.sum_differences(first, second)):
            raise InvalidArgumentError(f"{first.run_id} and {second.run_id} scored no example with the same label.")
        fixed, broken = (
            _pair_rows(log.list_changed_pairs(first, second, is_gain=is_gain, after=after, limit=limit))
            for is_gain in (True, False)
        )
    if first.metric_hash != second.metric_hash:
        context.add_warning(f"{first.run_id} and {second.run_id} used different metrics.")
    paired = sum(group.size for group in groups)
    return RunComparison(
        first=first,
        second=second,
        paired=paired,
        first_mean=sum(group.first_sum for group in groups) / paired,
        second_mean=sum(group.second_sum for group in groups) / paired,
        interval=estimate_interval(
            ((group.second_sum - group.first_sum, group.size) for group in groups), DIFFERENCE_PRIOR
        ),
        fixed_count=sum(group.fixed_count for group in groups),
        broken_count=sum(group.broken_count for group in groups),
        fixed=fixed,
        broken=broken,
    )


def _pair_rows(pairs: Sequence[tuple[RunRow, RunRow]]) -> tuple[ChangedRow, ...]:
    return tuple(ChangedRow(example_id=first.example_id, first=first, second=second) for first, second in pairs)


def _add_lookahead(limit: int | None) -> int | None:
    """Return one more than `limit`, to learn whether a next page exists."""
    if limit is not None and limit < 1:
        raise InvalidArgumentError(f"limit must be at least 1, got {limit}.")
    return limit and limit + 1
