"""Providers send one request once. `ModelClient` adds caching and retries."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import dspy
from dspy.clients.backend_selection import select_backend
from dspy.clients.engines.lm15_engine import LM15Engine
from dspy.clients.lm15_boundary import plain
from dspy.clients.model_metadata import model_info, rate
from dspy.lm15 import Request, Response, RouterConfig, _definitions, registered_providers

from promptward.errors import InvalidSettingsError, ModelNotConfiguredError
from promptward.programs.models.connections import TransportPool
from promptward.programs.models.parameters import (
    convert_for_chat,
    convert_for_dialect,
    find_output_limit,
    reject_parameters,
)
from promptward.programs.models.responses import check_body, classify_error
from promptward.protocol.parameters import strip_provider
from promptward.workspace.settings import ModelSettings, TokenPrice

_CHAT_ADAPTERS = ("OpenAIChatLM", "XaiLM")
_LONG_CONTEXT_RATE = re.compile(r"input_cost_per_token(?P<suffix>_above_(?P<thousands>\d+)k_tokens)")


class TieredPrice(TokenPrice):
    """A request whose input token count exceeds a key of `tiers` is billed entirely at that tier's price."""

    tiers: dict[int, TokenPrice]

    def compute_cost(self, input_tokens: int, output_tokens: int) -> float:
        if exceeded := [threshold for threshold in self.tiers if input_tokens > threshold]:
            return self.tiers[max(exceeded)].compute_cost(input_tokens, output_tokens)
        return super().compute_cost(input_tokens, output_tokens)


def find_listed_price(provider: str, model: str) -> TokenPrice | None:
    """Return the model's price from the list bundled with DSPy, if it is listed."""
    model_metadata = model_info(provider, model)

    def read_price(suffix: str) -> TokenPrice | None:
        input_rate, output_rate = (
            rate(model_metadata, f"{side}_cost_per_token{suffix}") for side in ("input", "output")
        )
        if input_rate is None or output_rate is None:
            return None
        return TokenPrice(input=input_rate * 1e6, output=output_rate * 1e6)

    matches = filter(None, map(_LONG_CONTEXT_RATE.fullmatch, model_metadata))
    tiers = {1000 * int(match["thousands"]): price for match in matches if (price := read_price(match["suffix"]))}
    base = read_price("")
    return base and TieredPrice(input=base.input, output=base.output, tiers=tiers)


class Provider(Protocol):
    def complete(self, request: Request) -> Response:
        """Return the model's response, or raise an lm15 error."""

    def get_output_limit(self, request: Request) -> int | None:
        """Return the limit on output tokens that `complete` would send, if there is one."""

    def get_price(self) -> TokenPrice | None: ...

    def close(self) -> None: ...


def create_provider(settings: ModelSettings, root: Path) -> Provider:
    if settings.base_url:
        # Any Chat Completions server. It receives only the key in api_key_env, never a hosted provider's key.
        return HttpProvider(
            settings,
            f"openai-chat:{strip_provider(settings.name)}",
            env={},
            api_keys={"openai-chat": lambda: read_api_key(settings) or "none"},
            base_urls={"openai-chat": settings.base_url},
        )
    if settings.is_local:
        from promptward.programs.models.local.provider import LocalProvider

        return LocalProvider(settings, root)
    lm = dspy.LM(settings.name, model_type="chat", cache=False, num_retries=0, timeout=settings.timeout)
    backend = select_backend(lm)
    if not backend.native:
        return LiteLlmProvider(settings, lm)
    name = backend.resolution.provider
    clients = backend.clients
    key = (lambda: read_api_key(settings)) if settings.api_key_env else clients.get("api_key")
    return HttpProvider(
        settings,
        settings.name,
        lm,
        api_keys={name: key} if key else None,
        base_urls={name: clients["base_url"]} if "base_url" in clients else None,
        providers=_definitions(registered_providers()),
    )


def read_api_key(settings: ModelSettings) -> str | None:
    if not settings.api_key_env:
        return None
    if key := os.environ.get(settings.api_key_env, "").strip():
        if not (key.isascii() and key.isprintable()):
            raise InvalidSettingsError(
                f"The API key in {settings.api_key_env} must be printable ASCII, with no line break or curly quote."
            )
        return key
    # Echo api_key_env only if it looks like a variable name, because users paste the key itself there.
    name = (
        settings.api_key_env
        if re.fullmatch(r"[A-Z\d]{1,15}(_[A-Z\d]{1,15})*", settings.api_key_env)
        else "named by api_key_env"
    )
    raise ModelNotConfiguredError(
        f"{settings.name} requires an API key, and the environment variable {name} is not set."
    )


class HttpProvider:
    """Calls a model through DSPy's native HTTP clients."""

    def __init__(self, settings: ModelSettings, route: str, lm: dspy.LM | None = None, **router_options: Any) -> None:
        self.lm = lm  # answers DSPy's capability queries for a hosted model
        self._settings = settings
        self._transports = TransportPool(settings.timeout)
        self._engine = LM15Engine(RouterConfig(transport=self._transports, **router_options))
        self._route = self._engine.resolve(route)

    def complete(self, request: Request) -> Response:
        response: Response = self._get_client().complete(self._convert_request(request))
        return self._transports.last_metadata.apply_to(response)

    def get_output_limit(self, request: Request) -> int | None:
        request = self._convert_request(request)
        if self._route.adapter in _CHAT_ADAPTERS:
            return find_output_limit(request.config.extensions or {})
        # For Anthropic, DSPy adds the thinking budget to max_tokens.
        return find_output_limit(json.loads(self._get_client().build_request(request, stream=False).body))

    def get_price(self) -> TokenPrice | None:
        # The price list covers only the standard service tier.
        if not self.lm or self._settings.sampling_parameters.get("service_tier", "default") not in ("default", "flex"):
            return None
        return find_listed_price(self._route.provider, self._route.model)

    def close(self) -> None:
        self._engine.close()
        self._transports.close()

    def _get_client(self) -> Any:
        return self._engine.router.lm(f"{self._route.provider}:{self._route.model}")

    def _convert_request(self, request: Request) -> Request:
        name = self._settings.name
        route = self._route
        if route.adapter in _CHAT_ADAPTERS:
            return replace(request, model=route.model, config=convert_for_chat(name, request.config))
        request = replace(request, model=route.model, config=convert_for_dialect(name, request.config, route.adapter))
        for change in self._get_client().plan(request):
            if change.action in ("dropped", "clamped", "substituted", "client_side"):
                reject_parameters(name, [change.field.removeprefix("config.")], change.reason)
        return request


class LiteLlmProvider:
    """Calls a model through LiteLLM, which translates the parameters and rejects unsupported ones."""

    def __init__(self, settings: ModelSettings, lm: dspy.LM) -> None:
        self.lm = lm
        self._settings = settings

    def complete(self, request: Request) -> Response:
        key = read_api_key(self._settings)
        try:
            response: Response = self.lm(request, **({"api_key": key} if key else {}))
        except dspy.LMError as error:
            if not error.status or isinstance(error, dspy.LMUnsupportedFeatureError):
                raise
            classified = classify_error(error.status, error.message)
            classified.retry_after = error.retry_after
            raise classified from None
        return check_body(plain(response.provider_data)).apply_to(response)

    def get_output_limit(self, request: Request) -> int | None:
        return find_output_limit(convert_for_chat(self._settings.name, request.config).extensions or {})

    def get_price(self) -> TokenPrice | None:
        return None

    def close(self) -> None:
        self.lm.close()
