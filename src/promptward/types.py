"""The argument and result types of `Workbench` and `Repository`. Import them from here: their modules may move."""

from promptward.datasets.io.columns import SelectionOptions
from promptward.datasets.traces.import_log import TraceImport
from promptward.datasets.traces.records import LearningDecisionLog, RecordedCall
from promptward.experiments.runs.records import Confusion, ErrorAnalysis, GroupScore, LabelScores, Run, RunRow
from promptward.experiments.search.plan import SearchPlan
from promptward.experiments.search.result import (
    Confirmation,
    SearchCandidate,
    SearchDiagnosis,
    SearchResult,
    SuspectExample,
)
from promptward.experiments.statistics.verdict import Verdict
from promptward.features.improver.details import IssueDetails, RecommendationDetails
from promptward.features.improver.scan import ImproverScanResult
from promptward.features.improver.scheduler import ImproverRunResult
from promptward.features.memory.casebook import CasebookEntryDetails
from promptward.features.memory.experience_review import ExperienceListResult, ExperienceReview
from promptward.features.memory.invocation import InvocationResult
from promptward.features.memory.lesson_queries import LessonDetails
from promptward.features.memory.lessons import LessonSaveResult
from promptward.features.memory.patterns import StatisticalPatternLearningRecord
from promptward.features.memory.priors import LearningPriorBundle, PriorConflict
from promptward.features.memory.question_queue import ActiveLearningQueryRecord
from promptward.features.memory.records import (
    DirectInstructionLearningRecord,
    MemoryUsageCounts,
    WorkProductContinuityRecord,
)
from promptward.features.memory.traces import TraceRecordingResult
from promptward.features.memory.training import QuestionListResult, QuestionUpdateResult
from promptward.features.repository.doctor import RepositoryDoctorResult
from promptward.features.repository.records import RepositoryLesson, RepositoryProblem, RepositoryRunResult
from promptward.features.repository.report import RepositoryReport
from promptward.features.repository.results import (
    ObservationRecordResult,
    RepositoryIndexResult,
    RepositoryInitResult,
    RepositoryProposalDetails,
)
from promptward.governance.policy import Policy
from promptward.governance.proposals.review import Review
from promptward.governance.records import Approval, Consent
from promptward.programs.demos import Demo
from promptward.prompts.lint import LintFinding
from promptward.prompts.versions import VersionBump
from promptward.services.dataset_rows import DatasetChange, DatasetRow, DatasetRowDetails, DatasetRows
from promptward.services.datasets import CurationResult, DatasetImportResult, DatasetSummary
from promptward.services.erasure.customers import CustomerErasureResult
from promptward.services.erasure.remaining_copies import RemainingCopy
from promptward.services.events import JournalEvent
from promptward.services.experiments.calibration import CalibrationResult
from promptward.services.experiments.estimates import CostEstimate
from promptward.services.experiments.loop_optimization import LoopOptimizationResult
from promptward.services.experiments.loop_tests import LoopRunDetails, LoopTestResult
from promptward.services.experiments.optimization import OptimizationForecast, OptimizationResult
from promptward.services.experiments.options import LimitOptions, SearchOptions
from promptward.services.experiments.playground import PlaygroundColumn, PlaygroundResult
from promptward.services.experiments.runs import ChangedRow, RunComparison, RunDetails, RunList
from promptward.services.experiments.score import ScoreResult
from promptward.services.health_checks import HealthCheckResult
from promptward.services.ingestion import IngestionResult
from promptward.services.journal import JournalEntrySummary
from promptward.services.labelling import LabellingQueue, LabelResult
from promptward.services.prompts.drafts import DemoChange, ProposalResult
from promptward.services.prompts.import_export import PromptImportResult
from promptward.services.prompts.snippets import SnippetChangeResult, SnippetDetails
from promptward.services.prompts.versions import PromptDetails, PromptVersionSummary
from promptward.services.proposals.evaluation import ProposalEvaluationResult
from promptward.services.proposals.shadow import ShadowReport
from promptward.services.releases.status import LiveRelease, OpenProposalSummary, ReleaseMonitorResult, WorkspaceStatus
from promptward.services.report import WorkspaceReport
from promptward.services.ties import TieResolutionResult, TieRule
from promptward.services.tokens import NewToken, Role, Token
from promptward.services.trace_imports import TraceImportChange
from promptward.services.traces import TraceDetails
from promptward.services.verification import VerificationResult

__all__ = [
    "ActiveLearningQueryRecord",
    "Approval",
    "CalibrationResult",
    "CasebookEntryDetails",
    "ChangedRow",
    "Confirmation",
    "Confusion",
    "Consent",
    "CostEstimate",
    "CurationResult",
    "CustomerErasureResult",
    "DatasetChange",
    "DatasetImportResult",
    "DatasetRow",
    "DatasetRowDetails",
    "DatasetRows",
    "DatasetSummary",
    "Demo",
    "DemoChange",
    "DirectInstructionLearningRecord",
    "ErrorAnalysis",
    "ExperienceListResult",
    "ExperienceReview",
    "GroupScore",
    "HealthCheckResult",
    "ImproverRunResult",
    "ImproverScanResult",
    "IngestionResult",
    "InvocationResult",
    "IssueDetails",
    "JournalEntrySummary",
    "JournalEvent",
    "LabelResult",
    "LabelScores",
    "LabellingQueue",
    "LearningDecisionLog",
    "LearningPriorBundle",
    "LessonDetails",
    "LessonSaveResult",
    "LimitOptions",
    "LintFinding",
    "LiveRelease",
    "LoopOptimizationResult",
    "LoopRunDetails",
    "LoopTestResult",
    "MemoryUsageCounts",
    "NewToken",
    "ObservationRecordResult",
    "OpenProposalSummary",
    "OptimizationForecast",
    "OptimizationResult",
    "PlaygroundColumn",
    "PlaygroundResult",
    "Policy",
    "PriorConflict",
    "PromptDetails",
    "PromptImportResult",
    "PromptVersionSummary",
    "ProposalEvaluationResult",
    "ProposalResult",
    "QuestionListResult",
    "QuestionUpdateResult",
    "RecommendationDetails",
    "RecordedCall",
    "ReleaseMonitorResult",
    "RemainingCopy",
    "RepositoryDoctorResult",
    "RepositoryIndexResult",
    "RepositoryInitResult",
    "RepositoryLesson",
    "RepositoryProblem",
    "RepositoryProposalDetails",
    "RepositoryReport",
    "RepositoryRunResult",
    "Review",
    "Role",
    "Run",
    "RunComparison",
    "RunDetails",
    "RunList",
    "RunRow",
    "ScoreResult",
    "SearchCandidate",
    "SearchDiagnosis",
    "SearchOptions",
    "SearchPlan",
    "SearchResult",
    "SelectionOptions",
    "ShadowReport",
    "SnippetChangeResult",
    "SnippetDetails",
    "StatisticalPatternLearningRecord",
    "SuspectExample",
    "TieResolutionResult",
    "TieRule",
    "Token",
    "TraceDetails",
    "TraceImport",
    "TraceImportChange",
    "TraceRecordingResult",
    "Verdict",
    "VerificationResult",
    "VersionBump",
    "WorkProductContinuityRecord",
    "WorkspaceReport",
    "WorkspaceStatus",
]
