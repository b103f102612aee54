import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from promptward import Workbench, runtime
from promptward.governance.records import Note
from promptward.store import Store, tables
from promptward.workspace import Workspace
from support.project import REFUSED, Project

pytestmark = pytest.mark.both_databases


def test_the_migrations_build_the_schema_that_the_code_uses(project):
    store = Store(Workspace(project.root))
    with store.read_transaction() as reader:
        context = MigrationContext.configure(reader.connection)
        assert (context.get_current_revision(), compare_metadata(context, tables.metadata)) == (tables.REVISION, [])
    store.close()


def test_threads_can_create_workspaces_concurrently(tmp_path):
    def create_workspace(index):
        with Workbench.create(tmp_path / str(index), empty=True) as workbench:
            return workbench.prompts.list()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(create_workspace, range(8))) == [{}] * 8


def test_store_with_a_newer_schema_is_rejected(project):
    project.execute_sql("UPDATE alembic_version SET version_num = '9999'")
    assert "9999" in project.expect_error("status", code="unsupported_format")


@pytest.mark.parametrize(
    ("tampering", "problem"),
    [
        ("UPDATE journal SET actor = 'eve' WHERE seq = 3", "entry 3 was altered"),
        ("DELETE FROM journal WHERE seq = 3", "entry 3 is missing"),
        ("DELETE FROM journal WHERE seq = (SELECT max(seq) FROM journal)", "should end at"),
        ("UPDATE blobs SET content = replace(content, 'Route', 'Drop')", "was altered"),
    ],
)
def test_verify_finds_tampering_with_the_store(bare_router, tampering, problem):
    bare_router.execute_sql(tampering)
    assert problem in bare_router.run("verify", status=REFUSED)["problems"][0]


def test_verify_reports_unregistered_and_outdated_files_and_sync_regenerates(bare_router):
    outdated = (bare_router.root / "governance/releases.json").read_text()
    bare_router.release_unproven("Second.")
    bare_router.write("governance/releases.json", outdated)
    assert "does not match the journal" in bare_router.run("verify", status=REFUSED)["problems"][0]
    bare_router.run("sync")
    bare_router.run("verify")
    bare_router.write("prompts/router/9.0.0.md", (bare_router.root / "prompts/router/1.0.0.md").read_text())
    assert "9.0.0.md is not a registered version" in bare_router.run("verify", status=REFUSED)["problems"][0]


def test_a_backup_moves_the_whole_store_to_the_other_database(router, postgresql):
    proposal = router.propose(f"{router.build_prompt_with_rules(20)}\nGröße\u2028東京")
    router.run("evaluate", proposal)
    router.run(*router.build_approve_arguments(proposal))
    prompts = runtime.connect(router.root)
    call = prompts.record(prompts.get("router"), {"ticket": "Hi"}, {"queue": "a"})
    prompts.signal(prompts.correct(call, {"queue": "b"}), "manual_rerun")
    router.run("sync")
    contents = {
        name: set(router.execute_sql(f"SELECT * FROM {name}"))
        for name in tables.metadata.tables
        if name != "staged_files"
    }
    router.run("backup", "backup.jsonl")
    shutil.rmtree(router.root / ".promptward")
    router.database = None if router.database else postgresql.create_test_database()
    router.configure()
    router.run("restore", "backup.jsonl")
    assert all(contents[name] for name in ("journal", "blobs", "examples", "calls", "traces", "measurements"))
    assert {name: set(router.execute_sql(f"SELECT * FROM {name}")) for name in contents} == contents
    router.run("activate", proposal)
    assert "journal entries" in router.expect_refusal("restore", "backup.jsonl", code="restore_conflict")
    router.run("verify")


@pytest.mark.parametrize(
    "damage", [lambda lines: lines[:-1], lambda lines: lines[:30] + lines[31:], lambda _: ["[1]"], lambda _: []]
)
def test_corrupt_backup_changes_nothing(router, damage):
    router.run("backup", "backup.jsonl")
    router.write("backup.jsonl", "\n".join(damage((router.root / "backup.jsonl").read_text().splitlines())))
    assert "backup.jsonl" in router.expect_error("restore", "backup.jsonl", code="invalid_backup")
    assert router.run("dataset", "show", "router")["splits"]["holdout"] == 150


def test_restoring_does_not_lose_calls_that_came_after_the_backup(bare_router):
    bare_router.run("backup", "backup.jsonl")
    prompts = runtime.connect(bare_router.root)
    prompts.record(prompts.get("router"), {"ticket": "Hi"}, "a")
    bare_router.run("sync")
    assert "has calls" in bare_router.expect_refusal("restore", "backup.jsonl", code="restore_conflict")
    assert bare_router.execute_sql("SELECT count(*) FROM calls") == [(1,)]


def test_backup_overwrites_only_a_backup_of_the_same_journal(bare_router):
    bare_router.run("backup", "backup.jsonl")
    bare_router.release_unproven("Second.")
    bare_router.run("backup", "backup.jsonl")
    backup_content = (bare_router.root / "backup.jsonl").read_bytes()
    other = Project(bare_router.root.with_name("other"), bare_router.server)
    assert "backup.jsonl" in other.expect_error("backup", bare_router.root / "backup.jsonl", code="already_exists")
    assert b"Second." in backup_content == (bare_router.root / "backup.jsonl").read_bytes()


def test_subject_entries_exclude_those_of_an_aborted_transaction(project):
    def append_note(writer, text):
        writer.append_entry("noted", "subject", Note(text=text), actor="ada")
        entries = writer.load_subject_entries("subject").select(["noted"], None)
        return [note.text for note in writer.load_entry_records(Note, entries)]

    with closing(Store(Workspace(project.root))) as store:
        with store.write_transaction() as writer:
            assert append_note(writer, "first") == ["first"]
        with suppress(InterruptedError), store.write_transaction() as writer:
            assert append_note(writer, "aborted") == ["first", "aborted"]
            raise InterruptedError
        with store.write_transaction() as writer:
            assert append_note(writer, "second") == ["first", "second"]


def test_open_workbench_sees_an_entry_that_a_repair_restored(bare_router):
    bare_router.release_unproven("Second.")
    bare_router.run("rollback", "router", "--reason", "a test")
    bare_router.propose("Third.")
    bare_router.execute_sql("UPDATE journal SET subject = 'lost' WHERE event = 'release.rolled_back'")
    with Workbench(bare_router.root) as workbench:
        assert workbench.prompts.show("router").prompt_version == "1.1.0"
        bare_router.execute_sql("UPDATE journal SET subject = 'router' WHERE subject = 'lost'")
        assert workbench.prompts.show("router").prompt_version == "1.0.0"
