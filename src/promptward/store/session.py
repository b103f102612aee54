"""The read and write operations that are available inside a transaction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from sqlalchemy import Connection, Executable, bindparam, delete, func, insert, select, update

from promptward.common.records import Record, TaggedRecord
from promptward.common.timestamps import get_current_time
from promptward.errors import StoreCorruptionError, StoreUnavailableError
from promptward.protocol.digests import compute_text_digest
from promptward.store import staging, tables
from promptward.store.journal import EMPTY_INDEX, EntryIndex, JournalEntry, JournalHead, find_chain_errors
from promptward.store.rows import select_matching, stream_rows

# Built once, since building them takes longer than running them.
_SELECT_ENTRY_HASH = select(tables.journal.c.hash).where(tables.journal.c.seq == bindparam("seq"))
_COUNT_SUBJECT_ENTRIES = select(func.count()).where(
    tables.journal.c.subject == bindparam("subject"), tables.journal.c.seq <= bindparam("seq")
)
_SELECT_BLOB = select(tables.blobs.c.content).where(tables.blobs.c.hash == bindparam("hash"))


@dataclass(frozen=True)
class JournalCache:
    """What a store's transactions have read and verified, so that a long history is read only once in a process."""

    entries_by_subject: dict[str, EntryIndex] = field(default_factory=dict)
    records_by_hash: dict[str, Any] = field(default_factory=dict)


class Reader:
    """A consistent snapshot of the store. Entries and records are verified against their hashes when read."""

    def __init__(self, connection: Connection, cache: JournalCache) -> None:
        self.connection = connection
        self._cache = cache

    def get_head(self) -> JournalHead:
        row = self.connection.execute(select(tables.head)).first()
        if row is None:
            raise StoreCorruptionError("the journal's head is missing")
        return JournalHead(*row)

    def list_entries(
        self, *events: str, subject: str | None = None, proposal_id: str | None = None, last: int | None = None
    ) -> list[JournalEntry]:
        """Return the matching entries, oldest first. `last` keeps only that many of the newest."""
        columns = tables.journal.c
        query = select(tables.journal).order_by(columns.seq.desc()).limit(last)
        if events:
            query = query.where(columns.event.in_(events))
        if subject:
            query = query.where(columns.subject == subject)
        if proposal_id:
            query = query.where(columns.proposal_id == proposal_id)
        return self._read_verified_entries(query)[::-1]

    def load_subject_entries(self, subject: str) -> EntryIndex:
        index = self._cache.entries_by_subject.get(subject, EMPTY_INDEX)
        # An aborted transaction, a restore or a repair can invalidate the cached entries.
        if index.last and not self._has_entries(index.last, index.size):
            index = EMPTY_INDEX
        if new_entries := self.list_entries_after(index.last.seq if index.last else 0, subject=subject):
            self._cache.entries_by_subject[subject] = index = index.extend(new_entries)
        return index

    def load_entry_records[R: Record](self, record_type: type[R], entries: Sequence[JournalEntry]) -> list[R]:
        """Load the record of each of `entries`, in bulk."""
        records = self._cache.records_by_hash
        missing_hashes = {entry.record for entry in entries if entry.record not in records}
        blobs = tables.blobs
        contents = dict(select_matching(self.connection, select(blobs), blobs.c.hash, missing_hashes))
        for content_hash in missing_hashes:
            records[content_hash] = _parse_record(record_type, content_hash, contents.get(content_hash))
        return [records[entry.record] for entry in entries]

    def list_entries_after(
        self, seq: int, *events: str, subject: str | None = None, limit: int | None = None
    ) -> list[JournalEntry]:
        columns = tables.journal.c
        query = select(tables.journal).where(columns.seq > seq).order_by(columns.seq).limit(limit)
        query = query if subject is None else query.where(columns.subject == subject)
        return self._read_verified_entries(query.where(columns.event.in_(events)) if events else query)

    def list_latest_entries(self, *events: str, until: str | None = None) -> list[JournalEntry]:
        """Return the newest entry among `events` for each subject and environment."""
        columns = tables.journal.c
        latest_seqs = (
            select(func.max(columns.seq))
            .where(columns.event.in_(events))
            .group_by(columns.subject, columns.environment)
        )
        latest_seqs = latest_seqs.where(columns.at <= until) if until else latest_seqs
        return self._read_verified_entries(
            select(tables.journal).where(columns.seq.in_(latest_seqs)).order_by(columns.subject, columns.environment)
        )

    def list_unresolved_entries(self, event: str, *resolving_events: str, environment: str) -> list[JournalEntry]:
        """Return the entries of `event` whose proposal has none of `resolving_events` in `environment`."""
        columns = tables.journal.c
        in_environment = func.coalesce(columns.environment, environment) == environment
        resolved_ids = select(columns.proposal_id).where(
            columns.event.in_(resolving_events), columns.proposal_id.is_not(None), in_environment
        )
        query = select(tables.journal).where(columns.event == event, columns.proposal_id.not_in(resolved_ids))
        return self._read_verified_entries(query.order_by(columns.seq))

    def list_subjects(self, event: str) -> list[str]:
        columns = tables.journal.c
        return sorted(self.connection.scalars(select(columns.subject).where(columns.event == event).distinct()))

    def list_environments(self) -> list[str]:
        column = tables.journal.c.environment
        return list(self.connection.scalars(select(column).where(column.is_not(None)).distinct()))

    def count_entries(self, event: str) -> int:
        return self.connection.execute(select(func.count()).where(tables.journal.c.event == event)).scalar_one()

    def get_entry_hash(self, seq: int) -> str | None:
        entry_hash: str | None = self.connection.scalar(_SELECT_ENTRY_HASH, {"seq": seq})
        return entry_hash

    def find_blob(self, content_hash: str) -> str | None:
        """Return the content, or None if it is missing or does not match its hash."""
        content: str | None = self.connection.scalar(_SELECT_BLOB, {"hash": content_hash})
        return content if _is_intact(content, content_hash) else None

    def get_record[R: Record](self, record_type: type[R], content_hash: str) -> R:
        return _parse_record(record_type, content_hash, self.connection.scalar(_SELECT_BLOB, {"hash": content_hash}))

    def require_complete_journal(self) -> None:
        """Raise if an entry is missing. A deleted entry could hide a rejection or a holdout attempt."""
        entry_count = self.connection.execute(select(func.count()).select_from(tables.journal)).scalar_one()
        head = self.get_head()
        if entry_count != head.seq or (head.seq and self.get_entry_hash(head.seq) != head.hash):
            raise StoreCorruptionError(f"the journal should have {head.seq} entries, and has {entry_count}")

    def find_integrity_errors(self) -> Iterator[str]:
        """Yield a description of each journal entry or record that is missing or does not match its hash."""
        journal = tables.journal
        blobs = tables.blobs
        rows = stream_rows(self.connection, select(journal).order_by(journal.c.seq))
        yield from find_chain_errors((JournalEntry(*row) for row in rows), self.get_head())
        for content_hash, content in stream_rows(self.connection, select(blobs)):
            if not _is_intact(content, content_hash):
                yield f"record {content_hash[:12]} was altered"
        for seq in self.connection.scalars(select(journal.c.seq).where(journal.c.record.not_in(select(blobs.c.hash)))):
            yield f"the record of journal entry {seq} is missing"

    def _has_entries(self, last: JournalEntry, count: int) -> bool:
        """Return whether the journal has `last`, as entry number `count` of its subject."""
        actual_count = self.connection.scalar(_COUNT_SUBJECT_ENTRIES, {"subject": last.subject, "seq": last.seq})
        return actual_count == count and self.get_entry_hash(last.seq) == last.hash

    def _read_verified_entries(self, query: Executable) -> list[JournalEntry]:
        entries = list(map(JournalEntry._make, self.connection.execute(query).all()))
        for entry in entries:
            if entry.hash != entry.compute_hash():
                raise StoreCorruptionError(f"journal entry {entry.seq} was altered")
        return entries


def _is_intact(content: str | None, content_hash: str) -> TypeGuard[str]:
    return content is not None and compute_text_digest(content) == content_hash


def _parse_record[R: Record](record_type: type[R], content_hash: str, content: str | None) -> R:
    if not _is_intact(content, content_hash):
        raise StoreCorruptionError(f"the {record_type.__name__} {content_hash[:12]} is missing or was altered")
    return record_type.model_validate_json(content)


class Writer(Reader):
    """A transaction that holds the store's exclusive write lock."""

    def __init__(
        self, connection: Connection, cache: JournalCache, root: Path, before_staging: Callable[[], None]
    ) -> None:
        super().__init__(connection, cache)
        self._root = root
        self._before_staging = before_staging
        self.has_journalled = False
        self.staged_files: dict[Path, Path] = {}

    def put_record(self, record: Record) -> str:
        return self.put_blob(record.content_hash, record.to_canonical_json)

    def put_blob(self, content_hash: str, serialize: Callable[[], str]) -> str:
        blobs = tables.blobs
        if not self.connection.scalar(select(blobs.c.hash).where(blobs.c.hash == content_hash)):
            self.connection.execute(insert(blobs).values(hash=content_hash, content=serialize()))
        return content_hash

    def append_entry(
        self,
        event: str,
        subject: str,
        record: Record,
        *,
        actor: str,
        proposal_id: str | None = None,
        environment: str | None = None,
    ) -> JournalEntry:
        head = self.get_head()
        at = get_current_time().isoformat(timespec="milliseconds")
        entry = JournalEntry(
            head.seq + 1, at, actor, event, subject, proposal_id, environment, self.put_record(record), head.hash, ""
        )
        entry = entry._replace(hash=entry.compute_hash())
        self.connection.execute(insert(tables.journal).values(entry._asdict()))
        self.connection.execute(update(tables.head).values(seq=entry.seq, hash=entry.hash))
        self.has_journalled = True
        return entry

    def write_file(self, path: Path, text: str) -> None:
        """Write `path` atomically, if and only if this transaction commits."""
        self._before_staging()  # staging deletes other staged files, which is safe only while the lock is held
        try:
            self.staged_files[path] = staging.stage_file(path, text)
        except OSError as error:
            raise StoreUnavailableError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from error
        relative_path = path.relative_to(self._root).as_posix()
        table = tables.staged_files
        self.connection.execute(delete(table).where(table.c.path == relative_path))
        self.connection.execute(insert(table).values(path=relative_path, staged_as=self.staged_files[path].name))

    def enqueue_message(self, message: TaggedRecord) -> None:
        """Add `message` to the outbox, for delivery to MLflow after the commit."""
        self.connection.execute(
            insert(tables.outbox).values(kind=message.stored_kind, content=message.to_canonical_json())
        )
