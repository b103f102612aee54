"""Runs the stages of one search."""

import contextlib
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from promptward.common.progress import ProgressCallback
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import BudgetExceededError
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.rejections import require_mostly_answered
from promptward.experiments.runner import Runner
from promptward.experiments.search.candidate import Candidate, Texts
from promptward.experiments.search.confirmation import confirm_candidate
from promptward.experiments.search.diagnosis import diagnose_search
from promptward.experiments.search.evolution import Evolution
from promptward.experiments.search.folds import Folds
from promptward.experiments.search.labelled_rows import MAX_POOL_SIZE
from promptward.experiments.search.opening import OpeningBuilder
from promptward.experiments.search.outcome_cache import Objective, OutcomeCache, StopSearch
from promptward.experiments.search.plan import (
    MIN_CONFIRMATION_EXAMPLES,
    MIN_RUNS,
    SearchPlan,
    SearchSettings,
    allocate_runs,
    count_panel_validation_units,
    list_rung_sizes,
)
from promptward.experiments.search.predictors import build_labelled_rows, iterate_bootstrapped_rows, list_predictors
from promptward.experiments.search.proposers import PROPOSERS
from promptward.experiments.search.pruning import prune_leader
from promptward.experiments.search.racing import CHARACTERS_PER_TOKEN, Race
from promptward.experiments.search.reflection import Reflector
from promptward.experiments.search.result import Confirmation, SearchCandidate, SearchDiagnosis, SearchResult
from promptward.experiments.search.tool_proposer import ToolDescriptionProposer
from promptward.experiments.search.training_set import TrainingSet
from promptward.experiments.statistics.comparison import Unit, build_units
from promptward.programs.demos import Demo
from promptward.programs.models.usage import Usage
from promptward.programs.release import Release
from promptward.prompts.lint import LintFinding, PromptLinter
from promptward.protocol.tools import TOOLS_TEXT

_MAX_TRAIN_EXAMPLES = 4 * MAX_POOL_SIZE
_MAX_VALIDATION_UNITS = 1000
_MAX_PLANNED_RUNS = 20_000
_MAX_DEMO_CHARACTERS = 6000  # in one run


@dataclass(frozen=True)
class SearchTask:
    active: Release
    seed: Release  # the active release, with another model if the search is for one
    margin: float  # the loss that is acceptable in return for that model
    train: Sequence[PromptOptimizationExample]
    validation: Sequence[PromptOptimizationExample]
    labelled: Sequence[PromptOptimizationExample] | None  # the source of demonstrations, if that is not `train`
    objective: Objective
    linter: PromptLinter
    find_lint_errors: Callable[[Texts], Sequence[LintFinding]]
    quotes_rows: Callable[[Texts], bool]


class SearchOutput(NamedTuple):
    result: SearchResult
    winner: Release | None  # the confirmed candidate
    diagnosis: SearchDiagnosis | None  # set if there is no winner
    pairs: Sequence[OutcomePair]  # the best candidate on the examples of its confirmation


class PromptSearch:
    def __init__(
        self, task: SearchTask, settings: SearchSettings, plan: SearchPlan, runner: Runner, progress: ProgressCallback
    ) -> None:
        self._task = task
        self._settings = settings
        self._plan = plan
        self._runner = runner
        self._progress = progress
        self._rng = random.Random(settings.seed)
        self._train = _sample_examples(task.train, task.seed, self._rng)
        self._labelled = self._train if task.labelled is None else _sample_examples(task.labelled, task.seed, self._rng)
        self._units = build_units(task.validation, shuffle_seed=str(settings.seed))[:_MAX_VALIDATION_UNITS]
        validation = [example for unit in self._units for example in unit]
        self._folds = Folds([*self._train, *validation, *(() if task.labelled is None else self._labelled)])
        self._seed = Candidate.from_release(task.seed, "the active prompt")
        self._outcome_cache = self._create_outcome_cache(task.seed)
        self._predictors = list_predictors(task.seed.program, runner.get_executor(task.seed).module)
        self._training_sets = {
            name: self._create_training_set(build_labelled_rows(fields, task.seed.program, self._labelled))
            for name, fields in self._predictors.items()
        }
        self._discarded = Counter[str]()
        self._confirmation_pairs: list[OutcomePair] = []
        borrowed_count = count_panel_validation_units(plan, len(self._train), len(self._units))
        panel = [*(unit[0] for unit in self._units[:borrowed_count]), *self._train][: plan.panel]
        self._units = self._units[borrowed_count:]
        self._race = Race(self._seed, self._outcome_cache, panel, settings.max_prompt_tokens)

    def run(self) -> SearchOutput:
        race = self._race
        self._measure_seed()
        self._outcome_cache.get_reserved_runs = self._estimate_confirmation_runs
        with _capture_stop_reason() as stop_reasons:
            training_sets = self._training_sets | self._bootstrap_training_sets()
            reflector = self._create_reflector(training_sets)
            self._run_opening(training_sets, reflector)
            race.measure_leader_gain()
            self._outcome_cache.get_reserved_runs = lambda: (
                self._estimate_confirmation_runs() + self._count_pruning_runs()
            )
            Evolution(race, self._outcome_cache, reflector, training_sets, self._train, self._plan).run(self._rng)
        self._outcome_cache.get_reserved_runs = self._estimate_confirmation_runs
        with _capture_stop_reason():
            prune_leader(
                race, self._seed, lambda texts: not self._task.find_lint_errors(texts), max(2, self._plan.pruning)
            )
        self._outcome_cache.get_reserved_runs = lambda: 0
        best = race.select_cheapest()
        release = best.build_release(self._task.seed)
        is_eligible = race.is_within_limit(best) and release != self._task.active
        confirmation = self._confirm_candidate(best) if is_eligible else None
        result = self._build_result(best, confirmation, stop_reasons[0])
        if confirmation and confirmation.passed:
            return SearchOutput(result, release, None, self._confirmation_pairs)
        diagnosis = diagnose_search(
            result,
            self._training_sets,
            self._outcome_cache.get_outcomes(race.leader),
            (len(self._task.train), len(self._task.validation)),
            self._task.active,
            exceeds_token_limit=not race.is_within_limit(best),
        )
        return SearchOutput(result, None, diagnosis, self._confirmation_pairs)

    def _measure_seed(self) -> None:
        """Run the seed on the first rung. If that shows that the budget allows other than the planned runs, replan."""
        race = self._race
        first_rung = race.panel[: list_rung_sizes(len(race.panel))[0] if self._settings.max_calls else 8]
        [outcomes] = self._outcome_cache.evaluate_candidates([(self._seed, first_rung)])
        require_mostly_answered(outcomes, "the active release")
        run_count = len(outcomes) + min(_MAX_PLANNED_RUNS, self._outcome_cache.estimate_remaining_runs())
        plan = allocate_runs(max(MIN_RUNS, int(run_count)), self._plan.proposer, len(self._task.validation))
        if plan.panel < self._plan.panel:
            self._plan = plan
            race.panel = race.panel[: plan.panel]

    def _run_opening(self, training_sets: Mapping[str, TrainingSet], reflector: Reflector) -> None:
        race = self._race
        builder = OpeningBuilder(self._seed, self._predictors, training_sets, reflector, self._get_demo_limit())
        prior_gains = builder.build_candidates(self._plan.openers)
        race.run_opening(prior_gains)
        # Texts and demonstrations were tried separately, so try the best texts together with the leader's others.
        edits = [candidate for candidate in prior_gains if candidate.texts != race.leader.texts == self._seed.texts]
        gains = {candidate: race.compute_gain(candidate, self._seed) for candidate in edits}
        if race.leader != self._seed and edits:
            edit = max(edits, key=lambda candidate: gains[candidate].mean)
            if gains[edit].mean >= gains[edit].standard_error:
                race.challenge_parent(race.leader, [race.leader.derive_child(edit.method, texts=edit.texts)])

    def _create_outcome_cache(self, base: Release) -> OutcomeCache:
        return OutcomeCache(self._task.objective, self._runner.models.budget, base, self._folds, self._report_progress)

    def _create_training_set(self, rows: Sequence[Demo]) -> TrainingSet:
        examples = {example.example_id: example for example in self._labelled}
        return TrainingSet(rows, self._task.seed.program, examples, self._folds)

    def _bootstrap_training_sets(self) -> dict[str, TrainingSet]:
        """For each predictor of a module that the labels do not cover, take its steps in runs that scored well."""
        names = [
            name
            for name, fields in self._predictors.items()
            if fields.accepts_demos and not self._training_sets[name].rows
        ]
        if not (names and self._task.seed.program.module and self._settings.demos and self._task.labelled is None):
            return {}
        [outcomes] = self._outcome_cache.evaluate_candidates([(self._seed, self._train[: self._plan.panel])])
        return {name: self._create_training_set(list(iterate_bootstrapped_rows(name, outcomes))) for name in names}

    def _create_reflector(self, training_sets: Mapping[str, TrainingSet]) -> Reflector:
        task = self._task
        proposers = dict.fromkeys(self._predictors, PROPOSERS[self._plan.proposer](task.linter))
        if task.seed.program.tools:
            proposers[TOOLS_TEXT] = ToolDescriptionProposer(task.linter)
        return Reflector(
            self._runner.models,
            proposers,
            self._seed.texts,
            training_sets,
            task.find_lint_errors,
            self._settings.seed,
            self._discarded,
        )

    def _get_demo_limit(self) -> float:
        """Return the characters of demonstrations that one run may have."""
        if not (self._settings.demos and (max_tokens := self._settings.max_prompt_tokens)):
            return _MAX_DEMO_CHARACTERS * self._settings.demos
        seed_tokens = fmean(outcome.usage.input_tokens or 0 for outcome in self._race.list_outcomes(self._seed))
        return max(0, min(_MAX_DEMO_CHARACTERS, (max_tokens - seed_tokens) * (CHARACTERS_PER_TOKEN - 1)))

    def _estimate_confirmation_runs(self) -> float:
        """Estimate the runs to reserve for the confirmation. A larger gain needs fewer examples."""
        gain = self._race.compute_gain(self._race.leader, self._seed)
        cautious_gain = gain.mean - gain.standard_error if self._task.seed == self._task.active else 0
        example_count = max(MIN_CONFIRMATION_EXAMPLES, 3 / cautious_gain**2) if cautious_gain > 0 else math.inf
        return 2 * min(self._plan.confirmation, example_count)

    def _count_pruning_runs(self) -> int:
        return self._plan.pruning * len(self._race.panel) if self._race.leader != self._seed else 0

    def _confirm_candidate(self, best: Candidate) -> Confirmation | None:
        task = self._task
        active_cache = self._create_outcome_cache(task.active)
        units: list[Unit] = []
        remaining_count = self._outcome_cache.estimate_remaining_runs() / 2
        for unit in self._units:
            if (remaining_count := remaining_count - len(unit)) >= 0:
                units.append(unit)

        def score_pairs(examples: list[PromptOptimizationExample]) -> list[OutcomePair]:
            [baseline_outcomes] = active_cache.evaluate_candidates([(self._seed, examples)])
            [candidate_outcomes] = self._outcome_cache.evaluate_candidates([(best, examples)])
            pairs = list(map(OutcomePair, examples, baseline_outcomes, candidate_outcomes, strict=True))
            self._confirmation_pairs += pairs
            return pairs

        batch_size = max(8, self._runner.get_concurrency(task.seed))
        # In a search for another model, the panel did not run the active release.
        panel_differences = self._race.list_differences(best, self._seed) if task.seed == task.active else []
        confirmation = confirm_candidate(units, score_pairs, batch_size, task.margin, panel_differences)
        del self._confirmation_pairs[confirmation.examples if confirmation else 0 :]  # the test stopped in mid-batch
        return confirmation

    def _build_result(self, best: Candidate, confirmation: Confirmation | None, stop_reason: str) -> SearchResult:
        race = self._race
        indexes = {candidate: index for index, candidate in enumerate(race.call_counts)}
        records = {candidate: self._describe_candidate(candidate, indexes) for candidate in indexes}
        unquoted = [candidate for candidate, record in records.items() if not record.quotes_rows]
        best_unquoted = best if best in unquoted else max(unquoted, key=lambda other: records[other].gain)
        # Not always the leader, which a prior gain or a lower cost can decide.
        highest = max([best, *records], key=lambda other: (records[other].examples, records[other].panel_score))
        return SearchResult(
            candidates=tuple(records.values()),
            best=indexes[best],
            highest=indexes[highest],
            best_unquoted=indexes[best_unquoted],
            confirmation=confirmation,
            stop_reason=stop_reason,
            discarded=dict(self._discarded),
        )

    def _describe_candidate(self, candidate: Candidate, indexes: dict[Candidate, int]) -> SearchCandidate:
        outcomes = self._race.list_outcomes(candidate)
        usage = Usage.total(outcome.usage for outcome in outcomes)
        adds_demos = bool(candidate.demos.sets) and candidate.demos is not self._seed.demos
        return SearchCandidate(
            texts=candidate.texts,
            method=candidate.method,
            parent=indexes.get(candidate.parent) if candidate.parent else None,
            demos=candidate.demos.count_per_call,
            quotes_rows=adds_demos or self._task.quotes_rows(candidate.texts),
            gain=self._race.compute_gain(candidate, self._seed).mean,
            panel_score=fmean(outcome.score for outcome in outcomes),
            examples=len(outcomes),
            calls=self._race.call_counts[candidate],
            tokens_per_example=None if usage.tokens is None else usage.tokens / len(outcomes),
            cost_per_example_usd=None if usage.cost_usd is None else usage.cost_usd / len(outcomes),
        )

    def _report_progress(self) -> None:
        budget = self._outcome_cache.budget
        note = f"{budget.counted.call_count:.0f} calls"
        if self._race.leader != self._seed:
            note += f", best gain {100 * self._race.compute_gain(self._race.leader, self._seed).mean:+.0f} points"
        self._progress("Optimizing", budget.fraction_used, note)


def _sample_examples(
    examples: Sequence[PromptOptimizationExample], seed: Release, rng: random.Random
) -> list[PromptOptimizationExample]:
    """Shuffle `examples`. A very large set is sampled, but keeps those that are demonstrations already."""
    shuffled = rng.sample(examples, len(examples))
    kept = (example for example in shuffled[_MAX_TRAIN_EXAMPLES:] if example.example_id in seed.demo_example_ids)
    return [*shuffled[:_MAX_TRAIN_EXAMPLES], *kept]


@contextlib.contextmanager
def _capture_stop_reason() -> Iterator[list[str]]:
    """Suppress the exception that ends a stage, and append its reason to the yielded list."""
    stop_reasons: list[str] = []
    try:
        yield stop_reasons
    except BudgetExceededError as error:
        stop_reasons.append(error.limit)
    except StopSearch as stop:
        if isinstance(cause := stop.__cause__, BudgetExceededError):
            stop_reasons.append(cause.limit)
        elif cause:
            raise cause from None
        else:
            stop_reasons.append(stop.reason)
