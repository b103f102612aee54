"""Builds the DSPy module that a release describes."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any

import dspy
from dspy.adapters.base import Prompt
from dspy.utils.exceptions import AdapterParseError
from dspy.utils.saving import get_dependency_versions
from pydantic_core import to_jsonable_python

from promptward.errors import InvalidProgramError, UnsupportedFormatError
from promptward.programs.chat_format import build_reply_message, build_request
from promptward.programs.demos import DemoSet
from promptward.programs.models.lm import PinnedLM
from promptward.programs.models.providers import Provider, create_provider
from promptward.programs.release import Release
from promptward.programs.user_module import instantiate_module
from promptward.protocol.interface import MAIN_PREDICTOR, PLAIN_ADAPTERS
from promptward.protocol.outputs import REASONING_FIELD
from promptward.protocol.priors import PRIORS_FIELD
from promptward.protocol.schema import SchemaValidationError
from promptward.workspace import ModelSettings

_APPLICATION_RETRIES = 3  # the default of dspy.LM
_PREDICT_KEYWORDS = {"config", "demos", "lm", "new_signature", "prediction", "self"}


def _to_dspy_name(name: str) -> str:
    """Add a suffix to field names that DSPy reserves, such as `instructions`, `schema` and `config`."""
    return f"{name}_" if name in _PREDICT_KEYWORDS or hasattr(dspy.Signature, name) else name


class PlainAdapter(dspy.Adapter):
    """Formats requests and parses replies exactly as the runtime does."""

    def __init__(self, release: Release) -> None:
        super().__init__()
        program = release.program
        self._interface = release.interface
        self.inputs = [*program.input_names, *[PRIORS_FIELD] * bool(program.priors)]
        self.names = {name: _to_dspy_name(name) for name in (*self.inputs, *program.output_names)}

    def format(self, signature: Any, demos: Any, inputs: Mapping[str, Any]) -> Prompt:
        values = {name: inputs[alias] for name, alias in self.names.items() if alias in inputs}
        # `signature.instructions` would re-indent the text; the docstring holds the approved bytes.
        request = build_request("unused", self._interface.build_messages(signature.__doc__, values))
        return Prompt(system=request.system, messages=request.messages)

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        return self._parse_message(signature, {"content": completion})

    def _call_preprocess(self, lm: Any, lm_kwargs: dict[str, Any], signature: Any, inputs: Any) -> Any:
        lm_kwargs.update(self._interface.output_format.build_request_fields())
        return signature

    def _call_postprocess(self, processed_signature: Any, original_signature: Any, responses: Any) -> Any:
        return [self._parse_message(original_signature, build_reply_message(response)) for response in responses]

    def _parse_message(self, signature: Any, message: Mapping[str, Any]) -> dict[str, Any]:
        try:
            outputs = self._interface.output_format.parse_message(message)
        except SchemaValidationError as error:
            raise AdapterParseError(type(self).__name__, signature, message["content"] or "", str(error)) from error
        return {self.names[name]: value for name, value in outputs.items()}


class DeclaredProgram(dspy.Module):
    def __init__(self, release: Release) -> None:
        super().__init__()
        program = release.program
        self._adapter = PlainAdapter(release)
        self._outputs = program.output_names
        names = self._adapter.names
        fields = {names[name]: (Any, dspy.InputField()) for name in self._adapter.inputs}
        fields |= {names[name]: (Any, dspy.OutputField()) for name in program.output_names}
        self.main = dspy.Predict(dspy.make_signature(fields, release.texts[MAIN_PREDICTOR]))

    def __call__(self, /, **inputs: Any) -> dspy.Prediction:
        return super().__call__(**{self._adapter.names.get(name, name): value for name, value in inputs.items()})

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with dspy.context(adapter=self._adapter):
            prediction = self.main(**inputs)
        return dspy.Prediction({name: prediction[self._adapter.names[name]] for name in self._outputs})


class ModuleWithPriors(dspy.Module):
    def __init__(self, module: dspy.Module, priors: str) -> None:
        super().__init__()
        self.module = module
        self._priors = priors

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return self.module(**{PRIORS_FIELD: self._priors} | inputs)

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        return await self.module.acall(**{PRIORS_FIELD: self._priors} | inputs)


def call_module(module: dspy.Module, inputs: Mapping[str, Any]) -> dspy.Prediction:
    """Call `module` synchronously, even if it defines only `aforward`."""
    if hasattr(type(module), "forward"):
        return module(**inputs)
    with ThreadPoolExecutor(1) as executor:  # this thread may have a running event loop, as in a notebook
        return executor.submit(copy_context().run, asyncio.run, module.acall(**inputs)).result()


def require_known_adapter(release: Release) -> None:
    if release.adapter not in (release.program.adapter, release.program.extended_adapter, *PLAIN_ADAPTERS):
        raise UnsupportedFormatError(f"{release.prompt_id} pins the adapter {release.adapter}. Upgrade Promptward.")


def build_module(release: Release, root: Path) -> dspy.Module:
    require_known_adapter(release)
    if not release.program.module:
        return DeclaredProgram(release)
    module = instantiate_module(release.program.module, root)
    predictors = dict(module.named_predictors())
    if predictors.keys() != release.texts.keys():
        raise InvalidProgramError(
            f"{release.program.module.reference} has the predictors {', '.join(sorted(predictors))}, "
            f"and the release has prompts for {', '.join(sorted(release.texts))}."
        )
    for name, predictor in predictors.items():
        predictor.signature = predictor.signature.with_instructions(release.texts[name])
        if name in (release.reasoning or ()):
            predictor.signature = predictor.signature.prepend(REASONING_FIELD, dspy.OutputField(), str)
        if demo_set := (release.demos or {}).get(name):
            _attach_demos(predictor, demo_set)
    return module


def _attach_demos(predictor: dspy.Predict, demo_set: DemoSet) -> None:
    selector = demo_set.selector
    if not demo_set.retrieval:
        predictor.demos = [*predictor.demos, *map(dspy.Example, selector.select_demos({}))]
        return

    def add_demos(self: dspy.Predict, arguments: dict[str, Any]) -> dict[str, Any]:
        retrieved = selector.select_demos(to_jsonable_python(arguments, fallback=str))
        return arguments | {"demos": [*arguments.get("demos", self.demos), *map(dspy.Example, retrieved)]}

    # A subclass, so that the user's module keeps its reference to the predictor, and copies share the index.
    class RetrievingPredict(type(predictor)):  # type: ignore[misc]
        def forward(self, /, **arguments: Any) -> Any:
            return super().forward(**add_demos(self, arguments))

        async def aforward(self, /, **arguments: Any) -> Any:
            return await super().aforward(**add_demos(self, arguments))

    predictor.__class__ = RetrievingPredict


def create_lm(
    name: str, parameters: Mapping[str, Any], root: Path, base_url: str | None, api_key_env: str | None
) -> dspy.BaseLM:
    """Return the model for an application, which has no cache and no budget."""
    provider = _get_provider(name, root, base_url, api_key_env)
    return PinnedLM(name, parameters, provider, provider.complete, _APPLICATION_RETRIES)


@cache
def _get_provider(name: str, root: Path, base_url: str | None, api_key_env: str | None) -> Provider:
    table = {"name": name, "base_url": base_url, "api_key_env": api_key_env}
    return create_provider(ModelSettings.parse(table, f"The model {name}"), root)


def dump_module_state(release: Release, root: Path) -> dict[str, Any]:
    """Return the state for DSPy's `load`: of the release's module, or of an equivalent `dspy.Predict`."""
    module = build_module(release, root)
    if not release.program.module:
        module = module.main
        module.demos = [dspy.Example(demo) for demo in release.program.demos]
        module.demos += [dspy.Example(demo.inputs | demo.outputs) for demo in release.iter_demos()]
    priors = {PRIORS_FIELD: release.priors} if release.priors else {}
    return {**module.dump_state(), "metadata": {"dependency_versions": get_dependency_versions(), **priors}}
