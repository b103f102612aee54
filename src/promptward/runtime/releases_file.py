"""Loads a releases file, and parses it again only when it has changed."""

from pathlib import Path
from typing import Any, NamedTuple

from promptward.protocol.releases import Environments, compute_etag, parse_releases


class ParsedFile(NamedTuple):
    signature: tuple[int, int, int]
    etag: str
    document: dict[str, Any]


class ReleasesFile:
    def __init__(self, path: Path, source: object) -> None:
        """`source` is the name that error messages use."""
        self.path = path
        self.source = source
        self._last: ParsedFile | None = None

    def load(self) -> ParsedFile:
        status = self.path.stat()
        signature = status.st_ino, status.st_mtime_ns, status.st_size
        last = self._last
        if not last or last.signature != signature:
            content = self.path.read_bytes()
            last = self._last = ParsedFile(signature, compute_etag(content), self.parse(content))
        return last

    def load_environments(self) -> Environments:
        """Return the same object for as long as the releases are unchanged."""
        environments: Environments = self.load().document["environments"]
        return environments

    def parse(self, content: bytes) -> dict[str, Any]:
        """Verify only the entries that differ from the loaded ones."""
        return parse_releases(content, self.source, self._last.document if self._last else None)
