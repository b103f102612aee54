"""Improves the texts of the race's leader with GEPA's engine. One class implements the engine's extension points."""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.proposer.base import CandidateProposal
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionJob, ReflectionProposal
from gepa.strategies.proposal_sampling import ProposalTask
from rapidfuzz import fuzz

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import PromptwardError
from promptward.experiments.outcome import Outcome, PredictorStep
from promptward.experiments.search.candidate import Candidate, Texts
from promptward.experiments.search.outcome_cache import OutcomeCache, StopSearch
from promptward.experiments.search.plan import SearchPlan
from promptward.experiments.search.proposers import Mistake
from promptward.experiments.search.racing import Race
from promptward.experiments.search.reflection import EditJob, Reflector
from promptward.experiments.search.sampling import FailureSampler
from promptward.experiments.search.training_set import TrainingSet

_IDLE_ROUNDS_BEFORE_PARETO = 2  # rounds without a new candidate before parents are also drawn from the Pareto front
_MAX_IDLE_ROUNDS = 40

_Batch = EvaluationBatch[tuple[PromptOptimizationExample, Outcome], Mapping[str, Any]]


class Evolution:
    """GEPA sees only texts. Every candidate has the demonstrations and reasoning of the leader at the start."""

    propose_new_texts: Any = None  # None makes GEPA call `reflect_many`

    def __init__(
        self,
        race: Race,
        outcome_cache: OutcomeCache,
        reflector: Reflector,
        training_sets: Mapping[str, TrainingSet],
        train: Sequence[PromptOptimizationExample],
        plan: SearchPlan,
    ) -> None:
        self._race = race
        self._outcome_cache = outcome_cache
        self._reflector = reflector
        self._training_sets = training_sets
        self._train = train
        self._train_indexes = {example.example_id: index for index, example in enumerate(train)}
        self._sampler = FailureSampler(outcome_cache, train, plan, self._get_failure_type)
        self._pool = [race.leader]  # with the same indexes as GEPA's pool
        self._idle_round_count = 0

    def run(self, rng: random.Random) -> NoReturn:
        """Run rounds until `StopSearch` is raised."""
        optimize(
            seed_candidate=self._race.leader.texts,
            trainset=list(self._train),
            valset=list(self._race.panel),
            adapter=self,
            sampling_strategy=self,
            reflection_strategy=self,
            selection_strategy=self,
            stop_callbacks=lambda gepa_state: False,  # StopSearch is used instead, because it works mid-round
            logger=self,
            track_best_outputs=False,
            seed=rng.getrandbits(32),
        )
        raise AssertionError("GEPA returned without a stop reason")

    def sample_tasks(
        self, state: Any, pareto: Any, _sampler: Any, _trainset: Any
    ) -> list[ProposalTask[int, PromptOptimizationExample]]:
        if self._idle_round_count >= _MAX_IDLE_ROUNDS:
            raise StopSearch("no_progress")
        should_explore = self._idle_round_count >= _IDLE_ROUNDS_BEFORE_PARETO and self._idle_round_count % 2 == 0
        self._idle_round_count += 1
        index = pareto.select_candidate_idx(state) if should_explore else self._pool.index(self._race.leader)
        parent = self._pool[index]
        batches = self._sampler.sample_batches(parent)
        if not batches and parent == self._race.leader:
            raise StopSearch("no_failures")
        return [
            ProposalTask(index, parent.texts, [self._train_indexes[example.example_id] for example in batch], batch)
            for batch in batches
        ]

    def evaluate(
        self, batch: list[PromptOptimizationExample], candidate: Texts, capture_traces: bool = False
    ) -> _Batch:
        return self.batch_evaluate([(candidate, batch)])[0]

    def batch_evaluate(self, items: list[tuple[Texts, list[PromptOptimizationExample]]]) -> list[_Batch]:
        requests = [(_derive_child(self._pool[0], texts), examples) for texts, examples in items]
        return [
            EvaluationBatch(
                outputs=[outcome.output for outcome in outcomes],
                scores=[outcome.score for outcome in outcomes],
                trajectories=list(zip(examples, outcomes, strict=True)),
            )
            for (_, examples), outcomes in zip(items, self._outcome_cache.evaluate_candidates(requests), strict=True)
        ]

    def make_reflective_dataset(
        self, candidate: Texts, eval_batch: _Batch, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Mistake]]]:
        runs = eval_batch.trajectories or []
        return {
            predictor: [{"mistake": mistake} for run in runs for mistake in self._iterate_mistakes(predictor, *run)]
            for predictor in components_to_update
        }

    def reflect(
        self, candidate: Texts, reflective_dataset: Mapping[str, Any], components_to_update: list[str]
    ) -> tuple[ReflectionProposal, Evolution]:
        return self.reflect_many([(candidate, reflective_dataset, components_to_update)])[0]

    def reflect_many(self, jobs: list[ReflectionJob]) -> list[tuple[ReflectionProposal, Evolution]]:
        try:
            children = self._reflector.run_jobs(list(map(_build_edit_job, jobs)))
        except PromptwardError as error:
            raise StopSearch("failed") from error
        return [(ReflectionProposal(new_texts=texts), self) for texts in children]  # GEPA skips an empty dict

    def select(
        self, proposals: list[CandidateProposal[int]], state: Any, criterion: Any
    ) -> list[CandidateProposal[int]]:
        """Race the children. GEPA's default scores every promising child on the whole validation set."""
        parent = self._pool[proposals[0].parent_program_ids[0]]
        children = {
            _derive_child(parent, proposal.candidate): proposal
            for proposal in proposals
            if criterion.should_accept(proposal, state)  # it fixed some of the failures in its minibatch
        }
        if not (winner := self._race.challenge_parent(parent, list(children))):
            return []
        self._pool.append(winner)
        self._idle_round_count = 0
        return [children[winner]]

    def log(self, message: str) -> None:
        """Discard `message`. GEPA's default logger prints every prompt to standard output."""

    def _get_failure_type(self, example: PromptOptimizationExample, outcome: Outcome) -> Hashable:
        """Return the wrong outputs, each with its expected value if it is a label."""
        label_fields = {name for training_set in self._training_sets.values() for name in training_set.label_fields}
        return outcome.failure or tuple(
            (name, repr(label) if name in label_fields else label in (None, ""))
            for name, label in example.expected.items()
            if outcome.output.get(name) != label
        )

    def _iterate_mistakes(
        self, predictor: str, example: PromptOptimizationExample, outcome: Outcome
    ) -> Iterator[Mistake]:
        training_set = self._training_sets[predictor]
        steps = [step for step in outcome.steps if step.predictor == predictor]
        # An agent loop can call one predictor dozens of times.
        for step in steps[-2:] or [PredictorStep(predictor, example.inputs, outcome.output, outcome.feedback)]:
            expected = step.expected or example.expected
            yield Mistake(
                step.inputs,
                step.output,
                _select_references(expected, step.output),
                " ".join(filter(None, (step.feedback, example.feedback))),
                training_set.format_label(expected),
                training_set.format_label(step.output),
                training_set.find_neighbours(example.example_id, step.inputs),
            )


def _select_references(expected: Mapping[str, Any], output: Mapping[str, Any]) -> dict[str, Any]:
    """Return the labels of the outputs that differ from them. Of several accepted texts, the closest is chosen."""
    references = {}
    for name, value in output.items():
        label = expected.get(name, value)
        if isinstance(value, str) and isinstance(label, list) and label:
            label = max(label, key=partial(fuzz.ratio, value))
        if label != value:
            references[name] = label
    return references


def _derive_child(parent: Candidate, texts: Texts) -> Candidate:
    return parent.derive_child("reflection on errors", texts=texts)


def _build_edit_job(job: ReflectionJob) -> EditJob:
    parent, records, (predictor, *_) = job
    mistakes = [record["mistake"] for record in records[predictor]]
    return EditJob(parent, [predictor], lambda proposer, request: proposer.fix_mistakes(request, mistakes))
