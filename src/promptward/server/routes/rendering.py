"""Builds a release's requests and parses its replies. Nothing is stored, and both work during a store outage."""

from typing import Annotated, Any

from fastapi import Query, Request
from pydantic import BaseModel, Field

from promptward.api.constants import PRODUCTION
from promptward.api.server import RenderedRequest, ServerApi, render_request
from promptward.server.access import get_server_state
from promptward.server.routes.routing import RequestBody, create_router

router = create_router("releases", is_cached=True)
Environment = Annotated[str, Query(max_length=40)]


class RenderRequest(RequestBody):
    inputs: dict[str, Any] = Field(description="A value for each input field. An image is a data URL or an HTTPS URL.")
    key: str | None = Field(default=None, description="Such as a user id. It keeps a caller on one side of a canary.")


class ParseRequest(RequestBody):
    version: str = Field(max_length=100, description="The version that built the request.")
    reply: dict[str, Any] | str | None = Field(description="The reply's message, or its text.")


class ParsedReply(BaseModel):
    output: dict[str, Any]


@router.post("/releases/{prompt_id}/request", operation_id="build_request")
def build_request(
    request: Request, prompt_id: str, body: RenderRequest, env: Environment = PRODUCTION
) -> RenderedRequest:
    """Build the Chat Completions request that was evaluated, for the active release or its canary."""
    return render_request(get_server_state(request).snapshot_cache.snapshot, env, prompt_id, body.inputs, body.key)


@router.post("/releases/{prompt_id}/parse", operation_id="parse_reply")
def parse_reply(request: Request, prompt_id: str, body: ParseRequest, env: Environment = PRODUCTION) -> ParsedReply:
    """Parse a model's reply with the parser that evaluation uses."""
    server_state = get_server_state(request)
    snapshot = server_state.snapshot_cache.snapshot
    output = ServerApi(server_state.workbench).parse_reply(snapshot, env, prompt_id, body.version, body.reply)
    return ParsedReply(output=output)
