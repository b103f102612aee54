"""Parses governance/releases.json, which lists the active releases of each environment."""

import hashlib
import json
from typing import Any

from promptward.errors import InvalidReleasesFileError, UnsupportedFormatError
from promptward.protocol.digests import compute_digest

RELEASES_FILE = "governance/releases.json"
SETTINGS_FILE = "promptward.toml"  # its directory is a workspace root
RELEASES_FORMAT_VERSION = 1
PRODUCTION = "production"

type Environments = dict[str, dict[str, Any]]  # the entries of the live releases, by environment and prompt id


def parse_releases(
    content: str | bytes, source: object, verified_document: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Parse a releases file and verify each release's hash, except for entries unchanged from `verified_document`."""
    try:
        document: dict[str, Any] = json.loads(content)
        if document["format"] != RELEASES_FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"{source} has format {document['format']}, and this Promptward reads {RELEASES_FORMAT_VERSION}."
            )
        for environment, entries in document["environments"].items():
            verified_entries = verified_document["environments"].get(environment, {}) if verified_document else {}
            for prompt_id, entry in entries.items():
                if prompt_id in verified_entries and entry == verified_entries[prompt_id]:
                    continue
                canary_entry = entry.get("canary", entry)
                if not (_is_intact(prompt_id, entry) and _is_intact(prompt_id, canary_entry)):
                    raise InvalidReleasesFileError(
                        f"{source} is corrupt: the release of {prompt_id} does not match its hash."
                    )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidReleasesFileError(f"{source} is corrupt: {error!r}.") from None
    return document


def compute_etag(content: bytes) -> str:
    return f'"{hashlib.sha256(content).hexdigest()}"'


def _is_intact(prompt_id: str, entry: dict[str, Any]) -> bool:
    release = entry["release"]
    proof = entry["proof"]
    claimed = (entry["release_hash"], prompt_id, entry["version"], entry.get("percent"))
    return claimed == (compute_digest(release), release["prompt_id"], proof["binding"]["version"], proof.get("percent"))
