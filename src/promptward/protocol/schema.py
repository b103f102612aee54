"""Validates values against the subset of JSON Schema that a field's type may use.

Validation messages become metric feedback, which is sent to the reflection model, so rewording one changes searches.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from promptward.protocol.digests import format_canonical_json
from promptward.protocol.texts import fold_case

Schema = Mapping[str, Any]

_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    "uniqueItems": (bool,),
    **dict.fromkeys(("enum", "anyOf", "required"), (list,)),
    **dict.fromkeys(("items", "properties"), (dict,)),
    "type": (str, list),
    "additionalProperties": (bool, dict),
    "pattern": (str,),
}
_ANNOTATION_KEYWORDS = {"$schema", "title", "description", "default", "examples", "format"}
_BOOLEAN_LITERALS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_THOUSANDS_SEPARATOR = "[, \u00a0\u202f]"
_NUMBER = re.compile(
    rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?P<separator>{_THOUSANDS_SEPARATOR})\d{{3}}(?:(?P=separator)\d{{3}})*|\d{{1,400}})"
    r"(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
)
MAX_DEPTH = 64


class SchemaValidationError(ValueError):
    """A value does not match its declared type."""


def validate_schema(schema: Schema) -> None:
    """Raise ValueError if `schema` is malformed, or has a keyword that `validate_value` would ignore."""
    if not isinstance(schema, Mapping):
        raise ValueError(f"{schema!r} is not a JSON schema")
    if unknown := schema.keys() - _KEYWORD_TYPES.keys() - _ANNOTATION_KEYWORDS:
        raise ValueError(f"JSON schema keyword {', '.join(sorted(unknown))} is not supported")
    if invalid_keywords := [
        key for key, kind in _KEYWORD_TYPES.items() if key in schema and not isinstance(schema[key], kind)
    ]:
        raise ValueError(f"the JSON schema keyword {invalid_keywords[0]} has a value of the wrong type")
    if schema.get("anyOf") == []:
        raise ValueError("the JSON schema keyword anyOf is empty, so no value can match")
    if unknown := set(map(str, list_types(schema))) - _TYPES.keys():
        raise ValueError(f"{', '.join(sorted(unknown))} is not a JSON schema type")
    try:
        re.compile(schema.get("pattern", ""))
    except re.error as error:
        raise ValueError(f"the pattern is not a regular expression: {error}") from None
    subschemas = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    subschemas += [
        schema[key] for key in ("items", "additionalProperties") if not isinstance(schema.get(key, True), bool)
    ]
    for subschema in subschemas:
        validate_schema(subschema)


def format_value(value: object) -> str:
    return value if isinstance(value, str) else format_canonical_json(value)


def parse_value(text: str, schema: Schema, location: str) -> Any:
    """Parse a table cell or a reply as the type in `schema`. `location` names the value in error messages."""
    kind = schema.get("type")
    if kind == "string":
        return validate_value(text, schema, location)
    if kind == "boolean":
        return validate_value(_BOOLEAN_LITERALS.get(text.strip().lower(), text), schema, location)
    if any("string" in list_types(option) for option in (schema, *schema.get("anyOf", ()))):
        with suppress(ValueError, RecursionError):
            return validate_value(json.loads(text), schema, location)
        return validate_value(text, schema, location)
    try:
        value = parse_number(text) if kind in ("integer", "number") else json.loads(text)
    except ValueError, RecursionError:
        raise SchemaValidationError(
            f"{location} should be {_describe_type(schema)}, and is {_format_excerpt(text)}"
        ) from None
    return validate_value(value, schema, location)


def parse_number(text: str) -> int | float:
    """Read a finite number. A comma or a space separates thousands only between groups of three digits."""
    if match := _NUMBER.fullmatch(text.strip().replace("\u2212", "-")):
        digits = re.sub(_THOUSANDS_SEPARATOR, "", match[0])
        if math.isfinite(number := float(digits)):
            return int(digits) if digits.lstrip("+-").isdigit() else number
    raise SchemaValidationError(f"{_format_excerpt(text)} is not a number")


def is_same_json(first: Any, second: Any) -> bool:
    """Compare with JSON semantics: 1 equals 1.0, and neither equals true."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(is_same_json(item, second[key]) for key, item in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_json, first, second, strict=True))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


def validate_value(value: Any, schema: Schema, location: str, depth: int = 0) -> Any:
    """Return `value` normalized to `schema`, or raise SchemaValidationError with `location` in the message."""
    if depth > MAX_DEPTH:
        raise SchemaValidationError(f"{location[:40]} is nested more than {MAX_DEPTH} levels deep")
    if "anyOf" in schema:
        value = _validate_any_of(value, schema["anyOf"], location, depth)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # JSON has one kind of number, so 12.0 is 12
    if not _has_type(value, schema):
        raise SchemaValidationError(f"{location} should be {_describe_type(schema)}, and is {_format_excerpt(value)}")
    if "enum" in schema:
        value = _match_enum(value, schema["enum"], location)
    _check_limits(value, schema, location)
    if isinstance(value, list):
        items = schema.get("items", {})
        return [validate_value(item, items, f"{location}[{index}]", depth + 1) for index, item in enumerate(value)]
    return _validate_object(value, schema, location, depth) if isinstance(value, dict) else value


def list_types(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def is_nullable(schema: Schema) -> bool:
    """Return whether `schema` declares null as one of its types."""
    return "null" in list_types(schema) or any(map(is_nullable, schema.get("anyOf", ())))


def _has_type(value: Any, schema: Schema) -> bool:
    names = list_types(schema) or list(_TYPES)
    if isinstance(value, bool):
        return "boolean" in names
    if isinstance(value, float) and not math.isfinite(value):
        return False
    return any(isinstance(value, _TYPES[name]) for name in names)


def _validate_any_of(value: Any, options: list[Schema], location: str, depth: int) -> Any:
    for option in options:
        try:
            return validate_value(value, option, location, depth + 1)
        except SchemaValidationError:
            continue
    raise SchemaValidationError(f"{location} fits none of its allowed forms: {_format_excerpt(value)}")


def _match_enum(value: Any, choices: list[Any], location: str) -> Any:
    if value in choices and any(is_same_json(value, choice) for choice in choices):
        return value
    if isinstance(value, str):
        matches = [choice for choice in choices if fold_case(str(choice)) == fold_case(value.strip())]
        if len(matches) == 1:
            return matches[0]
    choice_list = ", ".join(map(str, choices[:12])) + (", ..." if len(choices) > 12 else "")
    raise SchemaValidationError(f"{location} should be one of {choice_list}, and is {_format_excerpt(value)}")


def _check_limits(value: Any, schema: Schema, location: str) -> None:
    if isinstance(value, str):
        if "pattern" in schema and not re.search(schema["pattern"], value):
            raise SchemaValidationError(f"{location} should match {schema['pattern']}, and is {_format_excerpt(value)}")
        size = len(value)
        min_keyword = "minLength"
        max_keyword = "maxLength"
    elif isinstance(value, list):
        if schema.get("uniqueItems") and len(set(map(format_canonical_json, value))) < len(value):
            raise SchemaValidationError(f"{location} should have no repeated item: {_format_excerpt(value)}")
        size = len(value)
        min_keyword = "minItems"
        max_keyword = "maxItems"
    elif isinstance(value, int | float):
        if not schema.get("exclusiveMinimum", -math.inf) < value < schema.get("exclusiveMaximum", math.inf):
            keyword = "exclusiveMinimum" if value <= schema.get("exclusiveMinimum", -math.inf) else "exclusiveMaximum"
            raise SchemaValidationError(f"{location} breaks its {keyword} of {schema[keyword]}: {value}")
        size = value  # type: ignore[assignment]
        min_keyword = "minimum"
        max_keyword = "maximum"
    else:
        return
    if size < schema.get(min_keyword, size) or size > schema.get(max_keyword, size):
        violated_keyword = min_keyword if size < schema.get(min_keyword, size) else max_keyword
        raise SchemaValidationError(
            f"{location} breaks its {violated_keyword} of {schema[violated_keyword]}: {_format_excerpt(value)}"
        )


def _validate_object(value: dict[str, Any], schema: Schema, location: str, depth: int) -> dict[str, Any]:
    properties = schema.get("properties", {})
    additional = schema.get("additionalProperties", True)
    if missing := [name for name in schema.get("required", ()) if name not in value]:
        raise SchemaValidationError(f"{location} lacks {', '.join(missing)}")
    if additional is False and (extra := value.keys() - properties.keys()):
        raise SchemaValidationError(f"{location} should not have {', '.join(sorted(extra))}")
    fallback = {} if isinstance(additional, bool) else additional
    return {
        key: validate_value(item, properties.get(key, fallback), f"{location}.{key}", depth + 1)
        for key, item in value.items()
    }


def _describe_type(schema: Schema) -> str:
    names = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}
    return " or ".join(names.get(name, f"a JSON {name}") for name in list_types(schema)) or "JSON"


def _format_excerpt(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
