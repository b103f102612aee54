"""Checks the `Host`, `Origin` and size of every request, and adds security headers to every response."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from promptward.errors import AuthorizationError, LimitExceededError

MAX_REQUEST_BYTES = 16_000_000  # exceeds the runtime's maximum record size
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; form-action 'self'; "
    b"base-uri 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY + b"; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, hosts: Collection[str], origin: str | None, probe_paths: Collection[str]) -> None:
        """Allow only `hosts`, except on `probe_paths`, which load balancers and Prometheus request by IP address."""
        self._app = app
        self._hosts = hosts
        self._origin = origin
        self._probe_paths = probe_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        if scope["type"] == "http" and (error := self._check_request(scope)):
            status = 413 if isinstance(error, LimitExceededError) else 403
            response = JSONResponse({"error": str(error), "code": error.code, "next": None}, status)
            await response(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> AuthorizationError | LimitExceededError | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if _parse_host_name(host) not in self._hosts and scope["path"] not in self._probe_paths:
            return AuthorizationError("The Host header is not allowed. Set url under [server] in promptward.toml.")
        if scope["method"] not in ("GET", "HEAD") and not self._is_same_origin(headers, host):
            return AuthorizationError("Cross-origin requests may only use GET or HEAD.")
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return LimitExceededError(f"The request body exceeds {MAX_REQUEST_BYTES:,} bytes.")
        return None

    def _is_same_origin(self, headers: Headers, host: str) -> bool:
        if origin := headers.get("origin"):
            return origin in (f"http://{host}", f"https://{host}", self._origin)
        # Browsers send Origin with every form, and a cross-site form cannot set an Authorization header.
        return "authorization" in headers or "cookie" not in headers


def _parse_host_name(host: str) -> str | None:
    try:
        return None if "@" in host or "/" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
