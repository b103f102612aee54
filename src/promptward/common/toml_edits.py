"""Changes values in a user's TOML file, and keeps its comments and layout."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from promptward.common.files import parse_toml, read_text
from promptward.errors import InvalidFileError


def build_edited_toml[KeyPath: tuple[str, ...]](path: Path, values: Mapping[KeyPath, Any]) -> str:
    """Return the text of `path`, which need not exist, with each of `values` set at its key path."""
    import tomlkit

    # tomlkit would append to an unterminated last line.
    text = read_text(path).removesuffix("\n") + "\n" if path.exists() else ""
    expected = parse_toml(text, path)
    document = tomlkit.parse(text)
    for (*table_keys, key), value in values.items():
        for root in (expected, document):
            reduce(lambda table, name: table.setdefault(name, {}), table_keys, root)[key] = value
    edited_text = tomlkit.dumps(document)
    # It can also insert a table header between dotted keys, which moves the later ones into that table.
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(edited_text) == expected:
            return edited_text
    raise InvalidFileError(
        f"Cannot set {', '.join(map('.'.join, values))} in {path} without changing its other values. "
        "Write its dotted keys as tables with [headers], and try again."
    )
