"""Verifies the committed files, the store and MLflow's aliases."""

from collections.abc import Iterator
from contextlib import nullcontext

from promptward.common.records import Record
from promptward.errors import PromptwardError, StoreCorruptionError
from promptward.governance.history.transactions import is_store_behind_releases_file
from promptward.governance.releases.document import ReleasesDocument
from promptward.governance.verification.checkout import find_checkout_problems
from promptward.governance.verification.store import find_file_problems, find_journal_proof_problems
from promptward.programs.code.record import PythonCode
from promptward.services.context import WorkspaceContext
from promptward.services.erasure.erasure_log import find_unapplied_requests
from promptward.services.mirror import find_alias_mismatches
from promptward.services.prompts.unapplied_edits import describe_changed_files
from promptward.store import Reader, Store
from promptward.workspace import Workspace


class VerificationResult(Record):
    """The result of `journal.verify`.

    Attributes:
        problems: A message for each problem. Verification passed if it is empty.
        checked: What was checked.
    """

    problems: tuple[str, ...]
    checked: tuple[str, ...]


def verify_workspace(context: WorkspaceContext, *, base: str | None, check_mlflow: bool) -> VerificationResult:
    workspace = context.workspace
    trusted = ReleasesDocument.from_git_ref(workspace, base) if base else None
    store = _open_store_if_reachable(context) if base else context.store
    problems = list(find_checkout_problems(workspace, trusted))
    problems += _find_pinned_file_problems(context)
    checked = ["the committed files"]
    if trusted:
        is_signed = trusted.policy.content.mode == "signed"
        checked.append(f"{'signatures' if is_signed else 'approvals (local mode, so unsigned)'} against {base}")
    with store.read_transaction() if store else nullcontext() as reader:
        if reader and (reader.get_head().seq or not is_store_behind_releases_file(reader, workspace)):
            problems += _find_store_problems(reader, workspace)
            checked.append("the journal and its approvals")
    if check_mlflow:
        problems += find_alias_mismatches(context)
        checked.append("MLflow's aliases")
    return VerificationResult(problems=tuple(dict.fromkeys(problems)), checked=tuple(checked))


def _find_pinned_file_problems(context: WorkspaceContext) -> Iterator[str]:
    """Yield each changed file that stops a release from loading, and warn about the changes that are not served."""
    root = context.workspace.root
    try:
        document = ReleasesDocument.from_workspace(context.workspace)
    except PromptwardError:
        return  # reported with the committed files
    for slot, published in document.get_releases().items():
        is_served = slot.subject in document.environments.get(slot.environment, {})
        if is_served and (module := published.release["program"].get("module")):
            code = PythonCode.model_validate(module)
            # A missing file is only a warning, because a clone lacks those that git ignores.
            for path in code.data_hashes or ():
                if (root / path).exists() and not code.is_unchanged(root, path):
                    yield f"{path} differs from the file that {slot} pins by hash, so {published.version} cannot load"
            if change := describe_changed_files(code, root):
                context.add_warning(f"{change} since {slot} {published.version}, which does not serve that change.")


def _open_store_if_reachable(context: WorkspaceContext) -> Store | None:
    """Return None if a remote store cannot be opened, as in a pull request's CI job."""
    try:
        return context.store
    except PromptwardError as error:
        if not context.settings.store.url:
            raise
        context.add_warning(f"Only the files were checked. {error}")
        return None


def _find_store_problems(reader: Reader, workspace: Workspace) -> Iterator[str]:
    integrity_errors = list(reader.find_integrity_errors())
    yield from integrity_errors
    try:
        yield from find_journal_proof_problems(reader)
        yield from find_file_problems(reader, workspace)
        if find_unapplied_requests(reader, workspace):
            yield "the store lacks erasures that governance/erasures.jsonl lists; `promptward sync` applies them"
    except StoreCorruptionError as error:
        if not integrity_errors:
            yield error.problem
