"""Creates the client for a workspace, a releases file or a server."""

import os
from pathlib import Path

from promptward.errors import InvalidArgumentError
from promptward.protocol.releases import PRODUCTION, RELEASES_FILE, SETTINGS_FILE
from promptward.protocol.spool import SPOOL_DIRECTORY, Spool
from promptward.protocol.state_directory import protect_state_directory
from promptward.runtime.client import Prompts
from promptward.runtime.releases_file import ReleasesFile


def connect(
    source: str | os.PathLike[str] = ".",
    *,
    token: str | None = None,
    env: str = PRODUCTION,
    sample: float = 1.0,
    spool: str | os.PathLike[str] | None = None,
    max_spool_bytes: int = 1_000_000_000,
    allow_plain_http: bool = False,
) -> Prompts:
    """Create a client that serves a workspace's active releases and records calls.

    Args:
        source: A workspace directory, a releases.json file, or a server's URL. The default is the current directory.
        token: The server's access token. The default is `PROMPTWARD_TOKEN`.
        env: The environment whose releases are served. The default is `production`.
        sample: The fraction of calls that `record` keeps, from 0 to 1. The default is 1.
        spool: The directory in which records wait for ingestion. The default is the workspace's `.promptward/spool`
            or, for a server, a directory under `~/.local/state/promptward`.
        max_spool_bytes: The size of the spool file above which records are dropped. The default is 1 GB.
        allow_plain_http: Accept an `http://` URL whose host is not loopback. Use it only on an encrypted network.

    Returns:
        A client that threads, asyncio tasks and forked processes can share.

    Raises:
        InvalidArgumentError: `sample` is out of range, the URL is malformed, or a server has no token.
        FileAccessError: The releases file cannot be read, or the spool directory cannot be written.
        InvalidReleasesFileError: The releases file is malformed, or a release does not match its hash.
        UnsupportedFormatError: The releases file has a format version that this Promptward cannot read.
        InsecureConnectionError: The URL is plain HTTP to a host that is not loopback.
        TokenRejectedError: The server rejected the token.
        ServerUnavailableError: The server is unreachable, and no releases are cached locally.
    """
    if not 0 <= sample <= 1:
        raise InvalidArgumentError(f"sample must be a fraction of calls from 0 to 1, got {sample}.")
    spool_directory = Path(spool).absolute() if spool else None
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        from promptward.runtime.remote import RemotePrompts, SyncClient
        from promptward.runtime.transport import ServerTransport

        sync_client = SyncClient(ServerTransport(source, token, allow_plain_http=allow_plain_http), spool_directory)
        return RemotePrompts(sync_client, env, sample, max_spool_bytes)
    path = Path(source).absolute()
    releases_file = path / RELEASES_FILE if path.is_dir() else path
    local_spool = Spool(spool_directory) if spool_directory else _find_workspace_spool(releases_file)
    return Prompts(ReleasesFile(releases_file, releases_file), env, local_spool, sample, max_spool_bytes)


def _find_workspace_spool(releases_file: Path) -> Spool | None:
    root = releases_file.parent.parent
    try:
        return Spool(protect_state_directory(root) / SPOOL_DIRECTORY) if (root / SETTINGS_FILE).exists() else None
    except OSError:  # a read-only workspace still serves prompts
        return None
