"""The standard proxy variables. The proxy is on loopback, and the server's name is never resolved."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from promptward import runtime
from promptward.errors import ServerUnavailableError


@pytest.fixture
def proxy_requests(monkeypatch):
    """The request line and the headers of each request to a proxy that refuses all of them."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def refuse_request(self):
            requests.append((f"{self.command} {self.path}", dict(self.headers)))
            self.send_error(403)

        do_GET = do_CONNECT = refuse_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        yield requests
        proxy.shutdown()


def test_https_is_tunnelled_without_showing_the_token(proxy_requests, tmp_path):
    with pytest.raises(ServerUnavailableError, match="403"):
        runtime.connect("https://prompts.invalid", token="pw_secret", spool=tmp_path)
    [(line, headers)] = proxy_requests
    assert line == "CONNECT prompts.invalid:443"
    assert "pw_secret" not in str(headers)


def test_loopback_bypasses_the_proxy(bare_router, start_server, proxy_requests, tmp_path):
    server_process = start_server(bare_router)
    with closing(
        runtime.connect(server_process.url, token=server_process.token("application"), spool=tmp_path)
    ) as prompts:
        assert prompts.get("router").version == "1.0.0"
    assert proxy_requests == []
