"""Detects edits to a prompt's files that have not been proposed, and so have no effect."""

from collections.abc import Iterator
from pathlib import Path

from promptward.errors import PromptwardError
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.policy import Policy
from promptward.governance.proposals.policy_files import read_evaluation_config
from promptward.programs.code.record import PythonCode
from promptward.programs.definition import ProgramFile
from promptward.programs.metrics.registry import list_pinned_code
from promptward.programs.release import ModelPin
from promptward.workspace import Settings, Workspace

_MAX_NAMED_FILES = 5


def find_unapplied_edits(
    workspace: Workspace, settings: Settings, history: PromptHistory, policy: Policy
) -> Iterator[str]:
    """Yield a warning for each difference between the files and the current release or its evaluation config."""
    prompt_id = history.subject
    version = history.current_proposal.prompt_version
    release = history.load_current_release()
    path = workspace.get_program_file(prompt_id)
    relative_path = workspace.format_relative_path(path)
    propose_command = f"promptward propose {prompt_id} --program {relative_path} --reason TEXT"
    config_command = "promptward policy propose" if history.baseline else propose_command
    config = history.load_evaluation_config(policy)
    module_code = list(filter(None, [release.program.module]))
    metric_code = list_pinned_code(config.metric)
    for code in module_code:
        if change := describe_changed_files(code, workspace.root):
            yield f"{change} since {prompt_id} {version}. To release that: promptward propose {prompt_id} --reason TEXT"
        elif not code.modules:
            yield f"{prompt_id} {version} pins only {code.file}. To pin what it imports and reads: {propose_command}"
    for code in metric_code:
        if change := describe_changed_files(code, workspace.root):
            yield f"{change} since {prompt_id}'s metric was pinned. To apply that: {config_command}"
    try:
        program_file = ProgramFile.read(path)
        if program_file.build_program(workspace.root, module_code) != release.program:
            yield f"{relative_path} differs from {version}. To release it: {propose_command}"
        if ModelPin.from_settings(settings.get_model(program_file.model)) != release.model:
            yield (
                f"{prompt_id} {version} keeps the model and parameters it was proposed with ({release.model.name}). "
                f"To change them: promptward propose {prompt_id} --model {program_file.model} --reason TEXT"
            )
        if read_evaluation_config(workspace, prompt_id, program_file, metric_code) != config:
            edits = f"Edits to {prompt_id}'s metric, fixtures, loop test or mutable_by"
            yield f"{edits} are not active. Run: {config_command}"
    except PromptwardError as error:
        yield f"{prompt_id} still runs as it was released, but its files are invalid: {error}"


def describe_changed_files(code: PythonCode, root: Path) -> str | None:
    paths = code.list_changed_files(root)
    suffix = f" and {len(paths) - _MAX_NAMED_FILES:,} more files" if len(paths) > _MAX_NAMED_FILES else ""
    return f"{', '.join(paths[:_MAX_NAMED_FILES])}{suffix} changed" if paths else None
