"""Makes every form safe to submit twice: the second submission gets the first one's redirect, and has no effect."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from weakref import WeakValueDictionary

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from promptward.api.server import ServerApi
from promptward.errors import Outage
from promptward.server.access import get_server_state

PAGE_ID_PARAMETER = "page"  # a random id of the rendered page, in each form's URL
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def handle_once(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
    """Handle a POST, and leave its messages in `request.state.messages`. Only a redirect counts as a success."""
    body = await request.body()
    if boundary := request.headers.get("content-type", "").partition("boundary=")[2]:
        body = body.replace(boundary.encode(), b"")  # a browser chooses a new one for each submission
    name = hashlib.sha256(f"{request.url.path}?{request.url.query} ".encode() + body).hexdigest()
    server = ServerApi(get_server_state(request).workbench)
    key = server.create_idempotency_key(request.state.token.token_id, name, request.url.path, "", b"")
    async with _locks.setdefault(name, asyncio.Lock()):
        has_page_id = PAGE_ID_PARAMETER in request.query_params
        if has_page_id and (stored := await run_in_threadpool(key.find_response)):
            location, request.state.messages = json.loads(stored[1])
            return RedirectResponse(location, 303)
        with key.claim_on_commit() if has_page_id else nullcontext():
            response = await handle(request)
        if response.status_code == 303:
            request.state.messages = [request.state.flash_message, *getattr(request.state, "warnings", ())]
            with suppress(Outage):  # the change is committed, so the person must see the result
                content = json.dumps([response.headers["location"], request.state.messages])
                await run_in_threadpool(key.save_response, 303, content)
    return response
