"""`Workbench.traces`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from promptward.datasets.io.columns import Selection, SelectionOptions
from promptward.datasets.traces.import_log import TraceImport
from promptward.features.memory.traces import TraceRecordingResult, add_trace_and_learn
from promptward.protocol.evidence import CaptureMoment, Privacy
from promptward.services import ingestion, ties, trace_imports, traces
from promptward.services.context import WorkspaceContext
from promptward.services.ties import TieResolutionResult, TieRule
from promptward.services.trace_imports import TraceImportChange
from promptward.services.traces import Decision, TraceDetails, TraceInput


class TracesApi:
    """Edit traces: corrections, acceptances and ratings of a model's outputs. `datasets.curate` makes them examples."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def add(
        self,
        prompt_id: str,
        *,
        accepted: Mapping[str, Any] | None = None,
        call_id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        proposed: Mapping[str, Any] | None = None,
        decision: Decision | None = None,
        reason: str | None = None,
        customer: str | None = None,
        group: str | None = None,
        moment: CaptureMoment = "final_acceptance",
        privacy: Privacy = "internal",
    ) -> TraceRecordingResult:
        """Record one edit trace as the workbench's person.

        Pass `accepted` or `decision`. Identify the output either by `call_id`, or by `inputs` and `proposed`.

        Args:
            prompt_id: The id of the prompt.
            accepted: The correct outputs, by name. An omitted output is accepted as proposed.
            call_id: The id of a recorded call.
            inputs: The inputs by name, if the call was not recorded.
            proposed: The model's outputs by name, if the call was not recorded.
            decision: `accept` to confirm the proposed output, `reject` to rate it as wrong, or `skip` for no label.
            reason: The explanation for the edit. It is shown to the optimizer, and may become a lesson.
            customer: The customer whose content this is, for `forget`.
            group: A key for related inputs, such as a conversation id. A group shares one split.
            moment: When the edit was captured. An `intermediate_save` never becomes a label.
            privacy: `public`, `internal` or `restricted`. Restricted traces are not curated until they are redacted.

        Returns:
            The counts, the id of the trace, and the lesson or casebook entry that it created, if any.

        Raises:
            PromptNotFoundError: No prompt has this id.
            CallNotFoundError: No recorded call has the id `call_id`.
            InvalidArgumentError: The combination of arguments is invalid, or a field name is unknown.
            InvalidTraceError: A value does not match its field, or a sampled call is rejected without a correction.
        """
        trace_input = TraceInput(
            prompt_id=prompt_id,
            accepted=accepted or {},
            call_id=call_id,
            inputs=inputs or {},
            proposed=proposed or {},
            decision=decision,
            reason=reason,
            customer=customer,
            group=group,
            capture_moment=moment,
            privacy=privacy,
        )
        return add_trace_and_learn(self._context, trace_input)

    def import_file(
        self,
        prompt_id: str,
        file: str | os.PathLike[str],
        *,
        privacy: Privacy = "internal",
        random_sample: bool = False,
        **selection: Unpack[SelectionOptions],
    ) -> TraceRecordingResult:
        """Import edit traces from a file, such as a completed review sheet. If any row is invalid, nothing is imported.

        Repeating an import adds nothing. Its stored traces take `random_sample` and `privacy`, unless those are the
        defaults.

        Args:
            prompt_id: The id of the prompt.
            file: A CSV, TSV, Excel, JSON, JSON Lines or Parquet file. It needs the column `accepted` or `decision`, and
                either `call_id` or the inputs.
            privacy: `public`, `internal` or `restricted`. Restricted traces are not curated until they are redacted.
            random_sample: Whether the rows were sampled at random, independently of the model's results. Only sampled
                traces can become new validation or holdout examples.
            **selection: Options that select rows and columns. See `SelectionOptions`.

        Returns:
            The counts of added, duplicate and skipped traces.

        Raises:
            PromptNotFoundError: No prompt has this id.
            FileAccessError: The file cannot be read.
            UnsupportedFormatError: The file extension is not supported.
            InvalidFileError: The file cannot be parsed.
            LimitExceededError: The file or one of its cells is too large.
            MissingColumnError: A required column is missing.
            AmbiguousTableError: Several sheets, arrays or columns match.
            InvalidArgumentError: A `selection` option names an unknown field, sheet or value.
            InvalidRowsError: Rows are invalid.
            InvalidTraceError: A sampled call is rejected without a correction.
            EmptyImportError: The file has no reviewed rows.
        """
        counts = trace_imports.import_traces(
            self._context, prompt_id, Path(file), Selection(**selection), privacy=privacy, is_sampled=random_sample
        )
        return TraceRecordingResult.from_counts(counts)

    def list_imports(self, prompt_id: str) -> list[TraceImport]:
        """List the files that `import_file` has imported.

        Args:
            prompt_id: The id of the prompt.

        Returns:
            The imports, oldest first.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return trace_imports.list_trace_imports(self._context, prompt_id)

    def undo_import(self, import_id: str) -> TraceImportChange:
        """Delete the traces of an import, except those that another import also has.

        Args:
            import_id: The id of the import.

        Returns:
            The import, and the number of deleted traces.

        Raises:
            TraceImportNotFoundError: No import has this id.
        """
        return trace_imports.undo_import(self._context, import_id)

    def reclassify(
        self, import_id: str, *, random_sample: bool | None = None, privacy: Privacy | None = None
    ) -> TraceImportChange:
        """Change whether an import is a random sample, or its privacy class. A restricted trace stays restricted.

        Args:
            import_id: The id of the import.
            random_sample: Whether its rows were chosen independently of the model's results. By default, unchanged.
            privacy: `public`, `internal` or `restricted`. By default, unchanged.

        Returns:
            The import, and the number of changed traces.

        Raises:
            TraceImportNotFoundError: No import has this id.
            InvalidArgumentError: Neither class is given, or the import is restricted.
            InvalidTraceError: A row of a random sample would be rejected without a correction.
        """
        return trace_imports.reclassify_import(self._context, import_id, random_sample=random_sample, privacy=privacy)

    def pull(
        self, prompt_id: str, experiment: str, *, tracking_uri: str | None = None, privacy: Privacy = "internal"
    ) -> TraceRecordingResult:
        """Import the expectations and feedback on the traces of an MLflow experiment.

        Args:
            prompt_id: The id of the prompt.
            experiment: The name of the MLflow experiment.
            tracking_uri: The MLflow tracking URI. By default, that of the workspace.
            privacy: `public`, `internal` or `restricted`. Restricted traces are not curated until they are redacted.

        Returns:
            The counts of added and duplicate traces, and the 20 most common skip reasons.

        Raises:
            PromptNotFoundError: No prompt has this id.
            InvalidArgumentError: MLflow has no experiment of this name.
            MlflowConfigurationError: `tracking_uri` is not the address of an MLflow store.
            MlflowUnavailableError: MLflow cannot be reached or read.
        """
        counts = traces.pull_mlflow_traces(
            self._context, prompt_id, experiment, tracking_uri=tracking_uri, privacy=privacy
        )
        return TraceRecordingResult.from_counts(counts)

    def latest(
        self, prompt_id: str, last: int = 20, *, restricted: bool = False, after: str | None = None
    ) -> list[TraceDetails]:
        """List the most recent edit traces, except those for holdout inputs or other people's casebook projects.

        Args:
            prompt_id: The id of the prompt.
            last: The maximum number of traces to return.
            restricted: Whether to list only restricted traces. By default, all traces that the caller may read.
            after: For pagination, the id of the last trace of the previous page.

        Returns:
            The traces with their diffs, newest first.

        Raises:
            PromptNotFoundError: No prompt has this id.
            TraceNotFoundError: `after` does not identify one trace.
            PermissionDeniedError: `restricted` is set, and the caller may not read restricted data.
        """
        return traces.list_traces(self._context, prompt_id, last, restricted=restricted, after=after)

    def settle(self, trace_id: str, accepted: Mapping[str, Any] | None = None) -> TraceRecordingResult:
        """Resolve conflicting labels for an input, by recording a trace that outranks all others.

        Args:
            trace_id: The id, or a unique id prefix, of a trace for the input.
            accepted: The correct outputs, by name. By default, the label of that trace.

        Returns:
            The counts, and the id of the new trace. The dataset changes at the next `datasets.curate`.

        Raises:
            TraceNotFoundError: `trace_id` does not identify one trace.
            InvalidArgumentError: `accepted` has an unknown output name.
            InvalidTraceError: The label is invalid, or neither the trace nor `accepted` provides one.
        """
        counts = ties.settle_trace(self._context, trace_id, accepted)
        return TraceRecordingResult.from_counts(counts)

    def settle_all(self, prompt_id: str, keep: TieRule, *, person: str | None = None) -> TieResolutionResult:
        """Resolve every tie of a prompt by one rule, as `settle` would.

        Args:
            prompt_id: The id of the prompt.
            keep: `majority` for the label with the most traces, or `latest` for the most recent label.
            person: Consider only this person's labels.

        Returns:
            The numbers of resolved and remaining ties.

        Raises:
            PromptNotFoundError: No prompt has this id.
            InvalidArgumentError: `keep` is invalid.
        """
        return ties.settle_ties(self._context, prompt_id, keep, person)

    def redact(
        self, prompt_id: str, trace_ids: Sequence[str] = (), *, remove: Sequence[str] = (), dry_run: bool = False
    ) -> list[TraceDetails]:
        """Remove identifiers from restricted traces, and record in the journal that they may be curated.

        The redacted trace permanently replaces the original. Names are not detected: pass them in `remove`.

        Args:
            prompt_id: The id of the prompt.
            trace_ids: The ids or id prefixes of the traces. By default, all restricted traces outside the holdout.
            remove: Additional words or phrases to remove.
            dry_run: Whether to return the redacted traces without storing them.

        Returns:
            The redacted traces.

        Raises:
            PromptNotFoundError: No prompt has this id.
            TraceNotFoundError: An id does not identify one trace.
            InvalidArgumentError: A trace is not restricted, or belongs to another prompt.
        """
        return traces.redact_traces(self._context, prompt_id, trace_ids, remove=remove, dry_run=dry_run)

    def take_spool(self, directory: str | os.PathLike[str] | None = None) -> None:
        """Move the records that applications wrote to a spool into the store.

        Every method that reads calls or traces does this for the workspace's spool. Invalid records are dropped with a
        warning.

        Args:
            directory: The spool directory. By default, the workspace's.

        Raises:
            FileAccessError: `directory` is not a directory.
        """
        ingestion.ingest_spool(self._context, Path(directory) if directory else None)
