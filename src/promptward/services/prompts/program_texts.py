"""The texts that a program declares itself: a module's instructions, and the descriptions of tools."""

from collections.abc import Mapping
from typing import Any

from promptward.errors import UnsupportedOperationError
from promptward.programs.release import Program, Release
from promptward.protocol.interface import MAIN_PREDICTOR
from promptward.protocol.tools import TOOLS_TEXT, format_descriptions, parse_descriptions


def build_first_texts(program: Program, text: str) -> dict[str, str]:
    if program.module:
        return _get_instructions(program)
    return {MAIN_PREDICTOR: text} | (
        {TOOLS_TEXT: format_descriptions(program.tool_descriptions)} if program.tools else {}
    )


def merge_texts(release: Release, program: Program) -> tuple[dict[str, str], list[str]]:
    """Return the texts of `release` for `program`, and the names of those that both have changed.

    A declared text that was edited replaces the released one, unless that was itself changed by a proposal.
    """
    if program.module:
        return _merge_edits(_get_instructions(release.program), release.texts, _get_instructions(program))
    if len(release.predictor_names) > 1:
        raise UnsupportedOperationError(
            "A module with several predictors cannot become a single prompt. Create a new prompt."
        )
    texts = {MAIN_PREDICTOR: release.texts[release.predictor_names[0]]}
    if not program.tools:
        return texts, []
    released = parse_descriptions(release.texts[TOOLS_TEXT]) if release.program.tools else {}
    base = parse_descriptions(format_descriptions(release.program.tool_descriptions))
    declared = parse_descriptions(format_descriptions(program.tool_descriptions))
    descriptions, conflicts = _merge_edits(base, released, declared)
    is_unchanged = descriptions == released
    return texts | {
        TOOLS_TEXT: release.texts[TOOLS_TEXT] if is_unchanged else format_descriptions(descriptions)
    }, conflicts


def _get_instructions(program: Program) -> dict[str, str]:
    state: Any = program.module and program.module.state
    return dict(state["instructions"]) if state else {}


def _merge_edits(
    base: Mapping[str, str], released: Mapping[str, str], declared: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    merged = {
        name: text if released.get(name) == base.get(name) else released.get(name, text)
        for name, text in declared.items()
    }
    return merged, [name for name, text in declared.items() if base.get(name, text) != text != merged[name]]
