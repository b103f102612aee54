"""The schema of promptward.toml: connections to the models, the store and MLflow, and feature settings."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue

from promptward.common.files import parse_toml, read_text, read_toml
from promptward.common.records import Record
from promptward.errors import InvalidSettingsError, ModelNotConfiguredError, PromptwardError
from promptward.protocol.parameters import strip_provider
from promptward.workspace.layout import Workspace

LOCAL_PREFIX = "local/"
# Greedy decoding makes runs reproducible. The limit is needed because small models often fail to stop.
EMBEDDED_DEFAULTS = {"temperature": 0, "max_tokens": 512}
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
# For these providers the model name is a deployment name, and the variables identify the resource that owns it.
_RESOURCE_VARIABLES = {
    **dict.fromkeys(("azure", "azure-chat"), ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_RESOURCE")),
    "azure-anthropic": ("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"),
}
_CONNECTION_KEYS = {"api_key", "api_base", "base_url", "headers", "extra_headers", "timeout"}


def _validate_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.query:
        raise ValueError("must not contain credentials or a query; put keys in environment variables")
    return url


def _normalize_base_url(url: str) -> str:
    return _validate_http_url(url).rstrip("/")


def _normalize_public_url(url: str) -> str:
    path = urlsplit(url := _normalize_base_url(url)).path
    if not re.fullmatch(r"(/[A-Za-z0-9_-]+)*", path):
        raise ValueError("can have only a plain path, as in https://tools.example.com/prompts")
    return url.removesuffix(path).lower() + path


def _reject_connection_keys(parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if connection_keys := _CONNECTION_KEYS & parameters.keys():
        raise ValueError(f"is published with each release, so it cannot contain {', '.join(sorted(connection_keys))}")
    return parameters


ModelName = Annotated[str, Field(pattern=r"^[^/\s]+(/.+)?$")]


class TokenPrice(Record):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def compute_cost(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class ModelSettings(Record):
    name: ModelName
    base_url: Annotated[str, AfterValidator(_normalize_base_url)] | None = None
    api_key_env: str | None = None
    concurrency: int = Field(default=8, ge=1, le=1000)
    timeout: float = Field(default=120, gt=0)
    retries: int = Field(default=7, ge=0, le=20)
    price: TokenPrice | None = None
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=1)
    parameters: Annotated[dict[str, JsonValue], AfterValidator(_reject_connection_keys)] = Field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return self.name.startswith(LOCAL_PREFIX)

    @property
    def is_embedded(self) -> bool:
        """Whether the model runs in this process. A local model with a `base_url` runs in another."""
        return self.is_local and not self.base_url

    def find_weights_file(self, root: Path) -> Path | None:
        file = root / Path(self.name.removeprefix(LOCAL_PREFIX)).expanduser() if self.is_embedded else None
        return file if file and file.is_file() else None

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def endpoint(self) -> str:
        """The address that receives requests, including any DSPy override from environment variables."""
        provider = re.split("[/:]", self.name)[0]
        # DSPy infers the provider of a bare name.
        prefixes = [provider] if provider != self.name else ["openai", "anthropic", "gemini"]
        variables = [f"{prefix.upper()}_{suffix}" for prefix in prefixes for suffix in ("API_BASE", "BASE_URL")]
        variables += _RESOURCE_VARIABLES.get(provider, ())
        urls = [self.base_url] if self.base_url else filter(None, map(os.environ.get, variables))
        addresses = (address.netloc.rpartition("@")[2] + address.path for address in map(urlsplit, urls))
        return " ".join(addresses) or self.provider

    @property
    def sampling_parameters(self) -> dict[str, Any]:
        explicit_parameters = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        return {key: value for key, value in explicit_parameters.items() if value is not None} | self.parameters

    @property
    def is_greedy(self) -> bool:
        """Whether the temperature is 0, so that the same request gets the same reply."""
        defaults = EMBEDDED_DEFAULTS if self.is_embedded else {}
        return (defaults | self.sampling_parameters).get("temperature") == 0


def _reject_password(url: str) -> str:
    parts = urlsplit(url)
    if parts.password or "password=" in parts.query:
        variables = "MLFLOW_TRACKING_PASSWORD" if parts.scheme.startswith("http") else "PGPASSWORD or ~/.pgpass"
        raise ValueError(f"is committed, so it must not contain a password. Put the password in {variables}")
    return url


class MlflowSettings(Record):
    enabled: bool = True
    tracking_uri: Annotated[str, AfterValidator(_reject_password)] | None = None


class ReviewSettings(Record):
    examples: int = Field(default=100, ge=0, le=100)  # the number of validation examples that a review shows


class ReplySettings(Record):
    """The file to record model replies in or to replay them from, relative to the workspace root."""

    record: str | None = None
    replay: str | None = None


class LearningSettings(Record):
    similarity: str = EMBEDDING_MODEL  # or a directory with an embedding model, or "lexical"
    min_similarity: float | None = Field(default=None, ge=0, le=1)
    max_tokens: int = Field(default=1500, ge=100, le=100_000)  # for the priors of one call
    review_days: float = Field(default=7, ge=0, le=3650)
    min_authorizations: int = Field(default=2, ge=2)
    questions_per_day: int = Field(default=10, ge=0)


class ImproverSettings(Record):
    """The improver's limits. A limit of 0 disables the work that it applies to."""

    diagnosis_usd: float = Field(default=1, gt=0)
    daily_usd: float = Field(default=1, ge=0)
    weekly_usd: float = Field(default=5, ge=0)
    monthly_usd: float = Field(default=20, ge=0)
    loop_calls: int = Field(default=500, ge=0)  # per week, for all loop tests combined
    loop_cases: int = Field(default=30, ge=1)
    settle_hours: float = Field(default=24, ge=0, le=24 * 30)  # the expected delay before a call's corrections arrive


def _validate_database_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("postgresql", "postgres") or parts.port == 0:
        raise ValueError("must have the form postgresql://USER@HOST/DATABASE")
    return _reject_password(url)


class StoreSettings(Record):
    url: Annotated[str, AfterValidator(_validate_database_url)] | None = None  # by default SQLite, in the workspace


class ServerSettings(Record):
    url: Annotated[str, AfterValidator(_normalize_public_url)] | None = None  # the public URL, if not loopback
    api_prefix: str = Field(default="/api", pattern=re.compile(r"^(?!/(promptward|static)(/|$))(/[A-Za-z0-9_-]+)+$"))
    jobs: int = Field(default=2, ge=0, le=100)  # the maximum number of concurrent jobs


class WebhookSettings(Record):
    url: Annotated[str, AfterValidator(_validate_http_url)]
    secret_env: str
    events: tuple[str, ...] = ("*",)


class RaySettings(Record):
    # An existing cluster. With "local", Ray would start one that listens on the network and queries cloud metadata.
    address: str = Field(pattern=r"^(auto|.+:\d+)$")
    metrics_at_once: int = Field(default=32, ge=1, le=1000)
    metric_cpus: float = Field(default=1, ge=0)
    metric_gpus: float = Field(default=0, ge=0)
    model_copies: int = Field(default=1, ge=1, le=1000)  # replicas of each embedded model
    model_cpus: float = Field(default=0, ge=0)  # reserved per replica for the whole run
    model_gpus: float = Field(default=0, ge=0)
    runtime_env: dict[str, JsonValue] = Field(default_factory=dict)


class Settings(Record):
    models: dict[str, ModelSettings]
    store: StoreSettings = StoreSettings()
    server: ServerSettings = ServerSettings()
    webhooks: tuple[WebhookSettings, ...] = ()
    ray: RaySettings | None = None
    mlflow: MlflowSettings = MlflowSettings()
    review: ReviewSettings = ReviewSettings()
    replies: ReplySettings = ReplySettings()
    learning: LearningSettings = LearningSettings()
    improver: ImproverSettings = ImproverSettings()

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Settings:
        """Read promptward.toml. It is parsed again only if its text has changed."""
        settings = _parse_settings(read_text(workspace.settings_file), workspace.settings_file)
        environment_overrides = {mode: os.environ.get(f"PROMPTWARD_{mode.upper()}") for mode in ("record", "replay")}
        if any(environment_overrides.values()):
            return settings.replace(replies=ReplySettings(**environment_overrides))
        return settings

    def get_model(self, reference: str) -> ModelSettings:
        """Return the settings for a table name, such as `task`, or for a model name.

        A release can pin a model that promptward.toml no longer lists. If that model has the task model's provider,
        it uses the task model's connection settings.
        """
        if reference in self.models:
            return self.models[reference]
        task = self.models.get("task")
        for settings in (task, *self.models.values()):
            if settings and settings.name == reference:
                return settings
        if task and reference.startswith(f"{task.provider}/"):
            return ModelSettings.parse(
                task.to_json_dict() | {"name": reference, "price": None}, f"The model {reference!r}"
            )
        if "/" not in reference:
            raise ModelNotConfiguredError(
                f"promptward.toml has no [models.{reference}], and {reference!r} is not a model's full name, "
                "such as openai/gpt-5.4-mini."
            )
        return ModelSettings.parse({"name": reference}, f"The model {reference!r}")

    def get_pinnable_model(self, reference: str) -> ModelSettings:
        """Return `get_model(reference)`, if its name, which is all that a release pins, resolves to its endpoint."""
        model = self.get_model(reference)
        if (resolved := self.get_model(model.name)).endpoint != model.endpoint:
            raise InvalidSettingsError(
                f"[models.{reference}] is {model.name} at {model.endpoint}, but a release of {model.name} is sent to "
                f"{resolved.endpoint}. With a base_url any prefix is allowed, so use a distinct one, such as "
                f'name = "{model.provider}-{reference}/{strip_provider(model.name)}".'
            )
        return model

    def require_endpoint(self, model: ModelSettings) -> None:
        """Raise if no table covers `model`, so that requests for a self-hosted openai/NAME never go to OpenAI."""
        task = self.models.get("task")
        is_configured = any(model.name == configured.name for configured in self.models.values())
        if not (is_configured or model.is_embedded or (task and task.provider == model.provider)):
            raise ModelNotConfiguredError(
                f"promptward.toml has no table for {model.name}. Add one, such as [models.earlier], with "
                f'name = "{model.name}" and its base_url, if it has one.'
            )

    def get_endpoint(self, model_name: str) -> str:
        """Return the endpoint that evidence is bound to. A replay has its own, distinct from the real model's."""
        return f"a replay of {self.replies.replay}" if self.replies.replay else self.get_model(model_name).endpoint


def resolve_store_url(workspace: Workspace) -> str | None:
    """Return the store's URL. If promptward.toml is unreadable, return the cached one, so that rollback still works."""
    cache_file = workspace.get_state_path("store.url")
    cached_url = cache_file.read_text(encoding="utf-8") if cache_file.exists() else None
    try:
        table = read_toml(workspace.settings_file).get("store", {})
    except PromptwardError:
        return cached_url or None
    url = StoreSettings.parse(table, f"[store] in {workspace.settings_file}", error_class=InvalidSettingsError).url
    if url != (cached_url or None):
        cache_file.write_text(url or "", encoding="utf-8")
    return url


@lru_cache(maxsize=8)
def _parse_settings(text: str, path: Path) -> Settings:
    return Settings.parse(parse_toml(text, path), path, error_class=InvalidSettingsError)
