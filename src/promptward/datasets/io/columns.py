"""Selects rows and columns from a table, and parses the cells as their fields' types."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from promptward.datasets.examples.labels import is_blank
from promptward.datasets.examples.rows import build_invalid_rows_error
from promptward.datasets.io.cells import (
    ClassLabel,
    InvalidCell,
    OmittedCell,
    reject_invalid_cells,
    resolve_cell,
    resolve_separators,
)
from promptward.datasets.io.formats.limits import check_cell_lengths
from promptward.datasets.io.image_cells import ImageCells
from promptward.datasets.io.table import IndexedRow, Table, build_missing_column_error, normalize_column_name
from promptward.datasets.io.table_reader import read_table
from promptward.errors import (
    AmbiguousTableError,
    EmptyImportError,
    InvalidArgumentError,
)
from promptward.programs.fields import Field
from promptward.protocol.schema import Schema, SchemaValidationError, format_value, parse_value, validate_value
from promptward.protocol.tools import normalize_calls

Cells = Mapping[str, Any]
_ZERO_WIDTH_CHARACTERS = "\u200b\u2060\ufeff"
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_THOUSANDS_OR_ROUNDED = re.compile(r"\s*-?([1-9]\d{0,2}\.000|\d\.\d+E\+\d+)\s*")


class ColumnLayout(NamedTuple):
    """The columns that a reader reads from a table."""

    names: Sequence[str]
    required: Sequence[str]
    schemas: Mapping[str, Schema]  # for the columns that are program fields


class SelectionOptions(TypedDict, total=False):
    """Keyword arguments that select the rows and columns of an imported file. All are optional.

    Attributes:
        columns: Maps a field name to its column name in the file, where they differ (`--map`).
        where: Maps a column name to the values to keep. A row must match every column (`--where`).
        rename: Maps a label in the file to the label to store (`--rename`).
        tags: Additional columns to store as tags, for subgroup reports and Python metrics.
        constants: Maps a field name to the value that it has in every row (`--set`).
        each: A column that contains lists of objects. Each object becomes a row (`--each`).
        sheet: The name of the worksheet to read from an Excel workbook (`--sheet`).
    """

    columns: Mapping[str, str]
    where: Mapping[str, Collection[str]]
    rename: Mapping[str, str]
    tags: Sequence[str]
    constants: Mapping[str, str]
    each: str | None
    sheet: str | None


@dataclass(frozen=True)
class Selection:
    """The selection for one import. `SelectionOptions` documents the fields."""

    columns: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, Collection[str]] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    tags: Sequence[str] = ()
    constants: Mapping[str, str] = field(default_factory=dict)
    each: str | None = None
    sheet: str | None = None
    _renamed_labels: set[str] = field(default_factory=set, init=False)

    def load_table(self, path: Path, layout: ColumnLayout) -> Table:
        expected_names = self._list_required_columns(layout) or layout.names
        return read_table(path, expected_names, sheet=self.sheet, explode_column=self.each)

    def convert_rows[T](self, table: Table, layout: ColumnLayout, convert: Callable[[int, Cells], T]) -> Iterator[T]:
        """Convert each selected row, given its index and cells. At the end, raise InvalidRowsError with all errors."""
        row_count = 0
        errors = []
        name = table.source.name
        for index, cells in self._select_cells(table, layout):
            row_count += 1
            try:
                check_cell_lengths(cells)
                reject_invalid_cells(cells)
                row = convert(index, cells)
            except SchemaValidationError as error:
                errors.append((index, str(error)))
            if not errors:
                yield row
        if errors:
            raise build_invalid_rows_error(table.source, errors)
        if not row_count:
            raise EmptyImportError(f"{name} has no rows{' that match --where' if self.where else ''}.")
        if unused := self.rename.keys() - self._renamed_labels:
            raise InvalidArgumentError(f"No row of {name} has the label {min(unused)!r}, which is given in --rename.")

    def parse_label(self, cell: Any, field: Field) -> Any:
        if isinstance(cell, str):
            cell = cell.strip().strip(_ZERO_WIDTH_CHARACTERS).strip()
        if not isinstance(cell, dict | list):
            cell = self._rename_label(cell)
        if isinstance(cell, str) and cell in _SPREADSHEET_ERRORS:
            raise SchemaValidationError(f"{field.name} is the spreadsheet error {cell}")
        if field.json_schema.get("type") == "array" and self.rename:
            items = parse_value(cell, {"type": "array"}, field.name) if isinstance(cell, str) else cell
            cell = list(map(self._rename_label, items)) if isinstance(items, list) else items
        return parse_cell(cell, field)

    def extract_tags(self, cells: Cells) -> dict[str, str] | None:
        return {tag: format_value(cells[tag]).strip() for tag in self.tags if not is_blank(cells[tag])} or None

    def _rename_label(self, label: Any) -> Any:
        if (label_text := format_value(label)) not in self.rename:
            return label
        self._renamed_labels.add(label_text)
        return self.rename[label_text]

    def _map_columns(self, layout: ColumnLayout) -> dict[str, str]:
        """Map each field and tag name to its column name in the file."""
        if unknown := (self.columns.keys() | self.constants.keys()) - set(layout.names):
            raise InvalidArgumentError(
                f"--map or --set names the unknown field {min(unknown)}. The fields are {', '.join(layout.names)}."
            )
        names = (*layout.names, *self.tags)
        return {name: self.columns.get(name, name) for name in names if name not in self.constants}

    def _list_required_columns(self, layout: ColumnLayout) -> list[str]:
        sources = self._map_columns(layout)
        names = (*layout.required, *self.columns, *self.tags)
        return [*(sources[name] for name in names if name in sources), *self.where]

    def _select_cells(self, table: Table, layout: ColumnLayout) -> Iterator[tuple[int, Cells]]:
        source_names = self._map_columns(layout)
        positions = self._locate_columns(table, layout)
        rows = self._filter_rows(table, positions)
        columns = {}
        for name, source_name in source_names.items():
            if (position := positions.get(source_name)) is not None:
                schema = layout.schemas.get(name)
                columns[name] = [self._resolve_cell(cells[position], schema) for _, cells in rows]
        numeric_names = (name for name in columns if layout.schemas.get(name, {}).get("type") in ("integer", "number"))
        columns |= resolve_separators({name: columns[name] for name in numeric_names}, table.source.delimiter)
        for (index, _), *cells in zip(rows, *columns.values(), strict=True):
            # Skip blank rows. A row that has none of the keys probably uses other names, which is an error.
            if not all(map(is_blank, cells)) or all(cell is None for cell in cells):
                yield index, dict(zip(columns, cells, strict=True)) | dict(self.constants)

    def _locate_columns(self, table: Table, layout: ColumnLayout) -> dict[str, int]:
        """Return the position of each column that is read or filtered on, and that `table` has."""
        if not table.columns:
            raise EmptyImportError(f"{table.source.name} has no rows.")
        required_names = self._list_required_columns(layout)
        keys = [normalize_column_name(name) for name in table.columns]
        positions = {}
        for name in (*self._map_columns(layout).values(), *self.where):
            key = normalize_column_name(name)
            if keys.count(key) > 1:
                raise AmbiguousTableError(f"{table.source.name} has more than one column named {name}.")
            if key in keys:
                positions[name] = keys.index(key)
            elif name in required_names:
                raise build_missing_column_error(table.source.name, name, table.columns, can_map=name not in self.where)
        return positions

    def _filter_rows(self, table: Table, positions: Mapping[str, int]) -> list[IndexedRow]:
        """Return the rows that have a non-null cell and match `where`."""
        rows = [row for row in table.rows if any(cell is not None for cell in row[1])]
        for name, values in self.where.items():
            row_values = [_list_filter_values(cells[positions[name]]) for _, cells in rows]
            if unmatched := set(values).difference(*row_values):
                raise InvalidArgumentError(
                    f"--where matches no remaining row of {table.source.name} with {name} = {min(unmatched)!r}."
                )
            rows = [row for row, actual in zip(rows, row_values, strict=True) if not actual.isdisjoint(values)]
        return rows

    def _resolve_cell(self, cell: Any, schema: Schema | None) -> Any:
        if isinstance(cell, ClassLabel):
            indices = cell.index if isinstance(cell.index, list) else [cell.index]
            if any(str(index) in self.rename for index in indices):
                return cell.index
        return resolve_cell(cell, schema)


def _list_filter_values(cell: Any) -> set[str]:
    """Return the `where` values that match `cell`."""
    match cell:
        case InvalidCell():
            return set()
        case ClassLabel():
            return {format_value(cell.name), format_value(cell.index)}
    return {format_value(resolve_cell(cell)).strip()}


def parse_inputs(cells: Cells, fields: Sequence[Field], images: ImageCells | None = None) -> dict[str, Any]:
    inputs = {field.name: _parse_input(cells.get(field.name), field, images) for field in fields}
    if all(map(is_blank, inputs.values())):
        raise SchemaValidationError(f"{', '.join(inputs)} is empty")
    return inputs


def list_required_inputs(fields: Sequence[Field]) -> list[str]:
    return [field.name for field in fields if not field.is_omittable]


def _parse_input(cell: Any, field: Field, images: ImageCells | None) -> Any:
    if field.is_omittable and is_blank(cell):
        return [] if field.history else ""
    if cell is None or isinstance(cell, OmittedCell):
        raise SchemaValidationError(f"{field.name} is missing")
    return (images or ImageCells()).parse_cell(cell, field.name) if field.image else parse_cell(cell, field)


def parse_cell(cell: Any, field: Field) -> Any:
    if field.tool_calls:
        cell = normalize_calls(parse_value(cell, {}, field.name) if isinstance(cell, str) else cell, field.name)
    if isinstance(cell, str) and field.json_schema.get("type") == "integer" and _THOUSANDS_OR_ROUNDED.fullmatch(cell):
        raise SchemaValidationError(
            f"{field.name} is {cell.strip()}, which may have a thousands separator or be rounded; use plain digits"
        )
    if isinstance(cell, str) or (field.json_schema.get("type") == "string" and isinstance(cell, int | float)):
        return parse_value(format_value(cell), field.json_schema, field.name)
    return validate_value(cell, field.json_schema, field.name)


def get_cell_text(cell: Any) -> str | None:
    return None if is_blank(cell) else format_value(cell).strip()
