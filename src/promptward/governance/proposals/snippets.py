"""The versions of the shared snippets, and the pinning of those that a chat template includes."""

from collections.abc import Mapping

from promptward.common.records import Record
from promptward.errors import LintError
from promptward.governance.records import SNIPPETS_SUBJECT
from promptward.programs.release import Release, Snippet
from promptward.prompts.lint import LintFinding
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.template_syntax import TemplateError, expand_includes
from promptward.store import Reader


class SnippetVersion(Record):
    """One version of a shared snippet.

    Attributes:
        name: The name by which templates include it.
        version: The version's number, from 1.
        text: The snippet's text.
        reason: The reason for this version.
    """

    name: str
    version: int
    text: str
    reason: str


def load_latest_snippets(reader: Reader) -> dict[str, Snippet]:
    entries = reader.list_entries(subject=SNIPPETS_SUBJECT)
    versions = (reader.get_record(SnippetVersion, entry.record) for entry in entries)
    return {version.name: Snippet(version=version.version, text=version.text) for version in versions}


def select_included_snippets(text: str, available: Mapping[str, Snippet]) -> dict[str, Snippet]:
    """Return the snippets that `text` includes, directly or not. Raise TemplateError for a cycle or an unknown one."""
    included = {}

    def get_text(name: str) -> str:
        if name not in available:
            raise TemplateError(f"there is no snippet {name!r}; create it with `promptward snippet set`")
        included[name] = available[name]
        return available[name].text

    expand_includes(text, get_text)
    return included


def pin_snippets(reader: Reader, release: Release) -> Release:
    """Pin each included snippet: at the version that `release` already has, or else at the latest."""
    text = release.texts[MAIN_PREDICTOR] if release.is_chat_template else ""
    available = load_latest_snippets(reader) | (release.snippets or {}) if "include" in text else {}
    try:
        snippets = select_included_snippets(text, available) or None
    except TemplateError as error:
        finding = LintFinding.from_error("invalid_template", str(error))
        raise LintError(
            f"The template of {release.prompt_id} is not valid: {error}.",
            details={"findings": [finding.to_json_dict()]},
        ) from None
    return (release if snippets == release.snippets else release.replace(snippets=snippets)).update_adapter()
