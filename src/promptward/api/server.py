"""What `promptward serve` needs beyond the `Workbench` namespaces. It is not part of the public API."""

from typing import Any

from promptward.api.workbench import Workbench
from promptward.protocol.evidence import MAX_JSON_VALUES, has_too_many_values
from promptward.services.events import EventCursor
from promptward.services.server.idempotency import IdempotencyKey
from promptward.services.server.rendering import RenderedRequest, parse_reply, render_request
from promptward.services.server.snapshots import CachedDocument, ServerSnapshot, load_snapshot
from promptward.services.server.webhook_cursors import WebhookCursor
from promptward.workspace.settings import WebhookSettings, resolve_store_url

__all__ = [
    "MAX_JSON_VALUES",
    "CachedDocument",
    "EventCursor",
    "RenderedRequest",
    "ServerApi",
    "ServerSnapshot",
    "WebhookSettings",
    "has_too_many_values",
    "render_request",
]


class ServerApi:
    """The server's own state in the store.

    Args:
        workbench: The workbench whose store the server uses.
    """

    def __init__(self, workbench: Workbench) -> None:
        self._context = workbench._context

    @property
    def store_name(self) -> str:
        """The name of the open store, for error messages."""
        return self._context.store.database.name

    def read_store_url(self) -> str | None:
        """Read the store's URL from `promptward.toml`, which may have changed since the store was opened.

        Returns:
            The URL under `[store]`, or `None` for the workspace's SQLite file.
        """
        return resolve_store_url(self._context.workspace)

    def load_snapshot(self, previous: ServerSnapshot | None = None) -> ServerSnapshot:
        """Load the unrevoked tokens and the active releases.

        Args:
            previous: An earlier snapshot, whose content is reused if it is still valid.

        Returns:
            The current snapshot, which is `previous` itself if the journal has not changed.

        Raises:
            StoreUnavailableError: The store cannot be read.
        """
        return load_snapshot(self._context, previous)

    def parse_reply(
        self, snapshot: ServerSnapshot, environment: str, prompt_id: str, version: str, reply: object
    ) -> dict[str, Any]:
        """Parse a model's reply as the runtime does.

        Args:
            snapshot: The live releases. Any other version is read from the store.
            environment: The environment.
            prompt_id: The prompt.
            version: The version that built the request.
            reply: The reply's message, or its text.

        Returns:
            The value of each output field.

        Raises:
            InvalidInputError: The reply does not match the output fields.
        """
        return parse_reply(self._context, snapshot, environment, prompt_id, version, reply)

    def create_idempotency_key(self, token_id: str, key: str, path: str, query: str, body: bytes) -> IdempotencyKey:
        """Create the object that finds, claims and stores the response for an `Idempotency-Key` header.

        Args:
            token_id: The id of the request's token. Each token has its own keys.
            key: The header's value.
            path: The request's URL path.
            query: The request's query string.
            body: The request's body.

        Returns:
            The key, which is not claimed yet.
        """
        return IdempotencyKey(self._context, token_id, key, path, query, body)

    def open_webhook_cursor(self, url: str) -> WebhookCursor:
        """Open a webhook's position in the event stream.

        Args:
            url: The webhook's URL.

        Returns:
            The cursor. For a new URL, it is at the end of the journal.

        Raises:
            StoreUnavailableError: The store cannot be written.
        """
        return WebhookCursor(self._context, url)
