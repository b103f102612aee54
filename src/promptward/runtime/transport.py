"""Sends requests to a Promptward server."""

import gzip
import ipaddress
import json
import os
import zlib
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request, UnknownHandler

from promptward.errors import InsecureConnectionError, InvalidArgumentError, ServerUnavailableError, TokenRejectedError


class ServerTransport:
    """Follows the standard proxy variables, except for loopback. It follows no redirect, which could leak the token."""

    def __init__(self, url: str, token: str | None, *, allow_plain_http: bool) -> None:
        parts = urlsplit(url)
        self.url = url.rstrip("/")
        if parts.username or parts.query or not parts.hostname:
            raise InvalidArgumentError(
                "The server URL must be like https://prompts.example.com, with no credentials or query. "
                "Pass the token as token=."
            )
        is_loopback = _is_loopback(parts.hostname)
        if parts.scheme == "http" and not (allow_plain_http or is_loopback):
            raise InsecureConnectionError(
                f"{self.url} is plain HTTP to a host that is not loopback, so the token, the records and the releases "
                "could be read or altered in transit. Use https://, or pass allow_plain_http=True if the network "
                "itself encrypts the traffic."
            )
        self._token = (token or os.environ.get("PROMPTWARD_TOKEN") or "").strip()
        if not (self._token.isascii() and self._token.isprintable() and self._token):
            raise InvalidArgumentError(
                f"{self.url} needs a token. Pass token=, or set PROMPTWARD_TOKEN.",
                next_step="promptward token create NAME --role application",
            )
        self._api_url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') or '/api'}"
        self._opener = OpenerDirector()
        scheme_handler = HTTPSHandler() if parts.scheme == "https" else HTTPHandler()
        for handler in (ProxyHandler({} if is_loopback else None), scheme_handler, UnknownHandler()):
            self._opener.add_handler(handler)

    def send_request(self, path: str, timeout: float, headers: dict[str, str], body: bytes | None = None) -> bytes:
        """Send a POST if there is a `body`, and otherwise a GET. Return the response body."""
        headers = headers | {"Authorization": f"Bearer {self._token}", "Accept-Encoding": "gzip"}
        try:
            with self._opener.open(Request(self._api_url + path, body, headers), timeout=timeout) as response:
                content: bytes = response.read()
            content = gzip.decompress(content) if response.getheader("Content-Encoding") == "gzip" else content
        except (OSError, EOFError, zlib.error, HTTPException) as error:
            raise ServerUnavailableError(f"{self.url} cannot be reached: {getattr(error, 'reason', error)}.") from None
        if response.status not in (200, 304):
            error_class = TokenRejectedError if response.status == 401 else ServerUnavailableError
            raise error_class(
                f"{self.url} returned HTTP {response.status}: {_parse_error_message(content) or response.reason}"
            )
        return content


def _is_loopback(hostname: str) -> bool:
    """Check `hostname` without resolving it, because DNS could return another address at connection time."""
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"


def _parse_error_message(content: bytes) -> str | None:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(content)["error"])
    return None
