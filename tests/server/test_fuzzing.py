import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
# Names that exist, so that requests get past the first lookup.
CONFIG = """
[dictionaries]
prompts = { values = ["router"] }
proposals = { values = ["p-1", "p-2", "p-3"] }
lessons = { values = ["l-1"] }
environments = { values = ["production", "staging"] }
entries = { values = ["c-2"] }
[parameters]
"query.env" = { dictionary = "environments", probability = 0.95 }
"path.entry_id" = { dictionary = "entries", probability = 0.8 }
"body.prompt_id" = { dictionary = "prompts", probability = 0.8 }
"path.prompt_id" = { dictionary = "prompts", probability = 0.8 }
"query.prompt_id" = { dictionary = "prompts", probability = 0.8 }
"path.proposal_id" = { dictionary = "proposals", probability = 0.8 }
"path.lesson_id" = { dictionary = "lessons", probability = 0.8 }
"query.wait" = 0
"""


@pytest.mark.thorough
@pytest.mark.both_databases
def test_schemathesis_finds_no_server_error(memory_project, start_server, tmp_path):
    project = memory_project.project
    project.release_unproven("Second.")
    project.propose("Third.")
    memory_project.teach("Refunds go to billing.")
    project.run("casebook", "add", "acme", "--guidance", "Be brief.")
    project.configure(learning={"similarity": "lexical"}, server={"jobs": 0})
    client = start_server(project).create_client("reviewer", "ada")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    flags = ["--checks", "not_a_server_error,status_code_conformance", "--exclude-path", "/api/events", "--seed", "1"]
    flags += ["--header", f"Authorization: Bearer {client.token}", "--max-examples", "100"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.base}/openapi.json", *flags]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    project.run("verify")
