"""The local copy of a server's releases: a complete file, and a second one with the entries that changed since.

A rollback therefore takes effect without the transfer and parsing of every other prompt.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from promptward.errors import PromptwardError
from promptward.protocol.atomic_files import replace_atomically, sync_file
from promptward.protocol.releases import Environments, compute_etag
from promptward.runtime.releases_file import ReleasesFile


@dataclass(frozen=True)
class CacheState:
    base_etag: str = ""  # of the complete file
    etag: str = ""  # of the server's file, as of the last change
    environments: Environments = field(default_factory=dict, compare=False)


class ReleasesCache(ReleasesFile):
    def __init__(self, directory: Path, url: str) -> None:
        super().__init__(directory / "releases.json", url)
        self._changes_file = ReleasesFile(directory / "changes.json", url)
        self._state = CacheState()

    def load_environments(self) -> Environments:
        return self._load_state().environments

    def find_state(self) -> CacheState:
        """Return an empty state if the cache is missing or corrupt, so that it is fetched again."""
        with suppress(OSError, PromptwardError):
            return self._load_state()
        return CacheState()

    def save(self, response: bytes, requested_state: CacheState) -> None:
        """Store the server's `response`, unless another process has cached a possibly newer one meanwhile."""
        document = self.parse(response)
        path = self.path
        if "etag" in document:
            changes = _merge_environments(self._read_changes(requested_state), document["environments"])
            response = json.dumps(document | {"base": requested_state.base_etag, "environments": changes}).encode()
            path = self._changes_file.path

        with (
            replace_atomically(path, should_replace=lambda: self.find_state() == requested_state) as new_path,
            new_path.open("wb") as file,
        ):
            file.write(response)
            sync_file(file)
        # Any other ETag is that of a change which another process has just stored.
        if path == self.path and self.find_state().etag in ("", compute_etag(response), requested_state.etag):
            self._changes_file.path.unlink(missing_ok=True)

    def _read_changes(self, state: CacheState) -> Environments:
        """Parse the file anew, because an application can mutate the loaded entries."""
        if state.etag == state.base_etag:
            return {}
        return ReleasesFile(self._changes_file.path, self.source).load_environments()

    def _load_state(self) -> CacheState:
        # In this order, a concurrent `save` cannot make the result older than both of its states.
        changes = None
        with suppress(FileNotFoundError):
            changes = self._changes_file.load().document
        base = self.load()
        if not changes or changes.get("base") != base.etag:
            changes = {"etag": base.etag, "environments": {}}
        state = self._state
        if (state.base_etag, state.etag) != (base.etag, changes["etag"]):
            environments = _merge_environments(base.document["environments"], changes["environments"])
            state = self._state = CacheState(base.etag, changes["etag"], environments)
        return state


def _merge_environments(older: Environments, newer: Environments) -> Environments:
    return {name: older.get(name, {}) | newer.get(name, {}) for name in older | newer}
