"""Tests on simulated, seeded scores. docs/measurements.md reports the results on real scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks import gate
from promptward.experiments.statistics.paired_test import PairedTest, compute_attempt_alpha


def run_paired_test(differences, *, must_win=False, alpha=0.05):
    test = PairedTest(len(differences), alpha, margin=0.05, must_win=must_win)
    while not test.is_finished:
        test.add_difference(differences[len(test.differences)])
    return test


def is_within_five_percent(error_count, trial_count):
    """Use a binomial test, because the true rates are just under 5% and about one sample in four exceeds that."""
    return binomtest(error_count, trial_count, 0.05, alternative="greater").pvalue > 0.05


@pytest.fixture(scope="module")
def matrices():
    rng = np.random.default_rng(0)
    return [gate.simulate_matrix(rng) for _ in range(6)]


@pytest.mark.thorough
def test_power_approaches_a_t_test_with_fewer_examples(matrices):
    results = gate.measure_gate(matrices, 2000, np.random.default_rng(1))
    assert is_within_five_percent(round(2000 * results.false_promotions), 2000)
    assert results.promotions >= 0.85 * results.t_test_promotions
    assert results.examples_used <= 0.4


@pytest.mark.thorough
def test_alpha_spending_bounds_the_error_rate_of_twenty_attempts(matrices):
    assert compute_attempt_alpha(1) == 0.05
    assert sum(map(compute_attempt_alpha, range(1, 10_000))) <= 0.1
    rng = np.random.default_rng(2)
    assert np.mean([gate.has_false_promotion_in_twenty_attempts(matrices, rng) for _ in range(60)]) <= 0.1


@pytest.mark.parametrize(
    ("values", "probabilities"),
    [([-1, 0, 1], [0.1, 0.7, 0.2]), ([-1, 0.05], [1 / 21, 20 / 21]), ([-0.3, 0.1, 0.2], [0.5, 0.3, 0.2])],
    ids=["binary", "many small gains and a rare large loss", "graded"],
)
def test_confidence_bounds_hold_under_optional_stopping(values, probabilities):
    rng = np.random.default_rng(3)
    gain = round(np.dot(values, probabilities), 9)
    intervals = np.array([run_paired_test(rng.choice(values, 80, p=probabilities)).interval for _ in range(400)])
    for miss_count in (np.sum(intervals[:, 0] >= gain), np.sum(intervals[:, 1] <= gain)):
        assert is_within_five_percent(miss_count, 400)


@pytest.mark.parametrize(
    ("differences", "verdict", "max_unit_count"),
    [
        ([1, 0, 1, -1, 1] * 2000, "candidate_better", 80),
        ([-1, 0, -1, 1, -1] * 2000, "candidate_worse", 80),
        ([0.1] * 200, "candidate_better", 40),
        ([0] * 200, "no_material_difference", 200),
        ([0] * 30, "insufficient_data", 30),
        ([], "insufficient_data", 0),
    ],
    ids=lambda value: str(value)[:24],
)
def test_verdict_and_maximum_sample_size(differences, verdict, max_unit_count):
    test = run_paired_test(differences)
    assert test.verdict == verdict
    assert len(test.differences) <= max_unit_count


def test_early_gain_contradicted_by_later_units_is_not_better():
    differences = [1] * 20 + [-1, 0] * 25
    test = PairedTest(len(differences), 0.05, margin=0.05, must_win=True, winner_units=len(differences))
    while not test.is_finished:
        test.add_difference(differences[len(test.differences)])
    assert run_paired_test(differences).verdict == "candidate_better" != test.verdict


def test_futility_stopping_applies_only_with_must_win():
    noise = [1, -1, -1, 1, 0, 0, 0, 0, 0, 0] * 30
    must_win_test = run_paired_test(noise, must_win=True)
    assert (must_win_test.is_futile, must_win_test.verdict) == (True, "insufficient_data")
    assert len(must_win_test.differences) < len(run_paired_test(noise).differences) == 300


def test_one_early_loss_does_not_stop_a_much_better_candidate():
    assert run_paired_test([-1] + [1, 1, 0] * 7, must_win=True).verdict == "candidate_better"


@pytest.mark.parametrize("pattern", [[0] * 10, [1, 1, -1, 0, 0, 0, 0, 0, 0, 0]])
def test_estimated_unit_count_is_sufficient_for_a_verdict(pattern):
    required_count = run_paired_test(pattern).estimate_required_units()
    assert run_paired_test(pattern * (required_count // 10)).verdict != "insufficient_data"
    assert run_paired_test(pattern * (required_count // 30)).verdict == "insufficient_data"


@given(st.lists(st.floats(-1, 1), max_size=60), st.booleans())
def test_net_loss_is_never_candidate_better(differences, must_win):
    test = run_paired_test([-abs(difference) for difference in differences], must_win=must_win)
    assert test.verdict != "candidate_better"
    assert -1 <= test.interval[0] < test.interval[1] <= 1
