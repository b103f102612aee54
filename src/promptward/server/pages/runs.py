"""The pages that list runs, show one run's failures, and compare runs."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from promptward.api.jobs import JobsApi
from promptward.errors import InvalidArgumentError
from promptward.presentation import runs as presentation
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.rendering import PAGE_SIZE, create_router, render_page

router = create_router()
RunIds = Annotated[list[str], Query(alias="run", max_length=10, default_factory=list)]


@router.get("/runs")
def show_runs(
    request: Request,
    workbench: EngineerWorkbench,
    prompt: str | None = None,
    kind: Literal["score", "optimization", "evaluation", "shadow"] | None = None,
    before: str | None = None,
) -> Response:
    jobs = [job for job in JobsApi(workbench).list_unfinished_jobs() if prompt in (None, job.subject)]
    result = workbench.runs.list(prompt, kind=kind, limit=PAGE_SIZE, before=before)
    return render_page(
        request, "runs.html", result=result, prompt_id=prompt, kind=kind, jobs=jobs, presentation=presentation
    )


@router.get("/runs/compare")
def compare_runs(request: Request, workbench: EngineerWorkbench, run_ids: RunIds, after: str | None = None) -> Response:
    """Show a table and a plot of the runs and, for two, the examples that changed from the older to the newer."""
    if len(run_ids := sorted(set(run_ids), key=lambda run_id: (len(run_id), run_id))) < 2:
        raise InvalidArgumentError("Select at least two runs to compare.")
    runs = [workbench.runs.show(run_id, limit=1) for run_id in run_ids]
    comparison = workbench.runs.compare(*run_ids, limit=PAGE_SIZE + 1, after=after) if len(runs) == 2 else None
    # Both lists end at the same example id, so that one cursor continues both.
    lists = (comparison.broken, comparison.fixed) if comparison else ()
    next_cursor = min((rows[PAGE_SIZE - 1].example_id for rows in lists if rows[PAGE_SIZE:]), default=None)
    return render_page(
        request,
        "run_comparison.html",
        runs=runs,
        comparison=comparison,
        next_cursor=next_cursor,
        presentation=presentation,
    )


@router.get("/runs/plot.png")
def plot_runs(workbench: EngineerWorkbench, run_ids: RunIds) -> Response:
    from promptward.presentation import run_plots

    runs = [workbench.runs.show(run_id, limit=1) for run_id in run_ids]
    return Response(run_plots.plot_runs(runs, "png"), media_type="image/png")


@router.get("/runs/{run_id}")
def show_run(
    request: Request,
    workbench: EngineerWorkbench,
    run_id: str,
    rows: Literal["failures", "all"] = "failures",
    label: str | None = None,
    predicted: str | None = None,
    after: str | None = None,
) -> Response:
    is_filtered = label is not None or predicted is not None
    only_failures = rows == "failures" and not is_filtered
    run = workbench.runs.show(
        run_id, failures=only_failures, label=label, predicted=predicted, limit=PAGE_SIZE, after=after
    )
    return render_page(
        request,
        "run.html",
        run=run,
        matrix=presentation.build_confusion_matrix(run, max_labels=12),
        selection={"rows": rows, "label": label, "predicted": predicted},
        is_filtered=is_filtered,
        presentation=presentation,
    )
