"""Static checks of prompt text, which need no model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from promptward.common.records import Record
from promptward.protocol.interface import VARIABLE_PATTERN
from promptward.protocol.template import ChatTemplate
from promptward.protocol.template_syntax import TemplateError, is_chat_template
from promptward.redaction import find_secrets

Severity = Literal["error", "warning"]
MAX_CHARACTERS = 100_000


class LintFinding(Record):
    """One lint error or warning.

    Attributes:
        rule: The rule's id, such as `lost_variable` or `secret`.
        severity: `error`, which blocks the proposal, or `warning`, which is shown in the review.
        message: A description of the problem.
    """

    rule: str
    severity: Severity
    message: str

    @classmethod
    def from_error(cls, rule: str, message: str) -> Self:
        return cls(rule=rule, severity="error", message=message)


@dataclass(frozen=True)
class PromptLinter:
    inputs: Collection[str]
    required_passages: Sequence[str] = ()
    max_characters: int = MAX_CHARACTERS
    allow_variable_changes: bool = False

    def check_texts(self, texts: Mapping[str, str], base: Mapping[str, str] | None) -> list[LintFinding]:
        """Lint `texts`. `base` has the texts that they would replace, if any. Both are keyed by predictor."""
        findings = []
        for predictor, text in texts.items():
            prefix = f"in {predictor}, " if len(texts) > 1 else ""
            text_findings = self._check_text(text, base.get(predictor) if base else None)
            findings += [finding.replace(message=prefix + finding.message) for finding in text_findings]
        for passage in self.required_passages:
            containing_predictors = [name for name, text in (base or {}).items() if passage in text and name in texts]
            is_preserved = all(passage in texts[name] for name in containing_predictors) and any(
                passage in text for text in texts.values()
            )
            if not is_preserved:
                findings.append(
                    LintFinding.from_error("lost_passage", f"the passage {passage!r} must be kept word for word")
                )
        return findings

    def _check_text(self, text: str, base: str | None) -> Iterator[LintFinding]:
        if len(text) > self.max_characters:
            yield LintFinding.from_error(
                "too_long", f"the text is over the limit of {self.max_characters:,} characters"
            )
            return
        if not text.strip():
            yield LintFinding.from_error("empty", "the text is empty")
        yield from self._check_variables(text, base)
        for line, kind in find_secrets(text):
            yield LintFinding.from_error("secret", f"line {line} holds a secret ({kind})")

    def _check_variables(self, text: str, base: str | None) -> Iterator[LintFinding]:
        variables = _list_variables(text)
        base_variables = _list_variables(base or "")
        severity: Severity = "warning" if base is None or self.allow_variable_changes else "error"
        for name in sorted((base_variables - variables) & set(self.inputs)):
            yield LintFinding(rule="lost_variable", severity=severity, message=f"the variable {{{{{name}}}}} was lost")
        for name in sorted(variables - base_variables - set(self.inputs)):
            message = f"{{{{{name}}}}} is not one of the inputs ({', '.join(self.inputs)}), so it would be sent as text"
            yield LintFinding(rule="invented_variable", severity=severity, message=message)


def _list_variables(text: str) -> set[str]:
    with suppress(TemplateError):
        if is_chat_template(text):
            return set(ChatTemplate(text).variables)
    return set(VARIABLE_PATTERN.findall(text))


def select_lint_errors(findings: Sequence[LintFinding]) -> list[LintFinding]:
    return [finding for finding in findings if finding.severity == "error"]
