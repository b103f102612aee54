"""The messages in the outbox. Each is self-contained, so delivery to MLflow reads nothing else from the store."""

import secrets
from typing import Any, Self

from promptward.common.records import Record, TaggedRecord
from promptward.experiments.search.result import SearchResult


class VersionRegistered(TaggedRecord):
    stored_kind = "VersionRegistered"

    prompt_id: str
    version: str
    texts: dict[str, str]
    reason: str
    tags: dict[str, str]


class AliasMoved(TaggedRecord):
    stored_kind = "AliasMoved"

    prompt_id: str
    version: str | None = None  # None removes the alias
    predictors: tuple[str, ...]
    alias: str


class RunFinished(TaggedRecord):
    stored_kind = "RunFinished"

    prompt_id: str
    key: str  # identifies the MLflow run, so that a repeated delivery replaces it
    name: str
    parameters: dict[str, str]
    metrics: dict[str, float | None]

    @classmethod
    def from_result(cls, result: Record, prompt_id: str, name: str, parameters: dict[str, str]) -> Self:
        """Create a message with one metric for each numeric field of `result`."""
        numbers: dict[str, float | None] = {field: value for field, value in result if isinstance(value, int | float)}
        numbers.pop("schema_version", None)
        return cls(prompt_id=prompt_id, key=secrets.token_hex(8), name=name, parameters=parameters, metrics=numbers)


class RunRecorded(TaggedRecord):
    """Names a stored run. Its rows are read at delivery, so the outbox has no copy that `forget` would miss."""

    stored_kind = "RunRecorded"

    prompt_id: str
    run_id: str


class OptimizationFinished(RunFinished):
    stored_kind = "OptimizationFinished"

    result: SearchResult
    publishable_indexes: tuple[int, ...] | None = None  # the candidates that quote no dataset row


class ScoredOutput(Record):
    """One release's output for an example, with its score and the metric's feedback."""

    output: dict[str, Any]
    score: float | None = None
    feedback: str


class ComparisonRow(Record):
    """The baseline's and candidate's results for one validation example or shadowed call; never a holdout example."""

    inputs: dict[str, Any]
    expected: dict[str, Any]
    baseline: ScoredOutput
    candidate: ScoredOutput
    customer: str | None = None
    is_private: bool | None = None  # if true, the row appears in the review and is not sent to MLflow


class ComparisonFinished(RunFinished):
    stored_kind = "ComparisonFinished"

    proposal_id: str
    baseline_name: str
    baseline_metrics: dict[str, float | None]
    diff: str
    rows: tuple[ComparisonRow, ...]


class RowsErased(TaggedRecord):
    """Deletes the examples and traces of the runs with these `keys`. Their aggregate metrics are kept."""

    stored_kind = "RowsErased"

    prompt_id: str
    keys: tuple[str, ...]
    erase_diff: bool | None = None


def format_comparison_key(proposal_id: str, evaluation_hash: str) -> str:
    return f"{proposal_id}-{evaluation_hash}"


OutboxMessage = (
    RowsErased | VersionRegistered | AliasMoved | RunRecorded | RunFinished | OptimizationFinished | ComparisonFinished
)
