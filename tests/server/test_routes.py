import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from promptward.datasets.examples.example import PromptOptimizationExample
from support.memory_project import REFUND_TICKET

LESSONS_PATH = "/learning/direct-instructions"
CASEBOOK_PATH = "/learning/work-product-continuity"
TRAINING_QUEUE_PATH = "/learning/training-queue"


def build_call(number, **fields):
    recorded = {"prompt_id": "router", "version": "1.0.0", "inputs": {"ticket": f"Ticket {number}"}}
    return {"call_id": f"call-{number}", **recorded, "output": {"queue": "a"}, **fields}


def test_a_change_goes_through_the_same_gate_as_at_the_command_line(router, start_server):
    server_process = start_server(router)
    engineer = server_process.create_client("engineer", "eve")
    reviewer = server_process.create_client("reviewer", "bob")
    change = {"text": router.build_prompt_with_rules(20), "reason": "Rules."}
    proposal = engineer.post("/prompts/router/propose-change", change, 201)["proposal_id"]
    path = f"/proposals/{proposal}"
    activation = ("/prompts/router/activate-candidate", {"proposal_id": proposal})
    stale_digest = engineer.get(path)["digest"]
    refusal = reviewer.post(f"{path}/approvals", {"digest": stale_digest}, 409)
    assert (refusal["code"], refusal["next"]) == ("gate_refused", f"promptward evaluate {proposal}")
    assert refusal["missing"] == ["holdout comparison: not run yet"]

    job = engineer.wait_for_job(engineer.post(f"{path}/evaluate", status=202))
    assert (job["state"], job["result"]["verdict"]) == ("done", "candidate_better")
    assert "approv" in engineer.expect_error("POST", activation[0], 409, "gate_refused", json=activation[1])
    reviewer.expect_error("POST", f"{path}/approvals", 409, "digest_mismatch", json={"digest": stale_digest})
    assert reviewer.post(f"{path}/approvals", {"digest": router.run("review", proposal)["digest"]}, 201)["can_activate"]
    assert [approval["approver"] for approval in engineer.iterate_items(f"{path}/approvals")] == ["bob"]
    engineer.expect_error("POST", "/prompts/other/activate-candidate", 404, "proposal_not_found", json=activation[1])
    engineer.post(*activation)
    assert engineer.get("/releases/router")["version"] == router.live["prompt_version"] == "1.1.0"

    assert reviewer.post("/prompts/router/rollback", {"reason": "Complaints"})["rolled_back_by"] == "bob"
    assert engineer.get("/releases") == json.loads((router.root / "governance/releases.json").read_text())
    router.run("verify")


def test_signed_mode_requires_a_signature_in_addition_to_a_token(bare_router, start_server, keys):
    bare_router.release(bare_router.run("reviewer", "add", "bob", keys / "bob.pub")["proposal_id"])
    proposal = bare_router.propose("Second.")
    bare_router.run("evaluate", proposal, status=3)
    bob = start_server(bare_router).create_client("reviewer", "bob")
    path = f"/proposals/{proposal}"
    review = bob.get(path)
    unsigned = {"digest": review["digest"], "accept_unproven": "a typo"}
    bob.expect_error("POST", f"{path}/approvals", 409, "signature_required", json=unsigned)

    bare_router.write("review.json", json.dumps(review["review"]))
    bare_router.run(
        "sign", "review.json", "--key", keys / "bob", "--digest", review["digest"], "--accept-unproven", "x"
    )
    bob.post(f"{path}/approvals", json.loads((bare_router.root / "review.json.sig").read_text()), 201)
    bob.post(f"{path}/activate")
    bob.expect_error("POST", "/prompts/router/rollback", 409, "signature_required", json={"reason": "No"})


def test_a_request_cannot_name_an_unconfigured_model_or_a_file(bare_router, start_server):
    client = start_server(bare_router).create_client()
    path = "/prompts/router/propose-change"
    client.expect_error("POST", path, 400, "model_not_configured", json={"model": "local/x/y", "reason": "a"})
    client.expect_error("POST", path, 422, "invalid_request", json={"program": "programs/router.toml", "reason": "a"})
    client.expect_error(
        "POST", "/learning/loop-effectiveness/run", 422, "invalid_request", json={"name": "../promptward"}
    )
    client.expect_error("GET", "/no-such-route", 404, "not_found")
    client.expect_error("GET", "/releases/other", 404, "release_not_found")


@pytest.mark.both_databases
def test_a_retry_with_the_same_idempotency_key_is_not_executed_again(bare_router, start_server):
    for text in ("Second.", "Third."):
        bare_router.release_unproven(text)
    server_process = start_server(bare_router)
    client = server_process.create_client()
    key = {"Idempotency-Key": "one"}
    path = "/prompts/router/rollback"
    client.post(path, {"reason": " "}, 400, headers=key)  # a failed request does not claim the key
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: client.send("POST", path, key, json={"reason": "Bad"}), range(6)))
    assert {response.status_code for response in responses} <= {200, 409}
    server_process.kill()
    server_process.start()
    replayed = client.send("POST", path, key, json={"reason": "Bad"})
    assert (replayed.headers["Idempotent-Replayed"], replayed.json()["prompt_version"]) == ("true", "1.1.0")
    assert bare_router.live["prompt_version"] == "1.1.0"
    client.expect_error("POST", path, 400, "idempotency_key_mismatch", json={"reason": "Other"}, headers=key)

    bare_router.trace({"ticket": "Hi", "accepted": "b", "customer": "acme"})
    bare_router.run("forget", "acme")
    client.expect_error("POST", path, 409, "response_unavailable", json={"reason": "Bad"}, headers=key)
    assert (
        server_process.create_client("reviewer", "cyd").post(path, {"reason": "Bad"}, headers=key)["prompt_version"]
        == "1.0.0"
    )


@pytest.mark.both_databases
def test_evidence_is_stored_once_and_paged_without_gaps(bare_router, start_server):
    server_process = start_server(bare_router)
    application = server_process.create_client("application")
    engineer = server_process.create_client("engineer")
    calls = [build_call(number, at="2026-05-01T00:00:00Z") for number in range(25)]
    corrections = [{"call_id": call["call_id"], "accepted": {"queue": "b"}, "at": call["at"]} for call in calls]
    assert application.post("/corrections", [{"call_id": "call-0", "good": False}])["waiting"] == 1
    for _ in range(2):
        assert (
            application.post("/calls", calls)
            == application.post("/corrections", corrections)
            == {"waiting": 0, "dropped": {}}
        )
    call_ids = [call["call_id"] for call in engineer.iterate_items("/calls", prompt_id="router", limit=7)]
    assert sorted(call_ids) == sorted(call["call_id"] for call in calls)
    traces = [trace["trace_id"] for trace in engineer.iterate_items("/corrections", prompt_id="router", limit=7)]
    assert len(traces) == len(set(traces)) == 26
    entries = [entry["seq"] for entry in engineer.iterate_items("/journal", limit=2)]
    assert entries == [entry["seq"] for entry in bare_router.run("log")["entries"]]
    engineer.expect_error("GET", "/prompts?cursor=unknown", 400, "invalid_argument")


@pytest.mark.both_databases
def test_an_invalid_record_is_counted_and_blocks_no_other(bare_router, start_server):
    server_process = start_server(bare_router)
    line = {"kind": "call", "at": 1_800_000_000 - 10**8}
    edge_case_call = build_call(1, customer="nul\0" + "é" * 5000, group="".join(map(str, range(3000))), **line)
    invalid_records = [
        build_call(2, **line, person="ada"),
        {"kind": "trace", "call_id": "call-1", "at": line["at"], "accepted": {"queue": "b"}, "sampled": True},
        build_call(3, **line | {"prompt_id": "typo"}),
        build_call(4, **line | {"at": 1e12}),
        build_call(5, **line | {"inputs": {"ticket": "\ud800"}}),
        build_call(6, **line | {"inputs": {"ticket": float("nan")}}),
        [],
    ]
    body = "\n".join([*map(json.dumps, [edge_case_call, *invalid_records]), '{"kind": "ca'])
    receipt = server_process.create_client("application").send("POST", "/evidence", data=body).json()
    assert sum(receipt["dropped"].values()) == len(invalid_records) + 1
    assert [call["call_id"] for call in server_process.create_client().iterate_items("/calls", prompt_id="router")] == [
        "call-1"
    ]
    assert bare_router.run("forget", edge_case_call["customer"])["erased"]["calls"] == 1


def test_the_holdouts_inputs_are_not_listed(router, start_server):
    client = start_server(router).create_client()
    [(held_out,)] = router.execute_sql("SELECT content FROM examples WHERE split = 'holdout' LIMIT 1")
    client.post(
        "/calls", [build_call(1), build_call(2, inputs=PromptOptimizationExample.model_validate_json(held_out).inputs)]
    )
    assert [call["call_id"] for call in client.iterate_items("/calls", prompt_id="router")] == ["call-1"]


def test_lessons_and_the_casebook_are_private_to_their_owner(memory_project, start_server):
    server_process = start_server(memory_project.project)
    ada = server_process.create_client("engineer", "ada")
    bob = server_process.create_client("reviewer", "bob")
    lesson = ada.post(LESSONS_PATH, {"prompt_id": "router", "rule": "Refunds go to billing."}, 201)["lesson_id"]
    assert "Refunds go to billing" in memory_project.get_sent_messages(REFUND_TICKET)
    assert list(bob.iterate_items(LESSONS_PATH)) == []
    bob.post(f"{LESSONS_PATH}/{lesson}/reject", {"reason": "No"}, 404)
    assert (
        ada.post(f"{LESSONS_PATH}/{lesson}/rescope", {"project": "acme"})["lesson"]["applies_to"]["project"] == "acme"
    )
    assert ada.post(f"{LESSONS_PATH}/{lesson}/reject", {"reason": "No"})["lifecycle_state"] == "retracted"

    bob.post("/calls", [build_call(1)])
    bob.post("/corrections", [{"call_id": "call-1", "accepted": {"queue": "b"}, "person": "ada", "reason": "It is b."}])
    candidate = list(ada.iterate_items(LESSONS_PATH))[-1]
    assert candidate["state"] == "candidate"
    assert ada.post(f"{LESSONS_PATH}/{candidate['lesson_id']}/approve")["lesson"]["lifecycle_state"] == "active"

    with memory_project.open_workbench() as workbench:
        entry = workbench.casebook.add("acme", guidance="Be brief.").memory_id
    bob.post(f"{CASEBOOK_PATH}/{entry}/confirm", status=404)
    ada.post(f"{CASEBOOK_PATH}/{entry}/reject")
    assert [item["state"] for item in ada.iterate_items(CASEBOOK_PATH)] == ["rejected"]
    ada.post(f"{CASEBOOK_PATH}/{entry}/confirm")
    assert [item["state"] for item in ada.iterate_items(CASEBOOK_PATH)] == ["active"]


def test_training_questions_can_be_answered_and_dismissed(memory_project, start_server):
    for name in ("queue", "tone"):
        for value in ("a", "b"):
            memory_project.teach(f"The {name} is {value}.", "--sets", f"{name}={value}")
    ada = start_server(memory_project.project).create_client("engineer", "ada")
    first, second = ada.get(TRAINING_QUEUE_PATH)["questions"]
    ada.post(f"{TRAINING_QUEUE_PATH}/{first['query_id']}/answer", {"option": "nonsense"}, 400)
    ada.post(f"{TRAINING_QUEUE_PATH}/{first['query_id']}/answer", {"option": next(iter(first["options"]))})
    ada.post(f"{TRAINING_QUEUE_PATH}/{second['query_id']}/dismiss")
    assert ada.get(TRAINING_QUEUE_PATH)["questions"] == []
    assert sorted(memory_project.get_lesson_states().values()) == ["active"] * 3 + ["superseded"]


def test_the_improver_from_a_scan_to_a_proposal(improver_project, start_server):
    improver_project.record_traffic(100, 30, to="billing", reason="Refunds go to billing.")
    client = start_server(improver_project.project).create_client("engineer")
    events = client.events()
    assert client.wait_for_job(client.post("/tie/run", status=202))["state"] == "done"
    [issue] = client.iterate_items("/tie/issues")
    [first] = client.iterate_items("/tie/recommendations")
    client.post(f"/tie/recommendations/{issue['issue_id']}/reject", {"reason": "No"}, 404)
    rejected = client.post(f"/tie/recommendations/{first['recommendation_id']}/reject", {"reason": "No"})
    assert rejected["state"] == "rejected"
    job = client.wait_for_job(client.post(f"/tie/issues/{issue['issue_id']}/diagnose"))
    second = job["result"]["recommendation_id"]
    proposal = client.post(f"/tie/recommendations/{second}/approve")["proposal_id"]
    assert client.get(f"/proposals/{proposal}")["review"]["by_machine"]
    subject_by_event_type = {}
    while "tie.recommendation.applied" not in subject_by_event_type:
        event = next(events)
        subject_by_event_type[event["type"]] = event["about"]
    assert subject_by_event_type["tie.issue.detected"] == issue["issue_id"]
    assert subject_by_event_type["tie.recommendation.created"] == second
