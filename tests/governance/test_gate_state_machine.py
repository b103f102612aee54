"""No sequence of commands activates a prompt without its evaluations and approvals.

The state machine keeps its own model of what was evaluated and approved, and checks each activation against that.
"""

import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from promptward import PromptwardError, Workbench, runtime
from support.postgresql import copy_workspace
from support.project import SEED

PEOPLE = st.sampled_from(["ada", "bob"])


def test_no_command_sequence_bypasses_the_gate(project):
    project.configure(review={"examples": 0})
    project.start(sizes=(0, 0, 40))
    world = project.server.world
    counts = Counter()
    texts = [
        project.build_prompt_with_rules(40),
        project.build_prompt_with_rules(40, wrong=True),
        f"{SEED} Please.",
        project.build_prompt_with_rules(39),
    ]

    class GateStateMachine(RuleBasedStateMachine):
        proposals = Bundle("proposals")

        def __init__(self):
            super().__init__()
            self.root = copy_workspace(project.root, Path(tempfile.mkdtemp(dir=project.root.parent)))
            self.workbenches = {person: Workbench(self.root, person=person) for person in ("ada", "bob")}
            self.workbench = self.workbenches["ada"]
            self.released = [SEED]
            self.deployment_count = 0
            self.approvers = 1
            self.rotation_count = 0
            self.texts = {}
            self.verdicts = {}
            self.approvals = {}
            self.closed = set()
            self.canary = None

        def get_conditions(self):
            return self.released[-1], self.approvers, self.rotation_count

        @initialize(target=proposals, text=st.sampled_from(texts))
        def create_first_proposal(self, text):
            proposal = self.propose(text)
            self.prepare(proposal, "ada", should_activate=False)
            return proposal

        @rule(target=proposals, text=st.sampled_from(texts))
        def propose(self, text):
            text += "" if text != self.released[-1] else " "
            proposal = self.workbench.proposals.propose("router", text=text, reason="a test").proposal_id
            self.texts[proposal] = text
            return proposal

        @rule(proposal=proposals)
        def evaluate(self, proposal):
            with suppress(PromptwardError):
                self.verdicts[proposal, self.get_conditions()] = self.workbench.proposals.evaluate(proposal).verdict

        @rule(proposal=proposals, person=PEOPLE, reason=st.sampled_from([None, "a typo"]), shadow=st.booleans())
        def approve(self, proposal, person, reason, shadow):
            with suppress(PromptwardError):
                digest = self.workbench.proposals.review(proposal).digest
                self.workbenches[person].proposals.approve(proposal, digest, accept_unproven=reason, shadow_only=shadow)
                self.approvals[proposal, self.get_conditions(), self.deployment_count, person] = (reason, shadow)

        @rule(proposal=proposals, person=PEOPLE, should_activate=st.booleans())
        def prepare(self, proposal, person, should_activate):
            """Evaluate and approve in one step, so that random sequences reach activation often."""
            self.evaluate(proposal)
            self.approve(proposal, person, None, shadow=False)
            self.approve(proposal, person, "a typo", shadow=False)
            if should_activate:
                self.activate_all()

        @rule(proposal=proposals)
        def reject(self, proposal):
            with suppress(PromptwardError):
                self.workbench.proposals.reject(proposal, "no")
                self.closed.add(proposal)

        @rule()
        def activate_all(self):
            for proposal in self.texts:
                try:
                    self.workbench.proposals.activate(proposal)
                except PromptwardError:
                    counts["refused"] += 1
                    continue
                counts["activated"] += 1
                verdict = self.verdicts[proposal, self.get_conditions()]
                decisions = [
                    self.approvals.get((proposal, self.get_conditions(), self.deployment_count, person))
                    for person in self.workbenches
                ]
                counted = [
                    1
                    for decision in decisions
                    if decision and not decision[1] and (decision[0] or verdict != "insufficient_data")
                ]
                assert proposal not in self.closed
                assert verdict != "candidate_worse"
                assert len(counted) >= self.approvers
                assert self.canary in (None, proposal)
                self.canary = None
                self.closed.add(proposal)
                self.released.append(self.texts[proposal])
                self.deployment_count += 1

        @rule(proposal=proposals)
        def start_canary(self, proposal):
            ready = self.workbench.proposals.review(proposal).decision.can_activate
            with suppress(PromptwardError):
                self.workbench.proposals.activate(proposal, percent=50)
                assert ready
                self.canary = proposal

        @rule()
        def roll_back(self):
            with suppress(PromptwardError):
                self.workbench.releases.rollback("router", "a test")
                text = self.workbench.prompts.show("router").text
                assert text == self.released[-1] if self.canary else text in self.released[:-1]
                self.closed.add(self.canary)
                self.canary = None
                self.released.append(text)
                self.deployment_count += 1

        @rule(approvers=st.integers(1, 2), approved=st.booleans())
        def edit_policy(self, approvers, approved):
            (self.root / "governance/policy.toml").write_text(f"[prompts.router]\napprovers = {approvers}\nkeep = []")
            if approved and approvers != self.approvers:
                proposal = self.workbench.policy.propose()
                self.workbench.proposals.approve(proposal, self.workbench.proposals.review(proposal).digest)
                self.workbench.proposals.activate(proposal)
                self.approvers = approvers

        @rule()
        def rotate(self):
            with suppress(PromptwardError), (self.root / "more.csv").open("w") as file:
                if self.workbench.datasets.show("router").frozen_holdout:
                    world.write_dataset(file, 0, 0, 80 + 40 * self.rotation_count)
                    file.flush()
                    self.workbench.datasets.import_file("router", file.name)
                    self.workbench.datasets.rotate("router")
                    self.rotation_count += 1

        @invariant()
        def check_served_texts(self):
            prompts = runtime.connect(self.root)
            served = {prompts.get("router", key).text for key in range(30)}
            assert served == {self.released[-1], self.texts.get(self.canary, self.released[-1])}

        def teardown(self):
            assert self.workbench.journal.verify().problems == ()
            for workbench in self.workbenches.values():
                workbench.close()

    run_state_machine_as_test(GateStateMachine, settings=settings(max_examples=30, stateful_step_count=25))
    assert counts["activated"] >= 5
    assert counts["refused"] >= 50
