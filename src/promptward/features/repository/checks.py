"""Runs a contract's checks on the baseline and the candidate, each in its own worktree, and compares the results."""

import shlex
from collections.abc import Iterator, Mapping
from uuid import uuid4

from promptward.common.progress import ProgressCallback
from promptward.features.repository.git import GitRepository
from promptward.features.repository.observations import build_log_artifact, store_artifacts
from promptward.features.repository.records import (
    CandidateManifest,
    CheckComparison,
    CheckOutcome,
    EvaluationContract,
    LogArtifact,
    RepositoryEvaluationResult,
    ResourceUsage,
)
from promptward.features.repository.sandbox import (
    ISOLATION_NOTICES,
    Sandbox,
    get_environment_fingerprint,
    get_isolation_level,
)
from promptward.features.repository.worktree import temporary_worktree
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.policy import REPOSITORY_CHECK
from promptward.governance.records import Conditions
from promptward.programs.models.budget import Budget
from promptward.prompts.lint import LintFinding
from promptward.store import Writer

CheckOutcomes = Mapping[str, CheckOutcome]
VISIBLE_CHECKS_NOTICE = "A candidate can read the checks, so they are regression tests, not a held-out evaluation."
_LOG_TAIL_LINES = 8


class CheckRunner:
    def __init__(
        self, git: GitRepository, commit: str, contract: EvaluationContract, budget: Budget, progress: ProgressCallback
    ) -> None:
        self._git = git
        self._commit = commit
        self._contract = contract
        self._progress = progress
        self.sandbox = Sandbox(git.root, contract.readable, budget)
        self.artifacts: dict[str, LogArtifact] = {}

    def run_checks(self, patch: str = "") -> CheckOutcomes:
        outcomes = {}
        for index, (name, check) in enumerate(self._contract.checks.items()):
            self._progress(
                "Checking the candidate" if patch else "Checking the baseline", index / len(self._contract.checks), name
            )
            with temporary_worktree(self._git, self._commit) as worktree:
                if patch:
                    worktree.apply_patch(patch.encode())
                result = self.sandbox.run(check.command, worktree)
                log = build_log_artifact(
                    (result.stdout + result.stderr).replace(f"{worktree.directory}/", ""), self._git.root
                )
                self.artifacts[log.content_hash] = log
                outcomes[name] = CheckOutcome(
                    passed=not result.exit_code,
                    exit_status=result.exit_code,
                    duration_ms=result.duration_ms,
                    changed_files=tuple(worktree.list_modified_files()),
                    output=log.content_hash,
                )
        return outcomes

    def build_result(
        self, manifest: CandidateManifest, before: CheckOutcomes, after: CheckOutcomes | None, usage: ResourceUsage
    ) -> RepositoryEvaluationResult:
        cases = {
            name: CheckComparison(baseline=outcome, candidate=after[name] if after else None)
            for name, outcome in before.items()
        }
        failures = tuple(self._find_failures(cases))
        preexisting_failures = [
            name for name, case in cases.items() if after and not (case.baseline.passed or after[name].passed)
        ]
        outcomes = [*before.values(), *(after or {}).values()]
        limitations = [
            VISIBLE_CHECKS_NOTICE,
            "Each check ran once before and after the patch. Read the diff: a patch can pass by weakening a check."
            if after
            else "A passing check supports a lesson, but does not show that the lesson improves an agent's results.",
            *(() if after else manifest.regression_risks),
            ISOLATION_NOTICES[get_isolation_level()],
        ]
        limitations += [
            f"{name} fails before and after the patch, which could hide a new failure." for name in preexisting_failures
        ]
        return RepositoryEvaluationResult(
            id=uuid4(),
            candidate_id=manifest.id,
            evaluator_version=self._contract.evaluator_version,
            evaluation_contract_hash=self._contract.content_hash,
            baseline_commit=self._commit,
            candidate_patch_hash=manifest.patch_hash,
            environment_fingerprint=get_environment_fingerprint(),
            test_suite_revision=self._commit,
            per_case_outcomes=cases,
            critical_failures=failures,
            preexisting_failures=tuple(preexisting_failures),
            resource_usage=usage.replace(duration_ms=sum(outcome.duration_ms for outcome in outcomes)),
            resource_measurement_available={
                "duration": True,
                "tokens": usage.tokens is not None,
                "cost": usage.cost is not None,
            },
            decision_recommendation="ineligible" if failures else "eligible_for_review",
            limitations=tuple(limitations),
            artifact_hashes=tuple(sorted({outcome.output for outcome in outcomes})),
        )

    def store_evaluation(
        self, writer: Writer, result: RepositoryEvaluationResult, conditions: Conditions
    ) -> PromptEvaluationRecord:
        store_artifacts(writer, self.artifacts.values())
        return PromptEvaluationRecord(
            evaluation_kind=REPOSITORY_CHECK,
            conditions=conditions,
            findings=tuple(LintFinding.from_error("check", failure) for failure in result.critical_failures),
            report="\n".join(self._format_report(result)),
            result=writer.put_record(result),
        )

    def _format_log_tail(self, outcome: CheckOutcome) -> list[str]:
        return [
            f"    {line[:200]}" for line in self.artifacts[outcome.output].text.strip().splitlines()[-_LOG_TAIL_LINES:]
        ]

    def _find_failures(self, cases: Mapping[str, CheckComparison]) -> Iterator[str]:
        if not cases:
            yield "it names no check; if it is a person's instruction, propose it with --instruction"
        for name, case in cases.items():
            before = case.baseline
            after = case.candidate
            if not after:
                if not before.passed:
                    yield f"{name} fails"
                continue
            if name == self._contract.target and (before.passed or not after.passed):
                yield f"{name} passes without it" if before.passed else f"{name} still fails"
            elif not after.passed and (before.passed or self._contract.checks[name].critical):
                yield f"it breaks {name}" if before.passed else f"{name} is critical, and fails"
            if modified_files := sorted(set(after.changed_files) - set(before.changed_files)):
                yield f"while {name} ran, it changed {', '.join(modified_files[:5])}"

    def _format_report(self, result: RepositoryEvaluationResult) -> Iterator[str]:
        for name, case in result.per_case_outcomes.items():
            outcomes = [outcome for outcome in (case.baseline, case.candidate) if outcome]
            change = " -> ".join("passes" if outcome.passed else "fails" for outcome in outcomes)
            role = ", the target" if name == self._contract.target else ""
            yield f"{name}{role}: {change}  ({shlex.join(self._contract.checks[name].command)})"
            if not outcomes[-1].passed:
                yield from self._format_log_tail(outcomes[-1])
        yield f"At commit {self._commit[:12]}."
        yield from result.limitations
