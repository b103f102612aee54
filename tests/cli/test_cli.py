import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from promptward.services.starter import get_starter_pack
from support.project import COMMAND


@pytest.mark.parametrize(
    ("command", "status", "code", "expected_term"),
    [
        ("frobnicate", 2, "invalid_usage", "frobnicate"),
        ("score", 2, "invalid_usage", "Missing argument"),
        ("score nobody", 1, "prompt_not_found", "'nobody'"),
        ("score router", 1, "insufficient_data", "validation"),
        ("review p-99", 1, "proposal_not_found", "p-99"),
        ("prompt show router --version 7", 1, "version_not_found", "7"),
        ("propose router --reason x", 1, "no_change", "router"),
        ("propose router --reason x --text-file absent", 1, "file_access_failed", "absent"),
        ("propose router --reason x --text-file prompts", 1, "file_access_failed", "directory"),
        ("propose router --reason x --text-file prompt.txt", 1, "no_change", "router"),
        ("prompt new b --text-file prompt.txt --input a:date --output b", 1, "invalid_program", "date"),
        ("prompt new b --text-file prompt.txt --input a --output a", 1, "invalid_program", "same name"),
        ("dataset import router x.csv --map ticket", 2, "invalid_usage", "'ticket'"),
        ("prompt lint router --predictor other", 1, "predictor_not_found", "'other'"),
        (f"log --last {'9' * 30}", 2, "invalid_usage", "9" * 30),
        ("backup absent/backup.jsonl", 1, "file_access_failed", "absent"),
        ("init .", 1, "already_exists", "workspace"),
        ("activate p-1", 3, "proposal_closed", "activated"),
    ],
)
def test_failure_prints_one_json_document_and_sets_exit_code(bare_router, command, status, code, expected_term):
    assert expected_term in bare_router.expect_error(*command.split(), status=status, code=code)


@pytest.mark.parametrize(
    ("settings", "code", "expected_term"),
    [
        ('[models.task]\nname = "openai/x"\nconcurency = 4', "invalid_settings", "models.task.concurency"),
        ('[models.task]\nname = "openai/x"\nbase_url = "localhost:80"', "invalid_settings", "base_url"),
        ('[models.task]\nname = "openai/x"\nparameters = { api_key = "k" }', "invalid_settings", "api_key"),
        ('[mlflow]\ntracking_uri = "https://ada:word@mlflow.example"', "invalid_settings", "password"),
        ('[models.other]\nname = "openai/x"', "model_not_configured", "[models.task]"),
    ],
)
def test_settings_error_names_the_invalid_key(project, settings, code, expected_term):
    project.write("promptward.toml", settings)
    arguments = ("--text-file", project.write("prompt.txt", "Hello."), "--input", "b", "--output", "c")
    assert expected_term in project.expect_error("prompt", "new", "a", *arguments, code=code)


@pytest.mark.parametrize(
    "command",
    ["backup", "dataset export router", "dataset sample router --out", "prompt export router"]
    + [f"review p-1 --{option}" for option in ("junit", "markdown", "export")],
)
def test_commands_do_not_overwrite_existing_files(bare_router, command):
    file = bare_router.write("existing.csv", "ticket,queue\nHi,a")
    assert file.name in bare_router.expect_error(*command.split(), file, code="already_exists")
    assert file.read_text() == "ticket,queue\nHi,a"


@pytest.mark.parametrize("flag", ["--junit", "--markdown", "--export"])
def test_review_overwrites_a_previous_review_file(bare_router, flag):
    bare_router.run("review", "p-1", flag, "review")
    bare_router.run("review", bare_router.propose("Second."), flag, "review")
    assert "1.1.0" in (bare_router.root / "review").read_text()


def test_status_reports_corrupt_releases_file(bare_router):
    bare_router.write("governance/releases.json", "<<<<<<< HEAD")
    assert "releases.json" in bare_router.run("status")["notes"][0]
    bare_router.run("sync")
    assert bare_router.run("status")["notes"] == []


def test_workspace_is_found_in_a_parent_directory(bare_router):
    bare_router.root /= "prompts"
    assert bare_router.live["prompt_version"] == "1.0.0"
    bare_router.root = bare_router.root.parents[1]
    bare_router.expect_error("status", code="workspace_not_found")


def test_init_opens_proposals_for_starter_prompts(project):
    project.run("init", "starter", "--model", "openai/task", "--base-url", project.server.url)
    project.root /= "starter"
    status = project.run("status")
    assert (len(status["waiting"]), status["active"], status["notes"]) == (12, [], [])
    assert project.run("dataset", "import", "guest_router", "datasets/guest_router.jsonl")["added"] == 260
    project.run("verify")


@pytest.mark.parametrize(("answer", "status", "approval"), [(b"y\n", 0, "approved"), (b"\n", 1, "pending")])
def test_interactive_approve_prints_review_and_prompts(project, answer, status, approval):
    proposal = project.new()
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "approve", proposal], cwd=project.root, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd
    ) as process:
        os.close(slave_fd)
        output = b""
        while b"[y/N]" not in output:
            output += os.read(master_fd, 4096)
        os.write(master_fd, answer)
    os.close(master_fd)
    assert b"Route the ticket to a queue." in output
    assert (process.returncode, project.run("review", proposal)["approval_status"]) == (status, approval)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["status"], ["review", "p-1"], ["rollback", "router", "--reason", "a test"]]
)
def test_commands_without_model_calls_do_not_import_heavy_libraries(bare_router, arguments):
    bare_router.release_unproven("Second.")
    code = "import sys, json; from promptward import cli; cli.run(sys.argv[1:]); print(json.dumps(list(sys.modules)))"
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=bare_router.root, capture_output=True, text=True
    )
    assert not {"dspy", "mlflow", "pandas", "numpy", "gepa", "alembic"} & set(
        json.loads(process.stdout.splitlines()[-1])
    )


def test_demo_replay_stops_before_approval_and_prints_runnable_steps(project):
    output, messages = project.run_text("demo", "demo", "--replay", "--json")
    result = json.loads(output)
    highest_row = max(re.findall(r"^\d +([\d.]+)%(.*)", messages, re.MULTILINE), key=lambda row: float(row[0]))
    assert "highest score" in highest_row[1]
    assert (result["verdict"], result["approval_status"], result["calls"]) == ("candidate_better", "pending", 0)
    project.root /= "demo"
    path = project.root / "promptward.toml"
    path.write_text(f"{path.read_text()}\n[mlflow]\nenabled = false")
    commands = [shlex.split(step)[1:] for step in result["steps"] if step.startswith("promptward")]
    assert [arguments[0] for arguments in commands] == ["shadow", "approve", "activate", "rollback", "ui"]
    assert project.run(*commands[0])["metrics"]["calls"] == 20
    assert [project.run(*arguments)["prompt_version"] for arguments in commands[1:4]] == ["1.1.0", "1.1.0", "1.0.0"]


@pytest.mark.thorough
def test_demo_runs_against_a_model_server(project):
    examples = map(json.loads, (get_starter_pack().root / "datasets/guest_router.jsonl").read_text().splitlines())
    departments = {example["message"]: example["department"] for example in examples}

    def generate_reply(request):
        if len(request.body["messages"]) == 1:
            return "```\nYou know the departments now.\n```"
        return departments[request.last] if "know the departments" in request.system else "billing"

    project.server.answer = generate_reply
    result = project.run("demo", "--model", "openai/any", "--base-url", project.server.url)
    assert (result["verdict"], result["workspace"]) == ("candidate_better", str(project.root / "promptward-demo"))


@pytest.mark.parametrize(
    ("schema", "expected_term"),
    [
        ("{ not = {} }", "not"),
        ("{ anyOf = [] }", "anyOf"),
        ('{ pattern = "(" }', "regular expression"),
        ('{ minimum = "1" }', "minimum"),
    ],
)
def test_unsupported_output_schema_is_rejected(project, schema, expected_term):
    project.write("programs/a.toml", f'[inputs]\nb = "str"\n[outputs]\nc = {{ type = "json", schema = {schema} }}')
    text_file = project.write("prompt.txt", "Hello.")
    assert expected_term in project.expect_error("prompt", "new", "a", "--text-file", text_file, code="invalid_program")


def test_help_fits_80_by_24_and_shell_completion_works(project):
    lines = project.run_text("--help")[0].splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "Did you mean 'rollback'" in project.expect_error("rolback", status=2, code="invalid_usage")
    for prefix, expected in {"roll": "rollback", "repo acc": "accept", "rollback --rea": "--reason"}.items():
        environment = {"_PROMPTWARD_COMPLETE": "complete_bash", "COMP_WORDS": f"promptward {prefix}"}
        environment["COMP_CWORD"] = str(len(prefix.split()))
        process = subprocess.run(COMMAND, env=os.environ | environment, capture_output=True, text=True)
        assert process.stdout.split() == [expected]
