"""Explains what limits a search that found nothing, and finds the examples that look mislabelled."""

from collections import Counter
from collections.abc import Iterator, Mapping

from promptward.experiments.outcome import Outcome
from promptward.experiments.search.result import LimitingFactor, SearchDiagnosis, SearchResult, SuspectExample
from promptward.experiments.search.training_set import NEIGHBOUR_COUNT, TrainingSet
from promptward.programs.release import Release

_MAX_SUSPECTS = 20
_HEADROOM_SCORE = 0.95
_MIN_NOISY_SHARE = 0.05
_MIN_EXAMPLES = 50
_MIN_POOL_GROWTH = 0.2


def diagnose_search(
    result: SearchResult,
    training_sets: Mapping[str, TrainingSet],
    outcomes: Mapping[str, Outcome],
    example_counts: tuple[int, int],
    active: Release,
    *,
    exceeds_token_limit: bool,
) -> SearchDiagnosis:
    """`outcomes` are those of the best candidate, and `example_counts` the sizes of train and validation."""
    training_set = max(training_sets.values(), key=lambda training_set: len(training_set.neighbour_labels))
    suspects = sorted(_iterate_suspects(training_set, outcomes), key=lambda suspect: not suspect.model_agrees)
    analyzed_count = len(training_set.neighbour_labels)
    seed = result.candidates[0]
    train_count, validation_count = example_counts
    factor: LimitingFactor
    if exceeds_token_limit:
        factor = "token_limit"
        message = "No candidate fits in max_prompt_tokens. Raise it, or shorten the prompt."
    elif seed.panel_score >= _HEADROOM_SCORE and result.candidates[result.best].gain <= 1 - _HEADROOM_SCORE:
        factor = "no_headroom"
        message = (
            f"The prompt already scores {seed.panel_score:.1%} on {seed.examples} examples. "
            "Add harder examples, or try a cheaper model with --model."
        )
    elif len(suspects) >= max(3, _MIN_NOISY_SHARE * analyzed_count):
        factor = "label_noise"
        message = (
            f"{len(suspects):,} of {analyzed_count:,} training examples have a label that similar examples "
            "contradict. Check those labels."
        )
    elif stale_pool := _find_stale_pool(active, training_sets):
        pool_size, new_row_count = stale_pool
        factor = "stale_pool"
        message = (
            f"The active release retrieves from {pool_size:,} examples, and lacks {new_row_count:,} others. The "
            "search did not confirm a gain from them, but the gate can test that on the holdout."
        )
    elif min(example_counts) < _MIN_EXAMPLES:
        factor = "too_few_examples"
        message = (
            f"With {train_count} training and {validation_count} validation examples, only a large gain can be "
            f"detected. Import more: at least {_MIN_EXAMPLES} of each."
        )
    elif result.stop_reason.startswith("max_"):
        factor = "budget"
        message = f"The budget ended the search before it converged. Raise {result.stop_reason}."
    else:
        factor = "model"
        message = "No change to the prompt corrected the errors. Try a stronger reflection model or task model."
    return SearchDiagnosis(limiting_factor=factor, message=message, suspects=tuple(suspects[:_MAX_SUSPECTS]))


def _find_stale_pool(active: Release, training_sets: Mapping[str, TrainingSet]) -> tuple[int, int] | None:
    """Return the size of the first pool that a refresh would enlarge enough, and the number of rows it would add."""
    for predictor, demo_set in (active.demos or {}).items():
        pool_size = len(demo_set.rows)
        new_row_count = len(training_sets[predictor].quotable_rows) - pool_size
        if demo_set.retrieval and new_row_count >= _MIN_POOL_GROWTH * pool_size:
            return pool_size, new_row_count
    return None


def _iterate_suspects(training_set: TrainingSet, outcomes: Mapping[str, Outcome]) -> Iterator[SuspectExample]:
    """Yield the rows whose neighbours agree on another label, unless the model gave the row's own label."""
    for row, labels in training_set.neighbour_labels:
        label = training_set.format_label(row.outputs)
        outcome = outcomes.get(row.example_id)
        if not (labels and label) or label in labels or (outcome and outcome.score == 1):
            continue
        [(suggested_label, vote_count)] = Counter(labels).most_common(1)
        if suggested_label and vote_count >= NEIGHBOUR_COUNT - 1:
            yield SuspectExample(
                example_id=row.example_id,
                inputs=row.inputs,
                label=label,
                suggested_label=suggested_label,
                model_agrees=training_set.format_label(outcome.output) == suggested_label if outcome else None,
            )
