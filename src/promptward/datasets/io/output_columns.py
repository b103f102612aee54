"""The columns that contain a program's outputs in a table of traces.

For each role, such as `proposed`, a single output is in the column of that name. Several outputs are either one JSON
object in that column, or one column each, such as `proposed_queue`.
"""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from promptward.datasets.examples.labels import is_blank
from promptward.datasets.io.cells import validate_cell
from promptward.datasets.io.columns import Cells, Selection, parse_cell
from promptward.programs.fields import Field
from promptward.programs.release import Program
from promptward.protocol.schema import Schema, SchemaValidationError, is_nullable

OutputRole = Literal["proposed", "accepted", "candidate"]


def get_output_schemas(program: Program, field_schemas: Mapping[str, Schema]) -> dict[str, Schema]:
    """Return the schema of every column that can contain an output."""
    roles = get_args(OutputRole)
    names = program.output_names
    schemas = dict.fromkeys(roles, field_schemas[names[0]] if len(names) == 1 else {})
    return schemas | {f"{role}_{name}": field_schemas[name] for role in roles for name in names}


def build_output_cells(role: OutputRole, output: Mapping[str, Any], program: Program) -> dict[str, Any]:
    names = program.output_names
    return {f"{role}_{name}" if len(names) > 1 else role: output.get(name, "") for name in names}


def read_output(role: OutputRole, cells: Cells, program: Program, selection: Selection) -> dict[str, Any] | None:
    """Return the output for `role`, or None if the row has none.

    An empty cell is a missing value, except for a text output that is proposed or is given inside a JSON object.
    """
    names = program.output_names
    role_cell = cells.get(role)
    column_cells = {name: cells.get(f"{role}_{name}") for name in names}
    object_cells = {}
    if len(names) == 1 and role_cell is not None:
        column_cells = {names[0]: role_cell}
    elif not is_blank(role_cell):
        schema = {"type": "object", "properties": {name: {} for name in names}, "additionalProperties": False}
        object_cells = validate_cell(role_cell, schema, role)
    output = {}
    for field in program.outputs:
        cell = object_cells.get(field.name, column_cells[field.name])
        may_be_empty = field.json_schema.get("type") == "string" and (role == "proposed" or field.name in object_cells)
        if not is_blank(cell) or (may_be_empty and cell is not None):
            output[field.name] = _parse_output_cell(cell, field, selection, strict=role != "proposed")
        elif field.name in object_cells and is_nullable(field.json_schema):
            output[field.name] = None
    return output or None


def _parse_output_cell(cell: Any, field: Field, selection: Selection, *, strict: bool) -> Any:
    """Parse an output cell. Free text is not stripped or renamed, because it is diffed."""
    try:
        if isinstance(cell, str) and field.is_free_text:
            return parse_cell(cell, field)
        return selection.parse_label(cell, field)
    except SchemaValidationError:
        if strict:
            raise
        return cell  # a proposed output may violate its schema
