"""Adds the runtime's modules from the repository's `src/promptward`, which the workbench's wheel leaves out."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULES = ("__init__.py", "errors.py", "protocol", "py.typed", "runtime")


class RuntimeBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # a copy in site-packages would shadow the source
            return
        root = Path(self.root)
        source = root / "promptward" if (root / "PKG-INFO").exists() else root.parents[1] / "src/promptward"
        build_data["force_include"] |= {str(source / name): f"promptward/{name}" for name in MODULES}
