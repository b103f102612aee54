"""Imports prompts from other tools as proposals, and exports a release."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from promptward.common.records import Record
from promptward.errors import InvalidArgumentError, PromptImportError, PromptwardError, UnsupportedOperationError
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.integrations.importers.prompts import (
    ImportedPrompt,
    read_dspy_program,
    read_langfuse_prompts,
    read_mlflow_prompts,
    read_prompt_file,
)
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.programs.definition import ProgramFile
from promptward.programs.release import Release
from promptward.programs.tools import read_tools
from promptward.prompts.artifact import normalize_prompt_text
from promptward.protocol.interface import CHAT_ADAPTER, MAIN_PREDICTOR
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.drafts import ProposalResult, propose_first_version

ImportSource = Literal["mlflow", "langfuse", "dspy", "file"]
ExportFormat = Literal["messages", "dspy"]


class PromptImportResult(Record):
    """The result of `prompts.import_from`.

    Attributes:
        proposed: A proposal for each imported prompt.
        skipped: A message for each prompt, or part of a prompt, that was not imported.
    """

    proposed: tuple[ProposalResult, ...]
    skipped: tuple[str, ...]


def import_prompts(
    context: WorkspaceContext,
    source: ImportSource,
    location: str | os.PathLike[str] | None,
    *,
    names: Sequence[str],
    prompt_id: str | None,
    label: str | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    keep_demos: bool,
) -> PromptImportResult:
    skipped: list[str] = []
    imported_prompts = [
        prompt
        for prompt in _read_source(context, source, location, label, skipped)
        if not names or prompt.name in names
    ]
    skipped += [
        f"{name}: there is no prompt of that name"
        for name in names
        if all(prompt.name != name for prompt in imported_prompts)
        and not any(line.startswith(f"{name}: ") for line in skipped)
    ]
    if prompt_id and len(imported_prompts) > 1:
        raise InvalidArgumentError(
            f"--id requires a single prompt, and the source has {len(imported_prompts)}. Select one with --name."
        )
    proposed = []
    used_ids = set()
    for imported in imported_prompts:
        target_id = prompt_id or re.sub(r"[^\w.-]+", "-", imported.name.replace("/", ".")).strip(".-")
        try:
            if target_id in used_ids:
                raise PromptImportError(f"Another prompt of this import has the id {target_id}.")
            proposed.append(
                _propose_imported_prompt(
                    context,
                    target_id,
                    imported,
                    inputs,
                    outputs,
                    keep_demos=keep_demos,
                    requires_fields=source == "dspy",
                )
            )
        except PromptwardError as error:
            skipped.append(f"{imported.name}: {' '.join(str(error).split())}")
        else:
            used_ids.add(target_id)
            skipped += [f"{imported.name}: did not import {omission}" for omission in imported.omitted]
    if not proposed:
        reasons = "".join(f"\n  {reason}" for reason in skipped) or " The source has no prompts."
        raise PromptImportError(f"Nothing was imported.{reasons}", details={"skipped": skipped})
    return PromptImportResult(proposed=tuple(proposed), skipped=tuple(skipped))


def export_prompt(
    context: WorkspaceContext, prompt_id: str, version: str | None, export_format: ExportFormat
) -> dict[str, Any]:
    context.require_environment()
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id)
        proposal = history.resolve_version(version)
        release = history.load_release(proposal.candidate)
    if feature := _find_unexportable_feature(release, export_format):
        raise UnsupportedOperationError(
            f"{prompt_id} {proposal.prompt_version} {feature}, which this format cannot represent. "
            "Load it with promptward.runtime."
        )
    if export_format == "dspy":
        from promptward.programs.module import dump_module_state

        return dump_module_state(release, context.workspace.root)
    if export_format != "messages":
        raise InvalidArgumentError(f"The format must be messages or dspy, got {export_format!r}.")
    if release.program.module:
        raise UnsupportedOperationError(
            f"{prompt_id} is a DSPy module, whose adapter builds its messages. Use --format dspy."
        )
    return {
        "prompt_id": release.prompt_id,
        "version": proposal.prompt_version,
        "model": release.model.name,
        "parameters": release.model.parameters,
        "messages": release.interface.build_template(release.texts[MAIN_PREDICTOR], release.priors),
        **release.interface.output_format.build_request_fields(),
    }


def _find_unexportable_feature(release: Release, export_format: ExportFormat) -> str | None:
    if release.uses_retrieval:
        return "retrieves demonstrations for each input"
    if export_format == "dspy" and release.adapter == CHAT_ADAPTER:
        return "has a chat template, tools, images or a response format"
    if export_format == "dspy":
        return "adds a reasoning field" if release.reasoning else None
    template = release.interface.get_template(release.texts[MAIN_PREDICTOR]) if release.is_chat_template else None
    return "has conditions, loops or dotted variables" if template and template.has_logic else None


def _read_source(
    context: WorkspaceContext,
    source: ImportSource,
    location: str | os.PathLike[str] | None,
    label: str | None,
    skipped: list[str],
) -> Iterable[ImportedPrompt]:
    if source == "mlflow":
        connection = MlflowConnection(context.workspace, context.settings)
        with connection.import_client(str(location) if location else None) as client:
            return list(read_mlflow_prompts(client, label, skipped))
    if not location:
        raise InvalidArgumentError("Pass the file to import.")
    if source == "langfuse":
        return read_langfuse_prompts(Path(location), label, skipped)
    if label:
        raise InvalidArgumentError(f"--label selects a version in MLflow or Langfuse, and {location} has only one.")
    return [read_dspy_program(Path(location)) if source == "dspy" else read_prompt_file(Path(location))]


def _propose_imported_prompt(
    context: WorkspaceContext,
    prompt_id: str,
    imported: ImportedPrompt,
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    keep_demos: bool,
    requires_fields: bool,
) -> ProposalResult:
    reason = f"Imported from {imported.origin}."
    with context.read_journal() as journal:
        history = journal.load_prompt_history(prompt_id) if prompt_id in journal.list_prompt_ids() else None
        current = history.load_current_release() if history else None
        evaluation_config = history.load_evaluation_config(journal.load_policy()) if history else None
    if imported.demos and (current or not keep_demos):
        imported.omitted.append(f"its demos ({len(imported.demos)}), {_explain_omitted_demos(current)}")
    if current:
        if imported.tools:
            imported.omitted.append(
                f"its tools, because programs/{prompt_id}.toml declares those of an existing prompt"
            )
        release = current.replace(texts=_match_predictor_texts(current, imported))
        with context.write_transaction() as writer:
            draft = PromptDraft(
                release, context.person, reason, evaluation_config=evaluation_config, environment=context.environment
            )
            return ProposalResult.from_proposal(*propose_prompt(writer, context.workspace, context.settings, draft))
    if len(imported.texts) > 1:
        raise PromptImportError(
            "It has several predictors. Register its module with `prompt new --module`, then pass --id."
        )
    if requires_fields and not (inputs and outputs):
        raise PromptImportError("DSPy does not save the names of fields. Pass them with --input and --output.")
    flags_by_name = {flag.partition(":")[0]: flag for flag in (*imported.inputs, *inputs)}
    input_flags = list(flags_by_name.values())
    if all(flag.endswith(":history") for flag in input_flags):
        input_flags.append("input")
    tools = (
        [tool.to_json_dict() for tool in read_tools(context.workspace.root, imported.tools)] if imported.tools else None
    )
    program_file = ProgramFile.from_flags(input_flags, outputs or ([] if tools else ["output"]), tools=tools)
    if keep_demos and imported.demos:
        fields = [*program_file.inputs, *program_file.outputs]
        program_file = program_file.replace(
            demos=[{name: demo[name] for name in fields if name in demo} for demo in imported.demos]
        )
    return propose_first_version(context, prompt_id, program_file, next(iter(imported.texts.values())), reason)


def _explain_omitted_demos(current: Release | None) -> str:
    if not current:
        return "which --demos keeps"
    if current.program.module:
        return "because a module sets its own. Call self.load(FILE) in it and propose that, which pins the file"
    return f"because the `demos` of an existing prompt are those in programs/{current.prompt_id}.toml"


def _match_predictor_texts(current: Release, imported: ImportedPrompt) -> dict[str, str]:
    """Match the imported texts to the release's predictors by name. Every predictor must have exactly one."""
    texts = list(map(normalize_prompt_text, imported.texts.values()))
    if len(texts) == 1 == len(current.predictor_names):
        return current.texts | dict.fromkeys(current.predictor_names, texts[0])
    if imported.texts.keys() != current.texts.keys():
        raise PromptImportError(
            f"It has the predictors {', '.join(imported.texts)}, "
            f"and {current.prompt_id} has {', '.join(current.texts)}."
        )
    return dict(zip(imported.texts, texts, strict=True))
