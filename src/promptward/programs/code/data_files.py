"""Decides how each file that code reads while it loads is pinned: by content, by hash, or not at all."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from promptward.common.files import MEGABYTE
from promptward.common.git import run_git
from promptward.errors import GitError, GitNotFoundError, InvalidProgramError
from promptward.programs.code.file_access import FileAccess, is_installed
from promptward.programs.code.record import compute_file_digest, is_hidden, list_names, match_files, to_workspace_path
from promptward.redaction import find_secrets

_MAX_STORED_FILE_BYTES = MEGABYTE
_MAX_STORED_BYTES = 5 * MEGABYTE  # every application reads them from releases.json


class DataCollector:
    def __init__(self, root: Path, patterns: Sequence[str]) -> None:
        self.unpinned: set[str] = set()
        self._root = root
        self._patterns = tuple(patterns)
        self._paths: set[str] = set()
        self._written_paths: set[str] = set()
        self._directories: set[str] = set()
        self._uses_working_directory = False
        for pattern in patterns:
            if Path(pattern).anchor or ".." in Path(pattern).parts or not (paths := match_files(root, pattern or "?/")):
                raise InvalidProgramError(f"The data pattern {pattern!r} matches no file in the workspace.")
            self._paths.update(paths)

    def record_access(self, access: FileAccess) -> None:
        if is_installed(access.path) or not (access.kind == "write" or access.path.exists()):
            return
        path = to_workspace_path(self._root, access.path)
        if is_hidden(path) or not access.path.is_relative_to(self._root):
            if access.kind == "read" and (access.is_direct or access.path.is_relative_to(self._root)):
                self.unpinned.add(f"the file {path}, which is hidden or outside the workspace")
            return
        self._uses_working_directory |= access.is_relative
        {"read": self._paths, "write": self._written_paths, "list": self._directories}[access.kind].add(path)

    def build_fields(self, python_paths: Collection[str]) -> dict[str, Any]:
        """Return the fields of `PythonCode` that describe data."""
        self.unpinned |= {f"the file {path}, which the code writes" for path in self._paths & self._written_paths}
        read_only_paths = self._paths - self._written_paths - set(python_paths)
        paths = sorted(path for path in read_only_paths if (self._root / path).is_file())
        ignored_paths = self._list_ignored_paths(paths)
        texts = {}
        stored_bytes = 0
        for path in paths:
            size = (self._root / path).stat().st_size
            can_store = size <= min(_MAX_STORED_FILE_BYTES, _MAX_STORED_BYTES - stored_bytes)
            if can_store and path not in ignored_paths and (text := _read_publishable(self._root / path)) is not None:
                texts[path] = text
                stored_bytes += size
        return {
            "data": texts,
            "data_hashes": {path: compute_file_digest(self._root / path) for path in paths if path not in texts},
            "data_patterns": self._patterns,
            "directories": {path: list_names(self._root / path) for path in self._directories},
            "uses_working_directory": self._uses_working_directory,
        }

    def _list_ignored_paths(self, paths: Sequence[str]) -> set[str]:
        """Return the files that git ignores. Their content must not be committed through releases.json."""
        with suppress(GitError, GitNotFoundError):
            if paths:
                arguments = ("check-ignore", "--stdin", "-z")
                stdin = "\0".join(paths).encode()
                output = run_git(self._root, *arguments, stdin=stdin, environment={"GIT_LITERAL_PATHSPECS": "0"})
                return set(output.decode().split("\0"))
        return set()


def _read_publishable(path: Path) -> str | None:
    """Return the file's exact text, or None if it is binary or contains a secret."""
    with suppress(UnicodeDecodeError):
        text = path.read_bytes().decode()
        return None if "\0" in text or find_secrets(text) else text
    return None
