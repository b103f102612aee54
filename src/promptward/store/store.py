"""Opens and migrates the database, and provides transactions and locks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from sqlalchemy import Connection, Engine, delete, inspect, select, text
from sqlalchemy.exc import DBAPIError

from promptward.errors import (
    FilePublicationError,
    StoreUnavailableError,
    UnsupportedFormatError,
)
from promptward.protocol.state_directory import protect_state_directory
from promptward.store import staging, tables
from promptward.store.databases import LOCK_TIMEOUT_SECONDS, open_database
from promptward.store.preemption import POLL_SECONDS, PreemptionWatcher, is_preemptible, retry_on_preemption
from promptward.store.session import JournalCache, Reader, Writer
from promptward.workspace import Workspace

_migration_lock = threading.Lock()  # Alembic keeps its state in module globals
# Called before the commit of each transaction that appended to the journal.
pre_commit_hook = ContextVar[Callable[[Writer], None] | None]("pre_commit_hook", default=None)


class Store:
    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root
        self._cache = JournalCache()
        protect_state_directory(workspace.root)
        self.database = open_database(workspace)
        if not self._has_current_schema():
            self._migrate()
        with self._transaction(self.database.read_engine) as connection:
            self._publish_files(connection)

    def close(self) -> None:
        self.database.write_engine.dispose()

    @contextmanager
    def read_transaction(self) -> Iterator[Reader]:
        with self._transaction(self.database.read_engine) as connection:
            yield Reader(connection, self._cache)

    @contextmanager
    def write_transaction(self, *, priority: bool = False) -> Iterator[Writer]:
        """Yield a writer. With `priority`, precede waiting writers and abort any under `retry_on_preemption`."""
        watcher = PreemptionWatcher()
        if not priority:
            self._wait_for_priority_writers()
        with (
            self._translate_errors(),
            self.database.request_priority() if priority else nullcontext(),
            self.database.write_engine.connect() as connection,
        ):
            connection.begin()
            self.database.lock_for_writing(connection)
            self._publish_files(connection)
            connection.execute(delete(tables.staged_files))
            if is_preemptible.get() and not priority:
                watcher.start(self._is_priority_requested, self.database.prepare_abort(connection, watcher))
            writer = Writer(connection, self._cache, self._root, before_staging=watcher.stop)
            with watcher.stop_on_exit(connection.invalidate):
                yield writer
            if writer.has_journalled and (hook := pre_commit_hook.get()):
                hook(writer)
            connection.commit()
        for target, staged in writer.staged_files.items():
            try:
                staging.publish_file(target, staged.name)
            except OSError as error:
                raise FilePublicationError(
                    f"The change is in the journal, but {target} could not be replaced: {error.strerror}. "
                    "Fix the cause, and the next command will publish the file."
                ) from error

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """Acquire a lock across all machines, and yield whether it was acquired. Process exit releases it."""
        with self._translate_errors(), self.database.lock(name, wait=wait) as is_acquired:
            yield is_acquired

    @retry_on_preemption
    def flush_deletions(self) -> None:
        watcher = PreemptionWatcher()
        watcher.start(self._is_priority_requested, lambda: None)
        with watcher.stop_on_exit(), self._translate_errors():
            self.database.flush_deletions(watcher)

    def _is_priority_requested(self) -> bool:
        try:
            return self.database.is_priority_requested()
        except DBAPIError:  # the transaction's own connection reports the outage
            return False

    def _wait_for_priority_writers(self) -> None:
        """Wait for any rollback. SQLite's lock has no queue, so a series of short transactions could starve it."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while self._is_priority_requested() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        with self._translate_errors(), engine.begin() as connection:
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            raise StoreUnavailableError(
                f"Cannot use the store {self.database.name}: {cause}. Nothing was changed."
            ) from error

    def _publish_files(self, connection: Connection) -> None:
        for path, staged_as in connection.execute(select(tables.staged_files)):
            staging.publish_file(self._root / path, staged_as)

    def _has_current_schema(self) -> bool:
        with self._transaction(self.database.read_engine) as connection:
            if not inspect(connection).has_table("alembic_version"):
                return False
            revision: str = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
        if revision > tables.REVISION:
            raise UnsupportedFormatError(
                f"{self.database.name} was written by a newer Promptward (schema {revision}). Upgrade it."
            )
        return revision == tables.REVISION

    def _migrate(self) -> None:
        from alembic import command, config

        alembic_config = config.Config()
        alembic_config.set_main_option("script_location", "promptward.store:migrations")
        with _migration_lock, self.lock("migration"), self._transaction(self.database.write_engine) as connection:
            alembic_config.attributes["connection"] = connection
            command.upgrade(alembic_config, "head")
