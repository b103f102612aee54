"""The `prompt` commands, and `run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from promptward.cli import options
from promptward.cli.context import EXIT_REFUSED, CommandContext, CommandGroup, CommandResult, with_env_option
from promptward.common.files import check_output_path
from promptward.presentation.text import format_display_time, format_skipped_lines, format_table

if TYPE_CHECKING:
    from promptward.types import ProposalResult

TextFile = Annotated[Path | None, Option(help="A UTF-8 file with the prompt's text.")]
Predictor = Annotated[str | None, Option(help="The predictor that the text is for, if there are several, or: tools.")]
_FIELD_TYPES_HELP = (
    "TYPE is str (the default), int, float, bool, json, list, list[int], choice=a,b, list=a,b, "
    "or schema=SOURCE with a .json file or a Pydantic model"
)
InputFields = Annotated[
    list[str] | None,
    Option(
        "--input", metavar="NAME[:TYPE]", help="An input field. Repeatable. TYPE can also be history, image or private."
    ),
]
OutputFields = Annotated[list[str] | None, Option("--output", metavar="NAME[:TYPE]", help=f"{_FIELD_TYPES_HELP}.")]


def read_text_file(path: Path | None) -> str | None:
    from promptward.api.offline import read_prompt_text

    return read_prompt_text(path) if path else None


def render_new_proposal(command_context: CommandContext, result: ProposalResult) -> CommandResult:
    lines = [f"Opened {result.proposal_id}: {result.prompt_id} {result.prompt_version}."]
    lines += [f"Warning: {finding.message}." for finding in result.findings]
    decision = command_context.workbench.proposals.review(result.proposal_id).decision
    if decision.needs_evaluation:
        next_step = f"evaluate {result.proposal_id}"
    else:  # Omit --digest, so that `approve` prints the review and asks for confirmation.
        next_step = f"approve {result.proposal_id}{' --activate' if decision.approvals_needed == 1 else ''}"
    return CommandResult(result, "\n".join(lines), command_context.format_command(next_step))


def create_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    text_file: TextFile = None,
    inputs: InputFields = None,
    outputs: OutputFields = None,
    metric: Annotated[
        str | None,
        Option(help="exact_match, field_match, tool_match, set_f1, numeric, chrf, contains or valid_json."),
    ] = None,
    module: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Your own DSPy module, as myapp.rag:NAME or myapp/rag.py:NAME.")
    ] = None,
    tools: Annotated[Path | None, Option(metavar="FILE", help="A JSON file with the tools that it can call.")] = None,
    model: Annotated[str | None, Option(help="A model name, or a table in promptward.toml. Default: task.")] = None,
    mutable_by: Annotated[
        list[str] | None, Option(help="Who may change the prompt. Default: people and machines.")
    ] = None,
    priors: Annotated[bool, Option("--priors", help="Allow lessons from `promptward teach` in its calls.")] = False,
) -> CommandResult:
    """Propose a prompt's first version."""
    result = command_context.workbench.prompts.new(
        prompt_id,
        read_text_file(text_file),
        inputs=inputs or (),
        outputs=outputs or (),
        metric=metric,
        module=module,
        tools=tools,
        model=model,
        mutable_by=mutable_by or (),
        priors=priors,
    )
    return render_new_proposal(command_context, result)


@with_env_option
def show_prompt(
    command_context: CommandContext, prompt_id: options.PromptId, version: options.Version = None
) -> CommandResult:
    """Print a version's text."""
    prompt = command_context.workbench.prompts.show(prompt_id, version)
    heading = f"{prompt_id} {prompt.prompt_version} ({prompt.active_state}), on {prompt.model.name}"
    return CommandResult(prompt, f"{heading}\n\n{prompt.text}".rstrip("\n"))


@with_env_option
def list_prompts(command_context: CommandContext) -> CommandResult:
    """List the prompts and their active versions."""
    active = command_context.workbench.prompts.list()
    data = {"prompts": [{"prompt_id": prompt_id, "prompt_version": version} for prompt_id, version in active.items()]}
    if not active:
        return CommandResult(data, "There are no prompts yet.", "promptward prompt new --help")
    return CommandResult(
        data, format_table((prompt_id, version or "not released") for prompt_id, version in active.items())
    )


@with_env_option
def list_versions(command_context: CommandContext, prompt_id: options.PromptId) -> CommandResult:
    """List a prompt's versions."""
    versions = command_context.workbench.prompts.history(prompt_id)
    rows = [
        (
            version.prompt_version,
            version.active_state,
            version.proposal_id,
            format_display_time(version.created_at),
            version.author,
            version.reason[:80],
        )
        for version in versions
    ]
    return CommandResult({"versions": versions}, format_table(rows))


def diff_versions(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    before: Annotated[str | None, Argument(help="The old version. Default: the active version.")] = None,
    after: Annotated[str | None, Argument(help="The new version. Default: the latest version.")] = None,
) -> CommandResult:
    """Show what changed between two versions."""
    changes = command_context.workbench.prompts.diff(prompt_id, before, after)
    return CommandResult({"diff": changes}, changes or "There is no difference.")


def lint_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    version: options.Version = None,
    text_file: TextFile = None,
    predictor: Predictor = None,
) -> CommandResult:
    """Lint a version, or a text file before you propose it."""
    findings = command_context.workbench.prompts.lint(
        prompt_id, version=version, text=read_text_file(text_file), predictor=predictor
    )
    text = "\n".join(f"{finding.severity}: {finding.message}" for finding in findings) or "No lint findings."
    return CommandResult(
        {"findings": findings},
        text,
        exit_code=EXIT_REFUSED if any(finding.severity == "error" for finding in findings) else 0,
    )


@with_env_option
def import_prompts(
    command_context: CommandContext,
    source: Annotated[
        Literal["mlflow", "langfuse", "dspy", "file"],
        Argument(
            metavar="SOURCE", help="mlflow, langfuse, dspy, or file: Prompty, Dotprompt, .prompt.yml or chat JSON."
        ),
    ],
    location: Annotated[
        str | None,
        Argument(metavar="[FILE]", help="The file to import or, for mlflow, the URI (default: the workspace's)."),
    ] = None,
    names: Annotated[
        list[str] | None, Option("--name", help="Import only the prompt with this name. Repeatable.")
    ] = None,
    prompt_id: Annotated[
        str | None, Option("--id", help="The prompt id to use. Default: its name in the source.")
    ] = None,
    label: Annotated[
        str | None, Option(help="Import the version with this label or alias. Default: the latest.")
    ] = None,
    inputs: InputFields = None,
    outputs: OutputFields = None,
    demos: Annotated[bool, Option("--demos", help="Keep a DSPy program's demos. They may contain user data.")] = False,
) -> CommandResult:
    """Propose prompts from MLflow's registry, Langfuse, DSPy or a prompt file."""
    result = command_context.workbench.prompts.import_from(
        source,
        location,
        names=names or (),
        prompt_id=prompt_id,
        label=label,
        inputs=inputs or (),
        outputs=outputs or (),
        demos=demos,
    )
    lines = [
        f"Opened {proposal.proposal_id}: {proposal.prompt_id} {proposal.prompt_version}."
        for proposal in result.proposed
    ]
    return CommandResult(
        result,
        "\n".join([*lines, *format_skipped_lines(result.skipped)]),
        f"promptward review {result.proposed[0].proposal_id}",
    )


@with_env_option
def export_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    file: Annotated[Path, Argument(help="Output .json file.")],
    output_format: Annotated[
        Literal["messages", "dspy"], Option("--format", help="Chat messages, or a DSPy state file.")
    ] = "messages",
    version: options.Version = None,
) -> CommandResult:
    """Export a release for use without Promptward."""
    check_output_path(file)
    content = command_context.workbench.prompts.export(prompt_id, output_format, version)
    file.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return CommandResult({"file": str(file)}, f"Wrote {file}. It is a static copy: a rollback does not update it.")


@with_env_option
def run_prompt(
    command_context: CommandContext,
    prompt_id: options.PromptId,
    inputs: options.Inputs = None,
    input_files: options.InputFiles = None,
    version: options.Version = None,
    project: options.Project = None,
    instruction: options.Instruction = None,
    customer: options.Customer = None,
) -> CommandResult:
    """Run a prompt on one input."""
    input_values = options.parse_inputs(inputs, input_files)
    prompts = command_context.workbench.prompts
    result = prompts.run(
        prompt_id, input_values, version=version, project=project, instruction=instruction, customer=customer
    )
    if result.priors.prior_blocks:
        command_context.add_warning(
            f"Applied lessons: {', '.join(block.prior_id for block in result.priors.prior_blocks)}."
        )
    name, value = next(iter(result.output.items()))
    is_plain = len(result.output) == 1 and isinstance(value, str)
    command_context.add_warning(
        f"To correct it: promptward trace add {prompt_id} --call {result.call_id} --accepted {name}=VALUE --reason TEXT"
    )
    return CommandResult(result, value if is_plain else json.dumps(result.output, indent=2, ensure_ascii=False))


group = CommandGroup(
    "Create a prompt, and inspect its versions.",
    {
        "new": create_prompt,
        "show": show_prompt,
        "list": list_prompts,
        "history": list_versions,
        "diff": diff_versions,
        "lint": lint_prompt,
        "import": import_prompts,
        "export": export_prompt,
    },
)
