"""Model clients that share one run's cache and budget."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import dspy
from dspy._vendor.lm15.serde import request_to_dict, response_from_dict, response_to_dict
from dspy.clients.call_result import response_text
from dspy.clients.errors import wrap_error
from dspy.lm15 import ImagePart, LM15Error, Message, RateLimitError, Request, Response
from dspy.lm15 import Usage as TokenCounts

from promptward.errors import (
    IncompleteRunError,
    InvalidBudgetError,
    MissingDependencyError,
    ModelRequestError,
    PromptwardError,
    ReplayMissError,
)
from promptward.programs.failures import RejectionKind
from promptward.programs.models.budget import Budget, BudgetAmount
from promptward.programs.models.cache import CacheKey, ReplyCache, ReplyRecording, SerializedReply
from promptward.programs.models.identity import ModelReplacement, ReplacementDetector, ReplyFingerprint, identify_model
from promptward.programs.models.providers import Provider, create_provider, read_api_key
from promptward.programs.models.responses import RequestRejectedError
from promptward.programs.models.retry import ConcurrencyLimiter, RetryPolicy, may_be_billed
from promptward.programs.models.usage import Usage
from promptward.protocol.digests import compute_text_digest, format_canonical_json
from promptward.workspace import ModelSettings, Settings, Workspace
from promptward.workspace.settings import TokenPrice

_CACHE_VERSION = 2  # increment when the same request could produce a different reply than the cached one
_MIN_REPORTED_WAIT_SECONDS = 1
_WAIT_REPORT_INTERVAL_SECONDS = 10
_TEMPLATE_TOKENS = 64  # upper bound on the tokens that a chat template adds
_IMAGE_TOKENS = 50_000  # upper bound for one image; gpt-4o-mini counts up to 48,169


class ModelReply(NamedTuple):
    response: Response
    usage: Usage
    key: CacheKey
    rejection: RejectionKind | None = None  # if set, the response is empty
    served_model: str | None = None

    @property
    def fingerprint(self) -> ReplyFingerprint:
        return ReplyFingerprint(self.served_model, self.usage.input_tokens, response_text(self.response))


def _build_request_error(settings: ModelSettings, error: Exception, attempt_count: int) -> ModelRequestError:
    # Drop DSPy's advice after the blank line: it names environment variables that may not apply.
    detail = " ".join(str(getattr(error, "message", error)).partition("\n\n  ")[0].split())
    for part in (read_api_key(settings) or os.environ.get(f"{settings.provider.upper()}_API_KEY") or "").split():
        detail = detail.replace(part, "[key]")  # some providers echo it
    if isinstance(error, dspy.LMNotConfiguredError) and (variables := getattr(error, "env_keys", None)):
        detail = f"no API key is set. Set {' or '.join(variables)}, or name another variable in api_key_env"
    status = getattr(error, "status", None)
    if retry_after := getattr(error, "retry_after", None):
        detail = f"retry after {retry_after:.0f} s: {detail}"
    if status == 401 and settings.base_url and not settings.api_key_env:
        detail = "the server requires an API key. Set api_key_env, next to base_url, to the variable that holds it"
    return ModelRequestError(
        f"{settings.name} at {settings.endpoint} failed{f' {attempt_count} times' if attempt_count > 1 else ''}: "
        f"{f'HTTP {status}, ' if status and str(status) not in detail else ''}{detail[:400].rstrip('.')}.",
        model=settings.name,
        status=status,
    )


class ModelPool:
    """Creates one `ModelClient` per model on first use. Index it by table name or model name."""

    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        budget: Budget,
        *,
        skip_cache: bool = False,
        persist_cache: bool = True,
        create_embedded_provider: Callable[[ModelSettings], Provider] | None = None,
        report_wait: Callable[[str], None] = lambda _: None,
        replacements: Sequence[ModelReplacement] = (),
    ) -> None:
        """Open the cache and any recordings.

        Args:
            skip_cache: Ignore replies cached by earlier runs.
            persist_cache: If False, cache in memory only.
            create_embedded_provider: Runs embedded models outside this process.
            report_wait: Receives a message before a long retry delay.
            replacements: The model replacements recorded in the journal.
        """
        self.create_embedded_provider = create_embedded_provider
        self.report_wait = report_wait
        self.replacements = replacements
        self.settings = settings
        self.budget = budget
        self.skip_cache = skip_cache
        self.root = workspace.root
        self.stop_event = threading.Event()
        replies = settings.replies
        self.replay = ReplyRecording(workspace.root / replies.replay, must_exist=True) if replies.replay else None
        self.record = ReplyRecording(workspace.root / replies.record, must_exist=False) if replies.record else None
        self.cache = ReplyCache(workspace.cache_file if persist_cache else Path(":memory:"))
        self._models: dict[str, ModelClient] = {}
        self._lock = threading.Lock()

    def __getitem__(self, reference: str) -> ModelClient:
        with self._lock:
            if reference not in self._models:
                self.settings.require_endpoint(settings := self.settings.get_model(reference))
                shared = next((model for model in self._models.values() if model.settings == settings), None)
                self._models[reference] = shared or ModelClient(settings, self)
            return self._models[reference]

    def get_model_identity(self, model_name: str) -> str:
        """Return the identity that evidence from `model_name` is bound to."""
        return identify_model(self.settings.get_endpoint(model_name), model_name, self.replacements)

    def close(self) -> None:
        self.stop_event.set()
        for model in set(self._models.values()):
            model.provider.close()
        self.cache.close()


class ModelClient:
    """Sends requests to one model, through the cache, the budget, the concurrency limit and retries."""

    def __init__(self, settings: ModelSettings, models: ModelPool) -> None:
        self.settings = settings
        create_remote_provider = models.create_embedded_provider if settings.is_embedded else None
        self.provider = (
            create_remote_provider(settings) if create_remote_provider else create_provider(settings, models.root)
        )
        self._replica_count = models.settings.ray.model_copies if create_remote_provider and models.settings.ray else 1
        self._weights_stamp = _get_weights_stamp(settings, models.root)
        self._endpoint = identify_model(settings.endpoint, settings.name, models.replacements) + self._weights_stamp
        self._detector = ReplacementDetector(settings.endpoint, settings.name)
        self._models = models
        self._limiter = ConcurrencyLimiter(self.concurrency)
        self._retry_policy = RetryPolicy(settings.retries)
        self._rejections: dict[CacheKey, SerializedReply] = {}
        self._next_wait_report = 0.0
        self._request_locks: dict[str, threading.Lock] = {}

    @property
    def concurrency(self) -> int:
        """For an embedded model, one request per replica: more would only evict its prefix cache."""
        return self._replica_count if self.settings.is_local else self.settings.concurrency

    @cached_property
    def price(self) -> TokenPrice | None:
        return self.settings.price or self.provider.get_price()

    def compute_cost(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        if input_tokens is None or output_tokens is None or not self.price:
            return None
        return self.price.compute_cost(input_tokens, output_tokens)

    def complete(self, request: Request, sample: object = 0, *, is_scored: bool = True) -> ModelReply:
        """Return the reply to `request`. Identical requests share one reply unless their `sample` differs.

        With `is_scored`, the first few cache hits from earlier runs are resent to detect a replaced model.
        """
        serialized_request = format_canonical_json([request_to_dict(request), sample])
        prefix = compute_text_digest(f"{_CACHE_VERSION} {self._endpoint} {request.system}")[:24]
        key = CacheKey(prefix, compute_text_digest(serialized_request))
        ceiling = self.compute_ceiling(request, len(serialized_request.encode()))
        with self._request_lock(key.name):
            is_repeated = self._models.budget.has_counted(key.name)
            reply = self._complete_with_retries(key, request, ceiling)
        is_from_earlier_run = reply.usage.seconds is None and not (is_repeated or self._models.replay)
        if is_scored and is_from_earlier_run and not self.settings.is_embedded:
            self._probe_model(reply, request, ceiling)
        if self._models.record:
            self._models.record.put(key.request_hash, _serialize_reply(reply))
        return reply

    def compute_ceiling(self, request: Request, request_bytes: int = 0) -> BudgetAmount:
        """Return an upper bound on what `request` can consume, assuming at most one token per byte."""
        limits = self._models.budget.limits
        name = self.settings.name
        if not (limits.max_tokens or limits.max_usd):
            return BudgetAmount(1)
        if limits.max_usd and not self.price:
            raise InvalidBudgetError(
                f"A cost limit requires the price of {name}, which is unknown. In its table in promptward.toml, set "
                "price = { input = ..., output = ... }, in dollars per million tokens."
            )
        try:
            output_limit = self.provider.get_output_limit(request)
        except LM15Error as error:
            raise _build_request_error(self.settings, wrap_error(error, model=name), 1) from None
        if not output_limit:
            raise InvalidBudgetError(
                f"A token or cost limit requires an output limit for {name}. Set max_tokens in its table in "
                "promptward.toml; for a prompt's own model, release that with `promptward propose ID --model task`."
            )
        images = [part for message in request.messages for part in message.parts if isinstance(part, ImagePart)]
        input_limit = request_bytes + _TEMPLATE_TOKENS + sum(_IMAGE_TOKENS - len(image.data or "") for image in images)
        return BudgetAmount(1, input_limit + output_limit, self.compute_cost(input_limit, output_limit) or 0)

    @contextmanager
    def _request_lock(self, key: str) -> Iterator[None]:
        """Serialize identical requests, so that the second one finds the first one's reply in the cache."""
        with self._request_locks.setdefault(key, threading.Lock()):
            try:
                yield
            finally:
                self._request_locks.pop(key, None)

    def _probe_model(self, cached: ModelReply, request: Request, ceiling: BudgetAmount) -> None:
        def resend(index: int) -> ReplyFingerprint:
            # The first probe reuses the cached reply's key, so the budget does not count it again.
            key = cached.key._replace(request_hash=f"{cached.key.request_hash} {index}") if index else cached.key
            return self._complete_with_retries(key, request, ceiling, is_probe=True).fingerprint

        try:
            self._detector.probe(cached.fingerprint, resend)
        except ModelRequestError as failure:
            if not failure.is_retired:  # a retired model's cached replies remain valid
                raise

    def _complete_with_retries(
        self, key: CacheKey, request: Request, ceiling: BudgetAmount, *, is_probe: bool = False
    ) -> ModelReply:
        attempt_count = 0
        throttled_count = 0
        while True:
            attempt_count += 1
            try:
                return self._complete_once(key, request, ceiling, is_probe=is_probe)
            except dspy.LMError as error:
                throttled_count += isinstance(error, dspy.LMRateLimitError)
                delay = self._retry_policy.compute_delay(error, attempt_count, throttled_count)
                if delay is None:
                    raise _build_request_error(self.settings, error, attempt_count) from None
                self._wait_before_retry(delay, error)

    def _complete_once(self, key: CacheKey, request: Request, ceiling: BudgetAmount, *, is_probe: bool) -> ModelReply:
        budget = self._models.budget
        reserved = budget.reserve(key.name, ceiling)
        reply = None
        is_forfeited = False
        try:
            if is_probe:
                reply = self._fetch_reply(key, request)
            else:
                reply = self._load_reply(key) or self._save_reply(self._fetch_reply(key, request))
        except PromptwardError:
            raise
        except ImportError as error:
            raise MissingDependencyError(f"{self.settings.name} cannot be called: {error}") from None
        except Exception as error:
            is_forfeited = may_be_billed(error)
            raise wrap_error(error, model=self.settings.name) from None
        finally:
            budget.settle_reservation(key.name, reserved, reply.usage if reply else None, is_forfeited=is_forfeited)
        self._check_token_ceiling(ceiling, reply.usage)
        return reply

    def _load_reply(self, key: CacheKey) -> ModelReply | None:
        if replay := self._models.replay:
            if not (stored := replay.get(key.request_hash)):
                raise ReplayMissError(
                    f"{replay.path} has no reply to this request for {self.settings.name}: a prompt, an example or "
                    "a setting has changed since it was recorded. Record it again, or turn replay off."
                )
        elif key in self._rejections:
            stored = self._rejections[key]
        elif self._models.skip_cache and not self._models.budget.has_counted(key.name):
            return None  # a repeat within this run is counted once, so it still uses the cache
        elif not (stored := self._models.cache.get(key)):
            return None
        response = response_from_dict({"model": self.settings.name, **stored})
        return self._build_reply(key, response, None, stored.get("rejection"))

    def _fetch_reply(self, key: CacheKey, request: Request) -> ModelReply:
        generation = self._limiter.acquire()
        is_throttled = False
        try:
            if self._models.stop_event.is_set():
                raise IncompleteRunError("The run was stopped.")
            self._models.budget.check_deadline()
            start = time.perf_counter()
            reply = self._build_reply(key, self.provider.complete(request), time.perf_counter() - start)
        except RequestRejectedError as error:
            kind, input_tokens, output_tokens = error.rejection
            counts = TokenCounts(input_tokens=input_tokens, output_tokens=output_tokens)
            response = Response(None, request.model, Message.assistant(""), "content_filter", counts)
            reply = self._build_reply(key, response, time.perf_counter() - start, kind)
        except RateLimitError:
            is_throttled = True
            raise
        finally:
            self._limiter.release(generation, is_throttled=is_throttled)
        self._retry_policy.record_success()
        return reply

    def _save_reply(self, reply: ModelReply) -> ModelReply:
        if reply.rejection:
            # Kept for this run only, because a content filter or a context size can change.
            self._rejections[reply.key] = _serialize_reply(reply)
        else:
            self._models.cache.put(reply.key, _serialize_reply(reply) | {"model": reply.response.model})
        return reply

    def _wait_before_retry(self, seconds: float, error: dspy.LMError) -> None:
        self._models.budget.check_deadline(required_seconds=seconds)
        now = time.monotonic()
        if seconds >= _MIN_REPORTED_WAIT_SECONDS and now >= self._next_wait_report:
            self._next_wait_report = now + _WAIT_REPORT_INTERVAL_SECONDS
            cause = "its rate limit" if isinstance(error, dspy.LMRateLimitError) else "a failed request"
            self._models.report_wait(f"Waiting {seconds:.0f} s for {self.settings.name}, after {cause}")
        self._models.stop_event.wait(seconds)

    def _check_token_ceiling(self, ceiling: BudgetAmount, usage: Usage) -> None:
        """Raise if the provider ignored `max_tokens`, because the budget then cannot be enforced."""
        if ceiling.token_count and (usage.tokens or 0) > ceiling.token_count:
            raise InvalidBudgetError(
                f"{self.settings.name} used {usage.tokens} tokens, but the request allowed {ceiling.token_count:.0f}, "
                "so a token or cost limit cannot be enforced. Check that the server honours max_tokens, or use "
                "--max-calls."
            )

    def _build_reply(
        self, key: CacheKey, response: Response, seconds: float | None, rejection: RejectionKind | None = None
    ) -> ModelReply:
        input_tokens = response.usage.input_tokens
        output_tokens = response.usage.output_tokens
        served_model = None if rejection else response.model + self._weights_stamp
        usage = Usage(1, input_tokens, output_tokens, self.compute_cost(input_tokens, output_tokens), seconds)
        return ModelReply(response, usage, key, rejection, served_model)


def _get_weights_stamp(settings: ModelSettings, root: Path) -> str:
    """Return the weights file's modification time, so that overwriting the file invalidates cached replies."""
    file = settings.find_weights_file(root)
    return f" {file.stat().st_mtime_ns}" if file else ""


def _serialize_reply(reply: ModelReply) -> SerializedReply:
    stored = {key: value for key, value in response_to_dict(reply.response).items() if key not in ("id", "model")}
    return stored | ({"rejection": reply.rejection} if reply.rejection else {})
