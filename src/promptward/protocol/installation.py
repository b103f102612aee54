"""Tells an installation of `promptward-runtime` from one of the whole workbench."""

from promptward.errors import MissingDependencyError


def require_workbench(name: str) -> None:
    """Raise MissingDependencyError if only `promptward-runtime` is installed."""
    from importlib.util import find_spec

    if not find_spec("promptward.programs"):
        raise MissingDependencyError(f"{name} needs the `promptward` package, and only its runtime is installed.")
