"""Errors that a caller can act on. Any other exception is a bug.

Each class has a stable `code`, which `--json` and the server return. Match on the class or the code, not the message.
"""

from collections.abc import Mapping
from typing import ClassVar


class PromptwardError(Exception):
    """The base class. Unless a subclass says otherwise, the exit code is 1 and the HTTP status is 400.

    Args:
        message: The cause, with the parameters and values involved.
        next_step: A command that resolves the error, if there is one.
        details: Additional keys for the JSON error document.
    """

    code: ClassVar[str] = "error"

    def __init__(
        self, message: str, *, next_step: str | None = None, details: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(message)
        self.next_step = next_step
        self.details = dict(details or {})


class Refused(PromptwardError):
    """The request is valid, and the gate or a check refused it. The exit code is 3 and the HTTP status is 409."""

    code = "refused"


class Outage(PromptwardError):
    """A model, a metric or the store is unavailable. It is never scored as a wrong answer. The HTTP status is 503."""

    code = "outage"


class NotFound(PromptwardError):
    """The named object does not exist. The HTTP status is 404."""

    code = "not_found"


# Arguments, files and the environment


class InvalidArgumentError(PromptwardError):
    """An argument has an invalid value, or conflicts with another argument."""

    code = "invalid_argument"


class UsageError(PromptwardError):
    """The command line cannot be parsed."""

    code = "invalid_usage"


class InvalidFileError(PromptwardError):
    """A file cannot be parsed, or its content is invalid."""

    code = "invalid_file"


class UnsupportedFormatError(PromptwardError):
    """A file's format or format version is not supported for this operation."""

    code = "unsupported_format"


class FileAccessError(PromptwardError):
    """A file or directory cannot be read or written."""

    code = "file_access_failed"


class InvalidSettingsError(PromptwardError):
    """`promptward.toml` or an environment variable has an invalid value."""

    code = "invalid_settings"


class WorkspaceNotFoundError(PromptwardError):
    """Neither the directory nor any of its parents has a `promptward.toml`."""

    code = "workspace_not_found"


class LimitExceededError(PromptwardError):
    """An input exceeds a documented size limit."""

    code = "limit_exceeded"


class AlreadyExistsError(PromptwardError):
    """The operation would overwrite an existing file or record."""

    code = "already_exists"


class InvalidStateError(PromptwardError):
    """The operation does not apply to the current state of its target."""

    code = "invalid_state"


class UnsupportedOperationError(PromptwardError):
    """The operation does not apply to this kind of release, program or proposal."""

    code = "unsupported_operation"


class MissingDependencyError(PromptwardError):
    """A required optional package or system program is not installed."""

    code = "missing_dependency"


class SecretDetectedError(PromptwardError):
    """A text that would be stored permanently contains a credential."""

    code = "secret_detected"


class HealthCheckError(PromptwardError):
    """A dependency failed its `doctor` check."""

    code = "health_check_failed"


class CommandInterruptedError(PromptwardError):
    """The user interrupted the command."""

    code = "interrupted"


class InternalError(PromptwardError):
    """An unexpected exception occurred. This is a bug in Promptward."""

    code = "internal_error"


class PermissionDeniedError(Refused):
    """The person or token is not allowed to read the data or make the change."""

    code = "permission_denied"


class ConcurrentChangeError(Refused):
    """The state changed after the caller read it. Nothing was changed."""

    code = "concurrent_change"


class GitError(PromptwardError):
    """git exited with an error. The message includes its standard error."""

    code = "git_failed"


class GitNotFoundError(MissingDependencyError):
    """There is no git executable on PATH."""

    code = "git_not_found"


# Prompts and programs


class PromptNotFoundError(NotFound):
    """No prompt has this id."""

    code = "prompt_not_found"


class VersionNotFoundError(NotFound):
    """The prompt has no such version."""

    code = "version_not_found"


class PredictorNotFoundError(NotFound):
    """The release has no predictor of this name."""

    code = "predictor_not_found"


class NoActiveReleaseError(PromptwardError):
    """The prompt has no active release in the environment."""

    code = "no_active_release"


class PromptImportError(PromptwardError):
    """A prompt from another tool cannot be imported."""

    code = "prompt_import_failed"


class InvalidProgramError(PromptwardError):
    """A program's fields, demonstrations or module are invalid."""

    code = "invalid_program"


class InvalidMetricError(PromptwardError):
    """A metric or its judge does not match the program's fields."""

    code = "invalid_metric"


class UserCodeError(PromptwardError):
    """A user's Python module or metric cannot be loaded, or failed."""

    code = "user_code_failed"


class PinnedFileChangedError(PromptwardError):
    """A data file, demonstration or tool of a module or metric differs from the one that was pinned."""

    code = "pinned_file_changed"


class InvalidInputError(PromptwardError):
    """The inputs of a call or example do not match the program's input fields."""

    code = "invalid_input"


class CallFailedError(PromptwardError):
    """A single call produced no valid output. `details["call_id"]` identifies it."""

    code = "call_failed"


# Models and experiments


class ModelNotConfiguredError(PromptwardError):
    """`promptward.toml` has no table for the model, or its API key is missing."""

    code = "model_not_configured"


class UnsupportedParameterError(PromptwardError):
    """A model parameter is invalid, or the provider's API does not accept it."""

    code = "unsupported_parameter"


class ModelLoadError(PromptwardError):
    """An embedded model cannot be downloaded, converted or loaded."""

    code = "model_load_failed"


class ReplayMissError(PromptwardError):
    """The recording has no reply for a request."""

    code = "replay_miss"


class InvalidBudgetError(PromptwardError):
    """The limits are too low for the operation, or cannot be enforced for the model."""

    code = "invalid_budget"


class InsufficientDataError(PromptwardError):
    """There are too few examples or calls for the operation."""

    code = "insufficient_data"


class IncompleteRunError(Outage):
    """The run stopped before it finished, so it has no score or verdict."""

    code = "incomplete_run"


class TooManyRejectionsError(Outage):
    """The provider rejected most examples, so the run has no score or verdict."""

    code = "too_many_rejections"


class LoopRunNotFoundError(NotFound):
    """No loop test run has this id."""

    code = "loop_run_not_found"


class BudgetExceededError(PromptwardError):
    """The next request could exceed the limit named by `limit`."""

    code = "budget_exceeded"

    def __init__(self, limit: str) -> None:
        super().__init__(f"The run reached its limit --{limit.replace('_', '-')}.")
        self.limit = limit


class ModelRequestError(Outage):
    """A request to the model failed, and retries are exhausted or do not apply."""

    code = "model_request_failed"

    def __init__(self, message: str, *, model: str, status: int | None) -> None:
        super().__init__(message, next_step="promptward doctor")
        self.model = model
        self.status = status

    @property
    def is_retired(self) -> bool:
        return self.status in (404, 410)


class ModelReplacedError(Outage):
    """The endpoint now serves a different model, so cached replies and scores are invalid."""

    code = "model_replaced"


class JudgeResponseError(Outage):
    """The judge returned no parsable answer, so the example has no score."""

    code = "judge_response_invalid"


# Datasets and traces


class EmptyImportError(PromptwardError):
    """A file has no rows that can be imported."""

    code = "empty_import"


class AmbiguousTableError(PromptwardError):
    """Several sheets, arrays or columns of a file match, and none was selected."""

    code = "ambiguous_table"


class InvalidTraceError(PromptwardError):
    """An edit trace or its label cannot be recorded."""

    code = "invalid_trace"


class InsufficientHoldoutError(Refused):
    """Too few unused examples exist to replace the holdout."""

    code = "insufficient_holdout"


class CallNotFoundError(NotFound):
    """No recorded call has this id."""

    code = "call_not_found"


class TraceNotFoundError(NotFound):
    """No trace, or more than one, has this id prefix."""

    code = "trace_not_found"


class TraceImportNotFoundError(NotFound):
    """No import of edit traces has this id."""

    code = "trace_import_not_found"


class CustomerNotFoundError(NotFound):
    """Nothing is stored for this customer."""

    code = "customer_not_found"


class InvalidRowsError(PromptwardError):
    """A file has invalid rows, and nothing was imported. `details["bad_rows"]` lists them."""

    code = "invalid_rows"


class MissingColumnError(PromptwardError):
    """A table does not have a required column."""

    code = "missing_column"


# Proposals and releases


class ProposalNotFoundError(NotFound):
    """No proposal has this id."""

    code = "proposal_not_found"


class EnvironmentNotFoundError(NotFound):
    """No environment has this name."""

    code = "environment_not_found"


class NoChangeError(PromptwardError):
    """The proposal would change nothing."""

    code = "no_change"


class LintError(Refused):
    """Lint found errors in the candidate. `details["findings"]` lists them."""

    code = "lint_failed"


class ImmutablePromptError(Refused):
    """The prompt's `mutable_by` does not allow this author or source."""

    code = "immutable_prompt"


class ProposalClosedError(Refused):
    """The proposal was already activated, rejected or stopped as a canary."""

    code = "proposal_closed"


class CheckPreconditionError(Refused):
    """A gate check cannot run, because something that it requires is missing."""

    code = "check_precondition_failed"


class GateRefusedError(Refused):
    """The gate's requirements are not met. `details["missing"]` lists them."""

    code = "gate_refused"


class DigestMismatchError(Refused):
    """The digest does not match the review."""

    code = "digest_mismatch"


class SelfApprovalError(Refused):
    """The author may not approve this proposal."""

    code = "self_approval"


class SignatureRequiredError(Refused):
    """The workspace is in signed mode, and no signature was given."""

    code = "signature_required"


class InvalidSignatureError(Refused):
    """The signature is invalid, or its key does not belong to a reviewer."""

    code = "invalid_signature"


class SigningError(PromptwardError):
    """`ssh-keygen` cannot sign with the key."""

    code = "signing_failed"


class CanaryRefusedError(Refused):
    """The operation conflicts with a running canary, or the release cannot be a canary."""

    code = "canary_refused"


class RollbackRefusedError(Refused):
    """No release is eligible as the rollback target, or the withdrawal is not allowed."""

    code = "rollback_refused"


# The store


class StoreUnavailableError(Outage):
    """The store cannot be read or written. Nothing was changed."""

    code = "store_unavailable"


class JournalMismatchError(Refused):
    """`releases.json` was written from journal entries that this store does not have."""

    code = "journal_mismatch"


class FilePublicationError(PromptwardError):
    """The transaction committed, but a generated file could not be replaced."""

    code = "file_publication_failed"


class InvalidReleasesFileError(PromptwardError):
    """`releases.json` is malformed, or a release does not match its hash."""

    code = "invalid_releases_file"


class InvalidBackupError(PromptwardError):
    """The backup is truncated, altered or not a backup."""

    code = "invalid_backup"


class RestoreConflictError(Refused):
    """The store has data that the backup lacks, so a restore would lose it."""

    code = "restore_conflict"


class StoreCorruptionError(Refused):
    """A journal entry or a record is missing, or does not match its hash."""

    code = "store_corrupted"

    def __init__(self, problem: str) -> None:
        super().__init__(
            f"The store is corrupt: {problem}. It cannot be used for decisions until it is restored from a backup.",
            next_step="promptward verify",
        )
        self.problem = problem


class CorruptBackupError(Refused):
    """The backup's checksum is valid, but its journal or records do not match their hashes."""

    code = "corrupt_backup"


class CompactionError(PromptwardError):
    """Rows were deleted, but SQLite could not rewrite its file to remove their content."""

    code = "compaction_failed"


# Integrations


class MlflowConfigurationError(PromptwardError):
    """MLflow is disabled, or its settings do not allow the operation."""

    code = "mlflow_misconfigured"


class MlflowUnavailableError(Outage):
    """MLflow cannot be reached, or a request to it failed."""

    code = "mlflow_unavailable"


class RayUnavailableError(Outage):
    """The Ray cluster cannot be reached, or a task on it failed."""

    code = "ray_unavailable"


# The server and its clients


class ServerStartError(PromptwardError):
    """The Promptward server or the embedded MLflow server cannot start."""

    code = "server_start_failed"


class ServerUnavailableError(Outage):
    """The Promptward server cannot be reached, or its response is invalid."""

    code = "server_unavailable"


class InsecureConnectionError(PromptwardError):
    """The server's URL is plain HTTP to a host that is not loopback."""

    code = "insecure_connection"


class TokenRejectedError(Refused):
    """The server rejected the application's token."""

    code = "token_rejected"


class TokenNotFoundError(NotFound):
    """No unrevoked token has this id."""

    code = "token_not_found"


class RunNotFoundError(NotFound):
    """No run has this id."""

    code = "run_not_found"


class ExampleNotFoundError(NotFound):
    """No training or validation example has this id."""

    code = "example_not_found"


class JobNotFoundError(NotFound):
    """No job has this id."""

    code = "job_not_found"


class JobRefusedError(Refused):
    """The job queue is full, or the job has already finished."""

    code = "job_refused"


class IdempotencyKeyMismatchError(PromptwardError):
    """The `Idempotency-Key` was already used for a different request."""

    code = "idempotency_key_mismatch"


class ResponseUnavailableError(Refused):
    """The request with this `Idempotency-Key` was executed, and its response is not stored."""

    code = "response_unavailable"


class AuthenticationError(PromptwardError):
    """The request has no token, or its token is unknown, revoked or expired. The HTTP status is 401."""

    code = "authentication_failed"


class AuthorizationError(PromptwardError):
    """The request's role, `Host` or `Origin` is not allowed. The HTTP status is 403."""

    code = "forbidden"


class InvalidRequestError(PromptwardError):
    """The request does not match the route's schema. The HTTP status is 422."""

    code = "invalid_request"


class ReleaseNotFoundError(NotFound):
    """The server has no active release for the request."""

    code = "release_not_found"


class JobWorkerError(PromptwardError):
    """A job's worker could not start or crashed repeatedly, or the server that ran it is gone."""

    code = "job_worker_failed"


class WebhookDeliveryError(Outage):
    """A webhook cannot be reached, or returned a status other than 2xx."""

    code = "webhook_delivery_failed"


# Memory


class MemoryNotFoundError(NotFound):
    """The person has no lesson or casebook entry with this id."""

    code = "memory_not_found"


class QuestionNotFoundError(NotFound):
    """No open training question has this id."""

    code = "question_not_found"


class PriorsNotEnabledError(PromptwardError):
    """The prompt's program does not set `priors = true`."""

    code = "priors_not_enabled"


class HoldoutLeakError(Refused):
    """Learning from this input would reveal the holdout or a random sample."""

    code = "holdout_leak"


class LessonNotShareableError(Refused):
    """The lesson's state, scope, privacy class or size prevents sharing it."""

    code = "lesson_not_shareable"


class LessonConflictError(Refused):
    """The lesson contradicts another lesson."""

    code = "lesson_conflict"


class LessonEndedError(Refused):
    """The lesson was superseded or retracted."""

    code = "lesson_ended"


class ProposalRequiredError(Refused):
    """The change can be made only through a proposal."""

    code = "proposal_required"


class ReviewNotDueError(Refused):
    """The next experience review is not due yet."""

    code = "review_not_due"


# The improver


class IssueNotFoundError(NotFound):
    """No issue has this id."""

    code = "issue_not_found"


class RecommendationNotFoundError(NotFound):
    """No recommendation has this id."""

    code = "recommendation_not_found"


class AlreadyDecidedError(Refused):
    """The issue or recommendation was already accepted, rejected or closed."""

    code = "already_decided"


class RecommendationNotAcceptableError(Refused):
    """The recommendation has no valid change, or was erased."""

    code = "recommendation_not_acceptable"


class RecommendationOutdatedError(Refused):
    """The active release, the target or its policy changed after the diagnosis."""

    code = "recommendation_outdated"


class IssueErasedError(Refused):
    """The issue's text was erased with a customer's data, so it cannot be diagnosed."""

    code = "issue_erased"


# Repository learning


class RepositoryNotInitializedError(PromptwardError):
    """The directory is not a git repository with a committed `.learning/repository.toml`."""

    code = "repository_not_initialized"


class ObservationNotFoundError(NotFound):
    """No observation, or more than one, has this id prefix."""

    code = "observation_not_found"


class CheckNotFoundError(NotFound):
    """`repository.toml` has no check of this name."""

    code = "check_not_found"


class UnapprovedModuleError(Refused):
    """The committed diagnosis or selection module is not an accepted version."""

    code = "unapproved_module"


class AgentUnavailableError(Refused):
    """The coding agent or the patch file cannot be used. `details["missing"]` lists the causes."""

    code = "agent_unavailable"


class IsolationRequiredError(Refused):
    """Bubblewrap is unavailable, and `accept_no_isolation` is not set."""

    code = "isolation_required"


class UncommittedChangesError(Refused):
    """Uncommitted files would affect the evaluation of a patch."""

    code = "uncommitted_changes"


class RepositoryLockedError(Refused):
    """Another command holds the repository's lock."""

    code = "repository_locked"


class LinkedWorktreeError(Refused):
    """The operation must run in the main git worktree."""

    code = "linked_worktree"


class PatchConflictError(Refused):
    """The patch no longer applies, violates the policy, or conflicts with its branch."""

    code = "patch_conflict"


class CheckTimeoutError(Refused):
    """The repository's checks exceeded `max_seconds`."""

    code = "check_timeout"
