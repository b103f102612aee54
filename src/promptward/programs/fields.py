"""Typed input and output fields. Every type syntax is normalized to a JSON schema."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pydantic
from pydantic import JsonValue, field_validator

from promptward.common.records import Record
from promptward.errors import InvalidProgramError
from promptward.programs.schemas import load_schema, normalize_schema
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.schema import validate_schema

_HISTORY_TURN_SCHEMA = {
    "type": "object",
    "properties": {"role": {"enum": ["user", "assistant"]}, "content": {"type": "string"}},
    "required": ["role", "content"],
    "additionalProperties": False,
}
_CALL_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "function": {"type": "object"}},
    "required": ["id", "function"],
}
_TOOL_HISTORY_TURN_SCHEMA = {
    "type": "object",
    "properties": {
        "role": {"enum": ["user", "assistant", "tool"]},
        "content": {"type": ["string", "null"]},
        "tool_calls": {"type": ["array", "null"], "items": _CALL_SCHEMA},
        "tool_call_id": {"type": "string"},
    },
    "required": ["role"],
}
_FLAG_TYPES = ("history", "image", "tool_calls")  # each sets the attribute of Field that has its name
_SCHEMAS: dict[str, dict[str, Any]] = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "json": {},
    "history": {"type": "array", "items": _HISTORY_TURN_SCHEMA},
    "image": {"type": "string"},
    "tool_calls": {"type": "array"},
}


def canonicalize_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Return `schema` in the runtime's subset and with sorted keys, or raise ValueError."""
    canonical_schema: dict[str, JsonValue] = json.loads(format_canonical_json(normalize_schema(schema)))
    validate_schema(canonical_schema)
    return canonical_schema


class Field(Record):
    name: str
    json_schema: dict[str, JsonValue] = pydantic.Field(validation_alias="schema", serialization_alias="schema")
    history: bool | None = None
    image: bool | None = None
    tool_calls: bool | None = None
    private: bool | None = None  # its values are never stored
    optional: bool | None = None

    @property
    def is_omittable(self) -> bool:
        return bool(self.history or self.optional)

    @property
    def is_free_text(self) -> bool:
        return self.json_schema.keys() <= {"type", "description"}

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not name.isidentifier() or name.startswith("_"):
            raise ValueError(f"{name!r} cannot name a field: start with a letter, and use letters, digits and _")
        return name

    @field_validator("json_schema")
    @classmethod
    def _validate_schema(cls, schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
        validate_schema(schema)
        sorted_schema: dict[str, JsonValue] = json.loads(format_canonical_json(schema))
        return sorted_schema


class FieldDeclaration(Record):
    """A field as it is declared in `programs/<id>.toml`."""

    type: str = "str"
    choices: tuple[str, ...] | None = pydantic.Field(default=None, min_length=1)
    # A string is a .json file, or a Pydantic model as `module:Name`.
    json_schema: dict[str, JsonValue] | str | None = pydantic.Field(
        default=None, validation_alias="schema", serialization_alias="schema"
    )
    description: str | None = None
    optional: bool | None = None  # an input that defaults to the empty string
    private: bool | None = None

    @classmethod
    def from_flag(cls, flag: str) -> tuple[str, Self]:
        """Parse NAME, NAME:TYPE, NAME:choice=a,b, NAME:list=a,b, NAME:schema=SOURCE or NAME:private."""
        name, _, type_expression = flag.partition(":")
        kind, has_choices, choices = type_expression.partition("=")
        if kind == "schema":
            return name, cls(type="json", json_schema=choices)
        if kind == "choice" and not choices:
            raise InvalidProgramError(f"{flag!r} lists no choices. Write {name}:choice=first,second.")
        return name, cls(
            type="str" if kind in ("", "choice", "private") else kind,
            private=kind == "private" or None,
            choices=tuple(choice.strip() for choice in choices.split(",")) if has_choices else None,
        )

    def build_field(self, name: str, root: Path = Path(), tool_names: Sequence[str] = ()) -> Field:
        list_match = re.fullmatch(r"list(?:\[(\w+)\])?", self.type)
        kind = (list_match[1] or "str") if list_match else self.type
        if kind not in _SCHEMAS or (list_match and kind in ("image", "tool_calls")):
            raise InvalidProgramError(
                f"The field {name} has the type {self.type!r}. "
                f"The types are {', '.join(_SCHEMAS)}, list and list[TYPE]. "
                f'For choices, use {name}:choice=a,b in a flag, or {name} = {{ choices = ["a", "b"] }} in a file.'
            )
        if self.choices and kind != "str":
            raise InvalidProgramError(f"The field {name} has choices, which need the type str or list.")
        schema = self._load_schema(name, root) or _build_type_schema(kind, tool_names)
        if self.choices:
            schema["enum"] = list(self.choices)
        if list_match:
            schema = {"type": "array", "items": schema}
        if self.description:
            schema["description"] = self.description
        is_plain = self.type == "str" or (self.type == "image" and not self.private)
        if (self.private or self.optional) and (not is_plain or self.choices or self.json_schema):
            raise InvalidProgramError(f"The field {name} is private or optional, which requires the plain type str.")
        flags = {
            **{flag: self.type == flag or None for flag in _FLAG_TYPES},
            "private": self.private or None,
            "optional": self.optional or None,
        }
        return Field.parse(
            {"name": name, "schema": schema, **flags}, f"The field {name}", error_class=InvalidProgramError
        )

    def _load_schema(self, name: str, root: Path) -> dict[str, Any]:
        try:
            schema = load_schema(root, self.json_schema) if isinstance(self.json_schema, str) else self.json_schema
            return {} if schema is None else canonicalize_schema(schema)
        except ValueError as error:
            raise InvalidProgramError(f"The schema of {name} is not valid: {error}.") from None


def _build_type_schema(kind: str, tool_names: Sequence[str]) -> dict[str, Any]:
    if kind == "history" and tool_names:
        return {"type": "array", "items": _TOOL_HISTORY_TURN_SCHEMA}
    if kind == "tool_calls":
        properties = {"name": {"enum": list(tool_names)}, "arguments": {"type": "object"}}
        return {"type": "array", "items": {"type": "object", "properties": properties, "required": list(properties)}}
    return dict(_SCHEMAS[kind])
