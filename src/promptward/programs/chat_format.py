"""Converts between the Chat Completions format, which the runtime uses, and DSPy's request and response types."""

from typing import Any

from dspy.clients.call_result import response_text
from dspy.lm15 import Request, Response, request_from_openai_chat


def build_request(model: str, messages: list[dict[str, Any]], tools: list[Any] | None = None) -> Request:
    return request_from_openai_chat({"model": model, "messages": messages, **({"tools": tools} if tools else {})})


def build_reply_message(response: Response) -> dict[str, Any]:
    # DSPy wraps arguments that are not JSON as {"partial_json": text}.
    calls = [
        {
            "name": call.name,
            "arguments": call.input["partial_json"] if set(call.input) == {"partial_json"} else call.input,
        }
        for call in response.tool_calls
    ]
    return {"content": response_text(response), "tool_calls": calls}
