import os
import signal
import threading
from pathlib import Path

import pytest

from promptward.programs.models.identity import PROBE_COUNT
from support.server_process import wait_until


@pytest.fixture
def stall(server):
    """The model responds to 100 requests, and then blocks until `stall.resume_event` is set."""
    stalled = threading.Event()
    simulate = server.simulate
    stalled.resume_event = threading.Event()

    def answer(request):
        if len(server.requests) > 100 and not stalled.resume_event.is_set():
            stalled.set()
            stalled.resume_event.wait()
        return simulate(request)

    server.answer = answer
    yield stalled
    stalled.resume_event.set()


def list_worker_pids(server_process):
    tasks = Path(f"/proc/{server_process.process.pid}/task")
    return [int(child) for file in tasks.glob("*/children") for child in file.read_text().split()]


@pytest.mark.both_databases(postgresql_marks=pytest.mark.thorough)
def test_a_job_survives_a_kill_of_the_server_and_its_worker_within_its_budget(router, start_server, stall):
    server_process = start_server(router)
    client = server_process.create_client("engineer", "eve")
    job = client.post("/prompts/router/optimize", {"max_calls": 400}, 202)
    assert client.post("/prompts/router/optimize", {"max_calls": 400}, 202)["job_id"] == job["job_id"]
    assert stall.wait(60)
    wait_until(lambda: client.get(f"/jobs/{job['job_id']}")["progress"])
    [worker] = list_worker_pids(server_process)
    os.kill(worker, signal.SIGKILL)
    server_process.kill()
    del router.server.requests[100:]  # these requests got no response
    stall.resume_event.set()

    server_process.start()
    finished_job = client.wait_for_job(job)
    assert (finished_job["state"], finished_job["starts"]) == ("done", 2)
    assert len(router.server.requests) <= 400 + PROBE_COUNT  # the second start repeats some earlier requests
    task_requests = [str(request.body) for request in router.server.requests if not request.is_reflection]
    assert len(task_requests) - len(set(task_requests)) == PROBE_COUNT
    assert router.run("review", finished_job["result"]["proposal_id"])["proposal"]["author"] == "eve"


def test_a_cancelled_job_ends_although_the_model_hangs(router, start_server, stall):
    server_process = start_server(router)
    client = server_process.create_client("engineer")
    job = client.post("/prompts/router/optimize", {"max_calls": 2000})
    assert stall.wait(60)
    assert client.post(f"/jobs/{job['job_id']}/cancel")["state"] == "cancelled"
    wait_until(lambda: not list_worker_pids(server_process))
    assert len(router.server.requests) < 120
    assert [listed_job["state"] for listed_job in client.iterate_items("/jobs")] == ["cancelled"]


def test_invalid_input_creates_no_job_and_a_failed_job_reports_its_error(bare_router, start_server):
    client = start_server(bare_router).create_client("engineer")
    client.expect_error("POST", "/proposals/p-9/evaluate", 404, "proposal_not_found")
    client.expect_error("GET", "/jobs/j-1", 404, "job_not_found")
    client.expect_error("POST", "/prompts/router/optimize", 400, "invalid_budget", json={})
    failed = client.wait_for_job(client.post("/prompts/router/score"))
    assert (failed["state"], failed["result"]["next"]) == ("failed", "promptward dataset import router FILE")
    assert failed["result"]["code"] == "insufficient_data"
    assert "failed" in client.expect_error("POST", f"/jobs/{failed['job_id']}/cancel", 409, "job_refused")
