"""The table of top-level commands, and the root help screen."""

from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from promptward.cli.commands import (
    casebook,
    datasets,
    experience,
    experiments,
    improver,
    judges,
    lessons,
    policy,
    prompts,
    proposals,
    releases,
    repository,
    runs,
    server,
    snippets,
    traces,
    training,
    workspace,
)
from promptward.cli.context import TYPER_SETTINGS, CommandFunction, CommandGroup, register_command

MAIN_SECTION = "Main workflow"
SECTIONS: dict[str, dict[str, CommandFunction | CommandGroup]] = {
    MAIN_SECTION: {
        "init": workspace.init_workspace,
        "prompt": prompts.group,
        "dataset": datasets.group,
        "optimize": experiments.optimize_prompt,
        "evaluate": proposals.evaluate_proposal,
        "review": proposals.show_review,
        "approve": proposals.approve_proposal,
        "activate": proposals.activate_proposal,
        "rollback": releases.roll_back_release,
    },
    "Testing": {
        "demo": workspace.run_demo,
        "doctor": workspace.check_health,
        "run": prompts.run_prompt,
        "score": experiments.score_prompt,
        "runs": runs.group,
        "loop": judges.loop_group,
        "judge": judges.judge_group,
        "ui": workspace.serve_mlflow_ui,
    },
    "Governance": {
        "propose": proposals.propose_change,
        "snippet": snippets.group,
        "sign": proposals.sign_review_file,
        "reject": proposals.reject_proposal,
        "policy": policy.group,
        "reviewer": policy.reviewer_group,
    },
    "Production": {
        "status": releases.show_status,
        "log": releases.show_log,
        "shadow": releases.run_shadow,
        "monitor": releases.monitor_releases,
        "promote": proposals.promote_canary,
        "withdraw": releases.withdraw_prompt,
    },
    "Feedback": {
        "trace": traces.group,
        "teach": lessons.teach_lesson,
        "lesson": lessons.group,
        "priors": lessons.show_priors,
        "casebook": casebook.group,
        "experience": experience.group,
        "train": training.answer_questions,
    },
    "Automation": {"improve": improver.group, "report": improver.show_report, "repo": repository.group},
    "Operations": {
        "serve": server.run_server,
        "token": server.token_group,
        "verify": workspace.verify_workspace,
        "sync": workspace.sync_workspace,
        "backup": workspace.write_backup,
        "restore": workspace.restore_backup,
        "forget": traces.forget_customer,
    },
}
_COMMANDS = {name: command for commands in SECTIONS.values() for name, command in commands.items()}
_HELP_EPILOG = (
    "Every command accepts --help, and prints one JSON document with --json.\n"
    "Global options: --version, and --install-completion for your shell."
)


class _SectionedHelpGroup(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        main_rows = [(name.ljust(10), self.commands[name].get_short_help_str(70)) for name in SECTIONS[MAIN_SECTION]]
        other_rows = [
            (f"{title}:".ljust(12), " ".join(names)) for title, names in SECTIONS.items() if title != MAIN_SECTION
        ]
        with formatter.section(MAIN_SECTION):
            formatter.write_dl(main_rows)
        formatter.write_paragraph()
        formatter.write_dl(other_rows)
        formatter.write(f"\n{_HELP_EPILOG}\n")


def get_root_command(first_argument: str = "") -> Any:
    """Return the root command. If `first_argument` names a command, build only that one, to reduce start-up time."""
    return _build_root_command(first_argument if first_argument in _COMMANDS else None)


@cache
def _build_root_command(command_name: str | None) -> Any:
    app = typer.Typer(cls=_SectionedHelpGroup, callback=_parse_root_options, **TYPER_SETTINGS)
    for name in [command_name] if command_name else _COMMANDS:
        command = _COMMANDS[name]
        if isinstance(command, CommandGroup):
            group_app = typer.Typer(name=name, help=command.help_text, **TYPER_SETTINGS)
            for subcommand_name, function in command.commands.items():
                register_command(group_app, subcommand_name, function)
            app.add_typer(group_app)
        else:
            register_command(app, name, command)
    return get_command(app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(version("promptward"))
        raise typer.Exit


def _parse_root_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Optimize prompts, evaluate them on a holdout, and release them on approval."""
