"""The tokens of a chat template, and the operations on its text that need no parsing."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

ROLES = ("system", "user", "assistant")
HISTORY = "history"
MAX_EXPANDED_CHARACTERS = 1_000_000
_MAX_INCLUDE_DEPTH = 8
_FIRST_TAG = re.compile(rf"\s*\{{%-? *({'|'.join((*ROLES, HISTORY))}) *-?%\}}")
_INCLUDE = re.compile(r"""include +(["'])(?P<name>[^"']+)\1""")
_TOKEN = re.compile(
    r"\{%-? *raw *-?%\}(?P<literal>.*?)\{%-? *endraw *-?%\}"
    r"|\{%-?(?P<tag>[^\n]{0,200}?)-?%\}"
    r"|(?P<comment>\{#.*?#\})"
    r"|\{\{-? *+(?P<variable>[^\W\d][^{}\n]{0,200}?)-?\}\}"  # doubled braces around JSON are text
    r"|(?P<unclosed>\{[%#])",
    re.DOTALL,
)


class TemplateError(ValueError):
    """A chat template is invalid."""


class Token(NamedTuple):
    kind: str  # the name of a group in _TOKEN
    content: str
    start: int
    end: int


def is_chat_template(text: str) -> bool:
    return bool(_FIRST_TAG.match(text))


def iterate_tokens(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        token = Token(kind, match[kind] if kind == "literal" else match[kind].strip(), *match.span())
        if kind == "unclosed" or (kind, token.content) == ("tag", "raw"):
            raise build_token_error(text, token, "is never closed")
        yield token


def build_token_error(text: str, token: Token, problem: str) -> TemplateError:
    return TemplateError(f"{text[token.start : token.end]} on line {text.count('\n', 0, token.start) + 1} {problem}")


def expand_includes(text: str, get_snippet: Callable[[str], str], path: tuple[str, ...] = ()) -> str:
    """Replace each `{% include "name" %}` with `get_snippet(name)`. `path` has the snippets that include `text`."""
    parts = []
    position = 0
    length = len(text)
    expansions: dict[str, str] = {}
    for token in iterate_tokens(text):
        if not (token.kind == "tag" and (include := _INCLUDE.fullmatch(token.content))):
            continue
        if (name := include["name"]) in path or len(path) >= _MAX_INCLUDE_DEPTH:
            problem = "form a cycle" if name in path else f"are nested more than {_MAX_INCLUDE_DEPTH} deep"
            raise TemplateError(f"the snippets {' -> '.join((*path, name))} {problem}")
        if name not in expansions:
            expansions[name] = expand_includes(get_snippet(name).rstrip("\n"), get_snippet, (*path, name))
        parts += [text[position : token.start], expansions[name]]
        position = token.end
        if (length := length + len(expansions[name])) > MAX_EXPANDED_CHARACTERS:
            raise TemplateError(f"its snippets expand to more than {MAX_EXPANDED_CHARACTERS:,} characters")
    return "".join([*parts, text[position:]])


def split_instructions(text: str) -> tuple[str, str, str]:
    """Split `text` into what precedes the first system message's body, that body, and the rest.

    A plain text is all body. A template that starts with another role gets an empty system message.
    """
    if not (first_tag := _FIRST_TAG.match(text)):
        return "", text, ""
    if first_tag[1] != "system":
        return "{% system %}\n", "", f"\n{text}"
    end = len(text)
    block_starts: list[int] = []
    for token in iterate_tokens(text):
        if token.kind != "tag" or token.start < first_tag.end():
            continue
        if token.content in (*ROLES, HISTORY):
            end = block_starts[0] if block_starts else token.start
            break
        if token.content.startswith(("if ", "for ")):
            block_starts.append(token.start)
        elif token.content.startswith("end"):
            del block_starts[-1:]
    start = end - len(text[first_tag.end() : end].lstrip("\n"))
    end = start + len(text[start:end].rstrip("\n"))
    return text[:start], text[start:end], text[end:]


def split_messages(text: str) -> list[dict[str, str]]:
    """Return the template's messages with their variables and logic unevaluated, and without the history."""
    tags = [token for token in iterate_tokens(text) if token.kind == "tag" and token.content in (*ROLES, HISTORY)]
    messages = []
    role = "system"
    for tag, end in zip(tags, [*(tag.start for tag in tags[1:]), len(text)], strict=True):
        role = role if tag.content == HISTORY else tag.content
        if (content := text[tag.end : end].strip("\n")).strip():
            messages.append({"role": role, "content": content})
    return messages
