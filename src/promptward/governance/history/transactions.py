"""Opens write transactions on the journal, after checking that it is complete and matches releases.json."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from promptward.errors import JournalMismatchError, PromptwardError
from promptward.governance.records import WORKSPACE_SUBJECT, Event, Note
from promptward.protocol.releases import parse_releases
from promptward.store import Reader, Store, Writer
from promptward.workspace import Workspace


def is_store_behind_releases_file(reader: Reader, workspace: Workspace) -> bool:
    """Return whether releases.json references a journal entry that the store lacks, as in a new git clone."""
    try:
        head = parse_releases(workspace.releases_file.read_bytes(), workspace.releases_file)["journal"]
        return bool(reader.get_entry_hash(head["seq"]) != head["hash"])
    except FileNotFoundError:
        return False
    except PromptwardError, KeyError, TypeError:
        return not reader.get_head().seq  # a corrupt file must not block a non-empty store, which rewrites it


def require_matching_journal(reader: Reader, workspace: Workspace) -> None:
    if is_store_behind_releases_file(reader, workspace):
        raise JournalMismatchError(
            "governance/releases.json was written by a journal that this store does not have. This copy can serve, "
            "verify and roll back prompts.\n"
            "To work as a team, share one store. Where the store is, run `promptward backup FILE`, put "
            'url = "postgresql://USER@HOST/DATABASE" under [store] in promptward.toml, run `promptward restore FILE`, '
            "and commit. Then pull that commit here, and set PGPASSWORD.\n"
            "To move the store here instead, restore that backup here.",
            next_step="promptward restore FILE",
        )


@contextmanager
def journal_transaction(store: Store, workspace: Workspace, *, priority: bool = False) -> Iterator[Writer]:
    """Open the transaction that every journal change uses. The first one creates the journal."""
    with store.write_transaction(priority=priority) as writer:
        writer.require_complete_journal()
        require_matching_journal(writer, workspace)
        if not writer.get_head().seq:
            writer.append_entry(Event.CREATED, WORKSPACE_SUBJECT, Note(text=secrets.token_hex(16)), actor="promptward")
        yield writer
