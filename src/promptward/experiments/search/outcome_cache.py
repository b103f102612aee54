"""Runs candidates within the budget, and caches every outcome so that no example runs twice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import Outcome
from promptward.experiments.runner import ExampleJob
from promptward.experiments.search.candidate import Candidate
from promptward.experiments.search.folds import Folds
from promptward.programs.models.budget import Budget
from promptward.programs.release import Release

_EvaluationRequest = tuple[Candidate, Sequence[PromptOptimizationExample]]


class StopSearch(BaseException):
    """Stops the search. It is not an `Exception`, because GEPA would log that and continue."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Objective(Protocol):
    """What a search maximizes: the prompt's metric, or the result of a loop that the prompt is part of."""

    def run_jobs(self, jobs: Sequence[ExampleJob], on_progress: Callable[[], None]) -> list[Outcome]: ...

    def is_mistake(self, outcome: Outcome) -> bool:
        """Return whether reflection can learn from `outcome`."""


class OutcomeCache:
    def __init__(
        self, objective: Objective, budget: Budget, base: Release, folds: Folds, on_run: Callable[[], None]
    ) -> None:
        self.objective = objective
        self.budget = budget
        self.get_reserved_runs: Callable[[], float] = lambda: 0  # reserved for the later stages
        self._base = base
        self._folds = folds
        self._on_run = on_run
        self._outcomes: dict[Candidate, dict[str, Outcome]] = defaultdict(dict)
        self._releases: dict[tuple[Candidate, tuple[int, ...]], Release] = {}
        self._run_count = 0
        self._budget_fraction_used = 0.0

    def get_outcomes(self, candidate: Candidate) -> Mapping[str, Outcome]:
        """Return the outcomes of `candidate` so far, by example id."""
        return self._outcomes[candidate]

    def estimate_remaining_runs(self) -> float:
        """Estimate how many more runs the nearest limit allows, at the average consumption so far."""
        if not self._budget_fraction_used:
            return float("inf")
        return (1 - self.budget.fraction_used) * self._run_count / self._budget_fraction_used + 1e-6

    def evaluate_candidates(self, requests: Iterable[_EvaluationRequest]) -> list[list[Outcome]]:
        """Return the outcomes for each request. Uncached examples run in one batch, to maximize concurrency."""
        requests = list(requests)
        jobs = {
            (candidate, example.example_id): self._build_job(candidate, example)
            for candidate, examples in requests
            for example in examples
            if example.example_id not in self._outcomes[candidate]
        }
        if len(jobs) > max(0, self.estimate_remaining_runs() - self.get_reserved_runs()):
            raise StopSearch(self.budget.nearest_limit)
        fraction_before = self.budget.fraction_used
        outcomes = self.objective.run_jobs(list(jobs.values()), self._on_run)
        for (candidate, example_id), outcome in zip(jobs, outcomes, strict=True):
            self._outcomes[candidate][example_id] = outcome
        self._run_count += len(jobs)
        self._budget_fraction_used += self.budget.fraction_used - fraction_before
        return [[self._outcomes[candidate][row.example_id] for row in examples] for candidate, examples in requests]

    def _build_job(self, candidate: Candidate, example: PromptOptimizationExample) -> ExampleJob:
        demos = self._folds.exclude_from_sets(candidate.demos.sets, example.example_id)
        key = candidate, tuple(map(id, demos.values()))
        if key not in self._releases:
            self._releases[key] = candidate.build_release(self._base, demos)
        return ExampleJob(self._releases[key], example, collect_step_feedback=True)
