"""Synchronizes with a server from two background threads. The application's threads access only local files."""

import atexit
import hashlib
import json
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from promptward.errors import (
    FileAccessError,
    PromptwardError,
    ServerUnavailableError,
    TokenRejectedError,
)
from promptward.protocol.spool import Spool
from promptward.runtime.client import Prompts
from promptward.runtime.recorder import emit_warning
from promptward.runtime.releases_cache import ReleasesCache
from promptward.runtime.transport import ServerTransport

_LONG_POLL_SECONDS = 25  # proxies close idle connections after 30 or 60 seconds
_COMPACTION_DELAY_SECONDS = (3, 10)  # a range, so that the applications do not all fetch at once
_REQUEST_TIMEOUT_SECONDS = 5
_BATCH_BYTES = 500_000
_RETRY_INTERVAL_SECONDS = 1


class SyncClient:
    """Caches a server's releases in a local directory, and delivers that directory's spool to the server.

    Processes on one machine can share the directory: a fetch or a delivery by one serves all of them.
    """

    def __init__(self, transport: ServerTransport, directory: Path | None) -> None:
        self._transport = transport
        self.url = transport.url
        base_directory = directory or _get_default_directory()
        self.spool = Spool(base_directory / hashlib.sha256(self.url.encode()).hexdigest()[:16])
        self.cache = ReleasesCache(self.spool.directory, self.url)
        self._stopped = False
        self._start_markers = dict[int, object]()
        self._delivery_locks: dict[int, threading.Lock] = {}
        # In bytes, so that delivery of a large file resumes after a connection failure.
        self._delivered_offsets: dict[Path, int] = {}

    def open(self) -> None:
        """Fetch the releases, or fall back to the cached ones, and start the background threads."""
        try:
            self.spool.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._fetch_complete_file()
        except OSError as error:
            raise FileAccessError(
                f"Cannot cache the releases in {self.spool.directory}: {error.strerror}. Pass spool=DIRECTORY."
            ) from None
        except PromptwardError as error:
            # A rejected token is fatal even with a cache, because the client would never receive a rollback.
            if isinstance(error, TokenRejectedError) or not self.cache.path.exists():
                raise
            emit_warning(f"Serving the last good releases. {error}")
        atexit.register(self.close)
        self.start_threads()

    def start_threads(self) -> None:
        """Start the background threads once per process, because threads do not survive a fork."""
        marker = object()
        if not self._stopped and self._start_markers.setdefault(os.getpid(), marker) is marker:
            self._start_loop(self._poll_releases, 0.02, "Serving the last good releases.")
            self._start_loop(lambda: self._deliver_spool(60), _RETRY_INTERVAL_SECONDS, "Records remain in the spool.")

    def flush(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with suppress(OSError, PromptwardError):
            while not self.spool.is_empty() and (remaining_seconds := deadline - time.monotonic()) > 0:
                self._deliver_spool(remaining_seconds, deadline)
                time.sleep(0.01)  # another thread or process may hold the delivery lock
        return self.spool.is_empty()

    def stop(self) -> None:
        self._stopped = True
        atexit.unregister(self.close)

    def close(self) -> None:
        self.stop()
        self.flush(_REQUEST_TIMEOUT_SECONDS)

    def _start_loop(self, action: Callable[[], None], interval_seconds: float, warning_prefix: str) -> None:
        def run_loop() -> None:
            is_failing = False
            while not self._stopped:
                try:
                    action()
                    is_failing = False
                except (OSError, PromptwardError) as error:
                    if not (is_failing or self._stopped):
                        emit_warning(f"{warning_prefix} {error}")
                    is_failing = True
                time.sleep(random.uniform(0.5, 1) * (_RETRY_INTERVAL_SECONDS if is_failing else interval_seconds))
            with suppress(OSError, PromptwardError):
                self._deliver_spool(_REQUEST_TIMEOUT_SECONDS)

        threading.Thread(target=run_loop, name="promptward", daemon=True).start()

    def _poll_releases(self) -> None:
        """Wait for a change. Once changes have paused, replace them with a complete file, which drops old releases."""
        state = self.cache.find_state()
        has_changes = state.etag != state.base_etag
        wait_seconds = random.randint(*_COMPACTION_DELAY_SECONDS) if has_changes else _LONG_POLL_SECONDS
        path = f"/releases?wait={wait_seconds}&changes=true"
        timeout = wait_seconds + _REQUEST_TIMEOUT_SECONDS
        if response := self._transport.send_request(path, timeout, {"If-None-Match": state.etag}):
            self.cache.save(response, state)
        elif has_changes:
            self._fetch_complete_file()

    def _fetch_complete_file(self) -> None:
        state = self.cache.find_state()
        headers = {"If-None-Match": state.etag} if state.etag == state.base_etag else {}
        if response := self._transport.send_request("/releases", _REQUEST_TIMEOUT_SECONDS, headers):
            self.cache.save(response, state)

    def _deliver_spool(self, timeout: float, deadline: float = float("inf")) -> None:
        """Send every spooled record at least once. The server deduplicates records by id."""
        if self.spool.is_empty():
            return
        with suppress(BlockingIOError), self._delivery_lock():
            for path in self.spool.rotate_files():
                for batch, end in _read_batches(path, self._delivered_offsets.get(path, 0)):
                    if time.monotonic() > deadline:
                        return
                    self._send_batch(batch, timeout)
                    self._delivered_offsets[path] = end
                path.unlink(missing_ok=True)
                self._delivered_offsets.pop(path, None)

    @contextmanager
    def _delivery_lock(self) -> Iterator[None]:
        """Hold the delivery lock, or raise BlockingIOError. A forked child does not inherit the lock."""
        import fcntl  # imported lazily: Windows lacks it, and can still load prompts

        thread_lock = self._delivery_locks.setdefault(os.getpid(), threading.Lock())
        if not thread_lock.acquire(blocking=False):
            raise BlockingIOError
        try:
            with (self.spool.directory / "delivering.lock").open("w") as lock_file:
                fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield
        finally:
            thread_lock.release()

    def _send_batch(self, batch: bytes, timeout: float) -> None:
        receipt = self._transport.send_request("/evidence", timeout, {"Content-Type": "text/plain"}, batch)
        try:
            dropped = dict(json.loads(receipt)["dropped"])
        except ValueError, LookupError, TypeError:
            raise ServerUnavailableError(f"{self.url} returned a response that is not a Promptward receipt.") from None
        for reason, count in dropped.items():
            emit_warning(f"{self.url} dropped {count} records, because {reason}.")


def _get_default_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "promptward")


def _read_batches(path: Path, start: int) -> Iterator[tuple[bytes, int]]:
    with path.open("rb") as file:
        file.seek(start)
        while lines := file.readlines(_BATCH_BYTES):
            yield b"".join(lines), file.tell()


class RemotePrompts(Prompts):
    """A client whose releases file and spool are synchronized with a server."""

    def __init__(self, sync_client: SyncClient, environment: str, sample: float, max_spool_bytes: int) -> None:
        self._sync_client = sync_client
        sync_client.open()
        weakref.finalize(self, sync_client.stop).atexit = False
        super().__init__(sync_client.cache, environment, sync_client.spool, sample, max_spool_bytes)

    def flush(self, seconds: float = 5) -> bool:
        return self._sync_client.flush(seconds)

    def close(self) -> None:
        self._sync_client.close()

    @property
    def _root(self) -> Path:
        return Path.cwd()

    def _refresh(self) -> None:
        self._sync_client.start_threads()
        super()._refresh()

    def _write_record(self, kind: str, call_id: str, **fields: object) -> str:
        self._sync_client.start_threads()
        return super()._write_record(kind, call_id, **fields)
