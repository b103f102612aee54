"""Parses and renders chat templates: a subset of Jinja's syntax that can only look up keys in JSON values.

Jinja itself is not used, because the runtime imports only the standard library.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from promptward.protocol.images import ImageUrl
from promptward.protocol.schema import SchemaValidationError, format_value
from promptward.protocol.template_syntax import HISTORY, ROLES, Token, build_token_error, iterate_tokens

_NAME = r"[^\W\d]\w*"
_PATH = rf"{_NAME}(?:\.\w+)*"
_CONDITION = re.compile(
    rf"""(?:el)?if +(?P<not>not +)?(?P<path>{_PATH})(?: *(?P<operator>[=!]=) *(["'])(?P<literal>[^"']*)\4)?"""
)
_LOOP = re.compile(rf"for +(?P<name>{_NAME}) +in +(?P<path>{_PATH})")
_REST_OF_LINE = re.compile(r"[ \t]*(?:\n|\Z)")
_MAX_BLOCK_DEPTH = 8
_MISSING = object()

Scope = Mapping[str, Any]


class RenderedMessage(NamedTuple):
    role: str  # HISTORY marks the position of the history
    parts: list[str]  # an ImageUrl is an image


class _Marker(NamedTuple):
    role: str


class _Variable(NamedTuple):
    path: tuple[str, ...]


class _Condition(NamedTuple):
    path: tuple[str, ...]
    is_negated: bool
    literal: str | None

    def is_met(self, scope: Scope) -> bool:
        value = _look_up(scope, self.path)
        is_true = value is not _MISSING and bool(value if self.literal is None else format_value(value) == self.literal)
        return is_true != self.is_negated


@dataclass
class _Branches:
    cases: list[tuple[_Condition | None, list[_Node]]]  # None is `else`


@dataclass
class _Loop:
    name: str
    path: tuple[str, ...]
    body: list[_Node] = field(default_factory=list)


type _Node = str | _Marker | _Variable | _Branches | _Loop


class ChatTemplate:
    """A parsed template, whose snippets are already expanded.

    Attributes:
        variables: The inputs that it uses, in order.
        structured_variables: Those that it iterates over, or whose keys it looks up.
        variable_roles: The roles of the messages in which each input is inserted.
        markers: The role and history tags, in order.
        has_logic: Whether it has more than messages and plain variables.
    """

    def __init__(self, text: str) -> None:
        """Raise TemplateError if `text` is invalid."""
        self.variables: list[str] = []
        self.structured_variables: set[str] = set()
        self.variable_roles: dict[str, set[str]] = {}
        self.markers: list[str] = []
        self.has_logic = False
        self._text = text
        self._nodes: list[_Node] = []
        self._open_blocks: list[tuple[Token, _Branches | _Loop]] = []
        for item in _iterate_trimmed(text):
            if isinstance(item, str):
                self._body.append(item)
            elif item.kind == "variable":
                self._add_variable(item)
            else:
                self._add_tag(item)
        for token, _ in self._open_blocks:
            raise build_token_error(text, token, "is never closed")

    def render_messages(self, values: Scope) -> list[RenderedMessage]:
        """Return the messages that are not blank. A value is inserted as it is, and never parsed."""
        messages: list[RenderedMessage] = []
        role = "system"
        for item in _render_nodes(self._nodes, values):
            if isinstance(item, _Marker):
                messages += [RenderedMessage(HISTORY, [])] * (item.role == HISTORY)
                role = role if item.role == HISTORY else item.role
                messages.append(RenderedMessage(role, []))
            elif messages:
                messages[-1].parts.append(item)
        return [message for message in messages if message.role == HISTORY or any(map(str.strip, message.parts))]

    @property
    def _body(self) -> list[_Node]:
        if not self._open_blocks:
            return self._nodes
        block = self._open_blocks[-1][1]
        return block.body if isinstance(block, _Loop) else block.cases[-1][1]

    def _add_variable(self, token: Token) -> None:
        if not re.fullmatch(_PATH, token.content):
            raise build_token_error(self._text, token, "is not a name or a dotted path; filters are not supported")
        path = self._parse_path(token.content)
        role = next((role for role in reversed(self.markers) if role != HISTORY), "system")
        self.variable_roles.setdefault(path[0], set()).add(role)
        self._body.append(_Variable(path))

    def _add_tag(self, token: Token) -> None:
        tag = token.content
        block = self._open_blocks[-1][1] if self._open_blocks else None
        accepts_case = isinstance(block, _Branches) and block.cases[-1][0] is not None
        condition = _CONDITION.fullmatch(tag)
        if tag == HISTORY and (block or HISTORY in self.markers):
            raise build_token_error(self._text, token, "must occur once, outside any block")
        if tag in (*ROLES, HISTORY):
            self.markers.append(tag)
            self._body.append(_Marker(tag))
        elif loop := _LOOP.fullmatch(tag):
            self._open_block(token, _Loop(loop["name"], self._parse_path(loop["path"], is_structured=True)))
        elif condition and tag.startswith("if"):
            self._open_block(token, _Branches([(self._parse_condition(condition), [])]))
        elif (condition or tag == "else") and isinstance(block, _Branches) and accepts_case:
            block.cases.append((self._parse_condition(condition) if condition else None, []))
        elif block and tag == ("endfor" if isinstance(block, _Loop) else "endif"):
            self._open_blocks.pop()
        elif condition or tag in ("else", "endif", "endfor"):
            raise build_token_error(self._text, token, "matches no open block")
        else:
            raise build_token_error(self._text, token, "is not supported")

    def _open_block(self, token: Token, block: _Branches | _Loop) -> None:
        if len(self._open_blocks) >= _MAX_BLOCK_DEPTH:
            raise build_token_error(self._text, token, f"is nested more than {_MAX_BLOCK_DEPTH} deep")
        self.has_logic = True
        self._body.append(block)
        self._open_blocks.append((token, block))

    def _parse_condition(self, match: re.Match[str]) -> _Condition:
        is_negated = bool(match["not"]) != (match["operator"] == "!=")
        return _Condition(self._parse_path(match["path"]), is_negated, match["literal"])

    def _parse_path(self, expression: str, *, is_structured: bool = False) -> tuple[str, ...]:
        name, *keys = expression.split(".")
        loops = [block for _, block in self._open_blocks if isinstance(block, _Loop)]
        self.has_logic |= bool(keys)
        if not any(name in (loop.name, "loop") for loop in loops):
            self.variables += [name] * (name not in self.variables)
            self.structured_variables.update([name] if keys or is_structured else ())
        return (name, *keys)


def _iterate_trimmed(text: str) -> Iterator[str | Token]:
    """Yield the texts, tags and variables. A tag that is alone on its line leaves no blank line."""
    position = 0
    for token in iterate_tokens(text):
        preceding = text[position : token.start]
        line_start = position + len(preceding.rstrip(" \t"))
        is_alone = token.kind in ("tag", "comment") and text[max(0, line_start - 1) : line_start] in ("", "\n")
        rest_of_line = _REST_OF_LINE.match(text, token.end) if is_alone else None
        if text[token.start + 2] == "-":
            yield preceding.rstrip()
        else:
            yield text[position:line_start] if rest_of_line else preceding
        position = rest_of_line.end() if rest_of_line else token.end
        while text[token.end - 3] == "-" and text[position : position + 1].isspace():
            position += 1
        if token.kind != "comment":
            yield token.content if token.kind == "literal" else token
    yield text[position:]


def _render_nodes(nodes: list[_Node], scope: Scope) -> Iterator[str | _Marker]:
    for node in nodes:
        match node:
            case str() | _Marker():
                yield node
            case _Variable(path):
                value = _require_value(scope, path)
                yield value if isinstance(value, ImageUrl) else format_value(value)
            case _Branches(cases):
                body = next((body for condition, body in cases if not condition or condition.is_met(scope)), [])
                yield from _render_nodes(body, scope)
            case _Loop(name, path, body):
                if not isinstance(items := _require_value(scope, path), list):
                    raise SchemaValidationError(f"{'.'.join(path)} should be a list, and is {items!r:.60}")
                for index, item in enumerate(items, start=1):
                    loop = {"index": index, "first": index == 1, "last": index == len(items)}
                    yield from _render_nodes(body, {**scope, "loop": loop, name: item})


def _require_value(scope: Scope, path: tuple[str, ...]) -> Any:
    if (value := _look_up(scope, path)) is _MISSING:
        raise SchemaValidationError(f"the template uses {'.'.join(path)}, which the inputs do not have")
    return value


def _look_up(scope: Scope, path: tuple[str, ...]) -> Any:
    value: Any = scope
    for key in path:
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value
