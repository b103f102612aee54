"""Loads a JSON schema from a file or a Pydantic model, and rewrites it in the subset that the runtime validates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from promptward.common.files import read_json
from promptward.errors import InvalidProgramError

_MAX_SUBSCHEMAS = 20_000
_DROPPED_KEYWORDS = {"$defs", "definitions", "$id", "$comment", "discriminator", "deprecated", "readOnly", "writeOnly"}


def load_schema(root: Path, source: str) -> Any:
    """Return the schema in a `.json` file, or that of the Pydantic model `module:Name`."""
    if source.lower().endswith(".json"):
        return read_json(root / source)
    from promptward.programs.code.discovery import pin_code

    def read_schema(model: Any) -> dict[str, Any]:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise InvalidProgramError(f"{source} is not a Pydantic model.")
        try:
            return model.model_json_schema()
        except Exception as error:
            raise InvalidProgramError(f"{source} has no JSON schema: {error}") from error

    return pin_code(root, source, read_state=read_schema).state


def normalize_schema(schema: Any) -> Any:
    """Inline each `$ref`, and replace `const`, `oneOf` and a single `allOf`. Raise ValueError if that is impossible."""
    subschema_count = 0

    def normalize(node: Any, references: tuple[str, ...]) -> Any:
        nonlocal subschema_count
        if (subschema_count := subschema_count + 1) > _MAX_SUBSCHEMAS:
            raise ValueError(f"it expands to more than {_MAX_SUBSCHEMAS:,} subschemas")
        if isinstance(node, list):
            return [normalize(item, references) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key not in _DROPPED_KEYWORDS}
        match node:
            case {"$ref": reference, **siblings}:
                if reference in references:
                    raise ValueError(f"{reference} refers to itself, and a recursive schema is not supported")
                return normalize(_resolve_reference(schema, reference) | siblings, (*references, reference))
            case {"allOf": [dict(only)], **siblings}:
                return normalize(only | siblings, references)
            case {"oneOf": options, **siblings} if "anyOf" not in siblings:
                return normalize(siblings | {"anyOf": options}, references)
            case {"const": value, **siblings}:
                return normalize(siblings | {"enum": [value]}, references)
        for keyword in node.keys() & {"items", "anyOf", "additionalProperties"}:
            node[keyword] = normalize(node[keyword], references)
        if isinstance(properties := node.get("properties"), dict):
            node["properties"] = {name: normalize(item, references) for name, item in properties.items()}
        if node.get("default", "") is None:
            del node["default"]  # TOML has no null
        return node

    try:
        return normalize(schema, ())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _resolve_reference(schema: Mapping[str, Any], reference: object) -> dict[str, Any]:
    prefix, *keys = str(reference).split("/")
    target: Any = schema
    for key in keys:
        target = target.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    if prefix != "#" or not isinstance(target, dict):
        raise ValueError(f"the $ref {reference} is not defined in the same schema")
    return target
