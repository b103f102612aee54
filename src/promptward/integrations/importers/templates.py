"""Converts another tool's text or chat messages to a prompt's text, and derives the inputs from its variables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from promptward.protocol.interface import VARIABLE_PATTERN
from promptward.protocol.template import ChatTemplate
from promptward.protocol.template_syntax import HISTORY, TemplateError, is_chat_template

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "model": "assistant"}
_HANDLEBARS_LOGIC = re.compile(r"\{\{[\s~]*(?:[#/^>!&@$.]|else\s*\}\})|\{\{~|~\}\}")
_JINJA_LOGIC = re.compile(r"\{%|\{#[^\n]*#\}|\{\{[\s-]*(?:[^\W\d][^{}\":\n]*[\"}]|[^\W\d][^{}\"\n]*\}\})")
_UNESCAPED_VARIABLE = re.compile(r"\{(\{\{ *[^\W\d]\w* *\}\})\}")  # Mustache's and Handlebars' {{{name}}}
# The idiom with which a Prompty file inserts earlier turns.
_HISTORY_LOOP = re.compile(
    r"\{%-? *for +(\w+) +in +(?P<name>\w+) *-?%\}\s*(?:# *)?\{\{ *\1\.role *\}\}:\s*\{\{ *\1\.content *\}\}\s*"
    r"\{%-? *endfor *-?%\}"
)
_COMPUTED_ROLE = re.compile(r"^[ \t#]*\{\{[^{}\n]*role *\}\}:[ \t]*$", re.MULTILINE)


class UnsupportedPromptError(Exception):
    """A prompt cannot be imported without changing its meaning. The message is the reason."""


def convert_template(template: Any, declared_types: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the prompt's text, and its inputs as `NAME[:TYPE]`."""
    types = dict(declared_types)
    messages = [("system", template)] if isinstance(template, str) else _read_messages(template, types)
    messages = [(role, _UNESCAPED_VARIABLE.sub(r"\1", _mark_history(text, types))) for role, text in messages]
    text = "".join(f"{{% {role} %}}\n{content}\n" if content else f"{{% {role} %}}\n" for role, content in messages)
    if _HANDLEBARS_LOGIC.search(text) or _COMPUTED_ROLE.search(text):
        raise UnsupportedPromptError("its template has Handlebars or Mustache logic, or computes a role")
    history_names = [name for name, kind in types.items() if kind == HISTORY]
    if len(history_names) > 1:
        raise UnsupportedPromptError(f"it has several message placeholders ({', '.join(history_names)})")
    if plain := _convert_to_plain(messages, types):
        text, names = plain
    else:
        text = template if isinstance(template, str) and is_chat_template(template) else text
        try:
            parsed = ChatTemplate(text)
        except TemplateError as error:
            raise UnsupportedPromptError(f"its template has logic that is not supported: {error}") from None
        names = parsed.variables
        types = dict.fromkeys(parsed.structured_variables, "json") | types
        if HISTORY in parsed.markers and not history_names:
            types[HISTORY] = HISTORY
            history_names = [HISTORY]
    return text, [
        f"{name}:{types[name]}" if name in types else name for name in dict.fromkeys([*history_names, *names])
    ]


def _read_messages(template: Any, types: dict[str, str]) -> list[tuple[str, str]]:
    """Return each message's role and text. A placeholder gets the role HISTORY, and is added to `types`."""
    if not isinstance(template, list) or not all(isinstance(item, dict) for item in template):
        raise UnsupportedPromptError("it is neither a text nor a list of messages")
    messages = []
    for item in template:
        role = str(item.get("role")).strip().lower()
        if not ("role" in item or "content" in item):
            if not isinstance(item.get("name"), str):
                raise UnsupportedPromptError("it has an entry that is neither a message nor a named placeholder")
            types[item["name"]] = HISTORY
            messages.append((HISTORY, ""))
        elif not isinstance(item.get("content"), str):
            raise UnsupportedPromptError("it has a message that is not plain text")
        elif role not in _ROLES:
            raise UnsupportedPromptError(f"it has a message with the role {role!r}")
        else:
            messages.append((_ROLES[role], item["content"]))
    return messages


def _mark_history(text: str, types: dict[str, str]) -> str:
    """Replace a loop over earlier turns, or a variable that is declared to hold them, with the history tag."""
    types.update((match["name"], HISTORY) for match in _HISTORY_LOOP.finditer(text))
    text = _HISTORY_LOOP.sub("{% history %}", text)
    return VARIABLE_PATTERN.sub(lambda match: "{% history %}" if types.get(match[1]) == HISTORY else match[0], text)


def _convert_to_plain(messages: Sequence[tuple[str, str]], types: Mapping[str, str]) -> tuple[str, list[str]] | None:
    """Return a system message and its inputs, if that sends the same. Every version of the runtime can serve it."""
    match [message for message in messages if message[0] != HISTORY]:
        case [("system", text)]:
            names = VARIABLE_PATTERN.findall(text)
        case [("system", text), ("user", last)] if variable := VARIABLE_PATTERN.fullmatch(last.strip()):
            names = [variable[1]]
            if set(VARIABLE_PATTERN.findall(text)) - set(names):
                return None
        case _:
            return None
    is_history_in_place = all(role != HISTORY or index == 1 for index, (role, _) in enumerate(messages))
    has_logic = _JINJA_LOGIC.search(VARIABLE_PATTERN.sub("", text))
    return (text, names) if is_history_in_place and not has_logic else None
