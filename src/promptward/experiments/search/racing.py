"""Compares candidates on shared examples. They are scored on growing prefixes of the panel, and losers are dropped."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import Outcome
from promptward.experiments.search.candidate import Candidate
from promptward.experiments.search.outcome_cache import OutcomeCache
from promptward.experiments.search.plan import list_rung_sizes
from promptward.programs.models.usage import Usage

CHARACTERS_PER_TOKEN = 4  # an estimate, for sizing a candidate before it runs
_OPENING_SURVIVORS = (3, 2, 1)
# Thresholds, in standard errors of a paired difference.
_MAX_OPENING_DEFICIT = 2
_MAX_CHILD_DEFICIT = 0.5
_MIN_CHILD_GAIN = 0.5
_CLEAR_GAIN = 3
_EQUIVALENCE_MARGIN = 0.03


class PairedGain(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def from_differences(cls, differences: Sequence[float]) -> Self:
        """The variance includes one pseudo-observation, so that a few ties do not prove equality."""
        if not differences:
            return cls(0, 1)
        mean = fmean(differences)
        pseudo_difference = max(map(abs, differences)) or 1
        squares = sum((difference - mean) ** 2 for difference in differences) + pseudo_difference**2
        return cls(mean, math.sqrt(squares) / len(differences))


class Race:
    """Keeps the scored candidates, with the seed first, and the leader among them."""

    def __init__(
        self,
        seed: Candidate,
        outcome_cache: OutcomeCache,
        panel: Sequence[PromptOptimizationExample],
        max_prompt_tokens: int | None,
    ) -> None:
        self.leader = seed
        self.panel = panel
        self.call_counts = {seed: 0}  # the search's call count when each candidate was scored
        self._seed = seed
        self._outcome_cache = outcome_cache
        self._max_prompt_tokens = max_prompt_tokens

    def run_opening(self, prior_gains: Mapping[Candidate, float]) -> None:
        """Find the leader by successive halving. A candidate's prior gain decides when the scores are close."""
        candidates = list(prior_gains)
        for rung_size, survivor_count in zip(list_rung_sizes(len(self.panel)), _OPENING_SURVIVORS, strict=False):
            self._score_candidates(candidates, rung_size)
            for candidate in candidates:
                self._register_candidate(candidate)
            outcomes = [outcome for candidate in candidates for outcome in self.list_outcomes(candidate)]
            if rung_size < len(self.panel) // 2 and not any(outcome.score for outcome in outcomes):
                continue  # nothing tells the candidates apart yet
            ranked = self._rank_openers(self._select_within_limit(candidates), prior_gains, rung_size)
            self.leader = next(iter(ranked), self.leader)
            candidates = [
                candidate
                for candidate in ranked[:survivor_count]
                if (gain := self.compute_gain(candidate, self.leader)).mean
                > -_MAX_OPENING_DEFICIT * gain.standard_error
            ]
            if len(candidates) < 2:
                return

    def measure_leader_gain(self) -> None:
        """Score the seed, which may have lost on few examples, on more rungs until the leader's gain is clear."""
        if self.leader == self._seed:
            return
        for rung_size in list_rung_sizes(len(self.panel)):
            gain = self.compute_gain(self.leader, self._seed)
            if gain.mean >= _CLEAR_GAIN * gain.standard_error:
                return
            self._score_candidates([self.leader, self._seed], rung_size)

    def challenge_parent(self, parent: Candidate, children: Sequence[Candidate]) -> Candidate | None:
        """Return the best child if it beats `parent` on the whole panel, or ties with it and is cheaper."""
        for rung, rung_size in enumerate(list_rung_sizes(len(self.panel))):
            if not children:
                return None
            self._score_candidates([parent, *children], rung_size)
            gains = {child: self.compute_gain(child, parent) for child in self._select_within_limit(children)}
            ranked = sorted(gains, key=lambda child: (-gains[child].mean, self.get_cost(child)))
            children = [
                child
                for child in ranked[: 1 if rung else math.ceil(len(ranked) / 2)]
                if gains[child].mean >= -_MAX_CHILD_DEFICIT * gains[child].standard_error * (rung == 0)
            ]
        if not children or not self._is_improvement(winner := children[0], parent):
            return None
        self._register_candidate(winner)
        if parent == self.leader or self._is_improvement(winner, self.leader):
            self.leader = winner
        return winner

    def try_smaller(self, variant: Candidate, original: Candidate) -> bool:
        """Return whether `variant` is as good as the leader, and cheaper than `original`."""
        for rung_size in list_rung_sizes(len(self.panel)):
            self._score_candidates([self.leader, variant], rung_size)
            if self.compute_gain(variant, self.leader).mean < -_EQUIVALENCE_MARGIN:
                return False
        self._register_candidate(variant)
        return self._is_as_good(variant) and self.get_cost(variant) < self.get_cost(original)

    def select_cheapest(self) -> Candidate:
        """Return the cheapest candidate that is as good as the leader."""
        return min(
            [self.leader, *filter(self._is_as_good, self._select_within_limit(list(self.call_counts)))],
            key=self.get_cost,
        )

    def list_outcomes(self, candidate: Candidate) -> list[Outcome]:
        outcomes = self._outcome_cache.get_outcomes(candidate)
        return [outcomes[example.example_id] for example in self.panel if example.example_id in outcomes]

    def compute_gain(self, candidate: Candidate, reference: Candidate) -> PairedGain:
        return PairedGain.from_differences(self.list_differences(candidate, reference))

    def list_differences(self, candidate: Candidate, reference: Candidate) -> list[float]:
        """Return the score of `candidate` minus that of `reference`, for each panel example that both ran on."""
        others = self._outcome_cache.get_outcomes(reference)
        return [
            outcome.score - others[outcome.example_id].score
            for outcome in self.list_outcomes(candidate)
            if outcome.example_id in others
        ]

    def get_cost(self, candidate: Candidate) -> tuple[float, int, int]:
        """Return a sort key: the tokens per run if the provider reports them, and then the candidate's size.

        Tokens are counted on the first rung, which every candidate shares.
        """
        outcomes = self.list_outcomes(candidate)[: list_rung_sizes(len(self.panel))[0]]
        tokens = Usage.total(outcome.usage for outcome in outcomes).tokens or 0
        return tokens / max(1, len(outcomes)), candidate.demos.count_per_call, candidate.character_count

    def is_within_limit(self, candidate: Candidate) -> bool:
        outcomes = self.list_outcomes(candidate)
        input_tokens = Usage.total(outcome.usage for outcome in outcomes).input_tokens
        if input_tokens is None:
            input_tokens = len(outcomes) * candidate.character_count // CHARACTERS_PER_TOKEN
        return not self._max_prompt_tokens or input_tokens <= self._max_prompt_tokens * len(outcomes)

    def _rank_openers(
        self, candidates: Sequence[Candidate], prior_gains: Mapping[Candidate, float], rung_size: int
    ) -> list[Candidate]:
        """Sort by the posterior mean gain. Of candidates with identical scores, only the cheapest is kept."""
        scores = {
            candidate: tuple(outcome.score for outcome in self.list_outcomes(candidate)[:rung_size])
            for candidate in sorted(candidates, key=self.get_cost)
        }
        cheapest = {candidate_scores: candidate for candidate, candidate_scores in reversed(scores.items())}

        def compute_posterior(candidate: Candidate) -> float:
            # The prior is worth more examples when the scores are noisy: their variance over the prior's, 0.15 ** 2.
            mean = fmean(score for values in cheapest for score in values)
            variance = fmean((score - mean) ** 2 for values in cheapest for score in values)
            return sum(scores[candidate]) + prior_gains[candidate] * variance / 0.15**2

        return sorted(
            cheapest.values(), key=lambda candidate: (-compute_posterior(candidate), self.get_cost(candidate))
        )

    def _is_improvement(self, candidate: Candidate, reference: Candidate) -> bool:
        gain = self.compute_gain(candidate, reference)
        is_cheaper = self.get_cost(candidate) < self.get_cost(reference)
        return gain.mean >= (0 if is_cheaper else _MIN_CHILD_GAIN * gain.standard_error)

    def _is_as_good(self, candidate: Candidate) -> bool:
        gain = self.compute_gain(candidate, self.leader)
        has_enough_examples = len(self.list_differences(candidate, self.leader)) >= len(self.list_outcomes(self.leader))
        return has_enough_examples and gain.mean - gain.standard_error >= -_EQUIVALENCE_MARGIN

    def _select_within_limit(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return list(filter(self.is_within_limit, candidates))

    def _score_candidates(self, candidates: Sequence[Candidate], example_count: int) -> None:
        self._outcome_cache.evaluate_candidates((candidate, self.panel[:example_count]) for candidate in candidates)

    def _register_candidate(self, candidate: Candidate) -> None:
        self.call_counts.setdefault(candidate, int(self._outcome_cache.budget.counted.call_count))
