"""The `score` and `optimize` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.commands.prompts import Predictor, read_text_file
from promptward.cli.context import CommandContext, CommandResult, with_env_option
from promptward.common.files import check_output_path
from promptward.errors import UnsupportedFormatError
from promptward.presentation.text import format_section_lines, format_sections, format_table, format_usage

if TYPE_CHECKING:
    from promptward.types import LoopOptimizationResult, OptimizationForecast, OptimizationResult, SearchOptions


@with_env_option
def score_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    version: options.Version = None,
    text_file: Annotated[Path | None, Option(help="Score this text instead, without proposing it.")] = None,
    predictor: Predictor = None,
    models: Annotated[
        list[str] | None, Option("--model", help="Score this model instead. Repeat it to compare several.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .png or .svg plot of quality against cost and latency.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Score a random sample of this size.")] = None,
    seed: Annotated[int, Option(help="Selects the sample.")] = 0,
    split: Annotated[
        Literal["validation", "train"], Option(help="The split to score. Only the gate uses the holdout.")
    ] = "validation",
    repeats: Annotated[int, Option(min=1, max=100, help="Runs per example, to measure output consistency.")] = 1,
    no_cache: Annotated[bool, Option("--no-cache", help="Ignore cached model replies.")] = False,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
) -> CommandResult:
    """Score a prompt on its validation examples, and show where it fails."""
    from promptward.presentation import runs as presentation

    if plot:
        if plot.suffix.lower() not in (".png", ".svg"):
            raise UnsupportedFormatError(f"{plot} should end in .png or .svg.")
        check_output_path(plot)
    result = command_context.workbench.experiments.score(
        prompt_id,
        version=version,
        text=read_text_file(text_file),
        predictor=predictor,
        models=models or (),
        split=split,
        limit=limit,
        seed=seed,
        repeats=repeats,
        cache=not no_cache,
        max_calls=max_calls,
        max_tokens=max_tokens,
        max_usd=max_usd,
        max_seconds=max_seconds,
    )
    if plot:
        from promptward.presentation.run_plots import plot_runs

        plot.write_bytes(plot_runs(result.runs, plot.suffix.lower().removeprefix(".")))
    usage = format_usage(result.calls, result.tokens, result.cost_usd)
    run, *others = result.runs
    if others:
        text = f"{presentation.format_subject(run)}, on {presentation.format_sample(run)}:"
        table = presentation.format_model_table(result.runs)
        return CommandResult(
            result, f"{text}\n{table}\n{usage}", f"promptward runs compare {run.run_id} {others[0].run_id}"
        )
    assert result.interval
    subject = presentation.format_subject(run) + (f" on {run.model}" if models else "")
    lines = [
        f"{subject} scores {result.mean:.1%} on {result.scored:,} {split} examples.",
        f"95% interval: {presentation.format_interval(result.interval)}.",
    ]
    if result.consistency is not None:
        lines.append(f"{result.consistency:.1%} of them got the same output all {repeats} times.")
    if result.unparsable or result.truncated:
        lines.append(
            f"{result.unparsable} replies could not be parsed and {result.truncated} were truncated; they score zero."
        )
    lines += presentation.format_analysis(result)
    if result.commonest_mistakes and not result.confusions:
        mistakes = format_table((f"{count}x", feedback[:140]) for feedback, count in result.commonest_mistakes.items())
        lines += format_section_lines(mistakes, "Most common mistakes:")
    next_step = f"promptward runs show {run.run_id} --failures" if result.failures else None
    return CommandResult(result, "\n".join([*lines, usage]), next_step)


@with_env_option
def optimize_prompt(
    command_context: CommandContext,
    prompt_id: Annotated[
        str | None, Argument(metavar="[ID]", help="Prompt id. Optional with --experiment or --loop.")
    ] = None,
    experiment: Annotated[
        str | None, Option(metavar="NAME", help="A saved configuration in experiments/. Options override its values.")
    ] = None,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    seed: Annotated[int | None, Option(help="Random seed. The same seed resumes or repeats a run. Default: 0.")] = None,
    proposer: Annotated[
        Literal["rewrite", "rules"] | None,
        Option(help="How candidates are generated. Default: rules for an embedded model, else rewrite."),
    ] = None,
    demos: Annotated[
        bool | None,
        Option(help="Whether candidates may use training examples, as demonstrations or quotes.", show_default="demos"),
    ] = None,
    max_prompt_tokens: Annotated[
        int | None, Option(min=1, help="The maximum mean input tokens per run of the result.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Search for a prompt with which this model matches the active release.")
    ] = None,
    loop: Annotated[
        str | None,
        Option(metavar="NAME", help="Improve this loop test's result. Without ID, optimize both of its prompts."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the search plan for the budget, without calling a model.")
    ] = False,
) -> CommandResult:
    """Search for a better prompt, and propose it."""
    search_options: SearchOptions = {
        "experiment": experiment,
        "max_calls": max_calls,
        "max_tokens": max_tokens,
        "max_usd": max_usd,
        "max_seconds": max_seconds,
        "seed": seed,
        "proposer": proposer,
        "demos": demos,
        "max_prompt_tokens": max_prompt_tokens,
        "model": model,
        "loop": loop,
    }
    experiments = command_context.workbench.experiments
    if dry_run:
        return _render_forecast(experiments.forecast(prompt_id, **search_options))
    if loop and not (prompt_id or experiment):
        return _render_loop_optimization(command_context, experiments.optimize_loop(loop, **search_options))
    return render_optimization(command_context, experiments.optimize(prompt_id, **search_options))


def _render_loop_optimization(command_context: CommandContext, result: LoopOptimizationResult) -> CommandResult:
    texts = {
        f"{prompt_id}:": render_optimization(command_context, search).text
        for prompt_id, search in result.results.items()
    }
    sections = format_sections(texts)
    match [search.proposal_id for search in result.results.values() if search.proposal_id]:
        case [first, second]:
            sections.append(f"{second} was found with {first} in place. Evaluate it after you activate {first}.")
    next_step = result.proposal_id and command_context.format_command(f"evaluate {result.proposal_id}")
    return CommandResult(result, "\n\n".join(sections), next_step)


def render_optimization(command_context: CommandContext, result: OptimizationResult) -> CommandResult:
    from promptward.presentation.search import format_candidates, format_diagnosis

    lines = [format_candidates(result.search), "", result.explanation]
    lines += [f"Discarded before scoring, {count}x: {reason}." for reason, count in result.search.discarded.items()]
    cache_hits = result.calls_counted - result.calls
    cache_note = f" The cache answered {cache_hits:,} more." if cache_hits > 0 else ""
    lines.append(format_usage(result.calls, result.tokens, result.cost_usd) + cache_note)
    if result.diagnosis:
        lines.append(format_diagnosis(result.diagnosis))
        refresh = command_context.format_command(f'propose {result.prompt_id} --demos refresh --reason "New examples"')
        is_pool_stale = result.diagnosis.limiting_factor == "stale_pool"
        return CommandResult(result, "\n".join(lines), refresh if is_pool_stale else None)
    lines.append(f"Opened {result.proposal_id}: version {result.prompt_version}.")
    return CommandResult(result, "\n".join(lines), command_context.format_command(f"evaluate {result.proposal_id}"))


def _render_forecast(forecast: OptimizationForecast) -> CommandResult:
    plan = forecast.plan
    rounds = "Rounds of reflection" if plan.rounds is None else f"About {plan.rounds} rounds of reflection"
    text = (
        f"An opening race of up to {plan.openers} candidates, on up to {plan.panel} shared examples.\n"
        f"{rounds}, each with up to {plan.children} candidates by the `{plan.proposer}` proposer, "
        f"generated from failures among {forecast.train:,} training examples.\n"
        f"A confirmation on up to {plan.confirmation} validation examples. No model was called."
    )
    return CommandResult(forecast, text)
