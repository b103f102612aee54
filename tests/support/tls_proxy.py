"""A reverse proxy on loopback that terminates TLS and strips a path prefix, as a team's ingress does."""

import http.client
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.system_programs import require_program

PREFIX = "/tools/prompts"


class _Handler(BaseHTTPRequestHandler):
    def forward_request(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.server.unprefixed_paths.append(self.path)
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, dict(self.headers))
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = forward_request


@contextmanager
def serve_tls_proxy(directory):
    """Yield the proxy. Set its `upstream_port` before the first request."""
    key_pair = directory / "proxy.pem"
    key_options = ["-newkey", "rsa:2048", "-nodes", "-keyout", key_pair, "-out", key_pair]
    subprocess.run([require_program("openssl"), "req", "-x509", "-subj", "/CN=127.0.0.1", *key_options], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(key_pair)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        proxy.url = f"https://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.unprefixed_paths = []
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()
