"""Ingests applications' records into the store, and loads the schema that calls and traces are validated against."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from promptward.common.records import Record
from promptward.datasets.traces.ingestor import EvidenceIngestor, EvidenceSchema
from promptward.datasets.traces.spool_reader import SpoolReader, SpoolRecord, parse_batches
from promptward.errors import FileAccessError, PromptwardError
from promptward.governance.history.erasures import build_erasure_filter
from promptward.governance.history.journal_view import JournalView
from promptward.programs.definition import ProgramFile
from promptward.programs.release import Program
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.spool import SPOOL_DIRECTORY, Spool
from promptward.services.context import WorkspaceContext
from promptward.store import Writer, retry_on_preemption
from promptward.workspace import Workspace


class IngestionResult(Record):
    """The counts of received records that were not stored. All other records are in the store.

    Attributes:
        waiting: The number of corrections, ratings and signals whose call has not arrived. They are retried for a week.
        dropped: The number of discarded records, by reason.
    """

    waiting: int
    dropped: dict[str, int]


def load_evidence_schema(workspace: Workspace, journal: JournalView, prompt_id: str) -> EvidenceSchema:
    """Merge the current program with that of the latest open proposal, so that a new field can collect examples.

    An input is private as soon as the program file declares it, without approval.
    """
    path = workspace.get_program_file(prompt_id)
    return _build_evidence_schema(journal, prompt_id, ProgramFile.read(path) if path.exists() else None)


def _build_evidence_schema(journal: JournalView, prompt_id: str, program_file: ProgramFile | None) -> EvidenceSchema:
    history = journal.load_prompt_history(prompt_id)
    latest = history.proposals[-1]
    proposals = [history.current_proposal]
    if not history.find_closing_entry(latest.proposal_id):
        proposals.append(latest)
    programs = [history.load_release(proposal.candidate).program for proposal in proposals]
    private_names = {name for program in programs for name in program.private_inputs}
    private_names.update(program_file.private_inputs if program_file else ())
    inputs = {
        field.name: field.replace(private=field.name in private_names or None)
        for program in programs
        for field in program.inputs
    }
    outputs = {field.name: field for program in programs for field in program.outputs}
    tools = {tool.name: tool for program in programs for tool in program.tools or ()}
    merged_program = Program.parse(
        {"inputs": [*inputs.values()], "outputs": [*outputs.values()], "tools": [*tools.values()] or None},
        "The proposed program",
    )
    return EvidenceSchema(
        merged_program,
        history.load_evaluation_config(journal.load_policy()).metric,
        (program_file and program_file.edits) or {},
    )


def create_ingestor(workspace: Workspace, writer: Writer) -> EvidenceIngestor:
    journal = JournalView(writer)
    prompt_ids = set(journal.list_prompt_ids())

    @cache
    def find_schema(prompt_id: str) -> EvidenceSchema | None:
        with suppress(PromptwardError):  # the monitor and `forget` must work while a program file is invalid
            return load_evidence_schema(workspace, journal, prompt_id)
        return _build_evidence_schema(journal, prompt_id, None) if prompt_id in prompt_ids else None

    return EvidenceIngestor(writer, find_schema, build_erasure_filter(journal))


def get_workspace_spool(workspace: Workspace) -> Spool:
    return Spool(workspace.get_state_path(SPOOL_DIRECTORY))


def ingest_records(context: WorkspaceContext, lines: Iterable[bytes]) -> IngestionResult:
    """Store `lines` with one transaction per batch. The write lock is free while the next batch is parsed."""
    waiting_count = 0
    drop_counts = Counter[str]()
    for batch in parse_batches(lines, drop_counts):
        reader = _store_batch(context, batch)
        for record in reader.pending_records:
            get_workspace_spool(context.workspace).append(format_canonical_json(record).encode(), max_bytes=sys.maxsize)
        waiting_count += len(reader.pending_records)
        drop_counts.update(reader.drop_counts)
    return IngestionResult(waiting=waiting_count, dropped=drop_counts)


@retry_on_preemption
def _store_batch(context: WorkspaceContext, batch: list[SpoolRecord]) -> SpoolReader:
    with context.write_transaction() as writer:
        reader = SpoolReader(create_ingestor(context.workspace, writer), JournalView(writer).list_environments())
        reader.store_batch(batch)
        for feature in context.features:
            if feature.on_traces_ingested:
                feature.on_traces_ingested(writer, reader.explained_traces)
    return reader


def ingest_spool(context: WorkspaceContext, directory: Path | None = None) -> None:
    """Move the records in the spool `directory`, by default the workspace's, into the store."""
    if directory and not directory.is_dir():
        raise FileAccessError(f"{directory} is not a directory.")
    spool = Spool(directory) if directory else get_workspace_spool(context.workspace)
    if spool.is_empty():
        return
    from filelock import FileLock

    with FileLock(spool.directory / "taking.lock", mode=0o600):
        for path in spool.rotate_files():
            with path.open("rb") as file:
                result = ingest_records(context, file)
            path.unlink()
            for reason, count in result.dropped.items():
                context.add_warning(f"Records from applications dropped because {reason}: {count:,}.")


@contextmanager
def evidence_transaction(context: WorkspaceContext, prompt_id: str) -> Iterator[tuple[Writer, EvidenceSchema]]:
    """Ingest the workspace's spool, and then open a write transaction."""
    ingest_spool(context)
    with context.write_transaction() as writer:
        yield writer, load_evidence_schema(context.workspace, JournalView(writer, context.environment), prompt_id)
