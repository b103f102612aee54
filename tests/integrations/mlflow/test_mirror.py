"""The mirror, against a real embedded MLflow."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.workspace import Settings, Workspace
from support.project import REFUSED, SEED


def create_client(project):
    workspace = Workspace(project.root)
    return MlflowConnection(workspace, Settings.from_workspace(workspace)).create_client()


@pytest.fixture
def compared_proposal_id(project):
    """An optimized and evaluated proposal, mirrored."""
    project.start((150, 150, 150))
    proposal = project.run("optimize", "router", "--max-calls", 900)["proposal_id"]
    project.run("evaluate", proposal)
    project.configure(mlflow={"enabled": True})
    project.run("sync")
    return proposal


def test_chat_template_is_mirrored_as_a_chat_prompt(project):
    project.run("snippet", "set", "tone", "--text-file", project.write("tone.txt", "Be brief."), "--reason", "a test")
    project.release(project.new('{% system %}\n{% include "tone" %}\n{% user %}\nRoute: {{ ticket }}\n'))
    project.configure(mlflow={"enabled": True})
    project.run("sync")
    assert create_client(project).get_prompt_version_by_alias("router", "production").format(ticket="a") == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Route: a"},
    ]
    project.run("verify", "--mlflow")


def test_runs_traces_and_the_registry_mirror_the_store(project, compared_proposal_id):
    client = create_client(project)
    experiment = client.get_experiment_by_name("promptward/router").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    search = runs["optimize, seed 0"].info.run_id
    children = [name for name, run in runs.items() if run.data.tags.get("mlflow.parentRunId") == search]
    assert "seed" in children
    scores = {runs[name].data.metrics["panel_score"] for name in children}
    assert {metric.value for metric in client.get_metric_history(search, "panel_score")} == scores
    assert len(scores) > 1
    assert {artifact.path for artifact in client.list_artifacts(search)} == {
        "family_tree.png",
        "quality_by_length.png",
        "quality_by_cost.png",
    }

    candidate = runs[f"1.1.0 candidate ({compared_proposal_id})"]
    baseline = runs[f"1.0.0 baseline ({compared_proposal_id})"]
    assert candidate.data.metrics["holdout_score"] > baseline.data.metrics["holdout_score"]
    table = json.loads(Path(client.download_artifacts(candidate.info.run_id, "examples.json")).read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert len(rows) == 10
    assert all(150 <= int(row["inputs"].split("case-")[1][:6]) < 300 for row in rows), "validation only"
    differing_count = sum(row["baseline"] != row["candidate"] for row in rows)
    for run in (candidate, baseline):
        assert len(client.search_traces(locations=[experiment], run_id=run.info.run_id)) == differing_count > 0

    def get_aliased_version():
        return client.get_prompt_version_by_alias("router", "production")

    project.run(*project.build_approve_arguments(compared_proposal_id, "--activate"))
    assert get_aliased_version().template == project.live["text"]
    project.run("rollback", "router", "--reason", "a test")
    assert get_aliased_version().tags["promptward.version"] == "1.0.0"

    project.run("verify", "--mlflow")
    client.set_prompt_alias("router", "production", 2)
    assert "moved outside the gate" in project.run("verify", "--mlflow", status=REFUSED)["problems"][0]
    project.run("sync")
    assert get_aliased_version().version == 1
    assert len(client.search_prompt_versions("router")) == 2

    project.root = shutil.copytree(project.root, project.root.with_name("copy"))
    client = create_client(project)
    [trace, *_] = client.search_traces(locations=[experiment], run_id=candidate.info.run_id)
    locations = [
        client.get_experiment(experiment).artifact_location,
        client.get_run(search).info.artifact_uri,
        trace.info.tags["mlflow.artifactLocation"],
    ]
    assert all(location.startswith(project.root.as_uri()) for location in locations), "a copy uses its own files"


def test_candidates_and_diffs_that_quote_rows_stay_out_of_mlflow(project):
    project.release(project.new())
    rows = [
        {"ticket": f"please look at my {thing} number {index}", "queue": thing} for index in range(40) for thing in "xy"
    ]
    project.run("dataset", "import", "router", project.write_jsonl("../rows.jsonl", rows))
    quoting_prompt = f'Topic. Example: "{project.examples()[0]["ticket"]}"'
    project.server.answer = lambda request: (
        quoting_prompt if request.is_reflection else request.last.split()[4] if "Example" in request.system else "z"
    )
    proposal_id = project.run("optimize", "router", "--max-calls", 200)["proposal_id"]
    assert 'Example: "please' in project.run_text("review", proposal_id)[0]
    project.run("evaluate", proposal_id, status=None)
    project.configure(mlflow={"enabled": True})
    project.run("sync")
    assert {"main.txt", "change.diff"} <= set(project.find_files_containing("not shown"))
    assert {name.removesuffix("-wal") for name in project.find_files_containing("Topic")} <= {"store.db", "calls.db"}


def test_sync_handles_name_collisions_a_deleted_experiment_and_a_missing_version(project):
    project.start((0, 2, 0))
    project.release(project.new(name="tagger"))
    project.run("score", "router")
    project.execute_sql("DELETE FROM outbox WHERE kind = 'VersionRegistered'")  # as if delivered, and deleted in MLflow
    project.configure(mlflow={"enabled": True})
    client = create_client(project)
    client.register_prompt("router", "Theirs.")
    client.set_prompt_alias("router", "production", 1)
    client.create_registered_model("tagger")
    experiment = client.create_experiment("promptward/router", (project.root / "artifacts").as_uri())
    client.delete_experiment(experiment)
    project.run("sync")
    assert len(client.search_runs([experiment])) == 1
    names = [prompt.name for prompt in client.search_prompts()]
    texts = {name[:7]: client.get_prompt_version_by_alias(name, "production").template for name in names}
    assert texts == {"router": "Theirs.", "router.": SEED, "tagger.": SEED}
    client.delete_registered_model("tagger")
    project.run("verify", "--mlflow")


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_is_reported_as_unsupported_before_any_request(bare_router, uri):
    bare_router.configure(mlflow={"tracking_uri": uri})
    assert "does not support" in bare_router.run_text("doctor", status=None)[0]
    assert bare_router.status != 0
    for command in ("sync", "ui"):
        assert uri in bare_router.expect_error(command, code="mlflow_misconfigured")


def test_an_unreachable_mlflow_delays_only_the_mirror(bare_router):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        bare_router.configure(mlflow={"tracking_uri": f"http://127.0.0.1:{not_listening.getsockname()[1]}"})
        bare_router.release_unproven("Second.")
        stdout, stderr = bare_router.run_text("rollback", "router", "--reason", "a test")
    assert "1.0.0 is live" in stdout
    assert "cannot be reached" in stderr
    assert bare_router.run("status")["unmirrored"] > 0


def test_the_datasets_directory_does_not_shadow_a_scripts_imports(router):
    script = "import dspy, mlflow, promptward\nprint(promptward.Workbench().experiments.score('router').calls)"
    process = subprocess.run(
        [sys.executable, router.write("script.py", script)], cwd=router.root, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) == len(router.server.requests)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_reviewer_can_compare_two_versions_in_a_browser(project, compared_proposal_id):
    from support.browser import open_page

    ticket = next(
        row["inputs"]["ticket"]
        for row in project.run("review", compared_proposal_id)["samples"]["rows"]
        if row["baseline"]["output"] != row["candidate"]["output"]
    )
    with project.spawn("ui", "--port", 0) as ui:
        try:
            link = json.loads(ui.stdout.readline())["url"]
            assert link.startswith("http://127.0.0.1:")
            for path in ("/", "/sign-in/wrong", "/ajax-api/2.0/mlflow/registered-models/search"):
                assert requests.get(urljoin(link, path), timeout=30).status_code == 401
            with open_page(link) as page:
                for text in (
                    f"1.1.0 candidate ({compared_proposal_id})",
                    f"1.0.0 baseline ({compared_proposal_id})",
                    ticket[:11],
                ):
                    page.get_by_text(text).first.wait_for(timeout=60_000)
        finally:
            ui.terminate()


@pytest.mark.slow
@pytest.mark.thorough
def test_the_review_page_links_to_the_comparison(project, compared_proposal_id, start_server):
    from support.browser import open_page

    with open_page(start_server(project).link) as page:
        page.get_by_role("link", name="router 1.1.0").click()
        page.get_by_role("link", name="Compare in MLflow").click(timeout=120_000)
        page.get_by_text(f"1.1.0 candidate ({compared_proposal_id})").first.wait_for(timeout=60_000)
