"""Runs one job in its own process, so that a model or metric cannot block or crash the server."""

import _thread
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from promptward.api.jobs import Job, JobsApi
from promptward.api.workbench import Workbench
from promptward.errors import Outage, PromptwardError
from promptward.server.jobs.dispatcher import build_failure_result

_CANCEL_GRACE_SECONDS = 5  # for in-flight responses to reach the call cache


class JobProgressReporter:
    """A progress callback. It stores the progress once a second, and ends the process if the job is cancelled."""

    def __init__(self, jobs: JobsApi, job_id: str) -> None:
        self._jobs = jobs
        self._job_id = job_id
        self._progress_fields: dict[str, object] = {}
        self.stop_event = threading.Event()
        threading.Thread(target=self._report_progress, daemon=True).start()

    def __call__(self, activity: str, fraction: float | None, note: str = "") -> None:
        changes: dict[str, object] = (
            {"activity": activity}
            if fraction is None
            else {"activity": activity, "progress": fraction, "note": note or None}
        )
        self._progress_fields = {**self._progress_fields, **changes}  # a new dict, because another thread reads it

    def _report_progress(self) -> None:
        while not self.stop_event.wait(1):
            with suppress(PromptwardError):
                if self._jobs.update_job(self._job_id, **self._progress_fields).state == "cancelled":
                    _thread.interrupt_main(signal.SIGTERM)
                    time.sleep(_CANCEL_GRACE_SECONDS)
                    os._exit(0)


def claim_and_run_job(job_id: str) -> None:
    with Workbench() as workbench:
        jobs = JobsApi(workbench)
        with jobs.try_lock_job(job_id) as is_acquired:
            machine_id = jobs.get_machine_id()
            job = jobs.get_job(job_id)
            if is_acquired and not job.is_finished and job.machine in (None, machine_id):
                _run_job(jobs, jobs.update_job(job_id, state="running", machine=machine_id, starts=job.starts + 1))


def _run_job(jobs: JobsApi, job: Job) -> None:
    reporter = JobProgressReporter(jobs, job.job_id)
    with Workbench(person=job.person, env=job.environment, progress=reporter) as workbench:
        try:
            result = JobsApi(workbench).run_job(job)
            state = "done"
        except PromptwardError as error:
            result = build_failure_result(error)
            state = "failed"
        except KeyboardInterrupt:  # a cancellation or a server shutdown does not count as a crash
            jobs.update_job(job.job_id, starts=job.starts - 1)
            raise
        finally:
            reporter.stop_event.set()
        jobs.update_job(job.job_id, result, state=state, activity=None, progress=None, note=None)


if __name__ == "__main__":
    os.nice(5)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # before this, during the imports, it ends silently
    try:
        claim_and_run_job(sys.argv[1])
    except Outage as outage:  # the store is unavailable; the dispatcher will restart the job
        print(outage, file=sys.stderr)
    except KeyboardInterrupt:
        pass
