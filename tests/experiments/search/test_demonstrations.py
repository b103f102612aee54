import json
import re
import shlex
import zlib

import dspy
import pytest

from promptward import runtime
from support.project import REFUSED, SEED
from support.topic_task import answer_from_demos, build_reply, generate_rows, get_queue, import_rows, list_demo_inputs

SIZES = (200, 100, 60)
ROWS = generate_rows(sum(SIZES))
TRAIN_TICKETS = {row["ticket"] for row in ROWS[: SIZES[0]]}


@pytest.fixture
def router(project):
    project.release(project.new())
    project.server.answer = answer_from_demos
    import_rows(project, ROWS, SIZES)
    return project


def run_optimize(project, *flags, max_calls=300):
    return project.run("optimize", "router", "--max-calls", max_calls, *flags)


def get_best(result):
    return result["search"]["candidates"][result["search"]["best"]]


def read_live_release(project):
    document = json.loads((project.root / "governance/releases.json").read_text())
    return document["environments"]["production"]["router"]["release"]


def list_pool_tickets(project):
    return {row["inputs"]["ticket"] for row in read_live_release(project)["demos"]["main"]["rows"]}


@pytest.mark.both_databases
def test_retrieved_demos_are_reviewed_released_sent_as_evaluated_and_rolled_back(router):
    result = run_optimize(router)
    assert (get_best(result)["method"], get_best(result)["quotes_rows"]) == ("4 retrieved demonstrations", True)
    assert not result["search"]["candidates"][result["search"]["best_unquoted"]]["quotes_rows"]
    review = router.run("review", "p-2")
    assert {demo["inputs"]["ticket"] for demo in review["added_demos"]} == TRAIN_TICKETS
    assert "demos.main.rows = 200 rows" in review["diff"]
    assert "Demonstrations that it adds" in router.run_text("review", "p-2")[0]
    committed_files = [path for name in ("prompts", "governance") for path in (router.root / name).rglob("*.*")]
    assert not any("topic" in path.read_text() for path in committed_files)

    router.server.requests.clear()
    router.release("p-2")
    prompt = runtime.connect(router.root).get("router")
    evaluated = [request for request in router.server.requests if list_demo_inputs(request)]
    assert len(evaluated) >= SIZES[2]
    assert all(prompt.messages(ticket=request.last) == request.body["messages"] for request in evaluated)
    with dspy.context(lm=prompt.lm(base_url=router.server.url)):
        assert prompt.program()(ticket=ROWS[-1]["ticket"]).queue == ROWS[-1]["queue"]
    assert read_live_release(router)["adapter"] == "plain/3"  # which earlier runtimes refuse
    router.expect_error("prompt", "export", "router", "out.json", code="unsupported_operation")
    assert "200 of these examples" in "".join(router.run_text("score", "router", "--split", "train"))
    router.run("verify")

    router.run("rollback", "router", "--reason", "a test")
    assert len(runtime.connect(router.root).get("router").messages(ticket="a")) == 2


def test_changed_pool_row_is_not_served(router):
    router.release(run_optimize(router)["proposal_id"])
    path = router.root / "governance/releases.json"
    path.write_text(path.read_text().replace('"queue-3"', '"queue-4"', 1))
    with pytest.raises(Exception, match="does not match its hash"):
        runtime.connect(router.root)


def test_example_is_never_shown_itself_its_group_or_its_near_duplicate(project):
    project.release(project.new())
    project.server.answer = answer_from_demos
    originals = [row | {"group": f"g{index // 2}"} for index, row in enumerate(ROWS[:120])]
    copies = [{"ticket": f"Hello, {row['ticket']}", "queue": row["queue"]} for row in originals]
    import_rows(project, [*originals, *copies], (220, 20, 0))
    run_optimize(project, max_calls=400)
    groups = {row["ticket"]: row["group"] for row in originals}
    requests = [request for request in project.server.requests if list_demo_inputs(request)]
    assert len(requests) > 100
    for request in requests:
        own_group, *demo_groups = (
            groups[text.removeprefix("Hello, ")] for text in (request.last, *list_demo_inputs(request))
        )
        assert own_group not in demo_groups


def test_pool_has_only_rows_that_may_be_quoted(router):
    private_rows = generate_rows(40, seed=1)
    import_rows(router, private_rows, (40, 0, 0), "--privacy", "internal")
    import_rows(router, [{"ticket": "aaaatopic, write to ada@example.com", "queue": "queue-0"}], (1, 0, 0))
    router.release(run_optimize(router)["proposal_id"])
    assert list_pool_tickets(router) == TRAIN_TICKETS
    assert {text for request in router.server.requests for text in list_demo_inputs(request)} <= TRAIN_TICKETS


def test_no_demos_option_sends_and_quotes_no_example(router):
    router.server.answer = lambda request: (
        f"```\nFor example: {ROWS[0]['ticket']}\n```" if request.is_reflection else answer_from_demos(request)
    )
    result = run_optimize(router, "--no-demos")
    assert result["proposal_id"] is None and "quotes an example" in "".join(result["search"]["discarded"])
    task_requests = [request for request in router.server.requests if not request.is_reflection]
    assert not any(list_demo_inputs(request) or "topic" in request.system for request in task_requests)


def test_max_prompt_tokens_caps_the_result(router):
    best = get_best(run_optimize(router, "--max-prompt-tokens", 80))
    assert 0 < best["demos"] < 4 and best["tokens_per_example"] <= 82
    result = run_optimize(router, "--max-prompt-tokens", 2)
    assert (result["proposal_id"], result["diagnosis"]["limiting_factor"]) == (None, "token_limit")


def test_demos_that_do_not_help_are_pruned(router):
    router.release(run_optimize(router)["proposal_id"])
    (router.root / ".promptward/calls.db").unlink()
    router.server.answer = lambda request: (
        "```\nRead it well.\n```" if request.is_reflection else build_reply(request, get_queue(request.last))
    )
    result = run_optimize(router, max_calls=900)
    assert get_best(result)["demos"] == 0
    assert result["diagnosis"]["limiting_factor"] == "no_headroom"


def test_search_without_a_result_suggests_refreshing_a_stale_pool(router):
    router.release(run_optimize(router)["proposal_id"])
    (router.root / ".promptward/calls.db").unlink()
    router.server.answer = lambda request: "```\nRead it well.\n```" if request.is_reflection else "queue-0"
    assert run_optimize(router, "--seed", 1)["next"] is None
    import_rows(router, generate_rows(50, seed=2), (50, 0, 0))
    result = run_optimize(router, "--seed", 1)
    assert result["diagnosis"]["limiting_factor"] == "stale_pool"
    refresh = router.run(*shlex.split(result["next"])[1:])["proposal_id"]
    assert len(router.run("review", refresh)["added_demos"]) == 50


def test_edit_keeps_the_pool_until_it_is_refreshed_or_removed(router):
    router.release(run_optimize(router)["proposal_id"])
    edit = router.propose(f"{SEED} Be careful.")
    assert router.run("review", edit)["added_demos"] == []
    assert "demos" not in router.run("review", edit)["diff"]
    new_rows = generate_rows(3, seed=2)
    import_rows(router, new_rows, (3, 0, 0))
    refresh = router.run("propose", "router", "--demos", "refresh", "--reason", "New rows")["proposal_id"]
    added_tickets = {demo["inputs"]["ticket"] for demo in router.run("review", refresh)["added_demos"]}
    assert added_tickets == {row["ticket"] for row in new_rows}
    removal = router.run("propose", "router", "--demos", "remove", "--reason", "Cheaper")["proposal_id"]
    assert router.run("evaluate", removal, status=REFUSED)["verdict"] == "candidate_worse"
    program = router.write("other.toml", '[inputs]\nmessage = "str"\n[outputs]\nqueue = "str"')
    output, warnings = router.run_text("propose", "router", "--program", program, "--reason", "Renamed", "--json")
    assert "drops the optimizer's demonstrations" in warnings + output


@pytest.mark.both_databases
def test_forget_reaches_the_pool(router):
    router.release(run_optimize(router)["proposal_id"])
    open_edit = router.propose(f"{SEED} Be careful.")
    ticket = ROWS[0]["ticket"]
    prompts = runtime.connect(router.root)
    prompts.record(prompts.get("router"), {"ticket": ticket}, {"queue": "queue-0"}, customer="ada-ltd")
    result = router.run("forget", "ada-ltd")
    assert result["releases_erased"] == 1
    assert "forgotten customer" in "".join(router.run("review", open_edit)["missing"])
    [live_copy] = [copy for copy in result["remaining_copies"] if "has a demonstration" in copy["description"]]
    refresh = router.run(*live_copy["commands"][0].partition("#")[0].split()[1:])["proposal_id"]
    router.run("evaluate", refresh, status=None)
    router.run(*router.build_approve_arguments(refresh, "--accept-unproven", "Erasure", "--activate"))
    assert router.run("forget", "ada-ltd")["releases_erased"] == 1
    assert list_pool_tickets(router) == TRAIN_TICKETS - {ticket}
    assert ticket not in (router.root / "governance/releases.json").read_text()
    assert not router.find_files_containing(ticket)
    assert router.run("rollback", "router", "--reason", "a test")["prompt_version"] == "1.0.0"
    router.run("verify")


def test_cheaper_model_is_proposed_with_its_prompt_and_need_only_match(project):
    project.release(project.new())
    import_rows(project, generate_rows(420), (200, 100, 120))
    project.server.answer = lambda request: (
        get_queue(request.last) if request.body["model"] == "task" else answer_from_demos(request)
    )
    project.expect_error("optimize", "router", "--max-calls", 300, "--model", "task", code="invalid_argument")
    result = run_optimize(project, "--model", "openai/small")
    assert project.run("evaluate", result["proposal_id"])["verdict"] == "no_material_difference"
    project.release(result["proposal_id"])
    release = read_live_release(project)
    assert (release["model"]["name"], release["demos"]["main"]["retrieval"]["count"]) == ("openai/small", 4)


def test_reasoning_is_requested_and_removed_from_the_outputs(router):
    def respond(request):
        if request.is_reflection or '"reasoning"' not in request.system:
            return "unknown"
        return json.dumps({"reasoning": "It has a topic.", "queue": get_queue(request.last)})

    router.server.answer = respond
    result = run_optimize(router, max_calls=400)
    assert get_best(result)["method"] == "reasoning first"
    router.release(result["proposal_id"])
    prompt = runtime.connect(router.root).get("router")
    assert prompt.messages(ticket=router.server.requests[-1].last) in [
        request.body["messages"] for request in router.server.requests
    ]
    assert prompt.parse('{"reasoning": "Because.", "queue": "queue-1"}') == {"queue": "queue-1"}


def test_extraction_retrieves_by_which_outputs_are_empty(project):
    project.release(project.new(program='inputs.ticket = "str"\noutputs.order.schema.type = ["integer", "null"]'))
    orders = {row["ticket"]: index if index % 2 else None for index, row in enumerate(ROWS[:110])}
    import_rows(project, [{"ticket": ticket, "order": order} for ticket, order in orders.items()], (40, 40, 30))
    labels = {ticket: json.dumps(order) for ticket, order in orders.items()}
    project.server.answer = lambda request: labels[request.last] if len(list_demo_inputs(request)) == 4 else "unknown"
    project.release(run_optimize(project, max_calls=100)["proposal_id"])
    assert read_live_release(project)["demos"]["main"]["retrieval"]["label_weight"] == 2


_MODULE = """
import dspy

class Router(dspy.Module):
    def __init__(self):
        self.extract = dspy.Predict("ticket -> topic")
        self.route = dspy.Predict("topic -> queue")

    def forward(self, ticket):
        return self.route(topic=self.extract(ticket=ticket).topic)
"""
_PARALLEL_MODULE = """
import dspy

class Router(dspy.Module):
    def __init__(self):
        self.extract = dspy.Predict("ticket -> topic")
        self.route = dspy.Predict("ticket -> queue")

    def forward(self, ticket):
        return dspy.Prediction(topic=self.extract(ticket=ticket).topic, queue=self.route(ticket=ticket).queue)
"""
MODULE_ROWS = [row for row in generate_rows(1200) if row["queue"] in ("queue-0", "queue-1", "queue-2", "queue-3")]


def answer_module_step(request):
    if request.is_reflection:
        return "```\nTry harder.\n```"
    topic = re.search(r"\w{4}topic", request.last)[0]
    if "`queue`" not in request.system:
        return f"<topic>{topic} {zlib.crc32(request.last.encode()) % 1000}</topic>"
    is_solved = any(topic in text for text in list_demo_inputs(request)) or sum(request.last.encode()) % 2
    return f"<queue>{get_queue(topic) if is_solved else 'unknown'}</queue>"


def release_optimized_module(project, source):
    project.write("router.py", source)
    fields = ("--input", "ticket", "--output", "queue")
    project.release(project.run("prompt", "new", "router", "--module", "router.py:Router", *fields)["proposal_id"])
    import_rows(project, MODULE_ROWS, (100, 80, 60))
    project.server.answer = answer_module_step
    project.release(run_optimize(project, max_calls=800)["proposal_id"])


def test_each_predictor_of_a_module_retrieves_from_its_own_successful_steps(project):
    release_optimized_module(project, _MODULE)
    release = read_live_release(project)
    assert release["adapter"] == "dspy/2"
    assert {name: list(demo_set["rows"][0]["outputs"]) for name, demo_set in release["demos"].items()} == {
        "extract": ["topic"],
        "route": ["queue"],
    }
    evaluated_bodies = [request.body["messages"] for request in project.server.requests]
    prompt = runtime.connect(project.root).get("router")
    with dspy.context(lm=prompt.lm(base_url=project.server.url)):
        assert prompt.program()(ticket=MODULE_ROWS[-1]["ticket"]).queue == MODULE_ROWS[-1]["queue"]
    assert project.server.requests[-1].body["messages"] in evaluated_bodies
    assert release["demos"]["route"]["retrieval"]


def test_only_a_pool_of_labelled_rows_is_stale_in_a_module(project):
    release_optimized_module(project, _PARALLEL_MODULE)
    pool_sizes = {name: len(demo_set["rows"]) for name, demo_set in read_live_release(project)["demos"].items()}
    assert pool_sizes["extract"] < 80 < pool_sizes["route"] == 100
    (project.root / ".promptward/calls.db").unlink()
    project.server.answer = lambda request: answer_module_step(request).replace("queue-1", "unknown")
    assert run_optimize(project, "--seed", 1)["next"] is None
    import_rows(project, generate_rows(50, seed=2), (50, 0, 0))
    assert "from 100 examples, and lacks 50" in run_optimize(project, "--seed", 1)["diagnosis"]["message"]
