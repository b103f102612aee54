"""The site as a team runs it: on PostgreSQL, with a remote MLflow, behind a TLS proxy with a path prefix."""

import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import requests

from promptward.integrations.mlflow.connection import MLFLOW_ENVIRONMENT_DEFAULTS, MlflowConnection
from promptward.workspace import Settings, Workspace
from support.browser import assert_page_contains, open_page
from support.confused_task import FIXED_TEXT, start_task
from support.project import Project
from support.server_process import wait_until
from support.tls_proxy import serve_tls_proxy

pytestmark = pytest.mark.slow


@pytest.fixture
def mlflow_url(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_healthy():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health").ok

    for name, value in (MLFLOW_ENVIRONMENT_DEFAULTS | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).items():
        monkeypatch.setenv(name, value)
    options = ["--backend-store-uri", "sqlite:///remote.db", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options, "--workers", "1"], cwd=tmp_path
    ) as mlflow:
        try:
            wait_until(is_healthy, 180)
            yield url
        finally:
            mlflow.terminate()


@pytest.mark.thorough
def test_score_and_release_through_the_proxy(tmp_path, server, postgresql, mlflow_url, start_server):
    project = Project(tmp_path / "workspace", server, postgresql.create_test_database())
    with serve_tls_proxy(tmp_path) as proxy:
        start_task(project)
        proposal_id = project.propose(FIXED_TEXT)
        project.configure(server={"url": proxy.url}, mlflow={"enabled": True, "tracking_uri": mlflow_url})
        server_process = start_server(project)
        proxy.upstream_port = server_process.port
        with open_page(server_process.link, ignore_https_errors=True) as page:
            page.goto(f"{proxy.url}/promptward/prompts/router/start")
            page.get_by_role("button", name="Start 30 calls").click()
            assert_page_contains(page, "10 failures")
            page.goto(f"{proxy.url}/promptward/proposals/{proposal_id}")
            for name in ("Evaluate", "Approve for production", "Activate in production"):
                page.get_by_role("button", name=name).click(timeout=60_000)
            assert_page_contains(page, "router 1.1.0 is active")
            page.get_by_role("link", name="Compare in MLflow").click()
            page.wait_for_url(f"{mlflow_url}/**", wait_until="commit", timeout=120_000)
        assert set(proxy.unprefixed_paths) <= {"/favicon.ico"}

    workspace = Workspace(project.root)
    client = MlflowConnection(workspace, Settings.from_workspace(workspace)).create_client()
    experiment_id = client.get_experiment_by_name("promptward/router").experiment_id
    (run,) = client.search_runs([experiment_id], "params.run_id = 'run-1'")
    artifacts = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert {"examples.json", "per_label.json", "confusions.json", "confusion_matrix.png"} <= artifacts
