"""Finds what would stop a release from building its request: in its template, its tools or its response format."""

import re
from collections.abc import Iterator

from promptward.programs.release import Release
from promptward.prompts.lint import LintFinding
from promptward.protocol.interface import MAIN_PREDICTOR, VARIABLE_PATTERN
from promptward.protocol.template import ChatTemplate
from promptward.protocol.template_syntax import HISTORY, TemplateError
from promptward.protocol.tools import TOOLS_TEXT, parse_descriptions

_TEMPLATE_TAG = re.compile(r"\{%-? *(system|user|assistant|history|include|if|for)\b[^\n%]*%\}")


def lint_request(release: Release) -> Iterator[LintFinding]:
    if release.program.module:
        return
    text = release.texts[MAIN_PREDICTOR]
    try:
        template = release.interface.get_template(text)
    except TemplateError as error:
        yield LintFinding.from_error("invalid_template", str(error))
        return
    if not template and (tag := _TEMPLATE_TAG.search(text)):
        message = f"{tag[0]} would be sent as text. For a chat template, start the text with {{% system %}}"
        yield LintFinding(rule="literal_tag", severity="warning", message=message)
    problems = {
        "invalid_template": [*_find_image_problems(release, template), *_find_template_problems(release, template)],
        "invalid_tool_descriptions": list(_find_description_problems(release)),
        "unsupported_schema": list(_find_schema_problems(release)),
    }
    yield from (LintFinding.from_error(rule, message) for rule, messages in problems.items() for message in messages)


def _find_image_problems(release: Release, template: ChatTemplate | None) -> Iterator[str]:
    variables = VARIABLE_PATTERN.findall(release.texts[MAIN_PREDICTOR])
    roles = template.variable_roles if template else {name: {"system"} for name in variables}
    for name in release.program.image_inputs:
        if roles.get(name, set()) - {"user"}:
            yield f"{{{{{name}}}}} is an image, which only a user message can contain"


def _find_template_problems(release: Release, template: ChatTemplate | None) -> Iterator[str]:
    if not template:
        return
    fields = {field.name: field for field in release.program.inputs}
    for name in template.variables:
        if name not in fields:
            yield f"the variable {name} is not one of the inputs ({', '.join(fields)})"
        elif name in template.structured_variables and fields[name].json_schema.get("type") == "string":
            yield f"the template reads {name} as a list or an object, and its type is text"
    if HISTORY in template.markers and not any(field.history for field in fields.values()):
        yield "the template has {% history %}, and no input has the type history"
    if [marker for marker in template.markers if marker != HISTORY][-1:] == ["user"]:
        for name, field in fields.items():
            if not field.history and name not in template.variables:
                yield f"the template does not use the input {name}, so the model would not receive it"


def _find_description_problems(release: Release) -> Iterator[str]:
    if not release.program.tools:
        return
    try:
        keys = parse_descriptions(release.texts[TOOLS_TEXT]).keys()
    except ValueError as error:
        yield f"in {TOOLS_TEXT}, {error}"
    else:
        for key in sorted(keys - release.program.tool_descriptions.keys()):
            yield f"in {TOOLS_TEXT}, {key} is not a tool or a parameter"


def _find_schema_problems(release: Release) -> Iterator[str]:
    try:
        if release.program.structured_output:
            release.interface.output_format.build_request_fields()
    except ValueError as error:
        yield (
            f"{release.model.name} cannot enforce the schema, because {error}. "
            "Change that, or set structured_output = false in the program file"
        )
