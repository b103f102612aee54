"""Builds the candidates of the opening race: one for each way in which a prompt can be improved."""

from collections.abc import Callable, Mapping
from statistics import fmean

from promptward.experiments.search.candidate import Candidate, CandidateDemos
from promptward.experiments.search.labelled_rows import count_demo_characters
from promptward.experiments.search.predictors import PredictorFields
from promptward.experiments.search.reflection import Edit, EditJob, Reflector
from promptward.experiments.search.training_set import TrainingSet
from promptward.programs.demos import DemoSet

_FEW_RETRIEVED_COUNT = 4
_MANY_RETRIEVED_COUNT = 8
_FIXED_COUNT = 16
_LABEL_WEIGHT = 2
# The gains expected before any run. They decide only between candidates whose scores are close.
_RETRIEVED_PRIOR_GAIN = 0.15
_FIXED_PRIOR_GAIN = 0.05


class OpeningBuilder:
    def __init__(
        self,
        seed: Candidate,
        predictors: Mapping[str, PredictorFields],
        training_sets: Mapping[str, TrainingSet],
        reflector: Reflector,
        max_demo_characters: float,
    ) -> None:
        """`max_demo_characters` limits the demonstrations of one run. At 0, there are none."""
        self._seed = seed
        self._predictors = predictors
        self._training_sets = training_sets
        self._reflector = reflector
        self._demo_sources = {
            name: training_set
            for name, training_set in training_sets.items()
            if max_demo_characters and predictors[name].accepts_demos and training_set.quotable_rows
        }
        self._max_demo_characters = max_demo_characters / max(1, len(self._demo_sources))
        self._demo_sets: list[dict[str, DemoSet]] = [dict(seed.demos.sets)]

    def build_candidates(self, max_count: int) -> dict[Candidate, float]:
        """Return up to `max_count` candidates with their prior gains. The seed is first, then the most promising."""
        labelled = [name for name, training_set in self._training_sets.items() if training_set.label_fields]
        described = [name for name, training_set in self._training_sets.items() if training_set.rows]
        builders: list[tuple[Callable[[], Candidate | None], float]] = [
            (lambda: self._add_retrieved_demos(_FEW_RETRIEVED_COUNT, _LABEL_WEIGHT), _RETRIEVED_PRIOR_GAIN),
            (lambda: self._edit_texts("label definitions", labelled, lambda p, request: p.define_labels(request)), 0),
            (self._add_fixed_demos, _FIXED_PRIOR_GAIN),
            (lambda: self._edit_texts("task description", described, lambda p, request: p.describe_task(request)), 0),
            # With no label weight the demonstrations are more varied, which suits a model that can choose among them.
            (lambda: self._add_retrieved_demos(_MANY_RETRIEVED_COUNT, 0), _RETRIEVED_PRIOR_GAIN),
            (self._add_reasoning, 0),
        ]
        prior_gains = {self._seed: 0.0}
        for build_candidate, prior_gain in builders:
            if len(prior_gains) < max_count and (candidate := build_candidate()):
                prior_gains[candidate] = prior_gain
        return prior_gains

    def _add_retrieved_demos(self, max_count: int, label_weight: float) -> Candidate | None:
        demo_sets = {
            name: training_set.build_pool(count, label_weight)
            for name, training_set in self._demo_sources.items()
            # A pool must be larger than a selection from it, even without one fold.
            if 0 < (count := self._limit_demo_count(training_set, max_count)) <= len(training_set.quotable_rows) / 2
        }
        return self._add_demos("retrieved demonstrations", demo_sets)

    def _add_fixed_demos(self) -> Candidate | None:
        demo_sets = {
            # Reversed, so that the most frequent labels are nearest to the input.
            name: DemoSet(rows=tuple(reversed(training_set.quotable_rows[:count])))
            for name, training_set in self._demo_sources.items()
            if (count := self._limit_demo_count(training_set, _FIXED_COUNT))
        }
        return self._add_demos("fixed demonstrations", demo_sets)

    def _limit_demo_count(self, training_set: TrainingSet, max_count: int) -> int:
        mean_size = fmean(map(count_demo_characters, training_set.quotable_rows[:200]))
        return min(max_count, int(self._max_demo_characters / mean_size))

    def _add_demos(self, method: str, demo_sets: dict[str, DemoSet]) -> Candidate | None:
        if not demo_sets or demo_sets in self._demo_sets:
            return None
        self._demo_sets.append(demo_sets)
        demos = CandidateDemos(demo_sets)
        return self._seed.derive_child(f"{demos.count_per_call} {method}", demos=demos)

    def _edit_texts(self, method: str, predictors: list[str], edit: Edit) -> Candidate | None:
        if not predictors:
            return None
        [texts] = self._reflector.run_jobs([EditJob(self._seed.texts, predictors, edit)])
        return self._seed.derive_child(method, texts=texts) if texts else None

    def _add_reasoning(self) -> Candidate | None:
        reasoning = tuple(sorted(name for name, fields in self._predictors.items() if fields.accepts_reasoning))
        return (
            self._seed.derive_child("reasoning first", reasoning=reasoning)
            if reasoning and not self._seed.reasoning
            else None
        )
