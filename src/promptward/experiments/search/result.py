"""The records that describe a search. A `SearchResult` is queued for MLflow, so it has no demonstration rows."""

from typing import Any, Literal

from promptward.common.records import Record
from promptward.experiments.statistics.verdict import Verdict

LimitingFactor = Literal[
    "no_headroom", "label_noise", "stale_pool", "too_few_examples", "token_limit", "budget", "model"
]
_STOP_REASON_MESSAGES = {
    "no_failures": "the best candidate is correct on every training example that it was tried on",
    "no_progress": "no new candidate beat its parent in many consecutive rounds",
    "unusable_reflections": "the reflection model repeatedly returned unusable prompts",
}


class SearchCandidate(Record):
    """A candidate that the search scored.

    Attributes:
        texts: Each predictor's prompt.
        method: How it differs from its parent.
        parent: The index of the candidate that it was derived from.
        demos: The number of demonstrations from the training set that each run sends.
        quotes_rows: Whether it adds a demonstration, or text from a training example.
        gain: Its mean gain over the first candidate, on the examples that both ran on.
        panel_score: Its mean score on the first `examples` examples of the panel.
        examples: The number of panel examples that it ran on. A candidate that loses early has fewer.
        calls: The search's call count when it was scored.
        tokens_per_example: The mean input and output tokens of a run, or None if unknown.
        cost_per_example_usd: The mean cost of a run, or None if unknown.
    """

    texts: dict[str, str]
    method: str | None = None
    parent: int | None = None
    demos: int | None = None
    quotes_rows: bool | None = None
    gain: float
    panel_score: float
    examples: int | None = None
    calls: int
    tokens_per_example: float | None = None
    cost_per_example_usd: float | None = None

    @property
    def character_count(self) -> int:
        """The total length of `texts`."""
        return sum(map(len, self.texts.values()))


class Confirmation(Record):
    """The test of a candidate against the active release, on validation examples that did not select it.

    Attributes:
        verdict: The result of a sequential test like the gate's.
        examples: The number of examples.
        seed_score: The active release's mean score.
        best_score: The candidate's mean score.
        passed: Whether the gain is large enough for a proposal.
    """

    verdict: Verdict
    examples: int
    seed_score: float
    best_score: float
    passed: bool | None = None


class SearchResult(Record):
    """The candidates of a search, and why it stopped.

    Attributes:
        candidates: Every candidate of the opening race, and each later one that was kept. The active prompt is first.
        best: The index of the cheapest candidate that is as good as the race's winner.
        highest: The index of the highest-scoring candidate among those that ran on the most examples.
        best_unquoted: The index of the best candidate that quotes no rows.
        confirmation: The test of `best` against the active release, or None if there was none.
        stop_reason: The name of the limit that ended the search, or `no_failures`, `no_progress` or
            `unusable_reflections`.
        discarded: The number of candidates that were not scored, by reason.
    """

    candidates: tuple[SearchCandidate, ...]
    best: int
    highest: int | None = None
    best_unquoted: int | None = None
    confirmation: Confirmation | None = None
    stop_reason: str
    discarded: dict[str, int]

    def format_explanation(self) -> str:
        """Return why the search stopped and what it found, as text for a person."""
        budget_message = f"the rest of its {self.stop_reason} limit was reserved for confirming a result"
        if confirmation := self.confirmation:
            outcome = (
                f"On {confirmation.examples} unseen examples, the best candidate scored {confirmation.best_score:.1%} "
                f"and the active prompt {confirmation.seed_score:.1%}."
                + ("" if confirmation.passed else " That is not enough for a proposal.")
            )
        elif self.best:
            outcome = "The best candidate could not be confirmed within the limits."
        else:
            outcome = "No candidate beat the active prompt."
        return f"The search stopped because {_STOP_REASON_MESSAGES.get(self.stop_reason, budget_message)}. {outcome}"


class SuspectExample(Record):
    """A training example whose label may be wrong.

    Attributes:
        example_id: The example's id.
        inputs: Its inputs.
        label: Its label.
        suggested_label: The label that its nearest neighbours have instead.
        model_agrees: Whether the model also gave `suggested_label`, or None if it did not run on the example.
    """

    example_id: str
    inputs: dict[str, Any]
    label: str
    suggested_label: str
    model_agrees: bool | None = None


class SearchDiagnosis(Record):
    """Why a search made no proposal.

    Attributes:
        limiting_factor: The most likely cause.
        message: The evidence for it and the remedy, as text for a person.
        suspects: Up to 20 training examples that look mislabelled, the most likely first.
    """

    limiting_factor: LimitingFactor
    message: str
    suspects: tuple[SuspectExample, ...]
