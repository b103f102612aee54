"""The page of the improver's issues and recommendations."""

from fastapi import Request, Response

from promptward.api.jobs import DiagnoseTask, ImproveTask, JobsApi, OptimizeTask
from promptward.presentation import improver
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.rendering import FormField, create_router, redirect_with_message, render_page

router = create_router()


@router.get("/improver")
def show_issues(request: Request, workbench: EngineerWorkbench, closed: bool = False) -> Response:
    jobs = JobsApi(workbench)
    job = next((job for job in jobs.list_recent_jobs() if isinstance(job.work, ImproveTask | DiagnoseTask)), None)
    issues = workbench.improver.issues(closed=closed)
    return render_page(
        request,
        "improver.html",
        issues=issues,
        closed=closed,
        presentation=improver,
        job=job and jobs.get_job(job.job_id),
    )


@router.post("/improver/scan")
def start_scan(request: Request, workbench: EngineerWorkbench) -> Response:
    JobsApi(workbench).submit_job(ImproveTask(scan_only=True))
    return redirect_with_message(request, "The scan has started. It calls no model.", "improver")


@router.post("/improver/{issue_id}/diagnose")
def start_diagnosis(request: Request, workbench: EngineerWorkbench, issue_id: str) -> Response:
    JobsApi(workbench).submit_job(DiagnoseTask(), issue_id)
    return redirect_with_message(request, f"The diagnosis of {issue_id} has started.", "improver")


@router.post("/improver/{recommendation_id}/accept")
def accept_recommendation(request: Request, workbench: EngineerWorkbench, recommendation_id: str) -> Response:
    recommendation = workbench.improver.accept(recommendation_id)
    if max_calls := recommendation.optimization_max_calls:
        job = JobsApi(workbench).submit_job(OptimizeTask(max_calls=max_calls), recommendation.target_prompt or "")
        return redirect_with_message(
            request, f"Accepted {recommendation_id}. Its optimization has started.", "jobs", job.job_id
        )
    if proposal_id := recommendation.proposal_id:
        return redirect_with_message(
            request, f"{recommendation_id} opened this proposal, which needs evaluation.", "proposals", proposal_id
        )
    return redirect_with_message(request, f"Accepted {recommendation_id}.", "improver")


@router.post("/improver/{name}/reject")
def reject_issue_or_recommendation(
    request: Request, workbench: EngineerWorkbench, name: str, reason: FormField = ""
) -> Response:
    workbench.improver.reject(name, reason)
    return redirect_with_message(request, f"Rejected {name}.", "improver")
