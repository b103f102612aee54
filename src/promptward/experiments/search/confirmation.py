"""Tests the search's choice against the active release, on validation examples that did not select it."""

import contextlib
from collections.abc import Callable, Sequence

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import BudgetExceededError
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.search.outcome_cache import StopSearch
from promptward.experiments.search.racing import PairedGain
from promptward.experiments.search.result import Confirmation
from promptward.experiments.statistics.comparison import Unit, compute_unit_means, group_pairs, run_comparison
from promptward.experiments.statistics.paired_test import PairedTest

_ALPHA = 0.07  # for stopping early
_MIN_POOLED_GAIN = 2  # in standard errors


def confirm_candidate(
    units: Sequence[Unit],
    score_pairs: Callable[[list[PromptOptimizationExample]], list[OutcomePair]],
    batch_size: int,
    margin: float,
    panel_differences: Sequence[float],
) -> Confirmation | None:
    """Compare on `units`. Returns None if the budget ends before any pair is scored."""
    scored_pairs: list[OutcomePair] = []

    def score_and_keep(examples: list[PromptOptimizationExample]) -> list[OutcomePair]:
        scored_pairs.extend(pairs := score_pairs(examples))
        return pairs

    test = PairedTest(len(units), _ALPHA, margin, must_win=False)
    with contextlib.suppress(StopSearch, BudgetExceededError):
        run_comparison(units, test, score_and_keep, batch_size)
    if not (pairs := scored_pairs[: sum(map(len, units[: len(test.differences)]))]):
        return None
    seed_score, best_score = compute_unit_means(group_pairs(pairs))
    return Confirmation(
        verdict=test.verdict,
        examples=len(pairs),
        seed_score=seed_score,
        best_score=best_score,
        passed=is_promising(test.differences, panel_differences, margin),
    )


def is_promising(unseen_differences: Sequence[float], panel_differences: Sequence[float], margin: float) -> bool:
    """Return whether the gain over `-margin` is worth an attempt on the holdout, where the gate's test is stricter.

    The panel selected the candidate, so its evidence needs a higher threshold, and cannot outweigh an unseen loss.
    """
    unseen = PairedGain.from_differences(unseen_differences)
    pooled = PairedGain.from_differences([*unseen_differences, *panel_differences])
    return unseen.mean + margin >= unseen.standard_error or (
        unseen.mean + margin > 0 and pooled.mean + margin >= _MIN_POOLED_GAIN * pooled.standard_error
    )
