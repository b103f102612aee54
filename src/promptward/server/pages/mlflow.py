"""Links to MLflow. The first link starts the embedded MLflow server, which runs until this server stops."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

from promptward.api.workbench import Workbench
from promptward.errors import MlflowConfigurationError

_WAIT_SECONDS = 1


class MlflowLinkResolver:
    def __init__(self, *, is_local: bool) -> None:
        self._is_local = is_local
        self._address = ""
        self._exit_stack = ExitStack()
        self._executor = ThreadPoolExecutor(1)
        self._pending: dict[tuple[str, str], Future[str]] = {}

    def find_comparison_url(self, workbench: Workbench, proposal_id: str) -> str | None:
        """Return the URL, or None while it is being prepared: a sync and a start can take a minute."""
        if workbench.mirror.is_embedded and not self._is_local:
            raise MlflowConfigurationError(
                "This workspace's MLflow is embedded and listens on loopback, so other machines cannot reach it. "
                "For a team, set tracking_uri under [mlflow].",
                next_step=f"promptward ui {workbench.proposals.review(proposal_id).proposal.proposal_id}",
            )
        key = (proposal_id, workbench.environment)
        if not (future := self._pending.get(key)):
            own_workbench = workbench.acting_as(workbench.person, env=workbench.environment)
            future = self._pending[key] = self._executor.submit(self._resolve_url, own_workbench, proposal_id)
        if not wait([future], _WAIT_SECONDS).done:
            return None
        self._pending.pop(key, None)
        return future.result()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._exit_stack.close()

    def _resolve_url(self, workbench: Workbench, proposal_id: str) -> str:
        path = workbench.mirror.page(proposal_id)
        self._address = self._address or self._exit_stack.enter_context(workbench.mirror.serving())
        return self._address + path
