import json
import subprocess
import time
from collections import Counter

import pytest

from promptward import runtime
from promptward.common.timestamps import get_current_time
from promptward.errors import NoActiveReleaseError
from support.project import REFUSED

STAGING = ("--env", "staging")


def propose_and_approve(project, text, *env):
    """Return a proposal that is ready to activate, in a workspace with no examples."""
    proposal = project.propose(text)
    evaluate_and_approve(project, proposal, *env)
    return proposal


def evaluate_and_approve(project, proposal, *env):
    project.run("evaluate", proposal, *env, status=None)
    review = project.run("review", proposal, *env)
    waiver = ("--accept-unproven", "a trial") if review["waivable"] else ()
    project.run("approve", proposal, "--digest", review["digest"], *waiver, *env)


def get_served_version(project, **options):
    return runtime.connect(project.root, **options).get("router").version


def test_each_environment_has_its_own_releases_approvals_and_rollbacks(bare_router):
    evaluate_and_approve(bare_router, "p-1", *STAGING)
    bare_router.run("activate", "p-1", *STAGING)
    proposal = propose_and_approve(bare_router, "Second.", *STAGING)
    assert "not run yet" in bare_router.expect_refusal("activate", proposal, code="gate_refused")
    bare_router.run("activate", proposal, *STAGING)
    assert (get_served_version(bare_router, env="staging"), get_served_version(bare_router)) == ("1.1.0", "1.0.0")
    assert [pending["proposal_id"] for pending in bare_router.run("status")["waiting"]] == [proposal]
    evaluate_and_approve(bare_router, proposal)
    bare_router.run("activate", proposal)
    bare_router.run("rollback", "router", "--reason", "a trial", *STAGING)
    assert (get_served_version(bare_router, env="staging"), get_served_version(bare_router)) == ("1.0.0", "1.1.0")
    bare_router.run("verify")


def test_lenient_environment_rules_do_not_apply_to_other_environments(project):
    project.write("governance/policy.toml", '[environments.staging.defaults]\nrequired_tests = ["prompt_static_lint"]')
    project.release(project.run("policy", "propose")["proposal_id"])
    first = project.new()
    evaluate_and_approve(project, first, *STAGING)
    project.run("activate", first, *STAGING)
    project.import_tickets(10, 10, 150)
    worse = project.propose(project.build_prompt_with_rules(12, wrong=True))
    evaluate_and_approve(project, worse, *STAGING)
    project.run("activate", worse, *STAGING)
    assert project.server.requests == []
    for env in ((), ("--env", "undeclared")):
        assert project.run("evaluate", worse, *env, status=REFUSED)["verdict"] == "candidate_worse"
    assert "'Prod!'" in project.expect_error("status", "--env", "Prod!", code="invalid_argument")


def get_versions_by_key(project, keys):
    prompts = runtime.connect(project.root)
    return {key: prompts.get("router", key).version for key in keys}


def test_canary_is_sticky_can_be_widened_and_is_then_promoted(bare_router):
    proposal = propose_and_approve(bare_router, "Second.")
    bare_router.run("activate", proposal, "--percent", 10)
    narrow = get_versions_by_key(bare_router, range(2000))
    assert narrow == get_versions_by_key(bare_router, range(2000))
    assert 150 < Counter(narrow.values())["1.1.0"] < 250
    bare_router.run("activate", proposal, "--percent", 50)
    wide = get_versions_by_key(bare_router, range(2000))
    assert all(wide[key] == "1.1.0" for key in narrow if narrow[key] == "1.1.0")
    assert 900 < Counter(wide.values())["1.1.0"] < 1100
    assert [(release["prompt_version"], release["percent"]) for release in bare_router.run("status")["active"]] == [
        ("1.0.0", None),
        ("1.1.0", 50),
    ]
    bare_router.run("verify")
    bare_router.run("promote", "router")
    assert set(get_versions_by_key(bare_router, range(50)).values()) == {"1.1.0"}
    assert "canary" in bare_router.expect_error("promote", "router", code="invalid_state")
    bare_router.run("verify")


def test_each_choice_is_logged_with_its_probability_and_without_the_key(bare_router):
    bare_router.run("activate", propose_and_approve(bare_router, "Second."), "--percent", 25)
    prompts = runtime.connect(bare_router.root)
    for number in range(60):
        prompts.record(prompts.get("router", key=f"user-{number}@example.org"), {"ticket": "Hi"}, {"queue": "a"})
    calls = bare_router.run("dataset", "sample", "router")["calls"]
    assert {(call["version"], call["decision"]["propensity_score"]) for call in calls} == {
        ("1.0.0", 0.75),
        ("1.1.0", 0.25),
    }
    assert bare_router.find_files_containing("@example.org") == []


def test_canary_needs_approval_and_blocks_other_activations(bare_router):
    other_proposal = propose_and_approve(bare_router, "Third.")
    proposal = bare_router.propose("Second.")
    bare_router.expect_refusal("activate", proposal, "--percent", 1, code="gate_refused")
    evaluate_and_approve(bare_router, proposal)
    assert "--percent" in bare_router.expect_error("activate", proposal, "--percent", 100, code="invalid_argument")
    bare_router.run("activate", proposal, "--percent", 10)
    assert "canary of 1.2.0" in bare_router.expect_refusal("activate", other_proposal, code="gate_refused")
    bare_router.expect_refusal("reject", proposal, "--reason", "no", code="canary_refused")


def test_first_rollback_closes_the_canary_and_second_restores_the_previous_release(bare_router):
    bare_router.release_unproven("Second.")
    proposal = propose_and_approve(bare_router, "Third.")
    bare_router.run("activate", proposal, "--percent", 90)
    assert bare_router.run("rollback", "router", "--reason", "a trial")["prompt_version"] == "1.1.0"
    assert set(get_versions_by_key(bare_router, range(50)).values()) == {"1.1.0"}
    assert "canary" in bare_router.expect_refusal("activate", proposal, code="proposal_closed")
    assert bare_router.run("rollback", "router", "--reason", "a trial")["prompt_version"] == "1.0.0"
    bare_router.run("verify")


def test_stopped_canary_cannot_be_put_back_into_releases_json(bare_router):
    bare_router.run("activate", propose_and_approve(bare_router, "Second."), "--percent", 10)
    path = bare_router.root / "governance/releases.json"
    canary = json.loads(path.read_text())["environments"]["production"]["router"]["canary"]
    bare_router.run("rollback", "router", "--reason", "a trial")
    document = json.loads(path.read_text())
    document["environments"]["production"]["router"]["canary"] = canary
    path.write_text(json.dumps(document))
    assert (
        "the approval of the canary of router is for a different change"
        in bare_router.run("verify", status=REFUSED)["problems"]
    )


def test_each_rollout_step_passes_verification_against_its_base(bare_router):
    def run_git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *arguments],
            cwd=bare_router.root,
            check=True,
            capture_output=True,
        )

    run_git("init")
    second = propose_and_approve(bare_router, "Second.")
    for arguments in (
        ("activate", second, "--percent", 10),
        ("activate", second, "--percent", 20),
        ("promote", "router"),
        ("withdraw", "router", "--reason", "a trial"),
        ("rollback", "router", "--reason", "a trial"),
    ):
        run_git("add", "-A")
        run_git("commit", "-m", "step")
        bare_router.run(*arguments)
        bare_router.run("verify", "--base", "HEAD")


def test_withdrawn_prompt_is_evicted_and_is_still_the_baseline(router):
    prompts = runtime.connect(router.root)
    prompts.get("router")
    router.run("withdraw", "router", "--reason", "a trial")
    time.sleep(0.11)
    with pytest.raises(NoActiveReleaseError):
        prompts.get("router")
    worse = router.propose(router.build_prompt_with_rules(12, wrong=True))
    assert router.run("evaluate", worse, status=REFUSED)["verdict"] == "candidate_worse"
    router.run("rollback", "router", "--to", "1.0.0", "--reason", "a trial")
    assert get_served_version(router) == "1.0.0"
    router.run("verify")


def test_log_reports_the_live_release_and_approvers_at_a_time(project):
    moments = [get_current_time()]
    for change in (
        lambda: project.release(project.new()),
        lambda: project.release_unproven("Second."),
        lambda: project.run("rollback", "router", "--reason", "a trial", person="bob"),
    ):
        change()
        moments.append(get_current_time())
    snapshots = [project.run("log", "--at", moment.astimezone().isoformat())["active"] for moment in moments]
    assert [
        [(release["prompt_version"], release["approved_by"], release["rolled_back_by"]) for release in snapshot]
        for snapshot in snapshots
    ] == [
        [],
        [("1.0.0", ["ada"], None)],
        [("1.1.0", ["ada"], None)],
        [("1.0.0", ["ada"], "bob")],
    ]
    project.run("log", "--at", "last week", status=2)
