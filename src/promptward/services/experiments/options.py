"""The keyword options that limit and configure experiments."""

from collections.abc import Mapping
from typing import TypedDict

from promptward.experiments.search.plan import ProposerName
from promptward.programs.models.budget import Budget, Limits


class LimitOptions(TypedDict, total=False):
    """Keyword arguments that limit an operation's model usage. Each must be positive, or `None` for no limit.

    Attributes:
        max_calls: The maximum number of model calls.
        max_tokens: The maximum number of input and output tokens.
        max_usd: The maximum cost in US dollars. The model's price must be known.
        max_seconds: The maximum duration in seconds.
    """

    max_calls: int | None
    max_tokens: int | None
    max_usd: float | None
    max_seconds: float | None


class SearchOptions(LimitOptions, total=False):
    """Keyword arguments of `experiments.optimize`, in addition to those of `LimitOptions`.

    Attributes:
        seed: The random seed. Defaults to 0.
        proposer: How candidates are written. Defaults to `rules` for a local reflection model, otherwise `rewrite`.
        demos: Whether candidates may add demonstrations and quote training examples. Defaults to `True`.
        max_prompt_tokens: The maximum mean number of input tokens in one run of the result.
        model: A model table or name. The search then looks for a prompt with which it matches the active release.
        loop: The name of a loop test whose result is the objective, instead of the prompt's metric. It is the default
            if the policy judges the prompt by a loop test alone.
        experiment: The name of a saved configuration, `experiments/<name>.toml`. The other options override it.
    """

    seed: int | None
    proposer: ProposerName | None
    demos: bool | None
    max_prompt_tokens: int | None
    model: str | None
    loop: str | None
    experiment: str | None


def create_budget(limits: Mapping[str, object]) -> Budget:
    return Budget(Limits.parse(limits, "The limit"))
