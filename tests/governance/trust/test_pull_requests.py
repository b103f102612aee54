"""The team's path through real git, with the shipped workflow's own scripts."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.confused_task import FIXED_TEXT, start_task
from support.git import run_git

WORKFLOW = yaml.safe_load((Path(__file__).parents[3] / "deploy/workflow.yml").read_text())


def clone_workspace(project, name):
    clone = copy.copy(project)
    clone.root = project.root.with_name(name)
    run_git(project.root, "clone", ".", clone.root)
    return clone


def run_workflow_step(checkout, name, base):
    """Return the exit status and the job's summary."""
    scripts = {step["name"]: step["run"] for step in WORKFLOW["jobs"]["prompts"]["steps"] if "run" in step}
    summary = checkout.root.with_suffix(".md")
    summary.touch()
    environment = os.environ | {
        "BASE": base,
        "GITHUB_STEP_SUMMARY": str(summary),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PROMPTWARD_USER": "ci",
        "RUNNER_TEMP": str(checkout.root.parent),
    }
    command = ["bash", "-eo", "pipefail", "-c", scripts["Find the proposals"] + scripts[name]]
    return subprocess.run(command, cwd=checkout.root, env=environment).returncode, summary.read_text()


@pytest.fixture
def origin(project, keys):
    start_task(project)
    project.release(project.run("reviewer", "add", "bob", keys / "bob.pub")["proposal_id"])
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Base"]):
        run_git(project.root, *arguments)
    return project


def test_clone_is_told_how_to_join_and_those_steps_work(origin, postgresql):
    clone = clone_workspace(origin, "clone")
    arguments = ("propose", "router", "--text-file", clone.write("new.txt", FIXED_TEXT), "--reason", "Refunds")
    assert "[store]" in clone.expect_refusal(*arguments, code="journal_mismatch")
    origin.run("backup", "../store.jsonl")
    with (origin.root / "promptward.toml").open("a") as file:
        file.write(f'\n[store]\nurl = "{postgresql.create_test_database()}"\n')
    origin.run("restore", "../store.jsonl")
    run_git(origin.root, "commit", "-am", "Share the store")
    run_git(clone.root, "pull")
    versions = [
        clone.run(*arguments)["prompt_version"],
        origin.run(*arguments[:3], origin.write("b.txt", "B."), "--reason", "B")["prompt_version"],
    ]
    assert versions == ["1.1.0", "1.2.0"]
    origin.run("verify")


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_ci_evaluates_a_reviewer_signs_and_the_merge_activates(origin, keys):
    base = run_git(origin.root, "rev-parse", "HEAD")
    author = clone_workspace(origin, "author")
    proposal_id = author.propose(FIXED_TEXT)
    run_git(author.root, "add", "--all")
    run_git(author.root, "commit", "-m", "Route refunds", "-m", f"Proposal: {proposal_id}")
    run_git(author.root, "push", "origin", "HEAD:refunds")

    status, summary = run_workflow_step(clone_workspace(author, "pull-request"), "Evaluate", base)
    assert status == 0 and "Refunds have their own queue." in summary
    run_git(origin.root, "merge", "--no-ff", "refunds")
    merged = clone_workspace(origin, "merged")
    assert run_workflow_step(merged, "Activate", base)[0] != 0
    assert author.live["prompt_version"] == "1.0.0"

    reviewer = clone_workspace(origin, "reviewer")
    reviewer.run(*reviewer.build_approve_arguments(proposal_id, "--key", keys / "bob"), person="bob")
    assert run_workflow_step(merged, "Activate", base)[0] == 0
    assert author.live["text"] == FIXED_TEXT
    author.run("verify", "--base", base)
