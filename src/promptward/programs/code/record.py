"""The pinned files of a module or metric. An edit to them has no effect until it is proposed."""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pydantic import JsonValue

from promptward.common.files import read_text
from promptward.common.records import Record
from promptward.errors import PromptwardError


class PythonCode(Record):
    """A Python object, and the files that define it. Paths are relative to the workspace.

    Attributes:
        file: The file that defines the object.
        name: The object's name in that file.
        source: The content of `file`.
        modules: The path of each first-party module, by its name. None if only `source` is pinned.
        sources: The content of each other file in `modules`.
        data: The content of each data file that is stored in the release.
        data_hashes: The SHA-256 of each other data file. The code does not load if one differs.
        data_patterns: The glob patterns that the program file declares in `data`.
        directories: The names in each directory that the code lists while it loads.
        uses_working_directory: Whether the code opens a relative path while it loads.
        state: The instructions, demonstrations and tool schemas that a module has once it is loaded.
        unpinned: A description of each dependency that could not be pinned.
    """

    file: str
    name: str
    source: str
    modules: dict[str, str] | None = None
    sources: dict[str, str] | None = None
    data: dict[str, str] | None = None
    data_hashes: dict[str, str] | None = None
    data_patterns: tuple[str, ...] | None = None
    directories: dict[str, tuple[str, ...]] | None = None
    uses_working_directory: bool | None = None
    state: dict[str, JsonValue] | None = None
    unpinned: tuple[str, ...] | None = None

    @property
    def reference(self) -> str:
        """The object, as `FILE.py:NAME`."""
        return f"{self.file}:{self.name}"

    @property
    def python_files(self) -> dict[str, str]:
        """The content of every pinned Python file, by path."""
        return {self.file: self.source, **(self.sources or {})}

    @property
    def data_paths(self) -> list[str]:
        """The paths in `data` and `data_hashes`."""
        return [*(self.data or ()), *(self.data_hashes or ())]

    def list_unpinned(self) -> list[str]:
        """Return a description of everything that can change the code's behaviour without a new version."""
        if not self.modules:
            return ["everything that it imports or reads"]
        return [
            *(self.unpinned or ()),
            "environment variables, and files that it reads after loading unless `data` lists them",
        ]

    def list_changed_files(self, root: Path) -> list[str]:
        """Return the paths of the files that were edited, deleted or added. No code is executed.

        Args:
            root: The workspace's directory.
        """
        edited = [path for path in (*self.python_files, *self.data_paths) if not self.is_unchanged(root, path)]
        return sorted({*edited, *self.list_added_files(root)})

    def is_unchanged(self, root: Path, path: str) -> bool:
        """Return whether a pinned file has its pinned content.

        Args:
            root: The workspace's directory.
            path: The file's path in the workspace.
        """
        with suppress(OSError, PromptwardError):
            if self.data and path in self.data:
                return (root / path).read_bytes() == self.data[path].encode()
            if self.data_hashes and path in self.data_hashes:
                return compute_file_digest(root / path) == self.data_hashes[path]
            return read_text(root / path) == self.python_files[path]
        return False

    def list_added_files(self, root: Path) -> set[str]:
        """Return the new paths that match `data_patterns`, or that resemble the data in one of `directories`.

        Args:
            root: The workspace's directory.
        """
        added = {path for pattern in self.data_patterns or () for path in match_files(root, pattern)}
        pinned_paths = list(map(PurePosixPath, self.data_paths))
        for directory, names in (self.directories or {}).items():
            # Other suffixes are ignored, so that a listing of the workspace itself does not change with every export.
            suffixes = {path.suffix for path in pinned_paths if path.is_relative_to(directory)}
            suffixes |= {""} if suffixes and directory != "." else set()
            paths = (PurePosixPath(directory, name) for name in set(list_names(root / directory)) - set(names))
            added |= {str(path) for path in paths if path.suffix in suffixes}
        return added - {*self.data_paths, *self.python_files}


def is_hidden(path: str) -> bool:
    """Return whether `path` is a dotfile or bytecode, which are never pinned: `.env` contains credentials."""
    return any(part == "__pycache__" or part.startswith(".") for part in PurePosixPath(path).parts if part != "..")


def normalize_path(path: Path) -> Path:
    """Remove `..` without following symbolic links, so that a linked file keeps its path in the workspace."""
    return Path(os.path.normpath(path))


def to_workspace_path(root: Path, path: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def list_names(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.glob("*") if not is_hidden(path.name))


def match_files(root: Path, pattern: str) -> list[str]:
    """Return the files that match `pattern`, or that are inside a directory that matches it."""
    matches = (*root.glob(pattern), *root.glob(f"{pattern}/**/*"))
    paths = (to_workspace_path(root, path) for path in matches if path.is_file())
    return [path for path in paths if not is_hidden(path)]


def compute_file_digest(path: Path) -> str:
    status = path.stat()
    return _hash_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=10_000)
def _hash_file(path: Path, *_cache_key: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
