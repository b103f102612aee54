"""`WorkspaceContext`, the first argument of every service."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from promptward.common.extras import require_extra
from promptward.common.progress import ProgressCallback
from promptward.errors import PermissionDeniedError, PromptwardError
from promptward.experiments.rejections import describe_rejections
from promptward.governance.environments import (
    reject_misspelled_environment,
    require_known_environment,
    validate_environment_name,
)
from promptward.governance.history.journal_view import JournalView
from promptward.governance.history.transactions import (
    is_store_behind_releases_file,
    journal_transaction,
    require_matching_journal,
)
from promptward.governance.proposals.state import ProposalState
from promptward.governance.records import WORKSPACE_SUBJECT, Event
from promptward.governance.releases.offline_rollback import read_pending_rollbacks, record_pending_rollbacks
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.integrations.mlflow.sync_process import MlflowSyncProcess
from promptward.programs.metrics.registry import Metric
from promptward.programs.models.budget import Budget
from promptward.programs.models.identity import ModelReplacement, ReplacementDetectedError, describe_replacement
from promptward.programs.release import Release
from promptward.protocol.evidence import Privacy
from promptward.protocol.releases import PRODUCTION
from promptward.services.feature import Feature
from promptward.services.file_sync import sync_generated_files
from promptward.store import Reader, Store, Writer
from promptward.store.images import load_image
from promptward.workspace import Settings, Workspace, get_current_person
from promptward.workspace.settings import RaySettings

if TYPE_CHECKING:
    from promptward.experiments.runner import Runner
    from promptward.integrations.ray.driver import RayCluster


_MLFLOW_SYNC_TIMEOUT_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Principal:
    """The person on whose behalf an operation runs, and what they may read."""

    name: str | None  # None for the local user, whose name is looked up only when it is needed
    can_read_restricted: bool


class WorkspaceContext:
    """A workspace's store, settings and models, as one person uses them in one environment.

    A `store` that is passed in belongs to the caller, and `close` leaves it open.
    """

    def __init__(
        self,
        workspace: Workspace,
        environment: str,
        principal: Principal,
        features: Sequence[Feature],
        progress: ProgressCallback,
        store: Store | None = None,
    ) -> None:
        self.environment = validate_environment_name(environment)
        self.workspace = workspace
        self.progress = progress
        self.features = features
        self.change_kinds = {subject: kind for feature in features for subject, kind in feature.change_kinds.items()}
        self._principal = principal
        self._singletons: dict[Callable[..., Any], Any] = {}
        self._store = store
        self._owns_store = store is None
        self._has_synced_files = False
        self._sync_process: MlflowSyncProcess | None = None
        self._warnings: list[str] = []

    @property
    def store(self) -> Store:
        self._store = self._store or Store(self.workspace)
        return self._store

    def sync_files(self) -> None:
        """Regenerate missing or outdated files. `verify` must not call this: it would hide mismatches."""
        self.journal_offline_rollbacks()
        sync_generated_files(self.store, self.workspace, save_checkpoint=not self._has_synced_files)
        self._has_synced_files = True

    def journal_offline_rollbacks(self) -> None:
        """Add to the journal the rollbacks that a checkout without the store wrote to releases.json."""
        if read_pending_rollbacks(self.workspace) and self.has_journal():
            with journal_transaction(self.store, self.workspace, priority=True) as writer:
                self.add_warning(*record_pending_rollbacks(writer, self.workspace))

    def has_journal(self) -> bool:
        """Return False if the store is missing, or lacks the journal entry that wrote releases.json."""
        with self.store.read_transaction() as reader:
            return not is_store_behind_releases_file(reader, self.workspace)

    def require_environment(self) -> None:
        """Reject an unknown environment, which a read-only operation would otherwise report as empty."""
        if self.environment != PRODUCTION:
            with self.read_journal() as journal:
                require_known_environment(self.environment, journal.list_environments())

    def _check_environment_spelling(self, reader: Reader) -> None:
        if self.environment != PRODUCTION:
            reject_misspelled_environment(self.environment, JournalView(reader).list_environments())

    @property
    def settings(self) -> Settings:
        return Settings.from_workspace(self.workspace)

    @cached_property
    def person(self) -> str:
        return self._principal.name or get_current_person(self.workspace.root)

    def get_singleton[T](self, create: Callable[[Workspace], T]) -> T:
        """Return `create(workspace)`, which is called once per context. Features keep their caches here."""
        if create not in self._singletons:
            self._singletons[create] = create(self.workspace)
        return cast(T, self._singletons[create])

    @contextmanager
    def read_transaction(self) -> Iterator[Reader]:
        self.sync_files()
        with self.store.read_transaction() as reader:
            if not reader.get_head().seq:  # otherwise a clone without the store reports that no prompt exists
                require_matching_journal(reader, self.workspace)
            self._check_environment_spelling(reader)
            yield reader

    @contextmanager
    def read_journal(self) -> Iterator[JournalView]:
        with self.read_transaction() as reader:
            yield JournalView(reader, self.environment)

    def load_proposal_state(self, reader: Reader, proposal_id: str) -> ProposalState:
        return ProposalState(reader, self.workspace, self.settings, proposal_id, self.environment, self.change_kinds)

    def can_read(self, privacy: Privacy) -> bool:
        return privacy != "restricted" or self._principal.can_read_restricted

    def require_read_access(self, privacy: Privacy) -> None:
        if not self.can_read(privacy):
            raise PermissionDeniedError("This token has no grant to read restricted evidence.")

    @contextmanager
    def write_transaction(self) -> Iterator[Writer]:
        self.sync_files()
        with journal_transaction(self.store, self.workspace) as writer:
            self._check_environment_spelling(writer)
            yield writer

    @contextmanager
    def create_runner(
        self,
        metric: Metric | None,
        judges: Mapping[str, Release],
        budget: Budget,
        *,
        skip_cache: bool = False,
        persist_cache: bool = True,
    ) -> Iterator[Runner]:
        """Yield a runner for the configured models, on Ray if `[ray]` is set.

        Args:
            skip_cache: Ignore the replies that earlier runs cached.
            persist_cache: If False, cache replies in memory only.
        """
        from promptward.experiments.runner import Runner
        from promptward.programs.models.client import ModelPool

        settings = self.settings
        root = self.workspace.root
        with self.store.read_transaction() as reader:
            replacements = JournalView(reader).model_replacements
        with closing(_create_cluster(settings.ray, root)) if settings.ray else nullcontext() as cluster:
            models = ModelPool(
                self.workspace,
                settings,
                budget,
                skip_cache=skip_cache,
                persist_cache=persist_cache,
                create_embedded_provider=cluster.create_provider if cluster else None,
                report_wait=lambda activity: self.progress(activity, None),
                replacements=replacements,
            )
            with closing(models):
                runner = Runner(root, models, metric, judges, cluster, self._load_image)
                try:
                    yield runner
                except ReplacementDetectedError as error:
                    with self.write_transaction() as writer:
                        writer.append_entry(
                            Event.MODEL_REPLACED, WORKSPACE_SUBJECT, error.replacement, actor=self.person
                        )
                    raise
                finally:
                    self.add_warning(*describe_rejections(runner.rejections))

    def _load_image(self, value: str) -> str:
        with self.store.read_transaction() as reader:
            return load_image(reader, value)

    def retry_on_model_replacement[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation`, and restart it when it detects that an endpoint now serves a different model."""
        replacements: list[ModelReplacement] = []
        while True:
            try:
                return operation()
            except ReplacementDetectedError as error:
                if error.replacement in replacements:
                    raise
                replacements.append(error.replacement)
                self.add_warning(describe_replacement(error.replacement))

    @contextmanager
    def sync_mlflow_on_exit(self) -> Iterator[None]:
        """Deliver the outbox in the background after the block. The process starts now, to overlap MLflow's import."""
        sync_process = self._create_sync_process()
        try:
            yield
        finally:
            if sync_process:
                sync_process.start_delivery()
        self._sync_process = sync_process

    def start_mlflow_sync(self) -> None:
        with self.sync_mlflow_on_exit():
            pass

    def add_warning(self, *messages: str) -> None:
        self._warnings += messages

    def close(self) -> list[str]:
        """Release the store, and return the distinct pending warnings."""
        if self._owns_store:  # otherwise the owner outlives this context, so the delivery need not be awaited
            if self._sync_process and (problem := self._sync_process.wait_for_delivery(_MLFLOW_SYNC_TIMEOUT_SECONDS)):
                self.add_warning(f"{problem} Nothing else is affected. To retry, run `promptward sync`.")
            if self._store:
                self._store.close()
        messages = list(dict.fromkeys(self._warnings))
        self._warnings = []
        self._sync_process = None
        return messages

    def close_with_warnings(self) -> None:
        """Close, and emit each pending warning as a `RuntimeWarning`."""
        for message in self.close():
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _create_sync_process(self) -> MlflowSyncProcess | None:
        try:
            settings = self.settings
        except PromptwardError as error:  # a rollback must work with invalid settings
            self.add_warning(f"MLflow was not updated. {error}")
            return None
        return MlflowSyncProcess(MlflowConnection(self.workspace, settings)) if settings.mlflow.enabled else None


def _create_cluster(settings: RaySettings, root: Path) -> RayCluster:
    require_extra("ray", "[ray] in promptward.toml")
    from promptward.integrations.ray.driver import RayCluster

    return RayCluster(settings, root)
