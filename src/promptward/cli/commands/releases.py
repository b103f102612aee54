"""Commands for live releases: `shadow`, `monitor`, `rollback`, `withdraw`, `status` and `log`."""

import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from promptward.cli import options
from promptward.cli.context import EXIT_REFUSED, CommandContext, CommandResult, with_env_option
from promptward.presentation.formatters import format_environment_suffix
from promptward.presentation.text import (
    MODE_DESCRIPTIONS,
    format_display_time,
    format_section_lines,
    format_table,
    format_usage,
)

if TYPE_CHECKING:
    from promptward.types import LiveRelease, ReleaseMonitorResult

_DESIGN_DESCRIPTIONS = {
    "canary": "a canary, so both versions receive the same traffic",
    "before_and_after": "before and after, so a change in the traffic or the reviewers could also explain a difference",
}


@with_env_option
def run_shadow(
    command_context: CommandContext,
    proposal: options.ProposalId,
    file: Annotated[
        Path | None, Option("--file", help="A file of inputs, labelled or not, to use instead of recorded calls.")
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Process calls as they arrive, until a limit or Ctrl-C.")] = False,
    last: Annotated[int | None, Option(min=1, help="Number of inputs. Default: the latest 200 calls.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the disagreements to this file, for labelling.")
    ] = None,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
) -> CommandResult:
    """Run a candidate on recorded calls, without affecting the application."""
    from promptward.presentation.review import format_shadow_lines

    result = command_context.workbench.proposals.shadow(
        proposal,
        file=file,
        follow=follow,
        last=last,
        out=out,
        max_calls=max_calls,
        max_tokens=max_tokens,
        max_usd=max_usd,
        max_seconds=max_seconds,
    )
    lines = [
        *format_shadow_lines(result.verdict, result.metrics),
        format_usage(result.calls, result.tokens, result.cost_usd),
    ]
    next_step = command_context.format_command(f"review {proposal}")
    if out and result.disagreements:
        lines.append(
            f"Wrote the disagreements to {out}. In the decision column, enter accept if the proposed output is "
            "correct, or candidate if the candidate's is."
        )
        next_step = f"promptward trace import {result.prompt_id} {shlex.quote(str(out))}"
    return CommandResult(
        result, "\n".join(lines), next_step, EXIT_REFUSED if result.verdict == "candidate_worse" else 0
    )


@with_env_option
def monitor_releases(
    command_context: CommandContext,
    prompt_id: options.PromptFilter = None,
    follow: Annotated[
        bool, Option("--follow", help="Poll until a regression needs a manual rollback, or Ctrl-C.")
    ] = False,
    every: Annotated[float, Option(min=0.1, help="Polling interval, in seconds.")] = 10,
) -> CommandResult:
    """Compare each new release with the one before it."""
    results = command_context.workbench.releases.monitor(prompt_id)
    rolled_back: list[ReleaseMonitorResult] = []
    with suppress(KeyboardInterrupt):
        # Continue after an automatic rollback, and stop when a manual one is required.
        while follow and not any(result.worse_signals and not result.rolled_back for result in results):
            for result in (result for result in results if result.rolled_back):
                command_context.print_message("\n".join(_format_monitor_result(result)))
                rolled_back.append(result)
            results = [result for result in results if not result.rolled_back]
            time.sleep(every)
            results = command_context.workbench.releases.monitor(prompt_id)
    text = (
        "\n".join(line for result in results for line in _format_monitor_result(result))
        or "No release is new enough to compare."
    )
    data = {
        "releases": [*rolled_back, *results],
        "worse": any(result.worse_signals for result in (*rolled_back, *results)),
    }
    degraded_prompt_id = next(
        (result.prompt_id for result in results if result.worse_signals and not result.rolled_back), None
    )
    next_step = (
        command_context.format_command(f"rollback {degraded_prompt_id} --reason TEXT") if degraded_prompt_id else None
    )
    return CommandResult(data, text, next_step, EXIT_REFUSED if degraded_prompt_id else 0)


def _format_monitor_result(result: ReleaseMonitorResult) -> Iterator[str]:
    rows = [
        (
            signal,
            _format_rate(*rates.baseline),
            "->",
            _format_rate(*rates.candidate),
            "significantly worse" * rates.worse,
        )
        for signal, rates in result.signals.items()
        if rates.baseline[1] or rates.candidate[1]
    ]
    heading = (
        f"{result.prompt_id} {result.version} against {result.baseline_version}: {_DESIGN_DESCRIPTIONS[result.design]}."
    )
    lines = [format_table(rows) or "No calls have been recorded."]
    if result.rolled_back:
        lines.append(f"Rolled back to {result.baseline_version}.")
    elif not result.worse_signals:
        lines.append("No signal is significantly worse.")
    yield from format_section_lines("\n".join(lines), heading)


def _format_rate(failure_count: float, total: int) -> str:
    return f"{failure_count / total:.1%} of {total:,}" if total else "none"


@with_env_option
def roll_back_release(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    reason: options.Reason,
    to: Annotated[
        str | None, Option(metavar="VERSION", help="The target version. Default: the previous good release.")
    ] = None,
    key: options.SigningKeyFile = None,
) -> CommandResult:
    """Stop a canary, or restore an earlier release, immediately."""
    release = command_context.workbench.releases.rollback(prompt_id, reason, to=to, key=key)
    return CommandResult(
        release,
        f"Rolled back: {prompt_id} {release.prompt_version} is live{format_environment_suffix(release.environment)}.",
    )


@with_env_option
def withdraw_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    reason: options.Reason,
    key: options.SigningKeyFile = None,
) -> CommandResult:
    """Stop serving a prompt."""
    release = command_context.workbench.releases.withdraw(prompt_id, reason, key=key)
    restore_command = command_context.format_command(
        f"rollback {prompt_id} --to {release.prompt_version} --reason TEXT"
    )
    return CommandResult(
        release, f"Withdrawn: applications now get an error for {prompt_id}. To undo it: {restore_command}"
    )


@with_env_option
def show_status(command_context: CommandContext) -> CommandResult:
    """Show the live releases and the open proposals."""
    result = command_context.workbench.releases.status()
    waiting = format_table(
        (proposal.proposal_id, proposal.subject, proposal.prompt_version, proposal.author, proposal.reason[:70])
        for proposal in result.waiting
    )
    active = _format_releases(result.active) or "Nothing yet."
    parts = [MODE_DESCRIPTIONS[result.mode], f"Live\n{active}", waiting and f"Waiting\n{waiting}", *result.notes]
    if result.unmirrored:
        parts.append(f"Updates queued for MLflow: {result.unmirrored}. `promptward sync` sends them.")
    next_step = command_context.format_command(f"review {result.waiting[-1].proposal_id}") if result.waiting else None
    return CommandResult(result, "\n\n".join(filter(None, parts)), next_step)


def show_log(
    command_context: CommandContext,
    prompt_id: options.PromptFilter = None,
    last: Annotated[int, Option(min=1, help="Number of entries.")] = 100,
    at: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Show the releases that were live at this time, such as 2027-01-31T09:30. Default zone: UTC.",
        ),
    ] = None,
) -> CommandResult:
    """List journal entries and score runs, or the releases that were live at a time."""
    from promptward.presentation.runs import format_percent, format_sample, format_state

    if at:
        try:
            timestamp = datetime.fromisoformat(at.removesuffix(" UTC"))
            timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
        except ValueError, OverflowError:
            raise typer.BadParameter(
                "expected an ISO 8601 time, such as 2027-01-31T09:30.", param_hint="--at"
            ) from None
        active = command_context.workbench.releases.live_at(timestamp, prompt_id)
        return CommandResult({"active": active}, _format_releases(active) or "Nothing was live then.")
    entries = command_context.workbench.journal.log(prompt_id, last=last)
    # A score changes nothing, so it has no journal entry.
    runs = command_context.workbench.runs.list(prompt_id, kind="score", limit=last).runs
    runs = tuple(run for run in runs if len(entries) < last or run.created_at >= datetime.fromisoformat(entries[0].at))
    rows: list[tuple[object, ...]] = [
        (
            entry.seq,
            entry.at,
            entry.actor,
            entry.event,
            entry.subject + format_environment_suffix(entry.environment),
            entry.proposal_id,
            entry.summary[:120],
        )
        for entry in entries
    ]
    rows += [
        (
            "",
            run.created_at.isoformat(),
            run.person,
            "score",
            run.prompt_id + format_environment_suffix(run.environment),
            run.run_id,
            f"{format_percent(run.mean)} on {format_sample(run)}, with {run.model} {format_state(run)}",
        )
        for run in runs
    ]
    ordered = [
        (seq, format_display_time(str(at)), *rest) for seq, at, *rest in sorted(rows, key=lambda row: str(row[1]))
    ]
    return CommandResult({"entries": entries, "runs": runs}, format_table(ordered[-last:]) or "The journal is empty.")


def _format_releases(releases: Iterable[LiveRelease]) -> str:
    return format_table(
        (
            release.prompt_id + format_environment_suffix(release.environment),
            release.prompt_version + (f", canary at {release.percent:g}%" if release.percent else ""),
            f"since {format_display_time(release.since)}",
            f"approved by {', '.join(release.approved_by)}",
            "; ".join(_list_release_flags(release)),
        )
        for release in releases
    )


def _list_release_flags(release: LiveRelease) -> Iterator[str]:
    if release.unproven:
        yield f"UNPROVEN: {release.unproven}"
    if release.accepted_regression:
        yield f"REGRESSION ACCEPTED: {release.accepted_regression}"
    if release.rollback_reason:
        action = "WITHDRAWN" if release.withdrawn else "rolled back to"
        yield f"{action} by {release.rolled_back_by}: {release.rollback_reason}"
