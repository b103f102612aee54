"""The lint check: static analysis of a release, compared with its baseline and with the dataset's examples."""

from promptward.datasets.examples.dataset import Dataset
from promptward.governance.checks.context import EvaluationContext
from promptward.governance.checks.demos import lint_demos
from promptward.governance.checks.quotations import find_quotations, join_release_text
from promptward.governance.checks.request_lint import lint_request
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.policy import LINT_CHECK, PolicyRules
from promptward.governance.records import QuotedRow
from promptward.programs.release import Release
from promptward.prompts.lint import LintFinding, PromptLinter
from promptward.protocol.digests import format_canonical_json
from promptward.redaction import find_secrets


def run_lint_check(context: EvaluationContext) -> None:
    with context.write_transaction() as writer:
        check_input = context.load_input(writer)
        linter = create_linter(
            check_input.candidate, check_input.rules, variables_may_change=check_input.proposal.variables_may_change
        )
        dataset = Dataset(writer, check_input.prompt_id)
        findings, _ = lint_release(check_input.candidate, check_input.baseline, linter, dataset)
        evaluation = PromptEvaluationRecord(
            evaluation_kind=LINT_CHECK, conditions=check_input.conditions, findings=tuple(findings)
        )
        context.record_evaluation(writer, check_input.prompt_id, evaluation)


def create_linter(release: Release, rules: PolicyRules, *, variables_may_change: bool = False) -> PromptLinter:
    return PromptLinter(release.program.input_names, rules.keep, rules.max_characters, variables_may_change)


def lint_release(
    candidate: Release, baseline: Release | None, linter: PromptLinter, dataset: Dataset, reason: str = ""
) -> tuple[list[LintFinding], tuple[QuotedRow, ...]]:
    """Return the findings, and the rows that the candidate or `reason` quotes. The reason is published with it."""
    text = f"{join_release_text(candidate)}\n{reason}"
    quotations = find_quotations(text, join_release_text(baseline), dataset.iter_all_examples)
    demo_findings = lint_demos(candidate, baseline, dataset)
    return [*lint_content(candidate, baseline, linter), *quotations.findings, *demo_findings], quotations.rows


def lint_content(candidate: Release, baseline: Release | None, linter: PromptLinter) -> list[LintFinding]:
    """Run the lint rules that do not read the dataset."""
    findings = list(lint_request(candidate))
    if not any(finding.rule == "invalid_template" for finding in findings):
        findings += linter.check_texts(candidate.expanded_texts, baseline.expanded_texts if baseline else None)
    settings = format_canonical_json(
        [candidate.program.replace(module=None).to_json_dict(), candidate.model.to_json_dict()]
    )
    findings += [
        LintFinding.from_error("secret", f"the program contains a secret ({kind})")
        for _, kind in find_secrets(settings)
    ]
    return findings
