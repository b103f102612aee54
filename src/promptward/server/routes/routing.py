"""What all JSON routes share: authentication, idempotency, base classes for bodies, and pagination."""

import json
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from starlette.concurrency import run_in_threadpool

from promptward.api.server import ServerApi
from promptward.errors import InvalidArgumentError, Outage
from promptward.server.access import authenticate, get_server_state
from promptward.server.routes.limits import check_body_limits


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ReasonRequest(RequestBody):
    reason: str


class Page[T](BaseModel):
    items: list[T]
    next_cursor: str | None


class Paginator(BaseModel):
    limit: int
    cursor: str | None

    def paginate[T](self, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
        """Return the page after the cursor, from the complete list `items`."""
        keys = [key(item) for item in items]
        if self.cursor and self.cursor not in keys:
            raise InvalidArgumentError("cursor does not match an item of this list. Request the first page without it.")
        return self.build_page(items[keys.index(self.cursor) + 1 if self.cursor else 0 :], key)

    def build_page[T](self, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
        """Return a page from the `items` after the cursor. More than `limit` items means that a next page exists."""
        page_items = list(items[: self.limit])
        return Page(items=page_items, next_cursor=key(page_items[-1]) if len(items) > self.limit else None)


async def _create_paginator(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(max_length=300, description="The previous page's `next_cursor`.")] = None,
) -> Paginator:
    return Paginator(limit=limit, cursor=cursor)


Pagination = Annotated[Paginator, Depends(_create_paginator)]


class _AuthenticatedRoute(APIRoute):
    """A route that checks the bearer token before it reads the body."""

    is_cached = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_authenticated(request: Request) -> Response:
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            await authenticate(request, secret if scheme.lower() == "bearer" else "", force_refresh=not self.is_cached)
            if request.method == "POST":
                await check_body_limits(request)
            if request.method == "POST" and not self.is_cached:
                response = await _handle_idempotently(request, handle)
                await get_server_state(request).snapshot_cache.try_refresh()
            else:
                response = await handle(request)
            if warnings := getattr(request.state, "warnings", None):
                response.headers["Promptward-Notes"] = json.dumps([warning[:500] for warning in warnings[:5]])
            return response

        return handle_authenticated


class _CachedRoute(_AuthenticatedRoute):
    """A route that changes nothing, and authenticates against the cached snapshot. It works during a store outage."""

    is_cached = True


def create_router(tag: str, *, is_cached: bool = False) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_CachedRoute if is_cached else _AuthenticatedRoute)


async def _handle_idempotently(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
    """Return the stored response for a repeated `Idempotency-Key`, instead of executing the request again."""
    if not (header_value := request.headers.get("idempotency-key")):
        return await handle(request)
    key = ServerApi(get_server_state(request).workbench).create_idempotency_key(
        request.state.token.token_id, header_value, request.url.path, request.url.query, await request.body()
    )
    if stored_response := await run_in_threadpool(key.find_response):
        status, body = stored_response
        return Response(body, status, {"Idempotent-Replayed": "true"}, "application/json")
    with key.claim_on_commit():
        response = await handle(request)
    with suppress(Outage):  # the change is committed, so the caller must get the response
        await run_in_threadpool(key.save_response, response.status_code, bytes(response.body).decode())
    return response
