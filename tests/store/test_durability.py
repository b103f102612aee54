"""A kill or a full disk at any write leaves the old state or the new one, and never a mix."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from promptward import Workbench, runtime

TESTS_DIRECTORY = Path(__file__).parents[1]


def read_state(root):
    with Workbench(root) as workbench:
        assert workbench.journal.verify().problems == ()
        events = [entry.event for entry in workbench.journal.log()]
        assert runtime.connect(root).get("router").version == workbench.prompts.show("router").prompt_version
        return events, sorted(path.name for path in root.glob("prompts/router/*.md")), workbench.prompts.list()


def prepare_command(project, command):
    project.release_unproven("Second.")
    if command == "rollback":
        return ["rollback", "router", "--reason", "a test"]
    if command == "propose":
        return ["propose", "router", "--text-file", project.write("third.txt", "Third."), "--reason", "a test"]
    proposal = project.propose("Third.")
    project.run("evaluate", proposal, status=3)
    approve_arguments = project.build_approve_arguments(proposal, "--accept-unproven", "a typo")
    if command == "approve":
        return approve_arguments
    project.run(*approve_arguments)
    return ["activate", proposal]


@pytest.mark.parametrize("fault", ["kill", "full_disk"])
@pytest.mark.parametrize(
    ("command", "database"),
    [
        *((command, "sqlite") for command in ("propose", "approve", "activate", "rollback")),
        pytest.param("activate", "postgresql", marks=pytest.mark.thorough),
    ],
    indirect=["database"],
)
def test_fault_at_any_write_leaves_the_old_or_new_state(bare_router, tmp_path, command, fault):
    command_arguments = prepare_command(bare_router, command)
    old = read_state(bare_router.root)
    arguments = [
        sys.executable,
        "-m",
        "support.interrupter",
        fault,
        bare_router.root,
        tmp_path / "copies",
        *command_arguments,
    ]
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=True, cwd=TESTS_DIRECTORY)
    statuses = json.loads(process.stdout)
    *interrupted, new = (read_state(tmp_path / "copies" / str(write)) for write in range(len(statuses)))
    assert len(interrupted) >= 6
    assert new != old
    assert all(actual in (old, new) for actual in interrupted)
    assert set(statuses[:-1]) <= {-signal.SIGKILL if fault == "kill" else 1}
    if fault == "full_disk":
        assert interrupted.count(new) == process.stderr.count("The change is in the journal")
        if command in ("activate", "rollback"):
            assert (
                "releases.json: No space left on device. Nothing was changed. router 1.1.0 is still live."
                in process.stderr
            )

    bare_router.root = (
        tmp_path / "copies" / str(max(index for index, actual in enumerate(interrupted) if actual == old))
    )
    bare_router.run(*command_arguments)
    assert read_state(bare_router.root) == new
    assert not list(bare_router.root.rglob("*.staged"))


def run_concurrently(project, commands):
    arguments = [sys.executable, "-m", "support.concurrent_commands", project.root, json.dumps(commands, default=str)]
    results = json.loads(subprocess.run(arguments, capture_output=True, check=True, cwd=TESTS_DIRECTORY).stdout)
    return [status for status, _ in results], [output for _, output in results]


@pytest.mark.both_databases(postgresql_marks=pytest.mark.thorough)
def test_concurrent_proposals_get_distinct_versions_and_one_activates(bare_router):
    files = [bare_router.write(f"{index}.txt", f"Text {index}.") for index in range(20)]
    statuses, proposed = run_concurrently(
        bare_router, [("propose", "router", "--text-file", file, "--reason", "x") for file in files]
    )
    assert statuses == [0] * 20
    assert (
        len({proposal["prompt_version"] for proposal in proposed})
        == len({proposal["proposal_id"] for proposal in proposed})
        == 20
    )
    for proposal in proposed:
        bare_router.run("evaluate", proposal["proposal_id"], status=3)
        bare_router.run(*bare_router.build_approve_arguments(proposal["proposal_id"], "--accept-unproven", "a typo"))
    statuses, _ = run_concurrently(bare_router, [("activate", proposal["proposal_id"]) for proposal in proposed])
    assert sorted(statuses) == [0] + [3] * 19
    assert read_state(bare_router.root)[2] == {"router": proposed[statuses.index(0)]["prompt_version"]}
