"""The background jobs of `promptward serve`. It is not part of the public API."""

from contextlib import AbstractContextManager
from typing import Any

from promptward.api.workbench import Workbench
from promptward.experiments.loop.definition import LoopTest
from promptward.services.experiments.playground import Playground
from promptward.services.jobs import queue
from promptward.services.jobs.queue import Job, JobDetails
from promptward.services.jobs.tasks import (
    DiagnoseTask,
    EvaluateTask,
    ImproveTask,
    JobTask,
    LoopTestTask,
    OptimizeTask,
    PlaygroundTask,
    ScoreTask,
    ShadowTask,
)

__all__ = [
    "DiagnoseTask",
    "EvaluateTask",
    "ImproveTask",
    "Job",
    "JobDetails",
    "JobsApi",
    "LoopTestTask",
    "OptimizeTask",
    "PlaygroundTask",
    "ScoreTask",
    "ShadowTask",
]


class JobsApi:
    """The job queue. Each job is one call of a `Workbench` method.

    Args:
        workbench: The workbench whose person and environment submit or run jobs.
    """

    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._context = workbench._context

    def submit_job(self, task: JobTask, subject: str = "") -> Job:
        """Validate a task and add it to the queue.

        Args:
            task: The kind of job and its parameters.
            subject: The id of the proposal, prompt or issue that the task applies to.

        Returns:
            The new job, or the unfinished job that has the same task, subject and environment.

        Raises:
            NotFound: The subject does not exist.
            JobRefusedError: The queue is full.
        """
        match task:
            case EvaluateTask() | ShadowTask():
                self._workbench.proposals.review(subject)
            case ScoreTask():
                self._workbench.prompts.show(subject, task.version)
            case OptimizeTask():
                self._workbench.prompts.show(subject)
                task.require_any_limit("An optimization")
            case PlaygroundTask():
                # Validated before it is stored, which also removes secrets and private inputs.
                playground = Playground(self._context, subject, task.texts, task.models, task.inputs, task.example_ids)
                task = task.replace(inputs=playground.typed_inputs)
            case LoopTestTask():
                LoopTest.read(self._context.workspace, task.name)
            case DiagnoseTask():
                self._workbench.improver.issue(subject)
        return queue.enqueue_job(self._context, task, subject)

    def run_job(self, job: Job) -> dict[str, Any]:
        """Run a job's task in this process, without updating the queue.

        Args:
            job: The job to run.

        Returns:
            The result of the task, as JSON values.

        Raises:
            PromptwardError: The task failed.
        """
        workbench = self._workbench
        options = job.work.model_dump(exclude={"kind"})
        match job.work:
            case EvaluateTask():
                result = workbench.proposals.evaluate(job.subject, **options)
                summary = {
                    "passed": result.passed,
                    "verdict": result.verdict,
                    "missing": result.review.decision.missing,
                }
                return summary | result.model_dump(include={"calls", "tokens", "cost_usd"})
            case ShadowTask():
                return workbench.proposals.shadow(job.subject, **options).model_dump(mode="json")
            case ScoreTask():
                return workbench.experiments.score(job.subject, **options).model_dump(mode="json")
            case OptimizeTask():
                return workbench.experiments.optimize(job.subject, **options).model_dump(mode="json")
            case PlaygroundTask():
                return workbench.experiments.try_texts(job.subject, **options).model_dump(mode="json")
            case LoopTestTask():
                return workbench.experiments.run_loop(**options).model_dump(mode="json")
            case ImproveTask(scan_only=True):
                return workbench.improver.scan().model_dump(mode="json")
            case ImproveTask():
                return workbench.improver.run(due=job.work.due).model_dump(mode="json")
            case DiagnoseTask():
                return workbench.improver.diagnose(job.subject, **options).model_dump(mode="json")

    def get_job(self, job_id: str) -> JobDetails:
        """Get a job and its result.

        Args:
            job_id: The job's id, such as `j-1`.

        Returns:
            The job, with its result if it has finished.

        Raises:
            JobNotFoundError: No job has this id.
        """
        return queue.get_job(self._context, job_id)

    def list_recent_jobs(self, limit: int = 100, before: str | None = None) -> list[Job]:
        """List jobs, newest first.

        Args:
            limit: The maximum number of jobs.
            before: List only jobs that are older than the job with this id.

        Returns:
            Jobs in any state and environment.

        Raises:
            JobNotFoundError: `before` is not a job id.
        """
        return queue.list_recent_jobs(self._context, limit, before)

    def list_unfinished_jobs(self) -> list[Job]:
        """List the queued and running jobs.

        Returns:
            The jobs, oldest first.
        """
        return queue.list_unfinished_jobs(self._context)

    def cancel_job(self, job_id: str) -> Job:
        """Mark a job as cancelled. Its worker checks for that once a second.

        Args:
            job_id: The job's id.

        Returns:
            The cancelled job.

        Raises:
            JobNotFoundError: No job has this id.
            JobRefusedError: The job is already done or has failed.
        """
        return queue.cancel_job(self._context, job_id)

    def update_job(self, job_id: str, result: object = None, **changes: object) -> Job:
        """Update a job, unless it has finished.

        Args:
            job_id: The job's id.
            result: The job's result, as JSON values.
            **changes: New values for fields of `Job`.

        Returns:
            The job as stored.

        Raises:
            JobNotFoundError: No job has this id.
        """
        return queue.update_job(self._context, job_id, result, **changes)

    def try_lock_job(self, job_id: str) -> AbstractContextManager[bool]:
        """Try to acquire the lock that a job's worker holds. It is released if the process dies.

        Args:
            job_id: The job's id.

        Returns:
            A context manager that yields whether the lock was acquired.
        """
        return self._context.store.lock(job_id, wait=False)

    def get_machine_id(self) -> str:
        """Get the id of this machine's call cache.

        Returns:
            The value of `Job.machine` for the jobs that start here.
        """
        return queue.get_machine_id(self._context)
