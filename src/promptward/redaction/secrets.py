"""Detects credentials by format. Entropy detectors are not used, because prompts often contain ids and hashes."""

import re
from functools import cache
from typing import Any

from promptward.protocol.images import is_image_data_url
from promptward.protocol.secrets import SECRET_PLACEHOLDER, remove_secrets, select_patterns
from promptward.protocol.texts import map_texts

# The detectors are slow to load and to run, and none of them matches a text without one of these.
_PREFILTER = re.compile(r"(?<!\S)\S{16}|://|PRIVATE KEY")
_REST_OF_TOKEN = r"""(?:(?<![@'"])[\w+/=-]*)?"""  # some detectors match only a credential's beginning
# Artifactory's pattern matches words such as APPLICATION, and a public IP address is not a secret.
_EXCLUDED_DETECTORS = {"Artifactory Credentials", "Public IP (ipv4)"}


def find_secrets(text: str) -> list[tuple[int, str]]:
    """Return the line number and kind of each secret. The value is omitted, because results appear in messages."""
    patterns = [(pattern.kind, re.compile(pattern.regex)) for pattern in select_patterns(text)]
    patterns += _load_detector_patterns() if _PREFILTER.search(text) else ()
    # Both lists can match one credential, so each line is reported once.
    kinds = {
        text.count("\n", 0, match.start()) + 1: kind
        for kind, pattern in reversed(patterns)
        for match in pattern.finditer(text)
    }
    return sorted(kinds.items())


def redact_secrets[T](value: T) -> T:
    """Return a copy of a JSON value with each secret in its strings and keys replaced."""
    return map_texts(value, _redact_text, include_keys=True)


def _redact_text(text: str) -> str:
    """Apply the runtime's patterns, then those of detect-secrets, which applications do not import."""
    if is_image_data_url(text):  # random bytes can resemble a credential
        return text
    text = remove_secrets(text)
    for _, pattern in _load_detector_patterns() if _PREFILTER.search(text) else ():
        text = pattern.sub(SECRET_PLACEHOLDER, text)
    return text


@cache
def _load_detector_patterns() -> list[tuple[str, re.Pattern[str]]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: dict[str, Any] = get_mapping_from_secret_type_to_class()
    return [
        (kind, re.compile(f"(?:{pattern.pattern}){_REST_OF_TOKEN}", pattern.flags))
        for kind, detector in detectors.items()
        if kind not in _EXCLUDED_DETECTORS and hasattr(detector, "denylist")
        for pattern in detector().denylist
    ]
