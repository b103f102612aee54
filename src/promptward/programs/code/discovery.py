"""Loads a user's code from the workspace once, and pins what it imported and read."""

import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from typing import Any

from promptward.errors import UserCodeError
from promptward.programs.code.data_files import DataCollector
from promptward.programs.code.file_access import add_listener, remove_listener
from promptward.programs.code.importer import PINNED_PREFIX, IsolatedImporter
from promptward.programs.code.loader import load_lock
from promptward.programs.code.record import PythonCode, normalize_path, to_workspace_path
from promptward.programs.code.sources import SourceCollector, resolve_reference

_FRAMEWORKS = {"dspy", "pydantic", "promptward"}
_EXTERNAL_STATE_MODULES = {"dbm", "http", "shelve", "socket", "sqlite3", "subprocess", "urllib"}


def find_pinned_code(
    root: Path, reference: str, data_patterns: Sequence[str], known: Sequence[PythonCode]
) -> PythonCode | None:
    """Return the item of `known` that has this `reference` and these `data_patterns`. No code is executed."""
    entry_point = resolve_reference(root, reference)
    target = (entry_point.path, entry_point.name, tuple(data_patterns))
    return next(
        (code for code in known if (normalize_path(root / code.file), code.name, code.data_patterns or ()) == target),
        None,
    )


def pin_code(
    root: Path,
    reference: str,
    data_patterns: Sequence[str] = (),
    read_state: Callable[[Any], dict[str, Any]] | None = None,
) -> PythonCode:
    """Pin the object that `reference` names.

    Args:
        read_state: Receives the object, and returns `PythonCode.state`. The files that it causes to be read are pinned.
    """
    entry_point = resolve_reference(root, reference)
    sources = SourceCollector(root, entry_point)
    data = DataCollector(root, data_patterns)
    file = to_workspace_path(root, entry_point.path)
    sources.find_source(entry_point.module_name)
    state = None
    with _import_from_workspace(root, sources, data) as importer:
        try:
            definition = importer.import_object(entry_point.module_name, file, entry_point.name)
            state = read_state(definition) if read_state else None
        except UserCodeError as error:
            if read_state or not isinstance(error.__cause__, ModuleNotFoundError):
                raise
            # A metric can need packages that only Ray's workers have.
            data.unpinned.add(f"the files that it reads, because {error.__cause__.name} is not installed here")
    texts = {path: text for path, text in sources.sources.values() if (root / path).exists()}
    fields = data.build_fields(texts)
    source = texts.pop(file)
    fields |= {
        "modules": {name: module.path for name, module in sources.sources.items()},
        "sources": texts,
        "state": state,
        "unpinned": [*_describe_packages(sources.external_names), *sorted(data.unpinned)],
    }
    return PythonCode(file=file, name=entry_point.name, source=source, **{key: fields[key] or None for key in fields})


@contextmanager
def _import_from_workspace(root: Path, sources: SourceCollector, data: DataCollector) -> Iterator[IsolatedImporter]:
    namespace = PINNED_PREFIX + secrets.token_hex(8)
    with load_lock, chdir(root), closing(IsolatedImporter(namespace, root, sources.find_source)) as importer:
        add_listener(namespace, data.record_access)
        try:
            yield importer
        finally:
            remove_listener(namespace)


def _describe_packages(names: set[str]) -> Iterator[str]:
    for name in sorted(names - _FRAMEWORKS - (sys.stdlib_module_names - _EXTERNAL_STATE_MODULES)):
        yield f"the package {name}, and any index or service that it uses"
