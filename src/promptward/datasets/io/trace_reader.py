"""Converts a table's rows to edit traces, and builds the review sheet for a sample of calls."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from promptward.datasets.examples.labels import get_cell_schemas, is_blank
from promptward.datasets.io.columns import (
    Cells,
    ColumnLayout,
    Selection,
    get_cell_text,
    list_required_inputs,
    parse_inputs,
)
from promptward.datasets.io.example_reader import validate_unicode
from promptward.datasets.io.image_cells import ImageCells
from promptward.datasets.io.output_columns import OutputRole, build_output_cells, get_output_schemas, read_output
from promptward.datasets.io.table import Table, build_missing_column_error
from promptward.datasets.traces.records import EditTrace, RecordedCall
from promptward.errors import EmptyImportError, PromptwardError
from promptward.programs.metrics.registry import Metric, validate_labels
from promptward.programs.release import Program
from promptward.protocol.evidence import Privacy
from promptward.protocol.schema import SchemaValidationError, format_value
from promptward.protocol.secrets import SECRET_PLACEHOLDER
from promptward.protocol.texts import PRIVATE_PLACEHOLDER, fold_case
from promptward.redaction.identifiers import REMOVED_PLACEHOLDER

_TEXT_COLUMNS = ("reason", "person", "group", "customer")
_ENUM_COLUMNS = ("evidence_class", "capture_moment", "privacy")
_DECISIONS = {
    **dict.fromkeys(("accept", "accepted", "yes", "true", "1"), "accept"),
    **dict.fromkeys(("reject", "rejected", "no", "false", "0"), "reject"),
    "skip": "skip",
    "candidate": "candidate",  # on a shadow run's sheet
}
_DECISION_WORD = re.compile(r"\b(accept(ed)?|reject(ed)?|skip|yes|no|true|false)\b", re.IGNORECASE)
_REDACTION_MARKERS = (PRIVATE_PLACEHOLDER, SECRET_PLACEHOLDER, REMOVED_PLACEHOLDER)


@dataclass(frozen=True)
class TraceReader:
    prompt_id: str
    program: Program
    metric: Metric
    find_call: Callable[[str], RecordedCall]
    selection: Selection = Selection()  # noqa: RUF009
    privacy: Privacy = "internal"
    sampled: bool = False
    images: ImageCells | None = None

    def read(self, path: Path) -> tuple[Iterator[EditTrace], Sequence[str]]:
        """Return the traces and the file reader's skip reasons. An unreviewed row with a call id gives no trace.

        The iterator raises for an invalid row, so store its traces in one transaction.
        """
        schemas = get_cell_schemas(self.program, self.metric)
        schemas = {name: schemas[name] for name in self.program.input_names} | get_output_schemas(self.program, schemas)
        layout = ColumnLayout([*schemas, "decision", "call_id", "at", *_TEXT_COLUMNS, *_ENUM_COLUMNS], (), schemas)
        table = self.selection.load_table(path, layout)
        traces = filter(
            None, self.selection.convert_rows(table, layout, lambda _, row: self._parse_file_row(table, row))
        )
        if not (first_trace := next(traces, None)):
            raise EmptyImportError(
                f"No row of {path} has been reviewed: the columns decision and accepted are empty in every row."
            )
        return chain([first_trace], traces), table.source.skipped

    def parse_trace(self, cells: Cells) -> EditTrace | None:
        call_id = self._get_metadata(cells, "call_id")
        call = self.find_call(call_id) if call_id else None
        if call and call.prompt_id != self.prompt_id:
            raise SchemaValidationError(f"the call {call_id} belongs to {call.prompt_id}, not to {self.prompt_id}")
        proposed = call.output if call else self.parse_output(cells, "proposed")
        judgment = self._parse_judgment(cells, proposed)
        if judgment is None and call:
            return None
        if call:
            self._check_matches_call(cells, call)
        if judgment is None and all(map(is_blank, (proposed or {}).values())):
            raise SchemaValidationError("has neither a proposed nor an accepted output")
        if judgment and "accepted" in judgment:
            self.validate_label((proposed or {}) | judgment["accepted"])
        details = {name: self._get_metadata(cells, name) for name in _TEXT_COLUMNS}
        details |= {name: (self._get_metadata(cells, name) or "").lower() for name in _ENUM_COLUMNS}
        details = {name: value for name, value in details.items() if value}
        fields = {**(judgment or {}), **details, "at": _parse_timestamp(self._get_metadata(cells, "at"))}
        privacy = "restricted" if self.privacy == "restricted" else details.get("privacy", self.privacy)
        if call:
            if call.customer and details.get("customer", call.customer) != call.customer:
                raise SchemaValidationError("has a different customer than its call")
            effective_privacy = "restricted" if privacy == "restricted" else call.privacy
            return call.build_trace(
                **fields | {"privacy": effective_privacy, "group": call.group or details.get("group")}
            )
        inputs = parse_inputs(cells, self.program.inputs, self.images)
        tags = self.selection.extract_tags(cells)
        subject_fields = {"prompt_id": self.prompt_id, "inputs": inputs, "tags": tags, "proposed": proposed}
        return EditTrace.parse(subject_fields | fields | {"privacy": privacy, "sampled": self.sampled or None}, "It")

    def validate_label(self, label: dict[str, Any]) -> None:
        """Raise SchemaValidationError if the metric cannot score `label`. A partial label is not checked."""
        if not any(is_blank(label.get(name)) for name in self.metric.required_labels):
            validate_labels(self.metric, label)

    def _parse_file_row(self, table: Table, cells: Cells) -> EditTrace | None:
        """Parse one row. A missing column aborts the import, so that it is reported once and not for every row."""
        required_inputs = [] if "call_id" in cells else list_required_inputs(self.program.inputs)
        missing_columns = [name for name in required_inputs if name not in cells]
        if not any(name.startswith(("accepted", "decision")) for name in cells):
            missing_columns.append("accepted")
        if missing_columns:
            raise build_missing_column_error(table.source.name, missing_columns[0], table.columns)
        try:
            trace = self.parse_trace(cells)
        except PromptwardError as error:
            raise SchemaValidationError(" ".join(str(error).removeprefix("It is not valid:").split())) from None
        if trace and not self._get_metadata(cells, "decision"):
            self._reject_decision_as_label(trace)
        return trace and validate_unicode(trace)

    def _parse_judgment(self, cells: Cells, proposed: dict[str, Any] | None) -> dict[str, Any] | None:
        decision_text = self._get_metadata(cells, "decision")
        accepted = self.parse_output(cells, "accepted")
        decision = _DECISIONS.get(decision_text.lower()) if decision_text else None
        is_sheet = any(name.startswith(("call_id", "candidate")) for name in cells)
        if decision_text and not decision:
            raise SchemaValidationError(f"decision should be accept, reject or skip, got {decision_text!r}")
        if decision == "accept" and is_sheet and accepted and (proposed or {}) | accepted != proposed:
            raise SchemaValidationError("accepts the output and also corrects it; leave one of the two empty")
        if decision == "accept":
            return {"accepted": {}}
        if decision == "skip":
            return {}
        if decision == "candidate" and not (accepted := self.parse_output(cells, "candidate")):
            raise SchemaValidationError("has the decision candidate, but no candidate output")
        if accepted:
            return {"accepted": accepted}
        return {"good": False} if decision else None

    def _reject_decision_as_label(self, trace: EditTrace) -> None:
        for name in (field.name for field in self.program.outputs if field.is_free_text):
            proposed, accepted = (str((output or {}).get(name)).strip() for output in (trace.proposed, trace.accepted))
            if _DECISION_WORD.fullmatch(accepted) and not _DECISION_WORD.search(proposed):
                raise SchemaValidationError(
                    f"has {accepted!r} in the column accepted, which is for the correct output; move it to the column "
                    "decision or, if it is the correct output, set decision to reject"
                )

    def _check_matches_call(self, cells: Cells, call: RecordedCall) -> None:
        """Reject a row that differs from its call: a wrong column was edited, or one column was sorted separately."""
        input_values = {name: cells.get(name) for name in self.program.input_names}
        for name, cell in (input_values | (self.parse_output(cells, "proposed") or {})).items():
            if _is_different(cell, (call.inputs | (call.output or {})).get(name)):
                raise SchemaValidationError(
                    f"{name} differs from the call {call.call_id}; put corrections in the column accepted"
                )

    def parse_output(self, cells: Cells, role: OutputRole) -> dict[str, Any] | None:
        return read_output(role, cells, self.program, self.selection)

    def _get_metadata(self, cells: Cells, name: str) -> str | None:
        return get_cell_text(cells.get(f"trace.{name}" if name in self.program.input_names else name))


def build_review_rows(calls: Iterable[RecordedCall], program: Program) -> Iterator[dict[str, Any]]:
    for call in calls:
        yield {
            "call_id": call.call_id,
            **{name: call.inputs.get(name) for name in program.input_names},
            **build_output_cells("proposed", call.output or {}, program),
            "decision": "",
            **build_output_cells("accepted", {}, program),
            "reason": "",
        }


def _is_different(cell: Any, stored: Any) -> bool:
    """Compare letters only, ignoring redacted values and what spreadsheets do to numbers, dates and long texts."""
    if is_blank(cell) or not isinstance(stored, str) or any(marker in stored for marker in _REDACTION_MARKERS):
        return False
    return _extract_letters(stored) not in ("", _extract_letters(format_value(cell)))


def _extract_letters(text: str) -> str:
    return re.sub(r"[\W\d]", "", fold_case(text)[:1000])


def _parse_timestamp(text: str | None) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise SchemaValidationError(f"at should be a time such as 2027-01-31T09:30:00Z, got {text!r}") from None
    return parsed.replace(tzinfo=UTC) if parsed and not parsed.tzinfo else parsed
