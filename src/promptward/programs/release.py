"""A release: everything that determines a program's behaviour."""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Self

import pydantic
from pydantic import JsonValue, model_validator

from promptward.common.records import Record
from promptward.programs.code.record import PythonCode
from promptward.programs.demos import Demo, DemoSet
from promptward.programs.fields import Field
from promptward.programs.tools import Tool
from promptward.protocol.interface import (
    ADAPTER,
    CHAT_ADAPTER,
    EXTENDED_ADAPTER,
    MAIN_PREDICTOR,
    PromptInterface,
    expand_texts,
)
from promptward.protocol.priors import PRIORS_FIELD, format_shared_lessons
from promptward.protocol.schema import Schema, validate_value
from promptward.protocol.template_syntax import is_chat_template
from promptward.protocol.tools import list_descriptions
from promptward.workspace import ModelSettings


class Program(Record):
    inputs: tuple[Field, ...] = pydantic.Field(min_length=1)
    outputs: tuple[Field, ...] = pydantic.Field(min_length=1)
    demos: tuple[dict[str, JsonValue], ...] = ()
    module: PythonCode | None = None
    priors: bool | None = None  # whether lessons are passed to it
    tools: tuple[Tool, ...] | None = None
    structured_output: bool | None = None  # whether the provider is asked to enforce the outputs' schema

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        names = [field.name.casefold() for field in (*self.inputs, *self.outputs)]
        if len(set(names)) < len(names):
            raise ValueError("two fields have the same name")
        if self.priors and PRIORS_FIELD in names:
            raise ValueError("a program that takes priors cannot also have a field named priors")
        history_count = sum(bool(field.history) for field in self.inputs)
        if history_count > 1 or history_count == len(self.inputs) or any(field.history for field in self.outputs):
            raise ValueError(
                "a program can have at most one history field, which must be an input and not the only one"
            )
        if any(field.private or field.optional for field in self.outputs):
            raise ValueError("only an input can be private or optional")
        if self.demos and self.module:
            raise ValueError("a Python module sets its own demos")
        demo_schemas = {field.name: field.json_schema for field in (*self.inputs, *self.outputs) if not field.history}
        for number, demo in enumerate(self.demos, start=1):
            validate_value(
                demo,
                {"properties": demo_schemas, "required": list(demo_schemas), "additionalProperties": False},
                f"demo {number}",
            )
        return self

    @property
    def input_names(self) -> list[str]:
        return [field.name for field in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [field.name for field in self.outputs]

    @cached_property
    def output_schemas(self) -> dict[str, Schema]:
        return {field.name: field.json_schema for field in self.outputs}

    @property
    def private_inputs(self) -> list[str]:
        return [field.name for field in self.inputs if field.private]

    @property
    def adapter(self) -> str:
        return "dspy" if self.module else ADAPTER

    @property
    def extended_adapter(self) -> str:
        return "dspy/2" if self.module else EXTENDED_ADAPTER

    @property
    def image_inputs(self) -> list[str]:
        return [field.name for field in self.inputs if field.image]

    @property
    def accepts_demos(self) -> bool:
        return not (self.tools or self.image_inputs)

    @property
    def tool_descriptions(self) -> dict[str, str]:
        """The declared description of each tool and parameter, by its key in a release's text."""
        return list_descriptions([tool.to_json_dict() for tool in self.tools or ()])


class ModelPin(Record):
    name: str
    parameters: dict[str, JsonValue]

    @classmethod
    def from_settings(cls, settings: ModelSettings) -> Self:
        return cls(name=settings.name, parameters=settings.sampling_parameters)


class SharedLesson(Record):
    lesson_id: str
    rule: str
    sets: dict[str, str] | None = None


class Snippet(Record):
    version: int
    text: str


class Release(Record):
    prompt_id: str
    texts: dict[str, str]  # by predictor, and for a program with tools also their descriptions
    program: Program
    adapter: str
    model: ModelPin
    lessons: tuple[SharedLesson, ...] | None = None
    demos: dict[str, DemoSet] | None = None  # by predictor; sent after those that the program defines
    reasoning: tuple[str, ...] | None = None  # the predictors that are asked to reason before they answer
    snippets: dict[str, Snippet] | None = None  # those that the chat template includes, directly or not

    @cached_property
    def interface(self) -> PromptInterface:
        demo_set = (self.demos or {}).get(MAIN_PREDICTOR)
        document = self.model_dump(mode="json", exclude_none=True, exclude={"demos"})
        return PromptInterface(document, demo_set.selector if demo_set else None)

    @cached_property
    def demo_example_ids(self) -> set[str]:
        return {demo.example_id for demo in self.iter_demos()}

    @property
    def uses_retrieval(self) -> bool:
        return any(demo_set.retrieval for demo_set in (self.demos or {}).values())

    def iter_demos(self) -> Iterator[Demo]:
        return (demo for demo_set in (self.demos or {}).values() for demo in demo_set.rows)

    def replace_prompting(self, demos: Mapping[str, DemoSet], reasoning: Iterable[str]) -> Self:
        """Return a copy with `demos` and `reasoning`, and the adapter that they require."""
        demos = {predictor: demo_set for predictor, demo_set in demos.items() if demo_set.rows}
        return self.replace(demos=demos or None, reasoning=tuple(sorted(reasoning)) or None).update_adapter()

    def update_adapter(self) -> Self:
        """Return the release with the oldest adapter that has its features. A release on plain/1 stays there."""
        program = self.program
        if not program.module and (self.is_chat_template or program.structured_output or not program.accepts_demos):
            adapter = CHAT_ADAPTER
        elif self.is_extended:
            adapter = program.extended_adapter
        else:
            adapter = program.adapter if self.adapter in (CHAT_ADAPTER, program.extended_adapter) else self.adapter
        return self if adapter == self.adapter else self.replace(adapter=adapter)

    @property
    def is_chat_template(self) -> bool:
        return not self.program.module and is_chat_template(self.texts[MAIN_PREDICTOR])

    @property
    def expanded_texts(self) -> dict[str, str]:
        """The texts with the snippets inserted."""
        return expand_texts(self.model_dump(include={"texts", "adapter", "snippets"})) if self.snippets else self.texts

    @property
    def predictor_names(self) -> list[str]:
        return list(self.texts) if self.program.module else [MAIN_PREDICTOR]

    @property
    def is_extended(self) -> bool:
        return bool(self.demos or self.reasoning)

    def exclude_demos(self, example_ids: Container[str]) -> Self:
        """Return a copy without the demonstrations that came from `example_ids`."""
        demos = {name: demo_set.exclude_examples(example_ids) for name, demo_set in (self.demos or {}).items()}
        return self.replace_prompting(demos, self.reasoning or ())

    @cached_property
    def priors(self) -> str:
        return format_shared_lessons(lesson.to_json_dict() for lesson in self.lessons or ())

    @property
    def text(self) -> str:
        """The prompt text. With several predictors, each one's text under a heading with its name."""
        if len(self.texts) == 1:
            return next(iter(self.texts.values()))
        return "\n\n".join(f"## {predictor}\n{text}" for predictor, text in sorted(self.texts.items()))
