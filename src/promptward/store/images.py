"""Stores each image once, by its hash. Examples, calls and traces contain only a reference to it."""

import re

from sqlalchemy import select

from promptward.errors import InvalidInputError
from promptward.protocol.digests import compute_text_digest
from promptward.store import tables
from promptward.store.rows import delete_matching, stream_rows
from promptward.store.session import Reader, Writer

_PREFIX = "image:sha256:"
_REFERENCE = re.compile(rf"{_PREFIX}([0-9a-f]{{64}})")


def is_image_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def compute_image_reference(data_url: str) -> str:
    return _PREFIX + compute_text_digest(data_url)


def put_image(writer: Writer, data_url: str) -> str:
    """Store the image, and return its reference."""
    return _PREFIX + writer.put_blob(compute_text_digest(data_url), lambda: str(data_url))


def load_image(reader: Reader, value: str) -> str:
    """Return the data URL for a reference. Any other value is returned unchanged."""
    if not (reference := _REFERENCE.fullmatch(value)):
        return value
    if (data_url := reader.find_blob(reference[1])) is None:
        raise InvalidInputError(f"The store has no {value}. Import the image's file.")
    return data_url


def delete_unreferenced_images(writer: Writer) -> None:
    blobs = tables.blobs.c
    hashes = set(writer.connection.scalars(select(blobs.hash).where(blobs.content.startswith("data:image/"))))
    for table in (tables.examples, tables.calls, tables.traces) if hashes else ():
        query = select(table.c.content).where(table.c.content.contains(_PREFIX))
        for (content,) in stream_rows(writer.connection, query):
            hashes.difference_update(_REFERENCE.findall(content))
    delete_matching(writer.connection, blobs.hash, hashes)
