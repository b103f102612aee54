"""The body of `MlflowSyncProcess`: initializes MLflow, waits for stdin to close, and delivers the outbox."""

import os
import sys
import threading
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from promptward.experiments.outbox_messages import AliasMoved, OutboxMessage, RowsErased, RunRecorded, VersionRegistered
from promptward.experiments.runs.log import RowFilter, RunLog
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.store import Store, outbox
from promptward.workspace import Settings, Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MESSAGE_TYPES = {message_type.stored_kind: message_type for message_type in get_args(OutboxMessage)}
_MAX_TABLE_ROWS = 10_000
_DELIVERY_TIMEOUT_SECONDS = 600


def main(workspace: Workspace) -> bool:
    connection = MlflowConnection(workspace, Settings.from_workspace(workspace))
    store = Store(workspace)
    with store.lock("mirror"):  # the first query creates MLflow's database
        client = connection.create_client()
        client.search_registered_models(max_results=1)
    sys.stdin.read()
    with store.lock("mirror"):
        return _drain_outbox(store, client, connection)


def _drain_outbox(store: Store, client: MlflowClient, connection: MlflowConnection) -> bool:
    """Deliver all messages, and return whether all succeeded.

    A failed message stays in the outbox. Registry messages are ordered, so a failed one blocks its prompt's later ones.
    """
    is_complete = True
    blocked_prompt_ids: set[str] = set()
    position = 0
    while True:
        with store.read_transaction() as reader:
            queued = outbox.find_next_message(reader, position)
            journal_id = reader.get_entry_hash(1) or ""
        if not queued:
            return is_complete
        position = queued.position
        message = _MESSAGE_TYPES[queued.kind].model_validate_json(queued.content)
        is_ordered = isinstance(message, VersionRegistered | AliasMoved)
        if is_ordered and message.prompt_id in blocked_prompt_ids:
            continue
        watchdog = threading.Timer(_DELIVERY_TIMEOUT_SECONDS, os._exit, [1])
        watchdog.start()
        try:
            _deliver_message(message, store, client, connection, journal_id)
        except Exception:
            traceback.print_exc()
            is_complete = False
            if is_ordered:
                blocked_prompt_ids.add(message.prompt_id)
        else:
            with store.write_transaction() as writer:
                outbox.delete_message(writer, queued)
        finally:
            watchdog.cancel()


def _deliver_message(
    message: OutboxMessage, store: Store, client: MlflowClient, connection: MlflowConnection, journal_id: str
) -> None:
    from promptward.integrations.mlflow import runs
    from promptward.integrations.mlflow.registry import MlflowPromptRegistry

    if isinstance(message, VersionRegistered):
        MlflowPromptRegistry(client, journal_id).register_version(message)
    elif isinstance(message, AliasMoved):
        MlflowPromptRegistry(client, journal_id).move_alias(message)
    elif isinstance(message, RowsErased):
        runs.erase_rows(client, connection, message)
    elif isinstance(message, RunRecorded):
        with store.read_transaction() as reader:
            log = RunLog(reader)
            run, details = log.get(message.run_id)
            rows = list(log.iter_rows(run, RowFilter(), None, _MAX_TABLE_ROWS))
        runs.log_score_run(client, connection, run, details, rows)
    else:
        runs.log_run(client, connection, message)


if __name__ == "__main__":
    os.nice(10)  # give the foreground command priority
    is_delivered = main(Workspace(Path(sys.argv[1])))
    sys.stderr.flush()
    os._exit(not is_delivered)  # everything is committed, and unloading MLflow takes half a second
