"""Skips a test whose system program is missing, with the command that installs it. In CI that is a failure."""

import os
import shutil
from pathlib import Path

import pytest

_DEBIAN_PACKAGES = {
    "bwrap": "bubblewrap",
    "chromium": "chromium",
    "initdb": "postgresql",
    "npm": "npm",
    "openssl": "openssl",
    "python3.15": "python3.15",
    "ssh-keygen": "openssh-client",
}


def find_program(name):
    # Debian keeps PostgreSQL's server programs off PATH.
    directories = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(directories))


def require_program(name, *, is_usable=True):
    """Return the path of the program `name`."""
    if (path := find_program(name)) and is_usable:
        return path
    reason = f"{name} is not usable here" if path else f"needs {name}: sudo apt-get install {_DEBIAN_PACKAGES[name]}"
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
