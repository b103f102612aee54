"""Checks for optional dependencies, and builds the command that installs them."""

import shlex
import sys
from importlib.util import find_spec
from typing import Literal

from promptward.errors import MissingDependencyError

Extra = Literal["embeddings", "local", "postgresql", "ray"]
_MODULES: dict[Extra, str] = {"embeddings": "onnxruntime", "local": "xllamacpp", "postgresql": "psycopg", "ray": "ray"}


def require_extra(extra: Extra, feature: str) -> None:
    """Raise MissingDependencyError, with an install command for this interpreter, if `extra` is not installed."""
    if find_spec(_MODULES[extra]):
        return
    from importlib.metadata import requires

    # The command lists the libraries: `promptward[extra]` would be looked up in a package index, which lacks it.
    requirements = (requirement.partition(";") for requirement in requires("promptward") or ())
    libraries = [library.strip() for library, _, marker in requirements if f"'{extra}'" in marker]
    command = shlex.join(["uv", "pip", "install", "--python", sys.executable, *libraries])
    raise MissingDependencyError(f"{feature} needs the `{extra}` extra, which is not installed.", next_step=command)
