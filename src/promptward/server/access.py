"""Authentication, role checks, and the dependency that gives each request a workbench for its token."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from promptward.api.constants import PRODUCTION
from promptward.api.workbench import Workbench
from promptward.errors import AuthenticationError, AuthorizationError
from promptward.server.snapshot_cache import SnapshotCache
from promptward.types import Role, Token


@dataclass(frozen=True)
class ServerState:
    """The state that all requests share."""

    workbench: Workbench
    snapshot_cache: SnapshotCache
    origin: str | None  # of `url` under [server]; None if the server is only on loopback
    base_path: str  # the path of that URL, which a proxy removes from each request
    port: int


def get_server_state(request: Request) -> ServerState:
    server_state: ServerState = request.app.state.server_state
    return server_state


async def authenticate(request: Request, secret: str, *, force_refresh: bool = True) -> None:
    """Set `request.state.token`. Without `force_refresh`, a revocation can take one poll interval to apply."""
    if not secret:
        raise AuthenticationError("This request requires a token.")
    cache = get_server_state(request).snapshot_cache
    if force_refresh:
        await cache.refresh()
    elif not cache.snapshot.find_token(secret) and not cache.last_error:
        await cache.try_refresh()
    if not (token := cache.snapshot.find_token(secret)):
        raise AuthenticationError("The token is unknown, or was revoked.")
    _require_unexpired(token)
    request.state.token = token
    request.state.secret = secret


def require_valid_token(request: Request) -> None:
    """Check the token again during a long poll or an event stream."""
    if not get_server_state(request).snapshot_cache.snapshot.find_token(request.state.secret):
        raise AuthenticationError("The token was revoked.")
    _require_unexpired(request.state.token)


def _require_unexpired(token: Token) -> None:
    if token.is_expired:
        raise AuthenticationError(
            f"The token {token.token_id} expired on {token.expires_at:%Y-%m-%d}.",
            next_step=f"promptward token create NAME --role {token.role}",
        )


def require_role(request: Request, role: Role) -> Token:
    token: Token = request.state.token
    if not token.has_role(role):
        raise AuthorizationError(f"This request requires the role {role}, and the token has the role {token.role}.")
    return token


class _WorkbenchDependency:
    def __init__(self, role: Role) -> None:
        self._role = role

    def __call__(self, request: Request, env: Annotated[str, Query(max_length=40)] = PRODUCTION) -> Iterator[Workbench]:
        token = require_role(request, self._role)
        shared_workbench = get_server_state(request).workbench
        workbench = shared_workbench.acting_as(token.name, env=env, restricted=token.privacy == "restricted")
        try:
            yield workbench
        finally:
            request.state.warnings = workbench.close()


ApplicationWorkbench = Annotated[Workbench, Depends(_WorkbenchDependency("application"), scope="function")]
EngineerWorkbench = Annotated[Workbench, Depends(_WorkbenchDependency("engineer"), scope="function")]
ReviewerWorkbench = Annotated[Workbench, Depends(_WorkbenchDependency("reviewer"), scope="function")]
