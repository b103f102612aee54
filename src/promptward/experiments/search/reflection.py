"""Has a proposer write prompt texts concurrently, and discards invalid or duplicate ones before scoring."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dspy.clients.call_result import response_text

from promptward.experiments.parallel import map_parallel
from promptward.experiments.search.candidate import Texts
from promptward.experiments.search.outcome_cache import StopSearch
from promptward.experiments.search.proposers import ProposalRequest, Proposer, UnusableReflectionError
from promptward.experiments.search.training_set import TrainingSet
from promptward.programs.models.client import ModelPool
from promptward.programs.models.lm import ask_model
from promptward.prompts.artifact import normalize_prompt_text
from promptward.prompts.lint import LintFinding
from promptward.protocol.reasoning import remove_reasoning
from promptward.protocol.template_syntax import split_instructions

_MAX_CONSECUTIVE_UNUSABLE = 12

Edit = Callable[[Proposer, ProposalRequest], str]


class EditJob(NamedTuple):
    parent: Texts
    predictors: Sequence[str]  # each is edited separately
    edit: Edit


class Reflector:
    def __init__(
        self,
        models: ModelPool,
        proposers: Mapping[str, Proposer],
        seed_texts: Texts,
        training_sets: Mapping[str, TrainingSet],
        find_lint_errors: Callable[[Texts], Sequence[LintFinding]],
        seed: int,
        discarded: Counter[str],
    ) -> None:
        """`discarded` receives the number of discarded texts, by reason."""
        self._discarded = discarded
        self._models = models
        self._proposers = proposers
        self._seed_texts = seed_texts
        self._training_sets = training_sets
        self._find_lint_errors = find_lint_errors
        self._seed = seed
        self._model = models["reflection"]
        self._accepted_children: list[dict[str, list[str]]] = []
        self._first_job_indexes: dict[str, int] = {}  # by question
        self._job_count = 0
        self._consecutive_unusable_count = 0

    def run_jobs(self, jobs: Sequence[EditJob]) -> list[Texts]:
        """Return each job's texts, or an empty dict if they were discarded."""
        numbered_jobs = list(enumerate(jobs, start=self._job_count))
        self._job_count += len(jobs)
        children = map_parallel(self._run_job, numbered_jobs, self._model.concurrency, self._models)
        screened = [self._screen_child(job.parent, child) for job, child in zip(jobs, children, strict=True)]
        if self._consecutive_unusable_count >= _MAX_CONSECUTIVE_UNUSABLE:
            raise StopSearch("unusable_reflections")
        return screened

    def _run_job(self, numbered_job: tuple[int, EditJob]) -> Texts | UnusableReflectionError:
        job_index, job = numbered_job

        def ask(question: str, max_tokens: int | None) -> str:
            return self._ask_model(question, max_tokens, job_index)

        texts = dict(job.parent)
        try:
            for name in job.predictors:
                prefix, instructions, suffix = split_instructions(texts[name])  # a template's other messages stay
                seed_instructions = split_instructions(self._seed_texts[name])[1]
                request = ProposalRequest(instructions, seed_instructions, self._training_sets[name], ask)
                texts[name] = prefix + normalize_prompt_text(job.edit(self._proposers[name], request)) + suffix
        except UnusableReflectionError as error:
            return error
        return texts

    def _ask_model(self, question: str, max_tokens: int | None, job_index: int) -> str:
        settings = self._model.settings
        if settings.is_greedy:
            # A repeated question would get the same reply, so it shares the first one's cache entry.
            job_index = self._first_job_indexes.setdefault(question, job_index)
        # A hosted model may use many reasoning tokens, so max_tokens applies only to an embedded model.
        limit = {"max_tokens": max_tokens} if max_tokens and settings.is_local else {}
        reply = ask_model(self._model, question, [self._seed, job_index], **limit)
        if reply.rejection:
            raise UnusableReflectionError(f"the provider rejected the reflection's request ({reply.rejection})")
        text = remove_reasoning(response_text(reply.response) or "", tags=())
        # A narrow question uses only the first line, so the rest may be cut off.
        if reply.response.finish_reason == "length" and not (max_tokens and "\n" in text.strip()):
            raise UnusableReflectionError("the reflection was cut off by the token limit")
        return text

    def _screen_child(self, parent: Texts, child: Texts | UnusableReflectionError) -> Texts:
        if isinstance(child, UnusableReflectionError):
            return self._discard_child(str(child))
        words = _split_texts(child)
        if words == _split_texts(parent) or words in self._accepted_children:
            return self._discard_child("it was no different from an earlier candidate")
        if lint_errors := self._find_lint_errors(child):
            return self._discard_child(lint_errors[0].message)
        self._accepted_children.append(words)
        self._consecutive_unusable_count = 0
        return child

    def _discard_child(self, reason: str) -> Texts:
        self._discarded[reason] += 1
        self._consecutive_unusable_count += 1
        return {}


def _split_texts(texts: Texts) -> dict[str, list[str]]:
    """Ignore whitespace, which a model changes when it copies a prompt."""
    return {predictor: text.split() for predictor, text in texts.items()}
