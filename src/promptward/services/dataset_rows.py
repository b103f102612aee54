"""Lists, adds, edits and deletes single examples. The holdout is out of reach of all of them."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from promptward.common.records import Record
from promptward.datasets.examples.browser import ExampleBrowser, VisibleSplit
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.deletions import DeletedExample
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.datasets.examples.rows import PackedRow, TableSource
from promptward.datasets.io.example_reader import ExampleReader
from promptward.datasets.traces.trace_log import TraceLog
from promptward.errors import ConcurrentChangeError, InvalidArgumentError, InvalidInputError, NoChangeError
from promptward.experiments.runs.log import RunLog
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import Event, Note
from promptward.protocol.images import is_image_data_url
from promptward.protocol.schema import SchemaValidationError
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import load_evidence_schema
from promptward.services.traces import require_fields
from promptward.store import Writer, observations, retry_on_preemption
from promptward.store.images import put_image
from promptward.store.observations import ObservationRow

_MAX_RESULTS = 20


class DatasetRow(Record):
    """A training or validation example.

    Attributes:
        example_id: Its id, which is the hash of its inputs. The first 8 characters are enough to name it.
        split: `train` or `validation`.
        inputs: The input values.
        expected: The labels.
        feedback: A person's reason for the labels.
        group: The group that shares its split.
        tags: Its tags.
        example_hash: The hash of its content, for `datasets.edit`.
    """

    example_id: str
    split: VisibleSplit
    inputs: dict[str, Any]
    expected: dict[str, Any]
    feedback: str | None
    group: str | None
    tags: dict[str, str] | None
    example_hash: str


class DatasetRowDetails(DatasetRow):
    """The result of `datasets.row`: an example, and how it fared in the runs that scored it as it is now.

    Attributes:
        downstream_result_refs: The ids of the latest 20 of those runs, newest first.
        metric_vector: Its `score` in the latest of them, and `score.FIELD` for each field that has its own.
    """

    downstream_result_refs: tuple[str, ...]
    metric_vector: dict[str, float]


class DatasetRows(Record):
    """The result of `datasets.rows`.

    Attributes:
        rows: The matching examples, by id.
        next_cursor: The value of `after` for the next page, or `None` if this is the last.
    """

    rows: tuple[DatasetRow, ...]
    next_cursor: str | None


class DatasetChange(Record):
    """The result of adding, editing or deleting examples.

    Attributes:
        version: The dataset's new version.
        deleted: The number of deleted examples.
        row: The example that was added or edited.
    """

    version: str
    deleted: int = 0
    row: DatasetRow | None = None


def _describe_example(split: VisibleSplit, example: PromptOptimizationExample) -> DatasetRow:
    fields = {name: value for name, value in example if name in DatasetRow.model_fields}
    return DatasetRow(**fields, split=split, example_id=example.example_id, example_hash=example.content_hash)


def list_rows(
    context: WorkspaceContext,
    prompt_id: str,
    *,
    search: str,
    label: str | None,
    split: VisibleSplit | None,
    limit: int,
    after: str | None,
) -> DatasetRows:
    if split not in (None, "train", "validation"):
        raise InvalidArgumentError(
            f"split must be train or validation, got {split!r}. Only the gate reads the holdout."
        )
    if limit < 1:
        raise InvalidArgumentError(f"limit must be at least 1, got {limit}.")
    with context.read_journal() as journal:
        browser = ExampleBrowser(journal.reader, journal.load_prompt_history(prompt_id).subject)
        matches = islice(browser.iterate_matches(search.strip(), label, split, after), limit + 1)
        rows = [_describe_example(*match) for match in matches]
    return DatasetRows(rows=tuple(rows[:limit]), next_cursor=rows[limit - 1].example_id if rows[limit:] else None)


def get_row(context: WorkspaceContext, prompt_id: str, example_id: str) -> DatasetRowDetails:
    with context.read_journal() as journal:
        split, example = ExampleBrowser(journal.reader, journal.load_prompt_history(prompt_id).subject).get(example_id)
        results = RunLog(journal.reader).load_example_results(prompt_id, example, _MAX_RESULTS)
    return DatasetRowDetails(
        **dict(_describe_example(split, example)),
        downstream_result_refs=tuple(results),
        metric_vector=next((row.get_metric_vector() for row in results.values()), {}),
    )


def count_rows(context: WorkspaceContext, prompt_id: str) -> dict[str, int]:
    with context.read_journal() as journal:
        return Dataset(journal.reader, journal.load_prompt_history(prompt_id).subject).count_by_split()


@retry_on_preemption
def add_row(context: WorkspaceContext, prompt_id: str, values: Mapping[str, Any]) -> DatasetChange:
    """Add a training example. A person chose it, so it would bias validation and the holdout."""
    with context.write_transaction() as writer:
        example = _parse_example(context, writer, prompt_id, values, {})
        _insert_example(writer, prompt_id, example, "train")
        return _record_change(context, writer, prompt_id, "1 added", row=_describe_example("train", example))


@retry_on_preemption
def edit_row(
    context: WorkspaceContext, prompt_id: str, example_id: str, values: Mapping[str, Any], example_hash: str | None
) -> DatasetChange:
    with context.write_transaction() as writer:
        JournalView(writer).load_prompt_history(prompt_id)
        split, old = ExampleBrowser(writer, prompt_id).get(example_id)
        if example_hash not in (None, old.content_hash):
            raise ConcurrentChangeError(
                f"The example {example_id[:12]} has changed since it was shown. Nothing was stored."
            )
        parsed = _parse_example(context, writer, prompt_id, values, old.inputs | old.expected)
        # An unchanged field keeps its stored value, so that its id is stable.
        inputs = old.inputs | {name: value for name, value in parsed.inputs.items() if name in values}
        kept_labels = {name: value for name, value in old.expected.items() if name not in values}
        expected = parsed.expected | kept_labels
        if (inputs, expected) == (old.inputs, old.expected):
            raise NoChangeError(f"The example {example_id[:12]} already has these values.")
        feedback = old.feedback if expected == old.expected else None  # it explained the old label
        new = old.replace(
            inputs=inputs,
            expected=expected,
            feedback=feedback,
            captured=old.captured or parsed.captured,
            provenance=None,
        )
        if new.example_id == old.example_id:
            Dataset(writer, prompt_id).update_labels([new])
            _add_tombstones(writer, prompt_id, [old.example_id])  # the edit overrules the earlier corrections
        else:
            _remove_examples(writer, prompt_id, [old.example_id])
            _insert_example(writer, prompt_id, new, split)
        return _record_change(
            context, writer, prompt_id, f"{old.example_id[:12]} edited", row=_describe_example(split, new)
        )


@retry_on_preemption
def delete_rows(context: WorkspaceContext, prompt_id: str, example_ids: Sequence[str]) -> DatasetChange:
    if not example_ids:
        raise InvalidArgumentError("Pass the id of at least one example.")
    with context.write_transaction() as writer:
        browser = ExampleBrowser(writer, JournalView(writer).load_prompt_history(prompt_id).subject)
        full_ids = sorted({browser.get(example_id)[1].example_id for example_id in example_ids})
        _remove_examples(writer, prompt_id, full_ids)
        return _record_change(context, writer, prompt_id, f"{len(full_ids)} deleted", deleted=len(full_ids))


def _parse_example(
    context: WorkspaceContext, writer: Writer, prompt_id: str, values: Mapping[str, Any], stored: Mapping[str, Any]
) -> PromptOptimizationExample:
    program, metric, _ = load_evidence_schema(context.workspace, JournalView(writer, context.environment), prompt_id)
    require_fields(values, [*program.input_names, *program.output_names])
    try:
        example = ExampleReader(program, metric.required_labels, metric=metric).parse_example({**stored, **values})
    except SchemaValidationError as error:
        raise InvalidInputError(f"The example is not valid: {error}.") from None
    data_urls = {name: example.inputs[name] for name in program.image_inputs if is_image_data_url(example.inputs[name])}
    return example.replace(inputs=example.inputs | {name: put_image(writer, url) for name, url in data_urls.items()})


def _insert_example(writer: Writer, prompt_id: str, example: PromptOptimizationExample, split: VisibleSplit) -> None:
    dataset = Dataset(writer, prompt_id)
    rows = [PackedRow.from_example(example, split=split)]
    # One message for every cause, so that it does not confirm that an input is in the holdout.
    conflict = InvalidInputError("The dataset already has these inputs or, in another split, very similar ones.")
    if dataset.load_states(example.example_id):
        raise conflict
    source = TableSource("The example")
    if not dataset.add_rows(
        source, rows, dataset.find_near_duplicates(rows), corrections=split == "train", relabel=False
    ).added:
        raise conflict


def _remove_examples(writer: Writer, prompt_id: str, example_ids: Sequence[str]) -> None:
    Dataset(writer, prompt_id).remove(example_ids)
    _add_tombstones(writer, prompt_id, example_ids)


def _add_tombstones(writer: Writer, prompt_id: str, example_ids: Sequence[str]) -> None:
    log = TraceLog(writer)
    tombstones = (
        DeletedExample(
            prompt_id=prompt_id,
            example_id=example_id,
            trace_ids=tuple(stored.trace_id for stored in log.list_for_input(prompt_id, example_id)),
        )
        for example_id in example_ids
    )
    observations.add_observations(writer, [ObservationRow(prompt_id, tombstone) for tombstone in tombstones])


def _record_change(
    context: WorkspaceContext, writer: Writer, prompt_id: str, summary: str, **fields: Any
) -> DatasetChange:
    version = Dataset(writer, prompt_id).compute_version()
    writer.append_entry(
        Event.DATASET_EDITED, prompt_id, Note(text=f"{summary}; version {version[:12]}"), actor=context.person
    )
    release = JournalView(writer, context.environment).load_prompt_history(prompt_id).load_current_release()
    if release.demos:
        context.add_warning(
            "The release keeps its demonstrations. "
            f"To update them: promptward propose {prompt_id} --demos refresh --reason TEXT"
        )
    return DatasetChange(version=version, **fields)
