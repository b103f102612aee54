"""Reads prompts from MLflow's registry, Langfuse exports, saved DSPy programs and prompt files. No code is executed."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptward.common.files import read_json, read_text
from promptward.errors import InvalidFileError, PromptImportError, UnsupportedFormatError
from promptward.integrations.importers.prompt_settings import read_input_types, read_tool_declarations
from promptward.integrations.importers.templates import UnsupportedPromptError, convert_template
from promptward.prompts.containers import PromptContainer, parse_container
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.texts import map_texts

if TYPE_CHECKING:
    from mlflow import MlflowClient

_INCLUDE = re.compile(r"@@@langfusePrompt:name=([^|@]+)\|(label|version)=([^@]+)@@@")
_MAX_INCLUDE_DEPTH = 5
_MAX_TEXT_LENGTH = 1_000_000


@dataclass
class ImportedPrompt:
    name: str
    origin: str
    texts: dict[str, str]
    inputs: list[str] = field(default_factory=list)  # each as `NAME[:TYPE]`
    tools: Sequence[dict[str, Any]] = ()
    demos: Sequence[Mapping[str, Any]] = ()
    omitted: list[str] = field(default_factory=list)  # descriptions of the parts that were not imported


def read_langfuse_prompts(path: Path, label: str | None, skipped: list[str]) -> Iterator[ImportedPrompt]:
    content = read_json(path)
    content = content.get("data", content) if isinstance(content, dict) else content
    versions = content if isinstance(content, list) else [content]
    if not all(
        isinstance(version, dict) and isinstance(version.get("name"), str) and "prompt" in version
        for version in versions
    ):
        raise InvalidFileError(f"{path} must contain Langfuse prompts: objects with a name and a prompt.")
    versions_by_name: dict[str, list[dict[str, Any]]] = {}
    for version in sorted(versions, key=_get_version):
        versions_by_name.setdefault(version["name"], []).append(version)

    def resolve_include(match: re.Match[str]) -> str:
        for version in versions_by_name.get(match[1], ()):
            is_selected = match[3] in (_get_labels(version) if match[2] == "label" else [str(_get_version(version))])
            if is_selected and isinstance(version["prompt"], str):
                return version["prompt"]
        raise UnsupportedPromptError(f"it includes {match[1]}, which the file does not have")

    def resolve_includes(text: str) -> str:
        for _ in range(_MAX_INCLUDE_DEPTH):
            text = _INCLUDE.sub(resolve_include, text) if len(text) < _MAX_TEXT_LENGTH else text
        if "@@@langfusePrompt:" in text:
            raise UnsupportedPromptError("its includes are malformed, circular or nested too deeply")
        return text

    for name, all_versions in versions_by_name.items():
        try:
            if not (selected := [version for version in all_versions if not label or label in _get_labels(version)]):
                raise UnsupportedPromptError(f"no version has the label {label}")
            latest = selected[-1]
            template = map_texts(latest["prompt"], resolve_includes)
            prompt = _convert_prompt(name, f"Langfuse, version {latest.get('version')}", template, latest.get("config"))
            prompt.omitted += _list_omissions(len(all_versions) - 1, latest.get("config"))
            yield prompt
        except UnsupportedPromptError as error:
            skipped.append(f"{name}: {error}")
        except TypeError:
            skipped.append(f"{name}: its fields do not have the types that Langfuse exports")


def _get_version(prompt: Mapping[str, Any]) -> int:
    with suppress(TypeError, ValueError):
        return int(prompt.get("version", 0))
    return 0


def _get_labels(prompt: Mapping[str, Any]) -> list[str]:
    labels = prompt.get("labels") or []
    return labels if isinstance(labels, list) else [labels]


def read_prompt_file(path: Path) -> ImportedPrompt:
    from promptward.common.yaml_files import parse_yaml, resolve_scalars

    text = read_text(path)
    container = parse_container(path, text) or PromptContainer("plain text", text)
    if container.import_source != "file":
        next_step = f"promptward prompt import {container.import_source} {shlex.quote(str(path))}"
        raise UnsupportedFormatError(f"{path} is {container.format_name}.", next_step=next_step)
    try:
        if container.template is None:
            raise UnsupportedPromptError(f"it is {container.format_name}; copy the prompt's text to a plain text file")
        settings = container.settings
        settings = resolve_scalars(parse_yaml(settings, path)) if isinstance(settings, str) else settings
        prompt = _convert_prompt(path.stem.removesuffix(".prompt"), path.name, container.template, settings)
        prompt.omitted += ["its settings"] * bool(
            settings and (not isinstance(settings, dict) or settings.keys() - {"tools", "inputs"})
        )
        return prompt
    except UnsupportedPromptError as error:
        raise PromptImportError(f"{path} cannot be imported: {error}.") from None


def read_mlflow_prompts(client: MlflowClient, alias: str | None, skipped: list[str]) -> Iterator[ImportedPrompt]:
    from mlflow.exceptions import MlflowException

    page = None
    while page is None or page.token:
        page = client.search_prompts(page_token=page.token if page is not None else None)
        for name in (registered.name for registered in page):
            try:
                if not (version := _load_mlflow_prompt(client, name, alias or "latest")):
                    raise UnsupportedPromptError(f"no version has the alias {alias or 'latest'}")
                if "promptward.version" in version.tags:
                    raise UnsupportedPromptError("Promptward registered it")
                settings = (version.model_config or {}).get("extra_params")
                prompt = _convert_prompt(name, f"MLflow, version {version.version}", version.template, settings)
                prompt.omitted += _list_omissions(0, version.model_config or version.response_format)
                yield prompt
            except (UnsupportedPromptError, MlflowException) as error:
                skipped.append(f"{name}: {error}")


def _load_mlflow_prompt(client: MlflowClient, name: str, alias: str) -> Any:
    """Load a version without `load_prompt`, which writes a link to the source registry."""
    if re.fullmatch(r"[-+\d_\s]+", alias):  # MLflow's prompt API reads such an alias as a version number
        version = client._get_registry_client().get_model_version_by_alias(name, alias).version
        return client.get_prompt_version(name, version)
    return client.get_prompt_version_by_alias(name, alias)


def read_dspy_program(path: Path) -> ImportedPrompt:
    if path.suffix.lower() != ".json":
        raise UnsupportedFormatError(
            f"{path} is not a .json file. Opening a pickle would run code; save the program as JSON."
        )
    state = read_json(path)
    parts = state if isinstance(state, dict) else {}
    predictors = (
        {MAIN_PREDICTOR: parts}
        if "demos" in parts
        else {key: value for key, value in parts.items() if isinstance(value, dict) and "demos" in value}
    )
    texts = {name: _get_instructions(predictor) for name, predictor in predictors.items()}
    if not texts or not all(isinstance(text, str) for text in texts.values()):
        raise InvalidFileError(f"{path} is not a saved DSPy program: it has no predictor with instructions.")
    demos = [
        demo
        for predictor in predictors.values()
        if isinstance(predictor["demos"], list)
        for demo in predictor["demos"]
        if isinstance(demo, dict)
    ]
    omitted = ["its model"] * any(predictor.get("lm") for predictor in predictors.values())
    omitted += ["its field descriptions"] * any(map(_has_field_descriptions, predictors.values()))
    return ImportedPrompt(path.stem, f"the DSPy program {path.name}", texts, demos=demos, omitted=omitted)


def _has_field_descriptions(predictor: Mapping[str, Any]) -> bool:
    match predictor:
        case {"signature": {"fields": list(fields)}}:  # `${name}` is the default
            descriptions = (field.get("description") for field in fields if isinstance(field, dict))
            return any(text and not str(text).startswith("${") for text in descriptions)
    return False


def _get_instructions(predictor: Mapping[str, Any]) -> Any:
    signature = predictor.get("signature")
    if isinstance(signature, dict):
        return signature.get("instructions")
    return predictor.get("extended_signature_instructions") or predictor.get("signature_instructions")


def _convert_prompt(name: str, origin: str, template: Any, settings: Any = None) -> ImportedPrompt:
    settings = settings if isinstance(settings, dict) else {}
    text, inputs = convert_template(template, read_input_types(settings))
    prompt = ImportedPrompt(name, origin, {MAIN_PREDICTOR: text}, inputs)
    prompt.tools = read_tool_declarations(settings, prompt.omitted)
    return prompt


def _list_omissions(other_version_count: int, config: object) -> Iterator[str]:
    if other_version_count:
        yield f"its other versions ({other_version_count})"
    if config and not (isinstance(config, dict) and config.keys() == {"tools"}):
        yield "its model settings"
