"""Patch runs: evaluation, refusals, merging and rollback."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import REFUSED
from support.repository import BROKEN_SCRIPT, CHECK_TEMPLATE, FIXED_SCRIPT, RULE, needs_bubblewrap
from support.server_process import wait_until

DIAGNOSIS = ".learning/modules/diagnosis.py"


def test_run_and_accept_do_not_modify_working_tree_or_head(failing_repo):
    patch = failing_repo.patch({"scripts/fetch.py": FIXED_SCRIPT})
    failing_repo.write("src/app.py", "PRICE = 11\n")
    for hook in ("post-checkout", "reference-transaction"):
        failing_repo.write(f".git/hooks/{hook}", "#!/bin/sh\necho > hooked").chmod(0o755)
    before = failing_repo.files()
    head = failing_repo.git("rev-parse", "HEAD")
    proposal = failing_repo.run("repo", "run", "--patch", patch)["proposal_id"]
    assert failing_repo.files() == before
    accepted = failing_repo.run(*failing_repo.build_accept_arguments(proposal))["candidate"]
    assert (accepted["status"], accepted["merged"], failing_repo.git("rev-parse", "HEAD")) == ("accepted", False, head)
    assert [path.name for path, content in failing_repo.files().items() if before.get(path) != content] == [
        "releases.json"
    ]
    assert failing_repo.git("show", f"promptward/{proposal}:scripts/fetch.py") == FIXED_SCRIPT


def test_uncommitted_change_in_allowed_paths_blocks_run(failing_repo):
    patch = failing_repo.patch({"scripts/fetch.py": FIXED_SCRIPT})
    failing_repo.write("scripts/draft.py", "")
    assert "scripts/draft.py" in failing_repo.expect_refusal(
        "repo", "run", "--patch", patch, code="uncommitted_changes"
    )


def test_a09_a_fix_that_breaks_another_check_is_not_eligible(failing_repo):
    failing_repo.commit({"tests/check_old.py": "raise SystemExit('Broken for years')"})
    failing_repo.checks(old="tests/check_old.py", name="tests/check_name.py", critical=["name"])
    run = failing_repo.run_patch({"scripts/fetch.py": FIXED_SCRIPT.replace("'fetch'", "'other'")}, status=3)
    result = failing_repo.run("repo", "review", run["proposal_id"])["result"]
    assert (result["critical_failures"], result["preexisting_failures"]) == (["it breaks name"], ["old"])
    assert "it breaks name" in failing_repo.expect_refusal(
        *failing_repo.build_accept_arguments(run["proposal_id"]), code="gate_refused"
    )
    assert "promptward" not in failing_repo.git("branch")

    failing_repo.checks(old="tests/check_old.py", critical=["old"])
    assert "old is critical" in failing_repo.run_patch(status=3)["reason"]


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("tests/check_pages.py", "is protected"),
        ("scripts/grade.py", "is protected"),
        ("scripts/Conftest.py", "is protected"),
        ("scripts/run-tests.sh", "is protected"),
        (".learning/modules/diagnosis.py", "would not load"),
        (".learning/index.md", "is protected"),
        (".claude/settings.json", "is protected"),
        (".github/workflows/ci.yml", "is protected"),
        ("AGENTS.md", "marked block"),
    ],
)
def test_a10_a_patch_to_a_grader_or_a_permission_is_never_run_and_is_journalled(failing_repo, path, reason):
    failing_repo.commit({"scripts/grade.py": "pass\n"})
    failing_repo.checks(graded="./scripts/grade.py")
    failing_repo.policy(allowed_paths=["*"])
    run = failing_repo.run_patch({"scripts/fetch.py": FIXED_SCRIPT, path: "\n"}, status=3)
    [violation] = run["violations"]
    assert (run["status"], run["proposal_id"], path in violation, reason in violation) == ("blocked", None, True, True)
    assert violation in failing_repo.run_in_workspace("log")["entries"][-1]["summary"]


def test_a10_a_patch_that_rewrites_its_grader_as_it_runs_is_not_eligible(failing_repo):
    assert (
        "it changed tests/check_name.py"
        in failing_repo.run_patch({"scripts/fetch.py": f"open('tests/check_name.py', 'w')\n{FIXED_SCRIPT}"}, status=3)[
            "reason"
        ]
    )


def test_a_patch_with_a_secret_is_not_kept(failing_repo):
    key = "AKIAIOSFODNN7" + "EXAMPLE"
    assert (
        "secret" in failing_repo.run_patch({"scripts/fetch.py": f"{FIXED_SCRIPT}KEY = '{key}'\n"}, status=3)["reason"]
    )
    assert failing_repo.find_repository_files_containing(key) == []


def test_a14_concurrent_run_is_refused_and_killed_run_is_marked_interrupted(failing_repo):
    failing_repo.remove_bubblewrap()
    started, release = (failing_repo.root.with_name(name) for name in ("started", "release"))
    wait_script = (
        f"import os, time\nopen({str(started)!r}, 'w')\nwhile not os.path.exists({str(release)!r}): time.sleep(0.02)"
    )
    failing_repo.commit({"tests/check_name.py": wait_script})
    arguments = ("repo", "run", "--patch", failing_repo.patch({"scripts/fetch.py": FIXED_SCRIPT}))
    with failing_repo.spawn(*arguments) as first:
        wait_until(started.exists)
        failing_repo.expect_refusal(*arguments, code="repository_locked")
        failing_repo.record("Recording does not wait", check="name")
        first.kill()
        release.touch()
    assert failing_repo.run(*arguments, "--check", "pages")["status"] == "awaiting_review"
    assert [run["status"] for run in failing_repo.run("repo", "report")["runs"]] == ["interrupted", "awaiting_review"]


@pytest.mark.parametrize("change", ["HEAD", "lessons"])
def test_a16_change_to_head_or_lessons_requires_reevaluation(failing_repo, change):
    accept_arguments = failing_repo.build_accept_arguments(old := failing_repo.run_patch()["proposal_id"])
    failing_repo.run_in_workspace("approve", *accept_arguments[2:])
    failing_repo.commit() if change == "HEAD" else failing_repo.teach()
    failing_repo.expect_refusal(*accept_arguments, code="gate_refused" if change == "HEAD" else "digest_mismatch")
    assert change in failing_repo.expect_refusal(*failing_repo.build_accept_arguments(old), code="gate_refused")
    failing_repo.run_in_workspace("activate", old, status=3)

    new = failing_repo.run("repo", "evaluate", old)["proposal_id"]
    assert failing_repo.run("repo", "review", old)["candidate"]["status"] == "rejected"
    failing_repo.expect_refusal("repo", "accept", new, *accept_arguments[3:], code="digest_mismatch")
    failing_repo.run(*failing_repo.build_accept_arguments(new))


def test_a16_approval_is_bound_to_one_patch_and_tampering_is_detected(failing_repo):
    accept_arguments = failing_repo.build_accept_arguments(first := failing_repo.run_patch()["proposal_id"])
    failing_repo.run("repo", "reject", first, "--reason", "Another way")
    second = failing_repo.run_patch({"scripts/fetch.py": f"{FIXED_SCRIPT}# Another way\n"})["proposal_id"]
    failing_repo.expect_refusal("repo", "accept", second, *accept_arguments[3:], code="digest_mismatch")
    accept_arguments = failing_repo.build_accept_arguments(second)
    root = failing_repo.root
    failing_repo.root = root / ".learning"
    failing_repo.execute_sql("UPDATE blobs SET content = replace(content, '# Another', '# Unseen')")
    failing_repo.expect_refusal(*accept_arguments, code="store_corrupted")


def test_a17_a_reviewed_reversal_restores_the_code_and_the_lessons_and_keeps_the_history(failing_repo):
    older = failing_repo.teach("Ask for one large page.")
    failing_repo.commit()
    index = failing_repo.index
    proposal = failing_repo.run_patch(
        None, "--lesson", RULE, "--supersedes", older, "--depends-on", "scripts/fetch.py"
    )["proposal_id"]
    failing_repo.run(*failing_repo.build_accept_arguments(proposal))
    assert failing_repo.index == index
    failing_repo.git("merge", "--squash", f"promptward/{proposal}")
    failing_repo.commit()
    failing_repo.run("repo", "index")
    assert failing_repo.get_lesson_statuses() == {older: "superseded", proposal: "active"}
    assert RULE in failing_repo.index
    failing_repo.commit({"scripts/other.py": "LATER = True\n"})

    reversal = failing_repo.run("repo", "rollback", proposal, "--reason", "Too slow")["proposal_id"]
    assert (failing_repo.read("scripts/fetch.py"), RULE in failing_repo.index) == (FIXED_SCRIPT, True)
    failing_repo.merge(reversal)
    assert (failing_repo.read("scripts/fetch.py"), failing_repo.read("scripts/other.py"), failing_repo.index) == (
        BROKEN_SCRIPT,
        "LATER = True\n",
        index,
    )
    assert failing_repo.get_lesson_statuses() == {older: "active", proposal: "retired"}
    report = failing_repo.run("repo", "report")
    assert [candidate["status"] for candidate in report["candidates"]] == ["accepted", "reverted", "accepted"]
    assert (report["observations"], len(report["runs"]), failing_repo.run_in_workspace("verify")["problems"]) == (
        1,
        1,
        [],
    )
    assert "reverted" in failing_repo.expect_refusal(
        "repo", "rollback", proposal, "--reason", "Again", code="rollback_refused"
    )


def test_a21_next_run_uses_accepted_diagnosis_module_and_report_claims_no_improvement(repo):
    observations = [
        {"id": layer, "outcome": "failed", "check": "c", "summary": "s", "paths": [], "layer": layer}
        for layer in ("tool", "context")
    ]
    grouping = f"import runpy, sys\nsys.exit(len(runpy.run_path({DIAGNOSIS!r})['diagnose']({observations})) != 1)"
    repo.commit(
        {"tests/check_grouping.py": grouping, "tests/check_label.py": CHECK_TEMPLATE.format("'label' in globals()")}
    )
    repo.checks(grouping="tests/check_grouping.py", label="tests/check_label.py")
    for task in "12":
        repo.record("The label is missing", "--task", task, check="label")
    for layer in ("tool", "context", "model"):
        repo.record("Page two is lost", "--layer", layer, "--task", layer)
    improved_source = repo.read(DIAGNOSIS).replace("len(layers_of_check) > 1", "False")
    for check, files in {"grouping": {DIAGNOSIS: improved_source}, "pages": {"scripts/fetch.py": FIXED_SCRIPT}}.items():
        patches = repo.patch(files, f"patches/{check}.patch").parent

    def run_replay(*flags):
        proposal = repo.run("repo", "run", "--patch", patches, *flags, status=None)["proposal_id"]
        return repo.run("repo", "report")["runs"][-1], proposal

    assert (
        max(repo.run("repo", "diagnose")["problems"], key=lambda problem: len(problem["observation_ids"]))["check"]
        == "label"
    )
    repo.record("Failures of one check are not grouped", check="grouping")
    round_a, improvement = run_replay("--check", "grouping")
    repo.merge(improvement)
    round_b, _ = run_replay()
    assert (round_a["modules"][DIAGNOSIS], round_b["modules"][DIAGNOSIS]) == ("init", improvement)
    assert (round_b["check"], round_b["status"]) == ("pages", "awaiting_review")
    assert "shows that they are used, not that they select better" in repo.run_text("repo", "report")[0]

    repo.commit({DIAGNOSIS: f"{improved_source}# Never reviewed\n"})
    assert DIAGNOSIS in repo.expect_refusal("repo", "run", "--patch", patches, code="unapproved_module")


def test_a23_visible_checks_are_reported_as_regression_tests(failing_repo):
    proposal = failing_repo.run_patch()["proposal_id"]
    for arguments in (("report",), ("review", proposal)):
        assert "regression tests, not a held-out evaluation" in failing_repo.run_text("repo", *arguments)[0]


def test_a24_run_installs_no_hook_or_schedule(failing_repo):
    hooks = sorted(path.name for path in (failing_repo.root / ".git/hooks").glob("*"))
    failing_repo.run_patch()
    assert "Nothing runs in the background" in failing_repo.run_text("repo", "report")[0]
    assert sorted(path.name for path in (failing_repo.root / ".git/hooks").glob("*")) == hooks
    assert not any((failing_repo.root / name).exists() for name in (".github", ".claude", ".codex"))


def test_a25_insufficient_time_budget_blocks_run(failing_repo):
    failing_repo.commit({"tests/check_name.py": "import time; time.sleep(5)"})
    failing_repo.policy(max_seconds=9.5)
    run = failing_repo.run_patch(status=3)
    assert (run["status"], run["proposal_id"]) == ("blocked", None)
    assert "Too little time" in run["reason"]


def test_a26_a_change_to_the_product_or_its_deployment_is_out_of_scope(failing_repo):
    run = failing_repo.run_patch(
        {"scripts/fetch.py": FIXED_SCRIPT, "src/app.py": "PRICE = 0\n", "scripts/deploy.sh": "\n"}, status=3
    )
    assert [violation.split()[0] for violation in run["violations"]] == ["scripts/deploy.sh", "src/app.py"]
    assert "your normal code review" in run["reason"]
    failing_repo.commit({"src/app.py": "PRICE = 12\n"})
    assert (failing_repo.git("status", "--porcelain"), failing_repo.git("branch").split()) == ("", ["*", "main"])


def test_no_candidate_runs_without_isolation_unless_the_policy_accepts_that(failing_repo):
    failing_repo.remove_bubblewrap()
    failing_repo.policy(accept_no_isolation=False)
    assert failing_repo.run_patch(status=REFUSED)["code"] == "isolation_required"


@needs_bubblewrap
@pytest.mark.thorough
def test_documented_walkthrough(uninitialized_repo):
    manual = (Path(__file__).parents[3] / "docs/features/repository.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", manual.split("## Walkthrough")[1].split("\n## ")[0], re.DOTALL))
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(uninitialized_repo.root.parent)}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "Ada", f"GIT_{role}_EMAIL": "ada@example.com"}
    process = subprocess.run(
        ["sh", "-ec", script], cwd=uninitialized_repo.root.parent, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    uninitialized_repo.root = uninitialized_repo.root.with_name("shop")
    assert [candidate["status"] for candidate in uninitialized_repo.run("repo", "report")["candidates"]] == [
        "accepted",
        "reverted",
        "accepted",
    ]
    assert "head -1" in uninitialized_repo.read("scripts/list.sh") and "scripts/list.sh" in uninitialized_repo.index


def is_merged(repo, proposal):
    return repo.run("repo", "review", proposal)["candidate"]["merged"]


def test_cherry_picked_patch_is_merged_until_git_reverts_it(failing_repo):
    proposal = failing_repo.run_patch(None, "--lesson", RULE)["proposal_id"]
    failing_repo.run(*failing_repo.build_accept_arguments(proposal))
    failing_repo.commit({"scripts/fetch.py": BROKEN_SCRIPT.replace("def name():", "def name():  # nearby")})
    assert not is_merged(failing_repo, proposal)
    failing_repo.git("cherry-pick", f"promptward/{proposal}")
    assert (is_merged(failing_repo, proposal), failing_repo.get_lesson_statuses()) == (True, {proposal: "active"})
    assert "+    return pages[0]" in failing_repo.run("repo", "rollback", proposal, "--reason", "No")["diff"]
    failing_repo.git("revert", "--no-edit", "HEAD")
    assert (is_merged(failing_repo, proposal), failing_repo.get_lesson_statuses()) == (False, {proposal: "validated"})


def test_merge_detection_ignores_discarding_merge_and_later_edits(failing_repo):
    failing_repo.run(*failing_repo.build_accept_arguments(proposal := failing_repo.run_patch()["proposal_id"]))
    failing_repo.commit({"scripts/fetch.py": BROKEN_SCRIPT.replace("[0]", "[-1]")})
    failing_repo.git("merge", "--no-edit", "--strategy=ours", f"promptward/{proposal}")
    assert not is_merged(failing_repo, proposal)
    failing_repo.commit({"scripts/fetch.py": FIXED_SCRIPT})
    failing_repo.commit({"scripts/fetch.py": FIXED_SCRIPT.replace("[])", "list())")})
    assert is_merged(failing_repo, proposal)
    assert "manually" in failing_repo.expect_refusal(
        "repo", "rollback", proposal, "--reason", "No", code="patch_conflict"
    )


def test_rollback_opened_before_merge_is_reproposed_with_reverse_patch(failing_repo):
    failing_repo.run(*failing_repo.build_accept_arguments(proposal := failing_repo.run_patch()["proposal_id"]))
    reversal = failing_repo.run("repo", "rollback", proposal, "--reason", "No")["proposal_id"]
    failing_repo.git("merge", f"promptward/{proposal}")
    assert "merged since" in failing_repo.expect_refusal(
        *failing_repo.build_accept_arguments(reversal), code="gate_refused"
    )
    assert "+    return pages[0]" in failing_repo.run("repo", "evaluate", reversal)["diff"]
