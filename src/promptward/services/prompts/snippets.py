"""Creates a version of a shared snippet, and proposes it to each prompt that includes it."""

import re

from promptward.common.records import Record
from promptward.errors import (
    ImmutablePromptError,
    InvalidArgumentError,
    NoChangeError,
    SecretDetectedError,
)
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.governance.proposals.snippets import SnippetVersion, load_latest_snippets, select_included_snippets
from promptward.governance.records import SNIPPETS_SUBJECT, Event
from promptward.programs.release import Snippet
from promptward.prompts.artifact import normalize_prompt_text
from promptward.prompts.lint import MAX_CHARACTERS
from promptward.protocol.template import ChatTemplate
from promptward.protocol.template_syntax import TemplateError, expand_includes
from promptward.redaction import find_secrets
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.drafts import ProposalResult
from promptward.services.validation import validate_text
from promptward.store import Writer, retry_on_preemption


class SnippetDetails(Record):
    """The latest version of a shared snippet, and the prompts that include it.

    Attributes:
        name: The name by which templates include it.
        version: The latest version's number.
        text: The latest version's text.
        used_by: The version that each prompt's current release pins, by prompt id.
    """

    name: str
    version: int
    text: str
    used_by: dict[str, int]


class SnippetChangeResult(Record):
    """The result of `snippets.set`.

    Attributes:
        name: The snippet's name.
        version: The number of its latest version.
        proposed: A proposal for each prompt whose current release pins another version.
    """

    name: str
    version: int
    proposed: tuple[ProposalResult, ...]


def list_snippets(context: WorkspaceContext) -> list[SnippetDetails]:
    with context.read_journal() as journal:
        pins = {
            prompt_id: journal.load_prompt_history(prompt_id).load_current_release().snippets or {}
            for prompt_id in journal.list_prompt_ids()
        }
        return [
            SnippetDetails(
                name=name,
                **dict(snippet),
                used_by={prompt_id: pinned[name].version for prompt_id, pinned in pins.items() if name in pinned},
            )
            for name, snippet in sorted(load_latest_snippets(journal.reader).items())
        ]


@retry_on_preemption
def set_snippet(context: WorkspaceContext, name: str, text: str, reason: str) -> SnippetChangeResult:
    reason = validate_text(reason, "reason")
    text = normalize_prompt_text(text)
    with context.write_transaction() as writer:
        snippets = load_latest_snippets(writer)
        previous = snippets.get(name)
        if not previous or previous.text != text:
            snippets[name] = Snippet(version=previous.version + 1 if previous else 1, text=text)
            _validate_snippet(name, snippets)
            version = SnippetVersion(name=name, **dict(snippets[name]), reason=reason)
            writer.append_entry(Event.SNIPPET_CHANGED, SNIPPETS_SUBJECT, version, actor=context.person)
        proposed = _propose_snippet(context, writer, name, snippets[name], reason)
        if previous == snippets[name] and not proposed:
            raise NoChangeError(f"The snippet {name} has this text, and no prompt needs a proposal for it.")
    return SnippetChangeResult(name=name, version=snippets[name].version, proposed=tuple(proposed))


def _validate_snippet(name: str, snippets: dict[str, Snippet]) -> None:
    text = snippets[name].text
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise InvalidArgumentError(f"A snippet's name has up to 80 letters, digits, dots and hyphens, got {name!r}.")
    if len(text) > MAX_CHARACTERS:
        raise InvalidArgumentError(f"The snippet {name} is over the limit of {MAX_CHARACTERS:,} characters.")
    for line, kind in find_secrets(text):
        raise SecretDetectedError(f"Line {line} of the snippet {name} contains a secret ({kind}).")
    try:
        included = select_included_snippets(f'{{% include "{name}" %}}', snippets)
        ChatTemplate(expand_includes(text, lambda other: included[other].text))
    except TemplateError as error:
        raise InvalidArgumentError(f"The snippet {name} is not valid: {error}.") from None


def _propose_snippet(
    context: WorkspaceContext, writer: Writer, name: str, snippet: Snippet, reason: str
) -> list[ProposalResult]:
    journal = JournalView(writer, context.environment)
    proposed = []
    for prompt_id in journal.list_prompt_ids():
        history = journal.load_prompt_history(prompt_id)
        release = history.load_current_release()
        if not release.snippets or release.snippets.get(name, snippet) == snippet:
            continue
        candidate = release.replace(snippets=release.snippets | {name: snippet})
        proposal_ids = (other.proposal_id for other in history.proposals if other.candidate == candidate.content_hash)
        if not all(map(history.find_closing_entry, proposal_ids)):
            continue
        draft = PromptDraft(
            candidate,
            context.person,
            f"The snippet {name}, version {snippet.version}: {reason}",
            evaluation_config=history.load_evaluation_config(journal.load_policy()),
            variables_may_change=True,
            environment=context.environment,
        )
        try:
            proposed.append(
                ProposalResult.from_proposal(*propose_prompt(writer, context.workspace, context.settings, draft))
            )
        except ImmutablePromptError as error:
            context.add_warning(f"{error} It keeps version {release.snippets[name].version} of the snippet.")
    return proposed
