"""Reads the tools and the types of inputs from the settings that accompany an imported prompt."""

from collections.abc import Iterator, Mapping
from typing import Any

_INPUT_TYPES = {
    **{"integer": "int", "float": "float", "number": "float", "boolean": "bool"},
    **{"array": "json", "object": "json", "thread": "history", "image": "image"},
}


def read_input_types(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the type of each input that Prompty's `inputs` declares as other than text."""
    kinds = {name: str(item.get("kind", item.get("type"))) for name, item in _iterate_named(settings.get("inputs"))}
    return {name: _INPUT_TYPES[kind] for name, kind in kinds.items() if kind in _INPUT_TYPES}


def read_tool_declarations(settings: Mapping[str, Any], omitted: list[str]) -> list[dict[str, Any]]:
    """Return the functions in the Chat Completions format. Add a description of any other tool to `omitted`."""
    match settings:
        case {"tools": tools} | {"model": {"parameters": {"tools": tools}}} | {"modelParameters": {"tools": tools}} if (
            tools
        ):
            pass
        case _:
            return []
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        omitted.append("its tools, which it names without their schemas")
        return []
    declarations = []
    for tool in tools:
        if (kind := tool.get("kind", tool.get("type", "function"))) != "function":
            omitted.append(f"its tool {tool.get('name', kind)}, which is of the kind {kind}")
        elif "kind" in tool:
            omitted += [f"the bindings of its tool {tool.get('name')}"] * bool(tool.get("bindings"))
            schema = _convert_properties(tool.get("parameters"))
            declarations.append(
                {"name": tool.get("name"), "description": tool.get("description"), "parameters": schema}
            )
        else:
            declarations.append(tool)
    return declarations


def _convert_properties(properties: Any) -> dict[str, Any]:
    """Convert Prompty's list of properties to the JSON schema of an object."""
    named = dict(_iterate_named(properties))
    required = [name for name, item in named.items() if item.get("required")]
    schema = {"type": "object", "properties": {name: _convert_property(item) for name, item in named.items()}}
    return schema | ({"required": required} if required else {})


def _convert_property(item: Mapping[str, Any]) -> dict[str, Any]:
    kind = item.get("kind", "string")
    schema = (
        _convert_properties(item.get("properties"))
        if kind == "object"
        else {"type": "number" if kind == "float" else kind}
    )
    items = _convert_property(item["items"]) if isinstance(item.get("items"), dict) else None
    optional = {"description": item.get("description"), "enum": item.get("enumValues"), "items": items}
    return schema | {key: value for key, value in optional.items() if value}


def _iterate_named(properties: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the properties of a list whose items have a `name`, or of a mapping by name."""
    if isinstance(properties, dict):
        if "properties" in properties and isinstance(properties["properties"], list):
            yield from _iterate_named(properties["properties"])
        yield from ((name, item) for name, item in properties.items() if isinstance(item, dict))
    elif isinstance(properties, list):
        yield from ((str(item.get("name")), item) for item in properties if isinstance(item, dict))
