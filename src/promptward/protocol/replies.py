"""Parses a typed value from a model's reply.

Formatting is accepted only where it is unambiguous. A change to what this module accepts changes scores, so it needs a
new SCORING_VERSION.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from promptward.protocol.schema import MAX_DEPTH, Schema, SchemaValidationError, list_types, parse_value, validate_value
from promptward.protocol.texts import fold_case

_MAX_WRAPPER_COUNT = 8
_FENCE = r"```(?:[\w-]*[ \t]*\r?\n)?(?P<value>.*)```"
_SCALAR_WRAPPERS = (
    r"(?P<value>.*)[.。]",
    _FENCE,
    r"(?P<mark>\*\*|__|[*_`'\"$])(?P<value>.*)(?P=mark)",
    r"[\u201c\u2018«](?P<value>.*)[\u201d\u2019»]",
    r"\\(?:boxed|text)\{(?P<value>.*)\}",
    r"\\[(\[](?P<value>.*)\\[)\]]",
)
# Around a number, these change its value.
_CHOICE_WRAPPERS = (r"\(?(?P<value>.*)\)", r"\[(?P<value>.*)\]", r"(?:[-*•]|#+) (?P<value>.*)", r"(?P<value>.*)!")
_UNPAIRED_MARKS = (r"[*`'\"]++(?P<value>.*)", r"(?P<value>.*)[*`'\"]")
_NUMBER_WRAPPERS = (r"[$€£¥](?P<value>.*)",)
# From the first bracket to the last, so that two values are not valid JSON. Prose has square brackets of its own, as in
# a citation, so an array must follow a colon or start its line, and end its sentence.
_EMBEDDED_JSON = re.compile(
    r"[^{}\[\]]*+(?:(?P<object>\{.*\})|(?:(?<![^\n:])|(?<=: ))(?P<array>\[.*\])(?=[.\r\n]|\Z))[^{}\[\]]*+", re.DOTALL
)


def parse_reply(text: str, schema: Schema, name: str, prepare: Callable[[Any, Schema], Any] | None = None) -> Any:
    """Return the value of the output `name` in `text`, or raise SchemaValidationError.

    `prepare` converts the value before it is validated.
    """
    types = list_types(schema)
    if types == ["string"] and "enum" not in schema:
        return validate_value(text, schema, name)
    errors = []
    for value in _iterate_interpretations(text, schema, name):
        try:
            prepared = prepare(value, schema) if prepare else value
            return validate_value(coerce_value(prepared, schema, name), schema, name)
        except SchemaValidationError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise SchemaValidationError(f"{name} should be one JSON value with no repeated key, and is {text[:60]!r}")


def coerce_value(value: Any, schema: Schema, name: str, depth: int = 0) -> Any:
    """Convert `value` to the type in `schema` where that is lossless. Other values are unchanged."""
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, list):
        return [coerce_value(item, schema.get("items", {}), name, depth + 1) for item in value]
    if isinstance(value, dict):
        properties = schema.get("properties", {})
        return {
            key: coerce_value(item, properties.get(key, {}), key, depth + 1)
            for key, item in _match_key_case(value, properties).items()
        }
    types = [kind for kind in list_types(schema) if kind != "null"]
    if types == ["string"] and "enum" not in schema:
        return str(value) if type(value) is int else value
    is_typed_scalar = "enum" in schema or (types and set(types) <= {"integer", "number", "boolean"})
    if value is None or not is_typed_scalar or _is_valid(value, schema):
        return value
    is_choice = "enum" in schema and types in ([], ["string"])
    for text in iterate_unwrapped(
        value if isinstance(value, str) else json.dumps(value), name, is_choice=is_choice or types == ["boolean"]
    ):
        with suppress(SchemaValidationError):
            return validate_value(text, schema, name) if is_choice else parse_value(text, schema, name)
    return value


def iterate_unwrapped(text: str, name: str, *, is_choice: bool) -> Iterator[str]:
    """Yield `text`, and then `text` with one more layer of punctuation, markup or a leading label removed."""
    label = rf"(?:the )?(?:final |correct )?(?:answer|{re.escape(name)})(?:\*\*)?(?: is:?|:)(?:\*\*(?=\s))?"
    patterns = (
        rf"(?:\*\*)?{label}\s*(?P<value>.*)",
        rf"<(?P<tag>answer|output|result|label|{re.escape(name)})>(?P<value>.*)</(?P=tag)>",
        *_SCALAR_WRAPPERS,
        *(_CHOICE_WRAPPERS if is_choice else _NUMBER_WRAPPERS),
        *_UNPAIRED_MARKS,
    )
    for _ in range(_MAX_WRAPPER_COUNT):
        yield (text := text.strip())
        matches = (re.fullmatch(pattern, text, re.DOTALL | re.IGNORECASE) for pattern in patterns)
        if not (match := next(filter(None, matches), None)):
            return
        text = match["value"]


def _iterate_interpretations(text: str, schema: Schema, name: str) -> Iterator[Any]:
    """Yield the values that `text` can denote, the most literal first."""
    types = list_types(schema)
    is_scalar = bool(types or "enum" in schema) and not {"array", "object"} & set(types)
    if is_scalar and (types == ["string"] or "string" not in types):
        yield text
    for value in _iterate_json_values(text):
        is_wrapped = isinstance(value, dict) and list(map(fold_case, value)) == [fold_case(name)]
        yield next(iter(value.values())) if is_wrapped and types and "object" not in types else value
        return
    if is_scalar:
        yield text
    elif types == ["array"] and "enum" in schema.get("items", {}):
        yield re.split(r"[,\n]", text)


def _iterate_json_values(text: str) -> Iterator[Any]:
    candidates = [text]
    if fenced := re.search(_FENCE, text, re.DOTALL):
        candidates.append(fenced["value"])
    if embedded := _EMBEDDED_JSON.fullmatch(text):
        candidates.append(embedded["object"] or embedded["array"])
    for candidate in candidates:
        with suppress(ValueError, RecursionError):
            yield json.loads(candidate, strict=False, object_pairs_hook=_build_object)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if any(value[key] != item for key, item in pairs):
        raise ValueError("a key is repeated with another value")
    return value


def _match_key_case(value: dict[str, Any], properties: Schema) -> dict[str, Any]:
    absent = {fold_case(key): key for key in properties if key not in value}
    renamed = {key if key in properties else absent.get(fold_case(str(key)), key): item for key, item in value.items()}
    return renamed if len(renamed) == len(value) else value


def _is_valid(value: Any, schema: Schema) -> bool:
    with suppress(SchemaValidationError):
        validate_value(value, schema, "")
        return True
    return False
