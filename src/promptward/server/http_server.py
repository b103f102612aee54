"""Runs the server: the listening socket, the job dispatcher, webhook delivery and periodic maintenance."""

import logging
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning

from promptward.api.server import ServerApi
from promptward.api.workbench import Workbench
from promptward.errors import InvalidSettingsError, PromptwardError, ServerStartError
from promptward.server.access import ServerState
from promptward.server.app import create_app
from promptward.server.jobs.dispatcher import JobDispatcher
from promptward.server.pages.mlflow import MlflowLinkResolver
from promptward.server.snapshot_cache import SnapshotCache
from promptward.server.webhooks import WebhookSender

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_SPOOL_INTERVAL_SECONDS = 10
logger = logging.getLogger("promptward")


class HttpServer(uvicorn.Server):
    def __init__(self, workbench: Workbench, host: str, port: int) -> None:
        """Bind the socket. Connections wait until `run_until_stopped` is called."""
        settings = workbench.settings
        self._workbench = workbench
        self._settings = settings
        base_path = urlsplit(settings.server.url or "").path
        origin = settings.server.url and settings.server.url.removesuffix(base_path)
        if host not in _LOOPBACK_HOSTS and not origin:
            raise InvalidSettingsError(
                f"To listen on {host}, which is not loopback, the server needs its public URL. "
                'In promptward.toml, set url = "https://..." under [server].'
            )
        self._socket = _create_listener(host, port)
        port = self._socket.getsockname()[1]
        self.local_url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self.url = settings.server.url or self.local_url
        self._next_ingestion_time = 0.0
        self._stop_reason = ""
        self._webhooks = [WebhookSender(workbench, webhook_settings) for webhook_settings in settings.webhooks]
        self._server_state = ServerState(workbench, SnapshotCache(ServerApi(workbench)), origin, base_path, port)
        allowed_hosts = {*_LOOPBACK_HOSTS, urlsplit(self.url).hostname or ""}
        app = create_app(self._server_state, settings.server.api_prefix, allowed_hosts)
        self._mlflow = MlflowLinkResolver(is_local=not origin)
        app.state.mlflow = self._mlflow
        super().__init__(
            uvicorn.Config(
                app,
                http="httptools",
                ws="none",
                log_config=None,
                access_log=False,  # a sign-in URL contains a token
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=5,
            )
        )

    def run_until_stopped(self) -> None:
        # FastAPI triggers this warning for models that use `defer_build`.
        warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
        with self._background_tasks():
            self.run([self._socket])
        if self._stop_reason:
            logger.error("The server has stopped, because %s", self._stop_reason)
            raise SystemExit(1)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._server_state.snapshot_cache.close()
        await super().shutdown(sockets)

    @contextmanager
    def _background_tasks(self) -> Iterator[None]:
        stop_event = threading.Event()
        dispatcher = JobDispatcher(self._workbench, self._settings.server.jobs)
        dispatch_thread = _start_thread(_run_periodically, dispatcher.dispatch_jobs, 0.2, stop_event)
        _start_thread(_run_periodically, self._run_maintenance, 0.5, stop_event)
        for webhook in self._webhooks:
            _start_thread(webhook.run_until_stopped, stop_event)
        try:
            yield
        finally:
            stop_event.set()
            dispatch_thread.join(5)
            dispatcher.stop_workers()
            self._mlflow.close()

    def _run_maintenance(self) -> None:
        workbench = self._workbench.acting_as(self._workbench.person)
        if ServerApi(workbench).read_store_url() != self._settings.store.url:
            # Continuing on the old store would accept tokens that are revoked in the new one.
            self._stop_reason = "[store] in promptward.toml has changed. Restart the server."
            self.should_exit = True
            return
        workbench.mirror.sync_files()
        if time.monotonic() >= self._next_ingestion_time:
            self._next_ingestion_time = time.monotonic() + _SPOOL_INTERVAL_SECONDS
            workbench.traces.take_spool()
        for warning in workbench.close():
            logger.warning(warning)


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _run_periodically(task: Callable[[], None], interval_seconds: float, stop_event: threading.Event) -> None:
    last_error = None
    while not stop_event.wait(interval_seconds):
        try:
            task()
            last_error = None
        except (PromptwardError, OSError) as error:
            if str(error) != last_error:
                last_error = str(error)
                logger.warning(last_error)
        except Exception:
            logger.exception("A background task failed, which is a bug in Promptward. Retrying in 60 s.")
            stop_event.wait(60)


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise ServerStartError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
