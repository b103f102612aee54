"""Explains why a dataset is too small to optimize or evaluate on, and chooses the command to run next."""

from collections.abc import Mapping
from typing import NamedTuple

from promptward.datasets.traces import import_log
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.trace_log import TraceLog
from promptward.experiments.search.plan import MIN_VALIDATION_EXAMPLES
from promptward.governance.history.journal_view import JournalView


class SplitAdvice(NamedTuple):
    shortfall: str | None  # what is missing and why, or None if the dataset is large enough
    next_step: str


def advise_on_splits(journal: JournalView, prompt_id: str, split_sizes: Mapping[str, int]) -> SplitAdvice:
    reader = journal.reader
    minimums = {"train": 1, "validation": MIN_VALIDATION_EXAMPLES, "holdout": 1}
    short_splits = [split for split, minimum in minimums.items() if split_sizes[split] < minimum]
    if not short_splits or journal.load_policy().get_rules(prompt_id, journal.environment).loop_replaces_holdout:
        history = journal.load_prompt_history(prompt_id)
        if not history.baseline:
            return SplitAdvice(None, f"promptward review {history.current_proposal.proposal_id}")
        return SplitAdvice(None, f"promptward optimize {prompt_id} --max-calls 1000")
    lines = [f"These splits have too few examples: {', '.join(short_splits)}."]
    next_step = f"promptward dataset import {prompt_id} FILE"
    if split_sizes["validation"] or split_sizes["holdout"]:
        lines.append(
            "Each group of examples goes to one split, so there must be more groups: optimization needs "
            f"{MIN_VALIDATION_EXAMPLES} validation examples, and the gate needs a holdout."
        )
    elif split_sizes["train"]:
        lines.append(
            "Corrections are for training only. The other splits need rows that were chosen before the model's "
            "result was known: a labelled file, or a reviewed sample of calls."
        )
    imports = [stored.summary for stored in import_log.list_imports(reader, prompt_id)]
    unsampled = [summary for summary in imports if not summary.random_sample]
    if unsampled and TraceLog(reader).has_unsampled_rows(prompt_id):
        lines.append(
            f"If the rows of {unsampled[-1].file} were not chosen for the model's failures, run "
            f"`promptward trace reclassify {unsampled[-1].import_id} --random-sample`."
        )
        next_step = f"promptward trace imports {prompt_id}"
    if CallLog(reader).has_calls_to_review(prompt_id, journal.environment):
        next_step = f"promptward dataset sample {prompt_id}"
    return SplitAdvice(" ".join(lines), next_step)
