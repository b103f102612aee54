"""The page on which a person labels a random sample of live calls by keyboard."""

from fastapi import Request, Response

from promptward.server.access import EngineerWorkbench
from promptward.server.pages.forms import SubmittedForm, describe_destination, read_fields
from promptward.server.pages.rendering import FormField, create_router, redirect_with_message, render_page

router = create_router()
_SAMPLE_SIZE = 20


@router.get("/prompts/{prompt_id}/label")
def show_next_call(request: Request, workbench: EngineerWorkbench, prompt_id: str, undo: str = "") -> Response:
    queue = workbench.datasets.next_to_label(prompt_id)
    return render_page(
        request, "labelling.html", prompt_id=prompt_id, queue=queue, trace_id=undo, sample_size=_SAMPLE_SIZE
    )


@router.post("/prompts/{prompt_id}/label/sample")
def draw_sample(request: Request, workbench: EngineerWorkbench, prompt_id: str) -> Response:
    calls = workbench.datasets.sample(prompt_id, _SAMPLE_SIZE)
    return redirect_with_message(request, f"Drew {len(calls)} calls at random.", "prompts", prompt_id, "label")


@router.post("/prompts/{prompt_id}/label/undo")
def undo_label(request: Request, workbench: EngineerWorkbench, prompt_id: str, trace_id: FormField) -> Response:
    workbench.datasets.undo_label(prompt_id, trace_id)
    return redirect_with_message(request, "Your answer was undone.", "prompts", prompt_id, "label")


@router.post("/prompts/{prompt_id}/label/{call_id}")
def label_call(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, call_id: str, form: SubmittedForm
) -> Response:
    if form.get("decision") == "skip":
        result = workbench.datasets.label(prompt_id, call_id, decision="skip")
        message = "Skipped."
    else:
        accepted = read_fields(form, "output")
        result = workbench.datasets.label(prompt_id, call_id, accepted, decision=None if accepted else "accept")
        message = f"Labelled. {describe_destination(result.split)}"
    return redirect_with_message(request, message, "prompts", prompt_id, "label", undo=result.trace_id)
