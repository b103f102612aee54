"""The tools that a program declares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue, field_validator

from promptward.common.files import read_json
from promptward.common.records import Record
from promptward.errors import InvalidProgramError
from promptward.programs.fields import canonicalize_schema
from promptward.protocol.schema import list_types

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # of OpenAI, Anthropic and MCP


class Tool(Record):
    """A function that the model can call.

    Attributes:
        name: The function's name.
        description: The declared description. A release's `texts["tools"]` has the one that is sent.
        parameters: The JSON schema of its arguments.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, JsonValue]

    @field_validator("parameters")
    @classmethod
    def _validate_parameters(cls, schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
        schema = canonicalize_schema(schema)
        if list_types(schema) != ["object"]:
            raise ValueError("the schema's type must be object")
        return schema


def read_tools(root: Path, source: str | Sequence[Any]) -> tuple[Tool, ...]:
    """Parse tools in the format of OpenAI, Anthropic or MCP. A string is the path of a JSON file that lists them."""
    declarations = read_json(root / source) if isinstance(source, str) else source
    declarations = declarations.get("tools") if isinstance(declarations, dict) else declarations
    if not (declarations and isinstance(declarations, list | tuple)):
        raise InvalidProgramError(f"{source if isinstance(source, str) else 'tools'} must be a list of tools.")
    tools = tuple(map(_parse_tool, declarations))
    names = [tool.name for tool in tools]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidProgramError(f"Two tools have the name {repeated[0]}.")
    return tools


def _parse_tool(declaration: Any) -> Tool:
    function = declaration.get("function", declaration) if isinstance(declaration, dict) else None
    if not isinstance(function, dict) or declaration.get("type", "function") not in ("function", "custom"):
        raise InvalidProgramError(f"A tool must be a function with a name and parameters, got {declaration!r:.80}.")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), {"type": "object", "properties": {}})
    fields = {"name": function.get("name"), "description": function.get("description") or "", "parameters": schema}
    return Tool.parse(fields, f"The tool {function.get('name')}", error_class=InvalidProgramError)
