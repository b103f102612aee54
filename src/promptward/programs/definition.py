"""`programs/<id>.toml`: a prompt's inputs, outputs, model and metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from promptward.common.files import read_toml
from promptward.common.records import Record
from promptward.errors import InvalidProgramError
from promptward.programs.code.record import PythonCode
from promptward.programs.fields import FieldDeclaration
from promptward.programs.metrics.registry import Metric, pin_metric
from promptward.programs.release import Program
from promptward.programs.tools import read_tools
from promptward.prompts.artifact import Mutability

ChangeClass = Literal[
    "mechanical",
    "content_change",
    "threshold_change",
    "method_change",
    "assurance_basis_change",
    "source_binding_change",
    "rubric_change",
    "scope_change",
    "policy_change",
    "graph_topology_change",
    "prompt_instruction_change",
    "strategy_change",
]
DEFAULT_MUTABILITY: tuple[Mutability, ...] = ("user_editable", "tie_recommendation", "dspy_gepa_candidate")


class ProgramFile(Record):
    model: str = "task"
    module: str | None = None
    data: tuple[str, ...] | None = None  # glob patterns of the files that the module reads after it has loaded
    mutable_by: tuple[Mutability, ...] = Field(default=DEFAULT_MUTABILITY, min_length=1)
    inputs: dict[str, str | FieldDeclaration]
    outputs: dict[str, str | FieldDeclaration]
    tools: str | tuple[dict[str, JsonValue], ...] | None = None  # a string is a .json file
    structured_output: bool | None = None  # defaults to whether an output's schema is a file or a model
    metric: dict[str, Any] = Field(default_factory=dict)
    demos: tuple[dict[str, JsonValue], ...] | None = None
    priors: bool | None = None  # whether lessons are passed to it
    side_effects: bool | None = None  # must be False before a module can be shadow-run
    loop_test: str | None = None  # the name of a file in experiments/
    edits: dict[str, ChangeClass] | None = None  # the change class of an edit, by field pattern

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_toml(path), path)

    @classmethod
    def from_flags(cls, inputs: Sequence[str], outputs: Sequence[str], **settings: object) -> Self:
        if settings.get("tools") and not any(flag.endswith(":tool_calls") for flag in outputs):
            outputs = ["tool_calls:tool_calls", *(outputs or ["reply"])]
        fields = {"inputs": _parse_declarations(inputs), "outputs": _parse_declarations(outputs)}
        return cls.parse(
            fields | {key: value for key, value in settings.items() if value},
            "The program",
            error_class=InvalidProgramError,
        )

    @model_validator(mode="after")
    def _set_default_metric(self) -> Self:
        if not self.metric:
            kind = "tool_match" if self.tools else "field_match" if self._is_structured else "exact_match"
            self.metric.update(kind=kind)
        return self

    @property
    def _is_structured(self) -> bool:
        has_schema_source = any(
            isinstance(field.json_schema, str) for field in _expand_declarations(self.outputs).values()
        )
        return has_schema_source and not self.module if self.structured_output is None else self.structured_output

    @property
    def private_inputs(self) -> list[str]:
        return [name for name, field in _expand_declarations(self.inputs).items() if field.private]

    def to_toml(self) -> str:
        import tomlkit
        from tomlkit.exceptions import ConvertError

        document = self.to_json_dict()
        # tomlkit would move sub-tables after the plain values, and the order of fields is part of a release.
        for fields in (document["inputs"], document["outputs"]):
            for name, declaration in fields.items():
                if isinstance(declaration, dict):
                    fields[name] = tomlkit.inline_table()
                    fields[name].update(declaration)
        try:
            return tomlkit.dumps(document)
        except ConvertError:
            raise InvalidProgramError(
                "A demo or a tool has a null value, which a program's TOML file cannot hold."
            ) from None

    def build_program(self, root: Path, known: Sequence[PythonCode] = ()) -> Program:
        """Build the program. Its module is executed and pinned, unless it is in `known`."""
        tools = read_tools(root, self.tools) if self.tools else None
        tool_names = [tool.name for tool in tools or ()]
        fields = {
            side: [field.build_field(name, root, tool_names) for name, field in _expand_declarations(declared).items()]
            for side, declared in (("inputs", self.inputs), ("outputs", self.outputs))
        }
        module = self._pin_module(root, known)
        options: dict[str, object] = {"demos": self.demos or (), "module": module, "priors": self.priors or None}
        options |= {"tools": tools, "structured_output": self._is_structured or None}
        program = Program.parse(fields | options, "The program", error_class=InvalidProgramError)
        if conflict := _find_feature_conflict(program):
            raise InvalidProgramError(f"The program is not valid: {conflict}.")
        return program

    def build_metric(self, root: Path, known: Sequence[PythonCode] = ()) -> Metric:
        call_names = [name for name, field in _expand_declarations(self.outputs).items() if field.type == "tool_calls"]
        defaults: dict[str, dict[str, Any]] = {"tool_match": {"fields": call_names or list(self.outputs)}}
        defaults |= {"field_match": {"nested": True}} if self._is_structured else {}
        return pin_metric(self.metric, list(self.outputs), root, known, defaults)

    def _pin_module(self, root: Path, known: Sequence[PythonCode]) -> PythonCode | None:
        if not self.module:
            if self.data:
                raise InvalidProgramError("`data` lists the files of a module, and the program has no `module`.")
            return None
        from promptward.programs.code.discovery import find_pinned_code

        if code := find_pinned_code(root, self.module, self.data or (), known):
            return code
        from promptward.programs.user_module import pin_module

        return pin_module(root, self.module, self.data or ())


def _find_feature_conflict(program: Program) -> str | None:
    call_count = sum(bool(field.tool_calls) for field in program.outputs)
    text_count = sum(field.json_schema.get("type") == "string" and field.is_free_text for field in program.outputs)
    if any(field.image for field in program.outputs) or any(field.tool_calls for field in program.inputs):
        return "only an input can be an image, and only an output can have the type tool_calls"
    if program.module and (program.tools or program.structured_output):
        return "a module's own adapter sends its tools and its response format"
    if call_count and not program.tools:
        return "it has an output of the type tool_calls, and no tools"
    if program.tools and (call_count != 1 or text_count > 1 or call_count + text_count < len(program.outputs)):
        return "with tools, the outputs are one of the type tool_calls and at most one of the type str"
    if program.tools and program.structured_output:
        return "it cannot have both tools and a structured output"
    if program.demos and not program.accepts_demos:
        return "demos cannot show tool calls or images"
    return None


def _expand_declarations(declared: Mapping[str, str | FieldDeclaration]) -> dict[str, FieldDeclaration]:
    return {name: FieldDeclaration(type=field) if isinstance(field, str) else field for name, field in declared.items()}


def _parse_declarations(flags: Sequence[str]) -> dict[str, str | FieldDeclaration]:
    declared = dict(map(FieldDeclaration.from_flag, flags))
    if len(declared) < len(flags):
        raise InvalidProgramError(f"Two of the fields {', '.join(flags)} have the same name.")
    return {
        name: field if field.choices or field.private or field.json_schema else field.type
        for name, field in declared.items()
    }
