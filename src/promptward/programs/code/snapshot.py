"""A temporary copy of the workspace that has the pinned files, and a link to each file that is not pinned."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from promptward.programs.code.record import PythonCode, normalize_path


def create_snapshot(code: PythonCode, root: Path) -> Path:
    """Return the directory that stands for `root`. It is deleted when the process exits."""
    texts = {normalize_path(root / path): text for path, text in (code.python_files | (code.data or {})).items()}
    hidden_paths = {root / path for path in code.list_added_files(root)}
    parents = {root, *(root / path for path in code.directories or ())}
    parents |= {path.parent for path in (*texts, *hidden_paths, *(root / path for path in code.data_paths))}
    base = Path(os.path.commonpath(parents))  # above `root` if a module is outside the workspace
    target = Path(tempfile.mkdtemp(prefix="promptward-")).resolve()
    atexit.register(_delete_snapshot, target, os.getpid())
    directories = {path for parent in parents for path in (parent, *parent.parents) if path.is_relative_to(base)}
    for directory in sorted(directories):
        (target / directory.relative_to(base)).mkdir(exist_ok=True)
        for path in set(directory.glob("*")) - directories - texts.keys() - hidden_paths:
            (target / path.relative_to(base)).symlink_to(path)
    for path, text in texts.items():
        (target / path.relative_to(base)).write_bytes(text.encode())
    return target / root.relative_to(base)


def _delete_snapshot(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked worker must not delete the files of its parent
        shutil.rmtree(directory, ignore_errors=True)
