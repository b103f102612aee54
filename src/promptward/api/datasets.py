"""`Workbench.datasets`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from promptward.datasets.examples.browser import VisibleSplit
from promptward.datasets.io.columns import Selection, SelectionOptions
from promptward.datasets.io.example_reader import ExamplePrivacy
from promptward.datasets.traces.records import RecordedCall
from promptward.integrations.importers.datasets.registry import DatasetSource
from promptward.services import dataset_rows, datasets, labelling
from promptward.services.context import WorkspaceContext
from promptward.services.dataset_rows import DatasetChange, DatasetRowDetails, DatasetRows
from promptward.services.datasets import CurationResult, DatasetImportResult, DatasetSummary
from promptward.services.labelling import LabellingQueue, LabelResult
from promptward.services.traces import Decision


class DatasetsApi:
    """Each prompt's labelled examples, split into training, validation and holdout."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def import_file(
        self,
        prompt_id: str,
        file: str | os.PathLike[str],
        *,
        source: DatasetSource | None = None,
        corrections: bool = False,
        privacy: ExamplePrivacy | None = None,
        relabel: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> DatasetImportResult:
        """Import labelled examples from a file. If any row is invalid, nothing is imported.

        Args:
            prompt_id: The id of the prompt.
            file: A CSV, TSV, Excel, JSON, JSON Lines or Parquet file with a column for each input and output.
            source: The tool whose format the file has, such as `promptfoo`. By default the file is a plain table.
            corrections: Whether the rows were selected because the model failed on them. Such rows go only to training.
            privacy: `public` or `internal`. Prompts may not quote internal examples. By default the `privacy` column
                applies, and without it a row is internal if it contains an identifier, such as an email address.
            relabel: Whether to replace the label of a stored example that has the same inputs.
            **selection: Options that select rows and columns. See `SelectionOptions`.

        Returns:
            The import counts, and the summary of the dataset after the import.

        Raises:
            PromptNotFoundError: No prompt has this id.
            FileAccessError: The file cannot be read.
            UnsupportedFormatError: The file extension is not supported.
            InvalidFileError: The file cannot be parsed.
            LimitExceededError: The file or one of its cells is too large.
            MissingColumnError: A required column is missing.
            AmbiguousTableError: Several sheets, arrays or columns match.
            InvalidArgumentError: A `selection` option names an unknown field, sheet or value.
            InvalidRowsError: Rows are invalid, or conflict with each other or with stored examples.
            EmptyImportError: The file has no rows to import.
        """
        return datasets.import_examples(
            self._context,
            prompt_id,
            Path(file),
            Selection(**selection),
            source=source,
            corrections=corrections,
            privacy=privacy,
            relabel=relabel,
        )

    def rows(
        self,
        prompt_id: str,
        *,
        search: str = "",
        label: str | None = None,
        split: VisibleSplit | None = None,
        limit: int = 1000,
        after: str | None = None,
    ) -> DatasetRows:
        """List and search the training and validation examples.

        Args:
            prompt_id: The id of the prompt.
            search: Select only examples whose inputs, labels, tags, feedback or group contain this, ignoring case.
            label: Select only examples with this label.
            split: Select only `train` or `validation`.
            limit: The maximum number of examples.
            after: The `next_cursor` of the previous page.

        Returns:
            One page of examples, by id.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return dataset_rows.list_rows(
            self._context, prompt_id, search=search, label=label, split=split, limit=limit, after=after
        )

    def row(self, prompt_id: str, example_id: str) -> DatasetRowDetails:
        """Load one training or validation example.

        Args:
            prompt_id: The id of the prompt.
            example_id: The example's id, or its first 8 or more characters.

        Returns:
            The example, and its results in runs.

        Raises:
            ExampleNotFoundError: No training or validation example has this id.
        """
        return dataset_rows.get_row(self._context, prompt_id, example_id)

    def count(self, prompt_id: str) -> dict[str, int]:
        """Count the examples. It is faster than `show`.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The number of examples in each split.
        """
        return dataset_rows.count_rows(self._context, prompt_id)

    def add(self, prompt_id: str, values: Mapping[str, Any]) -> DatasetChange:
        """Add one training example. An example that a person chose would bias the other splits.

        Args:
            prompt_id: The id of the prompt.
            values: The inputs and the labels, by field name.

        Returns:
            The example and the dataset's new version.

        Raises:
            InvalidInputError: A value is invalid, or the dataset already has these inputs.
        """
        return dataset_rows.add_row(self._context, prompt_id, values)

    def edit(
        self, prompt_id: str, example_id: str, values: Mapping[str, Any], *, example_hash: str | None = None
    ) -> DatasetChange:
        """Change the labels or inputs of a training or validation example. It keeps its split.

        Args:
            prompt_id: The id of the prompt.
            example_id: The example's id, or its first 8 or more characters. New inputs give it a new id.
            values: The new values, by field name.
            example_hash: The hash that the example must still have.

        Returns:
            The example and the dataset's new version.

        Raises:
            ExampleNotFoundError: No training or validation example has this id.
            InvalidInputError: A value is invalid, or the dataset already has the new inputs.
            NoChangeError: The example already has these values.
            ConcurrentChangeError: The example no longer has `example_hash`.
        """
        return dataset_rows.edit_row(self._context, prompt_id, example_id, values, example_hash)

    def delete(self, prompt_id: str, *example_ids: str) -> DatasetChange:
        """Delete training or validation examples. `curate` does not restore them from the same traces.

        Args:
            prompt_id: The id of the prompt.
            *example_ids: Each example's id, or its first 8 or more characters.

        Returns:
            The number of deleted examples and the dataset's new version.

        Raises:
            ExampleNotFoundError: An id names no training or validation example. Nothing was deleted.
        """
        return dataset_rows.delete_rows(self._context, prompt_id, example_ids)

    def next_to_label(self, prompt_id: str) -> LabellingQueue:
        """Load the next call of the sample that `sample` drew.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The call, and the number that remain.
        """
        return labelling.load_labelling_queue(self._context, prompt_id)

    def label(
        self,
        prompt_id: str,
        call_id: str,
        accepted: Mapping[str, Any] | None = None,
        *,
        decision: Decision | None = None,
    ) -> LabelResult:
        """Review a sampled call, and curate the dataset.

        Args:
            prompt_id: The id of the prompt.
            call_id: A sampled call that has no review.
            accepted: The correct outputs, by name.
            decision: `accept` or `skip`, instead of `accepted`.

        Returns:
            The trace, and the split of the example.

        Raises:
            ConcurrentChangeError: The call is not waiting for a review.
            InvalidTraceError: `accepted` does not match the outputs.
        """
        return labelling.label_call(self._context, prompt_id, call_id, accepted or {}, decision)

    def undo_label(self, prompt_id: str, trace_id: str) -> None:
        """Delete your review of a sampled call, and the example that it gave.

        Args:
            prompt_id: The id of the prompt.
            trace_id: The id that `label` returned.

        Raises:
            PermissionDeniedError: The trace is not your review of a sampled call.
            InvalidStateError: The example is in the frozen holdout.
        """
        labelling.undo_label(self._context, prompt_id, trace_id)

    def sample(
        self, prompt_id: str, size: int = 100, *, out: str | os.PathLike[str] | None = None
    ) -> list[RecordedCall]:
        """Draw a random sample of recorded calls for review.

        Review the calls in order: a sample counts only up to its first unreviewed call. Unreviewed calls from an
        earlier sample are returned first.

        Args:
            prompt_id: The id of the prompt.
            size: The maximum number of calls to return.
            out: A new `.csv` or `.jsonl` file for the review sheet, which `traces.import_file` reads once it is
                filled in. By default no file is written.

        Returns:
            The calls, in review order.

        Raises:
            PromptNotFoundError: No prompt has this id.
            EnvironmentNotFoundError: The workbench's environment does not exist.
            InvalidArgumentError: `size` is less than 1.
            InsufficientDataError: There are no unreviewed calls to sample.
            UnsupportedFormatError: `out` does not end in `.csv` or `.jsonl`.
            AlreadyExistsError: `out` exists.
        """
        return datasets.sample_calls(self._context, prompt_id, size, Path(out) if out else None)

    def curate(self, prompt_id: str) -> CurationResult:
        """Add, update and remove examples to match the edit traces. A second run changes nothing.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The changes, the number of dropped traces by reason, and any tied labels.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return datasets.curate_dataset(self._context, prompt_id)

    def export(self, prompt_id: str, file: str | os.PathLike[str], *, reveal_holdout: bool = False) -> int:
        """Write the training and validation examples to a file that `import_file` can read.

        Args:
            prompt_id: The id of the prompt.
            file: A new `.csv` or `.jsonl` file.
            reveal_holdout: Whether to export the holdout too. This permanently moves it to training, and is recorded
                in the journal.

        Returns:
            The number of rows written.

        Raises:
            PromptNotFoundError: No prompt has this id.
            UnsupportedFormatError: `file` does not end in `.csv` or `.jsonl`.
            AlreadyExistsError: `file` exists.
        """
        return datasets.export_dataset(self._context, prompt_id, Path(file), reveal_holdout=reveal_holdout)

    def show(self, prompt_id: str) -> DatasetSummary:
        """Summarize a prompt's dataset.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The split sizes, the dataset version and the state of the holdout.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return datasets.load_dataset_summary(self._context, prompt_id)

    def rotate(self, prompt_id: str) -> DatasetSummary:
        """Move the frozen holdout to training. The holdout examples added since it was frozen replace it.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The summary of the dataset after the rotation.

        Raises:
            PromptNotFoundError: No prompt has this id.
            InvalidStateError: No evaluation has frozen the holdout.
            InsufficientHoldoutError: The new holdout would have fewer than 30 examples, and fewer than the frozen one.
        """
        return datasets.rotate_holdout(self._context, prompt_id)
