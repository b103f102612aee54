import json
import os
import socket

import pytest

from support.model_server import ErrorReply
from support.ray_cluster import RAY_ENVIRONMENT, local_ray
from support.sim_provider import format_reply

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
PROGRAM = '[inputs]\nticket = "str"\n[outputs]\nqueue = "str"\n[metric]\nkind = "python"\nfunction = "metric.py:score"'
# The metric records its process id. The first process to find the file `die` kills itself after calling the judge.
METRIC = """
import os, pathlib, dspy
HERE = pathlib.Path(__file__).parent

def score(gold, prediction):
    (HERE / f"{os.getpid()}.pid").touch()
    fair = dspy.Predict("ticket -> fair: bool")(ticket=gold.ticket).fair
    try:
        (HERE / "die").unlink()
    except FileNotFoundError:
        return (gold.queue == prediction.queue) * 0.5 + fair * 0.25
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def address():
    with local_ray() as address:
        yield address


@pytest.fixture
def judge_project(project, server):
    def answer(request):
        if request.body["model"] != "judge":
            return server.simulate(request)
        return format_reply(str(request.cases[-1] % 3 == 0), request.body, request.system, fenced=False)

    server.answer = answer
    project.models = {"judge": {"name": "openai/judge", "base_url": server.url, "retries": 0}}
    project.configure(models=project.models)
    project.write("metric.py", METRIC)
    return project.start(sizes=(0, 40, 60), program=PROGRAM)


def run_in_subprocess(project, *arguments):
    """Return a command's result and process id. It needs a subprocess, because Ray's connection is process-wide."""
    project.server.requests.clear()
    process = project.spawn(*arguments, env=os.environ | RAY_ENVIRONMENT)
    stdout, stderr = process.communicate(timeout=120)
    assert "Traceback" not in stderr, stderr
    return json.loads(stdout), process.pid


def omit_run_identity(result):
    """Remove the run's id and its latencies, which differ between equal runs."""
    return {key: value for key, value in result.items() if key not in ("run_id", "runs", "next")}


def list_metric_pids(project):
    return {int(path.stem) for path in project.root.glob("*.pid")}


def test_results_match_a_local_run_and_a_killed_worker_repeats_no_call(judge_project, address):
    local_result, local_pid = run_in_subprocess(judge_project, "score", "router", "--no-cache")
    assert list_metric_pids(judge_project) == {local_pid}
    judge_project.configure(models=judge_project.models, ray={"address": address})
    judge_project.write("die", "")
    ray_result, driver_pid = run_in_subprocess(judge_project, "score", "router", "--no-cache", "--max-calls", 80)
    assert omit_run_identity(ray_result) == omit_run_identity(local_result)
    assert local_result["calls"] == len(judge_project.server.requests) == 80
    assert not (judge_project.root / "die").exists()
    assert len(list_metric_pids(judge_project) - {local_pid}) >= 2 and driver_pid not in list_metric_pids(judge_project)
    evaluation, _ = run_in_subprocess(
        judge_project, "evaluate", judge_project.propose(judge_project.build_prompt_with_rules(30))
    )
    assert evaluation["verdict"] == "candidate_better"


@pytest.mark.thorough
def test_the_budget_and_a_judges_outage_stop_the_run(judge_project, address):
    judge_project.configure(models=judge_project.models, ray={"address": address})
    failure, _ = run_in_subprocess(judge_project, "score", "router", "--no-cache", "--max-calls", 55)
    assert failure["code"] == "budget_exceeded"
    assert "--max-calls" in failure["error"]
    assert len(judge_project.server.requests) == 55
    judge_project.server.answer = lambda request: ErrorReply(404) if request.body["model"] == "judge" else "queue-a"
    failure, _ = run_in_subprocess(judge_project, "score", "router", "--no-cache")
    assert failure["code"] == "model_request_failed"
    assert "openai/judge" in failure["error"]


def test_a_metric_that_raises_gives_no_score(project, address):
    project.write("metric.py", "def score(gold, prediction): return 1 / 0")
    project.start(sizes=(0, 3, 0), program=PROGRAM)
    project.configure(ray={"address": address})
    result, _ = run_in_subprocess(project, "score", "router")
    assert (result["mean"], set(result["unscored"].values())) == (None, {"ZeroDivisionError('division by zero')"})


def test_a_search_gets_feedback_on_each_step_of_a_module(project, server, address):
    module = "import dspy\nclass Step(dspy.Predict): pass\nclass Router(dspy.Module):\n"
    module += "    def __init__(self): self.route = Step('ticket -> queue')\n"
    project.write("router.py", module + "    def forward(self, ticket): return self.route(ticket=ticket)")
    feedback = "{'score': gold.queue == got.queue, 'feedback': f'By {step and type(step[0][0]).__name__}.'}"
    project.write("metric.py", f"def score(gold, got, trace, name, step): return {feedback}")
    project.write("programs/router.toml", f'module = "router.py:Router"\n{PROGRAM}')
    project.release(project.run("prompt", "new", "router")["proposal_id"])
    project.import_tickets(30, 30, 0)
    server.answer = lambda request: (
        server.simulate(request)
        if request.is_reflection
        else format_reply(server.simulate(request), request.body, request.system, fenced=False)
    )
    project.configure(ray={"address": address})
    assert "error" not in run_in_subprocess(project, "optimize", "router", "--max-calls", 120)[0]
    assert any("By Step." in request.last for request in server.requests if request.is_reflection)


@pytest.mark.thorough
def test_an_embedded_model_gives_the_same_outputs_on_ray(project, address):
    model = {"name": "local/HuggingFaceTB/SmolLM2-360M-Instruct", "base_url": None}
    project.configure(task=model)
    project.release(project.new("Route it.", "--input", "ticket", "--output", "queue:choice=sales,repairs"))
    rows = [f"{text} {n},{queue},val" for n in range(4) for text, queue in (("Buy", "sales"), ("Fix tap", "repairs"))]
    project.run("dataset", "import", "router", project.write("rows.csv", "\n".join(["ticket,queue,split", *rows])))
    local_result, _ = run_in_subprocess(project, "score", "router", "--no-cache")
    project.configure(task=model, ray={"address": address, "model_copies": 2})
    ray_result, _ = run_in_subprocess(project, "score", "router", "--no-cache")
    assert omit_run_identity(ray_result) == omit_run_identity(local_result)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        unreachable_address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        project.configure(task=model, ray={"address": unreachable_address})
        failure, _ = run_in_subprocess(project, "score", "router", "--no-cache")
    assert failure["code"] == "ray_unavailable"
    assert unreachable_address in failure["error"]
