"""Imported rows, and their source locations for error messages."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from promptward.datasets.examples.example import PromptOptimizationExample, Split
from promptward.errors import InvalidRowsError
from promptward.protocol.digests import compute_digest

_MAX_ERRORS_SHOWN = 10
_MAX_ERRORS_IN_DETAILS = 1000


@dataclass(frozen=True)
class TableSource:
    name: str  # the path and, in a workbook, the sheet
    unit: str = "row"
    locations: Mapping[int, str] = field(default_factory=dict)  # by row index, where `unit` and index do not suffice
    delimiter: str | None = None
    is_text: bool = False  # cells cannot hold a list or an object, except as JSON text
    skipped: Sequence[str] = ()

    def get_location(self, index: int) -> str:
        return self.locations.get(index, f"{self.unit} {index}")


def build_invalid_rows_error(source: TableSource, errors: Sequence[tuple[int, str]]) -> InvalidRowsError:
    lines = [f"  {source.get_location(index)}: {error}" for index, error in errors[:_MAX_ERRORS_SHOWN]]
    if len(errors) > _MAX_ERRORS_SHOWN:
        lines.append(f"  and {len(errors) - _MAX_ERRORS_SHOWN:,} more")
    return InvalidRowsError(
        "\n".join([f"{source.name} has invalid rows, so nothing was imported:", *lines]),
        details={"bad_rows": [{"line": index, "fault": error} for index, error in errors[:_MAX_ERRORS_IN_DETAILS]]},
    )


class ExampleRow(NamedTuple):
    line: int
    example: PromptOptimizationExample
    split: Split | None


class PackedRow(NamedTuple):
    """An example as its JSON and its hashes, which take a third of the memory of the model."""

    line: int
    split: Split | None  # the split that the source requests
    content: str
    example_id: str
    content_hash: str
    group_key: str
    near_key: str
    label_hash: str
    has_group: bool
    customer: str | None

    @classmethod
    def from_example(cls, example: PromptOptimizationExample, line: int = 1, split: Split | None = None) -> Self:
        # Hashes are often equal to each other, to those of other rows, and to stored ones.
        example_id, group_key, near_key, label_hash = map(
            sys.intern, (example.example_id, example.group_key, example.near_key, compute_digest(example.expected))
        )
        hashes = example_id, example.content_hash, group_key, near_key, label_hash
        return cls(line, split, example.to_canonical_json(), *hashes, bool(example.group), example.customer)

    def unpack(self) -> PromptOptimizationExample:
        return PromptOptimizationExample.model_validate_json(self.content)
