"""The `promptward-runtime` wheel, alone on an interpreter that has no other package."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest

from promptward import runtime
from support import topic_task
from support.system_programs import require_program

ROOT = Path(__file__).parents[2]
APPLICATION = """
import json, sys
wheel, source, token, spool, ticket = sys.argv[1:]
sys.path.insert(0, wheel)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))  # as on Windows
import promptward
from promptward import runtime

prompt = runtime.connect(source, token=token, spool=spool).get("router")
try:
    promptward.Workbench
except promptward.PromptwardError as error:
    print(json.dumps([prompt.request(ticket=ticket), prompt.parse("queue-1"), error.code]))
"""


def build_wheel(project_directory, output_directory):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", output_directory]
    subprocess.run(command, cwd=project_directory, check=True, capture_output=True)
    return next(output_directory.glob("*.whl"))


def list_modules(wheel):
    return {name for name in ZipFile(wheel).namelist() if name.endswith(".py")}


@pytest.fixture(scope="module")
def runtime_wheel(tmp_path_factory):
    return build_wheel(ROOT / "packages/runtime", tmp_path_factory.mktemp("runtime"))


def test_each_module_is_in_exactly_one_wheel_and_the_runtime_is_small(runtime_wheel, tmp_path):
    modules = sorted([*list_modules(runtime_wheel), *list_modules(build_wheel(ROOT, tmp_path))])
    assert modules == sorted(path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.py"))
    assert sum(file.file_size for file in ZipFile(runtime_wheel).infolist()) < 200_000
    workbench, member = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (ROOT, ROOT / "packages/runtime")
    )
    assert "dependencies" not in member
    assert f"promptward-runtime=={member['version']}" in workbench["dependencies"]


@pytest.mark.parametrize("version", ["3.14", "3.15"])
def test_wheel_serves_retrieved_demonstrations(runtime_wheel, version, bare_router, server, start_server, tmp_path):
    python = sys.executable if version == "3.14" else require_program(f"python{version}")
    rows = topic_task.generate_rows(400)
    topic_task.import_rows(bare_router, rows, (200, 100, 100))
    server.answer = topic_task.answer_from_demos
    bare_router.release(bare_router.run("optimize", "router", "--max-calls", 400)["proposal_id"])
    prompt = runtime.connect(bare_router.root).get("router")
    first, second = (row["ticket"] for row in rows[-2:])
    assert prompt.messages(ticket=first)[1:-1] != prompt.messages(ticket=second)[1:-1]

    server_process = start_server(bare_router)
    token = server_process.token("application")
    for source in (bare_router.root, server_process.url):
        command = [python, "-I", "-S", "-c", APPLICATION, runtime_wheel, source, token, tmp_path / "spool", first]
        output = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
        assert json.loads(output) == [prompt.request(ticket=first), {"queue": "queue-1"}, "missing_dependency"]
