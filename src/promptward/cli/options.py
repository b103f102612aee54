"""Arguments and options that several commands share, and their parsers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from promptward.api.constants import Privacy
from promptward.common.files import read_text

if TYPE_CHECKING:
    from promptward.types import SelectionOptions

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

RepeatedOption = list[str] | None

PromptId = Annotated[str, Argument(metavar="ID", help="Prompt id.")]
PromptFilter = Annotated[str | None, Argument(metavar="[ID]", help="Prompt id. Default: all prompts.")]
ProposalId = Annotated[str, Argument(metavar="PROPOSAL", help="Proposal id, such as p-7.")]
Reason = Annotated[str, Option(help="The reason, which is recorded in the journal.")]
Version = Annotated[str | None, Option(help="Prompt version. Default: the active version.")]
Digest = Annotated[str | None, Option(help="The digest printed by the review. Required when not on a terminal.")]
SigningKeyFile = Annotated[
    Path | None, Option(metavar="FILE", help="Your SSH private key, in signed mode. A .pub file uses ssh-agent.")
]

# Budgets
MaxCalls = Annotated[int | None, Option(min=1, help="Maximum number of requests, across all models.")]
MaxTokens = Annotated[int | None, Option(min=1, help="Maximum number of tokens.")]
MaxUsd = Annotated[float | None, Option(help="Maximum cost, in US dollars.")]
MaxSeconds = Annotated[float | None, Option(help="Maximum duration of model calls, in seconds.")]

# Table import
TableFile = Annotated[
    Path, Argument(help="A CSV, TSV, Excel, JSON, JSON Lines or Parquet file. Columns match fields by name.")
]
ColumnMap = Annotated[
    RepeatedOption, Option("--map", metavar="FIELD=COLUMN", help="Read a field from a column with a different name.")
]
ConstantFields = Annotated[
    RepeatedOption, Option("--set", metavar="FIELD=VALUE", help="Set a field to this value in every row.")
]
RowFilter = Annotated[
    RepeatedOption,
    Option(metavar="COLUMN=VALUE", help="Keep only matching rows. Repeat a column to allow several values."),
]
LabelRenames = Annotated[RepeatedOption, Option(metavar="OLD=NEW", help="Rename a label.")]
TagColumns = Annotated[
    RepeatedOption,
    Option("--tag", metavar="COLUMN", help="Keep a column as a tag, for per-tag scores, slices and Python metrics."),
]
ExplodeColumn = Annotated[
    str | None, Option("--each", metavar="COLUMN", help="Expand this column's lists into one row per object.")
]
SheetName = Annotated[
    str | None, Option(metavar="NAME", help="The .xlsx sheet to read, if several have the required columns.")
]

# Calls
Inputs = Annotated[
    RepeatedOption,
    Option("--input", metavar="NAME=VALUE", help="An input value. Repeatable. Lists and objects are JSON."),
]
InputFiles = Annotated[RepeatedOption, Option("--input-file", metavar="NAME=FILE", help="Read an input from a file.")]
Customer = Annotated[str | None, Option(help="The customer that the content belongs to, for `promptward forget`.")]
Project = Annotated[str | None, Option(help="The project that this applies to. Its casebook is used.")]
Instruction = Annotated[str | None, Option(help="An instruction for this call only. It overrides your lessons.")]
PrivacyLevel = Annotated[Privacy, Option("--privacy", help="The highest privacy class of evidence to read.")]


def parse_pairs(arguments: Sequence[str] | None, option_name: str) -> list[tuple[str, str]]:
    for argument in arguments or ():
        if "=" not in argument:
            raise typer.BadParameter(f"{argument!r} has no = between the name and the value.", param_hint=option_name)
    return [(name, value) for name, _, value in (argument.partition("=") for argument in arguments or ())]


def parse_inputs(values: RepeatedOption, files: RepeatedOption) -> dict[str, str]:
    inputs = dict(parse_pairs(values, "--input"))
    return inputs | {name: _read_input_file(Path(file), name) for name, file in parse_pairs(files, "--input-file")}


def _read_input_file(path: Path, name: str) -> str:
    from promptward.api.offline import read_image_file

    return read_image_file(path, name) if path.suffix.lower() in _IMAGE_SUFFIXES else read_text(path)


def parse_selection(
    columns: RepeatedOption,
    constants: RepeatedOption,
    where: RepeatedOption,
    rename: RepeatedOption,
    tags: RepeatedOption = None,
    explode_column: str | None = None,
    sheet: str | None = None,
) -> SelectionOptions:
    allowed_values: dict[str, list[str]] = {}
    for column, value in parse_pairs(where, "--where"):
        allowed_values.setdefault(column, []).append(value)
    return {
        "columns": dict(parse_pairs(columns, "--map")),
        "constants": dict(parse_pairs(constants, "--set")),
        "where": allowed_values,
        "rename": dict(parse_pairs(rename, "--rename")),
        "tags": tags or (),
        "each": explode_column,
        "sheet": sheet,
    }
