"""Keeps tokens and releases in memory, so that release requests need no query and succeed during a store outage."""

import asyncio
import logging
from contextlib import suppress

from anyio import CapacityLimiter, to_thread

from promptward.api.server import ServerApi, ServerSnapshot
from promptward.errors import PromptwardError, StoreUnavailableError

_POLL_INTERVAL_SECONDS = 0.05
_READ_TIMEOUT_SECONDS = 10
logger = logging.getLogger("promptward")


class SnapshotCache:
    def __init__(self, server_api: ServerApi) -> None:
        self._server_api = server_api
        self.snapshot = server_api.load_snapshot()
        self.last_error: str | None = None
        self.is_closing = False
        self._changed = asyncio.Event()
        self._refresh_lock = asyncio.Lock()
        self._thread_limiter = CapacityLimiter(1)  # the shared pool's threads may all be waiting for the write lock

    async def refresh(self) -> None:
        try:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS), self._refresh_lock:
                previous = self.snapshot
                self.snapshot = await to_thread.run_sync(
                    self._server_api.load_snapshot, previous, abandon_on_cancel=True, limiter=self._thread_limiter
                )
        except TimeoutError:
            raise StoreUnavailableError(
                f"The store {self._server_api.store_name} did not respond within {_READ_TIMEOUT_SECONDS} s. "
                "Nothing was changed."
            ) from None
        if self.snapshot is not previous:
            self._notify_waiters()

    async def try_refresh(self) -> None:
        """Refresh the snapshot. On failure, keep the current one and set `last_error`."""
        try:
            await self.refresh()
            self.last_error = None
        except PromptwardError as error:
            if not self.last_error:
                logger.warning("Serving the last good releases. %s", error)
            self.last_error = str(error)

    async def wait_for_change(self, previous: ServerSnapshot, timeout_seconds: float) -> None:
        """Wait until `previous` is replaced, the server shuts down, or the timeout expires."""
        if self.snapshot is previous and not self.is_closing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), timeout_seconds)

    async def poll_forever(self) -> None:
        while True:
            await self.try_refresh()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        self.is_closing = True
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
