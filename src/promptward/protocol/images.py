"""Converts an image input to the URL that a request carries."""

import binascii
import re
from pathlib import Path

from promptward.protocol.schema import SchemaValidationError

MAX_IMAGE_BYTES = 5_000_000  # the lowest limit among the hosted providers
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,(?P<data>[A-Za-z0-9+/]*+={0,2})")
_SIGNATURE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL)


class ImageUrl(str):
    """A data URL or an HTTPS URL, which is sent as an image and not as text."""


def is_image_data_url(text: str) -> bool:
    return text.startswith("data:image/") and bool(_DATA_URL.fullmatch(text))


def build_image_url(value: object, name: str) -> ImageUrl:
    """Convert bytes, a Path, a data URL or an HTTPS URL. A string is never a path, because users can type one."""
    if isinstance(value, str) and value.startswith("https://"):
        return ImageUrl(value)
    content = _read_image(value, name)
    if not (signature := _SIGNATURE.match(content)):
        raise SchemaValidationError(f"{name} should be a PNG, JPEG, GIF or WebP image")
    return ImageUrl(f"data:image/{signature.lastgroup};base64,{binascii.b2a_base64(content, newline=False).decode()}")


def _read_image(value: object, name: str) -> bytes:
    try:
        if isinstance(value, Path):
            _check_size(value.stat().st_size, f"{name} ({value})")
            return value.read_bytes()
        if isinstance(value, bytes):
            _check_size(len(value), name)
            return value
        if isinstance(value, str) and value.startswith("data:"):
            _check_size((len(value) - value.find(",") - 3) * 3 // 4, name)
            return binascii.a2b_base64(value.partition(";base64,")[2])
    except (OSError, binascii.Error) as error:
        raise SchemaValidationError(f"{name} cannot be read as an image: {error}") from None
    raise SchemaValidationError(f"{name} should be bytes, a Path, a data URL or an HTTPS URL, and is {value!r:.60}")


def _check_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_IMAGE_BYTES:
        raise SchemaValidationError(
            f"{name} is {byte_count / 1e6:,.1f} MB, and the limit for an image is {MAX_IMAGE_BYTES / 1e6:.0f} MB"
        )
