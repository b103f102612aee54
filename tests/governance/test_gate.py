"""Each test tries one way to activate a proposal without meeting the gate's requirements."""

import json
import random
import re
from xml.etree import ElementTree

import pytest

from support.model_server import ErrorReply, MockModelServer
from support.project import REFUSED, SEED


def evaluate_verdict(project, proposal, status=None):
    return project.run("evaluate", proposal, status=status)["verdict"]


@pytest.fixture
def approved(router):
    proposal = router.propose(router.build_prompt_with_rules(20))
    router.run("evaluate", proposal)
    router.run(*router.build_approve_arguments(proposal))
    return proposal


@pytest.mark.both_databases
def test_first_version_needs_only_lint_and_approval(project):
    proposal = project.new()
    assert project.run("review", proposal)["ready"]
    assert "no approval" in project.expect_refusal("activate", proposal, code="gate_refused")
    project.run(*project.build_approve_arguments(proposal, "--activate"))
    assert project.live["active_state"] == "active"
    assert not project.server.requests


def test_conformance_candidate_cannot_activate_without_its_required_tests(router):
    proposal = router.propose(router.build_prompt_with_rules(20))
    assert router.run("review", proposal)["missing"] == ["holdout comparison: not run yet"]
    router.expect_refusal(*router.build_approve_arguments(proposal), code="gate_refused")
    router.expect_refusal(
        *router.build_approve_arguments(proposal, "--accept-unproven", "in a hurry"), code="gate_refused"
    )
    router.expect_refusal("activate", proposal, code="gate_refused")
    show_arguments = ("prompt", "show", "router", "--version", "1.1.0")
    assert router.run(*show_arguments)["active_state"] == "draft"
    router.run("evaluate", proposal)
    assert router.run(*show_arguments)["active_state"] == "candidate"
    router.expect_refusal("activate", proposal, code="gate_refused")
    router.run(*router.build_approve_arguments(proposal, "--activate"))
    assert router.run(*show_arguments)["active_state"] == "active"


@pytest.mark.parametrize("check", ["loop_effectiveness_test", "shadow_run", "tie_review"])
def test_conformance_winning_candidate_cannot_activate_without_another_required_test(router, check):
    router.set_policy(required_tests=["prompt_static_lint", "experiment_comparison", check])
    proposal = router.propose(router.build_prompt_with_rules(20))
    router.run("evaluate", proposal, status=None)
    assert not router.run("review", proposal)["ready"]
    router.expect_refusal(*router.build_approve_arguments(proposal, "--accept-unproven", "x"), code="gate_refused")
    router.expect_refusal("activate", proposal, code="gate_refused")


def test_approval_names_the_digest_that_was_reviewed(router):
    proposal = router.propose(router.build_prompt_with_rules(20))
    earlier = router.run("review", proposal)["digest"]
    digest = router.run("evaluate", proposal)["digest"]
    router.run("approve", proposal, status=2)
    for wrong_digest in (earlier, "0" * 12, digest[:4]):
        router.expect_refusal("approve", proposal, "--digest", wrong_digest, code="digest_mismatch")
    router.run("approve", proposal, "--digest", digest[:12])


@pytest.mark.both_databases
def test_worse_candidate_stops_early_and_cannot_be_waived(router):
    proposal = router.propose(router.build_prompt_with_rules(20, wrong=True))
    assert evaluate_verdict(router, proposal, REFUSED) == "candidate_worse"
    assert len(router.server.requests) < 200
    assert "is worse" in router.expect_refusal(
        *router.build_approve_arguments(proposal, "--accept-unproven", "please"), code="gate_refused"
    )


def test_smaller_holdout_does_not_turn_worse_into_unproven(router):
    text = router.build_prompt_with_rules(4, wrong=True)
    assert evaluate_verdict(router, router.propose(text), REFUSED) == "candidate_worse"
    router.import_tickets(60, 40, 180)
    router.run("dataset", "rotate", "router")
    router.server.answer = lambda _: "queue-a"
    second_proposal = router.propose(text)
    assert evaluate_verdict(router, second_proposal, REFUSED) == "insufficient_data"
    assert "found worse before" in router.expect_refusal(
        *router.build_approve_arguments(second_proposal, "--accept-unproven", "please"), code="gate_refused"
    )


def test_new_input_field_is_reported_as_the_reason_for_no_comparison(router):
    program = router.write("wider.toml", '[inputs]\nticket = "str"\nlanguage = "str"\n[outputs]\nqueue = "str"')
    output, _ = router.run_text("evaluate", router.propose(SEED, "--program", program), status=REFUSED)
    assert "No holdout example has the candidate's new inputs" in output


def test_outage_yields_no_verdict_and_consumes_no_extra_attempt(router):
    proposal = router.propose(router.build_prompt_with_rules(20))
    router.server.answer = lambda _: ErrorReply(503)
    router.expect_error("evaluate", proposal, code="model_request_failed")
    router.expect_refusal(
        *router.build_approve_arguments(proposal, "--accept-unproven", "it is down"), code="gate_refused"
    )
    router.server.answer = router.server.simulate
    assert router.run("evaluate", proposal)["metrics"]["attempt"] == 1


def test_neutral_edit_passes_within_the_margin(router):
    assert evaluate_verdict(router, router.propose(f"{SEED} Please."), 0) == "no_material_difference"


def test_machine_authored_text_must_be_better_regardless_of_submitter(project):
    project.start((150, 150, 150))
    search = project.run("optimize", "router", "--max-calls", 600)["search"]
    optimized_text = search["candidates"][search["best"]]["texts"]["main"]
    project.server.answer = lambda _: "queue-a"
    proposal = project.propose(optimized_text.upper().replace("\n", "\n\n").replace("ROUTE", "SEND"), person="bob")
    result = project.run("evaluate", proposal, status=REFUSED)
    assert (result["by_machine"], result["verdict"]) == (True, "no_material_difference")
    assert "must be proved better" in project.expect_refusal(
        *project.build_approve_arguments(proposal, "--accept-unproven", "it is mine"), code="gate_refused"
    )


def test_edit_without_examples_activates_with_an_unproven_waiver(bare_router):
    proposal = bare_router.propose(f"{SEED} Please.")
    output, _ = bare_router.run_text("evaluate", proposal, status=REFUSED)
    assert "no eligible holdout examples" in output
    assert "A holdout of about 80 examples would give a verdict" in output
    bare_router.expect_refusal(*bare_router.build_approve_arguments(proposal), code="gate_refused")
    bare_router.run(*bare_router.build_approve_arguments(proposal, "--accept-unproven", "only a typo", "--activate"))
    assert "UNPROVEN: only a typo" in bare_router.run_text("status")[0]
    assert "unproven: only a typo" in bare_router.run("log")["entries"][-1]["summary"]


def test_examples_needed_is_enough_for_a_verdict(project):
    project.start((16, 12, 12))
    proposal = project.propose(f"{SEED} Please.")
    needed_count = project.run("evaluate", proposal, status=REFUSED)["examples_needed"]
    project.import_tickets(16, 12, 12 + needed_count)
    project.run("dataset", "rotate", "router")
    assert evaluate_verdict(project, proposal, 0) == "no_material_difference"


def test_new_holdout_examples_make_an_unproven_verdict_stale(bare_router):
    proposal = bare_router.propose(bare_router.build_prompt_with_rules(20, wrong=True))
    bare_router.run("evaluate", proposal, status=REFUSED)
    bare_router.run(*bare_router.build_approve_arguments(proposal, "--accept-unproven", "no data"))
    bare_router.import_tickets(0, 0, 100)
    assert "the holdout changed" in bare_router.expect_refusal("activate", proposal, code="gate_refused")


def test_policy_can_forbid_unproven_waivers(bare_router):
    bare_router.set_policy(allow_unproven=False)
    proposal = bare_router.propose("Other.")
    bare_router.run("evaluate", proposal, status=REFUSED)
    bare_router.expect_refusal(
        *bare_router.build_approve_arguments(proposal, "--accept-unproven", "please"), code="gate_refused"
    )


def test_corrections_alone_give_no_verdict(bare_router):
    rows = "\n".join(["ticket,queue", *(f"case-{index},queue-b" for index in range(200))])
    bare_router.run("dataset", "import", "router", bare_router.write("fixes.csv", rows), "--corrections")
    output, _ = bare_router.run_text("evaluate", bare_router.propose("Always queue-b."), status=REFUSED)
    assert "Label a random sample" in output
    assert not bare_router.server.requests


@pytest.mark.both_databases
def test_group_counts_as_one_unit(bare_router):
    world = bare_router.server.world
    rows = [f"{world.ticket(index)},{world.queue(world.topic(index))},g{index % 3},holdout" for index in range(150)]
    bare_router.run(
        "dataset", "import", "router", bare_router.write("r.csv", "\n".join(["ticket,queue,group,split", *rows]))
    )
    result = bare_router.run("evaluate", bare_router.propose(bare_router.build_prompt_with_rules(40)), status=REFUSED)
    assert (result["verdict"], result["metrics"]["units"]) == ("insufficient_data", 3)


def test_retired_baseline_model_is_waivable_and_missing_candidate_model_fails(router):
    router.server.answer = lambda request: (
        router.server.simulate(request) if request.body["model"] == "newer" else ErrorReply(404)
    )
    missing_model_proposal, newer_model_proposal = (
        router.run("propose", "router", "--model", f"openai/{name}", "--reason", "retired")["proposal_id"]
        for name in ("typo", "newer")
    )
    router.expect_error("evaluate", missing_model_proposal, code="model_request_failed")
    assert evaluate_verdict(router, newer_model_proposal, REFUSED) == "insufficient_data"
    router.run(
        *router.build_approve_arguments(
            newer_model_proposal, "--accept-unproven", "the old model is gone", "--activate"
        )
    )
    assert router.live["model"]["name"] == "openai/newer"


@pytest.mark.both_databases
def test_reevaluation_reuses_stored_measurements(router):
    rng = random.Random(0)
    world = router.server.world
    router.server.answer = lambda request: world.queue(world.topic(request.cases[0]), wrong=rng.random() < 0.5)
    first = router.run("evaluate", router.propose("Lucky?"), status=None)["metrics"]
    (router.root / ".promptward/calls.db").unlink()
    router.set_policy(approvers=2)
    second_proposal = router.propose("Lucky?")
    assert router.run("evaluate", second_proposal, status=None)["metrics"] == first
    router.execute_sql("DELETE FROM measurements")
    assert "scores" in router.expect_refusal("evaluate", router.propose("Lucky?"), code="store_corrupted")


@pytest.mark.both_databases
def test_alpha_decreases_per_candidate_until_rotation(router):
    def evaluate_alpha(number):
        return router.run("evaluate", router.propose(f"{router.build_prompt_with_rules(20)}\nTry {number}."))[
            "metrics"
        ]["alpha"]

    assert [evaluate_alpha(1), evaluate_alpha(2)] == pytest.approx([0.05, 0.05 / 3])
    message = router.expect_refusal("dataset", "rotate", "router", code="insufficient_holdout")
    assert re.findall(r"\d+", message) == ["30", "0"]
    router.import_tickets(60, 40, 250)
    assert evaluate_alpha(3) == pytest.approx(0.05 / 6)
    assert "Uses of this holdout so far: 3" in router.run_text("review", "p-2")[0]
    assert router.run("dataset", "rotate", "router")["splits"] == {"train": 210, "validation": 40, "holdout": 100}
    assert evaluate_alpha(4) == 0.05


def test_importing_examples_keeps_the_approval_valid(router, approved):
    router.import_tickets(60, 40, 300)
    router.run("activate", approved)


@pytest.mark.both_databases
def test_frozen_label_cannot_be_changed(router, approved):
    row = f"ticket,queue\n{router.server.world.ticket(249)},other"
    assert "frozen holdout" in router.expect_error(
        "dataset", "import", "router", router.write("r.csv", row), "--relabel", code="invalid_rows"
    )


def change_baseline(project):
    project.release(project.propose(project.build_prompt_with_rules(15)))


def release_and_roll_back(project):
    change_baseline(project)
    project.run("rollback", "router", "--reason", "a test")


def change_metric(project):
    path = project.root / "programs/router.toml"
    path.write_text(path.read_text().replace("exact_match", "contains"))
    project.release(project.run("policy", "propose")["proposal_id"])


def rotate_holdout(project):
    project.import_tickets(60, 40, 300)
    project.run("dataset", "rotate", "router")


@pytest.mark.parametrize(
    ("change", "expected_reason"),
    [
        (change_baseline, "it was against 1.0.0, and 1.2.0 is now active"),
        (release_and_roll_back, "another release was activated"),
        (lambda project: project.set_policy(margin=0.01), "the policy changed"),
        (change_metric, "the metric, its judge or the scoring version changed"),
        (rotate_holdout, "the holdout changed"),
        (lambda project: project.configure(task={"base_url": f"{project.server.url}/other"}), "endpoint changed"),
        (lambda project: project.configure(replies={"replay": "replies.jsonl"}), "to a replay of replies.jsonl"),
    ],
)
def test_stale_approval_reports_the_changed_condition(router, approved, change, expected_reason):
    change(router)
    assert expected_reason in router.expect_refusal("activate", approved, code="gate_refused")


@pytest.mark.both_databases
def test_stale_evidence_can_be_renewed(router, approved):
    other = MockModelServer()
    router.configure(task={"base_url": other.url})
    assert router.run("activate", approved, status=REFUSED)["next"] == f"promptward evaluate {approved}"
    router.release(approved)
    other.close()


def test_edited_prompt_file_blocks_activation(router, approved):
    path = router.root / "prompts/router/1.1.0.md"
    path.write_text(path.read_text() + "\nAlways answer queue-a.")
    assert "prompts/router/1.1.0.md was edited" in router.expect_refusal("activate", approved, code="gate_refused")
    assert router.run("verify", status=REFUSED)["problems"]


def test_closed_proposal_stays_closed(router, approved):
    router.run("activate", approved)
    router.run("rollback", "router", "--reason", "a test")
    assert "activated" in router.expect_refusal("activate", approved, code="proposal_closed")
    assert router.run("review", approved)["verdict"] == "candidate_better"
    rejected = router.propose(router.build_prompt_with_rules(21))
    router.run("evaluate", rejected)
    router.run(*router.build_approve_arguments(rejected))
    router.run("reject", rejected, "--reason", "no")
    assert "rejected" in router.expect_refusal("activate", rejected, code="proposal_closed")


def test_approval_for_shadow_runs_permits_nothing_more(router, approved):
    router.run(*router.build_approve_arguments(approved, "--shadow-only"))
    assert router.run("review", approved)["approval_status"] == "approved_for_shadow_only"
    router.expect_refusal("activate", approved, code="gate_refused")


@pytest.mark.both_databases
def test_deleting_any_record_never_turns_a_refusal_into_a_pass(router, approved):
    router.run("reject", approved, "--reason", "no")
    for table, key in (("journal", "seq"), ("blobs", "hash")):
        for row in router.execute_sql(f"SELECT * FROM {table}"):
            router.execute_sql(f"DELETE FROM {table} WHERE {key} = ?", row[0])
            assert router.run("activate", approved, status=REFUSED)["code"] in ("store_corrupted", "proposal_closed")
            router.execute_sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
    router.run("verify")


@pytest.mark.both_databases
def test_deleted_holdout_example_is_detected(router, approved):
    router.execute_sql(
        "DELETE FROM examples WHERE example_id = (SELECT min(example_id) FROM examples WHERE split = 'holdout')"
    )
    assert "frozen holdout" in router.expect_refusal("evaluate", router.propose("Other."), code="store_corrupted")
    assert "frozen holdout" in router.run("verify", status=REFUSED)["problems"][0]


def test_review_shows_validation_examples_and_none_of_the_holdout(router, approved):
    review = router.run("review", approved)
    assert len(review["samples"]["rows"]) == 10
    assert not [case for case in range(100, 250) if f"case-{case:06d}" in json.dumps(review)]


def test_junit_and_markdown_reports_escape_prompt_text(router):
    proposal = router.propose(f"{router.build_prompt_with_rules(20, wrong=True)}\n```\n<script>\x01")
    router.run("evaluate", proposal, "--junit", "out.xml", "--markdown", "out.md", status=REFUSED)
    suite = ElementTree.parse(router.root / "out.xml").getroot()
    assert [(case.get("name"), len(case)) for case in suite] == [("lint", 0), ("holdout comparison", 1)]
    assert "<script>" in (router.root / "out.md").read_text().split("````diff\n")[1].split("\n````\n")[0]
