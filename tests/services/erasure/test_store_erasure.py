"""What `forget` does beyond the store's tables: the call cache, releases and backups."""

import shlex
import shutil
from pathlib import Path

from promptward import Workbench, runtime
from support.project import REFUSED

LESSON = "Zebedee always pays late."


def import_customer_rows(project):
    rows = [
        {"ticket": f"Ticket of {customer}", "queue": "a", "split": "validation", "customer": customer}
        for customer in ("acme", "globex")
    ]
    return project.run("dataset", "import", "router", project.write_jsonl("../rows.jsonl", rows))


def list_commands(result):
    """Return the arguments of each command that `forget` printed."""
    lines = [line for copy in result["remaining_copies"] for line in copy["commands"]]
    return [shlex.split(line, comments=True) for line in lines]


def get_store_file(project):
    with Workbench(project.root) as workbench:
        return Path(workbench.store.database.name)


def activate_unproven(project, proposal_id):
    project.run("evaluate", proposal_id, status=REFUSED)
    project.run(*project.build_approve_arguments(proposal_id, "--accept-unproven", "No examples", "--activate"))


def test_erasure_evicts_only_the_customers_cached_replies_and_rejects_unknown_customer(bare_router, server):
    import_customer_rows(bare_router)
    server.answer = lambda request: f"Reply to {request.last}"
    bare_router.run("score", "router")
    journal = bare_router.run("log")

    assert "'acne'" in bare_router.expect_error("forget", "acne", code="customer_not_found")
    assert bare_router.run("log") == journal
    assert bare_router.find_files_containing("Reply to Ticket of acme")

    bare_router.run("forget", "acme")
    assert set(bare_router.find_files_containing("Reply to Ticket of globex")) == {"calls.db", "store.db"}
    assert bare_router.find_files_containing("acme") == []


def test_restore_repeats_the_erasure_and_forget_names_the_backup(bare_router, tmp_path):
    project = bare_router
    backup_file = tmp_path / "backup.jsonl"
    untracked_copy = tmp_path / "copy.jsonl"
    import_customer_rows(project)
    project.run("backup", backup_file)
    shutil.copy(backup_file, untracked_copy)

    [command] = list_commands(project.run("forget", "acme"))
    project.run(*command[1:])
    assert "acme" not in backup_file.read_text()
    assert project.run("forget", "acme")["remaining_copies"] == []
    assert "acme" not in (project.root / "governance/erasures.jsonl").read_text()

    for path in (store_file := get_store_file(project)).parent.glob(f"{store_file.name}*"):
        path.unlink()
    assert "erased again" in project.run_text("restore", untracked_copy)[1]
    assert project.find_files_containing("acme") == []
    assert import_customer_rows(project)["added"] == 0
    assert [row["customer"] for row in project.examples()] == ["globex"]
    project.run("verify")


def test_store_file_that_was_copied_back_fails_verification_until_sync(bare_router):
    import_customer_rows(bare_router)
    store_file = get_store_file(bare_router)
    earlier_content = store_file.read_bytes()
    bare_router.run("forget", "acme")
    store_file.write_bytes(earlier_content)
    assert "lacks erasures" in bare_router.run("verify", status=REFUSED)["problems"][0]
    bare_router.run("sync")
    bare_router.run("verify")
    assert bare_router.find_files_containing("acme") == []


def test_printed_commands_remove_a_shared_lesson_from_every_release(project):
    project.release(project.new("Route it.", "--input", "ticket", "--output", "queue", "--priors"))
    project.run("teach", "router", LESSON, "--customer", "zeb", "--verbatim")
    activate_unproven(project, project.run("lesson", "share", "l-1")["proposal_id"])
    open_proposal_id = project.propose("Route it well.")

    unshare, forget_again, git_command = list_commands(project.run("forget", "zeb"))
    assert git_command[0] == "git"
    assert "lesson l-1" in project.expect_refusal("evaluate", open_proposal_id, code="gate_refused")
    project.release_unproven("Route it quickly.")  # inherits the lesson from the live release
    activate_unproven(project, project.run(*unshare[1:])["proposal_id"])
    assert "qualify: 1.0.0" in project.expect_refusal(
        "rollback", "router", "--to", "1.1.0", "--reason", "A test", code="rollback_refused"
    )
    assert project.run(*forget_again[1:])["releases_erased"] == 2

    assert project.find_files_containing("Zebedee") == []
    assert "Zebedee" not in (project.root / "governance/releases.json").read_text()
    assert "[erased]" in project.run_text("review", "p-2")[0]
    assert project.run("rollback", "router", "--reason", "A test")["prompt_version"] == "1.0.0"
    assert runtime.connect(project.root).get("router").priors == ""
    project.run("verify")
