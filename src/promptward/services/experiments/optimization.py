"""Runs a prompt search, records it, and proposes the winning candidate."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptward.common.files import read_toml
from promptward.common.records import Record
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.errors import BudgetExceededError, ImmutablePromptError, InvalidArgumentError, Outage
from promptward.experiments.outbox_messages import OptimizationFinished
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.runs.recording import RunRecorder, describe_stop
from promptward.experiments.runs.rows import ExampleResult
from promptward.experiments.search.plan import SearchConfig, SearchPlan
from promptward.experiments.search.result import SearchDiagnosis, SearchResult
from promptward.governance.checks.lint import create_linter, lint_content
from promptward.governance.checks.quotations import Quotations, find_quotations, join_release_text
from promptward.governance.history.journal_view import JournalView
from promptward.governance.proposals.drafts import PromptDraft, propose_prompt
from promptward.governance.proposals.prompt_change import find_mutability_violation
from promptward.governance.records import Event, OptimizationRecord, PromptChangeProposal
from promptward.programs.models.budget import Budget
from promptward.programs.models.usage import UsageResult
from promptward.programs.release import ModelPin, Release
from promptward.prompts.artifact import compute_text_fingerprint
from promptward.prompts.authorship import build_edit_sketch
from promptward.prompts.lint import LintFinding, select_lint_errors
from promptward.protocol.digests import compute_digest
from promptward.services.context import WorkspaceContext
from promptward.services.experiments.options import SearchOptions
from promptward.services.experiments.search_data import load_search_data
from promptward.services.prompts.unapplied_edits import find_unapplied_edits
from promptward.store import Writer, retry_on_preemption
from promptward.workspace import Workspace

if TYPE_CHECKING:
    from promptward.experiments.runner import Runner
    from promptward.experiments.search.optimizer import SearchOutput


class OptimizationResult(UsageResult):
    """The result of `experiments.optimize`.

    Attributes:
        prompt_id: The prompt that was optimized.
        run_id: The stored run, for `runs.show`.
        proposal_id: The proposal for the winning candidate, or `None` if no candidate was confirmed to be better.
        prompt_version: That proposal's version.
        calls: The number of model calls, excluding cached replies.
        calls_counted: The number of calls counted against the budget, which includes cached replies.
        tokens: The tokens that `calls` used, or `None` if unknown.
        cost_usd: Their cost in US dollars, or `None` if unknown.
        stop_reason: Why the search stopped.
        explanation: The outcome, as text for a person.
        search: The candidates and their scores.
        diagnosis: What limited the search, or `None` if there is a proposal.
    """

    prompt_id: str
    run_id: str
    proposal_id: str | None
    prompt_version: str | None
    calls_counted: int
    stop_reason: str
    explanation: str
    search: SearchResult
    diagnosis: SearchDiagnosis | None


class OptimizationForecast(Record):
    """The result of `experiments.forecast`.

    Attributes:
        plan: How the search would divide its budget.
        train: The number of training examples.
        validation: The number of validation examples.
    """

    plan: SearchPlan
    train: int
    validation: int


class Optimizer:
    """One optimization of one prompt. The constructor loads and validates its inputs, and calls no model."""

    def __init__(self, context: WorkspaceContext, experiment: SearchConfig, partners: Sequence[Release] = ()) -> None:
        """`partners` replace the live releases of a loop's other prompts."""
        self._context = context
        self._experiment = experiment
        self._partners = partners
        settings = context.settings
        with context.read_journal() as journal:
            history = journal.load_prompt_history(experiment.prompt)
            policy = journal.load_policy()
            rules = policy.get_rules(experiment.prompt, context.environment)
            self._baseline = history.require_baseline_release()
            self._evaluation_config = history.load_evaluation_config(policy)
            if reason := find_mutability_violation(
                self._evaluation_config, rules, "dspy_gepa_candidate", context.person
            ):
                raise ImmutablePromptError(f"Cannot optimize {experiment.prompt}: {reason}.")
            experiment.require_any_limit("An optimization")
            self._data = load_search_data(
                journal, context.workspace, self._baseline, self._evaluation_config, rules, experiment.loop
            )
            context.add_warning(*find_unapplied_edits(context.workspace, settings, history, policy))
        self._linter = create_linter(self._baseline, rules)
        self._seed = self._baseline
        self._margin = 0.0
        if experiment.model:
            self._seed = self._baseline.replace(
                model=ModelPin.from_settings(settings.get_pinnable_model(experiment.model))
            )
            if self._seed.model.name == self._baseline.model.name:
                raise InvalidArgumentError(
                    f"{experiment.prompt} already runs on {self._seed.model.name}. Omit --model."
                )
            self._margin = rules.margin
        self._reflection_model = settings.get_model("reflection")
        self._plan = SearchPlan.from_limits(
            experiment,
            experiment.proposer or ("rules" if self._reflection_model.is_local else "rewrite"),
            calls_per_run=self._data.calls_per_run,
            validation_count=len(self._data.validation),
        )

    def build_forecast(self) -> OptimizationForecast:
        with self._context.create_runner(
            self._evaluation_config.metric, self._data.judges, Budget(self._experiment)
        ) as runner:
            self._check_limits(runner)
        return OptimizationForecast(plan=self._plan, train=len(self._data.train), validation=len(self._data.validation))

    def run(self, budget: Budget | None = None) -> OptimizationResult:
        """`budget` must have the experiment's limits."""
        context = self._context
        budget = budget or Budget(self._experiment)
        with context.write_transaction():
            pass  # if the workspace rejects writes, fail before any model call
        with context.sync_mlflow_on_exit():
            budget.start_segment()
            try:
                result, winner, diagnosis, pairs = context.retry_on_model_replacement(lambda: self._run_search(budget))
            except (Outage, BudgetExceededError, KeyboardInterrupt) as error:
                if budget.segment_paid.calls:
                    self._store_run(budget, [], stop_reason=describe_stop(error))
                raise
            # In its own transaction: the generated texts must be recorded even if lint refuses the proposal.
            with context.write_transaction() as writer:
                self._record_search(writer, result, budget)
            proposal = self._propose_winner(winner, result.format_explanation()) if winner else None
            identifiers = proposal.model_dump(include={"proposal_id", "prompt_version"}) if proposal else {}
            run_id = self._store_run(budget, pairs, search=result, **identifiers)
        if self._experiment.demos and 2 * len(self._unquotable_examples) > len(self._learned_examples):
            context.add_warning(
                f"{len(self._unquotable_examples):,} of {len(self._learned_examples):,} training examples may not be "
                "used as demonstrations, because they are not public or have personal data."
            )
        return OptimizationResult(
            prompt_id=self._seed.prompt_id,
            run_id=run_id,
            proposal_id=proposal.proposal_id if proposal else None,
            prompt_version=proposal.prompt_version if proposal else None,
            calls_counted=int(budget.counted.call_count),
            **budget.get_usage_totals(),
            stop_reason=result.stop_reason,
            explanation=result.format_explanation(),
            search=result,
            diagnosis=diagnosis,
        )

    def _store_run(self, budget: Budget, pairs: Sequence[OutcomePair], **fields: Any) -> str:
        context = self._context
        recorder = RunRecorder(
            "optimization", self._seed, self._evaluation_config.metric, context.environment, context.person
        )
        results = [ExampleResult(pair.example, pair.candidate, pair.baseline) for pair in pairs]
        with context.store.write_transaction() as writer:
            run, _ = recorder.store_run(
                writer, results, budget, source="validation", dataset_version=self._data.version, **fields
            )
        return run.run_id

    def _run_search(self, budget: Budget) -> SearchOutput:
        with self._context.create_runner(self._evaluation_config.metric, self._data.judges, budget) as runner:
            from promptward.experiments.search.optimizer import PromptSearch, SearchTask

            self._check_limits(runner)
            task = SearchTask(
                active=self._baseline,
                seed=self._seed,
                margin=self._margin,
                train=self._data.train,
                validation=self._data.validation,
                labelled=self._data.labelled,
                objective=self._data.create_objective(runner, self._partners),
                linter=self._linter,
                find_lint_errors=self._find_lint_errors,
                quotes_rows=self._quotes_rows,
            )
            return PromptSearch(task, self._experiment, self._plan, runner, self._context.progress).run()

    def _check_limits(self, runner: Runner) -> None:
        """Raise before the first call if a limit cannot be enforced for the task or reflection model."""
        from promptward.programs.models.lm import build_question_request

        for reference, parameters in (
            (self._baseline.model.name, self._baseline.model.parameters),
            (self._seed.model.name, self._seed.model.parameters),
            ("reflection", self._reflection_model.sampling_parameters),
        ):
            model = runner.models[reference]
            model.compute_ceiling(build_question_request(model, "?", parameters))

    def _find_lint_errors(self, texts: dict[str, str]) -> Sequence[LintFinding]:
        candidate = self._baseline.replace(texts=texts).update_adapter()
        findings = lint_content(candidate, self._baseline, self._linter)
        if _list_tags(candidate) != _list_tags(self._baseline):
            findings.append(LintFinding.from_error("invalid_template", "it changes the template's tags"))
        # Even a warning discards the candidate. The findings' own messages could repeat personal data.
        if self._find_quotations(texts, self._unquotable_examples).findings:
            findings.append(
                LintFinding.from_error("copied_private_example", "it quotes an example that may not be quoted")
            )
        return select_lint_errors(findings)

    @cached_property
    def _unquotable_examples(self) -> list[PromptOptimizationExample]:
        return [example for example in self._learned_examples if not (self._experiment.demos and example.is_quotable)]

    @cached_property
    def _learned_examples(self) -> list[PromptOptimizationExample]:
        return [*self._data.train, *(self._data.labelled or ())]

    def _find_quotations(self, texts: dict[str, str], examples: Iterable[PromptOptimizationExample]) -> Quotations:
        text = join_release_text(self._baseline.replace(texts=texts))
        return find_quotations(text, join_release_text(self._baseline), lambda _: (("train", row) for row in examples))

    def _quotes_rows(self, texts: dict[str, str]) -> bool:
        """Return whether `texts` quote a training example. Reflection reads no other split."""
        return bool(self._find_quotations(texts, self._learned_examples).findings)

    def _record_search(self, writer: Writer, result: SearchResult, budget: Budget) -> None:
        experiment = self._experiment
        baseline = self._baseline
        fingerprints = {
            compute_text_fingerprint(text) for candidate in result.candidates for text in candidate.texts.values()
        }
        fingerprints -= set(map(compute_text_fingerprint, baseline.texts.values()))
        edits = tuple(
            build_edit_sketch(baseline.text, baseline.replace(texts=candidate.texts).text)
            for candidate in result.candidates
            if candidate.texts != baseline.texts
        )
        record = OptimizationRecord(
            summary=result.format_explanation(), fingerprints=tuple(sorted(fingerprints)), edits=edits
        )
        writer.append_entry(Event.OPTIMIZED, experiment.prompt, record, actor=self._context.person)
        parameters = experiment.to_json_dict() | {
            "proposer": self._plan.proposer,
            "task_model": self._seed.model.name,
            "reflection_model": self._reflection_model.name,
            "dataset_version": self._data.version,
            "stop_reason": result.stop_reason,
        }
        confirmation = result.confirmation.model_dump(exclude={"verdict", "passed"}) if result.confirmation else {}
        usage = {"calls": budget.counted.call_count, "tokens": budget.paid.tokens, "cost_usd": budget.paid.cost_usd}
        writer.enqueue_message(
            OptimizationFinished(
                prompt_id=experiment.prompt,
                key=compute_digest([parameters, baseline.content_hash, result.to_json_dict()]),
                name=f"optimize, seed {experiment.seed}",
                parameters={name: str(value) for name, value in parameters.items()},
                metrics=usage | {f"validation_{name}": value for name, value in confirmation.items()},
                result=result,
                publishable_indexes=tuple(
                    index for index, candidate in enumerate(result.candidates) if not candidate.quotes_rows
                ),
            )
        )

    @retry_on_preemption
    def _propose_winner(self, release: Release, reason: str) -> PromptChangeProposal:
        """Open a proposal for `release`, unless an open one already has it."""
        context = self._context
        with context.write_transaction() as writer:
            history = JournalView(writer, context.environment).load_prompt_history(release.prompt_id)
            for proposal in history.proposals:
                if proposal.candidate == release.content_hash and not history.find_closing_entry(proposal.proposal_id):
                    return proposal
            draft = PromptDraft(
                release,
                context.person,
                reason,
                source="dspy_gepa_candidate",
                environment=context.environment,
            )
            return propose_prompt(writer, context.workspace, context.settings, draft)[0]


def load_search_config(workspace: Workspace, prompt_id: str | None, options: SearchOptions) -> SearchConfig:
    overrides = {name: value for name, value in {**options, "prompt": prompt_id}.items() if value is not None}
    if name := overrides.pop("experiment", None):
        path = workspace.get_experiment_file(str(name))
        return SearchConfig.parse(read_toml(path) | overrides, path)
    if not prompt_id and options.get("loop"):
        raise InvalidArgumentError("Pass the id of the loop test's evaluator or revisor.")
    if not prompt_id:
        raise InvalidArgumentError(
            "Pass a prompt id, a loop test with --loop NAME, or a saved optimization with --experiment NAME."
        )
    return SearchConfig.parse(overrides, "The optimization")


def _list_tags(release: Release) -> list[str]:
    """Return the tags that the optimizer must keep. It may add a system message to a template that has none."""
    tags = re.findall(r"\{%[^\n%]*%\}", release.text) if release.is_chat_template else []
    return [tag for tag in tags if tag != "{% system %}"]
