"""Imports an OpenAI fine-tuning file. Each line is a chat, and its last assistant message is the label."""

from collections import Counter
from pathlib import Path
from typing import Any

from promptward.datasets.io.table_reader import read_table
from promptward.integrations.importers.datasets.rows import (
    ImportedRows,
    extract_chat_cells,
    extract_output_cells,
)
from promptward.programs.release import Program
from promptward.protocol.schema import SchemaValidationError


def read_rows(path: Path, program: Program, sheet: str | None) -> ImportedRows:
    table = read_table(path, ["messages", "input"], sheet=sheet, can_map=False)
    unit = table.source.unit
    imported = ImportedRows.from_items(table.iter_objects(), unit, lambda chat: _convert_chat(chat, program))
    system_counts = Counter(row["system"] for row in imported.rows.values())
    if len(system_counts) > 1 and "system" not in program.input_names:
        # A chat with a different system message is an example of a different task.
        [(usual_system, _)] = system_counts.most_common(1)
        for line in [line for line, row in imported.rows.items() if row["system"] != usual_system]:
            del imported.rows[line]
            imported.skipped.append(f"{unit} {line}: its system message differs from the most common one")
    return imported


def _convert_chat(chat: dict[str, Any], program: Program) -> dict[str, Any]:
    messages = chat.get("messages")
    if isinstance(chat.get("input"), dict) and isinstance(chat.get("preferred_output"), list):
        messages = [*chat["input"].get("messages", ()), *chat["preferred_output"]]
    if not isinstance(messages, list) or not messages or not all(isinstance(message, dict) for message in messages):
        raise SchemaValidationError("it has no list of messages")
    *request_messages, reply = messages
    if reply.get("role") != "assistant" or reply.get("weight") in (0, "0"):
        raise SchemaValidationError("it does not end with an assistant message of non-zero weight")
    return extract_chat_cells(request_messages, program) | extract_output_cells(reply, program)
