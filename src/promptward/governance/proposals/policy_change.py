"""A change to the rules, reviewers or evaluation configs. The active policy decides on it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from promptward.common.timestamps import get_current_time
from promptward.common.toml_edits import build_edited_toml
from promptward.errors import InvalidFileError, NoChangeError, PromptwardError
from promptward.governance.history.journal_view import JournalView, SubjectHistory
from promptward.governance.policy import Policy, Reviewer
from promptward.governance.proposals.change import ChangeFacts
from promptward.governance.proposals.policy_files import read_evaluation_config, read_rules
from promptward.governance.records import POLICY_SUBJECT, Conditions, Event, Proposal
from promptward.programs.definition import ProgramFile
from promptward.programs.metrics.judges import RubricJudge
from promptward.store import JournalEntry, Reader, Writer
from promptward.workspace import Workspace


class PolicyChange:
    version = None

    def __init__(self, reader: Reader, workspace: Workspace, opening_entry: JournalEntry) -> None:
        self.proposal = reader.get_record(Proposal, opening_entry.record)
        self.history = SubjectHistory(reader, POLICY_SUBJECT)
        self._reader = reader
        self._workspace = workspace

    def load_content(self, content_hash: str) -> Policy:
        return self._reader.get_record(Policy, content_hash)

    def collect_facts(self, policy: Policy) -> ChangeFacts:
        active_hash = policy.content_hash
        blockers = [] if self.proposal.base == active_hash else ["the policy has changed since; propose this one again"]
        conditions = Conditions(candidate=self.proposal.candidate, baseline=active_hash, policy=active_hash)
        return ChangeFacts(conditions, blockers=blockers)

    def apply(self, writer: Writer) -> None:
        """Write changed rubric criteria to the program file. Otherwise the next `policy propose` would revert them."""
        before = self.load_content(self.proposal.base or "")
        after = self.load_content(self.proposal.candidate)
        for prompt_id, _ in after.standards.items() - before.standards.items():
            old, new = (
                JournalView(writer).load_prompt_history(prompt_id).load_evaluation_config(policy).metric
                for policy in (before, after)
            )
            if isinstance(old, RubricJudge) and isinstance(new, RubricJudge):
                with suppress(PromptwardError):  # leave an invalid program file unchanged
                    _update_criteria(writer, self._workspace.get_program_file(prompt_id), old.criteria, new.criteria)


def _update_criteria(writer: Writer, path: Path, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    if ProgramFile.read(path).metric.get("criteria") == old != new and old.keys() == new.keys():
        values = {("metric", "criteria", name): new[name] for name in new if new[name] != old[name]}
        writer.write_file(path, build_edited_toml(path, values))


def propose_policy(
    writer: Writer, workspace: Workspace, reviewers: tuple[Reviewer, ...], *, author: str, reason: str
) -> Proposal:
    """Propose the policy that the workspace's policy and program files define, with `reviewers`."""
    journal = JournalView(writer)
    active_policy = journal.load_policy()
    file_policy = read_rules(workspace)
    named_prompt_ids = {
        prompt_id for rule_book in (file_policy, *file_policy.environments.values()) for prompt_id in rule_book.prompts
    }
    if unknown := named_prompt_ids - set(journal.list_prompt_ids()):
        raise InvalidFileError(f"{workspace.policy_file} has rules for {min(unknown)}, and there is no such prompt.")
    config_hashes = dict(active_policy.standards)
    for prompt_id in {state.live.entry.subject for state in journal.list_prompt_deployment_states()}:
        pinned_config = journal.load_prompt_history(prompt_id).load_evaluation_config(active_policy)
        file_config = read_evaluation_config(
            workspace, prompt_id, ProgramFile.read(workspace.get_program_file(prompt_id))
        )
        if file_config != pinned_config:
            writer.put_record(pinned_config)
            config_hashes[prompt_id] = writer.put_record(file_config)
    policy = Policy.parse(dict(file_policy) | {"reviewers": reviewers, "standards": config_hashes}, "The policy")
    if policy == active_policy:
        raise NoChangeError("The policy files match the active policy, so there is nothing to propose.")
    return open_policy_proposal(writer, policy, author=author, reason=reason)


def open_policy_proposal(writer: Writer, policy: Policy, *, author: str, reason: str) -> Proposal:
    journal = JournalView(writer)
    proposal = Proposal(
        proposal_id=journal.get_next_proposal_id(),
        author=author,
        rationale=reason,
        candidate=writer.put_record(policy),
        base=writer.put_record(journal.load_policy()),
        created_at=get_current_time(),
    )
    writer.append_entry(Event.PROPOSED, POLICY_SUBJECT, proposal, actor=author, proposal_id=proposal.proposal_id)
    return proposal
