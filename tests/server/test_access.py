import re
from datetime import UTC, datetime, timedelta
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from promptward import runtime
from support.server_process import ApiClient, wait_until

APPLICATION_ROUTES = {
    "get /releases",
    "get /releases/{prompt_id}",
    "post /releases/{prompt_id}/request",
    "post /releases/{prompt_id}/parse",
    "get /metrics",
    "post /calls",
    "post /corrections",
    "post /evidence",
}
REVIEWER_ROUTES = {
    "post /prompts/{prompt_id}/rollback",
    "post /prompts/{prompt_id}/withdraw",
    "post /proposals/{proposal_id}/approvals",
    "post /proposals/{proposal_id}/reject",
}


@pytest.fixture
def server_process(bare_router, start_server):
    return start_server(bare_router)


def get_status_by_route(client):
    """Request every route in the OpenAPI document."""
    paths = requests.get(f"{client.base}/openapi.json").json()["paths"]
    return {
        f"{method} {path.removeprefix('/api')}": client.send(
            method, re.sub(r"{\w+}", "x", path.removeprefix("/api")), json={} if method == "post" else None, stream=True
        ).status_code
        for path, methods in paths.items()
        for method in methods
        if path != "/api/health"
    }


def test_each_route_requires_a_token_with_its_role(bare_router, start_server):
    bare_router.configure(server={"jobs": 0})
    server_process = start_server(bare_router)
    assert set(get_status_by_route(ApiClient(f"{server_process.url}/api", "")).values()) == {401}
    assert set(get_status_by_route(ApiClient(f"{server_process.url}/api", "pw_" + "x" * 43)).values()) == {401}
    application, engineer, reviewer = (
        get_status_by_route(server_process.create_client(role)) for role in ("application", "engineer", "reviewer")
    )
    assert {route for route, status in application.items() if status != 403} == APPLICATION_ROUTES
    assert {route for route, status in engineer.items() if status == 403} == REVIEWER_ROUTES
    assert not {401, 403, 500} & set(reviewer.values())
    assert requests.get(f"{server_process.url}/api/health").json() == {"ok": True}


def test_the_first_token_is_printed_once_and_only_its_hash_is_stored(server_process):
    [token] = parse_qs(urlsplit(server_process.link).query)["token"]
    assert ApiClient(f"{server_process.url}/api", token).get("/prompts")["items"]
    server_process.stop()
    assert server_process.start()["link"] is None
    assert server_process.project.find_files_containing(token) == []
    assert token not in server_process.log.read_text()
    server_process.project.expect_error("rollback", "router", "--reason", f"See {token}", code="secret_detected")


def test_a_revoked_token_stops_working_and_its_stream_ends(server_process):
    engineer = server_process.create_client("engineer")
    application = server_process.create_client("application")
    events = engineer.events()
    for token_id in ("t-2", "t-3"):
        server_process.project.run("token", "revoke", token_id)
    engineer.expect_error("GET", "/prompts", 401, "authentication_failed")
    assert list(events) == []
    wait_until(lambda: application.send("GET", "/releases").status_code == 401)
    assert [token["token_id"] for token in server_process.project.run("token", "list")["tokens"]] == ["t-1"]
    server_process.project.expect_error("token", "revoke", "t-2", code="token_not_found")


def test_tokens_expire_and_status_warns_until_one_is_replaced(server_process):
    project = server_process.project
    with mock.patch("promptward.services.tokens.get_current_time", return_value=datetime.now(UTC) - timedelta(days=91)):
        expired = server_process.create_client("application", "shop")
        expiring = server_process.create_client("engineer", "bob", "--days", 92)
    assert "t-2 expired" in expired.expect_error("GET", "/releases", 401, "authentication_failed")
    expiring.get("/prompts")
    assert [token["token_id"] for token in project.run("token", "list")["tokens"]] == ["t-1", "t-3"]
    server_process.token("application", "shop")
    [note] = [note for note in project.run("status")["notes"] if "token" in note]
    assert "t-3 expires" in note
    arguments = ("token", "create", "shop", "--role", "application", "--days", 0)
    assert "730" in project.expect_error(*arguments, code="invalid_argument")


def test_an_unknown_host_header_is_rejected_with_a_valid_token(server_process):
    client = server_process.create_client()
    for host in (
        "evil.example",
        f"evil.example:{server_process.port}",
        "127.0.0.1.evil.example",
        "evil.example@localhost",
    ):
        client.expect_error("GET", "/prompts", 403, "forbidden", headers={"Host": host})
    assert client.send("GET", "/prompts", {"Host": f"localhost:{server_process.port}"}).ok


def test_another_site_cannot_use_a_reviewers_cookie(server_process):
    server_process.project.release_unproven("Second.")
    browser = requests.Session()
    form = {"to": "1.0.0", "reason": "Forged"}
    cookie = browser.get(server_process.link, allow_redirects=False).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/promptward"} <= set(cookie.split("; "))
    path = f"{server_process.url}/promptward/prompts/router/rollback"
    for origin in ("http://evil.example", "http://127.0.0.1:1", "null", None):
        assert browser.post(path, form, headers={"Origin": origin}).status_code == 403
    assert requests.get(f"{server_process.url}/api/prompts", headers={"Cookie": cookie}).status_code == 401
    assert server_process.project.live["prompt_version"] == "1.1.0"
    assert browser.post(path, form, headers={"Origin": server_process.url}).ok
    assert server_process.project.live["prompt_version"] == "1.0.0"


def test_an_application_cannot_sign_in_and_an_engineer_cannot_approve_on_a_page(server_process):
    sign_in = f"{server_process.url}/promptward/sign-in"
    browser = requests.Session()
    assert browser.post(sign_in, {"token": server_process.token("application")}).status_code == 403
    home = browser.post(sign_in, {"token": server_process.token("engineer"), "then": "//evil.example/promptward/"})
    assert home.url == f"{server_process.url}/promptward/"
    response = browser.post(f"{home.url}proposals/p-1/approve", {"digest": "x"}, headers={"Origin": server_process.url})
    assert response.status_code == 403


def test_restricted_evidence_requires_a_grant(server_process):
    prompts = runtime.connect(server_process.project.root)
    for privacy in ("internal", "restricted"):
        prompts.correct(prompts.record(prompts.get("router"), {"ticket": privacy}, "a", privacy=privacy), "b")
    plain = server_process.create_client("reviewer")
    granted = server_process.create_client("engineer", "cyd", "--restricted")

    def list_tickets(client):
        return {
            correction["trace"]["inputs"]["ticket"]
            for correction in client.iterate_items("/corrections", prompt_id="router")
        }

    assert (list_tickets(plain), list_tickets(granted)) == ({"internal"}, {"internal", "restricted"})
    lessons_path = "/learning/direct-instructions?privacy=restricted"
    for path in ("/corrections?prompt_id=router&restricted=true", lessons_path):
        assert "token" in plain.expect_error("GET", path, 409, "permission_denied")
    assert "restricted_readers" in granted.expect_error("GET", lessons_path, 409, "permission_denied")


def test_a_request_over_the_size_limit_is_rejected(server_process):
    server_process.create_client("application").expect_error(
        "POST", "/evidence", 413, "limit_exceeded", data=b"x" * 16_000_001
    )


def test_a_non_loopback_host_requires_the_server_url(bare_router, start_server):
    assert "[server]" in bare_router.expect_error("serve", "--host", "0.0.0.0", code="invalid_settings")
    bare_router.configure(server={"url": "https://Prompts.example.com", "api_prefix": "/api/v1"})
    server_process = start_server(bare_router, prefix="/api/v1")
    assert server_process.link.startswith("https://prompts.example.com/promptward/sign-in?")
    assert server_process.create_client().send("GET", "/prompts", {"Host": "prompts.example.com"}).ok
    link = server_process.link.replace("https://prompts.example.com", server_process.url)
    response = requests.get(link, headers={"Host": "prompts.example.com"}, allow_redirects=False)
    assert "Secure" in response.headers["set-cookie"]
