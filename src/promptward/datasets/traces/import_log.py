"""The files that edit traces were imported from, so that an import can be undone or reclassified."""

from datetime import datetime

from promptward.common.records import Record, TaggedRecord
from promptward.errors import TraceImportNotFoundError
from promptward.protocol.evidence import Privacy
from promptward.store import Reader, Writer, observations
from promptward.store.observations import ObservationRow


class TraceImport(Record):
    """One imported file of edit traces.

    Attributes:
        import_id: The id for `traces.undo_import` and `traces.reclassify`. The same traces always give the same id.
        prompt_id: The id of the prompt.
        file: The file's name.
        person: Who imported it.
        at: When it was first imported.
        traces: The number of distinct traces in it.
        random_sample: Whether its rows count as a random sample.
        privacy: The privacy class that was given for its rows.
    """

    import_id: str
    prompt_id: str
    file: str
    person: str
    at: datetime
    traces: int
    random_sample: bool
    privacy: Privacy


class StoredImport(TaggedRecord):
    stored_kind = "TraceImport"

    summary: TraceImport
    trace_ids: tuple[str, ...]


def save_import(writer: Writer, stored: StoredImport) -> None:
    import_id = stored.summary.import_id
    delete_import(writer, import_id)
    observations.add_observations(writer, [ObservationRow(stored.summary.prompt_id, stored, key=_get_key(import_id))])


def delete_import(writer: Writer, import_id: str) -> None:
    observations.delete_observation(writer, _get_key(import_id))


def list_imports(reader: Reader, prompt_id: str | None = None) -> list[StoredImport]:
    """Return the imports, oldest first."""
    imports = observations.iterate_observations(reader, StoredImport, prompt_id)
    return sorted(imports, key=lambda stored: stored.summary.at)


def get_import(reader: Reader, import_id: str) -> StoredImport:
    for stored in list_imports(reader):
        if stored.summary.import_id == import_id:
            return stored
    raise TraceImportNotFoundError(f"There is no import {import_id!r}. `promptward trace imports ID` lists them.")


def _get_key(import_id: str) -> str:
    return f"{StoredImport.stored_kind}:{import_id}"
