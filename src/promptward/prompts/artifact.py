"""The file of one prompt version: YAML front matter, then the exact text that the model receives."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

from promptward.common.files import read_text
from promptward.common.records import Record
from promptward.errors import InvalidFileError
from promptward.protocol.digests import compute_text_digest
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.workspace import Workspace

Mutability = Literal["architect_only", "user_editable", "tie_recommendation", "dspy_gepa_candidate", "system_locked"]
ActiveState = Literal["active", "canary", "draft", "candidate", "shadow_test", "deprecated", "rejected"]

# Only Promptward's own front matter, which starts with prompt_id. Any other `---` is part of the prompt.
_FRONT_MATTER = re.compile(r"---\n(prompt_id: .*?)\n---\n", re.DOTALL)


class EvaluationPolicy(Record):
    required_before_activation: tuple[str, ...]


class ModuleSystemPromptArtifact(Record):
    """The front matter. `mutable_by` and `evaluation_policy` are informational: editing them has no effect."""

    prompt_id: str
    target_id: str
    prompt_version: str
    prompt_hash: str
    prompt_role: Literal["system"] = "system"
    mutable_by: tuple[Mutability, ...]
    evaluation_policy: EvaluationPolicy
    created_at: datetime
    schema_version: Literal[1] = 1

    def get_path(self, workspace: Workspace) -> Path:
        return get_artifact_path(workspace, self.prompt_id, self.target_id, self.prompt_version)

    def render(self, text: str) -> str:
        # JSON values are valid YAML, and keep a prompt named `no` or `1.10` a string.
        header = "\n".join(
            f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in self.to_json_dict().items()
        )
        return f"---\n{header}\n---\n{text}"


class PromptFile(NamedTuple):
    artifact: ModuleSystemPromptArtifact
    text: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        import yaml

        content = read_text(path)
        front_matter = _FRONT_MATTER.match(content)
        if not front_matter:
            raise InvalidFileError(f"{path} has no front matter.")
        try:
            header = yaml.safe_load(front_matter[1])
        except yaml.YAMLError:
            raise InvalidFileError(f"The front matter of {path} is not valid YAML.") from None
        file = cls(ModuleSystemPromptArtifact.parse(header, path), content[front_matter.end() :])
        if compute_text_digest(file.text) != file.artifact.prompt_hash:
            raise InvalidFileError(f"The text of {path} does not match its prompt_hash.")
        return file


def get_artifact_path(workspace: Workspace, prompt_id: str, predictor: str, version: str) -> Path:
    directory = workspace.prompts_directory / prompt_id
    return (
        directory if predictor == MAIN_PREDICTOR else directory / re.sub(r"[^\w.-]+", "_", predictor)
    ) / f"{version}.md"


def normalize_prompt_text(text: str) -> str:
    """Remove any byte-order mark and Promptward front matter, and convert line endings to line feeds."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    front_matter = _FRONT_MATTER.match(text)
    return text[front_matter.end() :] if front_matter and "\nprompt_hash: " in front_matter[1] else text


def compute_text_fingerprint(text: str) -> str:
    """Hash the words of `text`, ignoring case, punctuation and whitespace."""
    return compute_text_digest(" ".join(re.findall(r"\w+", text.casefold())))
