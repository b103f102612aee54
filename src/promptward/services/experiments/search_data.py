"""Loads what a search learns from and is scored on: the prompt's dataset and metric, or a loop test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import InsufficientDataError, InvalidArgumentError, InvalidStateError
from promptward.experiments.loop.definition import LoopTest
from promptward.experiments.search.plan import MIN_VALIDATION_EXAMPLES
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.checks.loop_setup import LoopSetup, load_loop_setup
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import LOOP_CHECK, EvaluationConfig, PolicyRules
from promptward.programs.metrics.registry import count_judge_calls, list_judges
from promptward.programs.release import Release
from promptward.services.split_advice import advise_on_splits
from promptward.workspace import Workspace

if TYPE_CHECKING:
    from promptward.experiments.runner import Runner
    from promptward.experiments.search.outcome_cache import Objective


@dataclass(frozen=True)
class SearchData:
    train: Sequence[PromptOptimizationExample]
    validation: Sequence[PromptOptimizationExample]
    judges: dict[str, Release]
    calls_per_run: int
    version: str
    labelled: Sequence[PromptOptimizationExample] | None = None  # if `train` has a loop's cases, the prompt's examples
    loop: LoopSetup | None = None

    def create_objective(self, runner: Runner, partners: Sequence[Release]) -> Objective:
        """`partners` replace the live releases of a loop's other prompts."""
        from promptward.experiments.loop.objective import LoopObjective

        if not self.loop:
            return runner
        releases = self.loop.releases | {partner.prompt_id: partner for partner in partners}
        return LoopObjective(self.loop.test, releases, runner)


def load_search_data(
    journal: JournalView,
    workspace: Workspace,
    baseline: Release,
    config: EvaluationConfig,
    rules: PolicyRules,
    loop_name: str | None,
) -> SearchData:
    gate_loop = config.loop if LOOP_CHECK in rules.required_tests else None
    if loop_name:
        _require_gate_loop(workspace, baseline.prompt_id, loop_name, gate_loop)
    if gate_loop and (loop_name or rules.loop_replaces_holdout):
        return _load_loop_data(
            journal, load_loop_setup(journal, workspace.root, gate_loop, baseline=baseline), baseline
        )
    dataset = Dataset(journal.reader, baseline.prompt_id)
    sizes = dataset.count_by_split()
    if not sizes["train"] or sizes["validation"] < MIN_VALIDATION_EXAMPLES:
        advice = advise_on_splits(journal, baseline.prompt_id, sizes)
        message = f"{_describe_shortfall('examples', sizes['train'], sizes['validation'])} {advice.shortfall}"
        raise InsufficientDataError(message, next_step=advice.next_step)
    return SearchData(
        train=list(dataset.iter_examples("train")),
        validation=list(dataset.iter_examples("validation")),
        judges=load_live_releases(journal, list_judges(config.metric)),
        calls_per_run=len(baseline.predictor_names) + count_judge_calls(config.metric),
        version=dataset.compute_version(),
    )


def _require_gate_loop(workspace: Workspace, prompt_id: str, name: str, gate_loop: LoopTest | None) -> None:
    test = LoopTest.read(workspace, name).pin_cases(workspace.root)
    if prompt_id not in (test.evaluator, test.revisor):
        raise InvalidArgumentError(f"The loop test {name} runs {test.evaluator} and {test.revisor}, not {prompt_id}.")
    if test != gate_loop:
        raise InvalidStateError(
            f"The gate does not judge {prompt_id} by the loop test {name} as it is now, so it could not prove a gain. "
            "Nothing was spent.",
            next_step=f"promptward loop require {name}",
        )


def _load_loop_data(journal: JournalView, loop: LoopSetup, baseline: Release) -> SearchData:
    train = loop.list_cases("train")
    validation = loop.list_cases("validation")
    if not train or len(validation) < MIN_VALIDATION_EXAMPLES:
        raise InsufficientDataError(
            f"{_describe_shortfall('cases', len(train), len(validation))} Add cases to {loop.test.cases}, "
            "of which about 30% go to validation, and run `promptward policy propose`."
        )
    held_out_texts = {example.inputs["artifact"] for example, split in loop.cases if split != "train"}
    examples = Dataset(journal.reader, baseline.prompt_id).iter_examples("train")
    return SearchData(
        train=train,
        validation=validation,
        judges=loop.judges,
        calls_per_run=2 + len(loop.test.criteria),  # the least that a case with one revision needs
        version=loop.test.cases_hash or "",
        labelled=[example for example in examples if str(example.inputs.get("artifact")) not in held_out_texts],
        loop=loop,
    )


def _describe_shortfall(noun: str, train_count: int, validation_count: int) -> str:
    return (
        f"An optimization needs training {noun} and at least {MIN_VALIDATION_EXAMPLES} for validation, "
        f"and there are {train_count} and {validation_count}."
    )
