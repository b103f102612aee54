"""Writes examples and other rows as CSV or JSON Lines."""

import csv
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from promptward.common.files import check_output_path
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import SPLITS, PromptOptimizationExample, Split
from promptward.datasets.examples.labels import ANY_OF, get_alternatives
from promptward.datasets.io.csv_escaping import escape_cell
from promptward.errors import UnsupportedFormatError
from promptward.programs.release import Program
from promptward.protocol.digests import format_canonical_json
from promptward.store.staging import open_private_file


def check_table_output(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise UnsupportedFormatError(f"{path} should end in .csv or .jsonl.")
    check_output_path(path)


def write_table(
    path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str], null_columns: Container[str] = ()
) -> int:
    """Write `rows` atomically to a file that only its owner can read, and return the row count.

    JSON Lines omits a null value, except in `null_columns`.
    """
    check_table_output(path)
    suffix = path.suffix.lower()
    row_count = 0
    # Without the byte-order mark, Excel does not detect UTF-8.
    with open_private_file(path, "utf-8-sig" if suffix == ".csv" else "utf-8") as file:
        csv_writer = csv.writer(file)
        if suffix == ".csv":
            columns = list(dict.fromkeys(columns))
            csv_writer.writerow(map(escape_cell, columns))
        for row in rows:
            if suffix == ".csv":
                csv_writer.writerow([escape_cell(row.get(name)) for name in columns])
            else:
                values = {name: value for name, value in row.items() if value is not None or name in null_columns}
                file.write(format_canonical_json(values) + "\n")
            row_count += 1
    return row_count


def export_examples(path: Path, dataset: Dataset, program: Program, load_image: Callable[[str], str]) -> int:
    """Write the training and validation examples in importable columns, followed by the provenance columns."""

    def iter_exported() -> Iterator[tuple[Split, PromptOptimizationExample]]:
        return ((split, example) for split in SPLITS if split != "holdout" for example in dataset.iter_examples(split))

    def iter_columns() -> Iterator[str]:
        """Yield the column names lazily: only CSV needs the extra pass that finds the optional ones."""
        yield from (*program.input_names, *program.output_names, "split", "group", "feedback", "customer", "privacy")
        optional_names = set[str]()
        for _, example in iter_exported():
            optional_names.update(example.tags or (), [ANY_OF] if get_alternatives(example.expected, program) else ())
        yield from sorted(optional_names)
        yield from ("evidence_class", "trace_ids", "eligible_for_gepa", "eligible_for_dspy")

    rows = (
        _build_row(split, example, program)
        | {name: load_image(example.inputs.get(name, "")) for name in program.image_inputs}
        for split, example in iter_exported()
    )
    return write_table(path, rows, iter_columns(), program.output_names)


def _build_row(split: Split, example: PromptOptimizationExample, program: Program) -> dict[str, Any]:
    return {
        **(example.provenance.model_dump(mode="json", exclude={"eligible_for_gate"}) if example.provenance else {}),
        "eligible_for_gepa": split == "train",  # reflection may read it
        "eligible_for_dspy": split == "train" and example.is_quotable,  # a prompt may quote it as a demo
        **(example.tags or {}),
        **example.model_dump(include={"group", "feedback", "customer"}),
        "privacy": "internal" if example.captured else "public",
        "split": split,
        ANY_OF: " ".join(get_alternatives(example.expected, program)) or None,
        **example.inputs,
        **example.expected,
    }
