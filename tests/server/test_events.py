import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice

import pytest
from standardwebhooks import Webhook

from support.server_process import wait_until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def receiver(monkeypatch):
    """A webhook endpoint that verifies signatures. It responds with `response_statuses`, and then with 204."""
    monkeypatch.setenv("HOOK_SECRET", SECRET)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = Webhook(SECRET).verify(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
            status = next(http.response_statuses, 204)
            http.message_ids.append(self.headers["webhook-id"])
            http.accepted_events += [event] * (status == 204)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.response_statuses = iter(())
        http.message_ids = []
        http.accepted_events = []
        http.settings = {"url": f"http://127.0.0.1:{http.server_port}/hook", "secret_env": "HOOK_SECRET"}
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


def test_the_stream_has_events_of_all_processes_and_resumes_without_a_gap(memory_project, start_server):
    server_process = start_server(memory_project.project)
    client = server_process.create_client("engineer")
    events = client.events()
    memory_project.project.release_unproven("Second.")
    for value in ("a", "b"):
        memory_project.teach(f"The hidden queue is {value}.", "--sets", f"queue={value}")
    memory_project.questions()
    with memory_project.open_workbench() as workbench:
        workbench.casebook.add("acme", guidance="Be hidden.")
    received = list(islice(events, 11))
    assert [event["type"] for event in received] == [
        "prompt.candidate.created",
        *["prompt.candidate.evaluated"] * 2,
        "prompt.candidate.approved",
        "prompt.version.activated",
        *["learning.direct_instruction.created", "learning.direct_instruction.activated"] * 2,
        "learning.active_query.created",
        "learning.work_product_continuity.created",
    ]
    assert (received[4]["prompt_version"], received[5]["about"]) == ("1.1.0", "l-1")
    assert "hidden" not in json.dumps(received)

    server_process.stop()
    assert list(events) == []
    server_process.start()
    for index, last_event in enumerate(received[:-1], start=1):
        assert list(islice(client.events(headers={"Last-Event-ID": last_event["id"]}), 11 - index)) == received[index:]
    assert next(client.events(params={"after": "0"}))["type"] == "workspace.created"
    for invalid_id in ("x", "999"):
        client.expect_error("GET", "/events", 400, "invalid_argument", headers={"Last-Event-ID": invalid_id})


@pytest.mark.both_databases(postgresql_marks=pytest.mark.thorough)
def test_a_webhook_gets_each_event_signed_and_in_order_through_failures_and_a_restart(
    bare_router, start_server, receiver
):
    bare_router.configure(webhooks=[receiver.settings | {"events": ["prompt.version.*"]}])
    receiver.response_statuses = iter([500, 307])
    server_process = start_server(bare_router)
    bare_router.release_unproven("Second.")
    wait_until(lambda: receiver.accepted_events)
    assert receiver.message_ids == [receiver.message_ids[0]] * 3
    wait_until(
        lambda: bare_router.execute_sql("SELECT event_id FROM webhooks") == [(receiver.accepted_events[0]["id"],)]
    )

    server_process.kill()
    bare_router.run("rollback", "router", "--reason", "Complaints")
    bare_router.run("withdraw", "router", "--reason", "More")
    server_process.start()
    wait_until(lambda: len(receiver.accepted_events) == 3)
    assert [event["type"].rpartition(".")[2] for event in receiver.accepted_events] == [
        "activated",
        "rolled_back",
        "withdrawn",
    ]


def test_an_invalid_webhook_secret_prevents_startup(bare_router, receiver, monkeypatch):
    bare_router.configure(webhooks=[receiver.settings])
    monkeypatch.setenv("HOOK_SECRET", "short")
    assert "HOOK_SECRET" in bare_router.expect_error("serve", "--port", "0", code="invalid_settings")
