import json
import random
import re
import signal
import threading
from typing import get_args

import pytest

from promptward.experiments.search.plan import ProposerName
from promptward.experiments.search.proposers import PROPOSERS
from promptward.programs.models.identity import PROBE_COUNT
from support.model_server import ErrorReply, TruncatedReply
from support.project import SEED, Project
from support.sim_provider import Prompt
from support.topic_task import generate_rows, import_rows

SIZES = (150, 150, 150)


@pytest.fixture
def router(project):
    return project.start(SIZES)


def run_optimize(project, max_calls=900, *flags, **options):
    return project.run("optimize", "router", "--max-calls", max_calls, *flags, **options)


def get_best_text(result):
    return result["search"]["candidates"][result["search"]["best"]]["texts"]["main"]


def list_scored_prompts(server):
    return {
        request.system.partition("\n\nReply with one JSON")[0]
        for request in server.requests
        if not request.is_reflection
    }


def test_optimized_prompt_is_better_and_can_be_released_and_rolled_back(router):
    result = run_optimize(router, 1200)
    world = router.server.world
    assert result["calls"] == len(router.server.requests) <= 1200
    assert max(case for request in router.server.requests for case in request.cases) < 300, (
        "the search used the holdout"
    )
    reflections = [request for request in router.server.requests if request.is_reflection]
    assert max(case for request in reflections for case in request.cases) < 150, (
        "reflection used an example outside train"
    )
    bodies = [json.dumps(request.body) for request in router.server.requests if not request.is_reflection]
    assert len(set(bodies)) == len(bodies)
    assert router.release(result["proposal_id"]) == "1.1.0"
    assert world.accuracy(Prompt.read(router.live["text"])) > world.accuracy(Prompt.read(SEED)) + 0.15
    router.run("rollback", "router", "--reason", "a test")
    assert router.live["text"] == SEED
    router.run("verify")


def test_flags_override_a_saved_experiment(router):
    router.write("experiments/quick.toml", 'prompt = "router"\nmax_calls = 5000\nseed = 3')
    assert 200 < router.run("optimize", "--experiment", "quick", "--max-calls", 300)["calls"] <= 300
    router.write("experiments/quick.toml", 'prompt = "router"\nmax_cals = 5')
    assert "max_cals" in router.expect_error("optimize", "--experiment", "quick", code="invalid_file")


def test_dry_run_and_invalid_budget_make_no_calls(router):
    assert run_optimize(router, 2000, "--dry-run")["plan"]["rounds"] > 3
    assert "8 calls" in router.expect_error("optimize", "router", "--max-calls", 8, code="invalid_budget")
    assert "--max-seconds" in router.expect_error("optimize", "router", code="invalid_budget")
    assert not router.server.requests


def test_rerun_sends_only_probes_and_reuses_the_proposal(router):
    first = run_optimize(router)
    second = run_optimize(router)
    assert (second["calls"], second["proposal_id"]) == (PROBE_COUNT, first["proposal_id"])
    assert run_optimize(router, 900, "--seed", 1)["calls"] > 0


def test_transient_errors_and_concurrency_do_not_change_the_result(router, tmp_path):
    clean = run_optimize(router, 600)
    rng = random.Random(0)
    other = Project(tmp_path / "other", router.server)
    other.configure(task={"retries": 7, "concurrency": 32}, reflection={"retries": 7})
    other.start(SIZES)
    other.server.answer = lambda request: ErrorReply(500) if rng.random() < 0.1 else other.server.simulate(request)
    with_errors = run_optimize(other, 600)
    assert with_errors["search"] == clean["search"]


# A kill loses the 8 requests in flight, and the replies that are waiting for the cache's next commit.
@pytest.mark.parametrize(("signal_number", "max_lost_calls"), [(signal.SIGINT, 0), (signal.SIGKILL, 24)])
def test_interrupted_run_resumes_without_repeating_calls(router, tmp_path, signal_number, max_lost_calls):
    server = router.server
    halfway = threading.Event()
    uninterrupted = run_optimize(Project(tmp_path / "whole", server).start(SIZES))
    server.requests.clear()

    def respond(request):
        if len(server.requests) >= 300:
            halfway.set()
        return server.simulate(request)

    server.answer = respond
    with router.spawn("optimize", "router", "--max-calls", 900) as process:
        assert halfway.wait(60)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    resumed = run_optimize(router)
    assert get_best_text(resumed) == get_best_text(uninterrupted)
    assert 0 <= len(server.requests) - uninterrupted["calls"] - PROBE_COUNT <= max_lost_calls


@pytest.mark.parametrize(
    ("seed", "reply", "reason"),
    [
        ("Summarise {{ticket}}", "```\nWrite a crisp summary.\n```", "{{ticket}} was lost"),
        ("Be brief.", "```\nAnswer {{question}} briefly.\n```", "{{question}} is not one of the inputs"),
        ("Be brief.", TruncatedReply("<think>The failures suggest that"), "cut off by the token limit"),
        ("Be brief.", "```\nIt stops here", "never closed"),
    ],
)
def test_unusable_reflection_is_discarded_without_scoring(project, seed, reply, reason):
    project.start(SIZES, text=seed).server.script_reflection(reply)
    result = run_optimize(project)
    assert (result["proposal_id"], result["stop_reason"]) == (None, "unusable_reflections")
    assert reason in "".join(result["search"]["discarded"])
    assert all(system.startswith(seed[:8]) for system in list_scored_prompts(project.server))


@pytest.mark.parametrize(
    ("rules", "reason"), [({"keep": ["to a queue."]}, "must be kept"), ({"max_characters": 40}, "limit of 40")]
)
def test_candidate_that_violates_the_policy_is_not_scored(router, rules, reason):
    router.set_policy(**rules)
    assert reason in "".join(run_optimize(router)["search"]["discarded"])
    assert list_scored_prompts(router.server) == {SEED}


@pytest.mark.parametrize(("temperature", "sends_repeats"), [(0, False), (1, True)])
def test_greedy_reflection_model_is_asked_each_question_once(project, temperature, sends_repeats):
    project.configure(reflection={"temperature": temperature})
    project.release(project.new())
    import_rows(project, generate_rows(16), (6, 10, 0))
    project.server.answer = lambda request: "```\nTry harder.\n```" if request.is_reflection else "unknown"
    assert run_optimize(project, 200)["stop_reason"] == "unusable_reflections"
    questions = [request.last for request in project.server.requests if request.is_reflection]
    assert (len(set(questions)) < len(questions)) == sends_repeats


def test_only_the_outer_fence_is_removed(router):
    inner = "Reply like this:\n```json\n{}\n```\nand no other way."
    router.server.script_reflection(f"<think>Hmm.</think>Here it is:\n```text\n{inner}\n```\nGood luck.")
    run_optimize(router, 200)
    assert list_scored_prompts(router.server) == {SEED, inner}


def test_reflection_model_outage_stops_the_run(router):
    router.server.script_reflection(ErrorReply(500))
    assert "openai/reflector" in router.expect_error(
        "optimize", "router", "--max-calls", 5000, code="model_request_failed"
    )
    assert len(router.server.requests) < 250


def test_search_reflects_on_a_nearly_perfect_seed_and_stops_on_a_perfect_one(router):
    world = router.server.world

    def create_responder(is_wrong):
        def respond(request):
            case = request.cases[0]
            return (
                router.server.simulate(request)
                if request.is_reflection
                else world.queue(world.topic(case), is_wrong(case))
            )

        return respond

    router.server.answer = create_responder(lambda case: case % 20 == 0)
    result = run_optimize(router, 600)
    assert any(request.is_reflection for request in router.server.requests)
    assert "No candidate beat the active prompt" in result["explanation"]
    (router.root / ".promptward/calls.db").unlink()
    router.server.answer = create_responder(lambda _: False)
    assert run_optimize(router, 600)["stop_reason"] == "no_failures"


def test_shorter_candidate_wins_a_tie(router):
    world = router.server.world
    reflections = iter(["Fixed, at length.", "Fixed."] * 500)

    def respond(request):
        if request.is_reflection:
            return next(reflections)
        return world.queue(world.topic(request.cases[0]), wrong="Fixed" not in request.system)

    router.server.answer = respond
    assert get_best_text(run_optimize(router)) == "Fixed."


def test_rules_proposer_defines_each_label_against_another_without_quoting(project):
    project.release(project.new())
    queues = {"aaaatopic": "queue-0", "bbbbtopic": "queue-1"}
    import_rows(project, [row for row in generate_rows(1000) if row["queue"] in queues.values()], (50, 50, 0))

    def respond(request):
        word = re.findall(r"\w{4}topic", request.last)[-1]
        if request.is_reflection:
            return f"About {word[0]}, not {re.findall(r'\w{4}topic', request.last)[0][0]}"
        return queues[word] if f"- {queues[word]}: About {word[0]}" in request.system else "unknown"

    project.server.answer = respond
    lines = get_best_text(run_optimize(project, 200, "--proposer", "rules")).split("\n")
    assert lines[0] == SEED and len(lines) == 3
    assert lines[1].startswith("- queue-0: About a, not b (aaaatopic")
    assert lines[2].startswith("- queue-1: About b, not a (bbbbtopic")


def test_rules_proposer_appends_a_rule_for_free_text_labels(project):
    project.release(project.new())
    project.run(
        "dataset",
        "import",
        "router",
        project.write("rows.csv", "\n".join(["ticket,queue", *(f"w{index},W{index}" for index in range(80))])),
    )
    project.server.answer = lambda request: (
        ("Use capitals." if "Feedback" in request.last else "Copy it.")
        if request.is_reflection
        else request.last.upper()
        if "capitals" in request.system
        else request.last
    )
    assert get_best_text(run_optimize(project, 200, "--proposer", "rules")) == f"{SEED}\nRule: Use capitals."


def test_every_registered_proposer_is_selectable(router):
    assert set(get_args(ProposerName)) == PROPOSERS.keys()
    for name in PROPOSERS:
        assert run_optimize(router, 900, "--proposer", name, "--dry-run")["plan"]["proposer"] == name
