"""Loads what a loop test runs on: the live releases and the cases, and which cases no prompt has learned from."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import PromptOptimizationExample, Split
from promptward.experiments.loop.cases import LoopCase, read_cases
from promptward.experiments.loop.definition import LoopTest
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.history.erasures import build_erasure_filter
from promptward.governance.history.journal_view import JournalView
from promptward.governance.records import MACHINE_SOURCES, Event
from promptward.programs.release import Release


@dataclass(frozen=True)
class LoopSetup:
    test: LoopTest
    releases: dict[str, Release]  # of the evaluator, the revisor and the judge
    cases: list[LoopCase]
    unseen_cases: list[PromptOptimizationExample]

    @property
    def judges(self) -> dict[str, Release]:
        return {self.test.judge: self.releases[self.test.judge]}

    def list_cases(self, split: Split) -> list[PromptOptimizationExample]:
        return [case.example for case in self.cases if case.split == split]


def load_loop_setup(
    journal: JournalView,
    root: Path,
    test: LoopTest,
    *,
    baseline: Release | None = None,
    private_inputs: Iterable[str] = (),
) -> LoopSetup:
    """`baseline` replaces the live release of its prompt. `private_inputs` adds to those of the releases."""
    overrides = {baseline.prompt_id: baseline} if baseline else {}
    releases = load_live_releases(journal, test.prompt_ids - overrides.keys()) | overrides
    private_names = {
        *private_inputs,
        *(name for release in releases.values() for name in release.program.private_inputs),
    }
    is_erased = build_erasure_filter(journal)
    cases = [case for case in read_cases(test, root, private_names) if not is_erased(case.example.customer, None)]
    histories = [journal.load_prompt_history(prompt_id) for prompt_id in (test.evaluator, test.revisor)]
    # A search learns from the training cases, and selects on the validation cases.
    was_searched = any(
        history.list_entries(Event.OPTIMIZED)
        or any(proposal.source in MACHINE_SOURCES for proposal in history.proposals)
        for history in histories
    )
    seen_splits: tuple[Split, ...] = ("train", "validation") if was_searched else ("train",)
    seen_artifacts = [
        example.inputs.get("artifact")
        for history in histories
        for split in seen_splits
        for example in Dataset(journal.reader, history.subject).iter_examples(split)
    ]
    seen_texts = {artifact for artifact in seen_artifacts if isinstance(artifact, str)}
    unseen_cases = [
        example
        for example, split in cases
        if (split == "holdout" or not was_searched) and example.inputs["artifact"] not in seen_texts
    ]
    return LoopSetup(test, releases, cases, unseen_cases)
