"""Reads the cells of an image input: a file next to the table, a data URL, an HTTPS URL or a stored image's hash."""

from pathlib import Path

from promptward.protocol.images import build_image_url, is_image_data_url
from promptward.protocol.schema import SchemaValidationError
from promptward.store import Writer
from promptward.store.images import compute_image_reference, is_image_reference, put_image


class ImageCells:
    def __init__(self, directory: Path | None = None, *, by_reference: bool = False) -> None:
        """Files are read only from `directory`. With `by_reference`, no image is kept in memory."""
        self._directory = directory and directory.resolve()
        self._by_reference = by_reference
        self._sources: dict[str, object] = {}

    def parse_cell(self, cell: object, name: str) -> str:
        cell = cell.strip() if isinstance(cell, str) else cell
        if is_image_reference(cell):
            return str(cell)
        if self._directory and isinstance(cell, str) and not cell.startswith(("data:", "https://")):
            # A table from elsewhere must not be able to send any file on this machine to a provider.
            if "\0" in cell or not (path := (self._directory / cell).resolve()).is_relative_to(self._directory):
                raise SchemaValidationError(f"{name} should be a file under the table's directory, and is {cell!r:.80}")
            cell = path
        url = str(build_image_url(cell, name))
        if not (self._by_reference and is_image_data_url(url)):
            return url
        self._sources[reference := compute_image_reference(url)] = cell
        return reference

    def store_image(self, writer: Writer, reference: str) -> None:
        """Store an image that `parse_cell` has replaced with `reference`."""
        if source := self._sources.pop(reference, None):
            put_image(writer, build_image_url(source, reference))
