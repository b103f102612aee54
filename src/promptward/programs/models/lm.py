"""Adapts a `ModelClient` to the language model interface of DSPy."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import dspy
from dspy.clients.errors import wrap_error
from dspy.clients.lm15_boundary import repair_tool_arguments
from dspy.lm15 import Message, Request, Response, TextPart

from promptward.errors import PromptwardError
from promptward.programs.failures import REJECTION_MESSAGES, RejectionKind
from promptward.programs.models.cache import CacheKey
from promptward.programs.models.client import ModelClient, ModelReply
from promptward.programs.models.parameters import SAMPLING_NAMES, add_extensions, build_config
from promptward.programs.models.providers import Provider
from promptward.programs.models.responses import Rejection, create_rejection_error
from promptward.programs.models.usage import Usage
from promptward.protocol.reasoning import PROMPTED_TAGS, remove_reasoning

_FIELD_MARKER = re.compile(r"\[\[ ## \w+ ## \]\]")


class CallTracker:
    """Accumulates the usage and failures of the model calls for one example.

    On exit from its `with` block it re-raises any model error, even one that the user's module caught, because an
    output produced after such an error must not be scored.
    """

    def __init__(self, model: ModelClient, repeat: int = 0) -> None:
        self.usage = Usage()
        self.is_truncated = False
        self.rejection: RejectionKind | None = None  # of the latest request
        self.served_model: str | None = None
        self.cache_keys: list[CacheKey] = []
        self._failure: PromptwardError | None = None
        self._model = model
        self._repeat = repeat
        self._request_counts: Counter[str] = Counter()
        self._first_request: Request | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._failure:
            raise self._failure

    def complete(self, request: Request) -> Response:
        try:
            reply = self._model.complete(request, [self._repeat, self._allocate_sample_index(request)])
        except PromptwardError as error:
            self._failure = error
            raise
        self.usage = self.usage.plus(reply.usage)
        self.cache_keys.append(reply.key)
        self.is_truncated |= reply.response.finish_reason == "length"
        self.rejection = reply.rejection
        self.served_model = reply.served_model
        return reply.response

    def create_lm(self, parameters: Mapping[str, Any]) -> PinnedLM:
        return PinnedLM(self._model.settings.name, parameters, self._model.provider, self._complete_for_module)

    def _complete_for_module(self, request: Request) -> Response:
        """Raise a rejection as an exception, as in an application, so that the module can recover from it."""
        response = self.complete(request)
        if kind := self.rejection:
            error = create_rejection_error(Rejection(kind), REJECTION_MESSAGES[kind])
            raise wrap_error(error, model=request.model)
        return response

    def _allocate_sample_index(self, request: Request) -> int:
        """Return how often `request` was already sent, so that a repeated request gets a new sample."""
        if self._first_request is None:
            self._first_request = request  # most programs send one request, so skip the costly repr
            return 0
        request_key = repr(request)
        self._request_counts[request_key] += 1
        return self._request_counts[request_key] - int(request != self._first_request)


class _Engine:
    """Adds a release's parameters to each request, and cleans each reply for the module's adapter."""

    def __init__(
        self, provider: Provider, complete: Callable[[Request], Response], extensions: Mapping[str, Any]
    ) -> None:
        self._provider = provider
        self._complete = complete
        self._extensions = extensions

    def complete(self, request: Request) -> Response:
        response = self._complete(replace(request, config=add_extensions(request.config, self._extensions)))
        # As dspy.LM does for a module. The reply may come from the cache, which has no raw body.
        raw_arguments = [(call.id, call.name, call.input.get("partial_json")) for call in response.tool_calls]
        response = repair_tool_arguments(response, raw_arguments)
        parts = tuple(
            replace(part, text=_clean_reply(part.text, request)) if isinstance(part, TextPart) else part
            for part in response.message.parts
        )
        return replace(response, message=replace(response.message, parts=parts))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of a module shares the connections

    def __getattr__(self, name: str) -> Any:
        """Forward DSPy's `supports_*` queries to the provider's `dspy.LM`, which only hosted models have."""
        if not name.startswith("support"):
            raise AttributeError(name)
        return getattr(getattr(self._provider, "lm", None), name)


def _clean_reply(text: str, request: Request) -> str:
    system = request.system if isinstance(request.system, str) else ""
    # With DSPy's XML adapter, a tag that occurs in the system prompt can be an output field.
    text = remove_reasoning(text, [tag for tag in PROMPTED_TAGS if f"<{tag}>" not in system])
    if _FIELD_MARKER.search(system):
        # DSPy's chat adapter leaves a marker in a value unless that marker starts its line.
        return _FIELD_MARKER.sub(r"\n\g<0>", text)
    return text


class _AsyncEngine:
    def __init__(self, engine: _Engine) -> None:
        self._engine = engine

    async def complete(self, request: Request) -> Response:
        return await asyncio.to_thread(self._engine.complete, request)


class PinnedLM(dspy.BaseLM):
    """A DSPy model that sends a release's parameters, both in evaluation and in an application."""

    def __init__(
        self,
        name: str,
        parameters: Mapping[str, Any],
        provider: Provider,
        complete: Callable[[Request], Response],
        retries: int = 0,
    ) -> None:
        config = build_config(name, parameters)
        engine = _Engine(provider, complete, config.extensions or {})
        sampling = {key: parameters[key] for key in SAMPLING_NAMES if getattr(config, key) not in (None, ())}
        # Unless this key is set, DSPy chooses its own effort for a dspy.Reasoning field.
        sampling |= {key: value for key, value in parameters.items() if key == "reasoning_effort"}
        super().__init__(
            name, cache=False, num_retries=retries, engine=engine, async_engine=_AsyncEngine(engine), **sampling
        )

    def __call__(self, prompt: Request | str | None = None, **options: Any) -> Any:
        # In evaluation, ModelClient already handles retries and usage accounting.
        if isinstance(prompt, Request) and not self.num_retries:
            return self.engine.complete(prompt)
        return super().__call__(prompt, **options)


def build_question_request(model: ModelClient, question: str, parameters: Mapping[str, Any]) -> Request:
    name = model.settings.name
    return Request(name, (Message.user(question),), config=build_config(name, parameters))


def ask_model(model: ModelClient, question: str, sample: object = 0, **parameters: Any) -> ModelReply:
    """Send `question` as a single user message, outside any program."""
    request = build_question_request(model, question, model.settings.sampling_parameters | parameters)
    return model.complete(request, sample, is_scored=False)
