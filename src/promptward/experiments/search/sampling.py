"""Finds the training examples that a candidate fails, and groups similar failures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import batched

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import Outcome
from promptward.experiments.search.candidate import Candidate
from promptward.experiments.search.outcome_cache import OutcomeCache
from promptward.experiments.search.plan import SearchPlan


class FailureSampler:
    """GEPA's default minibatches are random, so for a good prompt they hold few failures."""

    def __init__(
        self,
        outcome_cache: OutcomeCache,
        train: Sequence[PromptOptimizationExample],
        plan: SearchPlan,
        get_failure_type: Callable[[PromptOptimizationExample, Outcome], Hashable],
    ) -> None:
        self._outcome_cache = outcome_cache
        self._is_mistake = outcome_cache.objective.is_mistake
        self._plan = plan
        self._train = train
        self._get_failure_type = get_failure_type
        self._sample_counts: Counter[str] = Counter()
        self._last_failed: dict[str, bool] = {}

    def sample_batches(self, candidate: Candidate) -> list[list[PromptOptimizationExample]]:
        """Return a minibatch of failures for each child. The largest clusters of one type come first."""
        outcomes = self._outcome_cache.get_outcomes(candidate)
        clusters: dict[Hashable, list[PromptOptimizationExample]] = defaultdict(list)
        for example in self._find_failures(candidate):
            clusters[self._get_failure_type(example, outcomes[example.example_id])].append(example)
        failures = [example for cluster in sorted(clusters.values(), key=len, reverse=True) for example in cluster]
        batches = list(batched(failures, self._plan.failures_per_child, strict=False))[: self._plan.children]
        self._sample_counts.update(example.example_id for batch in batches for example in batch)
        return list(map(list, batches))

    def _find_failures(self, candidate: Candidate) -> list[PromptOptimizationExample]:
        """Run examples until enough fail: first an ancestor's failures, then untried examples, then the rest."""
        target_count = self._plan.children * self._plan.failures_per_child
        cached = self._outcome_cache.get_outcomes(candidate)
        self._last_failed |= {example_id: self._is_mistake(outcome) for example_id, outcome in cached.items()}
        priority = {True: 0, None: 1, False: 4}
        queue = sorted(
            (
                example
                for example in self._train
                if example.example_id not in cached or self._is_mistake(cached[example.example_id])
            ),
            key=lambda example: (
                priority[self._last_failed.get(example.example_id)] + 2 * self._sample_counts[example.example_id]
            ),
        )
        failures: list[PromptOptimizationExample] = []
        tried_count = 0
        while len(failures) < target_count and tried_count < len(queue):
            if failures and tried_count >= 5 * target_count:
                break
            batch_size = max(target_count - len(failures), target_count // 2, tried_count // 2)
            batch = queue[tried_count : tried_count + batch_size]
            tried_count += len(batch)
            [outcomes] = self._outcome_cache.evaluate_candidates([(candidate, batch)])
            self._last_failed |= {outcome.example_id: self._is_mistake(outcome) for outcome in outcomes}
            failures += [example for example, outcome in zip(batch, outcomes, strict=True) if self._is_mistake(outcome)]
        # Failures that are already known, and were never reflected on, enlarge the clusters at no cost.
        known_failures = (
            example
            for example in queue[tried_count:]
            if example.example_id in cached and not self._sample_counts[example.example_id]
        )
        return [*failures, *known_failures]
