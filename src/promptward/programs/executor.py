"""Runs a release on one input."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Config
from dspy.utils.exceptions import AdapterParseError
from pydantic_core import to_jsonable_python

from promptward.errors import InvalidInputError, PromptwardError, UnsupportedOperationError
from promptward.programs.chat_format import build_reply_message, build_request
from promptward.programs.failures import REJECTION_MESSAGES, FailureKind
from promptward.programs.models.cache import CacheKey
from promptward.programs.models.client import ModelClient
from promptward.programs.models.lm import CallTracker
from promptward.programs.models.parameters import build_config
from promptward.programs.models.usage import Usage
from promptward.programs.module import build_module, call_module, require_known_adapter
from promptward.programs.release import Release
from promptward.programs.user_module import ModelGuard, UnpinnedModelCall
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.priors import PRIORS_FIELD
from promptward.protocol.replies import coerce_value
from promptward.protocol.schema import SchemaValidationError, format_value

Values = Mapping[str, Any]
_TRUNCATION_MESSAGE = "The reply was cut off by the token limit."


class RunResult(NamedTuple):
    output: Values  # {"reply": raw text} if it was unparsable
    usage: Usage
    failure: FailureKind | None = None
    failure_message: str = ""
    trace: Sequence[Any] = ()
    cache_keys: Sequence[CacheKey] = ()
    served_model: str | None = None  # the model name that the provider reported


class _UnparsableReplyError(Exception):
    def __init__(self, reply: str, cause: object = None) -> None:
        super().__init__(f"The reply could not be read: {cause or 'it was empty, or not in the format asked for'}.")
        self.reply = reply


class ReleaseExecutor:
    def __init__(
        self, release: Release, root: Path, model: ModelClient, load_image: Callable[[str], str] = str
    ) -> None:
        """`load_image` converts the value of an image input, which can be a stored image's hash, to a URL."""
        require_known_adapter(release)
        if model.settings.is_embedded and (names := release.program.image_inputs):
            raise UnsupportedOperationError(f"{names[0]} is an image, and the embedded model reads only text.")
        self._load_image = load_image
        self.release = release
        self._model = model
        self.module = build_module(release, root) if release.program.module else None

    def __call__(self, inputs: Values, repeat: int = 0, priors: str | None = None) -> RunResult:
        """Run the release on `inputs`. `priors` defaults to its shared lessons, as in an application."""
        inputs = {name: inputs[name] for name in self.release.program.input_names}
        for name in filter(inputs.get, self.release.program.image_inputs):
            url = self._load_image(inputs[name])
            inputs[name] = dspy.Image(url) if self.module else url
        if self.release.program.priors:
            inputs[PRIORS_FIELD] = self.release.priors if priors is None else priors
        tracker = CallTracker(self._model, repeat)
        return self._run(inputs, tracker)._replace(cache_keys=tracker.cache_keys, served_model=tracker.served_model)

    def _run(self, inputs: Values, tracker: CallTracker) -> RunResult:
        trace: list[Any] = []
        try:
            with tracker:
                if self.module:
                    output = self._run_module(inputs, tracker, trace)
                else:
                    output = self._run_declared_program(inputs, tracker)
        except _UnparsableReplyError as error:
            result = RunResult({"reply": error.reply}, tracker.usage, "unparsable", str(error))
        except PromptwardError:
            raise
        except Exception:
            if not (tracker.rejection or tracker.is_truncated):
                raise
            result = RunResult({}, tracker.usage)  # the module raised on a rejected or truncated reply
        else:
            if not tracker.is_truncated:
                return RunResult(output, tracker.usage, trace=trace)
            result = RunResult({}, tracker.usage)
        if tracker.rejection:
            return result._replace(failure=tracker.rejection, failure_message=REJECTION_MESSAGES[tracker.rejection])
        if tracker.is_truncated:
            return result._replace(failure="truncated", failure_message=_TRUNCATION_MESSAGE)
        return result

    def _run_declared_program(self, inputs: Values, tracker: CallTracker) -> Values:
        """Send the request directly, as an application does. `dspy.Predict` would use 50% more CPU."""
        interface = self.release.interface
        text = self.release.texts[MAIN_PREDICTOR]
        try:
            messages = interface.build_messages(text, inputs)
        except SchemaValidationError as error:
            raise InvalidInputError(f"An input does not fit {self.release.prompt_id}: {error}.") from None
        request = build_request(self._model.settings.name, messages, self._request_fields.get("tools"))
        message = build_reply_message(tracker.complete(replace(request, config=self._config)))
        if not any(message.values()):
            raise _UnparsableReplyError("")
        try:
            return interface.output_format.parse_message(message)
        except SchemaValidationError as error:
            raise _UnparsableReplyError(message["content"] or format_value(message["tool_calls"]), error) from None

    def _run_module(self, inputs: Values, tracker: CallTracker, trace: list[Any]) -> Values:
        code = self.release.program.module
        assert self.module and code
        lm = tracker.create_lm(self.release.model.parameters)
        callbacks = [*dspy.settings.callbacks, ModelGuard(lm.model)]
        try:
            with dspy.context(lm=lm, trace=trace, disable_history=True, callbacks=callbacks):
                prediction = call_module(self.module, inputs)
        except UnpinnedModelCall as call:
            raise call.to_error(code.reference) from None
        except AdapterParseError as error:
            raise _UnparsableReplyError(error.lm_response, error.__cause__) from None
        schemas = self.release.program.output_schemas
        outputs = to_json_values({name: prediction[name] for name in schemas})
        return {name: coerce_value(value, schemas[name], name) for name, value in outputs.items()}

    @functools.cached_property
    def _config(self) -> Config:
        fields = {name: value for name, value in self._request_fields.items() if name != "tools"}
        if self._model.settings.is_embedded and not self._request_fields:
            fields["reply_schema"] = self.release.interface.output_format.reply_schema
        return build_config(self._model.settings.name, {**self.release.model.parameters, **fields})

    @functools.cached_property
    def _request_fields(self) -> dict[str, Any]:
        return self.release.interface.output_format.build_request_fields()


def to_json_values(values: Values) -> dict[str, Any]:
    converted: dict[str, Any] = to_jsonable_python(values, fallback=str, inf_nan_mode="strings")
    return converted
