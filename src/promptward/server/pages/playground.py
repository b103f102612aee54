"""The playground: runs an edited text beside the active release, and saves an example or proposes the text."""

from contextlib import suppress
from typing import Annotated

from fastapi import Query, Request, Response
from starlette.datastructures import FormData

from promptward.api.jobs import JobDetails, JobsApi, PlaygroundTask
from promptward.api.workbench import Workbench
from promptward.errors import ConcurrentChangeError, ExampleNotFoundError, JobNotFoundError, PromptwardError
from promptward.presentation import runs as presentation
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.forms import SubmittedForm, read_fields, read_list
from promptward.server.pages.rendering import create_router, redirect_with_message, render_page
from promptward.types import DatasetRow, PlaygroundResult

router = create_router()
_DEFAULT_MAX_CALLS = 200
_OFFERED_ROW_COUNT = 10


@router.get("/prompts/{prompt_id}/playground")
def show_playground(
    request: Request,
    workbench: EngineerWorkbench,
    prompt_id: str,
    example_ids: Annotated[list[str], Query(alias="example", max_length=50, default_factory=list)],
    job_id: Annotated[str | None, Query(alias="job")] = None,
) -> Response:
    if not job_id:
        return _render_playground(
            request, workbench, prompt_id, PlaygroundTask(example_ids=tuple(example_ids), max_calls=_DEFAULT_MAX_CALLS)
        )
    job = JobsApi(workbench).get_job(job_id)
    if not (isinstance(job.work, PlaygroundTask) and job.subject == prompt_id):
        raise JobNotFoundError(f"{job_id} is not a playground run of {prompt_id}.")
    return _render_playground(request, workbench, prompt_id, job.work, job=job)


def _render_playground(
    request: Request,
    workbench: Workbench,
    prompt_id: str,
    task: PlaygroundTask,
    *,
    job: JobDetails | None = None,
    error: PromptwardError | None = None,
) -> Response:
    rows: dict[str, DatasetRow] = {}
    for example_id in task.example_ids:
        with suppress(ExampleNotFoundError):  # it was deleted or edited since
            rows[example_id] = workbench.datasets.row(prompt_id, example_id)
    rows |= {row.example_id: row for row in workbench.datasets.rows(prompt_id, limit=_OFFERED_ROW_COUNT).rows}
    return render_page(
        request,
        "playground.html",
        400 if error else 200,
        prompt=workbench.prompts.show(prompt_id),
        task=task,
        rows=list(rows.values()),
        models=workbench.settings.models,
        job=job,
        result=PlaygroundResult.model_validate(job.result) if job and job.state == "done" and job.result else None,
        error=error and str(error),
        presentation=presentation,
    )


def _read_task(form: FormData) -> PlaygroundTask:
    inputs = read_fields(form, "input")
    fields = {
        "texts": read_fields(form, "text"),
        "inputs": inputs if any(map(str.strip, inputs.values())) else {},
        "example_ids": read_list(form, "example"),
        "models": read_list(form, "model"),
        "max_calls": form.get("max_calls") or _DEFAULT_MAX_CALLS,
        "max_usd": form.get("max_usd") or None,
    }
    return PlaygroundTask.parse(fields, "The form")


@router.post("/prompts/{prompt_id}/playground")
def run_texts(request: Request, workbench: EngineerWorkbench, prompt_id: str, form: SubmittedForm) -> Response:
    task = _read_task(form)
    try:
        job = JobsApi(workbench).submit_job(task, prompt_id)
    except PromptwardError as error:  # the form is shown again, so that nothing typed is lost
        return _render_playground(request, workbench, prompt_id, task, error=error)
    return redirect_with_message(request, "", "prompts", prompt_id, "playground", job=job.job_id)


@router.post("/prompts/{prompt_id}/playground/propose")
def propose_texts(request: Request, workbench: EngineerWorkbench, prompt_id: str, form: SubmittedForm) -> Response:
    task = _read_task(form)
    try:
        if (version := workbench.prompts.show(prompt_id).prompt_version) != form.get("version"):
            raise ConcurrentChangeError(
                f"{version} became active while you were editing. To replace its text, propose again."
            )
        result = workbench.proposals.propose(prompt_id, reason=str(form.get("reason", "")), texts=task.texts)
    except PromptwardError as error:
        return _render_playground(request, workbench, prompt_id, task, error=error)
    message = f"Opened {result.proposal_id}. It needs evaluation and approval."
    return redirect_with_message(request, message, "proposals", result.proposal_id)


@router.post("/prompts/{prompt_id}/playground/{job_id}/save")
def save_example(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, job_id: str, form: SubmittedForm
) -> Response:
    task = JobsApi(workbench).get_job(job_id).work
    if not isinstance(task, PlaygroundTask):
        raise JobNotFoundError(f"{job_id} is not a playground run.")
    workbench.datasets.add(prompt_id, task.inputs | read_fields(form, "output"))
    return redirect_with_message(
        request, "Saved as a training example.", "prompts", prompt_id, "playground", job=job_id
    )
