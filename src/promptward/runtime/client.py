"""Serves the active releases from releases.json, and reloads the file when it changes."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from promptward.errors import FileAccessError, NoActiveReleaseError, PromptwardError
from promptward.protocol.releases import Environments
from promptward.protocol.spool import Spool
from promptward.runtime.prompt import CanaryAssignment, Prompt
from promptward.runtime.recorder import Recorder, emit_warning
from promptward.runtime.releases_file import ReleasesFile

_REFRESH_INTERVAL_SECONDS = 0.1


class Rollout:
    """The active release of one prompt, and its canary if one is running."""

    def __init__(self, entry: Mapping[str, Any], environment: str, root: Path) -> None:
        self.entry = entry
        self.active = Prompt(entry["version"], entry["release"], environment, root)
        self.canary = None
        self._canary_fraction = 0.0
        self._salt = ""
        if canary := entry.get("canary"):
            self.canary = Prompt(canary["version"], canary["release"], environment, root)
            self._canary_fraction = canary["percent"] / 100
            self._salt = canary["release_hash"]

    def select_prompt(self, key: object) -> Prompt:
        """Assign `key` to the canary or the active release. A key stays on the canary as its percentage grows."""
        assert self.canary
        if key is None:
            hash_bytes = os.urandom(8)
        else:
            hash_bytes = hashlib.sha256(f"{self._salt}:{key}".encode(errors="replace")).digest()[:8]
        options = (self.active.version, self.canary.version)
        unit = None if key is None else hash_bytes.hex()
        if int.from_bytes(hash_bytes) < self._canary_fraction * 2**64:
            return self.canary._with_assignment(CanaryAssignment(options, self._canary_fraction, unit))
        return self.active._with_assignment(CanaryAssignment(options, 1 - self._canary_fraction, unit))


class Prompts(Recorder):
    """A client that serves active releases and records calls. Create one with `connect`.

    Threads, asyncio tasks and forked processes can share a client: none blocks on a lock that another holds.
    """

    def __init__(
        self,
        releases_file: ReleasesFile,
        environment: str,
        spool: Spool | None,
        sample: float,
        max_spool_bytes: int,
    ) -> None:
        super().__init__(spool, sample, max_spool_bytes)
        self._releases_file = releases_file
        self._environment = environment
        self._next_refresh_time = 0.0
        try:
            self._state = self._build_state(releases_file.load_environments(), {})
        except OSError as error:
            raise FileAccessError(f"Cannot read {releases_file.path}: {error.strerror}.") from None

    def get(self, prompt_id: str, key: object = None) -> Prompt:
        """Return the active release of a prompt. Call it for every request, so that rollbacks take effect.

        The releases file is checked at most every 0.1 seconds. If it becomes unreadable or corrupt, the last valid
        releases are served, with a `RuntimeWarning`.

        Args:
            prompt_id: The prompt's id.
            key: A stable identifier of the caller, such as a user id. While a canary runs, the same key always gets the
                same release. By default, each call is assigned at random.

        Returns:
            The active release, or the canary if the call is assigned to it.

        Raises:
            NoActiveReleaseError: The prompt is unknown or withdrawn in this environment.
        """
        if monotonic() >= self._next_refresh_time:
            self._refresh()
        try:
            rollout = self._state[1][prompt_id]
        except KeyError:
            location = f"{self._environment}, according to {self._releases_file.source}"
            raise NoActiveReleaseError(f"{prompt_id} has no active release in {location}.") from None
        return rollout.select_prompt(key) if rollout.canary else rollout.active

    def flush(self, seconds: float = 5) -> bool:
        """Wait until the server has received every record. With a local workspace, return immediately.

        Args:
            seconds: The timeout, in seconds. The default is 5.

        Returns:
            True if no record is waiting for delivery.
        """
        return True

    def close(self) -> None:
        """Flush the records and stop synchronizing with the server. This also happens at normal process exit.

        With a local workspace, it does nothing.
        """

    @property
    def _root(self) -> Path:
        """The directory from which a user's DSPy module resolves its imports."""
        return self._releases_file.path.parent.parent

    def _refresh(self) -> None:
        self._next_refresh_time = monotonic() + _REFRESH_INTERVAL_SECONDS
        try:
            if (environments := self._releases_file.load_environments()) is not self._state[0]:
                self._state = self._build_state(environments, self._state[1])
        except (OSError, PromptwardError) as error:
            emit_warning(f"Serving the last good releases. {error}")

    def _build_state(
        self, environments: Environments, previous: dict[str, Rollout]
    ) -> tuple[Environments, dict[str, Rollout]]:
        """Return one tuple, so that every thread sees the entries together with their rollouts."""
        entries = environments.get(self._environment, {})
        unchanged = {name: rollout for name, rollout in previous.items() if rollout.entry == entries.get(name)}
        return environments, {
            name: unchanged.get(name) or Rollout(entry, self._environment, self._root)
            for name, entry in entries.items()
        }
