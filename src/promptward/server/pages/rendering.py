"""What all pages share: cookie authentication, templates, URLs and flash messages."""

import json
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from markupsafe import Markup

from promptward.api.constants import PRODUCTION
from promptward.presentation.review_page import format_value
from promptward.presentation.text import escape_invisible_characters, format_display_time
from promptward.server.access import authenticate, get_server_state, require_role
from promptward.server.pages.submissions import PAGE_ID_PARAMETER, handle_once

# Browsers send cookies to every port of a host. A distinct path keeps the token from MLflow or a notebook server.
PAGES_PATH = "/promptward"
_FLASH_COOKIE = "promptward-notes"
_MAX_COOKIE_LENGTH = 3800
_MAX_MESSAGE_LENGTH = 600
PAGE_SIZE = 50
FormField = Annotated[str, Form()]

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: (
        value if isinstance(value, Markup) else escape_invisible_characters("" if value is None else str(value))
    ),
)
_templates.filters |= {
    "format_display_time": format_display_time,
    "format_value": format_value,
    "format_percent": "{:.1%}".format,
}


class _SignedInRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_authenticated(request: Request) -> Response:
            await authenticate(request, request.cookies.get(get_token_cookie_name(request), ""))
            require_role(request, "engineer")
            if request.method != "POST":
                return await handle(request)
            response = await handle_once(request, handle)
            if response.status_code == 303:
                await get_server_state(request).snapshot_cache.try_refresh()
                _set_flash_cookie(request, response)
            return response

        return handle_authenticated


def create_router() -> APIRouter:
    return APIRouter(route_class=_SignedInRoute)


def get_token_cookie_name(request: Request) -> str:
    """Include the port on loopback, so that two servers do not overwrite each other's cookie."""
    server_state = get_server_state(request)
    return "promptward" if server_state.origin else f"promptward-{server_state.port}"


def get_pages_path(request: Request) -> str:
    """Return the path of the pages as the browser sees it."""
    return get_server_state(request).base_path + PAGES_PATH


def set_cookie(request: Request, response: Response, name: str, value: str, max_age_seconds: int) -> None:
    # A proxy can rewrite Host, so only a request that names this process's own port is known not to use TLS.
    server_state = get_server_state(request)
    secure = (server_state.origin or "").startswith("https://") and (
        request.url.port != server_state.port or request.headers.get("origin") == server_state.origin
    )
    path = get_pages_path(request)
    response.set_cookie(name, value, max_age_seconds, path=path, secure=secure, httponly=True, samesite="lax")


def build_page_url(request: Request, *path: str, env: str | None = None, **query: object) -> str:
    """Build a page's URL. `env` defaults to the environment of the current request, and None values are omitted."""
    env = env or request.query_params.get("env", PRODUCTION)
    query = {name: value for name, value in query.items() if value is not None} | (
        {} if env == PRODUCTION else {"env": env}
    )
    query_string = f"?{urlencode(query, doseq=True)}" if query else ""
    return f"{get_pages_path(request)}/{'/'.join(quote(part, safe='') for part in path)}{query_string}"


def render_page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    shared_values = {
        "token": getattr(request.state, "token", None),
        "workspace": get_server_state(request).workbench.root.name,
        "environment": request.query_params.get("env", PRODUCTION),
        "static_path": f"{get_server_state(request).base_path}/static",
        "page_url": partial(build_page_url, request),
        "action_url": partial(build_page_url, request, **{PAGE_ID_PARAMETER: secrets.token_hex(8)}),
        "flash_messages": _read_flash_messages(request),
    }
    page = _templates.get_template(template).render(shared_values | values)
    response = HTMLResponse(page, status)
    if _FLASH_COOKIE in request.cookies:
        response.delete_cookie(_FLASH_COOKIE, path=get_pages_path(request))
    return response


def redirect_with_message(request: Request, message: str, *path: str, **query: Any) -> Response:
    """Redirect after a POST, so that a reload does not resubmit the form."""
    request.state.flash_message = message
    return RedirectResponse(build_page_url(request, *path, **query), 303)


def _set_flash_cookie(request: Request, response: Response) -> None:
    """Keep as many messages as fit in a cookie. The first is the result, and the others are warnings."""
    messages = [message[:_MAX_MESSAGE_LENGTH] for message in request.state.messages]
    while len(value := quote(json.dumps(messages, ensure_ascii=False), errors="replace")) > _MAX_COOKIE_LENGTH:
        messages = messages[:-1] or [messages[0][: len(messages[0]) // 2]]
    set_cookie(request, response, _FLASH_COOKIE, value, max_age_seconds=60)


def _read_flash_messages(request: Request) -> list[str]:
    try:
        return [str(message) for message in json.loads(unquote(request.cookies.get(_FLASH_COOKIE, "[]")))]
    except ValueError, TypeError, RecursionError:
        return []
