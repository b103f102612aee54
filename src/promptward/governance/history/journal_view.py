"""Computes current state from the journal: the active policy, deployments, proposals and holdouts."""

from functools import cached_property
from typing import NamedTuple

from promptward.common.records import Record
from promptward.errors import (
    NoActiveReleaseError,
    PromptNotFoundError,
    ProposalNotFoundError,
    StoreCorruptionError,
    VersionNotFoundError,
)
from promptward.governance.environments import format_command, format_environment_suffix
from promptward.governance.policy import EvaluationConfig, Policy
from promptward.governance.records import (
    ERASED_RULE,
    POLICY_SUBJECT,
    RELEASE_EVENTS,
    WORKSPACE_SUBJECT,
    Activation,
    Erasure,
    Event,
    HoldoutRecord,
    HoldoutTrial,
    PromptChangeProposal,
    RedactionEnvelope,
    is_prompt_subject,
)
from promptward.programs.models.identity import ModelReplacement, identify_model
from promptward.programs.release import Release, SharedLesson
from promptward.protocol.releases import PRODUCTION
from promptward.store import JournalEntry, Reader
from promptward.workspace import Settings

_MAX_KNOWN_GOOD = 20


class Deployment(NamedTuple):
    """One activation, canary start, rollback or withdrawal."""

    entry: JournalEntry
    activation: Activation

    @classmethod
    def from_entry(cls, reader: Reader, entry: JournalEntry) -> Deployment:
        return cls(entry, reader.get_record(Activation, entry.record))

    @property
    def environment(self) -> str:
        return self.activation.binding.conditions.environment

    @property
    def withdrawn(self) -> bool:
        return bool(self.activation.binding.withdrawn)

    @property
    def content_hash(self) -> str:
        return self.activation.binding.conditions.candidate

    @property
    def version(self) -> str:
        return self.activation.binding.version or ""


class DeploymentState(NamedTuple):
    """The live deployment and running canary of one subject in one environment."""

    live: Deployment
    canary: Deployment | None


class SubjectHistory:
    """The journal entries of one subject, filtered to one environment by default."""

    def __init__(self, reader: Reader, subject: str, environment: str = PRODUCTION) -> None:
        self.subject = subject
        self.environment = environment
        self._reader = reader
        self._entries = reader.load_subject_entries(subject)

    def list_entries(
        self, *events: Event, proposal_id: str | None = None, all_environments: bool = False
    ) -> list[JournalEntry]:
        entries = self._entries.select(events, proposal_id)
        return [entry for entry in entries if all_environments or entry.environment in (None, self.environment)]

    def load_records[R: Record](
        self, record_type: type[R], event: Event, proposal_id: str | None = None, *, all_environments: bool = False
    ) -> list[R]:
        entries = self.list_entries(event, proposal_id=proposal_id, all_environments=all_environments)
        return [self._reader.get_record(record_type, entry.record) for entry in entries]

    @cached_property
    def deployments(self) -> list[Deployment]:
        entries = self.list_entries(*RELEASE_EVENTS)
        return list(map(Deployment, entries, self._reader.load_entry_records(Activation, entries), strict=True))

    @cached_property
    def deployment_times(self) -> dict[str, str]:
        """The time of each version's latest deployment."""
        return {deployment.version: deployment.entry.at for deployment in self.deployments}

    @cached_property
    def live(self) -> Deployment | None:
        """The latest deployment. It can be a withdrawal: a withdrawn release is still the baseline."""
        entries = self.list_entries(*RELEASE_EVENTS)
        return Deployment.from_entry(self._reader, entries[-1]) if entries else None

    @cached_property
    def canary(self) -> Deployment | None:
        entries = self.list_entries(*RELEASE_EVENTS, Event.CANARY_STARTED)
        is_running = entries and entries[-1].event == Event.CANARY_STARTED
        return Deployment.from_entry(self._reader, entries[-1]) if is_running else None

    @cached_property
    def baseline(self) -> Deployment | None:
        """The deployment that candidates are compared with.

        An environment with no release uses production's, or else the first release in any environment, so that a new
        environment cannot skip the comparison.
        """
        if self.live or not (entries := self.list_entries(*RELEASE_EVENTS, all_environments=True)):
            return self.live
        entry = next((entry for entry in reversed(entries) if entry.environment == PRODUCTION), entries[0])
        return Deployment.from_entry(self._reader, entry)

    def list_known_good_after_activation(self) -> tuple[str, ...]:
        """Return the release hashes that would be valid rollback targets after the next activation."""
        if not self.live:
            return ()
        return (*self.live.activation.binding.known_good, self.live.content_hash)[-_MAX_KNOWN_GOOD:]

    def find_closing_entry(self, proposal_id: str) -> JournalEntry | None:
        return next(iter(self.list_entries(*RELEASE_EVENTS, Event.REJECTED, proposal_id=proposal_id)), None)


class PromptHistory(SubjectHistory):
    @cached_property
    def proposals(self) -> list[PromptChangeProposal]:
        return self._reader.load_entry_records(PromptChangeProposal, self.list_entries(Event.PROPOSED))

    def load_release(self, content_hash: str) -> Release:
        """Load the release with `content_hash`, or its redacted copy if an erasure deleted it."""
        try:
            return self._reader.get_record(Release, content_hash)
        except StoreCorruptionError:
            if replacement_hash := JournalView(self._reader).find_replacement_hash(content_hash):
                return self._reader.get_record(Release, replacement_hash)
            raise

    def load_baseline_release(self) -> Release | None:
        return self.load_release(self.baseline.content_hash) if self.baseline else None

    def require_baseline_release(self) -> Release:
        return self.load_release(self.require_baseline().content_hash)

    def load_current_release(self) -> Release:
        """Load the baseline release, or the latest proposal's candidate if nothing was released."""
        return self.load_baseline_release() or self.load_release(self.current_proposal.candidate)

    def find_erased_lessons(self, content_hash: str) -> list[SharedLesson]:
        """Return the release's shared lessons that came from an erased customer."""
        lessons = self.load_release(content_hash).lessons if self._erased_lesson_hashes else None
        return [
            lesson
            for lesson in lessons or ()
            if lesson.rule == ERASED_RULE or lesson.content_hash in self._erased_lesson_hashes
        ]

    def has_erased_demos(self, content_hash: str) -> bool:
        """Return whether an erased customer's input is, or was, one of the release's demonstrations."""
        if not self._erased_demo_ids:
            return False
        release = self.load_release(content_hash)
        return release.content_hash != content_hash or not self._erased_demo_ids.isdisjoint(release.demo_example_ids)

    @cached_property
    def _erased_demo_ids(self) -> set[str]:
        return JournalView(self._reader).load_erased_demo_ids(self.subject)

    @cached_property
    def _erased_lesson_hashes(self) -> set[str]:
        return JournalView(self._reader).load_erased_lesson_hashes()

    @cached_property
    def current_proposal(self) -> PromptChangeProposal:
        """The proposal of the baseline version, or the latest proposal if nothing was released."""
        return self.get_proposal_by_version(self.baseline.version) if self.baseline else self.proposals[-1]

    def get_proposal_by_version(self, version: str) -> PromptChangeProposal:
        for entry in reversed(self.list_entries(Event.PROPOSED)):
            if (proposal := self._reader.get_record(PromptChangeProposal, entry.record)).prompt_version == version:
                return proposal
        versions = ", ".join(proposal.prompt_version for proposal in self.proposals[-10:])
        raise VersionNotFoundError(f"{self.subject} has no version {version}. Its latest versions are {versions}.")

    def get_proposal(self, proposal_id: str) -> PromptChangeProposal:
        return self.load_records(PromptChangeProposal, Event.PROPOSED, proposal_id)[0]

    def resolve_version(self, version: str | None) -> PromptChangeProposal:
        return self.get_proposal_by_version(version) if version else self.current_proposal

    def require_live(self) -> Deployment:
        if not self.live:
            next_step = format_command(f"review {self.current_proposal.proposal_id}", self.environment)
            raise NoActiveReleaseError(
                f"{self.subject} has no active release{format_environment_suffix(self.environment)} yet.",
                next_step=next_step,
            )
        return self.live

    def require_baseline(self) -> Deployment:
        return self.baseline or self.require_live()

    def load_evaluation_config(self, policy: Policy, proposal: PromptChangeProposal | None = None) -> EvaluationConfig:
        """Load the policy's config, or else the first activated version's. Before any activation, use `proposal`'s."""
        activations = self.list_entries(Event.ACTIVATED, all_environments=True)
        first_proposal = (
            self.get_proposal(activations[0].proposal_id or "") if activations else proposal or self.current_proposal
        )
        return self._reader.get_record(
            EvaluationConfig, policy.standards.get(self.subject) or first_proposal.standard or ""
        )

    @property
    def holdout(self) -> HoldoutRecord | None:
        """The frozen holdout, if there is one."""
        entries = self.list_entries(Event.HOLDOUT_FROZEN, Event.HOLDOUT_RETIRED)
        is_frozen = entries and entries[-1].event == Event.HOLDOUT_FROZEN
        return self._reader.get_record(HoldoutRecord, entries[-1].record) if is_frozen else None

    @property
    def trials(self) -> list[HoldoutTrial]:
        """The attempts on the frozen holdout."""
        version = holdout.version if (holdout := self.holdout) else None
        return [trial for trial in self.load_records(HoldoutTrial, Event.HOLDOUT_USED) if trial.holdout == version]

    def list_fallbacks(self) -> tuple[list[Deployment], list[Deployment]]:
        """Return the releases that were active and not rolled back since, as (before, after) the live one.

        The second list is non-empty only after a rollback that skipped versions.
        """
        live = self.require_live()
        good_deployments: list[Deployment] = []
        for deployment in self.deployments:
            if deployment.entry.event == Event.ACTIVATED:
                good_deployments.append(deployment)
            else:
                good_deployments = [
                    earlier
                    for earlier in good_deployments
                    if earlier.content_hash != deployment.activation.binding.conditions.baseline
                ]
        live_index = [deployment.version for deployment in good_deployments].index(live.version)
        # A rollback must not restore an erased customer's content.
        excluded_hashes = {live.content_hash} | {
            deployment.content_hash
            for deployment in good_deployments
            if self.find_erased_lessons(deployment.content_hash) or self.has_erased_demos(deployment.content_hash)
        }
        before, after = (
            [fallback for fallback in side if fallback.content_hash not in excluded_hashes]
            for side in (good_deployments[:live_index], good_deployments[live_index:])
        )
        return before, after


class JournalView:
    """Queries on the whole journal, within one transaction."""

    def __init__(self, reader: Reader, environment: str = PRODUCTION) -> None:
        self.reader = reader
        self.environment = environment

    @property
    def journal_id(self) -> str:
        return self.reader.get_entry_hash(1) or ""

    def load_policy(self) -> Policy:
        for entry in self.reader.load_subject_entries(POLICY_SUBJECT).select([Event.ACTIVATED], None)[-1:]:
            return self.reader.get_record(Policy, Deployment.from_entry(self.reader, entry).content_hash)
        return Policy()

    def list_environments(self) -> list[str]:
        """Return production, and the environments that the policy or a journal entry names."""
        return sorted({PRODUCTION, *self.load_policy().environments, *self.reader.list_environments()})

    def list_prompt_ids(self) -> list[str]:
        return [subject for subject in self.reader.list_subjects(Event.PROPOSED) if is_prompt_subject(subject)]

    def load_prompt_history(self, prompt_id: str) -> PromptHistory:
        history = PromptHistory(self.reader, prompt_id, self.environment)
        if not (prompt_id and is_prompt_subject(prompt_id)) or not history.list_entries(Event.PROPOSED):
            raise PromptNotFoundError(f"There is no prompt {prompt_id!r}.", next_step="promptward prompt list")
        return history

    def list_deployment_states(self, at: str | None = None) -> list[DeploymentState]:
        """Return the state of every subject, including the policy, in every environment, now or at time `at`."""
        reader = self.reader
        canaries = {
            (entry.subject, entry.environment): entry
            for entry in reader.list_latest_entries(Event.CANARY_STARTED, until=at)
        }
        states = []
        for entry in reader.list_latest_entries(*RELEASE_EVENTS, until=at):
            canary = canaries.get((entry.subject, entry.environment))
            canary_deployment = Deployment.from_entry(reader, canary) if canary and canary.seq > entry.seq else None
            states.append(DeploymentState(Deployment.from_entry(reader, entry), canary_deployment))
        return states

    def list_prompt_deployment_states(self, at: str | None = None) -> list[DeploymentState]:
        return [state for state in self.list_deployment_states(at) if is_prompt_subject(state.live.entry.subject)]

    def get_opening_entry(self, proposal_id: str) -> JournalEntry:
        for entry in self.reader.list_entries(Event.PROPOSED, proposal_id=proposal_id or "?"):
            return entry
        raise ProposalNotFoundError(f"There is no proposal {proposal_id!r}.", next_step="promptward status")

    def load_redacted_trace_hashes(self, prompt_id: str | None = None) -> set[str]:
        """Return the content hashes of the redacted forms of restricted traces."""
        entries = self.reader.list_entries(Event.REDACTED, subject=prompt_id)
        return {
            trace_hash
            for entry in entries
            for trace_hash in self.reader.get_record(RedactionEnvelope, entry.record).traces
        }

    def list_erased_example_hashes(self, holdout: str | None) -> list[str]:
        return [
            example_hash
            for erasure in self._load_erasures()
            for example_hash in erasure.holdouts.get(holdout or "", ())
        ]

    def load_erased_sample_hashes(self) -> set[str]:
        return {sample_hash for erasure in self._load_erasures() for sample_hash in erasure.samples}

    @cached_property
    def model_replacements(self) -> list[ModelReplacement]:
        entries = self.reader.list_entries(Event.MODEL_REPLACED, subject=WORKSPACE_SUBJECT)
        return [self.reader.get_record(ModelReplacement, entry.record) for entry in entries]

    def identify_model(self, settings: Settings, model_name: str) -> str:
        """Return the identity that evaluations record for this model: its endpoint and replacement count."""
        return identify_model(settings.get_endpoint(model_name), model_name, self.model_replacements)

    def load_erased_lesson_hashes(self, customer_hash: str | None = None) -> set[str]:
        """Return the hashes of one or all erased customers' shared lessons. Ids can be reused after a restore."""
        return {
            lesson_hash
            for erasure in self._load_erasures()
            if customer_hash in (None, erasure.customer)
            for hashes in (erasure.shared_lessons or {}).values()
            for lesson_hash in hashes
        }

    def load_erased_demo_ids(self, prompt_id: str, customer_hash: str | None = None) -> set[str]:
        """Return the ids of one or all erased customers' inputs that were demonstrations of the prompt."""
        return {
            example_id
            for erasure in self._load_erasures()
            if customer_hash in (None, erasure.customer)
            for example_id in (erasure.demos or {}).get(prompt_id, ())
        }

    def find_replacement_hash(self, release_hash: str) -> str | None:
        hashes = ((erasure.replaced_releases or {}).get(release_hash) for erasure in reversed(self._load_erasures()))
        return next(filter(None, hashes), None)

    def _load_erasures(self) -> list[Erasure]:
        return [
            self.reader.get_record(Erasure, entry.record) for entry in self.reader.list_entries(Event.CUSTOMER_ERASED)
        ]

    def get_next_proposal_id(self) -> str:
        return f"p-{self.reader.count_entries(Event.PROPOSED) + 1}"
