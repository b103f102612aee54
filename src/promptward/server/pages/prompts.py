"""The overview page, and each prompt's page with its history and rollback form."""

from typing import Annotated

from fastapi import Query, Request, Response

from promptward.api.constants import PRODUCTION
from promptward.api.jobs import JobsApi
from promptward.api.workbench import Workbench
from promptward.common.timestamps import get_current_time
from promptward.errors import ConcurrentChangeError
from promptward.presentation.review_page import format_signed_rollback_command
from promptward.presentation.text import MODE_DESCRIPTIONS
from promptward.server.access import EngineerWorkbench, ReviewerWorkbench
from promptward.server.pages.rendering import PAGE_SIZE, FormField, create_router, redirect_with_message, render_page

router = create_router()
_MAX_REVIEWS = 20  # older proposals are listed without a status badge


@router.get("/")
def show_overview(request: Request, workbench: EngineerWorkbench) -> Response:
    status = workbench.releases.status()
    open_proposals = status.waiting[::-1]
    return render_page(
        request,
        "overview.html",
        status=status,
        mode_description=MODE_DESCRIPTIONS[status.mode],
        open_proposals=open_proposals,
        reviews={
            proposal.proposal_id: workbench.proposals.review(proposal.proposal_id)
            for proposal in open_proposals[:_MAX_REVIEWS]
        },
        environments=sorted({PRODUCTION, workbench.environment, *(release.environment for release in status.active)}),
        jobs=JobsApi(workbench).list_unfinished_jobs(),
    )


@router.get("/prompts/{prompt_id}")
def show_prompt(
    request: Request,
    workbench: EngineerWorkbench,
    prompt_id: str,
    skip: Annotated[int, Query(ge=0)] = 0,
    skip_entries: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Response:
    versions = workbench.prompts.history(prompt_id)[::-1]
    releases = workbench.releases.live_at(get_current_time(), prompt_id)
    entries = workbench.journal.log(prompt_id, last=skip_entries + PAGE_SIZE + 1)[::-1][skip_entries:]
    return render_page(
        request,
        "prompt.html",
        prompt=workbench.prompts.show(prompt_id),
        versions=versions[skip : skip + PAGE_SIZE],
        next_skip=skip + PAGE_SIZE if len(versions) > skip + PAGE_SIZE else None,
        canary=next((version for version in versions if version.active_state == "canary"), None),
        withdrawn=next(
            (release for release in releases if release.withdrawn and release.environment == workbench.environment),
            None,
        ),
        rollback_versions=workbench.releases.ways_back(prompt_id),
        is_signed_mode=workbench.policy.in_force().mode == "signed",
        rollback_command=format_signed_rollback_command(prompt_id, workbench.environment),
        journal_entries=entries[:PAGE_SIZE],
        next_skip_entries=skip_entries + PAGE_SIZE if entries[PAGE_SIZE:] else None,
        environments=sorted({PRODUCTION, workbench.environment, *(release.environment for release in releases)}),
        serving=_describe_serving(workbench, prompt_id),
    )


@router.post("/prompts/{prompt_id}/rollback")
def roll_back_prompt(
    request: Request,
    workbench: ReviewerWorkbench,
    prompt_id: str,
    to: FormField,
    reason: FormField = "",
    serving: FormField = "",
) -> Response:
    """Roll back to `to`. It is required, so that a double submission cannot roll back two versions."""
    if serving and serving != (current := _describe_serving(workbench, prompt_id)):
        raise ConcurrentChangeError(
            f"{workbench.environment} served {serving} when this page was drawn, and now serves {current}. "
            "Nothing was changed."
        )
    release = workbench.releases.rollback(prompt_id, reason, to=to)
    return redirect_with_message(
        request,
        f"Rolled back: {prompt_id} {release.prompt_version} is live in {workbench.environment}.",
        "prompts",
        prompt_id,
    )


def _describe_serving(workbench: Workbench, prompt_id: str) -> str:
    """Return the versions that serve calls in the environment. A canary's percentage does not matter to a rollback."""
    releases = workbench.releases.live_at(get_current_time(), prompt_id)
    in_environment = (release for release in releases if release.environment == workbench.environment)
    return " and ".join(release.prompt_version for release in in_environment if not release.withdrawn) or "nothing"
