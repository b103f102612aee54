"""The review page, and its forms to evaluate, approve, reject and activate a proposal."""

from functools import partial
from typing import Annotated, Literal

from fastapi import Form, Request, Response, UploadFile
from fastapi.responses import RedirectResponse

from promptward.api.constants import PRODUCTION
from promptward.api.jobs import EvaluateTask, JobsApi
from promptward.api.workbench import Workbench
from promptward.common.timestamps import get_current_time
from promptward.errors import DigestMismatchError, InvalidFileError
from promptward.presentation import review as presentation
from promptward.presentation.review_page import IntervalChart, build_word_diffs, format_signed_rollback_command
from promptward.presentation.runs import format_estimate
from promptward.server.access import EngineerWorkbench, ReviewerWorkbench
from promptward.server.pages.mlflow import MlflowLinkResolver
from promptward.server.pages.rendering import (
    FormField,
    build_page_url,
    create_router,
    redirect_with_message,
    render_page,
)
from promptward.types import Consent, LiveRelease, Review

router = create_router()
_STAGING = "staging"


@router.get("/proposals/{proposal_id}")
def show_review(request: Request, workbench: EngineerWorkbench, proposal_id: str) -> Response:
    review = workbench.proposals.review(proposal_id)
    rows = review.samples.rows if review.samples else ()
    metrics = review.comparison.metrics if review.comparison else None
    jobs = JobsApi(workbench)
    environment_jobs = (job for job in jobs.list_recent_jobs() if job.environment == workbench.environment)
    job = next((job for job in environment_jobs if job.subject == proposal_id), None)
    # An environment may not exist until its first evaluation, so its other pages cannot be linked before that.
    is_new_environment = review.decision.needs_evaluation and workbench.environment not in _list_environments(workbench)
    return render_page(
        request,
        "review.html",
        page_url=partial(build_page_url, request, env=PRODUCTION if is_new_environment else None),
        review=review,
        presentation=presentation,
        word_diffs=build_word_diffs(review),
        metrics=metrics,
        interval=metrics and IntervalChart(metrics.task_success_rate_delta, *metrics.interval),
        losses=[row for row in rows if presentation.compute_score_change(row) < 0],
        wins=[row for row in rows if presentation.compute_score_change(row) > 0],
        sample_count=len(rows),
        job=job and jobs.get_job(job.job_id),
        has_several_environments=_has_several_environments(workbench),
        environments=sorted({PRODUCTION, _STAGING, workbench.environment, *_list_environments(workbench)}),
        live_releases=_list_live_releases(workbench, review),
        estimate=_estimate_evaluation(workbench, review),
        rollback_command=format_signed_rollback_command(review.decision.binding.subject, workbench.environment),
        has_mlflow_link=bool(metrics and workbench.settings.mlflow.enabled),
    )


def _list_environments(workbench: Workbench) -> set[str]:
    return {release.environment for release in workbench.releases.live_at(get_current_time())}


def _has_several_environments(workbench: Workbench) -> bool:
    return _list_environments(workbench) | {workbench.environment} != {PRODUCTION}


def _list_live_releases(workbench: Workbench, review: Review) -> list[LiveRelease]:
    """Return the active release and any canary of the proposal's prompt, in this environment."""
    payload = review.decision.binding
    releases = workbench.releases.live_at(get_current_time(), payload.subject) if payload.version else []
    return [release for release in releases if release.environment == workbench.environment]


def _estimate_evaluation(workbench: Workbench, review: Review) -> str:
    """Describe the cost of running both releases on the whole holdout and the review's examples."""
    if not (review.decision.needs_evaluation and review.baseline_version):
        return ""
    payload = review.decision.binding
    estimates = [
        workbench.experiments.estimate(payload.subject, version=version, split=split, limit=limit)
        for version in (review.baseline_version, payload.version)
        for split, limit in _list_evaluated_splits(workbench)
    ]
    return format_estimate(sum(estimates[1:], estimates[0]))


def _list_evaluated_splits(workbench: Workbench) -> list[tuple[Literal["holdout", "validation"], int | None]]:
    return [("holdout", None), ("validation", workbench.settings.review.examples)]


@router.get("/proposals/{proposal_id}/review.json")
def export_review(workbench: EngineerWorkbench, proposal_id: str) -> Response:
    review = workbench.proposals.review(proposal_id)
    headers = {"Content-Disposition": f'attachment; filename="{review.proposal.proposal_id}.json"'}
    return Response(review.to_canonical_json(), headers=headers, media_type="application/json")


@router.get("/proposals/{proposal_id}/mlflow")
def compare_in_mlflow(request: Request, workbench: EngineerWorkbench, proposal_id: str) -> Response:
    link_resolver: MlflowLinkResolver = request.app.state.mlflow
    url = link_resolver.find_comparison_url(workbench, proposal_id)
    return RedirectResponse(url, 303) if url else render_page(request, "mlflow.html")


@router.post("/proposals/{proposal_id}/evaluate")
def start_evaluation(request: Request, workbench: EngineerWorkbench, proposal_id: str) -> Response:
    JobsApi(workbench).submit_job(EvaluateTask(), proposal_id)
    return redirect_with_message(request, "The evaluation has started.", "proposals", proposal_id)


@router.post("/proposals/{proposal_id}/approve")
def approve_proposal(
    request: Request,
    workbench: ReviewerWorkbench,
    proposal_id: str,
    digest: FormField,
    unproven: FormField = "",
    regression: FormField = "",
    conditions: FormField = "",
) -> Response:
    review = workbench.proposals.review(proposal_id)
    if conditions and digest != review.digest:
        cause = workbench.proposals.describe_changes(proposal_id, conditions)
        raise DigestMismatchError(
            f"Cannot approve {review.title}: since this page was drawn, {cause}. Review it again."
        )
    workbench.proposals.approve(
        proposal_id, digest, accept_unproven=unproven or None, accept_regression=regression or None
    )
    return redirect_with_message(request, "You have approved it.", "proposals", proposal_id)


@router.post("/proposals/{proposal_id}/signature")
def add_signature(request: Request, workbench: ReviewerWorkbench, proposal_id: str, signature: UploadFile) -> Response:
    try:
        consent = Consent.model_validate_json(signature.file.read())
    except ValueError:
        raise InvalidFileError("The upload is not a .sig file written by `promptward sign`.") from None
    workbench.proposals.add_consent(proposal_id, consent)
    return redirect_with_message(request, "The signature was added to the journal.", "proposals", proposal_id)


@router.post("/proposals/{proposal_id}/reject")
def reject_proposal(
    request: Request, workbench: ReviewerWorkbench, proposal_id: str, reason: FormField = ""
) -> Response:
    workbench.proposals.reject(proposal_id, reason)
    scope = " in every environment" if _has_several_environments(workbench) else ""
    return redirect_with_message(request, f"You have rejected it{scope}.", "proposals", proposal_id)


@router.post("/proposals/{proposal_id}/activate")
def activate_proposal(
    request: Request,
    workbench: EngineerWorkbench,
    proposal_id: str,
    percent: Annotated[float | None, Form()] = None,
    expected_percent: Annotated[float, Form()] = 0,
) -> Response:
    review = workbench.proposals.activate(proposal_id, percent=percent, expected_percent=expected_percent)
    outcome = "is active" if percent is None else f"gets {percent:g}% of calls"
    title = review.title.removesuffix(f" in {workbench.environment}")
    return redirect_with_message(request, f"{title} {outcome} in {workbench.environment}.", "proposals", proposal_id)
