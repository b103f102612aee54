"""A change to a program's prompts, definition or model."""

from collections.abc import Iterator
from functools import cached_property

from promptward.datasets.examples.dataset import Dataset
from promptward.governance.checks.judges import find_calibration_problems, get_release_pins
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.gate import CHECK_DEFINITIONS
from promptward.governance.history.journal_view import JournalView, PromptHistory
from promptward.governance.policy import (
    ADVICE_CHECK,
    GOLDEN_CHECK,
    LOOP_CHECK,
    REPOSITORY_CHECK,
    SHADOW_CHECK,
    CheckName,
    EvaluationConfig,
    Policy,
    PolicyRules,
)
from promptward.governance.proposals.change import ChangeFacts
from promptward.governance.proposals.version_files import find_version_file_problems
from promptward.governance.records import (
    ADVISOR_PROMPT_ID,
    MACHINE_SOURCES,
    Conditions,
    Event,
    OptimizationRecord,
    PromptChangeProposal,
    ProposalSource,
)
from promptward.governance.releases.publisher import queue_alias_update
from promptward.programs.metrics.base import SCORING_VERSION
from promptward.programs.metrics.registry import has_python_metric, list_judges
from promptward.programs.models.identity import identify_model
from promptward.programs.release import ModelPin, Release
from promptward.prompts.artifact import Mutability, compute_text_fingerprint
from promptward.prompts.authorship import EditSketch, build_edit_sketch, contains_edit
from promptward.protocol.digests import compute_digest
from promptward.store import JournalEntry, Reader, Writer
from promptward.workspace import Settings, Workspace, is_same_person

_UNFROZEN = "not frozen yet"
_MAX_NAMED_BASELINES = 100


class PromptChange:
    def __init__(
        self, reader: Reader, workspace: Workspace, settings: Settings, opening_entry: JournalEntry, environment: str
    ) -> None:
        self.proposal = reader.get_record(PromptChangeProposal, opening_entry.record)
        self.history: PromptHistory = JournalView(reader, environment).load_prompt_history(opening_entry.subject)
        self.candidate = self.history.load_release(self.proposal.candidate)
        self.baseline: Release | None = None
        deployment = self.history.baseline
        # In an environment with no release, a candidate that equals the inherited baseline counts as a first version.
        if deployment and (self.history.live or deployment.content_hash != self.proposal.candidate):
            self.baseline = self.history.load_release(deployment.content_hash)
        self._reader = reader
        self._workspace = workspace
        self._settings = settings

    @property
    def version(self) -> str:
        return self.proposal.prompt_version

    def load_content(self, content_hash: str) -> Release:
        return self.history.load_release(content_hash)

    def collect_facts(self, policy: Policy) -> ChangeFacts:
        rules = policy.get_rules(self.history.subject, self.history.environment)
        evaluation_config = self.history.load_evaluation_config(policy, self.proposal)
        return ChangeFacts(
            conditions=self._build_conditions(policy, evaluation_config),
            required_checks=list_required_checks(rules, evaluation_config, is_first_version=self.baseline is None),
            by_machine=self._is_machine_authored,
            is_model_migration=self._is_model_migration,
            was_found_worse=bool(self._worse_evaluations),
            blockers=list(self._find_blockers(rules, evaluation_config)),
            versions={
                deployment.content_hash: deployment.version
                for deployment in (*self.history.deployments[-_MAX_NAMED_BASELINES:], self.history.baseline)
                if deployment
            },
        )

    def apply(self, writer: Writer) -> None:
        queue_alias_update(writer, self.candidate, self.version, self.history.environment)

    def _build_conditions(self, policy: Policy, evaluation_config: EvaluationConfig) -> Conditions:
        rules = policy.get_rules(self.history.subject, self.history.environment)
        holdout = self.history.holdout
        dataset = Dataset(self._reader, self.history.subject)
        has_unfrozen_holdout = not holdout and dataset.count_unfrozen_holdout()
        marks = dataset.holdout_duplicates.get_marks(holdout.version) if holdout else {}
        journal = JournalView(self._reader)
        releases = filter(None, (self.candidate, self.baseline))
        endpoints = {journal.identify_model(self._settings, release.model.name) for release in releases}
        uses_judge_model = has_python_metric(evaluation_config.metric) and "judge" in self._settings.models
        judge = self._settings.models["judge"] if uses_judge_model else None
        judge_pin = judge and [
            ModelPin.from_settings(judge).to_json_dict(),
            identify_model(judge.endpoint, judge.name, journal.model_replacements),
        ]
        loop = evaluation_config.loop if LOOP_CHECK in rules.required_tests else None
        loop_pins = loop and self._get_pins({loop.evaluator, loop.revisor, loop.judge})
        price = self._settings.get_model(self.candidate.model.name).price if rules.max_cost_usd else None
        reviewers = [reviewer.to_json_dict() for reviewer in policy.reviewers]
        judge_prompt_pins = self._get_pins(list_judges(evaluation_config.metric))
        requires_advice = ADVICE_CHECK in rules.required_tests
        return Conditions(
            candidate=self.candidate.content_hash,
            baseline=self.baseline.content_hash if self.baseline else None,
            environment=self.history.environment,
            policy=compute_digest([rules.to_json_dict(), reviewers, evaluation_config.mutable_by]),
            metric=compute_digest(
                [evaluation_config.metric.to_json_dict(), judge_pin, judge_prompt_pins, SCORING_VERSION]
            ),
            golden=compute_digest([example.content_hash for example in evaluation_config.golden]),
            holdout=holdout.version if holdout else _UNFROZEN if has_unfrozen_holdout else None,
            holdout_duplicates=compute_digest(marks) if marks else None,
            endpoint=", ".join(sorted(endpoints)),
            price=price.content_hash if price else None,
            loop=compute_digest([loop.to_json_dict(), loop_pins, SCORING_VERSION]) if loop else None,
            shadow_judge=compute_digest(self._get_pins({rules.shadow_judge})) if rules.shadow_criterion else None,
            adviser=compute_digest(self._get_pins({ADVISOR_PROMPT_ID})) if requires_advice else None,
        )

    def _get_pins(self, prompt_ids: set[str]) -> dict[str, tuple[str, str]]:
        return get_release_pins(JournalView(self._reader), self._settings, prompt_ids - {self.history.subject})

    @cached_property
    def _is_machine_authored(self) -> bool:
        """Whether the optimizer or improver wrote a text that the baseline lacks, regardless of who proposed it."""
        if self.proposal.source in MACHINE_SOURCES:
            return True
        runs = self.history.load_records(OptimizationRecord, Event.OPTIMIZED)
        machine_fingerprints = {text_fingerprint for run in runs for text_fingerprint in run.fingerprints}
        recommended = [proposal for proposal in self.history.proposals if proposal.source == "tie_recommendation"]
        machine_fingerprints |= {
            compute_text_fingerprint(text) for proposal in recommended for text in self._find_new_texts(proposal)
        }
        live_fingerprints = set(map(compute_text_fingerprint, self.baseline.texts.values())) if self.baseline else set()
        candidate_fingerprints = set(map(compute_text_fingerprint, self.candidate.texts.values()))
        return (
            any(proposal.candidate == self.proposal.candidate for proposal in recommended)
            or bool((candidate_fingerprints - live_fingerprints) & machine_fingerprints)
            or self._contains_machine_edit([sketch for run in runs for sketch in run.edits or ()])
        )

    @property
    def _is_model_migration(self) -> bool:
        """Whether `optimize --model` wrote it, to replace the model of the release that is still the baseline."""
        return (
            self.proposal.source == "dspy_gepa_candidate"
            and self.baseline is not None
            and self.baseline.content_hash == self.proposal.base
            and self.baseline.model.name != self.candidate.model.name
        )

    def _contains_machine_edit(self, sketches: list[EditSketch]) -> bool:
        if not self.baseline:
            return False
        for proposal in self.history.proposals:
            if proposal.source in MACHINE_SOURCES and proposal.base:
                before, after = map(self.history.load_release, (proposal.base, proposal.candidate))
                sketches.append(build_edit_sketch(before.text, after.text))
        return any(contains_edit(self.baseline.text, self.candidate.text, sketch) for sketch in sketches)

    def _find_new_texts(self, proposal: PromptChangeProposal) -> set[str]:
        before, after = (
            set(self.history.load_release(content_hash or "").texts.values())
            for content_hash in (proposal.base, proposal.candidate)
        )
        return after - before

    @cached_property
    def _worse_evaluations(self) -> list[PromptEvaluationRecord]:
        """The `candidate_worse` evaluations of this candidate and baseline, from any proposal and environment."""
        compared_hashes = (self.candidate.content_hash, self.baseline.content_hash if self.baseline else None)
        return [
            evaluation
            for proposal in self.history.proposals
            if proposal.candidate == self.candidate.content_hash
            for evaluation in self.history.load_records(
                PromptEvaluationRecord, Event.EVALUATED, proposal.proposal_id, all_environments=True
            )
            if evaluation.verdict == "candidate_worse"
            and (evaluation.conditions.candidate, evaluation.conditions.baseline) == compared_hashes
        ]

    def _find_blockers(self, rules: PolicyRules, config: EvaluationConfig) -> Iterator[str]:
        yield from find_version_file_problems(self._workspace, self.history, self.proposal)
        active_lessons = (self.baseline.lessons or ()) if self.baseline else ()
        for lesson in self.history.find_erased_lessons(self.proposal.candidate):
            if lesson not in active_lessons:
                yield f"its lesson {lesson.lesson_id} was a forgotten customer's; propose it again without that lesson"
        if self.history.has_erased_demos(self.proposal.candidate):
            yield "one of its demonstrations was a forgotten customer's input; propose it again"
        if self.baseline == self.candidate:
            yield "it is the same as the active release"
        if self.baseline and self.proposal.base:
            base = self.history.load_release(self.proposal.base)
            known_lessons = [*(base.lessons or ()), *(self.candidate.lessons or ())]
            if removed_ids := ", ".join(lesson.lesson_id for lesson in active_lessons if lesson not in known_lessons):
                yield f"it was written before {removed_ids} was shared, and would remove that lesson; propose it again"
        # This blocks activation even if `required_tests` omits `shadow_run`, or a later shadow run passes.
        if any(evaluation.evaluation_kind == SHADOW_CHECK for evaluation in self._worse_evaluations):
            yield "a shadow run proved it worse than the active release"
        if (canary := self.history.canary) and canary.entry.proposal_id != self.proposal.proposal_id:
            yield f"a canary of {canary.version} is running; promote it, or roll it back"
        source = self.proposal.source
        if self._is_machine_authored and source not in MACHINE_SOURCES:
            source = "dspy_gepa_candidate"
        if self.baseline and (violation := find_mutability_violation(config, rules, source, self.proposal.author)):
            yield violation
        if rules.min_judge_kappa:
            judges = set(list_judges(config.metric))
            if rules.shadow_criterion:
                judges.add(rules.shadow_judge)
            if config.loop and LOOP_CHECK in rules.required_tests:
                judges.add(config.loop.judge)
            journal = JournalView(self._reader)
            yield from find_calibration_problems(journal, self._settings, judges, rules.min_judge_kappa)


def list_required_checks(
    rules: PolicyRules, evaluation_config: EvaluationConfig, *, is_first_version: bool
) -> list[CheckName]:
    """Return the checks in `rules.required_tests` that apply to this prompt version, in the order that they run."""
    skipped_checks = {REPOSITORY_CHECK} if evaluation_config.golden else {REPOSITORY_CHECK, GOLDEN_CHECK}
    return [
        name
        for name, definition in CHECK_DEFINITIONS.items()
        if name in rules.required_tests
        and name not in skipped_checks
        and not (is_first_version and definition.needs_baseline)
    ]


def find_mutability_violation(
    evaluation_config: EvaluationConfig, rules: PolicyRules, source: ProposalSource, author: str
) -> str | None:
    """Return why `mutable_by` forbids a change by `author` from `source`, or None if it allows it."""
    is_architect = any(is_same_person(author, architect) for architect in rules.architects)
    person_roles: set[Mutability] = {"user_editable", "architect_only"} if is_architect else {"user_editable"}
    roles = {source} if source in MACHINE_SOURCES else person_roles
    if "system_locked" in evaluation_config.mutable_by or not roles & set(evaluation_config.mutable_by):
        subject = "a machine's candidate" if source in MACHINE_SOURCES else f"an edit by {author}"
        return f"its mutable_by is {', '.join(evaluation_config.mutable_by)}, which does not allow {subject}"
    return None
