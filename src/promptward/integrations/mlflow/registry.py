"""Versions and aliases in MLflow's Prompt Registry."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from promptward.experiments.outbox_messages import AliasMoved, VersionRegistered
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.template_syntax import TemplateError, is_chat_template, split_messages

_VERSION_TAG = "promptward.version"
_OWNER_TAG = "promptward.workspace"


def _convert_text(text: str) -> Any:
    """Return a chat template as a list of messages, which MLflow registers as a chat prompt."""
    with suppress(TemplateError):
        return (is_chat_template(text) and split_messages(text)) or text
    return text


class MlflowPromptRegistry:
    """One workspace's prompts in a registry that other workspaces and tools may share."""

    def __init__(self, client: MlflowClient, journal_id: str) -> None:
        self._client = client
        self._owner = journal_id[:12]

    def register_version(self, message: VersionRegistered) -> None:
        tags = message.tags | {_VERSION_TAG: message.version, _OWNER_TAG: self._owner}
        reason = f"{message.version}: {message.reason}"[:4000]
        for predictor, text in message.texts.items():
            name = self._resolve_name(message.prompt_id, predictor)
            if self._find_registry_version(name, message.version) is None:
                self._client.register_prompt(name, _convert_text(text), commit_message=reason, tags=tags)

    def move_alias(self, message: AliasMoved) -> None:
        for predictor in message.predictors:
            name = self._resolve_name(message.prompt_id, predictor)
            if message.version and (registry_version := self._find_registry_version(name, message.version)):
                self._client.set_prompt_alias(name, message.alias, registry_version)
            elif self._client.get_prompt(name):
                # The version was withdrawn, or deleted in MLflow. Raising would block the `sync` that restores it.
                self._client.delete_prompt_alias(name, message.alias)

    def find_alias_mismatches(
        self, prompt_id: str, version: str, texts: Mapping[str, str], alias: str
    ) -> Iterator[str]:
        for predictor, text in texts.items():
            name = self._resolve_name(prompt_id, predictor)
            try:
                aliased_version = self._client.get_prompt_version_by_alias(name, alias)
            except MlflowException:
                yield f"MLflow has no alias {name}@{alias}, and {version} is active"
                continue
            if aliased_version.tags.get(_VERSION_TAG) != version or aliased_version.template != _convert_text(text):
                yield f"MLflow's alias {name}@{alias} was moved outside the gate: it is not the active {version}"

    def _resolve_name(self, prompt_id: str, predictor: str) -> str:
        """Return the registry name. If another owner has it, add a suffix: applications may follow their aliases."""
        name = prompt_id if predictor == MAIN_PREDICTOR else f"{prompt_id}.{predictor}"
        name = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"-{ord(match[0]):x}-", name)
        suffixed_name = f"{name}.{self._owner}"
        if prompt := self._client.get_prompt(name):
            return name if prompt.tags.get(_OWNER_TAG) == self._owner else suffixed_name
        # Registered models and prompts share one namespace. The suffix stays after the other entry is deleted.
        needs_suffix = self._client.get_prompt(suffixed_name) or self._client.search_registered_models(
            f"name = '{name}'"
        )
        return suffixed_name if needs_suffix else name

    def _find_registry_version(self, name: str, version: str) -> int | None:
        query = f"name = '{name}' AND tags.`{_VERSION_TAG}` = '{version}' AND tags.`mlflow.prompt.is_prompt` = 'true'"
        model_versions = self._client.search_model_versions(query)
        return min((int(model_version.version) for model_version in model_versions), default=None)
