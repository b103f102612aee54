import pytest

from benchmarks.monitor import simulate_alarm_rate
from promptward import runtime
from support.project import REFUSED

BAD_OUTCOME_RECORDERS = {
    "corrections": lambda prompts, call: prompts.correct(call(output={"queue": "a"}), {"queue": "b"}),
    "feedback": lambda prompts, call: prompts.feedback(call(output={"queue": "a"}), good=False),
    "failures": lambda prompts, call: call(error="unreadable"),
}


def record_traffic(project, bad_interval, signal="corrections", calls=300, **details):
    """Record calls, of which one in `bad_interval[version]` has a bad outcome on `signal`."""
    prompts = runtime.connect(project.root)
    for number in range(calls):
        prompt = prompts.get("router", key=number)

        def call(prompt=prompt, number=number, **outcome):
            return prompts.record(prompt, {"ticket": str(number)}, **outcome, **details)

        if number % bad_interval[prompt.version] == 0:
            BAD_OUTCOME_RECORDERS[signal](prompts, call)
        else:
            prompts.feedback(call(output={"queue": "a"}), good=True)


def start_canary(project, percent):
    proposal = project.propose("A canary.")
    project.run("evaluate", proposal, status=REFUSED)
    project.run(*project.build_approve_arguments(proposal, "--accept-unproven", "a trial"))
    project.run("activate", proposal, "--percent", percent)
    return proposal


@pytest.mark.parametrize("signal", BAD_OUTCOME_RECORDERS)
def test_worse_release_is_reported_without_rollback_by_default(bare_router, signal):
    record_traffic(bare_router, {"1.0.0": 20}, signal)
    bare_router.release_unproven("Second.")
    record_traffic(bare_router, {"1.1.0": 3}, signal)
    result = bare_router.run("monitor", status=REFUSED)
    [release] = result["releases"]
    assert release["signals"][signal] == {"baseline": [15, 300], "candidate": [100, 300], "worse": True}
    assert (release["design"], result["next"].split()[1]) == ("before_and_after", "rollback")
    assert bare_router.live["prompt_version"] == "1.1.0"


def test_monitor_rolls_a_canary_back_once_and_journals_its_evidence(bare_router):
    bare_router.set_policy(rollback_on_negative_delta=True)
    bare_router.release_unproven("Second.")
    record_traffic(bare_router, {"1.1.0": 1})
    start_canary(bare_router, 50)
    bare_router.write("programs/router.toml", "broken [")
    record_traffic(bare_router, {"1.1.0": 20, "1.2.0": 2})
    [release] = bare_router.run("monitor")["releases"]
    assert (release["design"], release["rolled_back"]) == ("canary", True)
    assert bare_router.run("monitor")["releases"] == []
    [live] = bare_router.run("status")["active"]
    assert (live["prompt_version"], live["rolled_back_by"]) == ("1.1.0", "the monitor")
    [(evidence,)] = bare_router.execute_sql(
        "SELECT content FROM blobs, journal WHERE record = blobs.hash AND actor = 'the monitor'"
    )
    assert '"worse":true' in evidence
    bare_router.run("verify")


def test_canary_periods_are_tested_separately(bare_router):
    proposal = start_canary(bare_router, 5)
    record_traffic(bare_router, {"1.0.0": 1000, "1.1.0": 1000}, "failures", calls=2000)
    bare_router.run("activate", proposal, "--percent", 50)
    record_traffic(bare_router, {"1.0.0": 4, "1.1.0": 4}, "failures", calls=400)
    [release] = bare_router.run("monitor")["releases"]
    assert release["signals"]["failures"]["baseline"][1] + release["signals"]["failures"]["candidate"][1] == 400


@pytest.mark.both_databases
def test_repeated_keys_are_counted_and_worse_canary_cannot_be_promoted(bare_router):
    start_canary(bare_router, 50)
    for failing in (1000, 1, 1, 1):
        record_traffic(bare_router, {"1.0.0": 1000, "1.1.0": failing}, "failures", calls=100)
    assert "failures" in bare_router.expect_refusal("promote", "router", code="canary_refused")


@pytest.mark.both_databases
def test_group_counts_once_in_signal_rates(bare_router):
    record_traffic(bare_router, {"1.0.0": 20})
    bare_router.release_unproven("Second.")
    record_traffic(bare_router, {"1.1.0": 20})
    record_traffic(bare_router, {"1.1.0": 1}, group="one angry customer")
    assert bare_router.run("monitor")["releases"][0]["signals"]["corrections"]["candidate"] == [16, 301]


def test_reverted_edits_and_sampled_reviews_are_not_counted_as_corrections(bare_router):
    record_traffic(bare_router, {"1.0.0": 20}, "feedback")
    bare_router.release_unproven("Second.")
    prompts = runtime.connect(bare_router.root)
    for number in range(100):
        call = prompts.record(prompts.get("router"), {"ticket": str(number)}, {"queue": "a"})
        prompts.correct(call, {"queue": "b"})
        prompts.correct(call, {"queue": "a "})
    sampled_calls = bare_router.run("dataset", "sample", "router", "--size", 400)["calls"]
    bare_router.trace(*({"call_id": call["call_id"], "accepted": "b"} for call in sampled_calls))
    signals = bare_router.run("monitor")["releases"][0]["signals"]
    assert (signals["corrections"]["candidate"], signals["reviews"]["candidate"]) == ([0, 100], [100, 100])


def test_follow_exits_when_a_release_is_worse(bare_router):
    record_traffic(bare_router, {"1.0.0": 20})
    bare_router.release_unproven("Second.")
    with bare_router.spawn("monitor", "--follow", "--every", 0.1) as monitor:
        record_traffic(bare_router, {"1.1.0": 2})
        assert monitor.wait(60) == REFUSED


@pytest.mark.thorough
def test_repeated_monitoring_bounds_false_alarms_and_detects_regressions():
    assert simulate_alarm_rate(0.1, 0.1, calls=20_000, share=0.5, runs=40, looks=25) <= 0.05
    assert simulate_alarm_rate(0.1, 0.25, calls=500, earlier=500, runs=60, looks=5) >= 0.9
