"""Calls a prompt with the person's priors, and records which priors the call used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from promptward.common.records import Record
from promptward.errors import CallFailedError
from promptward.features.memory.call_priors import build_call_priors
from promptward.features.memory.conflicts import record_ties
from promptward.features.memory.lessons import format_opt_in_hint, normalize_project_name
from promptward.features.memory.priors import CALL_INSTRUCTION_ID, LearningPriorBundle
from promptward.features.memory.usage import record_retrievals
from promptward.protocol.priors import PRIORS_FIELD
from promptward.services.context import WorkspaceContext
from promptward.services.prompts.invocation import PromptInvoker, validate_inputs

if TYPE_CHECKING:
    import dspy


class InvocationResult(Record):
    """The result of `prompts.run`.

    Attributes:
        call_id: The recorded call's id, for `traces.add`.
        prompt_version: The version that was run.
        output: The values of the output fields.
        priors: The lessons and casebook entries that were sent with the request.
        tokens: The tokens that the call used, or `None` if unknown.
        cost_usd: Its cost in US dollars, or `None` if unknown.
    """

    call_id: str
    prompt_version: str
    output: dict[str, Any]
    priors: LearningPriorBundle
    tokens: int | None
    cost_usd: float | None


class PersonalizedInvoker(PromptInvoker):
    def __init__(
        self, context: WorkspaceContext, prompt_id: str, version: str | None, project: str | None, customer: str | None
    ) -> None:
        super().__init__(context, prompt_id, version, normalize_project_name(project), customer)
        if project and not self.release.program.priors:
            context.add_warning(format_opt_in_hint(prompt_id))

    def invoke(self, inputs: Mapping[str, Any], instruction: str | None) -> InvocationResult:
        inputs = validate_inputs(self._context, self.release, inputs)
        bundle = build_call_priors(self._context, self.release, inputs, self._project, instruction)
        run = self.call_model(inputs, bundle.text)
        fields: dict[str, Any] = {"tokens": run.usage.tokens, "cost_usd": run.usage.cost_usd}
        fields |= {"error": run.failure_message} if run.failure else {"output": dict(run.output)}
        call_id = self._record_call(inputs, bundle, **fields, latency_ms=1000 * (run.usage.seconds or 0))
        if run.failure:
            raise CallFailedError(run.failure_message, details={"call_id": call_id, **run.output})
        return InvocationResult(call_id=call_id, prompt_version=self._version, priors=bundle, **fields)

    def build_dspy_module(self) -> dspy.Module:
        """Build the release's DSPy module, wrapped so that each call gets priors and is recorded."""
        from promptward.programs.executor import to_json_values
        from promptward.programs.module import call_module
        from promptward.services.prompts.dspy_module import WrappedModule

        def forward(module: dspy.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
            program = self.release.program
            inputs = validate_inputs(self._context, self.release, inputs)
            bundle = build_call_priors(self._context, self.release, inputs, self._project, None)
            prediction = call_module(module, inputs | ({PRIORS_FIELD: bundle.text} if program.priors else {}))
            output = to_json_values({name: prediction[name] for name in program.output_names})
            return {"call_id": self._record_call(inputs, bundle, output=output), **prediction}

        return WrappedModule(self.release, self._context.workspace.root, forward)

    def _record_call(self, inputs: Mapping[str, Any], bundle: LearningPriorBundle, **result_fields: Any) -> str:
        context = self._context
        with context.write_transaction() as writer:
            call_id = self.store_call(writer, inputs, **result_fields)
            record_retrievals(writer, call_id, bundle)
            record_ties(writer, context.person, bundle.conflicts)
        if any(conflict.resolution == "ask_user" for conflict in bundle.conflicts):
            context.add_warning(
                "Lessons that contradict each other were omitted. Run `promptward train` to choose one."
            )
        if any(CALL_INSTRUCTION_ID in conflict.excluded_ids for conflict in bundle.conflicts):
            context.add_warning("Your instruction was omitted, because a shared lesson contradicts it.")
        if bundle.over_budget:
            context.add_warning(
                f"{bundle.over_budget:,} priors exceeded the size limit and were omitted. "
                "`promptward priors` shows those that were sent."
            )
        return call_id
