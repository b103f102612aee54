"""Sign-in and sign-out: stores the token from a link or a form in a cookie."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from promptward.server.access import authenticate, get_server_state, require_role
from promptward.server.error_responses import ErrorBody
from promptward.server.pages.rendering import (
    PAGES_PATH,
    FormField,
    get_pages_path,
    get_token_cookie_name,
    render_page,
    set_cookie,
)

router = APIRouter()
_SESSION_SECONDS = 30 * 24 * 3600


def build_sign_in_url(url: str, token: str) -> str:
    return f"{url}{PAGES_PATH}/sign-in?{urlencode({'token': token})}"


def render_sign_in_form(request: Request, error_body: ErrorBody) -> Response:
    """Render the sign-in form, which redirects to the requested page."""
    is_sign_in_attempt = request.url.path.endswith("/sign-in")
    can_redirect = request.method == "GET" and not is_sign_in_attempt
    requested_url = f"{get_server_state(request).base_path}{request.url.path}?{request.url.query}".rstrip("?")
    next_url = requested_url if can_redirect else getattr(request.state, "next_url", "")
    message = error_body.error if is_sign_in_attempt or get_token_cookie_name(request) in request.cookies else None
    return render_page(request, "sign_in.html", 401, error_message=message, next_url=next_url)


@router.get("/sign-in")
async def sign_in_with_link(request: Request, token: str = "") -> Response:
    return await sign_in(request, token)


@router.post("/sign-in")
async def sign_in(request: Request, token: FormField = "", then: FormField = "") -> Response:
    request.state.next_url = then  # for the form, if the token is wrong
    await authenticate(request, token)
    require_role(request, "engineer")
    is_local_page = then.startswith(f"{get_pages_path(request)}/") and ".." not in then
    response = RedirectResponse(then if is_local_page else f"{get_pages_path(request)}/", 303)
    set_cookie(request, response, get_token_cookie_name(request), token.strip(), _SESSION_SECONDS)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse(f"{get_pages_path(request)}/", 303)
    response.delete_cookie(get_token_cookie_name(request), path=get_pages_path(request))
    return response
