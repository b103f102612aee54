"""Writes and verifies a prompt version's files under prompts/, and queues its registration in MLflow."""

from collections.abc import Iterator
from pathlib import Path

from promptward.common.files import read_text
from promptward.errors import AlreadyExistsError, PromptwardError
from promptward.experiments.outbox_messages import VersionRegistered
from promptward.governance.checks.quotations import is_withheld
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.records import PromptChangeProposal
from promptward.programs.release import Release
from promptward.prompts.artifact import normalize_prompt_text
from promptward.store import Writer
from promptward.workspace import Workspace


def render_version_files(
    workspace: Workspace, history: PromptHistory, proposal: PromptChangeProposal
) -> dict[Path, str]:
    """Return the expected content of the version's files by path, or `{}` while its text is withheld."""
    if is_withheld(history, proposal):
        return {}
    release = history.load_release(proposal.candidate)
    return {
        artifact.get_path(workspace): artifact.render(release.texts[artifact.target_id])
        for artifact in proposal.artifacts
    }


def find_version_file_problems(
    workspace: Workspace, history: PromptHistory, proposal: PromptChangeProposal
) -> Iterator[str]:
    for path, registered_text in render_version_files(workspace, history, proposal).items():
        try:
            is_intact = read_text(path) == registered_text
        except PromptwardError:
            is_intact = False
        if not is_intact:
            problem = "was edited after it was registered" if path.exists() else "is missing"
            yield f"{workspace.format_relative_path(path)} {problem}"


def publish_version(
    writer: Writer, workspace: Workspace, history: PromptHistory, proposal: PromptChangeProposal
) -> None:
    """Write the version's files and register it in MLflow, unless its text is withheld."""
    if is_withheld(history, proposal):
        return
    for path, text in render_version_files(workspace, history, proposal).items():
        _require_no_conflicting_file(path, text)
        writer.write_file(path, text)
    writer.enqueue_message(build_registration_message(proposal, history.load_release(proposal.candidate)))


def build_registration_message(proposal: PromptChangeProposal, release: Release) -> VersionRegistered:
    tags = {"proposal": proposal.proposal_id, "release_hash": release.content_hash, "model": release.model.name}
    return VersionRegistered(
        prompt_id=proposal.prompt_id,
        version=proposal.prompt_version,
        texts=release.expanded_texts,
        reason=proposal.rationale,
        tags={f"promptward.{name}": value for name, value in tags.items()},
    )


def _require_no_conflicting_file(path: Path, text: str) -> None:
    if path.exists() and normalize_prompt_text(read_text(path)) != normalize_prompt_text(text):
        raise AlreadyExistsError(
            f"{path} already exists with a different text, and is not a registered version. Move it, and try again."
        )
