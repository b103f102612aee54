"""Estimates what an operation will cost, without calling a model."""

from collections.abc import Sequence
from contextlib import closing
from statistics import fmean
from typing import Literal

from promptward.common.records import Record
from promptward.datasets.examples.dataset import Dataset
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.runs.log import RunLog
from promptward.programs.metrics.registry import count_judge_calls
from promptward.programs.release import Release
from promptward.protocol.digests import format_canonical_json
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.trials import load_trial_setup
from promptward.workspace.settings import TokenPrice

_CHARACTERS_PER_TOKEN = 4
_SAMPLE_SIZE = 20
_RECENT_RUN_COUNT = 20


class CostEstimate(Record):
    """What an operation would use if no reply were cached. A judge's and the reflection's tokens are not included.

    Attributes:
        calls: The number of model calls.
        tokens: The approximate number of tokens.
        cost_usd: The approximate cost in US dollars, or `None` if a model's price is unknown.
    """

    calls: int
    tokens: int
    cost_usd: float | None

    def __add__(self, other: CostEstimate) -> CostEstimate:
        cost = None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd
        return CostEstimate(calls=self.calls + other.calls, tokens=self.tokens + other.tokens, cost_usd=cost)


def estimate_cost(
    context: WorkspaceContext,
    prompt_id: str,
    version: str | None,
    models: Sequence[str],
    split: Literal["train", "validation", "holdout"],
    limit: int | None,
    call_count: int | None,
) -> CostEstimate:
    """Estimate running each model on up to `limit` examples of `split`, or else `call_count` calls."""
    with context.read_journal() as journal:
        setup = load_trial_setup(journal, context.settings, prompt_id, version, {}, models)
        dataset = Dataset(journal.reader, prompt_id)
        example_count = min(size := dataset.count_by_split()[split], size if limit is None else limit)
        sample = list(dataset.iter_examples("validation", _SAMPLE_SIZE)) or list(
            dataset.iter_examples("train", _SAMPLE_SIZE)
        )
        runs = RunLog(journal.reader).list_latest(prompt_id, None, _RECENT_RUN_COUNT)
    calls_per_example = len(setup.base.predictor_names) + count_judge_calls(setup.metric)
    run_count = call_count / calls_per_example if call_count else example_count
    tokens = 0.0
    costs: list[float | None] = []
    for release in setup.releases:
        key = (setup.version, release.model.name)
        if run := next(
            (run for run in runs if (run.prompt_version, run.model) == key and run.tokens_per_example), None
        ):
            tokens += run.tokens_per_example or 0
            costs.append(run.cost_per_example_usd)
        else:
            input_tokens, output_tokens = _estimate_tokens(release, sample)
            price = _find_price(context, release.model.name)
            tokens += input_tokens + output_tokens
            costs.append(price.compute_cost(input_tokens, output_tokens) if price else None)
    return CostEstimate(
        calls=round(run_count * calls_per_example * len(costs)),
        tokens=round(run_count * tokens),
        cost_usd=None if None in costs else run_count * sum(filter(None, costs)),
    )


def _estimate_tokens(release: Release, sample: Sequence[PromptOptimizationExample]) -> tuple[int, int]:
    """Return the input and output tokens of one example, from the lengths of the texts."""
    input_length = fmean([len(format_canonical_json(example.inputs)) for example in sample] or [0])
    output_length = fmean([len(format_canonical_json(example.expected)) for example in sample] or [0])
    demo_sets = (release.demos or {}).values()
    demo_count = len(release.program.demos) + sum(
        item.retrieval.count if item.retrieval else len(item.rows) for item in demo_sets
    )
    fixed_length = sum(map(len, release.expanded_texts.values())) + len(release.interface.output_format.instruction)
    prompt_length = fixed_length + input_length + demo_count * (input_length + output_length)
    return round(prompt_length / _CHARACTERS_PER_TOKEN), round(output_length / _CHARACTERS_PER_TOKEN)


def _find_price(context: WorkspaceContext, model_name: str) -> TokenPrice | None:
    settings = context.settings.get_model(model_name)
    if settings.price or settings.base_url:  # the price list imports DSPy, which takes seconds
        return settings.price
    from promptward.programs.models.providers import create_provider

    with closing(create_provider(settings, context.workspace.root)) as provider:
        return provider.get_price()
