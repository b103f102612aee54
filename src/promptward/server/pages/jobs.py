"""Starts a score or an optimization after showing its cost, shows a job's progress, and stops a job."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, BeforeValidator, Field

from promptward.api.jobs import EvaluateTask, JobsApi, OptimizeTask, ScoreTask, ShadowTask
from promptward.errors import JobRefusedError
from promptward.presentation import runs as presentation
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.rendering import build_page_url, create_router, redirect_with_message, render_page

router = create_router()
_BlankAsNone = BeforeValidator(lambda value: value or None)


class JobSettings(BaseModel):
    kind: Literal["score", "optimize"] = "score"
    version: Annotated[str | None, _BlankAsNone] = None
    model: list[str] = Field(default_factory=list, max_length=10)
    split: Literal["train", "validation"] = "validation"
    limit: Annotated[int | None, _BlankAsNone] = Field(default=None, ge=1, le=10**9)
    max_calls: int = Field(default=400, ge=1, le=10**9)  # of an optimization


@router.get("/prompts/{prompt_id}/start")
def show_start_form(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, settings: Annotated[JobSettings, Query()]
) -> Response:
    prompt = workbench.prompts.show(prompt_id, settings.version)
    estimate = workbench.experiments.estimate(
        prompt_id,
        version=prompt.prompt_version,
        models=settings.model,
        split=settings.split,
        limit=settings.limit,
        calls=settings.max_calls if settings.kind == "optimize" else None,
    )
    values = {"settings": settings, "estimate": estimate, "models": workbench.settings.models}
    return render_page(request, "start.html", prompt=prompt, presentation=presentation, **values)


@router.post("/prompts/{prompt_id}/start")
def start_job(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, settings: Annotated[JobSettings, Form()]
) -> Response:
    task: OptimizeTask | ScoreTask = OptimizeTask(max_calls=settings.max_calls)
    if settings.kind == "score":
        task = ScoreTask(
            version=settings.version, split=settings.split, limit=settings.limit, models=tuple(settings.model)
        )
    job = JobsApi(workbench).submit_job(task, prompt_id)
    return redirect_with_message(request, f"{job.job_id} has started.", "jobs", job.job_id)


@router.get("/jobs/{job_id}")
def show_job(request: Request, workbench: EngineerWorkbench, job_id: str) -> Response:
    """Show the progress, and then redirect to the result."""
    job = JobsApi(workbench).get_job(job_id)
    result = job.result or {}
    if len(result.get("runs", ())) > 1:
        run_ids = [run["run_id"] for run in result["runs"]]
        return RedirectResponse(build_page_url(request, "runs", "compare", run=run_ids), 303)
    if job.state == "done" and "run_id" in result:
        return RedirectResponse(build_page_url(request, "runs", result["run_id"]), 303)
    if job.state == "done" and isinstance(job.work, EvaluateTask | ShadowTask):
        return RedirectResponse(build_page_url(request, "proposals", job.subject, env=job.environment), 303)
    return render_page(request, "job.html", job=job)


@router.post("/jobs/{job_id}/stop")
def stop_job(request: Request, workbench: EngineerWorkbench, job_id: str) -> Response:
    message = f"{job_id} had already ended."
    with suppress(JobRefusedError):
        JobsApi(workbench).cancel_job(job_id)
        message = f"{job_id} was stopped. Its replies are cached, so starting it again continues it."
    job = JobsApi(workbench).get_job(job_id)
    if isinstance(job.work, EvaluateTask):
        return redirect_with_message(request, message, "proposals", job.subject)
    return redirect_with_message(request, message, "jobs", job_id)
