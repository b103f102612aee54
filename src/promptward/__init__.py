"""Promptward: optimizes prompts, evaluates them on a holdout, and releases them on approval."""

from typing import TYPE_CHECKING

from promptward.errors import NotFound, Outage, PromptwardError, Refused

if TYPE_CHECKING:
    from promptward.api.repository import Repository
    from promptward.api.workbench import Workbench

__all__ = ["NotFound", "Outage", "PromptwardError", "Refused", "Repository", "Workbench"]


def _on_demand(name: str) -> object:
    # Imported lazily, so that `import promptward.runtime` does not load the workbench's dependencies.
    if name in ("Workbench", "Repository"):
        from promptward.protocol.installation import require_workbench

        require_workbench(name)
    if name == "Workbench":
        from promptward.api.workbench import Workbench

        return Workbench
    if name == "Repository":
        from promptward.api.repository import Repository

        return Repository
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # otherwise every misspelt import would pass the type checker
    __getattr__ = _on_demand
