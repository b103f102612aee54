"""Active releases, workspace status and monitoring."""

import time
from typing import Any

from fastapi import Request, Response

from promptward.api.constants import PRODUCTION
from promptward.api.server import CachedDocument
from promptward.errors import InvalidArgumentError, ReleaseNotFoundError
from promptward.server.access import EngineerWorkbench, get_server_state, require_valid_token
from promptward.server.routes.routing import create_router
from promptward.types import ReleaseMonitorResult, WorkspaceStatus

_MAX_WAIT_SECONDS = 60
cached_router = create_router("releases", is_cached=True)
router = create_router("releases")


def _describe_query(**parameters: tuple[dict[str, Any], str]) -> dict[str, Any]:
    """Describe the parameters that a cached route parses itself, which is faster than FastAPI's validation."""
    descriptions = [
        {"name": name, "in": "query", "schema": schema, "description": description}
        for name, (schema, description) in parameters.items()
    ]
    return {"parameters": descriptions, "responses": {"304": {"description": "The ETag matches If-None-Match."}}}


@cached_router.get(
    "/releases",
    openapi_extra=_describe_query(
        wait=({"type": "integer", "minimum": 0, "maximum": _MAX_WAIT_SECONDS}, "The long-poll timeout in seconds."),
        changes=({"type": "boolean"}, "Accept only the entries that differ from the file in If-None-Match."),
    ),
    operation_id="releases",
)
async def get_releases_file(request: Request) -> Response:
    """Get releases.json. With `wait` and If-None-Match, the request blocks until the file changes."""
    snapshot_cache = get_server_state(request).snapshot_cache
    wait = request.query_params.get("wait", "0")
    if not (wait.isascii() and wait.isdigit() and len(wait) < 3 and int(wait) <= _MAX_WAIT_SECONDS):
        raise InvalidArgumentError(f"wait must be an integer number of seconds, from 0 to {_MAX_WAIT_SECONDS}.")
    deadline = time.monotonic() + int(wait)
    while (document := snapshot_cache.snapshot.releases_file) and _matches_etag(request, document):
        if snapshot_cache.is_closing or (remaining_seconds := deadline - time.monotonic()) <= 0:
            break
        await snapshot_cache.wait_for_change(snapshot_cache.snapshot, remaining_seconds)
        require_valid_token(request)
    if not document:
        raise ReleaseNotFoundError("No prompt has been activated yet.", next_step="promptward status")
    if request.query_params.get("changes") == "true":
        document = snapshot_cache.snapshot.changes.get(_get_request_etag(request), document)
    return _build_response(request, document)


@cached_router.get(
    "/releases/{prompt_id}",
    openapi_extra=_describe_query(env=({"type": "string"}, "The environment.")),
    operation_id="release",
)
async def get_release(request: Request, prompt_id: str) -> Response:
    """Get one prompt's entry in releases.json."""
    environment = request.query_params.get("env", PRODUCTION)
    if not (document := get_server_state(request).snapshot_cache.snapshot.releases.get((environment, prompt_id))):
        raise ReleaseNotFoundError(f"{prompt_id} has no active release in {environment}.")
    return _build_response(request, document)


@router.get("/status", operation_id="status")
def get_status(workbench: EngineerWorkbench) -> WorkspaceStatus:
    """Get the active releases and the open proposals."""
    return workbench.releases.status()


@router.post("/monitor", operation_id="monitor")
def monitor_releases(workbench: EngineerWorkbench, prompt_id: str | None = None) -> list[ReleaseMonitorResult]:
    """Check each new release once. One that is proved worse is rolled back, if the policy enables that."""
    return workbench.releases.monitor(prompt_id)


def _get_request_etag(request: Request) -> str:
    return request.headers.get("if-none-match", "").removeprefix("W/")


def _matches_etag(request: Request, document: CachedDocument) -> bool:
    return _get_request_etag(request) == document.etag


def _build_response(request: Request, document: CachedDocument) -> Response:
    headers = {"ETag": document.etag, "Vary": "Accept-Encoding, If-None-Match"}
    if _matches_etag(request, document):
        return Response(status_code=304, headers=headers)
    if len(document.body) > 10_000 and "gzip" in request.headers.get("accept-encoding", ""):
        return Response(
            document.gzipped_body, headers=headers | {"Content-Encoding": "gzip"}, media_type="application/json"
        )
    return Response(document.body, headers=headers, media_type="application/json")
