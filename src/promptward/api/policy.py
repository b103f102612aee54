"""`Workbench.policy`."""

import os
from pathlib import Path

from promptward.governance.policy import Policy
from promptward.services import policy
from promptward.services.context import WorkspaceContext


class PolicyApi:
    """The gate's rules and reviewers. A change opens a proposal, and takes effect when that is activated."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    def in_force(self) -> Policy:
        """Load the active policy.

        Returns:
            The policy that the gate applies. It excludes edits to `governance/` that have not been activated.
        """
        return policy.load_active_policy(self._context)

    def propose(self, reason: str = "The policy's files were edited.") -> str:
        """Propose the policy that the workspace's files define.

        It consists of `governance/`, and of each active prompt's metric, golden fixtures and `mutable_by`.

        Args:
            reason: The reason for the change. It is stored in the journal.

        Returns:
            The proposal's id.

        Raises:
            NoChangeError: The files define the active policy.
        """
        return policy.propose_edited_policy(self._context, reason)

    def require_loop(self, name: str) -> str:
        """Propose that a loop test judges its evaluator and its revisor, instead of their holdouts.

        It edits `governance/policy.toml` and both program files.

        Args:
            name: The test, which `experiments/<name>.toml` defines.

        Returns:
            The proposal's id.

        Raises:
            NoActiveReleaseError: One of the test's prompts has no active release.
            NoChangeError: The active policy already requires this test.
        """
        return policy.propose_loop_requirement(self._context, name)

    def add_reviewer(self, name: str, public_key: str | os.PathLike[str]) -> str:
        """Add a reviewer to `governance/reviewers`, and propose the resulting policy.

        Args:
            name: The reviewer's name or email address.
            public_key: The path of the reviewer's SSH public key.

        Returns:
            The proposal's id.

        Raises:
            InvalidFileError: `public_key` is not a public key.
        """
        return policy.propose_reviewer_addition(self._context, name, Path(public_key))

    def remove_reviewer(self, name: str) -> str:
        """Remove a reviewer from `governance/reviewers`, and propose the resulting policy.

        Args:
            name: The reviewer's name, as it is in that file.

        Returns:
            The proposal's id.

        Raises:
            InvalidArgumentError: The file does not list `name`.
        """
        return policy.propose_reviewer_removal(self._context, name)
