import pytest
from scipy.stats import binomtest

from support.memory_project import PROGRAM, REFUND_TICKET, MemoryProject


def list_patterns(project, *arguments):
    return project.run("experience", "patterns", *arguments)["patterns"]


def record_calls(memory_project, name, call_count, corrections):
    prompts = memory_project.connect_runtime()
    call_ids = [prompts.record(prompts.get(name), {"ticket": f"t{n}"}, {"queue": "sales"}) for n in range(call_count)]
    for call, queue in zip(call_ids, corrections, strict=False):
        prompts.correct(call, queue)
    return call_ids


def test_each_pattern_has_its_own_denominator_and_wilson_interval(memory_project):
    record_calls(memory_project, "router", 100, ["billing"] * 15 + ["returns"] * 5)
    patterns_by_key = {
        (pattern["metric_id"], pattern["context_signature"].get("to")): pattern
        for pattern in list_patterns(memory_project.project)
    }
    assert {key: (pattern["count"], pattern["usage_count"]) for key, pattern in patterns_by_key.items()} == {
        ("corrected", None): (20, 100),
        ("failed", None): (0, 100),
        ("so corrected", "billing"): (15, 20),
        ("so corrected", "returns"): (5, 20),
    }
    for pattern in patterns_by_key.values():
        expected = binomtest(int(pattern["count"]), int(pattern["usage_count"])).proportion_ci(0.9, "wilson")
        assert (pattern["lower_confidence_bound"], pattern["upper_confidence_bound"]) == pytest.approx(
            expected, abs=1e-4
        )
    assert memory_project.list_prior_ids(REFUND_TICKET) == []


def test_pattern_below_minimum_sample_size_is_capture_only(memory_project):
    record_calls(memory_project, "router", 29, ["billing"])
    assert {pattern["behavior_change_mode"] for pattern in list_patterns(memory_project.project)} == {"capture_only"}
    assert "too few" in memory_project.project.run_text("experience", "patterns")[0]


def test_comparisons_are_grouped_by_proposal_source(project):
    MemoryProject(project, sizes=(5, 5, 150))
    for wrong in (False, True):
        project.run("evaluate", project.propose(project.build_prompt_with_rules(30, wrong)), status=None)
    [pattern] = list_patterns(project, "router")
    assert (pattern["context_signature"], pattern["count"], pattern["usage_count"]) == ({"source": "user_edit"}, 1, 2)


def test_importance_signals_change_only_pattern_order(memory_project):
    project = memory_project.project
    project.release(project.new(name="second", program=PROGRAM))
    record_calls(memory_project, "router", 40, ["billing"] * 9)
    calls = record_calls(memory_project, "second", 40, ["billing"])
    before = list_patterns(project)
    memory_project.connect_runtime().signal(calls[0], "manual_rerun")
    after = list_patterns(project)
    assert (before[0]["prompt_id"], after[0]["prompt_id"]) == ("router", "second")
    assert {str(pattern | {"priority": 0}) for pattern in before} == {
        str(pattern | {"priority": 0}) for pattern in after
    }


def test_conformance_dwell_time_creates_no_label_pattern_lesson_or_question(memory_project):
    project = memory_project.project
    memory_project.import_corrections(
        "Looked at it for 90 s.", ("ada", "one"), ("bob", "two"), evidence_class="user_attention_weak_signal"
    )
    assert project.curate()["used"] == project.run("experience", "review")["reviewed"] == 0
    assert (list_patterns(project), memory_project.lessons(), memory_project.questions()) == ([], {}, [])


def test_conformance_dwell_time_is_not_a_signal(memory_project):
    prompts = memory_project.connect_runtime()
    call_id = prompts.record(prompts.get("router"), {"ticket": "a"}, {"queue": "sales"})
    with pytest.warns(RuntimeWarning, match="dwell_time"):
        assert not prompts.signal(call_id, "dwell_time")
    assert memory_project.project.curate()["traces"] == 0
    assert memory_project.project.execute_sql("SELECT kind FROM observations") == []
