"""Reads the form fields whose names come from a program: its inputs, outputs and texts."""

from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import FormData

_MAX_FIELD_BYTES = 10_000_000


async def _read_form(request: Request) -> FormData:
    return await request.form(max_part_size=_MAX_FIELD_BYTES)


SubmittedForm = Annotated[FormData, Depends(_read_form)]


def read_fields(form: FormData, prefix: str) -> dict[str, str]:
    """Return the fields named `prefix.NAME` by NAME. A browser sends every line break as CRLF."""
    return {
        name.removeprefix(f"{prefix}."): value.replace("\r\n", "\n")
        for name, value in form.items()
        if name.startswith(f"{prefix}.") and isinstance(value, str)
    }


def read_list(form: FormData, name: str) -> list[str]:
    return [value for value in form.getlist(name) if isinstance(value, str) and value]


def describe_destination(split: str | None) -> str:
    """Say where a label went."""
    if not split:
        return "It gave no example. `promptward dataset curate` lists the reason."
    return (
        "It is now in the holdout, which only the gate reads."
        if split == "holdout"
        else f"It is now a {split} example."
    )
