"""Snapshots of the tokens and active releases, from which the server responds without a query."""

import gzip
import json
from collections import defaultdict
from typing import NamedTuple, Self

from promptward.governance.records import RELEASE_EVENTS, Event
from promptward.governance.releases.publisher import render_releases_file
from promptward.protocol.digests import compute_text_digest
from promptward.protocol.releases import RELEASES_FORMAT_VERSION, compute_etag
from promptward.runtime.client import Rollout
from promptward.services.context import WorkspaceContext
from promptward.services.tokens import Token, load_unrevoked_tokens
from promptward.store import JournalHead
from promptward.store.journal import EMPTY_HEAD

_INVALIDATING_EVENTS = (*RELEASE_EVENTS, Event.CANARY_STARTED, Event.TOKEN_ISSUED, Event.TOKEN_REVOKED)


class CachedDocument(NamedTuple):
    """A JSON document, encoded once for all responses."""

    body: bytes
    gzipped_body: bytes
    etag: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        body = text.encode()
        return cls(body, gzip.compress(body, 1), compute_etag(body))


class ServerSnapshot(NamedTuple):
    """The tokens and active releases as of the journal entry `head`."""

    head: JournalHead
    tokens_by_secret_hash: dict[str, Token]
    releases_file: CachedDocument | None
    releases: dict[tuple[str, str], CachedDocument]  # keyed by (environment, prompt_id)
    rollouts: dict[tuple[str, str], Rollout]  # built from `releases` on first use
    changes: dict[str, CachedDocument]  # the entries that differ from the previous `releases_file`, by its ETag

    def find_token(self, secret: str) -> Token | None:
        """Return the unrevoked token that has `secret`. It may have expired."""
        return self.tokens_by_secret_hash.get(compute_text_digest(secret.strip()))


def load_snapshot(context: WorkspaceContext, previous: ServerSnapshot | None) -> ServerSnapshot:
    """Return the current snapshot, which is `previous` itself if the journal has not changed."""
    previous = previous or ServerSnapshot(EMPTY_HEAD, {}, None, {}, {}, {})
    with context.store.read_transaction() as reader:
        if (head := reader.get_head()) == previous.head:
            return previous
        is_same_journal = reader.get_entry_hash(previous.head.seq) == previous.head.hash
        if is_same_journal and not reader.list_entries_after(previous.head.seq, *_INVALIDATING_EVENTS, limit=1):
            return previous._replace(head=head)
        tokens = load_unrevoked_tokens(reader)
        text = render_releases_file(reader)
    if not text:
        return ServerSnapshot(head, tokens, None, {}, {}, {})
    if previous.releases_file and previous.releases_file.etag == compute_etag(text.encode()):
        return previous._replace(head=head, tokens_by_secret_hash=tokens)
    releases_file = CachedDocument.from_text(text)
    releases = {}
    changed_entries = defaultdict[str, dict[str, object]](dict)
    for environment, entries in json.loads(text)["environments"].items():
        for prompt_id, entry in entries.items():
            entry_text = json.dumps(entry, ensure_ascii=False)
            document = previous.releases.get((environment, prompt_id))
            if not document or document.body != entry_text.encode():
                document = CachedDocument.from_text(entry_text)
                changed_entries[environment][prompt_id] = entry
            releases[environment, prompt_id] = document
    changes = {}
    if previous.releases_file and previous.releases.keys() <= releases.keys():  # a change cannot express a removal
        fields = {"format": RELEASES_FORMAT_VERSION, "etag": releases_file.etag, "environments": changed_entries}
        changes[previous.releases_file.etag] = CachedDocument.from_text(json.dumps(fields, ensure_ascii=False))
    return ServerSnapshot(head, tokens, releases_file, releases, {}, changes)
