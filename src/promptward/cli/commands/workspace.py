"""Commands for the whole workspace: setup, the demo, MLflow, verification and backups."""

import contextlib
import itertools
import shlex
import shutil
import sys
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from promptward.cli.commands.datasets import format_curation
from promptward.cli.commands.experiments import render_optimization
from promptward.cli.commands.proposals import render_evaluation
from promptward.cli.context import (
    EXIT_FAILURE,
    EXIT_REFUSED,
    CommandContext,
    CommandResult,
    to_json_data,
    with_env_option,
)
from promptward.errors import InvalidArgumentError
from promptward.presentation.text import format_table

ModelName = Annotated[str | None, Option(help="The task and reflection model, such as openai/gpt-5.4-mini.")]
BaseUrl = Annotated[str | None, Option(help="URL of the chat-completions server for the model.")]


def init_workspace(
    command_context: CommandContext,
    directory: Annotated[Path, Argument(metavar="DIR", help="The workspace directory.")],
    empty: Annotated[bool, Option("--empty", help="Omit the starter prompts.")] = False,
    model: ModelName = None,
    base_url: BaseUrl = None,
) -> CommandResult:
    """Create a workspace."""
    from promptward.api.workbench import Workbench

    root = command_context.set_workbench(Workbench.create(directory, empty=empty, model=model, base_url=base_url)).root
    cd_prefix = "" if root == Path.cwd() else f"cd {shlex.quote(str(directory))} && "
    next_step = f"{cd_prefix}promptward prompt new ID --text-file FILE --input NAME --output NAME"
    return CommandResult(
        {"workspace": str(root)}, f"Created a workspace in {root}. Its models are set in promptward.toml.", next_step
    )


def run_demo(
    command_context: CommandContext,
    directory: Annotated[
        Path | None, Argument(metavar="[DIR]", help="The directory to create. Default: promptward-demo.")
    ] = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    replay: Annotated[
        bool, Option("--replay", help="Replay recorded replies instead of downloading the embedded model.")
    ] = False,
    seed: Annotated[int, Option(help="Random seed for the search.")] = 0,
) -> CommandResult:
    """Curate, optimize and evaluate an example prompt on the embedded model."""
    from promptward import demo

    if replay and seed:
        raise InvalidArgumentError("--replay has recorded replies for seed 0 only. Omit --seed.")
    names = itertools.chain(["promptward-demo"], (f"promptward-demo-{number}" for number in itertools.count(2)))
    directory = directory or next(path for path in map(Path, names) if not path.exists())
    workbench = command_context.set_workbench(
        demo.create_workspace(
            directory, model=model, base_url=base_url, replay=replay, progress=command_context.progress
        )
    )
    if replay:
        command_context.print_message(
            f"This is a replay: no model runs. The replies were recorded from {demo.EMBEDDED_MODEL}."
        )
    command_context.print_message(demo.format_introduction(workbench))
    command_context.print_message(format_curation(demo.build_dataset(workbench), demo.PROMPT_ID))
    demo_result = demo.optimize_and_evaluate(workbench, seed, command_context.print_message)
    result = (
        render_evaluation(demo_result.evaluation)
        if demo_result.evaluation
        else render_optimization(command_context, demo_result.optimization)
    )
    data = to_json_data(result.data) | {"workspace": str(workbench.root), "replayed": replay}
    if not demo_result.evaluation or not demo_result.evaluation.passed:
        return CommandResult(data, result.text, exit_code=EXIT_REFUSED)
    proposal = demo_result.optimization.proposal_id
    steps = [
        f"cd {shlex.quote(str(directory))}",
        f"promptward shadow {proposal} --last {demo.SHADOW_CALL_COUNT}",
        f"promptward approve {proposal} --digest {demo_result.evaluation.review.digest[:12]}",
        f"promptward activate {proposal}",
        f'promptward rollback {demo.PROMPT_ID} --reason "Testing rollback"',
        "promptward ui",
    ]
    if not shutil.which("promptward"):
        steps.insert(0, f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    text = "\n  ".join([f"{result.text}\n\nThe demo stops here, because a person must approve. Next:", *steps])
    return CommandResult(data | {"steps": steps}, text)


@with_env_option
def serve_mlflow_ui(
    command_context: CommandContext,
    proposal: Annotated[
        str | None, Argument(metavar="[PROPOSAL]", help="Proposal id. Default: the last one compared.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="Port. If it is in use, a free port is selected.")] = 5000,
) -> None:
    """Compare candidates in MLflow."""
    mirror = command_context.workbench.mirror
    page = mirror.page(proposal)
    with mirror.serving(port) as address:
        link = address + page
        command_context.print_result(
            CommandResult({"url": link}, link + ("\nMLflow is running. Ctrl-C stops it." if mirror.is_embedded else ""))
        )
        with contextlib.suppress(KeyboardInterrupt):
            if mirror.is_embedded:
                threading.Event().wait()


def verify_workspace(
    command_context: CommandContext,
    mlflow: Annotated[bool, Option("--mlflow", help="Also detect MLflow aliases changed outside the gate.")] = False,
    base: Annotated[
        str | None, Option(metavar="REF", help="Verify the changes since this git ref, against its reviewers.")
    ] = None,
) -> CommandResult:
    """Verify the journal, the generated files and the signatures."""
    result = command_context.workbench.journal.verify(base=base, mlflow=mlflow)
    if result.problems:
        return CommandResult(
            result,
            "\n".join(["Verification failed:", *(f"  {problem}" for problem in result.problems)]),
            exit_code=EXIT_REFUSED,
        )
    return CommandResult(result, f"Verification passed. Checked: {'; '.join(result.checked)}.")


def sync_workspace(
    command_context: CommandContext,
    spool: Annotated[
        Path | None, Option(metavar="DIR", help="Ingest this spool directory instead of the workspace's.")
    ] = None,
) -> CommandResult:
    """Ingest recorded calls, and update the generated files and MLflow."""
    command_context.workbench.traces.take_spool(spool)
    command_context.workbench.mirror.sync()
    return CommandResult({"synced": True}, "Up to date.")


def check_health(command_context: CommandContext) -> CommandResult:
    """Check the store, MLflow and each model."""
    checks = command_context.workbench.doctor()
    is_healthy = all(check.ok for check in checks)
    rows = [("ok" if check.ok else "FAILED", check.name, check.detail) for check in checks]
    return CommandResult(
        {"ok": is_healthy, "checks": checks}, format_table(rows), exit_code=0 if is_healthy else EXIT_FAILURE
    )


def write_backup(command_context: CommandContext, file: Path) -> CommandResult:
    """Back up the store to a JSON Lines file."""
    row_count = command_context.workbench.journal.backup(file)
    return CommandResult(
        {"rows": row_count}, f"Wrote {row_count:,} rows to {file}. It contains the holdout, so do not commit it."
    )


def restore_backup(command_context: CommandContext, file: Path) -> CommandResult:
    """Restore a backup into this workspace."""
    row_count = command_context.workbench.journal.restore(file)
    return CommandResult({"rows": row_count}, f"Restored {row_count:,} rows.", "promptward verify")
