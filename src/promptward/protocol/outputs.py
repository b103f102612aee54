"""The format in which a release asks for its outputs, and the conversion of a reply to them."""

import json
from collections.abc import Mapping
from typing import Any

from promptward.protocol.digests import format_canonical_json
from promptward.protocol.reasoning import remove_reasoning
from promptward.protocol.replies import parse_reply
from promptward.protocol.schema import Schema, SchemaValidationError, format_value
from promptward.protocol.structured_output import build_response_format, remove_placeholder_nulls
from promptward.protocol.tools import TOOLS_TEXT, build_request_tools, validate_calls

REASONING_FIELD = "reasoning"
_REASONING_SCHEMA = {"type": "string", "description": "Think step by step, briefly, before you answer."}


class OutputFormat:
    """Outputs that are parsed from the reply's text."""

    def __init__(self, release: Mapping[str, Any]) -> None:
        self._release = release
        self._outputs = {field["name"]: field["schema"] for field in release["program"]["outputs"]}
        self._is_structured = bool(release["program"].get("structured_output"))
        self._reply_fields = ({REASONING_FIELD: _REASONING_SCHEMA} if release.get("reasoning") else {}) | self._outputs
        name, schema = next(iter(self._outputs.items()))
        needs_object = self._is_structured and schema.get("type") != "object"  # providers require one at the root
        self._single_output: str | None = None if len(self._reply_fields) > 1 or needs_object else name
        self.reply_schema: Schema = schema if self._single_output else _build_object_schema(self._reply_fields)
        self.instruction = self._build_instruction()

    def build_request_fields(self) -> dict[str, Any]:
        """Return the request's fields other than the model, its parameters and the messages."""
        name = self._single_output or "the reply"
        model = self._release["model"]["name"]
        response_format = build_response_format(model, name, self.reply_schema) if self._is_structured else None
        return {"response_format": response_format} if response_format else {}

    def parse_message(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs in an assistant message by name, or raise SchemaValidationError."""
        if not isinstance(reply := message.get("content"), str):
            raise SchemaValidationError(f"the reply should be text, and is {reply!r:.60}")
        answer = remove_reasoning(reply).strip()
        if not answer and reply.strip():
            raise SchemaValidationError("the reply has reasoning and no answer")
        schema = self.reply_schema if self._single_output else _build_object_schema(self._outputs)
        prepare = remove_placeholder_nulls if self._is_structured else None
        value = parse_reply(answer, schema, self._single_output or "the reply", prepare)
        return {self._single_output: value} if self._single_output else {name: value[name] for name in self._outputs}

    def format_reply(self, outputs: Mapping[str, Any]) -> str:
        """Return the reply that a demonstration with `outputs` shows."""
        if self._single_output:
            return format_value(outputs[self._single_output])
        return json.dumps({name: outputs[name] for name in self._outputs}, ensure_ascii=False)

    def _build_instruction(self) -> str:
        if not self._single_output:
            keys = "\n".join(
                f'- "{name}": {format_canonical_json(schema)}' for name, schema in self._reply_fields.items()
            )
            return f"Reply with one JSON object and nothing else. Its keys, in order, and their JSON schemas:\n{keys}"
        schema = self.reply_schema
        if schema.get("type") == "string" and "enum" in schema:
            return f"Reply with exactly one of: {', '.join(schema['enum'])}"
        if schema.get("type") == "string":
            return ""
        return f"Reply with one JSON value and nothing else. Its JSON schema: {format_canonical_json(schema)}"


class ToolOutputFormat(OutputFormat):
    """One output that receives the reply's tool calls, and optionally one that receives its text."""

    def build_request_fields(self) -> dict[str, Any]:
        return {"tools": build_request_tools(self._release["program"]["tools"], self._release["texts"][TOOLS_TEXT])}

    def parse_message(self, message: Mapping[str, Any]) -> dict[str, Any]:
        program = self._release["program"]
        calls = validate_calls(message.get("tool_calls") or [], program["tools"], "the reply")
        text = remove_reasoning(str(message.get("content") or "")).strip()
        if not (calls or text):
            raise SchemaValidationError("the reply has no text and no tool call")
        return {field["name"]: calls if field.get("tool_calls") else text for field in program["outputs"]}

    def _build_instruction(self) -> str:
        return ""


def _build_object_schema(fields: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields)}
