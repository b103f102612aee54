"""Builds requests and parses replies with the runtime's own code, for applications in other languages."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptward.common.records import Record
from promptward.datasets.traces.records import LearningDecisionLog
from promptward.errors import InvalidInputError, ReleaseNotFoundError
from promptward.runtime.client import Rollout
from promptward.runtime.prompt import Prompt
from promptward.runtime.recorder import build_decision
from promptward.services.context import WorkspaceContext
from promptward.services.server.snapshots import ServerSnapshot


class RenderedRequest(Record):
    """A Chat Completions request for one call.

    Attributes:
        prompt_id: The prompt.
        version: The version that was selected. Send it with the reply to parse, and with the call to record.
        environment: The environment.
        decision: The canary assignment, or `None` if no canary is running. Send it with the call to record.
        request: The body of the Chat Completions request.
        span_attributes: OpenTelemetry's attributes for the call's span.
    """

    prompt_id: str
    version: str
    environment: str
    decision: LearningDecisionLog | None
    request: dict[str, Any]
    span_attributes: dict[str, str]


def render_request(
    snapshot: ServerSnapshot, environment: str, prompt_id: str, inputs: Mapping[str, Any], key: str | None
) -> RenderedRequest:
    if not (rollout := _find_rollout(snapshot, environment, prompt_id)):
        raise ReleaseNotFoundError(f"{prompt_id} has no active release in {environment}.")
    prompt = rollout.select_prompt(key) if rollout.canary else rollout.active
    try:
        request = prompt.request(**inputs)
    except ValueError as error:
        raise InvalidInputError(f"The inputs do not fit {prompt_id} {prompt.version}: {error}.") from None
    request |= request.pop("extra_body", {})  # only the Python client has this keyword
    decision = build_decision(prompt)
    return RenderedRequest(
        prompt_id=prompt_id,
        version=prompt.version,
        environment=environment,
        decision=LearningDecisionLog.model_validate(decision) if decision else None,
        request=request,
        span_attributes=prompt.span_attributes,
    )


def parse_reply(
    context: WorkspaceContext, snapshot: ServerSnapshot, environment: str, prompt_id: str, version: str, reply: object
) -> dict[str, Any]:
    rollout = _find_rollout(snapshot, environment, prompt_id)
    live_prompts = filter(None, (rollout.active, rollout.canary) if rollout else ())
    if not (prompt := next((prompt for prompt in live_prompts if prompt.version == version), None)):
        with context.read_journal() as journal:  # it was replaced while the model was answering
            history = journal.load_prompt_history(prompt_id)
            release = history.load_release(history.resolve_version(version).candidate)
        prompt = Prompt(version, release.to_json_dict(), environment, Path())
    try:
        return prompt.parse(reply)
    except ValueError as error:
        raise InvalidInputError(f"The reply does not fit {prompt_id} {version}: {error}.") from None


def _find_rollout(snapshot: ServerSnapshot, environment: str, prompt_id: str) -> Rollout | None:
    key = (environment, prompt_id)
    if key not in snapshot.rollouts and (document := snapshot.releases.get(key)):
        snapshot.rollouts[key] = Rollout(json.loads(document.body), environment, Path())
    return snapshot.rollouts.get(key)
