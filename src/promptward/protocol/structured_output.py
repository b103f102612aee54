"""Converts a reply's schema to the strict subset that providers can enforce while they generate."""

from typing import Any

from promptward.protocol.schema import Schema, is_nullable, list_types

# Providers differ in the other keywords that they accept. The format instruction and the parser still apply those.
_PORTABLE_KEYWORDS = ("type", "enum", "description")
_PROVIDERS_WITHOUT_SCHEMAS = ("deepseek/",)
_MAX_DEPTH = 10
_MAX_ENUM_VALUES = 1000


def build_response_format(model: str, name: str, schema: Schema) -> dict[str, Any] | None:
    """Return the request's `response_format`, or raise ValueError with the part of `schema` that cannot be sent."""
    if model.startswith(_PROVIDERS_WITHOUT_SCHEMAS):
        return None
    json_schema = {"name": "reply", "schema": _make_strict(schema, name, 0), "strict": True}
    return {"type": "json_schema", "json_schema": json_schema}


def _make_strict(schema: Schema, path: str, depth: int) -> dict[str, Any]:
    types = list_types(schema)
    if depth > _MAX_DEPTH:
        raise ValueError(f"{path} is nested more than {_MAX_DEPTH} levels deep")
    if len(schema.get("enum", ())) > _MAX_ENUM_VALUES:
        raise ValueError(f"{path} has more than {_MAX_ENUM_VALUES:,} choices")
    if not (types or "anyOf" in schema or "enum" in schema):
        raise ValueError(f"{path} has no type")
    strict = {keyword: schema[keyword] for keyword in _PORTABLE_KEYWORDS if keyword in schema}
    if "anyOf" in schema:
        strict["anyOf"] = [_make_strict(option, path, depth) for option in schema["anyOf"]]
    if "array" in types:
        strict["items"] = _make_strict(schema.get("items", {}), f"{path}[]", depth + 1)
    if "object" in types:
        if not schema.get("properties") or isinstance(schema.get("additionalProperties"), dict):
            raise ValueError(f"{path} is an object with arbitrary keys")
        strict |= _make_properties_strict(schema, path, depth)
    return strict


def _make_properties_strict(schema: Schema, path: str, depth: int) -> dict[str, Any]:
    """Require every property, and let an optional one be null. `required` has the order in which they are written."""
    required = [name for name in schema.get("required", ()) if name in schema["properties"]]
    properties = {}
    for name in dict.fromkeys([*required, *schema["properties"]]):
        declared = schema["properties"][name]
        strict = _make_strict(declared, f"{path}.{name}", depth + 1)
        properties[name] = (
            strict if name in required or is_nullable(declared) else {"anyOf": [strict, {"type": "null"}]}
        )
    return {"properties": properties, "required": list(properties), "additionalProperties": False}


def remove_placeholder_nulls(value: Any, schema: Schema) -> Any:
    """Remove the nulls that stand for omitted optional properties in a strict reply."""
    options = [schema, *schema.get("anyOf", ())]
    if isinstance(value, list):
        items: Schema = next((option["items"] for option in options if "items" in option), {})
        return [remove_placeholder_nulls(item, items) for item in value]
    if not isinstance(value, dict):
        return value
    matching = (option for option in options if value.keys() <= option.get("properties", {}).keys())
    if not (object_schema := next(matching, None)):
        return value
    properties = object_schema.get("properties", {})
    return {
        name: remove_placeholder_nulls(item, properties[name])
        for name, item in value.items()
        if item is not None or name in object_schema.get("required", ()) or is_nullable(properties[name])
    }
