"""The Python reference: the public classes and methods, their types, and the errors."""

import inspect
from annotationlib import Format
from collections import ChainMap
from functools import cache, cached_property
from tempfile import TemporaryDirectory
from typing import is_typeddict

from griffe import Docstring

from promptward import Repository, Workbench, errors, runtime, types
from promptward.runtime.testing import FakePrompts
from support.reference.markdown import escape_text, format_page, format_table

_TABLE_HEADERS = {"parameters": "Argument", "attributes": "Attribute", "raises": "Error"}
_ERROR_BASES = (errors.Refused, errors.NotFound, errors.Outage, errors.PromptwardError)


@cache
def list_public_classes():
    """Return the classes by section, and in each section by the name under which users reach them."""
    with TemporaryDirectory() as directory, Workbench.create(directory, empty=True) as workbench:
        attributes = {f"Workbench.{name}": type(getattr(workbench, name)) for name in list_public_members(Workbench)}
    namespaces = {name: owner for name, owner in attributes.items() if owner.__module__.startswith("promptward.api.")}
    return {
        "Workbench": {"Workbench": Workbench, **namespaces},
        "Repository": {"Repository": Repository},
        "Runtime": {"Prompts": runtime.Prompts, "Prompt": runtime.Prompt, "FakePrompts": FakePrompts},
    }


def list_public_members(owner):
    """Return the methods and properties of a class, including inherited ones, in the order of their definition."""
    names = dict.fromkeys(name for base in owner.__mro__[:-1] for name in vars(base) if not name.startswith("_"))
    members = {name: getattr(owner, name) for name in names}
    return {name: member for name, member in members.items() if inspect.isroutine(member) or _is_property(member)}


def parse_docstring(definition):
    return Docstring(inspect.getdoc(definition) or "").parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )


def list_documented(definition, kind):
    return [item for section in parse_docstring(definition) if section.kind == kind for item in section.value]


def describe_fields(record_type):
    """Return the description of each documented field, including the inherited ones."""
    bases = record_type.__orig_bases__ if is_typeddict(record_type) else record_type.__bases__
    inherited = [describe_fields(base) for base in bases if base.__module__.startswith("promptward.")]
    own = {item.name: item.description for item in list_documented(record_type, "attributes")}
    return dict(ChainMap(own, *inherited))


def get_signature(function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    return signature.replace(
        parameters=[parameter for name, parameter in signature.parameters.items() if name != "self"]
    )


def render_api():
    blocks = []
    for section, classes in list_public_classes().items():
        blocks.append(f"## {section}")
        if section == "Runtime":
            blocks += _render_member("runtime.connect", runtime.connect)
        for class_name, owner in classes.items():
            if class_name == section:
                blocks += [_format_signature(class_name, owner), *_render_docstring(owner)]
            else:
                blocks += [f"### {class_name}", *_render_docstring(owner)]
            for name, member in list_public_members(owner).items():
                blocks += _render_member(f"{class_name.removeprefix('Workbench.')}.{name}", member)
    introduction = (
        "Import `Workbench`, `Repository` and `runtime` from `promptward`. "
        "See also [types](python-types.md) and [errors](errors.md)."
    )
    return format_page("Python API", introduction, blocks)


def render_types():
    blocks = []
    for name in types.__all__:
        definition = getattr(types, name)
        blocks.append(f"## {name}")
        if inspect.isclass(definition):
            blocks += [escape_text(section.value) for section in parse_docstring(definition) if section.kind == "text"]
            rows = [(f"`{field}`", description) for field, description in describe_fields(definition).items()]
            blocks.append(format_table(["Attribute", "Meaning"], rows))
        else:
            blocks.append(f"`{_format_alias(definition)}`")
    introduction = (
        "The argument and result types of the [Python API](python-api.md). Import them from `promptward.types`."
    )
    return format_page("Python types", introduction, blocks)


def list_error_classes():
    return [
        value for value in vars(errors).values() if inspect.isclass(value) and issubclass(value, errors.PromptwardError)
    ]


def render_errors():
    rows = {base: [] for base in _ERROR_BASES}
    for error in list_error_classes():
        if error not in rows:
            base = next(base for base in _ERROR_BASES if issubclass(error, base))
            rows[base].append((f"`{error.__name__}`", f"`{error.code}`", inspect.getdoc(error).split("\n\n")[0]))
    blocks = []
    for base in reversed(_ERROR_BASES):
        summary = inspect.getdoc(base).split("\n\n")[0]
        blocks += [f"## {base.__name__}", summary, format_table(["Class", "Code", "Cause"], rows[base])]
    introduction = "Import these classes from `promptward.errors`. `--json` and the server return the code as `code`."
    return format_page("Errors", introduction, blocks)


def _is_property(member):
    return isinstance(member, property | cached_property)


def _render_member(name, member):
    signature = "" if _is_property(member) else _format_signature(name, member)
    return [f"#### {name}", signature, *_render_docstring(member)]


def _format_signature(name, function):
    signature = get_signature(function)
    parameters = [
        parameter.replace(default=_Source(parameter.default.__name__))
        if callable(parameter.default) and parameter.default is not parameter.empty
        else parameter
        for parameter in signature.parameters.values()
    ]
    text = signature.replace(parameters=parameters).format(max_width=80, quote_annotation_strings=False)
    return f"```text\n{name}{text.replace('builtins.', '')}\n```"


class _Source(str):
    """Text that a signature shows without quotes, in place of a function's `repr`, which has a memory address."""

    __repr__ = str.__str__


def _format_alias(alias):
    return repr(getattr(alias, "__value__", alias)).replace("typing.", "")


def _render_docstring(definition):
    blocks = []
    for section in parse_docstring(definition):
        kind = section.kind.value
        if kind == "text":
            blocks.append(escape_text(section.value))
        elif kind in _TABLE_HEADERS:
            rows = [(f"`{getattr(item, 'name', None) or item.annotation}`", item.description) for item in section.value]
            blocks.append(format_table([_TABLE_HEADERS[kind], "Cause" if kind == "raises" else "Meaning"], rows))
        elif kind in ("returns", "yields"):
            blocks.append(f"**{kind.title()}:** {escape_text(section.value[0].description)}")
        else:
            raise ValueError(f"The docstring of {definition} has an unsupported {kind} section.")
    return blocks
