"""Loop tests as a source of examples, and as the objective of a search."""

import hashlib
import shlex

import pytest

from promptward import Workbench
from support.judges import build_rubric_reply, detect_role, install_starter_prompts, script_replies
from support.project import REFUSED

EVALUATOR = "outcome_evaluator_main"
REVISOR = "revisor_main"
LOOP = 'cases = "cases.jsonl"\nrounds = 1\n[criteria]\naccuracy = "No errors."'
FAULTS = ("typo", "blunder")


def build_case(index):
    """Of every three artifacts, one has a typo, one has a blunder and one is correct."""
    words = " ".join(hashlib.sha256(f"{index} {word}".encode()).hexdigest()[:6] for word in range(6))
    return {"task": "Write.", "artifact": f"{words} {(*FAULTS, 'fine')[index % 3]}", "reference": f"{words} fine"}


def evaluate_artifact(inputs):
    """It finds typos, and blunders only if its prompt names them. It invents a finding in a correct artifact."""
    last_word = inputs["artifact"].split()[-1]
    quote = {"typo": "typo", "blunder": "blunder" * ("blunder" in inputs["system"]), "fine": "elsewhere"}[last_word]
    findings = [{"criterion": "a", "kind": "violation", "problem": "Bad.", "quote": quote, "source": ""}] * bool(quote)
    return {"findings": findings, "verdict": "fail" if findings else "pass", "confidence": "high", "limitations": ""}


def revise_artifact(inputs):
    *words, last_word = inputs["artifact"].split()
    is_fixed = last_word == "fine" or "Write fine" in inputs["system"]
    return {"revised": " ".join([*words, "fine" if is_fixed else "blunder"]), "changes": []}


def reflect(inputs):
    question = inputs["last"]
    rules = {"It missed an error": "Report each blunder.", 'with "fine"': "Write fine."}
    return "```\n" + " ".join(["Do it.", *(rule for cue, rule in rules.items() if cue in question)]) + "\n```"


def judge_artifact(inputs):
    return build_rubric_reply(1 if inputs["answer"].endswith(FAULTS) else 5)


@pytest.fixture
def loop_project(project, server):
    install_starter_prompts(project, "rubric_judge", EVALUATOR, REVISOR)
    project.write("experiments/check.toml", LOOP)
    project.write_jsonl("cases.jsonl", map(build_case, range(150)))
    script_replies(server, evaluator=evaluate_artifact, revisor=revise_artifact, rubric=judge_artifact, task=reflect)
    return project


def list_splits(report):
    return {record["task_id"]: record["split"] for record in report["records"]}


def test_labels_come_from_the_reference_and_fill_every_split(loop_project):
    report = loop_project.run("loop", "run", "check")
    assert (report["passed_unrevised"], report["passed_with_errors"]) == (50, 50)
    assert all((record["original_artifact"] is None) == (record["split"] == "holdout") for record in report["records"])
    case_splits = list(list_splits(report).values())
    assert loop_project.curate(EVALUATOR)["splits"] == {split: case_splits.count(split) for split in set(case_splits)}
    examples = {example["artifact"].split()[-1]: example for example in loop_project.examples(EVALUATOR)}
    assert {word: (example["verdict"], len(example["findings"])) for word, example in examples.items()} == {
        "typo": ("fail", 1),
        "blunder": ("fail", 1),
        "fine": ("pass", 0),
    }
    assert examples["blunder"]["findings"][0]["quote"].endswith(" blunder")
    assert "It missed an error" in examples["blunder"]["feedback"]
    assert "about no real error" in examples["fine"]["feedback"]

    curation = loop_project.run(*shlex.split(report["next"])[1:])
    assert all(example["revised"].endswith(" fine") for example in loop_project.examples(REVISOR))
    loop_project.run(*shlex.split(curation["next"])[1:], "--dry-run")


def test_label_has_at_most_the_findings_that_the_schema_allows(loop_project, server):
    program = 'inputs.artifact = "str"\noutputs.findings.schema = { type = "array", maxItems = 1 }'
    loop_project.release(loop_project.new("List the errors.", name="brief", program=program))
    loop_project.write("experiments/check.toml", f'evaluator = "brief"\n{LOOP}')
    case = {"task": "Write.", "artifact": "typo b c d e f typo", "reference": "a b c d e f g", "split": "train"}
    loop_project.write_jsonl("cases.jsonl", [case])
    script_replies(server, rubric=judge_artifact, task=lambda _: "[]")
    loop_project.run("loop", "run", "check")
    loop_project.curate("brief")
    assert [len(example["findings"]) for example in loop_project.examples("brief")] == [1]


def test_dataset_needs_no_other_split_when_the_loop_replaces_the_holdout(loop_project):
    loop_project.run("loop", "run", "check", "--max-cases", 4)
    assert "too few" in loop_project.curate(REVISOR)["shortfall"]
    loop_project.release(loop_project.run("loop", "require", "check")["proposal_id"])
    curation = loop_project.curate(REVISOR)
    assert curation["shortfall"] is None
    loop_project.run(*shlex.split(curation["next"])[1:], "--dry-run")


def test_case_keeps_its_split_when_cases_are_added_or_references_change(loop_project):
    def list_held_out_artifacts():
        records = loop_project.run("loop", "run", "check")["records"]
        return {record["original_artifact"] for record in records if record["split"] == "validation"}

    loop_project.write_jsonl("cases.jsonl", map(build_case, range(20)))
    before = list_held_out_artifacts()
    loop_project.write_jsonl("cases.jsonl", [build_case(index) | {"reference": "Other."} for index in range(30)])
    assert list_held_out_artifacts() & {build_case(index)["artifact"] for index in range(20)} == before != set()


def test_both_prompts_are_optimized_and_proved_on_unseen_cases(loop_project, server):
    before = loop_project.run("loop", "run", "check")
    assert (before["verdict"], before["tested_cases"]) == ("unproven", 150)
    refusal = loop_project.run("optimize", "--loop", "check", "--max-calls", 1600, status=1)
    assert refusal["next"] == "promptward loop require check"
    loop_project.release(loop_project.run("loop", "require", "check")["proposal_id"])

    server.requests.clear()
    result = loop_project.run("optimize", "--loop", "check", "--max-calls", 1600)
    assert len(server.requests) <= 1600
    visible = {record["original_artifact"] for record in before["records"]}
    holdout = {case["artifact"][:20] for case in map(build_case, range(150)) if case["artifact"] not in visible}
    assert not any(text in request.last for request in server.requests for text in holdout)
    assert list(result["results"]) == [REVISOR, EVALUATOR]
    for search in result["results"].values():
        loop_project.run("evaluate", search["proposal_id"])
        review = loop_project.run_text("review", search["proposal_id"])[0]
        assert f"of {len(holdout)} examples" in review
        loop_project.release(search["proposal_id"])

    after = loop_project.run("loop", "run", "check")
    assert (after["verdict"], after["revised_score"], after["tested_cases"]) == ("helps", 1, len(holdout))


def test_require_edits_files_whose_last_line_is_unterminated(loop_project):
    program = 'inputs.artifact = "str"  # kept\noutputs.findings.schema = { type = "array" }'
    program_path = loop_project.write(f"programs/{EVALUATOR}.toml", program)
    policy_path = loop_project.write("governance/policy.toml", f"[prompts.{EVALUATOR}]  # kept")
    loop_project.run("loop", "require", "check")
    assert program_path.read_text() == f'{program}\nloop_test = "check"\n'
    rules = 'required_tests = ["prompt_static_lint", "golden_fixture_eval", "loop_effectiveness_test"]\n'
    assert policy_path.read_text() == f"[prompts.{EVALUATOR}]  # kept\n{rules}\n[prompts.{REVISOR}]\n{rules}"


def test_require_changes_no_file_if_the_edit_would_move_a_rule(loop_project):
    rule = 'required_tests = ["prompt_static_lint"]'
    loop_project.write("governance/policy.toml", f"prompts.other.{rule}\ndefaults.{rule}\n")
    contents = {path: path.read_text() for path in loop_project.root.rglob("*.toml")}
    assert "dotted keys" in loop_project.expect_error("loop", "require", "check", code="invalid_file")
    assert {path: path.read_text() for path in contents} == contents


def test_machine_candidate_must_win_a_loop_test_that_replaces_the_holdout(loop_project, server):
    with Workbench(loop_project.root) as workbench:
        loop_project.release(workbench.policy.require_loop("check"))
        proposal_id = workbench.experiments.optimize_loop("check", max_calls=1600).proposal_id
    script_replies(server, evaluator=evaluate_artifact, revisor=revise_artifact, rubric=lambda _: build_rubric_reply(3))
    missing = loop_project.run("evaluate", proposal_id, status=REFUSED)["missing"]
    assert missing == ["loop test: a machine's candidate must be proved better, and this one is not"]
    assert "rubric" in set(map(detect_role, server.requests))


def test_gain_on_training_cases_is_not_called_proved(loop_project, server):
    loop_project.write_jsonl("cases.jsonl", [build_case(3 * index) | {"split": "train"} for index in range(30)])
    script_replies(
        server,
        evaluator=evaluate_artifact,
        revisor=lambda inputs: revise_artifact(inputs | {"system": "Write fine"}),
        rubric=judge_artifact,
    )
    assert loop_project.run("loop", "run", "check")["verdict"] == "helps"
    loop_project.curate(REVISOR)
    assert loop_project.run("loop", "run", "check")["verdict"] == "unproven"
    assert "No gain can be proved" in loop_project.run_text("loop", "run", "check")[0]
