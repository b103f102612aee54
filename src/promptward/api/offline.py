"""Operations that need no workspace: reading a prompt text file, and signing an exported review."""

from pathlib import Path

from promptward.common.files import read_json
from promptward.errors import InvalidFileError
from promptward.governance.proposals.review import Review
from promptward.governance.records import Consent
from promptward.prompts.containers import read_prompt_text
from promptward.protocol.images import build_image_url
from promptward.protocol.schema import SchemaValidationError
from promptward.services.proposals.approvals import sign_review

__all__ = ["read_consent", "read_image_file", "read_prompt_text", "read_review", "sign_review"]


def read_image_file(path: Path, name: str) -> str:
    """Read an image for an input of the type `image`.

    Args:
        path: A PNG, JPEG, GIF or WebP file.
        name: The input's name, for the error message.

    Returns:
        The image as a data URL.

    Raises:
        InvalidFileError: The file is not such an image, or is larger than 5 MB.
    """
    try:
        return str(build_image_url(path, name))
    except SchemaValidationError as error:
        raise InvalidFileError(f"{error}.") from None


def read_review(path: Path) -> Review:
    """Read an exported review, and verify that its content matches its digest.

    Args:
        path: A file written by `promptward review --export`.

    Returns:
        The review.

    Raises:
        InvalidFileError: The file is not an exported review.
        Refused: The review was altered after it was exported.
    """
    review = Review.parse(read_json(path), path)
    review.require_authentic()
    return review


def read_consent(path: Path) -> Consent:
    """Read a signature file.

    Args:
        path: A file written by `promptward sign`.

    Returns:
        The signed consent, for `Workbench.proposals.add_consent`.

    Raises:
        InvalidFileError: The file is not a signature file.
    """
    return Consent.parse(read_json(path), path)
