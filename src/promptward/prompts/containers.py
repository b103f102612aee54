"""Parses prompt files that have settings or several messages: Prompty, Dotprompt, .prompt.yml and chat JSON.

If such a file were used as plain text, its settings and role markers would become part of the system message.
"""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from promptward.common.files import parse_json, read_json, read_text
from promptward.errors import UnsupportedFormatError
from promptward.prompts.artifact import normalize_prompt_text

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?\n|)---[ \t]*(?:\n|\Z)", re.DOTALL)
_SETTING_KEY = re.compile(
    r"^(model|config|temperature|tools|allowed-tools|inputs?|outputs?|applyTo|alwaysApply|mode)\s*:", re.MULTILINE
)
_ROLES = "system|developer|user|assistant|model|function|tool"
_PROMPTY_ROLE = re.compile(rf"^[ \t]*#?[ \t]*({_ROLES})(?:\[.*\])?[ \t]*:[ \t]*$", re.MULTILINE | re.IGNORECASE)
_DOTPROMPT_ROLE = re.compile(r"""\{\{~?\s*role\s+["'](\w+)["']\s*~?\}\}""")
_DOTPROMPT_HISTORY = re.compile(r"\{\{~?\s*history\s*~?\}\}")
_UNSUPPORTED_FORMATS = {
    "an Ollama Modelfile": re.compile(
        r"\A(?:\s*+#.*+)*+\s*FROM \S+\n(?s:.*)^(SYSTEM|PARAMETER|TEMPLATE) ", re.MULTILINE
    ),
    "a rendered chat template": re.compile(r"\A\s*(<\|im_start\|>|<\|begin_of_text\|>|(<s>)?\[INST\])"),
    "a POML or Semantic Kernel template": re.compile(r"\A\s*<(poml\b|message\s+role=)"),
    "an RTF or PDF document": re.compile(r"\A(\{\\rtf|%PDF-)"),
}
_TEMPLATE_KEYS = ("template", "prompt", "system", "system_prompt", "instructions")
_SETTING_KEYS = {"_type", "model", "template_format", "input_variables", "execution_settings", "temperature"}


class PromptContainer(NamedTuple):
    format_name: str
    template: Any = None  # text or chat messages; None if `prompt import file` cannot read the format
    settings: str | dict[str, Any] | None = None  # a string is YAML front matter
    import_source: str = "file"


def read_prompt_text(path: Path) -> str:
    """Read a plain prompt file. Raise UnsupportedFormatError if it is a container."""
    text = read_text(path)
    if not (container := parse_container(path, text)):
        return text
    can_import = container.template is not None or container.import_source != "file"
    raise UnsupportedFormatError(
        f"{path} is {container.format_name}, and its settings or markup would be sent as part of the prompt. "
        f"{'Import it, or copy' if can_import else 'Copy'} the prompt's text to a plain text file.",
        next_step=f"promptward prompt import {container.import_source} {shlex.quote(str(path))}"
        if can_import
        else None,
    )


def parse_container(path: Path, text: str) -> PromptContainer | None:
    """Return the container in `text`, or None for plain prompt text."""
    text = normalize_prompt_text(text)
    suffix = path.suffix.lower()
    front_matter = _FRONT_MATTER.match(text)
    body = text[front_matter.end() :] if front_matter else text
    settings = front_matter[1] if front_matter else None
    if _DOTPROMPT_ROLE.search(body) or (suffix == ".prompt" and front_matter):
        return PromptContainer("a Dotprompt file", _split_dotprompt(body), settings)
    has_role_markers = _PROMPTY_ROLE.match(body.lstrip("\n")) and len(_PROMPTY_ROLE.findall(body)) > 1
    if suffix == ".prompty" or has_role_markers:
        name = "a Prompty file" if suffix == ".prompty" else "a chat with role markers"
        return PromptContainer(name, _split_messages(body, _PROMPTY_ROLE, "system"), settings)
    if front_matter and (_SETTING_KEY.search(front_matter[1]) or path.name.lower().endswith(".prompt.md")):
        return PromptContainer("a prompt with front matter", body.strip(), settings)
    for name, pattern in _UNSUPPORTED_FORMATS.items():
        if pattern.match(text):
            return PromptContainer(name)
    return _classify_document(_parse_document(path, text))


def _split_dotprompt(body: str) -> list[dict[str, str]]:
    first, *rest = _DOTPROMPT_HISTORY.split(body, maxsplit=1)
    messages = _split_messages(first, _DOTPROMPT_ROLE, "user")
    for text in rest:
        messages += [{"type": "placeholder", "name": "history"}, *_split_messages(text, _DOTPROMPT_ROLE, "model")]
    return messages


def _split_messages(body: str, role_marker: re.Pattern[str], first_role: str) -> list[dict[str, str]]:
    parts = [first_role, *role_marker.split(body)]
    messages = zip(parts[::2], parts[1::2], strict=True)
    return [{"role": role, "content": content.strip()} for role, content in messages if content.strip()]


def _parse_document(path: Path, text: str) -> Any:
    """Parse JSON or YAML. An invalid .json or .yaml file raises, so a corrupt container is never read as text."""
    if path.suffix.lower() == ".json":
        return read_json(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        from promptward.common.yaml_files import read_yaml, resolve_scalars

        document = read_yaml(path)
        if isinstance(document, dict):  # a message such as `4` stays text
            return {
                key: value if key in ("messages", "system") else resolve_scalars(value)
                for key, value in document.items()
            }
        return document
    with suppress(ValueError, RecursionError):
        return parse_json(text)
    return None


def _classify_document(document: Any) -> PromptContainer | None:
    match document:
        case [{"role": _}, *_]:
            return PromptContainer("a list of chat messages", document)
        case {"messages": [dict(), *_] as messages}:
            system_messages = [{"role": "system", "content": document["system"]}] if document.get("system") else []
            settings = {key: value for key, value in document.items() if key not in ("messages", "system")}
            return PromptContainer("a chat prompt file", [*system_messages, *messages], settings)
        case {"name": _, "prompt": _, "version": _} | [{"name": _, "prompt": _}, *_]:
            return PromptContainer("a Langfuse export", import_source="langfuse")
        case {"prompts": _, "providers": _} | {"prompts": _, "tests": _}:
            return PromptContainer("a promptfoo configuration")
        case {"lc": _, "kwargs": _}:
            return PromptContainer("a LangChain prompt")
        case dict() if any(isinstance(part, dict) and "demos" in part for part in (document, *document.values())):
            return PromptContainer("a saved DSPy program", import_source="dspy")
        case dict() if document.keys() & _SETTING_KEYS and any(key in document for key in _TEMPLATE_KEYS):
            return PromptContainer("a prompt template with settings")
    return None
