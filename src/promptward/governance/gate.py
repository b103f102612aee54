"""The gate: a pure function from the facts of a proposal to a decision and its reasons.

Invariants:
- A check counts only if it ran under the current conditions.
- Deleting a record cannot turn a refusal into a pass: every pass requires a record that exists.
- An approval is valid only for its digest, which covers the conditions and every evaluation.
- A machine-authored candidate passes only with `candidate_better`. Neither that nor `candidate_worse` can be waived.
- A regression on a label, a tag or the cost passes only if every counted approval accepts it.
- Each person counts once. The author does not count in signed mode, or when several approvers are required.

To add a check, see `checks/__init__.py`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from promptward.common.records import Record
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.policy import (
    ADVICE_CHECK,
    GOLDEN_CHECK,
    HOLDOUT_CHECK,
    LINT_CHECK,
    LOOP_CHECK,
    REPOSITORY_CHECK,
    SHADOW_CHECK,
    CheckName,
    PolicyRules,
)
from promptward.governance.records import Approval, ApprovalPayload, Conditions
from promptward.prompts.lint import select_lint_errors
from promptward.workspace import is_same_person


class CheckDefinition(NamedTuple):
    title: str
    conditions: Collection[str] = ()  # a change to these fields of `Conditions`, or a common one, makes it stale
    needs_baseline: bool = False  # if True, the check is skipped for a prompt's first version


# Checks run in this order: cheapest first, and advice last because it reads the other results.
CHECK_DEFINITIONS: dict[CheckName, CheckDefinition] = {
    LINT_CHECK: CheckDefinition("lint"),
    GOLDEN_CHECK: CheckDefinition("golden fixtures", {"metric", "golden", "endpoint"}),
    HOLDOUT_CHECK: CheckDefinition(
        "holdout comparison", {"metric", "holdout", "holdout_duplicates", "endpoint", "price"}, needs_baseline=True
    ),
    LOOP_CHECK: CheckDefinition("loop test", {"loop", "endpoint"}, needs_baseline=True),
    SHADOW_CHECK: CheckDefinition("shadow run", {"metric", "shadow_judge", "endpoint"}, needs_baseline=True),
    ADVICE_CHECK: CheckDefinition(
        "the improver's review", {"adviser", "metric", "holdout", "holdout_duplicates"}, needs_baseline=True
    ),
    REPOSITORY_CHECK: CheckDefinition("the repository's checks"),  # the candidate's hash covers their configuration
}
CHECK_TITLES = {name: definition.title for name, definition in CHECK_DEFINITIONS.items()}

_COMMON_CONDITIONS = {"candidate", "baseline", "environment", "policy"}
_CONDITION_DESCRIPTIONS = {
    "candidate": "the candidate",
    "baseline": "the release that it replaces",
    "environment": "the environment",
    "policy": "the policy",
    "metric": "the metric, its judge or the scoring version",
    "golden": "the golden fixtures",
    "holdout": "the holdout",
    "holdout_duplicates": "the holdout's near-duplicates",
    "endpoint": "the model's endpoint",
    "price": "the model's price",
    "loop": "the loop test, its judge or its other prompt",
    "shadow_judge": "the shadow run's judge",
    "adviser": "the improver's prompt",
}

CheckState = Literal["passed", "failed", "unproven", "stale", "missing"]


@dataclass(frozen=True)
class GateInput:
    base_payload: ApprovalPayload  # the current payload, with `evaluations` empty
    rules: PolicyRules
    is_signed_mode: bool
    required_checks: Sequence[CheckName] = ()
    by_machine: bool = False
    is_model_migration: bool = False  # a machine's prompt for a new model, which is judged as a model change
    was_found_worse: bool = False  # prevents a smaller holdout from turning "worse" into "unproven"
    blockers: Sequence[str] = ()  # refusals that no evaluation or approval can resolve
    evaluations: Mapping[CheckName, PromptEvaluationRecord] = field(default_factory=dict)  # the latest of each check
    approvals: Sequence[tuple[Approval, ApprovalPayload]] = ()  # oldest first, authenticated
    versions: Mapping[str | None, str] = field(default_factory=dict)  # version by release hash, for messages

    @property
    def must_win(self) -> bool:
        return self.by_machine and not self.is_model_migration

    def must_win_check(self, check_name: CheckName) -> bool:
        """Whether only `candidate_better` passes. The loop test takes that role if the holdout is not required."""
        return self.must_win and check_name == (HOLDOUT_CHECK if HOLDOUT_CHECK in self.required_checks else LOOP_CHECK)

    @property
    def excludes_author(self) -> bool:
        return self.is_signed_mode or self.rules.approvers > 1


class GateCheckResult(Record):
    """The state of one required gate check."""

    test: CheckName
    state: CheckState
    detail: str

    def __str__(self) -> str:
        return f"{CHECK_TITLES[self.test]}: {self.detail}"


class GateDecision(Record):
    """The gate's decision on a proposal, with its reasons."""

    binding: ApprovalPayload
    checks: tuple[GateCheckResult, ...]
    obstacles: tuple[str, ...]  # `GateInput.blockers`
    missing: tuple[str, ...]  # every unmet requirement except approvals
    waivable: bool  # every unmet check is `unproven`, and an approver may accept that
    regressions: tuple[str, ...] = ()  # an approver may accept these
    approvals: tuple[Approval, ...]  # the valid approvals of the current digest
    approvals_needed: int  # the number still required
    stale_approval: str | None = None  # why an earlier approval no longer applies

    @property
    def can_activate(self) -> bool:
        return not self.missing and not self.approvals_needed

    @property
    def blockers(self) -> list[str]:
        """The unmet requirements that no approver can waive."""
        unmet_checks = [] if self.waivable else [str(check) for check in self.checks if check.state != "passed"]
        return [*self.obstacles, *unmet_checks]

    @property
    def needs_evaluation(self) -> bool:
        return any(check.state in ("stale", "missing") for check in self.checks)


def evaluate_gate(gate_input: GateInput) -> GateDecision:
    checks = []
    evaluation_hashes = {}
    for check_name in gate_input.required_checks:
        state, detail = _assess_check(gate_input, check_name)
        checks.append(GateCheckResult(test=check_name, state=state, detail=detail))
        if evaluation := gate_input.evaluations.get(check_name):
            evaluation_hashes[check_name] = evaluation.content_hash
    payload = gate_input.base_payload.replace(evaluations=evaluation_hashes)
    unmet_checks = [check for check in checks if check.state != "passed"]
    is_waivable = (
        {check.state for check in unmet_checks} == {"unproven"}
        and gate_input.rules.allow_unproven
        and not (gate_input.by_machine or gate_input.blockers)
    )
    approvals = select_valid_approvals(
        [approval for approval, _ in gate_input.approvals], payload, excludes_author=gate_input.excludes_author
    )
    if is_waivable:
        approvals = [approval for approval in approvals if approval.accept_unproven]
    current_evaluations = [
        gate_input.evaluations[check.test] for check in checks if check.state in ("passed", "unproven")
    ]
    regressions = [regression for evaluation in current_evaluations for regression in evaluation.regressions or ()]
    if regressions:
        approvals = [approval for approval in approvals if approval.accept_regression]
    unaccepted_regressions = [] if approvals else [format_regression(regression) for regression in regressions]
    unmet_checks = [] if is_waivable and approvals else unmet_checks
    return GateDecision(
        binding=payload,
        checks=tuple(checks),
        obstacles=tuple(gate_input.blockers),
        missing=(*gate_input.blockers, *map(str, unmet_checks), *unaccepted_regressions),
        waivable=is_waivable,
        regressions=tuple(regressions),
        approvals=tuple(approvals),
        approvals_needed=max(0, gate_input.rules.approvers - len(approvals)),
        stale_approval=None if approvals else _explain_stale_approval(gate_input, payload),
    )


def format_regression(regression: str) -> str:
    return f"regression: {regression}"


def select_valid_approvals(
    approvals: Sequence[Approval], payload: ApprovalPayload, *, excludes_author: bool
) -> list[Approval]:
    """Return each person's latest approval of `payload`, unless it is for shadow runs only."""
    latest_approvals: list[Approval] = []
    for approval in reversed(approvals):
        is_author = excludes_author and payload.author is not None and is_same_person(approval.approver, payload.author)
        is_superseded = any(is_same_person(approval.approver, other.approver) for other in latest_approvals)
        if approval.digest == payload.content_hash and not is_author and not is_superseded:
            latest_approvals.insert(0, approval)
    return [approval for approval in latest_approvals if approval.status == "approved"]


def _assess_check(gate_input: GateInput, check_name: CheckName) -> tuple[CheckState, str]:
    """Return the check's state, and the reason for it."""
    evaluation = gate_input.evaluations.get(check_name)
    rules = gate_input.rules
    if evaluation is None:
        return "missing", "not run yet"
    condition_names = {*_COMMON_CONDITIONS, *CHECK_DEFINITIONS[check_name].conditions}
    if changes := _describe_changes(gate_input, evaluation.conditions, condition_names):
        return "stale", f"stale, because {changes}"
    if evaluation.verdict == "candidate_worse":
        return "failed", "the candidate is worse"
    if errors := select_lint_errors(evaluation.findings):
        return "failed", "; ".join(error.message for error in errors)
    if evaluation.shadow and evaluation.shadow.calls < rules.min_shadow_calls:
        return "failed", f"it covered {evaluation.shadow.calls} calls, and min_shadow_calls is {rules.min_shadow_calls}"
    if check_name not in (HOLDOUT_CHECK, LOOP_CHECK):
        return "passed", "recorded; advisory only" if check_name == ADVICE_CHECK else "passed"
    if evaluation.verdict == "candidate_better":
        return "passed", "the candidate is better"
    if gate_input.must_win_check(check_name):
        return "failed", "a machine's candidate must be proved better, and this one is not"
    if evaluation.verdict == "insufficient_data" and gate_input.was_found_worse:
        return "failed", "the candidate was found worse before, and this result is inconclusive"
    margin_text = f"within {100 * rules.margin:g} points"
    if evaluation.verdict == "no_material_difference":
        return "passed", f"the candidate is {margin_text}, or better"
    return "unproven", f"there is too little evidence that the candidate is {margin_text}"


def _describe_changes(gate_input: GateInput, old_conditions: Conditions, names: Collection[str]) -> str:
    """Describe how the conditions in `names` differ from `old_conditions`. Return "" if none differs."""
    versions = gate_input.versions
    changes = []
    for name in sorted(names, key=list(_CONDITION_DESCRIPTIONS).index):
        old_value = getattr(old_conditions, name)
        new_value = getattr(gate_input.base_payload.conditions, name)
        if old_value == new_value:
            continue
        if name == "baseline" and new_value in versions:
            old_version = versions.get(old_value, "an earlier release") if old_value else "no release"
            changes.append(f"it was against {old_version}, and {versions[new_value]} is now active")
        elif name == "endpoint":
            changes.append(f"{_CONDITION_DESCRIPTIONS[name]} changed from {old_value} to {new_value}")
        else:
            changes.append(f"{_CONDITION_DESCRIPTIONS[name]} changed")
    return " and ".join(changes)


def describe_changed_conditions(gate_input: GateInput, old_conditions: Conditions) -> str:
    """Describe what has changed since a review that had `old_conditions`."""
    return _describe_changes(gate_input, old_conditions, _CONDITION_DESCRIPTIONS) or "it was evaluated again"


def _explain_stale_approval(gate_input: GateInput, payload: ApprovalPayload) -> str | None:
    """Explain why the latest approval of another payload does not apply to `payload`, if there is such an approval."""
    outdated_payloads = [approved for _, approved in gate_input.approvals if approved != payload]
    if not outdated_payloads:
        return None
    approved = outdated_payloads[-1]
    if changes := _describe_changes(gate_input, approved.conditions, _CONDITION_DESCRIPTIONS):
        return changes
    if approved.step == payload.step:
        return "it was evaluated again since"
    return "another release was activated and replaced since"
