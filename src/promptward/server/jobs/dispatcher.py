"""Starts a worker process for each unfinished job that has none.

A worker holds its job's lock, which is released if the worker dies. The job is then restarted, and replays its model
calls from the call cache. Only the machine with that cache may restart it: another would spend the budget again.
"""

import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

from promptward.api.jobs import Job, JobsApi
from promptward.api.workbench import Workbench
from promptward.common.timestamps import get_current_time
from promptward.errors import JobWorkerError, PromptwardError

_MAX_STARTS = 5
_ABANDONED_JOB_TIMEOUT = timedelta(minutes=10)
_SHUTDOWN_TIMEOUT_SECONDS = 5


class JobDispatcher:
    def __init__(self, workbench: Workbench, max_workers: int) -> None:
        self._root = workbench.root
        self._max_workers = max_workers
        self._jobs = JobsApi(workbench)
        self._machine_id = self._jobs.get_machine_id()
        self._workers: dict[str, subprocess.Popen[bytes]] = {}

    def dispatch_jobs(self) -> None:
        for job_id, worker in list(self._workers.items()):
            if worker.poll() is not None:
                del self._workers[job_id]
                if worker.returncode > 0 and self._jobs.get_job(job_id).state == "queued":
                    self._fail_job(job_id, "The job's worker could not start. See the server's log.")
        for job in self._jobs.list_unfinished_jobs():
            if len(self._workers) < self._max_workers and job.job_id not in self._workers and self._is_unlocked(job):
                self._start_worker(job)

    def stop_workers(self) -> None:
        """Interrupt the workers, give them time to cache in-flight responses, and kill them."""
        for worker in self._workers.values():
            worker.terminate()
        for worker in self._workers.values():
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_SHUTDOWN_TIMEOUT_SECONDS)
            worker.kill()
            worker.wait()

    def _is_unlocked(self, job: Job) -> bool:
        with self._jobs.try_lock_job(job.job_id) as is_acquired:
            return is_acquired

    def _start_worker(self, job: Job) -> None:
        if job.machine not in (None, self._machine_id):
            if job.updated_at < get_current_time() - _ABANDONED_JOB_TIMEOUT:
                self._fail_job(job.job_id, "The server that started the job and has its cached responses is down.")
        elif job.starts >= _MAX_STARTS:
            self._fail_job(job.job_id, f"The job's worker crashed {job.starts} times. See the server's log.")
        else:
            self._workers[job.job_id] = subprocess.Popen(
                [sys.executable, "-P", "-m", "promptward.server.jobs.worker", job.job_id],
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                start_new_session=True,  # so that only `stop_workers` interrupts it, and not also Ctrl-C
            )

    def _fail_job(self, job_id: str, message: str) -> None:
        self._jobs.update_job(job_id, build_failure_result(JobWorkerError(message)), state="failed")


def build_failure_result(error: PromptwardError) -> dict[str, str | None]:
    return {"error": str(error), "code": error.code, "next": error.next_step}
