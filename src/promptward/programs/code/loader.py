"""Runs pinned code. It reads the pinned content of each data file, or fails with the file's name."""

import sys
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from promptward.errors import PinnedFileChangedError
from promptward.programs.code.file_access import FileAccess, add_listener
from promptward.programs.code.importer import PINNED_PREFIX, IsolatedImporter, ModuleSource
from promptward.programs.code.record import PythonCode
from promptward.programs.code.snapshot import create_snapshot
from promptward.protocol.digests import compute_text_digest

load_lock = threading.RLock()  # also guards the working directory
_importers: dict[str, IsolatedImporter] = {}


@contextmanager
def load_code(code: PythonCode, root: Path) -> Iterator[Any]:
    """Yield the pinned object. Instantiate it inside the block, where relative paths resolve to the pinned files."""
    root = root.absolute()
    for path in code.data_hashes or ():
        _require_unchanged(code, root, path)
    namespace = PINNED_PREFIX + compute_text_digest(f"{code.content_hash} {root}")[:16]
    modules = _get_module_paths(code)
    module_name = next(name for name, path in modules.items() if path == code.file)
    with load_lock:
        if namespace not in _importers:
            _importers[namespace] = _create_importer(code, root, namespace)
        importer = _importers[namespace]
        with chdir(importer.directory) if code.uses_working_directory else nullcontext():
            yield importer.import_object(module_name, code.file, code.name)


def load_object(code: PythonCode, root: Path) -> Any:
    with load_code(code, root) as definition:
        return definition


def _get_module_paths(code: PythonCode) -> dict[str, str]:
    return code.modules or {"__entry__": code.file}


def _create_importer(code: PythonCode, root: Path, namespace: str) -> IsolatedImporter:
    if not code.modules:
        # A stored release that pins one file imports its siblings from the workspace.
        sys.path.append(str((root / code.file).parent))
    directory = create_snapshot(code, root) if code.data or code.directories or code.data_patterns else root
    # A relative or absolute path bypasses the snapshot, and a file that is pinned by hash is only linked there.
    live_paths = {root / path: path for path in code.data_paths}
    live_paths |= {directory / path: path for path in code.data_hashes or ()}
    if live_paths:
        add_listener(namespace, partial(_verify_access, code, root, live_paths))
    texts = code.python_files
    sources = {name: ModuleSource(path, texts.get(path, "")) for name, path in _get_module_paths(code).items()}
    return IsolatedImporter(namespace, directory, sources.get)


def _verify_access(code: PythonCode, root: Path, live_paths: dict[Path, str], access: FileAccess) -> None:
    if access.kind == "read" and access.path in live_paths:
        _require_unchanged(code, root, live_paths[access.path])


def _require_unchanged(code: PythonCode, root: Path, path: str) -> None:
    if not code.is_unchanged(root, path):
        raise PinnedFileChangedError(
            f"{root / path} is missing or differs from the file that was pinned with {code.reference}. "
            "Restore it, and release new content under a new file name."
        )
