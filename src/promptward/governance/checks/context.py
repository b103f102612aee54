"""The interface between a gate check and the evaluator that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from promptward.common.progress import ProgressCallback
from promptward.experiments.runs.recording import RunRecorder
from promptward.experiments.runs.records import RunKind
from promptward.experiments.runs.rows import ExampleResult
from promptward.governance.evaluations import PromptEvaluationRecord
from promptward.governance.gate import GateInput
from promptward.governance.history.journal_view import PromptHistory
from promptward.governance.history.transactions import journal_transaction
from promptward.governance.policy import EvaluationConfig, PolicyRules
from promptward.governance.records import Conditions, Event, PromptChangeProposal
from promptward.programs.models.budget import Budget
from promptward.programs.release import Release
from promptward.store import Reader, Store, Writer
from promptward.workspace import Settings, Workspace

if TYPE_CHECKING:
    from promptward.experiments.measurements import MeasurementStore
    from promptward.experiments.runner import Runner


@dataclass(frozen=True)
class CheckInput:
    """A prompt proposal as one transaction sees it."""

    title: str
    proposal: PromptChangeProposal
    history: PromptHistory
    candidate: Release
    baseline: Release | None  # None for a first version
    config: EvaluationConfig
    gate_input: GateInput

    @property
    def prompt_id(self) -> str:
        return self.proposal.prompt_id

    @property
    def rules(self) -> PolicyRules:
        return self.gate_input.rules

    @property
    def conditions(self) -> Conditions:
        return self.gate_input.base_payload.conditions

    @property
    def baseline_version(self) -> str:
        return self.gate_input.versions[self.conditions.baseline]


@dataclass(frozen=True)
class EvaluationContext(ABC):
    """The services that a gate check uses to evaluate one proposal in one environment."""

    store: Store
    workspace: Workspace
    settings: Settings
    proposal_id: str
    environment: str
    person: str
    create_runner: Callable[..., AbstractContextManager[Runner]]  # `WorkspaceContext.create_runner`, bound to a budget
    progress: ProgressCallback

    @abstractmethod
    def load_input(self, reader: Reader, *, action: str | None = None) -> CheckInput:
        """Load the proposal. If `action` is given, raise `GateRefusedError` naming it when the proposal is blocked."""

    def write_transaction(self) -> AbstractContextManager[Writer]:
        return journal_transaction(self.store, self.workspace)

    def create_measurement_store(self, runner: Runner, conditions: Conditions) -> MeasurementStore:
        from promptward.experiments.measurements import MeasurementStore

        return MeasurementStore(self.store, runner, conditions.metric or "")

    def record_run(
        self,
        writer: Writer,
        kind: RunKind,
        check_input: CheckInput,
        results: Sequence[ExampleResult],
        budget: Budget,
        **fields: Any,
    ) -> None:
        """Store a check as a run. `results` must have no holdout example, and `fields` are fields of `Run`."""
        recorder = RunRecorder(kind, check_input.candidate, check_input.config.metric, self.environment, self.person)
        version = check_input.proposal.prompt_version
        recorder.store_run(writer, results, budget, prompt_version=version, proposal_id=self.proposal_id, **fields)

    def record_evaluation(self, writer: Writer, prompt_id: str, evaluation: PromptEvaluationRecord) -> None:
        writer.append_entry(
            Event.EVALUATED,
            prompt_id,
            evaluation,
            actor=self.person,
            proposal_id=self.proposal_id,
            environment=self.environment,
        )
