"""The configuration of a search, and the allocation of its budget."""

import math
from typing import Literal, Self

from pydantic import Field

from promptward.common.records import Record
from promptward.errors import InvalidBudgetError
from promptward.programs.models.budget import Limits

ProposerName = Literal["rewrite", "rules"]  # the keys of PROPOSERS
MIN_RUNS = 80
MIN_VALIDATION_EXAMPLES = 6
MIN_CONFIRMATION_EXAMPLES = 16
FAILURES_PER_CHILD = 3
_MIN_PANEL_EXAMPLES = 12
_DEFAULT_RUNS = 2000  # assumed for a limit on tokens, cost or time, until the first runs are measured


class SearchSettings(Limits):
    """The options of an optimization, apart from its prompt."""

    seed: int = 0
    proposer: ProposerName | None = None  # by default `rules` for an embedded reflection model, else `rewrite`
    demos: bool = True  # if False, no candidate may add a demonstration or quote an example
    max_prompt_tokens: int | None = Field(default=None, ge=1)
    model: str | None = None  # the model to write the prompt for, instead of the active release's
    loop: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")  # the objective's name


class SearchConfig(SearchSettings):
    """An optimization's options, from flags or from a file in `experiments/`."""

    prompt: str


class SearchPlan(Record):
    """How a search divides its budget. A run is one execution of the program on one example.

    Attributes:
        proposer: How prompt texts are written.
        openers: The maximum number of candidates in the opening race, including the active prompt.
        children: The number of candidates proposed in each round of reflection.
        failures_per_child: The number of failures that each one is written from.
        panel: The number of shared examples on which candidates are compared.
        pruning: The maximum number of smaller variants of the best candidate that are tried.
        confirmation: The maximum number of validation examples for confirming the result.
        rounds: The estimated number of rounds of reflection, or None without `max_calls`.
    """

    proposer: ProposerName
    openers: int
    children: int
    failures_per_child: int = FAILURES_PER_CHILD
    panel: int
    pruning: int
    confirmation: int
    rounds: int | None

    @classmethod
    def from_limits(cls, limits: Limits, proposer: ProposerName, *, calls_per_run: int, validation_count: int) -> Self:
        """Validate the budget, and allocate it.

        Args:
            limits: The budget.
            proposer: How prompt texts are written.
            calls_per_run: The model calls that one run makes.
            validation_count: The number of validation examples.
        """
        limits.require_any_limit("An optimization")
        run_count = limits.max_calls // calls_per_run if limits.max_calls else _DEFAULT_RUNS
        if run_count < MIN_RUNS:
            raise InvalidBudgetError(
                f"A limit of {limits.max_calls} calls is too low: evaluating and confirming one candidate takes about "
                f"{MIN_RUNS * calls_per_run}. Nothing was spent."
            )
        plan = allocate_runs(run_count, proposer, validation_count)
        return cls(**dict(plan if limits.max_calls else plan.replace(rounds=None)))


def allocate_runs(run_count: int, proposer: ProposerName, validation_count: int) -> SearchPlan:
    panel = max(_MIN_PANEL_EXAMPLES, min(200, run_count // 7, round(3 * math.sqrt(run_count))))
    first_rung = list_rung_sizes(panel)[0]
    openers = max(3, min(8, run_count // 4 // first_rung))
    children = max(1, min(4, round(math.sqrt(run_count) / 15)))
    pruning = min(4, run_count // 800)
    confirmation = min(validation_count, max(MIN_CONFIRMATION_EXAMPLES, min(run_count // 6, panel * 3 // 2)))
    reflection_runs = run_count - openers * first_rung - (2 + pruning) * panel - 2 * confirmation
    runs_per_round = children * (3 * FAILURES_PER_CHILD + first_rung) + panel / 2
    return SearchPlan(
        proposer=proposer,
        openers=openers,
        children=children,
        panel=panel,
        pruning=pruning,
        confirmation=confirmation,
        rounds=max(0, round(reflection_runs / runs_per_round)),
    )


def count_panel_validation_units(plan: SearchPlan, train_count: int, unit_count: int) -> int:
    """Return how many validation units go to the panel. Training examples fill it, and the other units confirm."""
    if unit_count >= plan.panel + plan.confirmation:
        return plan.panel  # preferred, because the training split may consist of corrections
    spare_count = min(plan.panel - train_count, unit_count - 2 * MIN_CONFIRMATION_EXAMPLES)
    return max(0, spare_count, min(_MIN_PANEL_EXAMPLES - train_count, unit_count // 2))


def list_rung_sizes(panel_size: int) -> list[int]:
    """Return the number of panel examples after which a race drops its losers."""
    return sorted({min(panel_size, size) for size in (max(8, panel_size // 4), max(8, panel_size // 2), panel_size)})
