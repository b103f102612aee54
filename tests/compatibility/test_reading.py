"""The current code reads, verifies and restores what 2294dcf wrote."""

import importlib
import json
import shutil

import pytest
from compatibility import snapshots
from compatibility.command_line import EXIT_REFUSED
from compatibility.comparison import find_differences
from compatibility.store_queries import execute_sql, read_backup, select_records
from pydantic import BaseModel, ValidationError


def list_subclasses(base):
    return [descendant for child in base.__subclasses__() for descendant in (child, *list_subclasses(child))]


def serialize_with(record_type, record):
    try:
        return record_type.model_validate_json(json.dumps(record)).model_dump(mode="json", exclude_none=True)
    except ValidationError:
        return None


def test_workspace_verifies_and_reads_as_released(workspace, expected):
    assert workspace.run_command("verify")["problems"] == []
    # CHANGELOG.md has the upgrade step for this one difference.
    assert find_differences(expected["workspace"], snapshots.read_workspace(workspace)) == [
        "$.prompt history assistant.versions[1].active_state: expected 'candidate', got 'draft'"
    ]


def test_repository_verifies_and_reads_as_released(repository, create_cli, expected):
    assert create_cli(repository.directory / ".learning").run_command("verify")["problems"] == []
    assert find_differences(expected["repository"], snapshots.read_repository(repository)) == []


def test_every_stored_record_round_trips(fixture_directory):
    """This reaches the fields that no command shows. Classes are matched by their fields, so they may be renamed."""
    importlib.import_module("promptward.types")
    keys_by_type = {
        record_type: {field.serialization_alias or name for name, field in record_type.model_fields.items()}
        for record_type in list_subclasses(BaseModel)
        if record_type.__module__.startswith("promptward.")
    }
    rows = [
        (table, record)
        for directory in ("workspace", "repository/.learning")
        for table, record in select_records(fixture_directory / directory)
        if table != "jobs"  # Only the server imports their class; test_server.py reads them.
    ]
    changed_rows = [
        (table, record)
        for table, record in rows
        if not any(
            serialize_with(record_type, record) == record
            for record_type, keys in keys_by_type.items()
            if record.keys() <= keys
        )
    ]
    assert len(rows) > 500
    assert changed_rows == []


def test_releases_render_identical_messages(fixture_directory, expected):
    assert snapshots.render_releases(fixture_directory / "workspace") == expected["releases"]


def test_clone_without_store_verifies_signatures_against_base(workspace):
    shutil.rmtree(workspace.directory / ".promptward")
    workspace.run_git("init")
    workspace.run_git("add", "--all")
    workspace.run_git("commit", "--message", "Add the workspace")
    assert workspace.run_command("verify", "--base", "HEAD")["problems"] == []


def test_verify_detects_an_altered_record(workspace):
    execute_sql(workspace.directory, "UPDATE blobs SET content = replace(content, 'Complaints', 'Praise')")
    assert workspace.run_command("verify", exit_code=EXIT_REFUSED)["problems"]


@pytest.mark.both_databases
def test_backup_restores_every_row_and_accepts_new_entries(workspace, database, fixture_directory, expected):
    (workspace.directory / ".promptward/store.db").unlink()
    if database:
        with (workspace.directory / "promptward.toml").open("a", encoding="utf-8") as file:
            file.write(f'\n[store]\nurl = "{database}"\n')
    workspace.run_command("restore", "../backup.jsonl")
    assert workspace.run_command("verify")["problems"] == []

    workspace.run_command("backup", "../restored.jsonl")
    released_rows = read_backup(fixture_directory / "backup.jsonl")
    assert find_differences(released_rows, read_backup(fixture_directory / "restored.jsonl")) == []

    last_memory_number = max(row["number"] for row in released_rows["memories"])
    assert workspace.run_command("teach", "router", "Be exact.")["lesson_id"] == f"l-{last_memory_number + 1}"
    last_proposal_number = int(expected["open_proposal"].removeprefix("p-"))
    assert workspace.propose_text("pairwise_judge", "Choose one.") == f"p-{last_proposal_number + 1}"
