"""Tool calling for the embedded model, whose chat template has none. The reply is constrained to one call or a text."""

import json
from contextlib import suppress
from typing import Any

from promptward.protocol.tools import normalize_calls

_INSTRUCTION = (
    "You have these tools:\n{tools}\n\nReply with one JSON object. To call a tool, write "
    '{{"name": TOOL, "arguments": {{...}}}}. If no tool is needed, write {{"reply": TEXT}}.'
)

Body = dict[str, Any]


def convert_request(body: Body) -> Body:
    """Move the tools of a Chat Completions request into its system message and its decoding constraint."""
    functions = [tool["function"] for tool in body["tools"]]
    instruction = _INSTRUCTION.format(tools="\n".join(map(_format_json, functions)))
    messages = list(map(_convert_message, body["messages"]))
    system = f"{messages.pop(0)['content']}\n\n" if messages[0]["role"] == "system" else ""
    options = [_build_object({"name": {"const": tool["name"]}, "arguments": tool["parameters"]}) for tool in functions]
    tool_choice = body.get("tool_choice", "auto")
    reply = [] if tool_choice == "required" else [_build_object({"reply": {"type": "string"}})]
    return {key: value for key, value in body.items() if key not in ("tools", "tool_choice", "parallel_tool_calls")} | {
        "messages": [{"role": "system", "content": system + instruction}, *messages],
        "json_schema": {"anyOf": reply if tool_choice == "none" else [*options, *reply]},
    }


def convert_response(body: Body) -> Body:
    choice = body["choices"][0]
    with suppress(ValueError):  # a truncated reply stays text
        value = json.loads(choice["message"]["content"])
        choice["message"]["content"] = value.get("reply")
        if "name" in value:
            function = {"name": value["name"], "arguments": json.dumps(value["arguments"])}
            choice["message"]["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
            choice["finish_reason"] = "tool_calls"
    return body


def _convert_message(message: Body) -> Body:
    if message["role"] == "tool":
        return {"role": "user", "content": f"The tool returned: {message['content']}"}
    if message["role"] != "assistant":
        return message
    values = normalize_calls(message.get("tool_calls") or [], "the history") or [{"reply": message["content"]}]
    return {"role": "assistant", "content": "\n".join(map(_format_json, values))}


def _build_object(properties: Body) -> Body:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
