"""The HTML pages. They are rendered on the server from `templates/`, and work without JavaScript."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from promptward.server.error_responses import ErrorBody
from promptward.server.pages import (
    datasets,
    improver,
    jobs,
    labelling,
    playground,
    prompts,
    proposals,
    runs,
    sessions,
    training,
)
from promptward.server.pages.rendering import PAGES_PATH, get_pages_path, render_page


def register_pages(app: FastAPI) -> None:
    for module in (sessions, prompts, proposals, runs, jobs, datasets, playground, labelling, training, improver):
        app.include_router(module.router, prefix=PAGES_PATH, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for path in ("/", PAGES_PATH):
        app.add_route(path, lambda request: RedirectResponse(f"{get_pages_path(request)}/"), include_in_schema=False)


def is_page_request(request: Request) -> bool:
    return request.url.path.startswith(f"{PAGES_PATH}/")


def render_error_page(request: Request, status: int, error_body: ErrorBody) -> Response:
    if status == 401:
        return sessions.render_sign_in_form(request, error_body)
    return render_page(request, "error.html", status, error_body=error_body)
