"""The page of the signed-in person's training questions, lessons and casebook."""

from fastapi import Request, Response

from promptward.presentation.review_page import build_option_diffs
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.forms import SubmittedForm, describe_destination, read_fields
from promptward.server.pages.rendering import FormField, create_router, redirect_with_message, render_page

router = create_router()
_MAX_ROWS = 200


@router.get("/training")
def show_training_page(request: Request, workbench: EngineerWorkbench, find: str = "") -> Response:
    lessons = [lesson for lesson in reversed(workbench.lessons.list()) if find.casefold() in lesson.rule.casefold()]
    return render_page(
        request,
        "training.html",
        queue=workbench.training.questions(),
        lessons=lessons,
        entries=workbench.casebook.list()[::-1],
        build_option_diffs=build_option_diffs,
        max_rows=_MAX_ROWS,
        find=find,
        prompt_ids=list(workbench.prompts.list()),
    )


@router.post("/training/{query_id}/answer")
def answer_question(request: Request, workbench: EngineerWorkbench, query_id: str, form: SubmittedForm) -> Response:
    result = workbench.training.answer(
        query_id,
        str(form.get("option")),
        options_hash=str(form.get("options_hash")),
        output=read_fields(form, "output"),
    )
    if result.proposal_id:
        return redirect_with_message(request, "Your answer has opened this proposal.", "proposals", result.proposal_id)
    return redirect_with_message(
        request, f"Answered. {describe_destination(result.split) if result.split else ''}", "training"
    )


@router.post("/training/{query_id}/dismiss")
def dismiss_question(request: Request, workbench: EngineerWorkbench, query_id: str, option: FormField = "") -> Response:
    until_tomorrow = option == "tomorrow"
    workbench.training.dismiss(query_id, until_tomorrow=until_tomorrow)
    return redirect_with_message(
        request, f"It is hidden {'until tomorrow' if until_tomorrow else 'for 30 days'}.", "training"
    )


@router.post("/lessons")
def teach_lesson(
    request: Request, workbench: EngineerWorkbench, rule: FormField = "", prompt_id: FormField = ""
) -> Response:
    result = workbench.lessons.teach(prompt_id or None, rule, verbatim=True)
    return redirect_with_message(request, f"Saved {result.lesson_id}, for your own calls.", "training")


@router.post("/lessons/{lesson_id}/retract")
def retract_lesson(request: Request, workbench: EngineerWorkbench, lesson_id: str, reason: FormField = "") -> Response:
    workbench.lessons.retract(lesson_id, reason)
    return redirect_with_message(request, f"Retracted {lesson_id}.", "training")


@router.post("/lessons/{lesson_id}/share")
def share_lesson(request: Request, workbench: EngineerWorkbench, lesson_id: str, wording: FormField = "") -> Response:
    result = workbench.lessons.share(lesson_id, wording=wording)
    return redirect_with_message(request, f"This proposal would share {lesson_id}.", "proposals", result.proposal_id)


@router.post("/casebook/{entry_id}/confirm")
def confirm_entry(request: Request, workbench: EngineerWorkbench, entry_id: str) -> Response:
    entry = workbench.casebook.confirm(entry_id)
    return redirect_with_message(request, f"{entry.memory_id} is marked as relevant.", "training")


@router.post("/casebook/{entry_id}/reject")
def reject_entry(request: Request, workbench: EngineerWorkbench, entry_id: str) -> Response:
    entry = workbench.casebook.reject(entry_id)
    return redirect_with_message(request, f"{entry.memory_id} is marked as not relevant.", "training")
