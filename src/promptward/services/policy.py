"""Loads the active policy, and proposes changes to its rules and reviewers."""

from pathlib import Path

from promptward.common.files import read_text
from promptward.common.toml_edits import build_edited_toml
from promptward.errors import InvalidArgumentError, InvalidFileError
from promptward.experiments.loop.definition import LoopTest
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.gate import CHECK_DEFINITIONS
from promptward.governance.policy import HOLDOUT_CHECK, LOOP_CHECK, Policy
from promptward.governance.proposals.policy_change import propose_policy
from promptward.governance.proposals.policy_files import read_reviewers, read_rules
from promptward.governance.trust.reviewers import format_allowed_signers, parse_reviewer, parse_reviewers
from promptward.programs.definition import ProgramFile
from promptward.protocol.releases import PRODUCTION
from promptward.services.context import WorkspaceContext
from promptward.services.validation import validate_text


def load_active_policy(context: WorkspaceContext) -> Policy:
    with context.read_journal() as journal:
        return journal.load_policy()


def propose_edited_policy(context: WorkspaceContext, reason: str) -> str:
    reason = validate_text(reason, "reason")
    with context.write_transaction() as writer:
        reviewers = read_reviewers(context.workspace)
        return propose_policy(writer, context.workspace, reviewers, author=context.person, reason=reason).proposal_id


def propose_loop_requirement(context: WorkspaceContext, name: str) -> str:
    """Edit the policy and program files so that the test `name` replaces both prompts' holdouts, and propose it."""
    workspace = context.workspace
    test = LoopTest.read(workspace, name)
    test.pin_cases(workspace.root)
    with context.read_journal() as journal:
        load_live_releases(journal, test.prompt_ids)
    file_policy = read_rules(workspace)
    texts = {}
    policy_values = {}
    for prompt_id in (test.evaluator, test.revisor):
        path = workspace.get_program_file(prompt_id)
        ProgramFile.read(path)
        texts[path] = build_edited_toml(path, {("loop_test",): name})
        checks = {*file_policy.get_rules(prompt_id, PRODUCTION).required_tests, LOOP_CHECK} - {HOLDOUT_CHECK}
        policy_values["prompts", prompt_id, "required_tests"] = [
            check for check in CHECK_DEFINITIONS if check in checks
        ]
    texts[workspace.policy_file] = build_edited_toml(workspace.policy_file, policy_values)
    with context.write_transaction() as writer:
        for path, text in texts.items():
            writer.write_file(path, text)
    return propose_edited_policy(context, f"Judge {test.evaluator} and {test.revisor} by the loop test {name}.")


def propose_reviewer_addition(context: WorkspaceContext, name: str, key_path: Path) -> str:
    key = read_text(key_path).strip()
    if "PRIVATE KEY" in key:
        raise InvalidFileError(f"{key_path} is a private key. Pass the public key, whose name ends in .pub.")
    line = format_allowed_signers([parse_reviewer(f"{name} {key}", f"{name!r} with {key_path}")])
    return _propose_reviewers(context, [*_read_reviewer_lines(context), line.strip()], f"Add the reviewer {name}.")


def propose_reviewer_removal(context: WorkspaceContext, name: str) -> str:
    lines = _read_reviewer_lines(context)
    remaining_lines = [line for line in lines if line.split()[:1] != [name]]
    if remaining_lines == lines:
        raise InvalidArgumentError(f"governance/reviewers does not list {name}.")
    return _propose_reviewers(context, remaining_lines, f"Remove the reviewer {name}.")


def _read_reviewer_lines(context: WorkspaceContext) -> list[str]:
    path = context.workspace.reviewers_file
    return read_text(path).splitlines() if path.exists() else []


def _propose_reviewers(context: WorkspaceContext, lines: list[str], reason: str) -> str:
    path = context.workspace.reviewers_file
    text = "".join(f"{line}\n" for line in lines)
    with context.write_transaction() as writer:
        reviewers = parse_reviewers(text, path)
        proposal = propose_policy(writer, context.workspace, reviewers, author=context.person, reason=reason)
        writer.write_file(path, text)
    return proposal.proposal_id
