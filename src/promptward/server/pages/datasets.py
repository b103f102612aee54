"""The dataset browser, with its forms to upload, edit and delete examples."""

from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import Form, Request, Response, UploadFile

from promptward.errors import ConcurrentChangeError, InvalidInputError, PromptwardError
from promptward.presentation.review_page import format_value
from promptward.presentation.text import format_count
from promptward.server.access import EngineerWorkbench
from promptward.server.pages.forms import SubmittedForm, read_fields
from promptward.server.pages.rendering import PAGE_SIZE, FormField, create_router, redirect_with_message, render_page
from promptward.types import DatasetRow

router = create_router()


@router.get("/prompts/{prompt_id}/dataset")
def show_dataset(
    request: Request,
    workbench: EngineerWorkbench,
    prompt_id: str,
    search: str = "",
    label: str = "",
    split: Literal["", "train", "validation"] = "",
    after: str | None = None,
) -> Response:
    datasets = workbench.datasets
    result = datasets.rows(
        prompt_id, search=search, label=label or None, split=split or None, limit=PAGE_SIZE, after=after
    )
    selection = {"search": search, "label": label, "split": split}
    return render_page(
        request,
        "dataset.html",
        prompt_id=prompt_id,
        result=result,
        counts=datasets.count(prompt_id),
        selection=selection,
    )


@router.post("/prompts/{prompt_id}/dataset")
def upload_examples(
    request: Request,
    workbench: EngineerWorkbench,
    prompt_id: str,
    file: UploadFile,
    corrections: Annotated[bool, Form()] = False,
    relabel: Annotated[bool, Form()] = False,
) -> Response:
    name = PurePosixPath((file.filename or "").replace("\0", "")[-100:]).name.lstrip(".") or "upload"
    with TemporaryDirectory() as directory:
        (path := Path(directory, name)).write_bytes(file.file.read())
        try:
            result = workbench.datasets.import_file(prompt_id, path, corrections=corrections, relabel=relabel)
        except PromptwardError as error:
            error.args = (str(error).replace(str(path), name),)
            raise
    duplicate_count = result.duplicates + result.withheld
    counts = f"{result.added:,} added, {result.relabelled:,} relabelled, {duplicate_count:,} left out as duplicates"
    message = " ".join([f"{name}: {counts}.", *result.skipped[:1], *result.hints[:1]])
    return redirect_with_message(request, message, "prompts", prompt_id, "dataset")


def _format_fields(row: DatasetRow) -> dict[str, str]:
    """Return the values as a browser submits them when they are unchanged."""
    values = {name: "" if value is None else format_value(value) for name, value in (row.inputs | row.expected).items()}
    return {name: text.replace("\r\n", "\n").replace("\r", "\n") for name, text in values.items()}


@router.get("/prompts/{prompt_id}/dataset/{example_id}")
def show_example(request: Request, workbench: EngineerWorkbench, prompt_id: str, example_id: str) -> Response:
    row = workbench.datasets.row(prompt_id, example_id)
    return render_page(request, "example.html", prompt_id=prompt_id, row=row, values=_format_fields(row), error=None)


@router.post("/prompts/{prompt_id}/dataset/{example_id}")
def edit_example(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, example_id: str, form: SubmittedForm
) -> Response:
    row = workbench.datasets.row(prompt_id, example_id)
    values = read_fields(form, "field")
    changes = dict(values.items() - _format_fields(row).items())
    try:
        result = workbench.datasets.edit(prompt_id, example_id, changes, example_hash=str(form.get("example_hash")))
    except InvalidInputError as error:  # the form is shown again, so that nothing typed is lost
        return render_page(
            request,
            "example.html",
            400,
            prompt_id=prompt_id,
            row=row,
            values=_format_fields(row) | values,
            error=str(error),
        )
    assert result.row
    message = f"Saved. The dataset is at version {result.version[:12]}."
    return redirect_with_message(request, message, "prompts", prompt_id, "dataset", result.row.example_id)


@router.post("/prompts/{prompt_id}/dataset/{example_id}/delete")
def delete_example(
    request: Request, workbench: EngineerWorkbench, prompt_id: str, example_id: str, example_hash: FormField
) -> Response:
    if workbench.datasets.row(prompt_id, example_id).example_hash != example_hash:
        raise ConcurrentChangeError("The example has changed since it was shown. Nothing was deleted.")
    result = workbench.datasets.delete(prompt_id, example_id)
    message = f"Deleted {format_count(result.deleted, 'example')}. The dataset is at version {result.version[:12]}."
    return redirect_with_message(request, message, "prompts", prompt_id, "dataset")
