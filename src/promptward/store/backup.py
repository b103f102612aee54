"""Backs up and restores the store as JSON Lines: a header, one line per row, and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select
from sqlalchemy.exc import StatementError

from promptward.common.files import check_output_path
from promptward.errors import (
    CorruptBackupError,
    FileAccessError,
    InvalidBackupError,
    RestoreConflictError,
    UnsupportedFormatError,
)
from promptward.protocol.digests import format_canonical_json
from promptward.store import staging, tables
from promptward.store.journal import JournalHead
from promptward.store.rows import insert_new, split_batches, stream_rows
from promptward.store.session import Reader, Writer

_MAX_HEADER_BYTES = 1000
_TRANSIENT_TABLES = (tables.staged_files, tables.requests)
_TABLES = {name: table for name, table in tables.metadata.tables.items() if table not in _TRANSIENT_TABLES}
_UNJOURNALLED_KEYS = (tables.calls.c.call_id, tables.traces.c.trace_id, tables.observations.c.hash)


def write_backup(reader: Reader, path: Path) -> int:
    """Write a backup and return its row count. It contains the holdout, so only its owner can read it."""
    check_output_path(path, can_overwrite=lambda prefix: _is_earlier_backup(reader, prefix))
    checksum = hashlib.sha256()
    row_count = -1
    with staging.open_private_file(path) as file:
        for line in _iterate_backup_lines(reader):
            checksum.update(line.encode())
            file.write(line)
            row_count += 1
        file.write(_format_line({"sha256": checksum.hexdigest()}))
    return row_count


def read_backup_head(path: Path) -> JournalHead | None:
    """Return the journal head of the backup at `path`, or None if no readable backup is there."""
    try:
        with path.open("rb") as file:
            return _parse_head(file.readline(_MAX_HEADER_BYTES))
    except OSError:
        return None


def _parse_head(prefix: bytes) -> JournalHead | None:
    try:
        return JournalHead(*json.loads(prefix.partition(b"\n")[0])["head"])
    except ValueError, LookupError, TypeError:
        return None


def _is_earlier_backup(reader: Reader, prefix: bytes) -> bool:
    """Return whether `prefix` is empty or starts a backup of this journal, and so is safe to overwrite."""
    if not (head := _parse_head(prefix)):
        return not prefix
    return not head.seq or reader.get_entry_hash(head.seq) == head.hash


def _iterate_backup_lines(reader: Reader) -> Iterator[str]:
    yield _format_line({"promptward_backup": tables.REVISION, "head": reader.get_head()})
    for name, table in _TABLES.items():
        for row in stream_rows(reader.connection, select(table).order_by(*table.primary_key)).mappings():
            yield _format_line({"table": name, "row": dict(row)})


def _format_line(value: object) -> str:
    return f"{format_canonical_json(value)}\n"


def restore_backup(writer: Writer, path: Path) -> int:
    """Replace the store's content and return the row count. Refuse if the store has data that the backup lacks."""
    head = writer.get_head()
    row_count = 0
    existing_keys = {key: set(stream_rows(writer.connection, select(key)).scalars()) for key in _UNJOURNALLED_KEYS}
    for table in _TABLES.values():
        if head.seq or table is not tables.observations:  # a clone with no journal keeps its observations
            writer.connection.execute(delete(table))
    try:
        for name, lines in groupby(_read_verified_rows(path), key=lambda line: line["table"]):
            for rows in split_batches(line["row"] for line in lines):
                if _TABLES[name] is tables.observations:
                    insert_new(writer.connection, tables.observations, rows)
                else:
                    writer.connection.execute(insert(_TABLES[name]), rows)
                row_count += len(rows)
    except OSError as error:
        raise FileAccessError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, KeyError, TypeError, RecursionError, StatementError:
        raise InvalidBackupError(f"{path} is corrupt, or is not a backup. Nothing was restored.") from None
    for problem in writer.find_integrity_errors():
        raise CorruptBackupError(f"{path} is a backup of a corrupt store: {problem}. Nothing was restored.")
    lost = ["journal entries"] if head.seq and writer.get_entry_hash(head.seq) != head.hash else []
    for key, keys in existing_keys.items():
        keys.difference_update(stream_rows(writer.connection, select(key)).scalars())
        lost += [key.table.name] if keys else []
    if lost:
        raise RestoreConflictError(
            f"This store has {' and '.join(lost)} that {path} lacks, and restoring would lose them. To restore anyway, "
            "use an empty store: rename the .promptward directory or, on PostgreSQL, configure a new database."
        )
    return row_count


def _read_verified_rows(path: Path) -> Iterator[dict[str, Any]]:
    checksum = hashlib.sha256()
    with path.open(encoding="utf-8-sig", newline="\n") as file:
        for index, line in enumerate(filter(str.strip, file)):
            value = json.loads(line)
            if value == {"sha256": checksum.hexdigest()}:
                return
            checksum.update(_format_line(value).encode())
            if index:
                yield value
            elif value["promptward_backup"] > tables.REVISION:  # the migrations so far only add tables
                raise UnsupportedFormatError(f"{path} was written by a newer Promptward. Upgrade it.")
    raise InvalidBackupError(f"{path} was truncated or altered: its checksum does not match. Nothing was restored.")
