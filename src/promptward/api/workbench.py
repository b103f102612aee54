"""`Workbench`, the entry point of the Python API."""

import copy
import os
from collections.abc import Collection
from pathlib import Path
from types import TracebackType
from typing import Self

from promptward.api.calls import CallsApi
from promptward.api.casebook import CasebookApi
from promptward.api.datasets import DatasetsApi
from promptward.api.events import EventsApi
from promptward.api.experience import ExperienceApi
from promptward.api.experiments import ExperimentsApi
from promptward.api.features import FEATURES
from promptward.api.improver import ImproverApi
from promptward.api.journal import JournalApi
from promptward.api.lessons import LessonsApi
from promptward.api.mirror import MirrorApi
from promptward.api.policy import PolicyApi
from promptward.api.prompts import PromptsApi
from promptward.api.proposals import ProposalsApi
from promptward.api.releases import ReleasesApi
from promptward.api.runs import RunsApi
from promptward.api.snippets import SnippetsApi
from promptward.api.tokens import TokensApi
from promptward.api.traces import TracesApi
from promptward.api.training import TrainingApi
from promptward.common.progress import ProgressCallback, ignore_progress
from promptward.protocol.releases import PRODUCTION
from promptward.services.context import Principal, WorkspaceContext
from promptward.services.erasure.customers import CustomerErasureResult, forget_customer
from promptward.services.health_checks import HealthCheckResult, check_workspace_health
from promptward.services.report import WorkspaceReport, build_workspace_report
from promptward.services.starter import create_workspace_files
from promptward.store import Store
from promptward.workspace import Settings, Workspace


class Workbench:
    """An open workspace. Its properties group the operations by noun, as in `workbench.prompts.list()`.

    Use it in a `with` block. On exit it closes the store, and emits each pending warning as a `RuntimeWarning`.

    Args:
        directory: The workspace's directory, or any directory inside it.
        env: The environment whose releases are read and changed. Defaults to `production`.
        person: The actor recorded in the journal. Defaults to `PROMPTWARD_USER`, git's `user.email`, or the login name.
        progress: Called during long operations as `progress(activity, fraction, note="")`. `fraction` is from 0 to 1,
            or `None` during a wait.

    Raises:
        WorkspaceNotFoundError: Neither `directory` nor any of its parents has a `promptward.toml`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".",
        *,
        env: str = PRODUCTION,
        person: str | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        principal = Principal(name=person, can_read_restricted=True)  # a local user can read the store directly
        self._context = WorkspaceContext(Workspace.find(Path(directory)), env, principal, FEATURES, progress)

    def acting_as(self, person: str, *, env: str | None = None, restricted: bool = False) -> Self:
        """Create a workbench for another person that shares this one's open store.

        Args:
            person: The actor recorded in the journal.
            env: The environment. Defaults to this workbench's.
            restricted: Whether the person may read evidence of the privacy class `restricted`.

        Returns:
            The new workbench. Closing it leaves the store open.
        """
        context = self._context
        principal = Principal(name=person, can_read_restricted=restricted)
        workbench = copy.copy(self)
        workbench._context = WorkspaceContext(
            context.workspace, env or context.environment, principal, context.features, context.progress, context.store
        )
        return workbench

    @property
    def prompts(self) -> PromptsApi:
        """Create, inspect, run, import and export prompts."""
        return PromptsApi(self._context)

    @property
    def datasets(self) -> DatasetsApi:
        """Import, curate and export examples."""
        return DatasetsApi(self._context)

    @property
    def calls(self) -> CallsApi:
        """Receive and list applications' calls."""
        return CallsApi(self._context)

    @property
    def traces(self) -> TracesApi:
        """Record and list corrections and ratings."""
        return TracesApi(self._context)

    @property
    def lessons(self) -> LessonsApi:
        """Teach, list and share lessons."""
        return LessonsApi(self._context)

    @property
    def casebook(self) -> CasebookApi:
        """Manage your casebook of earlier work."""
        return CasebookApi(self._context)

    @property
    def experience(self) -> ExperienceApi:
        """Review feedback, and the patterns in it."""
        return ExperienceApi(self._context)

    @property
    def training(self) -> TrainingApi:
        """List and answer training questions."""
        return TrainingApi(self._context)

    @property
    def improver(self) -> ImproverApi:
        """Detect issues, and decide on recommendations."""
        return ImproverApi(self._context)

    @property
    def experiments(self) -> ExperimentsApi:
        """Score, optimize, run loop tests and calibrate judges."""
        return ExperimentsApi(self._context)

    @property
    def proposals(self) -> ProposalsApi:
        """Propose, evaluate, approve and activate changes."""
        return ProposalsApi(self._context)

    @property
    def releases(self) -> ReleasesApi:
        """Inspect, monitor and roll back releases."""
        return ReleasesApi(self._context)

    @property
    def runs(self) -> RunsApi:
        """List, inspect and compare earlier runs."""
        return RunsApi(self._context)

    @property
    def snippets(self) -> SnippetsApi:
        """Share text between chat templates."""
        return SnippetsApi(self._context)

    @property
    def policy(self) -> PolicyApi:
        """Read and change the gate's rules and reviewers."""
        return PolicyApi(self._context)

    @property
    def journal(self) -> JournalApi:
        """Read, verify, back up and restore the journal."""
        return JournalApi(self._context)

    @property
    def events(self) -> EventsApi:
        """Read the event stream."""
        return EventsApi(self._context)

    @property
    def tokens(self) -> TokensApi:
        """Manage the server's access tokens."""
        return TokensApi(self._context)

    @property
    def mirror(self) -> MirrorApi:
        """Update the generated files and MLflow."""
        return MirrorApi(self._context)

    @property
    def root(self) -> Path:
        """The workspace's directory."""
        return self._context.workspace.root

    @property
    def store(self) -> Store:
        """The workspace's database, opened on first use. Its interface is not part of the stable API."""
        return self._context.store

    @property
    def person(self) -> str:
        """The actor that this workbench records in the journal."""
        return self._context.person

    @property
    def environment(self) -> str:
        """The environment whose releases this workbench reads and changes."""
        return self._context.environment

    @property
    def settings(self) -> Settings:
        """The current content of `promptward.toml`."""
        return self._context.settings

    @classmethod
    def create(
        cls,
        directory: str | os.PathLike[str],
        *,
        empty: bool = False,
        only: Collection[str] | None = None,
        model: str | None = None,
        base_url: str | None = None,
    ) -> Self:
        """Create a workspace, with an open proposal for each starter prompt.

        Args:
            directory: The workspace's directory. It is created if necessary, and no existing file is replaced.
            empty: Omit the starter prompts.
            only: The ids of the starter prompts to include. Defaults to all.
            model: The name of the model for every role. Defaults to the embedded model.
            base_url: The URL of the OpenAI-compatible server that serves `model`.

        Returns:
            A workbench for the new workspace.

        Raises:
            AlreadyExistsError: `directory` is a workspace, or has a file that would be replaced.
            InvalidArgumentError: `base_url` is given without `model`.
        """
        starter_ids = create_workspace_files(
            Path(directory), only=() if empty else only, model=model, base_url=base_url
        )
        workbench = cls(directory)
        for prompt_id in starter_ids:
            workbench.prompts.new(prompt_id)
        return workbench

    def doctor(self) -> list[HealthCheckResult]:
        """Check the store, MLflow and each configured model. One small request is sent to each hosted model.

        Returns:
            A result per check. A failed check does not raise an exception.
        """
        return check_workspace_health(self._context)

    def report(self) -> WorkspaceReport:
        """Summarize the workspace's changes by stage.

        Returns:
            Evidence counts, and the items that are observed, proposed, evaluated, approved and live.
        """
        return build_workspace_report(self._context)

    def forget(self, customer: str) -> CustomerErasureResult:
        """Erase a customer's content from the store, the reply cache and MLflow. This cannot be undone.

        Args:
            customer: The `customer` value of the calls, traces and examples to erase.

        Returns:
            What was erased, and the copies that you must remove yourself.

        Raises:
            InvalidArgumentError: `customer` is blank.
            CustomerNotFoundError: Nothing was ever stored for this customer.
        """
        return forget_customer(self._context, customer)

    def close(self) -> list[str]:
        """Wait up to 15 seconds for pending MLflow updates, and close the store.

        Returns:
            The warnings that operations produced since the last `close`.
        """
        return self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._context.close_with_warnings()
