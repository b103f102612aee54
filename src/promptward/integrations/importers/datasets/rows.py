"""The result of an importer, and helpers that map other tools' inputs and outputs to a program's fields."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from promptward.programs.release import Program
from promptward.protocol.reasoning import remove_reasoning
from promptward.protocol.schema import SchemaValidationError
from promptward.protocol.tools import is_tool_turn, normalize_calls

_NO_TOOLS_MESSAGE = "it uses tools, and the program declares none"


@dataclass
class ImportedRows:
    """The rows that an importer read, each as cells by field name, and a reason for each item that it skipped."""

    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    locations: dict[int, str] = field(default_factory=dict)  # by the keys of `rows`
    skipped: list[str] = field(default_factory=list)
    delimiter: str | None = None

    @classmethod
    def from_items(cls, items: Iterable[tuple[int, Any]], unit: str, convert: Callable[[Any], dict[str, Any]]) -> Self:
        """Convert numbered `items`, and skip those that `convert` rejects. `unit` is "line" or "row"."""
        imported = cls()
        for number, item in items:
            try:
                imported.rows[number] = convert(item)
                imported.locations[number] = f"{unit} {number}"
            except SchemaValidationError as error:
                imported.skipped.append(f"{unit} {number}: {error}")
            except TypeError, AttributeError:
                imported.skipped.append(f"{unit} {number}: its values have the wrong types for this format")
        return imported


def decode_nested_json(value: Any) -> Any:
    """Decode JSON that is encoded in a string, possibly more than once. Return any other value unchanged."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
            value = json.loads(value)
    return value


def extract_input_cells(value: Any, program: Program) -> dict[str, Any]:
    """Map function arguments, an object, a chat or a single value to the input fields."""
    names = [input_field.name for input_field in program.inputs if not input_field.is_omittable] or program.input_names
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        value = dict(zip(program.input_names, value["args"] or (), strict=False)) | (value["kwargs"] or {})
    if isinstance(value, dict) and value.keys() & set(names):
        return value
    messages = value.get("messages") if isinstance(value, dict) else value
    if (
        isinstance(messages, list)
        and messages
        and all(isinstance(message, dict) and "role" in message for message in messages)
    ):
        return extract_chat_cells(messages, program)
    if isinstance(value, dict) and len(value) == 1 == len(names):
        [value] = value.values()
    return value if isinstance(value, dict) else {names[0]: value}


def extract_output_cells(value: Any, program: Program) -> dict[str, Any]:
    """Map a chat completion, a message, an object or a single value to the output fields."""
    names = program.output_names
    if isinstance(value, dict) and value.get("object") == "chat.completion":
        value = (value.get("choices") or [{}])[0].get("message")
    if isinstance(value, list) and len(value) == 1 and _is_reply(value[0]):
        [value] = value
    if _is_reply(value):
        calls = value.get("tool_calls") or value.get("function_call") or []
        if program.tools:
            text = get_message_text(value) if value.get("content") else ""
            return {
                output.name: normalize_calls(calls, output.name) if output.tool_calls else text
                for output in program.outputs
            }
        if calls:
            raise SchemaValidationError(_NO_TOOLS_MESSAGE)
        value = get_message_text(value)
    value = remove_reasoning(value) if isinstance(value, str) else value
    value = decode_nested_json(value) if len(names) > 1 else value
    if isinstance(value, dict) and (value.keys() <= set(names) or len(names) > 1):
        return {name: value[name] for name in names if name in value}
    if isinstance(value, dict) and program.outputs[0].json_schema.get("type") not in ("object", None):
        value = value.get(names[0], next(iter(value.values())) if len(value) == 1 else value)
    return {names[0]: value} if len(names) == 1 and value is not None else {}


def _is_reply(value: Any) -> bool:
    """Return whether `value` is an assistant message. A label can have a `role` key without being a message."""
    is_assistant = isinstance(value, dict) and str(value.get("role")).lower() in ("assistant", "model")
    return is_assistant and bool(value.keys() & {"content", "tool_calls", "function_call"})


def extract_chat_cells(messages: list[dict[str, Any]], program: Program) -> dict[str, Any]:
    """Map the last message to the input field, earlier turns to the history, and system messages to `system`."""
    system_texts = [get_message_text(message) for message in messages if message.get("role") in ("system", "developer")]
    turns = [message for message in messages if message.get("role") not in ("system", "developer")]
    if not program.tools and any(turn.get("role") in ("tool", "function") or turn.get("tool_calls") for turn in turns):
        raise SchemaValidationError(_NO_TOOLS_MESSAGE)
    if unknown_roles := [turn.get("role") for turn in turns if turn.get("role") not in ("user", "assistant", "tool")]:
        raise SchemaValidationError(f"it has a message with the role {unknown_roles[0]!r}")
    index = next((index for index in reversed(range(len(turns))) if not is_tool_turn(turns[index])), None)
    if index is None or turns[index]["role"] != "user":
        raise SchemaValidationError("it has no user message to answer")
    cells: dict[str, Any] = {"system": "\n\n".join(system_texts), **_extract_user_cells(turns.pop(index), program)}
    if history_name := next((input_field.name for input_field in program.inputs if input_field.history), None):
        cells[history_name] = list(map(_convert_turn, turns))
    elif turns:
        raise SchemaValidationError("it has several turns, and the program has no history input")
    return cells


def _extract_user_cells(message: dict[str, Any], program: Program) -> dict[str, Any]:
    """Map the message's images to the image inputs in order, and its text to the first other input."""
    cells = {}
    if isinstance(parts := message.get("content"), list):
        images = [part for part in parts if part.get("type") == "image_url"][: len(program.image_inputs)]
        cells = {name: part["image_url"].get("url") for name, part in zip(program.image_inputs, images, strict=False)}
        message = {"content": [part for part in parts if part not in images]}
    names = (input_field.name for input_field in program.inputs if not (input_field.history or input_field.image))
    return cells | {next((name for name in names if name != "system"), "user"): get_message_text(message)}


def _convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    has_text = turn.get("content") or not turn.get("tool_calls")
    tool_fields = {key: turn[key] for key in ("tool_calls", "tool_call_id") if turn.get(key)}
    return {"role": turn["role"], "content": get_message_text(turn) if has_text else None, **tool_fields}


def get_message_text(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise SchemaValidationError("it has a message that is not plain text")
    return "".join(part["text"] for part in parts)
