"""Builds a candidate release from a user's arguments, and opens its proposal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from promptward.common.records import Record
from promptward.datasets.examples.dataset import Dataset
from promptward.errors import AlreadyExistsError, InvalidArgumentError
from promptward.experiments.search.labelled_rows import refresh_demo_set
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.governance.proposals.policy_files import read_evaluation_config
from promptward.governance.records import Event, PromptChangeProposal
from promptward.programs.definition import ProgramFile
from promptward.programs.release import ModelPin, Program, Release
from promptward.prompts.artifact import PromptFile, get_artifact_path, normalize_prompt_text
from promptward.prompts.lint import LintFinding
from promptward.prompts.versions import FIRST_VERSION, VersionBump, validate_prompt_id
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.tools import TOOLS_TEXT
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.program_texts import build_first_texts, merge_texts
from promptward.services.validation import validate_text
from promptward.store import retry_on_preemption
from promptward.workspace import Workspace

DemoChange = Literal["refresh", "remove"]


class ProposalResult(Record):
    """A proposal that was just opened.

    Attributes:
        proposal_id: The proposal's id, such as `p-7`.
        prompt_id: The prompt that it changes.
        prompt_version: The candidate's version.
        findings: The lint warnings.
    """

    proposal_id: str
    prompt_id: str
    prompt_version: str
    findings: tuple[LintFinding, ...]

    @classmethod
    def from_proposal(cls, proposal: PromptChangeProposal, findings: list[LintFinding]) -> Self:
        identifiers = proposal.model_dump(include={"proposal_id", "prompt_id", "prompt_version"})
        return cls(**identifiers, findings=tuple(findings))


def create_prompt(
    context: WorkspaceContext,
    prompt_id: str,
    text: str | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    program_options: Mapping[str, Any],
) -> ProposalResult:
    """Propose a first version, with the program that the arguments define or, if they are empty, that its file does."""
    validate_prompt_id(prompt_id)
    path = context.workspace.get_program_file(prompt_id)
    if inputs and (outputs or program_options.get("tools")):
        program_file = ProgramFile.from_flags(inputs, outputs, **program_options)
    elif path.exists() and not (inputs or outputs or any(program_options.values())):
        program_file = ProgramFile.read(path)
    else:
        raise InvalidArgumentError(
            f"Pass at least one --input and one --output, or write {context.workspace.format_relative_path(path)}."
        )
    return propose_first_version(context, prompt_id, program_file, text, "The first version.")


@retry_on_preemption
def propose_change(
    context: WorkspaceContext,
    prompt_id: str,
    *,
    reason: str,
    texts: Mapping[str | None, str],
    model: str | None,
    program_path: Path | None,
    demo_change: DemoChange | None,
    bump: VersionBump | None,
    variables_may_change: bool,
) -> ProposalResult:
    """Propose the current release with a different text, model, program or demonstrations, or else from its files."""
    workspace = context.workspace
    settings = context.settings
    uses_own_files = not (texts or model or program_path or demo_change)
    program_path = workspace.get_program_file(prompt_id) if uses_own_files else program_path
    reason = validate_text(reason, "reason")
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        release = history.load_current_release()
        config = history.load_evaluation_config(journal.load_policy())
        is_first_release = not history.baseline
        if demo_change:
            train = list(Dataset(journal.reader, prompt_id).iter_examples("train"))
            demo_sets = (release.demos or {}) if demo_change == "refresh" else {}
            demos = {name: refresh_demo_set(demo_set, release.program, train) for name, demo_set in demo_sets.items()}
            release = release.replace_prompting(demos, release.reasoning or ())
    if program_path:
        program_file = ProgramFile.read(program_path)
        program = program_file.build_program(workspace.root)
        release = _replace_program(context, release, program)
        model = None if uses_own_files else model or program_file.model
        if is_first_release:
            config = read_evaluation_config(workspace, prompt_id, program_file)
        elif program_file.build_metric(workspace.root) != config.metric or set(program_file.mutable_by) != set(
            config.mutable_by
        ):
            context.add_warning(
                "A candidate cannot set its own metric or mutable_by. To change them, run `promptward policy propose`."
            )
    if model:
        release = release.replace(model=ModelPin.from_settings(settings.get_pinnable_model(model)))
    for predictor, text in texts.items():
        release = release.replace(texts=replace_predictor_text(release.texts, text, predictor))
    draft = PromptDraft(
        release,
        context.person,
        reason,
        bump=bump,
        evaluation_config=config,
        variables_may_change=variables_may_change,
        environment=context.environment,
    )
    with context.write_transaction() as writer:
        return ProposalResult.from_proposal(*propose_prompt(writer, workspace, settings, draft))


def _replace_program(context: WorkspaceContext, release: Release, program: Program) -> Release:
    """Apply `program`. The optimizer's demonstrations and reasoning are kept only if they are certain to fit it."""
    old = release.program
    texts, conflicts = merge_texts(release, program)
    for name in conflicts:
        context.add_warning(
            f"The edit to the text of {name} in the program is not applied, because a proposal has already changed "
            "that text. To replace it, use --text-file with --predictor."
        )
    if old == program and release.adapter != "plain/1":
        return release
    if release.is_extended and (old.inputs, old.outputs, old.module) == (
        program.inputs,
        program.outputs,
        program.module,
    ):
        return release.replace(program=program, texts=texts)
    if release.is_extended:
        context.add_warning(
            "The fields or the module change, so this version drops the optimizer's demonstrations and reasoning."
        )
    return release.replace(program=program, adapter=program.adapter, texts=texts, demos=None, reasoning=None)


def propose_first_version(
    context: WorkspaceContext, prompt_id: str, program_file: ProgramFile, text: str | None, reason: str
) -> ProposalResult:
    validate_prompt_id(prompt_id)
    workspace = context.workspace
    settings = context.settings
    path = workspace.get_program_file(prompt_id)
    program = program_file.build_program(workspace.root)
    texts = build_first_texts(program, _load_initial_text(workspace, prompt_id, text, program))
    model_pin = ModelPin.from_settings(settings.get_pinnable_model(program_file.model))
    release = Release(prompt_id=prompt_id, texts=texts, program=program, adapter=program.adapter, model=model_pin)
    draft = PromptDraft(
        release,
        context.person,
        reason,
        evaluation_config=read_evaluation_config(workspace, prompt_id, program_file),
        environment=context.environment,
    )
    with context.write_transaction() as writer:
        for existing_id in writer.list_subjects(Event.PROPOSED):
            if existing_id.casefold() == prompt_id.casefold():
                raise AlreadyExistsError(
                    f"The prompt {existing_id} already exists.", next_step=f"promptward propose {existing_id} --help"
                )
        if not path.exists():
            writer.write_file(path, program_file.to_toml())
        elif (existing := ProgramFile.read(path)) != program_file or _list_names(existing) != _list_names(program_file):
            raise InvalidArgumentError(f"{path} conflicts with the arguments. Omit them to use the file.")
        return ProposalResult.from_proposal(*propose_prompt(writer, workspace, settings, draft))


def _list_names(program_file: ProgramFile) -> list[str]:
    """Return the fields in order, which equality of dicts ignores."""
    return [*program_file.inputs, *program_file.outputs]


def _load_initial_text(workspace: Workspace, prompt_id: str, text: str | None, program: Program) -> str:
    if program.module:
        if text is not None:
            raise InvalidArgumentError("A module's first texts are its signatures' instructions. Omit --text-file.")
        return ""
    if text is not None:
        return normalize_prompt_text(text)
    path = get_artifact_path(workspace, prompt_id, MAIN_PREDICTOR, FIRST_VERSION)
    if not path.exists():
        raise InvalidArgumentError("The prompt's text is missing. Pass --text-file FILE.")
    return PromptFile.from_path(path).text


def replace_predictor_text(texts: Mapping[str, str], text: str, predictor: str | None) -> dict[str, str]:
    if predictor is None and (len(texts) == 1 or texts.keys() == {MAIN_PREDICTOR, TOOLS_TEXT}):
        predictor = MAIN_PREDICTOR if MAIN_PREDICTOR in texts else next(iter(texts))
    if predictor is None or predictor not in texts:
        raise InvalidArgumentError(f"--predictor must be one of {', '.join(sorted(texts))}.")
    return {**texts, predictor: normalize_prompt_text(text)}
