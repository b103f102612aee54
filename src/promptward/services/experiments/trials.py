"""Builds a release for an experiment: a version with another text or model, which is not proposed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from promptward.errors import InvalidArgumentError, LintError
from promptward.governance.checks.judges import load_live_releases
from promptward.governance.checks.lint import lint_content
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.snippets import pin_snippets
from promptward.programs.metrics.registry import Metric, list_judges
from promptward.programs.release import ModelPin, Release
from promptward.prompts.lint import PromptLinter, select_lint_errors
from promptward.services.prompts.drafts import replace_predictor_text
from promptward.workspace import Settings

_MAX_MODELS = 10


class TrialSetup(NamedTuple):
    version: str
    base: Release  # that version
    releases: list[Release]  # one for each model
    metric: Metric
    judges: Mapping[str, Release]


def load_trial_setup(
    journal: JournalView,
    settings: Settings,
    prompt_id: str,
    version: str | None,
    texts: Mapping[str | None, str],
    models: Sequence[str],
) -> TrialSetup:
    """`texts` has the replaced texts by predictor, or under None if there is only one."""
    if len(models) > _MAX_MODELS:
        raise InvalidArgumentError(f"At most {_MAX_MODELS} models can be compared at once, got {len(models)}.")
    history = journal.load_prompt_history(prompt_id)
    policy = journal.load_policy()
    proposal = history.resolve_version(version)
    base = history.load_release(proposal.candidate)
    release = base
    for predictor, text in texts.items():
        release = pin_snippets(
            journal.reader, release.replace(texts=replace_predictor_text(release.texts, text, predictor))
        )
    pins = [ModelPin.from_settings(settings.get_pinnable_model(model)) for model in dict.fromkeys(models)]
    releases = [release.replace(model=pin) for pin in pins] or [release]
    # The policy's rules for a release do not apply to an experiment, and the holdout is not consulted.
    linter = PromptLinter(base.program.input_names, allow_variable_changes=True)
    for candidate in releases:
        if errors := select_lint_errors(lint_content(candidate, base, linter) if candidate != base else ()):
            raise LintError(f"This text of {prompt_id} cannot run: {'; '.join(error.message for error in errors)}.")
    metric = history.load_evaluation_config(policy, proposal).metric
    return TrialSetup(proposal.prompt_version, base, releases, metric, load_live_releases(journal, list_judges(metric)))
