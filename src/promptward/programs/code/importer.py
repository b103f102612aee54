"""Imports a user's modules under a private package, so that several versions and the live files can coexist."""

import builtins
import importlib
import linecache
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from promptward.errors import PromptwardError, UserCodeError

PINNED_PREFIX = "promptward_pinned_"


class ModuleSource(NamedTuple):
    path: str  # in the workspace; a package with no __init__.py has that file's path and no text
    text: str


class IsolatedImporter:
    """Serves `namespace.NAME` from `find_source(NAME)`, and redirects those modules' imports of each other."""

    def __init__(self, namespace: str, directory: Path, find_source: Callable[[str], ModuleSource | None]) -> None:
        """`directory` is the base of each module's `__file__`."""
        self.namespace = namespace
        self.directory = directory
        self._find_source = find_source
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(__getattr__=partial(getattr, importlib), import_module=self._import_module)
        sys.modules[namespace] = package = ModuleType(namespace)
        package.__path__ = []
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        sys.meta_path.remove(self)
        for name in [name for name in sys.modules if name.partition(".")[0] == self.namespace]:
            del sys.modules[name]

    def import_object(self, module_name: str, file: str, name: str) -> Any:
        try:
            module = importlib.import_module(f"{self.namespace}.{module_name}")
        except PromptwardError:
            raise
        except Exception as error:
            description = repr(error).replace(f"{self.namespace}.", "")
            raise UserCodeError(f"{file} raised an exception on import: {description}") from error
        if not hasattr(module, name):
            raise UserCodeError(f"{file} does not define {name}.")
        return getattr(module, name)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        namespace, _, name = fullname.partition(".")
        if namespace != self.namespace:
            return None
        if not (source := self._find_source(name)):  # raised, so that no other finder loads the live file
            raise ModuleNotFoundError(f"No module named {name!r} is pinned", name=fullname)
        file = self.directory / source.path
        loader = _PinnedLoader(fullname, file, source, self._import)
        spec = ModuleSpec(fullname, loader, origin=str(file))
        spec.has_location = True
        spec.submodule_search_locations = [str(file.parent)] if file.name == "__init__.py" else None
        return spec

    def _is_first_party(self, name: str) -> bool:
        top_level_name = name.partition(".")[0]
        return bool(top_level_name and self._find_source(top_level_name))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if level == 0 and self._is_first_party(name):
            module = builtins.__import__(f"{self.namespace}.{name}", fromlist=fromlist)
            return module if fromlist else sys.modules[f"{self.namespace}.{name.partition('.')[0]}"]
        module = builtins.__import__(name, globals, locals, fromlist, level)
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        def qualify(name: str) -> str:
            return f"{self.namespace}.{name}" if self._is_first_party(name) else name

        return importlib.import_module(qualify(name), package and qualify(package))


class _PinnedLoader(SourceFileLoader):
    """Executes the pinned text. The base class makes `importlib.resources` work."""

    def __init__(self, fullname: str, file: Path, source: ModuleSource, import_function: Callable[..., Any]) -> None:
        super().__init__(fullname, str(file))
        self._source = source
        self._import_function = import_function

    def exec_module(self, module: ModuleType) -> None:
        text = self._source.text
        # A traceback must show the pinned lines, which the file on disk may no longer have.
        filename = f"{self.name.partition('.')[0]}/{self._source.path}"
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import_function}
        exec(compile(text, filename, "exec"), vars(module))

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFileLoader, (self.name, self.path)  # Ray pickles pinned modules by value
