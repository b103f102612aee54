"""The provider that runs requests on llama.cpp."""

import json
import os
import secrets
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dspy.clients.lm15_boundary import request_kwargs
from dspy.lm15 import Request, Response, response_from_openai_chat

from promptward.common.extras import require_extra
from promptward.errors import ModelLoadError
from promptward.programs.models.local import tool_calls
from promptward.programs.models.local.weights import resolve_gguf_file
from promptward.programs.models.parameters import convert_for_chat, find_output_limit
from promptward.programs.models.responses import check_body
from promptward.protocol.schema import Schema
from promptward.workspace.settings import EMBEDDED_DEFAULTS, LOCAL_PREFIX, ModelSettings, TokenPrice

CONTEXT_TOKENS = 4096
_PREFIX_CACHE_MIB = 2048  # llama.cpp's default lets each model grow by 8 GiB


class LocalProvider:
    def __init__(self, settings: ModelSettings, root: Path) -> None:
        self._source = str(settings.find_weights_file(root) or settings.name.removeprefix(LOCAL_PREFIX))

    def complete(self, request: Request) -> Response:
        body = _get_server(self._source).handle_chat_completions(_build_body(request))
        check_body(body)
        return response_from_openai_chat(tool_calls.convert_response(body) if request.tools else body)

    @staticmethod
    def get_output_limit(request: Request) -> int | None:
        return find_output_limit(_build_body(request))

    def get_price(self) -> TokenPrice:
        return TokenPrice(input=0, output=0)

    def close(self) -> None:
        """Keep the model loaded for the next run in this process."""


def _build_body(request: Request) -> dict[str, Any]:
    request = replace(request, config=convert_for_chat(request.model, request.config))
    body: dict[str, Any] = EMBEDDED_DEFAULTS | request_kwargs(request, "chat")
    body["max_tokens"] = body.pop("max_completion_tokens", body["max_tokens"])
    constraint = _build_decoding_constraint(body.pop("reply_schema", {"type": "string"}))
    return tool_calls.convert_request(body) if request.tools else body | constraint


def _build_decoding_constraint(schema: Schema) -> dict[str, Any]:
    """Return the request fields that constrain decoding to `schema`, which small models otherwise violate."""
    if schema.get("type") != "string":
        return {"json_schema": dict(schema)}
    if "enum" in schema:
        return {
            "grammar": "root ::= " + " | ".join(json.dumps(choice, ensure_ascii=False) for choice in schema["enum"])
        }
    return {}


@cache
def _get_server(source: str) -> Any:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # spin-waiting is very slow on a loaded machine
    require_extra("local", "The embedded model")
    import xllamacpp

    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(resolve_gguf_file(source))
    parameters.n_ctx = CONTEXT_TOKENS
    parameters.n_parallel = 1
    parameters.cache_ram_mib = _PREFIX_CACHE_MIB
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = min(8, os.cpu_count() or 1)
    # On a CPU, flash attention is the slower kernel for a few tokens after a long cached prefix.
    parameters.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    parameters.verbosity = 0
    parameters.warmup = False
    # The server always listens on loopback. A random, undisclosed API key keeps other processes out.
    parameters.ui = False
    parameters.offline = True
    parameters.api_keys = [secrets.token_hex()]
    try:
        return xllamacpp.Server(parameters)
    except RuntimeError as error:
        raise ModelLoadError(f"llama.cpp cannot load {parameters.model.path}: {error}") from None
