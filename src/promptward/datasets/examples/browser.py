"""Searches and looks up the training and validation examples. It never returns a holdout example."""

import re
from collections.abc import Iterator
from typing import Literal

from sqlalchemy import select

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import ExampleNotFoundError
from promptward.protocol.schema import format_value
from promptward.protocol.texts import fold_case, iterate_texts
from promptward.store import Reader
from promptward.store.rows import stream_rows
from promptward.store.tables import examples

VisibleSplit = Literal["train", "validation"]
_MIN_ID_LENGTH = 8
_column = examples.c


class ExampleBrowser:
    def __init__(self, session: Reader, prompt_id: str) -> None:
        self._connection = session.connection
        self._prompt_id = prompt_id
        is_visible = (_column.prompt_id == prompt_id) & (_column.split != "holdout")
        self._query = select(_column.split, _column.content).where(is_visible).order_by(_column.example_id)

    def get(self, id_prefix: str) -> tuple[VisibleSplit, PromptOptimizationExample]:
        is_id = len(id_prefix) >= _MIN_ID_LENGTH and re.fullmatch(r"[0-9a-f]+", id_prefix)
        query = self._query.where(_column.example_id >= id_prefix, _column.example_id < f"{id_prefix}g").limit(2)
        if len(rows := self._connection.execute(query).all() if is_id else []) != 1:
            raise ExampleNotFoundError(
                f"{id_prefix!r:.80} does not identify one training or validation example of {self._prompt_id}.",
                next_step=f"promptward dataset rows {self._prompt_id}",
            )
        return rows[0].split, PromptOptimizationExample.model_validate_json(rows[0].content)

    def iterate_matches(
        self, search: str, label: str | None, split: VisibleSplit | None, after: str | None
    ) -> Iterator[tuple[VisibleSplit, PromptOptimizationExample]]:
        """Yield the examples that contain `search`, ignoring case, and that have `label`, by id."""
        query = self._query.where(_column.example_id > (after or ""))
        query = query.where(_column.split == split) if split else query
        # The database narrows the rows by their ASCII words, because JSON escapes and SQLite's case rules differ.
        for word in sorted(re.findall(r"[a-z0-9]+", f"{search} {label or ''}".lower()), key=len)[-3:]:
            query = query.where(
                _column.content.ilike(f"%{word}%") if self._is_postgresql else _column.content.like(f"%{word}%")
            )
        for row_split, content in stream_rows(self._connection, query):
            example = PromptOptimizationExample.model_validate_json(content)
            if _contains_text(example, search) and (label is None or _has_label(example, label)):
                yield row_split, example

    @property
    def _is_postgresql(self) -> bool:
        return self._connection.dialect.name == "postgresql"  # SQLite's LIKE ignores case, and is faster than lower()


def _contains_text(example: PromptOptimizationExample, search: str) -> bool:
    values = [*example.inputs.values(), *example.expected.values(), *(example.tags or {}).values()]
    texts = (*map(format_value, values), *iterate_texts(values), example.feedback or "", example.group or "")
    return any(fold_case(search) in fold_case(text) for text in texts)


def _has_label(example: PromptOptimizationExample, label: str) -> bool:
    values = list(example.expected.values())
    return label in (*map(format_value, values), *iterate_texts(values))
