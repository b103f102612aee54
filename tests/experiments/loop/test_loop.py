import pytest

from promptward.programs.models.identity import PROBE_COUNT
from support.judges import build_rubric_reply, detect_role, install_starter_prompts, parse_input_fields, script_replies
from support.model_server import ErrorReply
from support.project import REFUSED

REVISOR = "revisor_main"
LOOP = 'cases = "cases.jsonl"\n[criteria]\naccuracy = "No errors."\nbrevity = "No padding."'
TRAIN_WITH_REFERENCE = {"reference": "THE KEY", "split": "train"}


def evaluate_artifact(inputs):
    errors = [word for word in inputs["artifact"].split() if word.startswith("error")]
    findings = [
        {"criterion": "a", "kind": "violation", "problem": error * 9, "quote": error, "source": "s"} for error in errors
    ]
    return {"findings": findings, "verdict": "fail" if errors else "pass", "confidence": "high", "limitations": ""}


def judge_artifact(inputs):
    return build_rubric_reply(
        max(1, 5 - 2 * inputs["answer"].count("error" if "errors" in inputs["criterion"] else "padding"))
    )


def create_revisor(change):
    return lambda inputs: {"revised": change(inputs["artifact"]), "changes": []}


def fix_first_error(artifact):
    return artifact.replace("error", "fixed", 1)


@pytest.fixture
def run_loop(project, server):
    install_starter_prompts(project, "rubric_judge", "outcome_evaluator_main", REVISOR)
    project.write("experiments/check.toml", LOOP)

    def run(artifacts, revise, *flags, rubric=judge_artifact, columns=TRAIN_WITH_REFERENCE, **options):
        cases = [{"task": "Write.", "artifact": f"{index} {text}", **columns} for index, text in enumerate(artifacts)]
        project.write_jsonl("cases.jsonl", cases)
        script_replies(server, evaluator=evaluate_artifact, revisor=revise, rubric=rubric)
        return project.run("loop", "run", "check", *flags, **options)

    return run


def test_improving_loop_reports_verdict_interval_and_step_records(project, server, run_loop):
    report = run_loop(["errorA errorZZZZZZ"] * 20, create_revisor(fix_first_error))
    assert (report["verdict"], report["outcomes"]) == ("helps", {"improved": 20})
    assert report["score_delta_by_dimension"] == {"accuracy": 1, "brevity": 0}
    assert 0 <= report["interval"][0] < 0.5 < report["interval"][1]
    record = report["records"][0]
    assert (record["loop_iterations"], len(record["qualitative_delta"]["resolved_finding_ids"])) == (2, 2)
    assert record["total_latency_ms"] > 0
    assert record["total_cost_usd"] is None
    stages = project.execute_sql(
        "SELECT content ->> 'pipeline_stage', content ->> 'actual_local_success' FROM observations "
        "WHERE kind = 'ProcessSupervisionRecord' AND content ->> 'task_id' = ? ORDER BY content ->> 'step'",
        record["task_id"],
    )
    assert [stage for stage, _ in stages] == ["evaluation", *["revision_execution", "revalidation"] * 2]
    assert [success for _, success in stages[1::2]] == ["partial", "success"]


def test_judge_is_blind_and_alone_receives_the_reference(server, run_loop):
    run_loop(["error"], create_revisor(fix_first_error))
    before, after = (
        parse_input_fields(request)
        for request in server.requests
        if detect_role(request) == "rubric" and "errors" in request.last
    )
    assert before | {"answer": "0 fixed"} == after
    assert {detect_role(request) for request in server.requests if "THE KEY" in request.last} == {"rubric"}


def test_conformance_loop_test_detects_a_worsened_revisor_that_the_evaluator_passes(run_loop):
    report = run_loop(
        ["error"] * 40, create_revisor(lambda text: f"{fix_first_error(text)} padding padding"), status=REFUSED
    )
    assert (report["verdict"], report["outcomes"], report["false_fixes"]) == ("hurts", {"worsened": 40}, 40)
    assert report["records"][0]["qualitative_delta"]["regressed_outcome_ids"] == ["brevity"]


def test_outcomes_are_classified_and_incomplete_run_has_no_verdict(run_loop):
    changes = {
        "0": fix_first_error,
        "2": lambda text: f"{text} errorNEW",
        "3": lambda text: f"{fix_first_error(text)} padding",
        "5": lambda text: "odd",
    }

    def revise(inputs):
        return (
            create_revisor(changes[inputs["artifact"][0]])(inputs) if inputs["artifact"][0] in changes else "not JSON"
        )

    def judge_with_invalid_json(inputs):
        return "not JSON" if inputs["answer"] == "odd" else judge_artifact(inputs)

    report = run_loop(
        ["error", "fine", *["error"] * 4], revise, "--rounds", 1, rubric=judge_with_invalid_json, status=1
    )
    records = sorted(report["records"], key=lambda record: record["original_artifact"])
    outcomes = ["improved", "no_effect", "worsened", "indeterminate", "indeterminate", "test_incomplete"]
    assert [record["outcome"] for record in records] == outcomes
    assert (report["verdict"], report["interval"]) == (None, None)


def test_run_stops_at_max_calls_and_resumes_from_the_cache(server, run_loop):
    failure = run_loop(["error"] * 10, create_revisor(fix_first_error), "--max-calls", 25, status=1)
    assert failure["code"] == "incomplete_run"
    assert "--max-calls" in failure["error"]
    assert len(server.requests) == 25
    assert run_loop(["error"] * 10, create_revisor(fix_first_error))["calls"] == 70 - 25 + PROBE_COUNT


def test_cases_without_a_reference_are_labelled_by_the_judge(project, run_loop):
    run_loop(
        ["error", "error", "fine"],
        create_revisor(lambda text: fix_first_error(text) if text[0] == "0" else f"{text} padding"),
        columns={"split": "train"},
    )
    for name in (REVISOR, "outcome_evaluator_main"):
        assert project.curate(name)["evidence"].keys() == {"loop_effectiveness_delta"}
    revisions = {example["artifact"]: example for example in project.examples(REVISOR)}
    assert {artifact: example["revised"] for artifact, example in revisions.items()} == {
        "0 error": "0 fixed",
        "1 error": "1 error",
    }
    assert "brevity: 1 of 5" in revisions["1 error"]["feedback"]
    verdicts = {example["artifact"]: example["verdict"] for example in project.examples("outcome_evaluator_main")}
    assert verdicts == {"0 error": "fail", "2 fine": "pass"}


def test_policy_can_require_a_loop_test(project, server, run_loop):
    run_loop(["error"] * 40, create_revisor(fix_first_error), "--max-cases", 1)
    program = project.root / f"programs/{REVISOR}.toml"
    program.write_text('loop_test = "check"\n' + program.read_text())
    project.write("governance/policy.toml", f'[prompts.{REVISOR}]\nrequired_tests = ["loop_effectiveness_test"]')
    project.release(project.run("policy", "propose")["proposal_id"])
    changes = {"Good": lambda text: f"{fix_first_error(text)}!", "Bad": lambda text: f"{text} padding"}

    def revise(inputs):
        return create_revisor(changes.get(inputs["system"].split(".")[0], lambda text: text + "?"))(inputs)

    script_replies(server, evaluator=evaluate_artifact, revisor=revise, rubric=judge_artifact)
    (project.root / ".promptward/calls.db").unlink()
    good, bad = (
        project.run("propose", REVISOR, "--text-file", project.write("r.txt", f"{text}."), "--reason", "r")[
            "proposal_id"
        ]
        for text in changes
    )
    assert "loop test: not run yet" in project.expect_refusal(
        *project.build_approve_arguments(good), code="gate_refused"
    )
    assert project.run("evaluate", bad, status=REFUSED)["missing"] == ["loop test: the candidate is worse"]
    cases = (project.root / "cases.jsonl").read_text()
    project.write("cases.jsonl", cases.split("\n", 1)[1])
    assert "cases.jsonl" in project.expect_error("evaluate", good, code="invalid_state")
    project.write("cases.jsonl", cases)
    assert "loop's result 75.0% -> 100.0%" in project.run_text("evaluate", good)[0]
    project.release(good)


def test_conformance_repair_cycles_update_strategy_metrics_and_a_rerun_counts_once(project, run_loop):
    def revise(inputs):
        is_careful = int(inputs["artifact"].split()[0]) < 12
        revised = fix_first_error(inputs["artifact"]) if is_careful else f"{inputs['artifact']} padding"
        return {
            "revised": revised,
            "changes": [{"finding": 1, "kind": "mechanical" if is_careful else "meaning_bearing"}],
        }

    for _ in range(2):
        run_loop(["error"] * 15, revise, "--rounds", 1)
    patterns = {
        (pattern["context_signature"].get("strategy"), pattern["metric_id"]): (
            pattern["count"],
            pattern["usage_count"],
            pattern["minimum_n_met"],
        )
        for pattern in project.run("experience", "patterns")["patterns"]
    }
    assert patterns == {
        ("mechanical", "resolved a finding"): (12, 12, True),
        ("mechanical", "regressed"): (0, 12, True),
        ("meaning_bearing", "resolved a finding"): (0, 3, False),
        ("meaning_bearing", "regressed"): (3, 3, False),
        (None, "helped"): (12, 15, True),
    }


def test_server_runs_a_loop_test_as_a_job_and_stores_its_record(run_loop, project, start_server):
    run_loop(["error a", "error b"], create_revisor(fix_first_error))
    client = start_server(project).create_client("engineer")
    events = client.events()
    result = client.wait_for_job(client.post("/learning/loop-effectiveness/run", {"name": "check"}, 202))["result"]
    event = next(events)
    assert event["type"] == "learning.loop_effectiveness.completed"
    stored_run = client.get(f"/learning/loop-effectiveness/{event['about']}")
    assert stored_run["outcomes"] == result["outcomes"]
    assert sorted(record["revised_artifact"] for record in stored_run["records"]) == ["0 fixed a", "1 fixed b"]


def test_rejected_case_is_excluded_and_a_rejected_majority_is_an_error(run_loop):
    def judge_with_content_filter(inputs):
        return ErrorReply(400, code="content_filter") if "rude" in inputs["answer"] else judge_artifact(inputs)

    report = run_loop(["errorA", "errorA", "rude"], create_revisor(fix_first_error), rubric=judge_with_content_filter)
    assert report["outcomes"] == {"improved": 2}
    failed = run_loop(["errorB", "errorB", "fine"], lambda _: ErrorReply(400, code="context_length_exceeded"), status=1)
    assert failed["code"] == "too_many_rejections"
    assert "2 of 3" in failed["error"]
