"""Submits tasks to Ray and waits for their results. A task is retried if its worker dies."""

import os
import queue
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from dspy.lm15 import Request, Response
from ray.exceptions import RayError

from promptward.errors import RayUnavailableError
from promptward.integrations.ray import remote
from promptward.programs.code.importer import PINNED_PREFIX
from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.programs.metrics.registry import Metric, list_judges
from promptward.programs.models.client import ModelClient
from promptward.programs.models.local.provider import LocalProvider
from promptward.workspace.settings import ModelSettings, RaySettings, TokenPrice

_MAX_RETRIES = 5
_connection_lock = threading.Lock()


class RayCluster:
    """A lazy connection to Ray: a run that submits no task does not require the cluster to be available."""

    def __init__(self, settings: RaySettings, root: Path) -> None:
        self.settings = settings
        self._root = root
        self._actors: list[Any] = []
        self._broker: Any = None
        self._score_task = ray.remote(remote.score_on_worker)

    def compute_score(self, metric: Metric, metric_input: MetricInput, judge: ModelClient | None) -> MetricScore:
        settings = self.settings
        task_id = secrets.token_hex(8)
        with _translate_ray_errors():
            broker = self._connect(with_broker=bool(judge or list_judges(metric)))
            if metric_input.step:  # the trace contains instances of user-defined classes
                _pickle_pinned_code_by_value()
            task = self._score_task.options(
                num_cpus=settings.metric_cpus, num_gpus=settings.metric_gpus, max_retries=_MAX_RETRIES
            )
            serializable_input = metric_input._replace(
                ask_judge=None,  # type: ignore[arg-type]
                trace=metric_input.trace if metric_input.step else (),
            )
            score_ref = task.remote(metric, serializable_input, broker, task_id, judge and judge.settings)
            if broker:
                _serve_judge_requests(score_ref, broker, task_id, metric_input, judge)
            result: MetricScore | Exception = ray.get(score_ref)
        if isinstance(result, Exception):
            raise result
        return result

    def create_provider(self, settings: ModelSettings) -> ModelReplicaPool:
        return ModelReplicaPool(self, settings)

    def start_replicas(self, model: ModelSettings) -> list[Any]:
        self._connect(with_broker=False)
        resources = {"num_cpus": self.settings.model_cpus, "num_gpus": self.settings.model_gpus}
        actor_options = {"max_restarts": -1, "max_task_retries": _MAX_RETRIES, "scheduling_strategy": "SPREAD"}
        actor_class = ray.remote(remote.ModelReplica).options(**resources, **actor_options)
        replicas = [actor_class.remote(model, self._root) for _ in range(self.settings.model_copies)]
        self._actors += replicas
        return replicas

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _connect(self, *, with_broker: bool) -> Any:
        with _connection_lock:
            if not ray.is_initialized():
                _connect_to_cluster(self.settings)
            if with_broker and not self._broker:
                actor_options = {"num_cpus": 0, "max_concurrency": 10_000}
                self._broker = ray.remote(remote.JudgeBroker).options(**actor_options).remote()
                self._actors.append(self._broker)
        return self._broker if with_broker else None


class ModelReplicaPool:
    """A model provider that sends each request to an idle replica of an embedded model."""

    def __init__(self, cluster: RayCluster, settings: ModelSettings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._idle_replicas: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._start_lock = threading.Lock()
        self._is_started = False

    def complete(self, request: Request) -> Response:
        with _translate_ray_errors():
            self._start_replicas()
            replica = self._idle_replicas.get()
            try:
                result = ray.get(replica.complete.remote(request))
            finally:
                self._idle_replicas.put(replica)
        if isinstance(result, Exception):
            raise result
        return result

    def get_output_limit(self, request: Request) -> int | None:
        return LocalProvider.get_output_limit(request)

    def get_price(self) -> TokenPrice:
        return TokenPrice(input=0, output=0)

    def close(self) -> None:
        """Do nothing: `RayCluster.close` kills the replicas."""

    def _start_replicas(self) -> None:
        with self._start_lock:
            for replica in () if self._is_started else self._cluster.start_replicas(self._settings):
                replica.wait_until_ready.remote().future().add_done_callback(
                    lambda _, replica=replica: self._idle_replicas.put(replica)
                )
            self._is_started = True


def _connect_to_cluster(settings: RaySettings) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if settings.address != "auto":  # fail fast: `ray.init` retries for many minutes
            address = urlsplit(settings.address if "//" in settings.address else f"//{settings.address}")
            socket.create_connection((address.hostname, address.port), timeout=5).close()
        ray.init(settings.address, runtime_env=dict(settings.runtime_env) or None, logging_level="ERROR")
    except (OSError, ValueError, RuntimeError) as error:
        raise RayUnavailableError(f"Ray at {settings.address} cannot be used: {str(error).splitlines()[0]}") from None


def _serve_judge_requests(
    score_ref: Any, broker: Any, task_id: str, metric_input: MetricInput, judge: ModelClient | None
) -> None:
    """Execute a task's judge requests until it finishes. A judge error cancels it, so the metric cannot catch that."""
    try:
        while True:
            request_ref = broker.receive_request.remote(task_id)
            if score_ref in ray.wait([score_ref, request_ref])[0]:
                return
            request_id, (kind, *arguments) = ray.get(request_ref)
            response = None
            try:
                response = (
                    judge.complete(*arguments)
                    if judge and kind == "complete"
                    else metric_input.ask_judge(arguments[0], **arguments[1])
                )
            finally:
                broker.send_response.remote(request_id, response)
    except BaseException:
        ray.cancel(score_ref)
        raise
    finally:
        broker.close_task.remote(task_id)


def _pickle_pinned_code_by_value() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(PINNED_PREFIX):
            ray.cloudpickle.register_pickle_by_value(module)


@contextmanager
def _translate_ray_errors() -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise RayUnavailableError(
            f"A Ray task failed: {str(error).strip().splitlines()[-1][:400]} Responses received so far are cached."
        ) from None
