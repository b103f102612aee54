"""The stored form of a run."""

from datetime import datetime
from typing import Any, Literal

from promptward.common.records import Record
from promptward.experiments.search.result import SearchResult
from promptward.protocol.texts import iterate_texts
from promptward.redaction.personal_data import contains_personal_data

RunKind = Literal["score", "optimization", "evaluation", "shadow"]


class Run(Record):
    """The summary of a run.

    Attributes:
        run_id: The run's id, such as `run-12`.
        kind: `score`, `optimization`, `evaluation` or `shadow`.
        prompt_id: The prompt.
        prompt_version: The version that ran, or `None` for a text or a model that was not proposed.
        model: The model's name.
        environment: The environment in which it was started.
        person: The person who started it.
        created_at: When it ended.
        source: What `mean` was measured on: `train`, `validation`, `holdout` or `calls`.
        dataset_version: The dataset's version, or `None` if it used other inputs.
        metric_hash: Identifies the metric. Scores from different metrics are not comparable.
        proposal_id: The proposal that it tested or opened, if any.
        stop_reason: Why it ended before every example was scored, or `None` if it is complete.
        verdict: The verdict of an evaluation or a shadow run.
        mean: The mean score of the `scored` examples, or `None` if there are none.
        interval: The 95% confidence interval of `mean`, with each group counted once.
        baseline_mean: The active release's mean on the same examples, if that ran too.
        scored: The number of examples behind `mean`.
        planned: The number of examples that a score run would have scored without a limit.
        calls: The number of model calls, excluding cached replies.
        tokens: The tokens that `calls` used, or `None` if unknown.
        cost_usd: What was paid, in US dollars, or `None` if unknown.
        uncached_cost_usd: What it would have cost with no cached reply, or `None` if unknown.
        tokens_per_example: The mean tokens of one example, cached or not.
        cost_per_example_usd: The mean cost of one example, cached or not.
        latency_ms: The median time of one example's model calls. A cached reply is not a sample.
        latency_p95_ms: The 95th percentile of that time.
    """

    run_id: str = ""
    kind: RunKind
    prompt_id: str
    prompt_version: str | None = None
    model: str
    environment: str
    person: str
    created_at: datetime
    source: Literal["train", "validation", "holdout", "calls"]
    dataset_version: str | None = None
    metric_hash: str
    proposal_id: str | None = None
    stop_reason: str | None = None
    verdict: str | None = None
    mean: float | None = None
    interval: tuple[float, float] | None = None
    baseline_mean: float | None = None
    scored: int = 0
    planned: int | None = None
    calls: int
    tokens: int | None = None
    cost_usd: float | None = None
    uncached_cost_usd: float | None = None
    tokens_per_example: float | None = None
    cost_per_example_usd: float | None = None
    latency_ms: float | None = None
    latency_p95_ms: float | None = None

    @property
    def is_partial(self) -> bool:
        """Whether it ended before every example was scored."""
        return self.stop_reason is not None


class RunRow(Record):
    """One example's result in a run. With `repeats`, it has the mean score and the worst output.

    Attributes:
        example_id: The example's id, which is the hash of its inputs.
        inputs: The inputs.
        expected: The labels when the run was made.
        output: The outputs, or `{"reply": text}` if the reply was unparsable.
        score: The score from 0 to 1, or `None` for an input with no label.
        feedback: The metric's feedback.
        failure: Why the reply could not be scored, such as `unparsable`, or `None`.
        label: The expected category, if the task has categories.
        predicted: The category in the output.
        field_scores: The score of each field, if there are several.
        tags: The example's tags.
        baseline_output: The active release's outputs, if that ran too.
        baseline_score: The active release's score.
        tokens: The tokens of its model calls.
        cost_usd: Their cost in US dollars, cached or not.
        latency_ms: Their duration, or `None` if a reply was cached.
        is_private: Whether it was captured from real users. `is_quotable` also looks for personal data.
    """

    example_id: str
    inputs: dict[str, Any]
    expected: dict[str, Any]
    output: dict[str, Any]
    score: float | None = None
    feedback: str
    failure: str | None = None
    label: str | None = None
    predicted: str | None = None
    field_scores: dict[str, float] | None = None
    tags: dict[str, str] | None = None
    baseline_output: dict[str, Any] | None = None
    baseline_score: float | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    is_private: bool | None = None

    @property
    def is_quotable(self) -> bool:
        """Whether its text may leave the store: it is not private, and has no personal data."""
        texts = iterate_texts([self.inputs, self.expected, self.output])
        return not (self.is_private or any(map(contains_personal_data, texts)))

    def get_metric_vector(self) -> dict[str, float]:
        """Return `score`, and `score.FIELD` for each of `field_scores`."""
        field_scores = {f"score.{name}": score for name, score in (self.field_scores or {}).items()}
        return {} if self.score is None else {"score": self.score} | field_scores


class LabelScores(Record):
    """How well one category is predicted.

    Attributes:
        precision: The fraction of its predictions that are right, or `None` if it was never predicted.
        recall: The fraction of its examples that are predicted right, or `None` if it has none.
        support: The number of its examples.
    """

    precision: float | None = None
    recall: float | None = None
    support: int


class Confusion(Record):
    """One cell of the confusion matrix.

    Attributes:
        label: The expected category.
        predicted: The predicted category.
        count: The number of examples.
    """

    label: str
    predicted: str
    count: int


class GroupScore(Record):
    """The mean score of one field or tag.

    Attributes:
        mean: The mean score, from 0 to 1.
        examples: The number of examples.
    """

    mean: float
    examples: int


class ErrorAnalysis(Record):
    """Where a run's errors are.

    Attributes:
        failures: The number of examples that scored below 1.
        per_label: The precision and recall of each category. It is empty if the task has no categories.
        confusions: The cells of the confusion matrix that are off its diagonal, the largest first.
        per_field: The score of each output or nested field, if there are several.
        per_tag: The score of each tag, as `name=value`.
    """

    failures: int
    per_label: dict[str, LabelScores]
    confusions: tuple[Confusion, ...]
    per_field: dict[str, GroupScore]
    per_tag: dict[str, GroupScore]


class StoredDetails(Record):
    """The parts of a run that a listing does not load."""

    analysis: ErrorAnalysis
    texts: dict[str, str] | None = None  # of a version that was not proposed
    search: SearchResult | None = None
    mirror_key: str | None = None  # identifies the MLflow run that has the rows
