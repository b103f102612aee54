"""The job queue: one row of the `jobs` table for each job, shared by all servers of a store."""

import json
import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import insert, select, update

from promptward.common.ids import parse_id_number
from promptward.common.records import Record
from promptward.common.timestamps import get_current_time
from promptward.errors import JobNotFoundError, JobRefusedError
from promptward.services.context import WorkspaceContext
from promptward.services.jobs.tasks import JobTask
from promptward.store import Reader
from promptward.store.tables import jobs

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
_MAX_UNFINISHED_JOBS = 1000


class Job(Record):
    """A background job.

    Attributes:
        job_id: The job's id, such as `j-1`.
        work: The kind of job and its parameters.
        subject: The id of the proposal, prompt or issue, or `""` if the task has none.
        person: The name in the token that submitted the job.
        environment: The environment that the job runs in.
        state: `queued`, `running`, `done`, `failed` or `cancelled`.
        activity: The current step of a running job.
        progress: The completed fraction of `activity`, from 0 to 1.
        note: Details of that progress, such as the best gain so far.
        starts: How many workers have started the job.
        machine: The id of the machine whose call cache has the job's model responses.
        created_at: When the job was submitted.
        updated_at: When a worker last reported on the job.
    """

    job_id: str
    work: JobTask
    subject: str
    person: str
    environment: str
    state: JobState = "queued"
    activity: str | None = None
    progress: float | None = None
    note: str | None = None
    starts: int = 0
    machine: str | None = None
    created_at: datetime
    updated_at: datetime

    @property
    def is_finished(self) -> bool:
        return self.state not in ("queued", "running")


class JobDetails(Job):
    """A job with its result.

    Attributes:
        result: The operation's result, or `error`, `code` and `next` after a failure. It is `None` until the job
            finishes, and after `forget` has erased it.
    """

    result: dict[str, Any] | None


def enqueue_job(context: WorkspaceContext, task: JobTask, subject: str) -> Job:
    """Add a job, or return the unfinished job that has the same task, subject and environment."""
    with context.store.write_transaction() as writer:
        unfinished_jobs = _load_unfinished_jobs(writer)
        for job in unfinished_jobs:
            if (job.work, job.subject, job.environment) == (task, subject, context.environment):
                return job
        if len(unfinished_jobs) >= _MAX_UNFINISHED_JOBS:
            raise JobRefusedError(
                f"The queue is full: {len(unfinished_jobs):,} jobs are unfinished. Wait for some, or cancel them."
            )
        number = writer.connection.scalar(insert(jobs).values(finished=False, content="").returning(jobs.c.number))
        created_at = get_current_time()
        job = Job(
            job_id=f"j-{number}",
            work=task,
            subject=subject,
            person=context.person,
            environment=context.environment,
            created_at=created_at,
            updated_at=created_at,
        )
        writer.connection.execute(update(jobs).where(jobs.c.number == number).values(content=job.to_canonical_json()))
    return job


def get_job(context: WorkspaceContext, job_id: str) -> JobDetails:
    with context.store.read_transaction() as reader:
        job, result = _load_job(reader, job_id)
    return JobDetails(**dict(job), result=json.loads(result) if result else None)


def list_recent_jobs(context: WorkspaceContext, limit: int, before: str | None) -> list[Job]:
    query = select(jobs.c.content).order_by(jobs.c.number.desc()).limit(limit)
    if before:
        query = query.where(jobs.c.number < _parse_job_number(before))
    with context.store.read_transaction() as reader:
        return [Job.model_validate_json(content) for content in reader.connection.scalars(query)]


def list_unfinished_jobs(context: WorkspaceContext) -> list[Job]:
    with context.store.read_transaction() as reader:
        return _load_unfinished_jobs(reader)


def cancel_job(context: WorkspaceContext, job_id: str) -> Job:
    job = update_job(context, job_id, state="cancelled")
    if job.state != "cancelled":
        outcome = "failed" if job.state == "failed" else "finished"
        raise JobRefusedError(f"Cannot cancel {job_id}: it has already {outcome}.")
    return job


def update_job(context: WorkspaceContext, job_id: str, result: object = None, **changes: object) -> Job:
    """Store `changes` and `result`, unless the job has finished. Return the job as stored."""
    with context.store.write_transaction() as writer:
        job, _ = _load_job(writer, job_id)
        if job.is_finished:
            return job
        job = job.replace(**changes, updated_at=get_current_time())
        row = {"finished": job.is_finished, "content": job.to_canonical_json(), "result": result and json.dumps(result)}
        writer.connection.execute(update(jobs).where(jobs.c.number == _parse_job_number(job_id)).values(row))
    return job


def get_machine_id(context: WorkspaceContext) -> str:
    """Return a random id that is stored beside the call cache, so that both have the same lifetime."""
    path = context.workspace.get_state_path("machine")
    with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
        file.write(secrets.token_hex(8))
    return path.read_text(encoding="utf-8")


def _load_job(reader: Reader, job_id: str) -> tuple[Job, str | None]:
    query = select(jobs.c.content, jobs.c.result).where(jobs.c.number == _parse_job_number(job_id))
    if not (row := reader.connection.execute(query).first()):
        raise JobNotFoundError(f"No job has the id {job_id!r}.")
    return Job.model_validate_json(row.content), row.result


def _load_unfinished_jobs(reader: Reader) -> list[Job]:
    query = select(jobs.c.content).where(~jobs.c.finished).order_by(jobs.c.number)
    return [Job.model_validate_json(content) for content in reader.connection.scalars(query)]


def _parse_job_number(job_id: str) -> int:
    if not job_id.startswith("j-") or (number := parse_id_number(job_id[2:])) is None:
        raise JobNotFoundError(f"No job has the id {job_id!r}.")
    return number
