import pytest

from benchmarks import improver as simulated
from promptward import runtime


def test_healthy_history_creates_no_issue_and_calls_no_model(improver_project):
    improver_project.record_traffic(400, 20, days_ago=14, failed=4, cost_usd=0.1)
    improver_project.record_traffic(100, 7, failed=2, abandoned=2, cost_usd=0.1)
    assert (improver_project.scan_trigger_kinds(), improver_project.server.requests) == ([], [])


def test_rate_increase_in_one_slice_creates_one_issue_with_evidence(improver_project):
    for kind, corrected_count in (("contracts", 40), ("letters", 8)):
        improver_project.record_traffic(400, 32, days_ago=14, tags={"kind": kind})
        improver_project.record_traffic(100, corrected_count, tags={"kind": kind})
    [issue] = improver_project.scan()["raised"]
    assert issue["pattern_summary"] == (
        "Corrections of router where kind is contracts rose from 8.0% of 400 calls to 40.0% of 100 calls this week."
    )
    assert (issue["severity"], len(issue["evidence_refs"])) == ("high", 10)
    improver_project.record_traffic(100, 60, tags={"kind": "letters"})
    assert improver_project.scan_trigger_kinds() == []
    improver_project.project.run("improve", "reject", issue["issue_id"], "--reason", "known")
    assert (improver_project.scan_trigger_kinds(), improver_project.project.run("improve", "list")["issues"]) == (
        [],
        [],
    )


@pytest.mark.parametrize(
    ("traffic", "kind"),
    [
        ({"corrected": 15, "to": "billing"}, "repeated_user_correction"),
        ({"failed": 15}, "code_failure_pattern"),
        ({"abandoned": 15}, "task_abandonment_cluster"),
        ({"corrected": 80, "cost_usd": 0.1}, "high_cost_low_success_task"),
    ],
)
def test_each_traffic_trigger_creates_an_issue(improver_project, traffic, kind):
    improver_project.record_traffic(100, **traffic)
    assert improver_project.scan_trigger_kinds() == [kind]


def test_issue_names_the_underperforming_version(improver_project):
    improver_project.record_traffic(200, 6)
    improver_project.project.release_unproven("Route it.")
    improver_project.record_traffic(100, 30)
    [issue] = improver_project.scan()["raised"]
    assert issue["pattern_summary"].startswith("router 1.1.0 is corrected in 30.0%")


def test_calls_in_one_group_count_as_one_task(improver_project):
    improver_project.record_traffic(100)
    improver_project.record_traffic(100, 100, to="billing", failed=100, group="one conversation")
    assert improver_project.scan_trigger_kinds() == []


def test_imported_corrections_can_raise_an_issue_with_no_calls(improver_project):
    improver_project.project.trace(
        *({"ticket": f"t{n}", "proposed": "sales", "accepted": "billing"} for n in range(12))
    )
    assert improver_project.scan_trigger_kinds() == ["repeated_user_correction"]


def test_lesson_conflict_issue_excludes_the_lesson_text(improver_project):
    for rule in ("Always mention Zebedee.", "Never mention Zebedee."):
        improver_project.project.run("teach", "router", rule, person="bob")
    assert improver_project.scan_trigger_kinds() == ["lesson_conflict"]
    improver_project.diagnose("i-1", layer="unknown")
    assert "Zebedee" not in str(improver_project.packets) + improver_project.project.run_text("report")[0]


@pytest.mark.thorough
def test_simulated_histories_give_90_percent_recall_and_few_false_alarms():
    assert simulated.count_false_alarms(range(20)) <= 1
    detection_count = sum(simulated.count_detections(fault, range(2)) for fault in simulated.FAULTS)
    assert detection_count >= 0.9 * 2 * len(simulated.FAULTS)


def test_group_fails_if_any_of_its_calls_fails(improver_project):
    for number in range(30):
        improver_project.record_traffic(1, group=str(number))
        improver_project.record_traffic(1, failed=1, group=str(number))
    assert improver_project.scan_trigger_kinds() == ["code_failure_pattern"]


def test_medium_issue_does_not_suppress_a_more_severe_one(improver_project):
    for tag, corrected in (("a", 20), ("b", 110)):
        improver_project.record_traffic(1000, 20, days_ago=14, tags={"t": tag})
        improver_project.record_traffic(1000, corrected, tags={"t": tag})
    assert [issue["severity"] for issue in improver_project.scan()["raised"]] == ["medium"]
    improver_project.record_traffic(1000, 1000, tags={"t": "a"})
    assert [issue["severity"] for issue in improver_project.scan()["raised"]] == ["high"]


def test_edits_are_compared_only_with_calls_of_the_same_source_and_environment(improver_project):
    project = improver_project.project
    project.run("approve", "p-2", "--env", "staging", "--digest", evaluate_in_staging(project), "--activate")
    prompts = runtime.connect(project.root, env="staging")
    for number in range(40):
        prompts.correct(prompts.record(prompts.get("router"), {"ticket": f"s{number}"}, {"queue": "a"}), "b")
    project.trace(*({"ticket": f"t{n}", "proposed": "sales", "accepted": f"queue {n % 8}"} for n in range(280)))
    improver_project.record_traffic(300)
    assert improver_project.scan_trigger_kinds() == []
    assert len(project.run("improve", "scan", "--env", "staging")["raised"]) == 1


def evaluate_in_staging(project):
    return project.run("evaluate", "p-2", "--env", "staging")["digest"]
