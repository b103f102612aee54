"""A loop test's definition, in `experiments/<name>.toml`."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import Field

from promptward.common.files import MAX_TABLE_BYTES, check_file_size, read_text, read_toml
from promptward.common.records import Record
from promptward.datasets.io.table_reader import BINARY_SUFFIXES
from promptward.programs.metrics.judges import Criteria
from promptward.protocol.digests import compute_text_digest
from promptward.workspace import Workspace


class LoopTest(Record):
    cases: str  # the path of a table, relative to the workspace root
    sheet: str | None = None
    criteria: Criteria = Field(min_length=1)
    evaluator: str = "outcome_evaluator_main"
    revisor: str = "revisor_main"
    judge: str = "rubric_judge"
    rounds: int = Field(default=2, ge=1, le=10)
    columns: dict[str, str] | None = None
    max_cases: int | None = Field(default=None, ge=1)
    cases_hash: str | None = None  # set when a prompt pins the test

    @property
    def prompt_ids(self) -> set[str]:
        return {self.evaluator, self.revisor, self.judge}

    @classmethod
    def read(cls, workspace: Workspace, name: str) -> Self:
        path = workspace.get_experiment_file(name)
        return cls.parse(read_toml(path), path)

    def pin_cases(self, root: Path) -> Self:
        path = root / self.cases
        if path.suffix.lower() not in BINARY_SUFFIXES:
            return self.replace(cases_hash=compute_text_digest(read_text(path, MAX_TABLE_BYTES)))
        check_file_size(path, MAX_TABLE_BYTES)
        return self.replace(cases_hash=hashlib.sha256(path.read_bytes()).hexdigest())
