"""`Workbench.prompts`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from promptward.features.memory.invocation import InvocationResult, PersonalizedInvoker
from promptward.prompts.lint import LintFinding
from promptward.services.context import WorkspaceContext
from promptward.services.prompts import versions
from promptward.services.prompts.drafts import ProposalResult, create_prompt
from promptward.services.prompts.import_export import (
    ExportFormat,
    ImportSource,
    PromptImportResult,
    export_prompt,
    import_prompts,
)
from promptward.services.prompts.versions import PromptDetails, PromptVersionSummary


class PromptsApi:
    """Creating, inspecting, running, importing and exporting prompts. To change a prompt, use `proposals.propose`."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def new(
        self,
        prompt_id: str,
        text: str | None = None,
        *,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        metric: str | None = None,
        module: str | None = None,
        tools: str | os.PathLike[str] | None = None,
        model: str | None = None,
        mutable_by: Sequence[str] = (),
        priors: bool = False,
    ) -> ProposalResult:
        """Create a prompt by proposing its first version.

        The keyword arguments are written to `programs/<prompt_id>.toml`. Omit all of them to use an existing file.

        Args:
            prompt_id: The new prompt's id.
            text: The prompt's text. Defaults to its version 1.0.0 file under `prompts/`. Omit it with `module`.
            inputs: The input fields, each as `NAME` or `NAME:TYPE`.
            outputs: The output fields, each as `NAME` or `NAME:TYPE`.
            metric: The kind of metric that scores the outputs. Defaults to `tool_match` with `tools`, to `field_match`
                with an output such as `invoice:schema=invoice.json`, and otherwise to `exact_match`.
            module: Your own DSPy module, as `myapp.pipeline:NAME` or `myapp/pipeline.py:NAME`. Its signatures'
                instructions are the first texts.
            tools: A JSON file in the workspace that lists the tools which the model can call. The outputs then
                default to `tool_calls` and `reply`.
            model: A model table of `promptward.toml`, or a model name. Defaults to the `task` model.
            mutable_by: The sources that may propose changes, such as `user_editable` and `dspy_gepa_candidate`.
            priors: Whether requests include lessons.

        Returns:
            The proposal's id, the version and any lint warnings.

        Raises:
            InvalidArgumentError: The fields or the text are missing, or conflict with the program file.
            AlreadyExistsError: A prompt has this id, ignoring case.
            LintError: Lint found errors in the text.
        """
        program_options = {
            "metric": metric and {"kind": metric},
            "module": module,
            "tools": tools and os.fspath(tools),
            "model": model,
            "mutable_by": mutable_by,
            "priors": priors,
        }
        return create_prompt(self._context, prompt_id, text, inputs, outputs, program_options)

    def import_from(
        self,
        source: ImportSource,
        location: str | os.PathLike[str] | None = None,
        *,
        names: Sequence[str] = (),
        prompt_id: str | None = None,
        label: str | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        demos: bool = False,
    ) -> PromptImportResult:
        """Import prompts from another tool. Each becomes a proposal, for a new prompt or a new version.

        Args:
            source: `mlflow`, `langfuse`, `dspy` or `file`.
            location: The file to read. For `mlflow` it is a tracking URI, and defaults to the workspace's.
            names: The prompts to import, by their names in the source. Defaults to all.
            prompt_id: The id for a single imported prompt. Defaults to one derived from its name.
            label: The MLflow alias or Langfuse label of the version to import. Defaults to the latest version.
            inputs: A new prompt's input fields, as `NAME[:TYPE]`, in addition to its template variables.
            outputs: A new prompt's output fields, as `NAME[:TYPE]`. Defaults to one field named `output`.
            demos: Whether a new prompt keeps a DSPy program's demonstrations.

        Returns:
            The proposals, and a message for each prompt or part of a prompt that was skipped.

        Raises:
            InvalidArgumentError: `location` is missing, or `prompt_id` or `label` does not apply to the source.
            PromptImportError: No prompt could be imported. `details["skipped"]` has the reasons.
        """
        return import_prompts(
            self._context,
            source,
            location,
            names=names,
            prompt_id=prompt_id,
            label=label,
            inputs=inputs,
            outputs=outputs,
            keep_demos=demos,
        )

    def export(self, prompt_id: str, form: ExportFormat = "messages", version: str | None = None) -> dict[str, Any]:
        """Export a version for use without Promptward.

        Args:
            prompt_id: The prompt to export.
            form: `messages` for a chat template with its model and parameters, or `dspy` for a DSPy module's state.
            version: Defaults to the active version or, if none is active, the latest.

        Returns:
            A JSON-serializable document.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
            InvalidArgumentError: `form` is unknown.
            UnsupportedOperationError: `form` is `messages`, and the release is your own DSPy module.
        """
        return export_prompt(self._context, prompt_id, version, form)

    def run(
        self,
        prompt_id: str,
        inputs: Mapping[str, Any],
        *,
        version: str | None = None,
        project: str | None = None,
        instruction: str | None = None,
        customer: str | None = None,
    ) -> InvocationResult:
        """Call the model once with your lessons, and record the call so that it can be corrected.

        Args:
            prompt_id: The prompt to run.
            inputs: A value for each input field. Secrets are redacted before the request is sent.
            version: Defaults to the active version or, if none is active, the latest.
            project: The project whose lessons and casebook entries also apply.
            instruction: An additional instruction for this call only.
            customer: The customer whose data the inputs contain, so that `Workbench.forget` can erase the call.

        Returns:
            The output, the call's id, the priors that were sent, and model usage.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
            InvalidInputError: `inputs` does not match the input fields.
            PriorsNotEnabledError: `instruction` is given, and the program does not set `priors = true`.
            CallFailedError: The reply is not a valid output. The call is still recorded.
        """
        return PersonalizedInvoker(self._context, prompt_id, version, project, customer).invoke(inputs, instruction)

    def program(self, prompt_id: str, *, project: str | None = None, customer: str | None = None) -> Any:
        """Build a DSPy module that adds your lessons to each call and records it, as `run` does.

        Args:
            prompt_id: The prompt to run. Its active version is used or, if none is active, the latest.
            project: The project whose lessons and casebook entries also apply.
            customer: The customer whose data the inputs contain, so that `Workbench.forget` can erase the calls.

        Returns:
            A `dspy.Module` that uses the model configured in DSPy. Its predictions have a `call_id`.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return PersonalizedInvoker(self._context, prompt_id, None, project, customer).build_dspy_module()

    def show(self, prompt_id: str, version: str | None = None) -> PromptDetails:
        """Load one version of a prompt.

        Args:
            prompt_id: The prompt.
            version: Defaults to the active version or, if none is active, the latest.

        Returns:
            The version's text, fields, model and state.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
        """
        return versions.get_prompt_details(self._context, prompt_id, version)

    def history(self, prompt_id: str) -> Sequence[PromptVersionSummary]:
        """List every version of a prompt, including rejected ones.

        Args:
            prompt_id: The prompt.

        Returns:
            The versions, oldest first.

        Raises:
            PromptNotFoundError: No prompt has this id.
        """
        return versions.list_versions(self._context, prompt_id)

    def list(self) -> dict[str, str | None]:
        """List the workspace's prompts.

        Returns:
            The active version by prompt id. It is `None` for a prompt with no active release in the environment.
        """
        return versions.get_active_versions(self._context)

    def diff(self, prompt_id: str, before: str | None = None, after: str | None = None) -> str:
        """Compare two versions of a prompt.

        Args:
            prompt_id: The prompt.
            before: The old version. Defaults to the active version or, if that is `after`, its predecessor.
            after: The new version. Defaults to the latest.

        Returns:
            The differences in text, program and model, as a unified diff.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
        """
        return versions.diff_versions(self._context, prompt_id, before, after)

    def lint(
        self, prompt_id: str, *, version: str | None = None, text: str | None = None, predictor: str | None = None
    ) -> Sequence[LintFinding]:
        """Lint a version, or a text that has not been proposed. No model is called.

        Args:
            prompt_id: The prompt.
            version: Defaults to the active version or, if none is active, the latest.
            text: A text to lint in place of the version's.
            predictor: The predictor that `text` is for. It is required if the module has several.

        Returns:
            The errors and warnings. A finding does not raise an exception.

        Raises:
            PromptNotFoundError: No prompt has this id.
            VersionNotFoundError: The prompt has no such version.
            PredictorNotFoundError: The release has no such predictor.
        """
        return versions.lint_version(self._context, prompt_id, version=version, text=text, predictor=predictor)
