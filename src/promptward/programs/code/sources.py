"""Finds the first-party modules that a file imports, and reads their source."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptward.common.files import read_text
from promptward.errors import SecretDetectedError, UserCodeError
from promptward.programs.code.file_access import is_installed
from promptward.programs.code.importer import ModuleSource
from promptward.programs.code.record import normalize_path, to_workspace_path
from promptward.redaction import find_secrets

_PACKAGE_FILE = "__init__.py"


class EntryPoint(NamedTuple):
    path: Path
    name: str
    module_name: str
    import_root: Path  # the directory in which `module_name` is found


def resolve_reference(root: Path, reference: str) -> EntryPoint:
    """Locate `package.module:NAME` or `package/module.py:NAME`."""
    location, _, name = reference.rpartition(":")
    is_file = location.endswith(".py")
    if not (name.isidentifier() and (is_file or all(map(str.isidentifier, location.split("."))))):
        raise UserCodeError(f"{reference!r} must have the form myapp.pipeline:NAME or myapp/pipeline.py:NAME.")
    if not is_file:
        for directory in (root, root / "src"):
            if (path := _find_module_file(directory, location)) and path.is_file():
                return EntryPoint(path, name, location, directory)
        raise UserCodeError(f"The workspace has no module {location}. Expected {location.replace('.', '/')}.py.")
    path = normalize_path(root / location)
    directory = path.parent
    while (directory / _PACKAGE_FILE).is_file() and directory.name.isidentifier():
        directory = directory.parent
    if directory == path.parent and directory not in (root, root / "src") and directory.name.isidentifier():
        directory = directory.parent  # a package with no __init__.py, so that relative imports work
    parts = path.relative_to(directory).with_suffix("").parts
    module_name = ".".join(part.replace(".", "_") for part in parts).removesuffix(".__init__")
    return EntryPoint(path, name, module_name, directory)


def _find_module_file(directory: Path, name: str) -> Path | None:
    """Return the module's file in Python's order of precedence. For a namespace package, it does not exist."""
    base = directory.joinpath(*name.split("."))
    candidates = (base / _PACKAGE_FILE, base.with_name(f"{base.name}.py"))
    return next(filter(Path.is_file, candidates), base / _PACKAGE_FILE if base.is_dir() else None)


class SourceCollector:
    """Reads each first-party module that is requested, and those that its `import` statements name."""

    def __init__(self, root: Path, entry_point: EntryPoint) -> None:
        self.sources: dict[str, ModuleSource] = {}
        self.external_names: set[str] = set()
        self._root = root
        self._entry_point = entry_point

    def find_source(self, name: str) -> ModuleSource | None:
        if name not in self.sources and (path := self._locate_module(name)):
            text = read_text(path) if path.exists() or path == self._entry_point.path else ""
            self.sources[name] = source = ModuleSource(to_workspace_path(self._root, path), text)
            for line, kind in find_secrets(text):
                raise SecretDetectedError(
                    f"Line {line} of {source.path} contains a secret ({kind}). Read it from the environment."
                )
            package = name if path.name == _PACKAGE_FILE else name.rpartition(".")[0]
            for imported_name in _iterate_imported_names(source, package):
                self.find_source(imported_name)
        return self.sources.get(name)

    def _locate_module(self, name: str) -> Path | None:
        entry_point = self._entry_point
        package_name, _, last_part = name.rpartition(".")
        package = self.find_source(package_name) if package_name else None
        if name == entry_point.module_name:
            return entry_point.path
        if package_name:
            is_package = package and package.path.endswith(_PACKAGE_FILE)
            return _find_module_file((self._root / package.path).parent, last_part) if package and is_package else None
        if name == entry_point.module_name.partition(".")[0] and name not in sys.stdlib_module_names:
            return _find_module_file(entry_point.import_root, name)
        if not (path := self._locate_top_level_module(name)):
            self.external_names.add(name)
        return path

    def _locate_top_level_module(self, name: str) -> Path | None:
        """An importable module takes precedence, so that a workspace's `datasets/` does not shadow a package."""
        entry_point = self._entry_point
        with suppress(ValueError):
            if (spec := importlib.util.find_spec(name)) and spec.origin:
                path = Path(spec.origin)
                is_in_project = path.is_relative_to(self._root) or path.is_relative_to(entry_point.import_root)
                return path if is_in_project and path.suffix == ".py" and not is_installed(path) else None
            if spec and any(is_installed(Path(path)) for path in spec.submodule_search_locations or ()):
                return None
        directories = (entry_point.path.parent, entry_point.import_root, self._root, self._root / "src")
        return next(filter(None, (_find_module_file(directory, name) for directory in directories)), None)


def parse_source(source: ModuleSource) -> ast.Module:
    try:
        return ast.parse(source.text, source.path)
    except SyntaxError as error:
        raise UserCodeError(f"Line {error.lineno} of {source.path} is not valid Python: {error.msg}.") from None


def _iterate_imported_names(source: ModuleSource, package: str) -> Iterator[str]:
    """Yield every name that can be a module, including those that only a function imports."""
    for node in ast.walk(parse_source(source)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parts = package.split(".") if level and package else []
                parts = [*parts[: len(parts) - level + 1], *filter(None, [module])]
                yield from (".".join([*parts, alias.name]) for alias in aliases if alias.name != "*" or parts)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ) if not name.startswith("."):
                yield name
