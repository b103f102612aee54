"""Converts inputs to a request, and a reply to outputs.

Evaluation and applications both use this module, so an application sends exactly the request that was evaluated.
Any change to the messages needs a new ADAPTER name, because releases pin it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from typing import Any

from promptward.protocol.demos import DemoSelector
from promptward.protocol.images import ImageUrl, build_image_url
from promptward.protocol.outputs import OutputFormat, ToolOutputFormat
from promptward.protocol.priors import PRIORS_FIELD
from promptward.protocol.schema import SchemaValidationError, format_value, validate_value
from promptward.protocol.template import ChatTemplate, RenderedMessage
from promptward.protocol.template_syntax import HISTORY, TemplateError, expand_includes, is_chat_template
from promptward.protocol.tools import format_tool_turn, is_tool_turn

MAIN_PREDICTOR = "main"  # the only predictor of a declared program

ADAPTER = "plain/2"  # the adapter that new releases pin
# A release pins one of these instead if it needs to, so that a runtime that would ignore the feature refuses it.
EXTENDED_ADAPTER = "plain/3"  # adds `demos` and `reasoning`
CHAT_ADAPTER = "plain/4"  # also adds chat templates, tools, structured outputs and images
PLAIN_ADAPTERS = ("plain/1", ADAPTER, EXTENDED_ADAPTER, CHAT_ADAPTER)
VARIABLE_PATTERN = re.compile(r"\{\{ *([^\W\d]\w*) *\}\}")
_BLANK_PLACEHOLDER = "(empty)"
_PROVIDERS_REJECTING_BLANK_MESSAGES = ("anthropic/", "gemini/")

Message = dict[str, Any]
Values = Mapping[str, Any]


def expand_texts(release: Mapping[str, Any]) -> dict[str, str]:
    """Return the release's texts, with the pinned snippets inserted in its chat template."""
    return {name: _expand_text(release, text) for name, text in release["texts"].items()}


def _expand_text(release: Mapping[str, Any], text: str) -> str:
    if release["adapter"] != CHAT_ADAPTER or not is_chat_template(text):
        return text
    snippets = release.get("snippets") or {}

    def get_snippet(name: str) -> str:
        if name not in snippets:
            raise TemplateError(f"the release pins no snippet {name!r}")
        return str(snippets[name]["text"])

    return expand_includes(text, get_snippet)


class PromptInterface:
    """The inputs, outputs and few-shot examples of a release, built from its entry in releases.json."""

    def __init__(self, release: Mapping[str, Any], demo_selector: DemoSelector | None) -> None:
        program = release["program"]
        rejects_blanks = release["model"]["name"].startswith(_PROVIDERS_REJECTING_BLANK_MESSAGES)
        # plain/1 sends a blank message unchanged to every provider that accepts one.
        self._fills_blanks = release["adapter"] != "plain/1" or rejects_blanks
        self._release = release
        self._inputs = {field["name"]: field["schema"] for field in program["inputs"]}
        self._history_input = next((field["name"] for field in program["inputs"] if field.get("history")), None)
        self._message_inputs = [name for name in self._inputs if name != self._history_input]
        self.image_inputs = [field["name"] for field in program["inputs"] if field.get("image")]
        self.input_defaults = {field["name"]: "" for field in program["inputs"] if field.get("optional")}
        self.output_format = (ToolOutputFormat if program.get("tools") else OutputFormat)(release)
        self._demo_selector = demo_selector
        self._templates: dict[str, ChatTemplate | None] = {}

    def build_messages(self, text: str, inputs: Values) -> list[Message]:
        inputs = {**self.input_defaults, **inputs}
        priors = inputs.pop(PRIORS_FIELD, "") if self._release["program"].get("priors") else ""
        if inputs.keys() != self._inputs.keys():
            raise SchemaValidationError(
                f"the inputs should be {', '.join(self._inputs)}, and are {', '.join(inputs) or 'none'}"
            )
        values = {name: self._validate_input(name, inputs[name]) for name in self._inputs}
        history = values[self._history_input] if self._history_input else []
        return self._assemble_messages(text, values, history, priors)

    def build_template(self, text: str, priors: str) -> list[Message]:
        """Return the messages with a `{{name}}` placeholder for each input, and no history."""
        placeholders = {name: f"{{{{{name}}}}}" for name in self._inputs}
        images = {name: ImageUrl(placeholders[name]) for name in self.image_inputs}
        return self._assemble_messages(text, placeholders | images, [], priors)

    def get_template(self, text: str) -> ChatTemplate | None:
        """Return `text` parsed, or None if it is a plain system message."""
        if text not in self._templates:
            is_template = self._release["adapter"] == CHAT_ADAPTER and is_chat_template(text)
            self._templates[text] = ChatTemplate(_expand_text(self._release, text)) if is_template else None
        return self._templates[text]

    def _validate_input(self, name: str, value: Any) -> Any:
        if name in self.image_inputs and not (name in self.input_defaults and value in ("", None)):
            return build_image_url(value, name)
        if name == self._history_input and isinstance(value, list):
            value = list(map(convert_message, value))
        return validate_value(value or "" if name in self.image_inputs else value, self._inputs[name], name)

    def _assemble_messages(self, text: str, values: Values, history: Sequence[Values], priors: str) -> list[Message]:
        """Order the messages: the template's, with the demonstrations and the history before its last user message."""
        messages = self._render_messages(text, values)
        last_user_index = max(index for index, message in enumerate(messages) if message["role"] == "user")
        if priors:
            messages[last_user_index] = _prepend_text(
                messages[last_user_index], f"<{PRIORS_FIELD}>\n{priors}\n</{PRIORS_FIELD}>\n\n"
            )
        messages[last_user_index] = self._fill_blank(messages[last_user_index])
        turns = [
            format_tool_turn(turn) if is_tool_turn(turn) else self._fill_blank(_get_text_turn(turn)) for turn in history
        ]
        roles = [message["role"] for message in messages]
        history_index = roles.index(HISTORY) if HISTORY in roles else last_user_index
        # Tool calls at the end of the history answer the current input, so they follow it.
        earlier_count = len(turns) - len(list(takewhile(is_tool_turn, reversed(turns))))
        messages[history_index : history_index + (HISTORY in roles)] = turns[:earlier_count]
        demo_index = min(history_index, last_user_index)
        messages[demo_index:demo_index] = self._iterate_demo_messages(text, values)
        return self._add_format_instruction([*messages, *turns[earlier_count:]])

    def _render_messages(self, text: str, values: Values) -> list[Message]:
        """Return the messages of `text`. Unless the last one is the user's, one with the inputs is appended."""
        if not (template := self.get_template(text)):
            system = VARIABLE_PATTERN.sub(
                lambda match: format_value(values[match[1]]) if match[1] in values else match[0], text
            )
            return [{"role": "system", "content": system}, _format_inputs(values, self._message_inputs)]
        rendered = template.render_messages(values)
        messages = list(map(_format_rendered_message, rendered))
        if [message.role for message in rendered if message.role != HISTORY][-1:] != ["user"]:
            unused_names = [name for name in self._message_inputs if name not in template.variables]
            messages.append(_format_inputs(values, unused_names or self._message_inputs))
        return messages

    def _iterate_demo_messages(self, text: str, values: Values) -> Iterator[Message]:
        selected_demos = self._demo_selector.select_demos(values) if self._demo_selector else ()
        for demo in (*self._release["program"].get("demos", ()), *selected_demos):
            if self.get_template(text):
                messages = self._render_messages(text, {self._history_input or "": [], **demo})
                yield self._fill_blank(next(message for message in reversed(messages) if message["role"] == "user"))
            else:
                yield self._fill_blank(_format_inputs(demo, self._message_inputs))
            yield {"role": "assistant", "content": self.output_format.format_reply(demo)}

    def _add_format_instruction(self, messages: list[Message]) -> list[Message]:
        if not (instruction := self.output_format.instruction):
            return messages
        if messages[0]["role"] != "system":
            return [{"role": "system", "content": instruction}, *messages]
        return [{"role": "system", "content": f"{messages[0]['content']}\n\n{instruction}"}, *messages[1:]]

    def _fill_blank(self, message: Message) -> Message:
        is_blank = isinstance(message["content"], str) and not message["content"].strip()
        return message | {"content": _BLANK_PLACEHOLDER} if is_blank and self._fills_blanks else message


def convert_message(message: Any) -> Any:
    """Convert a client library's message object to a dict. Any other value is unchanged."""
    return (
        message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)
        if hasattr(message, "model_dump")
        else message
    )


def _get_text_turn(turn: Values) -> Message:
    return {"role": turn["role"], "content": turn.get("content") or ""}


def _format_inputs(values: Values, names: Sequence[str]) -> Message:
    texts = {name: format_value(values[name]) for name in names}
    if len(texts) == 1:
        return {"role": "user", "content": _join_parts(texts.values())}
    parts = [part for name, text in texts.items() for part in ("\n\n", f"<{name}>\n", text, f"\n</{name}>")]
    return {"role": "user", "content": _join_parts(parts[1:])}


def _format_rendered_message(message: RenderedMessage) -> Message:
    content = _join_parts(message.parts)
    return {"role": message.role, "content": content.strip("\n") if isinstance(content, str) else content}


def _join_parts(parts: Iterable[str]) -> str | list[dict[str, Any]]:
    """Return the content of a message: text, or a list of parts if it has an image."""
    content: list[dict[str, Any]] = []
    for is_image, group in groupby(parts, lambda part: isinstance(part, ImageUrl)):
        if is_image:
            content += ({"type": "image_url", "image_url": {"url": str(url)}} for url in group)
        else:
            content.append({"type": "text", "text": "".join(group)})
    if all(part["type"] == "text" for part in content):
        return "".join(part["text"] for part in content)
    return [part for part in content if part.get("text", "image").strip()]


def _prepend_text(message: Message, text: str) -> Message:
    content = message["content"]
    return message | {
        "content": text + content if isinstance(content, str) else [{"type": "text", "text": text}, *content]
    }
