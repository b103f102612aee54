"""Creates the FastAPI application from the routes, pages, error handlers and middleware."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from promptward.server import metrics, pages, routes
from promptward.server.access import ServerState, get_server_state
from promptward.server.error_responses import HANDLED_ERRORS, ErrorBody, build_error_response
from promptward.server.middleware import MAX_REQUEST_BYTES, SecurityMiddleware
from promptward.server.routes.limits import MAX_CONCURRENT_INGESTIONS

_ERROR_DESCRIPTIONS = {
    "4XX": "400 or 422: invalid input. 401: no valid token. 403: the role is not allowed. 404: not found. "
    "409: refused by the gate or a check. 413: the request is too large.",
    "503": "The store cannot be reached.",
}


def create_app(server_state: ServerState, prefix: str, hosts: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="Promptward",
        version=version("promptward"),
        openapi_url=f"{prefix}/openapi.json",
        docs_url=None,  # Swagger UI loads scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_poll_store,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.server_state = server_state
    app.state.ingestion_semaphore = asyncio.Semaphore(MAX_CONCURRENT_INGESTIONS)
    app.state.metrics = metrics.create_registry(server_state.snapshot_cache)
    error_responses: dict[int | str, Any] = {
        status: {"model": ErrorBody, "description": description} for status, description in _ERROR_DESCRIPTIONS.items()
    }
    for router in (*routes.ROUTERS, metrics.router):
        app.include_router(router, prefix=prefix, responses=error_responses)
    app.add_api_route(
        f"{prefix}/health",
        get_health,
        operation_id="health",
        tags=["health"],
        responses={503: {"description": _ERROR_DESCRIPTIONS["503"]}},
    )
    pages.register_pages(app)
    for error_type in HANDLED_ERRORS:
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)  # if there is no Content-Length
    probe_paths = (f"{prefix}/health", f"{prefix}/metrics")
    app.add_middleware(SecurityMiddleware, hosts=hosts, origin=server_state.origin, probe_paths=probe_paths)
    app.add_middleware(metrics.MetricsMiddleware, registry=app.state.metrics)
    app.openapi = partial(_build_openapi_document, app)  # type: ignore[method-assign]
    return app


async def get_health(request: Request) -> Response:
    """Report whether the store is reachable. No token is required. Releases are served even if it is not."""
    store_error = get_server_state(request).snapshot_cache.last_error
    return JSONResponse({"ok": not store_error}, 503 if store_error else 200)


@asynccontextmanager
async def _poll_store(app: FastAPI) -> AsyncIterator[None]:
    task = asyncio.create_task(app.state.server_state.snapshot_cache.poll_forever())
    yield
    task.cancel()


async def _handle_error(request: Request, error: Exception) -> Response:
    status, error_body = build_error_response(error)
    if pages.is_page_request(request):
        return pages.render_error_page(request, status, error_body)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else getattr(error, "headers", None)
    return JSONResponse(error_body.model_dump(mode="json"), status, headers)


def _build_openapi_document(app: FastAPI) -> dict[str, Any]:
    """Add the bearer token and `Idempotency-Key`, which the route class handles outside FastAPI's parameters."""
    if app.openapi_schema:
        return app.openapi_schema
    document = FastAPI.openapi(app)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    idempotency_header = {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}
    for operations in document["paths"].values():
        for method, operation in operations.items():
            operation["security"] = [] if operation["operationId"] == "health" else [{"token": []}]
            operation.setdefault("parameters", []).extend([idempotency_header] if method == "post" else [])
    return document
