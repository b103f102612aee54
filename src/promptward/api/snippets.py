"""`Workbench.snippets`."""

from collections.abc import Sequence

from promptward.services.context import WorkspaceContext
from promptward.services.prompts.snippets import SnippetChangeResult, SnippetDetails, list_snippets, set_snippet


class SnippetsApi:
    """Texts that chat templates share through `{% include "name" %}`. A release pins the version that it includes."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def set(self, name: str, text: str, *, reason: str) -> SnippetChangeResult:
        """Create or change a snippet, and open a proposal for each prompt that includes another version of it.

        Args:
            name: The snippet's name.
            text: Its text, which can have variables, logic and other snippets.
            reason: The reason for the change. Each proposal repeats it.

        Returns:
            The snippet's version and the proposals.

        Raises:
            InvalidArgumentError: The name or the text is invalid, or snippets would include each other.
            NoChangeError: The snippet has this text, and every prompt pins it or has a proposal for it.
            LintError: A prompt would be invalid with this text. Nothing was changed.
        """
        return set_snippet(self._context, name, text, reason)

    def list(self) -> Sequence[SnippetDetails]:
        """List the snippets.

        Returns:
            The latest version of each, with the prompts that include it.
        """
        return list_snippets(self._context)
