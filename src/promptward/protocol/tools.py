"""Tools in a request, and tool calls in a reply or a history.

A release keeps the descriptions of its tools as one more text, so that they are optimized and reviewed like a prompt.
Each line is `tool: description` or `tool.parameter: description`, and an indented line continues the previous one.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from promptward.protocol.schema import Schema, SchemaValidationError, validate_value

TOOLS_TEXT = "tools"  # its key in a release's `texts`
_ENTRY = re.compile(r"^(?P<key>\S.*?):(?: |$)(?P<description>.*(?:\n(?:  .*)?$)*)", re.MULTILINE)

Tool = Mapping[str, Any]  # name, description and parameters


def list_descriptions(tools: Sequence[Tool]) -> dict[str, str]:
    """Return the declared description of every tool and parameter, by key."""
    return {key: owner.get("description", "") for tool in tools for key, owner in _iterate_described(dict(tool))}


def format_descriptions(descriptions: Mapping[str, str]) -> str:
    entries = (f"{key}: {text.strip().replace('\n', '\n  ')}".rstrip() for key, text in descriptions.items())
    return "".join(f"{entry}\n" for entry in entries)


def parse_descriptions(text: str) -> dict[str, str]:
    """Raise ValueError if a line is not an entry, or a key is repeated."""
    if stray_line := _ENTRY.sub("", text).strip().partition("\n")[0]:
        raise ValueError(f"the line {stray_line!r:.60} should have the form `tool.parameter: description`")
    descriptions = {}
    for match in _ENTRY.finditer(text):
        if match["key"] in descriptions:
            raise ValueError(f"{match['key']} is described twice")
        descriptions[match["key"]] = match["description"].replace("\n  ", "\n").strip()
    return descriptions


def build_request_tools(tools: Sequence[Tool], text: str) -> list[dict[str, Any]]:
    """Return `tools` in the Chat Completions format, with the descriptions in `text`."""
    descriptions = parse_descriptions(text)
    functions = [{"name": tool["name"], "parameters": deepcopy(tool["parameters"])} for tool in tools]
    for function in functions:
        for key, owner in _iterate_described(function):
            owner.pop("description", None)
            if descriptions.get(key):
                owner["description"] = descriptions[key]
    return [{"type": "function", "function": function} for function in functions]


def _iterate_described(tool: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield tool["name"], tool
    yield from _iterate_parameters(tool["name"], tool["parameters"])


def _iterate_parameters(key: str, schema: Schema) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, parameter in sorted(schema.get("items", schema).get("properties", {}).items()):
        yield f"{key}.{name}", parameter
        yield from _iterate_parameters(f"{key}.{name}", parameter)


def normalize_calls(calls: Any, name: str) -> list[dict[str, Any]]:
    """Convert one call or a list, in the Chat Completions format or this one, to `{"name", "arguments"}` objects."""
    normalized = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise SchemaValidationError(f"{name} should list calls with a name and arguments, and has {call!r:.60}")
        if unknown_keys := function.keys() - {"name", "arguments", "id", "type", "parsed_arguments"}:
            raise SchemaValidationError(f"a call in {name} should have name and arguments, not {min(unknown_keys)}")
        arguments = function.get("arguments") or {}
        try:
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError, RecursionError:
            raise SchemaValidationError(f"the arguments of {function['name']} are not JSON: {arguments:.60}") from None
        arguments = validate_value(arguments, {"type": "object"}, f"the arguments of {function['name']}")
        normalized.append({"name": function["name"], "arguments": arguments})
    return normalized


def validate_calls(calls: Any, tools: Sequence[Tool], name: str) -> list[dict[str, Any]]:
    """Normalize `calls`, and validate each against its tool's parameters."""
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    normalized = normalize_calls(calls, name)
    for call in normalized:
        if call["name"] not in schemas:
            raise SchemaValidationError(f"{name} calls {call['name']!r:.60}, and the tools are {', '.join(schemas)}")
        call["arguments"] = validate_value(call["arguments"], schemas[call["name"]], call["name"])
    return normalized


def is_tool_turn(turn: Mapping[str, Any]) -> bool:
    return turn["role"] == "tool" or bool(turn.get("tool_calls"))


def format_tool_turn(turn: Mapping[str, Any]) -> dict[str, Any]:
    """Return a history turn as DSPy's clients serialize it, so that evaluation and applications send the same."""
    if turn["role"] == "tool":
        if not turn.get("tool_call_id"):
            raise SchemaValidationError("a tool's result in the history lacks tool_call_id")
        return {"role": "tool", "tool_call_id": turn["tool_call_id"], "content": turn.get("content") or ""}
    functions = (
        call | {"arguments": json.dumps(call["arguments"], separators=(",", ":"))}
        for call in normalize_calls(turn["tool_calls"], "the history")
    )
    calls = [
        {"id": call["id"], "type": "function", "function": function}
        for call, function in zip(turn["tool_calls"], functions, strict=True)
    ]
    return {"role": "assistant", "content": turn.get("content") or None, "tool_calls": calls}
