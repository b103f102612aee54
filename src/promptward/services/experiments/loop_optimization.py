"""Optimizes both prompts of a loop test, one after the other, within one budget."""

from promptward.experiments.loop.definition import LoopTest
from promptward.experiments.search.plan import SearchConfig
from promptward.programs.models.budget import Budget, Limits
from promptward.programs.models.usage import UsageResult
from promptward.programs.release import Release
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.optimization import OptimizationResult, Optimizer
from promptward.services.experiments.options import SearchOptions


class LoopOptimizationResult(UsageResult):
    """The result of `experiments.optimize_loop`.

    Attributes:
        proposal_id: The proposal to evaluate and activate first, or `None` if neither prompt was improved.
        stop_reason: Why the last search stopped.
        calls: The number of model calls, excluding cached replies.
        tokens: The tokens that `calls` used, or `None` if unknown.
        cost_usd: Their cost in US dollars, or `None` if unknown.
        results: The revisor's search and then the evaluator's, by prompt id.
    """

    proposal_id: str | None
    stop_reason: str
    results: dict[str, OptimizationResult]


def optimize_loop(context: WorkspaceContext, name: str, options: SearchOptions) -> LoopOptimizationResult:
    """The revisor is first, because with a harmful revisor the best evaluator is one that finds nothing."""
    test = LoopTest.read(context.workspace, name)
    given_options = {key: value for key, value in options.items() if value is not None}
    config = SearchConfig.parse(given_options | {"prompt": test.revisor, "loop": name}, "The optimization")
    revisor_config = _scale_limits(config, 0.5)
    revisor_optimizer = Optimizer(context, revisor_config)
    Optimizer(context, revisor_config.replace(prompt=test.evaluator))  # fails before the first search spends anything
    revisor_budget = Budget(revisor_config)
    revisor_result = revisor_optimizer.run(revisor_budget)
    evaluator_config = _scale_limits(config, 1 - revisor_budget.fraction_used / 2).replace(prompt=test.evaluator)
    evaluator_budget = Budget(evaluator_config)
    partners = _load_candidates(context, test.revisor, revisor_result.proposal_id)
    evaluator_result = Optimizer(context, evaluator_config, partners).run(evaluator_budget)
    usage = revisor_budget.paid.plus(evaluator_budget.paid)
    return LoopOptimizationResult(
        proposal_id=revisor_result.proposal_id or evaluator_result.proposal_id,
        stop_reason=evaluator_result.stop_reason,
        calls=usage.calls,
        tokens=usage.tokens,
        cost_usd=usage.cost_usd,
        results={test.revisor: revisor_result, test.evaluator: evaluator_result},
    )


def _scale_limits(config: SearchConfig, fraction: float) -> SearchConfig:
    limits = {name: value for name in Limits.model_fields if (value := getattr(config, name))}
    return config.replace(
        **{
            name: max(1, int(value * fraction)) if isinstance(value, int) else value * fraction
            for name, value in limits.items()
        }
    )


def _load_candidates(context: WorkspaceContext, prompt_id: str, proposal_id: str | None) -> list[Release]:
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        return [history.load_release(history.get_proposal(proposal_id).candidate)] if proposal_id else []
