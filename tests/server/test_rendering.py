"""The routes for applications in other languages, and the metrics."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from promptward import runtime
from support.project import REFUSED
from support.system_programs import require_program


def start_canary(project, percent):
    proposal_id = project.propose("Second.")
    project.run("evaluate", proposal_id, status=REFUSED)
    project.run(*project.build_approve_arguments(proposal_id, "--accept-unproven", "a typo"))
    project.run("activate", proposal_id, "--percent", percent)


def test_request_and_canary_assignment_match_the_runtime(bare_router, start_server):
    start_canary(bare_router, 50)
    client = start_server(bare_router).create_client("application")
    prompts = runtime.connect(bare_router.root)
    versions = set()
    for key in map(str, range(20)):
        prompt = prompts.get("router", key)
        result = client.post("/releases/router/request", {"inputs": {"ticket": "{{ticket}}"}, "key": key})
        assert result["request"] == prompt.request(ticket="{{ticket}}")
        assert result["decision"]["unit"] == prompt.choice.unit
        assert result["span_attributes"]["gen_ai.prompt.version"] == result["version"] == prompt.version
        versions.add(prompt.version)
    assert versions == {"1.0.0", "1.1.0"}
    assert "ticket" in client.expect_error(
        "POST", "/releases/router/request", 400, "invalid_input", json={"inputs": {}}
    )
    client.expect_error("POST", "/releases/other/request", 404, "release_not_found", json={"inputs": {}})


def test_request_is_the_body_that_evaluation_sends(project, server, start_server):
    project.configure(task={"temperature": 0.3, "parameters": {"top_k": 5}})
    project.start(sizes=(0, 0, 0)).run("run", "router", "--input", "ticket=Refund")
    client = start_server(project).create_client("application")
    body = client.post("/releases/router/request", {"inputs": {"ticket": "Refund"}})["request"]
    assert body["top_k"] == 5
    assert body == server.requests[-1].body


def test_reply_is_parsed_by_its_version_after_a_rollback(bare_router, start_server):
    bare_router.release_unproven("Second.")
    client = start_server(bare_router).create_client("application")
    bare_router.run("rollback", "router", "--reason", "Complaints")
    for version in ("1.0.0", "1.1.0"):
        body = {"version": version, "reply": {"role": "assistant", "content": "<think>Money.</think>billing"}}
        assert client.post("/releases/router/parse", body) == {"output": {"queue": "billing"}}
    client.expect_error(
        "POST", "/releases/router/parse", 400, "invalid_input", json={"version": "1.0.0", "reply": None}
    )
    client.expect_error("POST", "/releases/router/parse", 404, "version_not_found", json={"version": "9", "reply": "a"})


def test_metrics_show_live_versions_and_requests(bare_router, start_server):
    start_canary(bare_router, 25)
    client = start_server(bare_router).create_client("application")
    for prompt_id in ("router", "router", "absent"):
        client.send("GET", f"/releases/{prompt_id}")
    families = text_string_to_metric_families(client.send("GET", "/metrics", {"Host": "10.0.0.7:8740"}).text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["promptward_store_up",] == 1
    assert values["promptward_release_traffic_ratio", "production", "router", "1.0.0"] == 0.75
    assert values["promptward_release_traffic_ratio", "production", "router", "1.1.0"] == 0.25
    assert values["promptward_http_request_duration_seconds_count", "get_release", "200"] == 2
    assert values["promptward_http_request_duration_seconds_count", "get_release", "404"] == 1


@pytest.mark.slow
@pytest.mark.thorough
def test_typescript_example_sends_the_release_and_records_the_call(bare_router, server, start_server, tmp_path):
    directory = shutil.copytree(Path(__file__).parents[2] / "examples/typescript", tmp_path / "example")
    server_process = start_server(bare_router)
    environment = os.environ | {
        "PROMPTWARD_URL": server_process.url,
        "PROMPTWARD_TOKEN": server_process.token("application"),
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": "unused",
    }
    npm = require_program("npm")
    for command in ([npm, "install", "--no-audit"], [npm, "run", "generate"], [npm, "run", "check"]):
        subprocess.run(command, cwd=directory, env=environment, check=True)
    output = subprocess.check_output(["node", "app.ts", "Refund", "ada"], cwd=directory, env=environment, text=True)
    assert server.requests[-1].body == runtime.connect(bare_router.root).get("router").request(ticket="Refund")
    (call,) = server_process.create_client().get("/calls", prompt_id="router")["items"]
    assert output.split() == [call["output"]["queue"], call["call_id"]]
