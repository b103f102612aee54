"""Updates and inspects the copies that are derived from the store: the generated files, and MLflow."""

from contextlib import AbstractContextManager, nullcontext

from promptward.errors import InvalidStateError, MlflowConfigurationError, MlflowUnavailableError
from promptward.experiments.outbox_messages import format_comparison_key
from promptward.governance.environments import format_command, format_environment_suffix
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.version_files import build_registration_message
from promptward.governance.records import Event, is_prompt_subject
from promptward.governance.releases.document import ReleasesDocument
from promptward.governance.releases.publisher import publish_releases, queue_alias_update
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.integrations.mlflow.sync_process import MlflowSyncProcess
from promptward.protocol.interface import expand_texts
from promptward.services.context import WorkspaceContext
from promptward.services.erasure.customers import reapply_erasures
from promptward.services.file_sync import find_missing_files
from promptward.store import retry_on_preemption

_DELIVERY_TIMEOUT_SECONDS = 120

_MAX_SEARCHED_ENTRIES = 200


def sync_mirrors(context: WorkspaceContext) -> None:
    _republish_releases(context)
    if context.settings.mlflow.enabled:
        _flush_outbox(create_mlflow_connection(context))


def find_alias_mismatches(context: WorkspaceContext) -> list[str]:
    client = create_mlflow_connection(context).create_client()
    from promptward.integrations.mlflow.registry import MlflowPromptRegistry

    published = ReleasesDocument.from_workspace(context.workspace)
    registry = MlflowPromptRegistry(client, published.journal.id)
    return [
        mismatch
        for environment, releases in published.environments.items()
        for prompt_id, live in releases.items()
        for mismatch in registry.find_alias_mismatches(prompt_id, live.version, expand_texts(live.release), environment)
    ]


def find_comparison_page(context: WorkspaceContext, proposal_id: str | None) -> str:
    """Return the path in the MLflow UI of the proposal's comparison, or of the latest if `proposal_id` is None."""
    context.require_environment()
    connection = create_mlflow_connection(context)
    with context.read_journal() as journal:
        if proposal_id:
            proposal_id = journal.get_opening_entry(proposal_id).proposal_id
        entries = journal.reader.list_entries(Event.EVALUATED, proposal_id=proposal_id, last=_MAX_SEARCHED_ENTRIES)
        comparisons = [
            entry
            for entry in entries
            if entry.environment == context.environment
            and is_prompt_subject(entry.subject)
            and journal.reader.get_record(PromptEvaluationRecord, entry.record).samples
        ]
    _flush_outbox(connection)
    client = connection.create_client()
    from promptward.integrations.mlflow.runs import find_comparison_path

    keys = ((entry.subject, format_comparison_key(entry.proposal_id or "", entry.record)) for entry in comparisons[-1:])
    path = next((find_comparison_path(client, prompt_id, key) for prompt_id, key in keys), None)
    if proposal_id and not path:
        raise InvalidStateError(
            f"{proposal_id} has not been compared{format_environment_suffix(context.environment)}.",
            next_step=format_command(f"evaluate {proposal_id}", context.environment),
        )
    return path or "/"


def serve_mlflow(context: WorkspaceContext, port: int) -> AbstractContextManager[str]:
    from promptward.integrations.mlflow.ui_server import serve_mlflow_ui

    connection = create_mlflow_connection(context)
    if connection.is_server:
        return nullcontext(connection.uri.rstrip("/"))
    if not connection.is_direct:
        raise MlflowConfigurationError(
            f"tracking_uri = {connection.uri!r} is not a URL. Open MLflow from its provider's site."
        )
    return serve_mlflow_ui(connection, port)


def create_mlflow_connection(context: WorkspaceContext) -> MlflowConnection:
    settings = context.settings
    if not settings.mlflow.enabled:
        raise MlflowConfigurationError("MLflow is disabled: [mlflow] in promptward.toml has enabled = false.")
    connection = MlflowConnection(context.workspace, settings)
    connection.require_supported()
    return connection


@retry_on_preemption
def _republish_releases(context: WorkspaceContext) -> None:
    """Regenerate the files, and queue every live version and alias for MLflow."""
    with context.write_transaction() as writer:
        has_erased = reapply_erasures(context, writer)
        journal = JournalView(writer)
        for live, _ in journal.list_prompt_deployment_states():
            history = journal.load_prompt_history(live.entry.subject)
            release = history.load_release(live.content_hash)
            writer.enqueue_message(build_registration_message(history.get_proposal_by_version(live.version), release))
            queue_alias_update(writer, release, None if live.withdrawn else live.version, live.environment)
        # Last, because staging a file ends the preemptible part of a transaction.
        for path, text in find_missing_files(writer, context.workspace, journal.list_prompt_ids()).items():
            writer.write_file(path, text)
        publish_releases(writer, context.workspace)
    if has_erased:
        context.store.flush_deletions()


def _flush_outbox(connection: MlflowConnection) -> None:
    sync_process = MlflowSyncProcess(connection)
    sync_process.start_delivery()
    if problem := sync_process.wait_for_delivery(_DELIVERY_TIMEOUT_SECONDS):
        raise MlflowUnavailableError(problem)
