"""Pins and instantiates a user's own DSPy module, and keeps it on the release's model."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from pydantic_core import to_jsonable_python

from promptward.errors import InvalidProgramError, PinnedFileChangedError, PromptwardError, UserCodeError
from promptward.programs.code.discovery import pin_code
from promptward.programs.code.loader import load_code
from promptward.programs.code.record import PythonCode
from promptward.programs.models.lm import PinnedLM
from promptward.protocol.digests import compute_digest

_OWN_MODEL_ADVICE = "which bypasses the release and the budget. Remove that, and name the model in the program's file."


def pin_module(root: Path, reference: str, data_patterns: Sequence[str]) -> PythonCode:
    code = pin_code(root, reference, data_patterns, lambda definition: _read_state(_instantiate(definition, reference)))
    for path, text in code.python_files.items():
        if line := _find_model_construction(text):
            raise InvalidProgramError(f"Line {line} of {path} creates a model inside forward, {_OWN_MODEL_ADVICE}")
    return code


def instantiate_module(code: PythonCode, root: Path) -> dspy.Module:
    """Return the pinned module, after verifying that nothing unpinned changed its demonstrations or tools."""
    with load_code(code, root) as definition:
        module = _instantiate(definition, code.reference)
    if code.state:
        state = _read_state(module)
        for kind in ("demos", "tools"):
            pinned: Any = code.state[kind]
            if names := sorted(name for name in pinned | state[kind] if pinned.get(name) != state[kind].get(name)):
                raise PinnedFileChangedError(
                    f"The {kind} of {code.reference} differ from those that were pinned ({', '.join(names)}). They "
                    "must be the same on every load: read them from a file in the workspace, and propose that."
                )
    return module


def _instantiate(definition: Any, reference: str) -> dspy.Module:
    try:
        module = definition.deepcopy() if isinstance(definition, dspy.Module) else definition()
    except PromptwardError:
        raise
    except Exception as error:
        raise UserCodeError(f"{reference}() failed: {error!r}") from error
    if not isinstance(module, dspy.Module) or not module.predictors():
        raise InvalidProgramError(f"{reference} must return a dspy.Module with at least one predictor.")
    if names := [name for name, predictor in module.named_predictors() if predictor.lm]:
        raise InvalidProgramError(f"The predictor {names[0]} of {reference} sets its own model, {_OWN_MODEL_ADVICE}")
    for _, part in module.named_sub_modules():
        if names := [name for name, value in vars(part).items() if isinstance(value, dspy.BaseLM)]:
            raise InvalidProgramError(f"The attribute {names[0]} of {reference} is a model, {_OWN_MODEL_ADVICE}")
    return module


def _read_state(module: dspy.Module) -> dict[str, Any]:
    predictors = dict(module.named_predictors())
    tools: dict[str, Any] = {}
    for _, part in module.named_sub_modules():
        for value in vars(part).values():
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            tools |= {tool.name: _describe_tool(tool) for tool in items if isinstance(tool, dspy.Tool)}
    return {
        "instructions": {name: predictor.signature.instructions for name, predictor in predictors.items()},
        "demos": {name: _describe_demos(predictor.demos) for name, predictor in predictors.items() if predictor.demos},
        "tools": tools,
    }


def _describe_tool(tool: dspy.Tool) -> Any:
    return to_jsonable_python({"description": tool.desc or "", "parameters": tool.args}, fallback=str)


def _describe_demos(demos: Sequence[Any]) -> str:
    rows = to_jsonable_python([dict(demo.items()) for demo in demos], fallback=_name_type, inf_nan_mode="strings")
    return f"{len(rows):,} rows, SHA-256 {compute_digest(rows)[:16]}"


def _name_type(value: object) -> str:
    return type(value).__name__  # the default repr has a memory address


def _find_model_construction(source: str) -> int | None:
    """Return the line on which `forward` calls `dspy.LM`. `ModelGuard` covers the other ways to choose a model."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.name in ("forward", "aforward"):
            for node in ast.walk(function):
                match node:
                    case ast.Call(func=ast.Attribute(attr="LM") | ast.Name(id="LM")):
                        return node.lineno
    return None


class UnpinnedModelCall(BaseException):
    """Not an `Exception`, which DSPy suppresses in a callback, and a user's module may catch."""

    def to_error(self, reference: str) -> InvalidProgramError:
        return InvalidProgramError(f"{reference} calls its own model {self}, {_OWN_MODEL_ADVICE}")


class ModelGuard(BaseCallback):
    """Aborts a call to any model except the release's, before the request is sent."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if not (isinstance(instance, PinnedLM) and instance.model == self._model_name):
            raise UnpinnedModelCall(instance.model)
