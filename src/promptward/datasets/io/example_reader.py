"""Converts a table's rows to examples for one program."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from promptward.common.records import Record
from promptward.datasets.examples.example import PromptOptimizationExample, Split
from promptward.datasets.examples.labels import ANY_OF, get_cell_schemas, is_blank, is_text_field, parse_alternatives
from promptward.datasets.examples.rows import ExampleRow
from promptward.datasets.io.columns import (
    Cells,
    ColumnLayout,
    Selection,
    get_cell_text,
    list_required_inputs,
    parse_inputs,
)
from promptward.datasets.io.image_cells import ImageCells
from promptward.datasets.io.table import Table
from promptward.programs.fields import Field
from promptward.programs.metrics.registry import Metric, validate_labels
from promptward.programs.release import Program
from promptward.protocol.reasoning import remove_reasoning
from promptward.protocol.schema import SchemaValidationError, is_nullable
from promptward.protocol.texts import redact_private_fields
from promptward.protocol.tools import validate_calls
from promptward.redaction import redact_secrets
from promptward.redaction.identifiers import find_identifiers

ExamplePrivacy = Literal["public", "internal"]
_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("holdout", "test"), "holdout"),
}
_METADATA_COLUMNS = ("split", "group", "feedback", "customer", "privacy", ANY_OF)


@dataclass(frozen=True)
class ExampleReader:
    program: Program
    required_labels: Collection[str]  # the outputs that the metric requires
    selection: Selection = Selection()  # noqa: RUF009
    corrections: bool = False  # the rows were chosen because the model failed
    privacy: ExamplePrivacy | None = None
    metric: Metric | None = None  # validates the labels; without one, a label cannot list alternatives
    images: ImageCells | None = None

    def read(self, path: Path) -> list[ExampleRow]:
        return list(replace(self, images=ImageCells(path.parent)).convert_table(self.load_table(path)))

    def load_table(self, path: Path) -> Table:
        return self.selection.load_table(path, self._layout)

    def convert_table(self, table: Table) -> Iterator[ExampleRow]:
        return self.selection.convert_rows(
            table, self._layout, lambda line, row: ExampleRow(line, self.parse_example(row), self._parse_split(row))
        )

    @cached_property
    def _field_names(self) -> list[str]:
        return [*self.program.input_names, *self.program.output_names]

    @cached_property
    def _tools(self) -> list[dict[str, Any]]:
        return [tool.to_json_dict() for tool in self.program.tools or ()]

    @property
    def _layout(self) -> ColumnLayout:
        required = list_required_inputs(self.program.inputs) + sorted(self.required_labels)
        return ColumnLayout(
            [*self._field_names, *_METADATA_COLUMNS], required, get_cell_schemas(self.program, self.metric)
        )

    def _read_labels(self, cells: Cells) -> dict[str, Any]:
        list_names = (self._get_metadata(cells, ANY_OF) or "").replace(",", " ").split()
        if unknown := [name for name in list_names if name not in self.program.output_names]:
            raise SchemaValidationError(f"{ANY_OF} should list output names, got {unknown[0]!r}")
        expected = {}
        for output in self.program.outputs:
            if not is_blank(cell := cells.get(output.name)):
                expected[output.name] = self._read_label(cell, output, is_list=output.name in list_names)
            elif output.name in self.required_labels:
                if not (output.tool_calls or is_nullable(output.json_schema)):
                    raise SchemaValidationError(f"{output.name} is empty")
                expected[output.name] = [] if output.tool_calls else None
            if output.tool_calls and expected.get(output.name):
                expected[output.name] = validate_calls(expected[output.name], self._tools, output.name)
        if self.metric and expected.keys() >= self.metric.required_labels:
            validate_labels(self.metric, expected)
        return expected

    def _read_label(self, cell: Any, output: Field, *, is_list: bool) -> Any:
        if not (self.metric and is_text_field(output)):
            return self.selection.parse_label(cell, output)
        if isinstance(cell, str):  # replies are parsed without reasoning, so a label with it could never match
            cell = remove_reasoning(cell, tags=())
        cells = parse_alternatives(cell, output, is_list=is_list)
        alternatives = list(dict.fromkeys(self.selection.parse_label(cell, output) for cell in cells))
        if "" in alternatives:
            raise SchemaValidationError(f"{output.name} is empty")
        return alternatives if len(alternatives) > 1 else alternatives[0]

    def parse_example(self, cells: Cells) -> PromptOptimizationExample:
        inputs = parse_inputs(cells, self.program.inputs, self.images)
        expected = self._read_labels(cells)
        content = {
            "inputs": inputs,
            "expected": expected,
            "feedback": self._get_metadata(cells, "feedback"),
            "tags": self.selection.extract_tags(cells),
            "group": self._get_metadata(cells, "group"),
            "customer": self._get_metadata(cells, "customer"),
        }
        redacted = redact_private_fields(content, self.program.private_inputs)
        return validate_unicode(
            PromptOptimizationExample(
                **{name: value and redact_secrets(value) for name, value in redacted.items()},
                captured=bool(content["customer"]) or self._is_internal(cells, [inputs, expected]) or None,
            )
        )

    def _is_internal(self, cells: Cells, content: object) -> bool:
        privacy_levels = {self.privacy, (self._get_metadata(cells, "privacy") or "").lower()} - {None, ""}
        if "restricted" in privacy_levels:
            raise SchemaValidationError("is restricted; import it as a trace, and then run `promptward trace redact`")
        if unknown := privacy_levels - {"public", "internal"}:
            raise SchemaValidationError(f"privacy should be public or internal, got {unknown.pop()!r}")
        return "internal" in privacy_levels if privacy_levels else bool(find_identifiers(content))

    def _get_metadata(self, cells: Cells, name: str) -> str | None:
        """Return the text of the metadata column `name`, or None if a program field has that name."""
        return None if name in self._field_names else get_cell_text(cells.get(name))

    def _parse_split(self, cells: Cells) -> Split | None:
        split_name = self._get_metadata(cells, "split")
        if split_name and split_name.lower() not in _SPLIT_NAMES:
            raise SchemaValidationError(f"split should be train, validation or holdout, got {split_name!r}")
        split = _SPLIT_NAMES[split_name.lower()] if split_name else None
        if self.corrections and split not in (None, "train"):
            raise SchemaValidationError(
                f"a correction cannot be in the {split} split: it would bias comparisons against the current prompt"
            )
        return split


def validate_unicode[R: Record](record: R) -> R:
    try:
        _ = record.content_hash
    except ValueError:
        raise SchemaValidationError("contains text that is not valid Unicode") from None
    return record
