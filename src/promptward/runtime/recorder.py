"""Records calls, corrections, feedback and signals in the spool."""

import functools
import json
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Concatenate, get_args

from promptward.protocol.evidence import CaptureMoment, Privacy, SignalKind, find_limit_violation
from promptward.protocol.images import build_image_url, is_image_data_url
from promptward.protocol.secrets import may_contain_secret, remove_secrets
from promptward.protocol.spool import Spool
from promptward.protocol.texts import map_texts, redact_private_fields
from promptward.runtime.prompt import Prompt

NOT_RECORDED = ""  # the id of a call that was not sampled or could not be written


def emit_warning(message: str) -> None:
    with suppress(Warning):  # the application may have configured warnings to raise
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _warn_on_error[**P](method: Callable[Concatenate[Recorder, P], str]) -> Callable[Concatenate[Recorder, P], str]:
    @functools.wraps(method)
    def call_method(self: Recorder, /, *arguments: P.args, **options: P.kwargs) -> str:
        try:
            return method(self, *arguments, **options)
        except Exception as error:
            emit_warning(f"Promptward could not {method.__name__}: {error!r}")
            return NOT_RECORDED

    return call_method


class Recorder:
    """The recording methods of `Prompts`.

    No method raises or waits on the network. A failure is a `RuntimeWarning`, and the method returns `""`.
    Secrets are removed before a record is written.
    """

    def __init__(self, spool: Spool | None, sample: float, max_spool_bytes: int) -> None:
        self._spool = spool
        self._sample_rate = sample
        self._max_spool_bytes = max_spool_bytes

    @_warn_on_error
    def record(
        self,
        prompt: Prompt,
        inputs: Mapping[str, Any],
        output: Mapping[str, Any] | None = None,
        *,
        error: str | None = None,
        latency_ms: float | None = None,
        tokens: int | None = None,
        cost_usd: float | None = None,
        customer: str | None = None,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
        privacy: Privacy = "internal",
    ) -> str:
        """Record one model call. A failure is a `RuntimeWarning`, never an exception.

        Args:
            prompt: The prompt that `get` returned for this call.
            inputs: The input values, by field name. Undeclared fields are not recorded.
            output: The parsed output: a mapping, a `dspy.Prediction`, a Pydantic model, or the value of the only
                output field.
            error: The failure message, instead of `output`, if the call produced no valid output.
            latency_ms: The duration of the call, in milliseconds.
            tokens: The number of input and output tokens.
            cost_usd: The cost of the call, in US dollars.
            customer: The id of the customer whose data this is. `forget` erases records by it.
            group: An id shared by related calls, such as a conversation's. A group stays in one dataset split.
            tags: Labels by which results can be broken down, such as `{"tier": "free"}`.
            privacy: The privacy class: `public`, `internal` (the default) or `restricted`.

        Returns:
            The call's id, for `correct`, `feedback` and `signal`. It is `""` if the call was not sampled or could not
            be recorded.
        """
        call_id = os.urandom(12).hex()
        if int(call_id, 16) >= self._sample_rate * 16**24:
            return NOT_RECORDED
        images = {name: build_image_url(inputs[name], name) for name in prompt.image_inputs if inputs.get(name)}
        content = {
            "inputs": _select_declared_fields({**prompt.blank_inputs, **inputs, **images}, prompt.inputs),
            "output": None if output is None else _select_declared_fields(output, prompt.outputs),
            "error": _format_optional(error),
            "tags": tags and {str(name): str(value) for name, value in tags.items()},
            "group": _format_optional(group),
            "customer": _format_optional(customer),
        }
        if prompt.private_inputs:
            content = redact_private_fields(json.loads(_encode_json(content)), prompt.private_inputs)
        return self._write_record(
            "call",
            call_id,
            prompt_id=prompt.id,
            version=prompt.version,
            environment=prompt.environment,
            decision=build_decision(prompt),
            **content,
            latency_ms=None if latency_ms is None else float(latency_ms),
            tokens=None if tokens is None else int(tokens),
            cost_usd=None if cost_usd is None else float(cost_usd),
            privacy=_validate_literal(Privacy, privacy),
        )

    @_warn_on_error
    def correct(
        self,
        call_id: str,
        output: Mapping[str, Any],
        reason: str | None = None,
        *,
        person: str | None = None,
        moment: CaptureMoment = "final_acceptance",
    ) -> str:
        """Record the output that a person accepted for a call. A failure is a `RuntimeWarning`.

        Args:
            call_id: The id that `record` returned. An empty id is ignored.
            output: The corrected output, or the original if it was accepted. Omitted fields count as unchanged.
            reason: The person's explanation of the correction.
            person: The name of the person who made the correction.
            moment: When it was captured: `final_acceptance` (the default), `intermediate_save` or
                `post_run_correction`.

        Returns:
            `call_id`, or `""` if nothing was recorded.
        """
        details = {
            "reason": _format_optional(reason),
            "person": _format_optional(person),
            "capture_moment": _validate_literal(CaptureMoment, moment),
        }
        return self._write_record("trace", call_id, accepted=output, **details)

    @_warn_on_error
    def feedback(self, call_id: str, good: bool, reason: str | None = None, *, person: str | None = None) -> str:
        """Record a person's positive or negative rating of a call. A failure is a `RuntimeWarning`.

        Args:
            call_id: The id that `record` returned. An empty id is ignored.
            good: True for a positive rating, False for a negative one.
            reason: The person's explanation of the rating.
            person: The name of the person who gave the rating.

        Returns:
            `call_id`, or `""` if nothing was recorded.
        """
        return self._write_record(
            "trace",
            call_id,
            good=_validate_rating(good),
            reason=_format_optional(reason),
            person=_format_optional(person),
        )

    @_warn_on_error
    def signal(self, call_id: str, kind: SignalKind) -> str:
        """Record a signal of a task's importance. It never becomes a label. A failure is a `RuntimeWarning`.

        Args:
            call_id: The id that `record` returned. An empty id is ignored.
            kind: The event that occurred, such as `manual_rerun` or `task_abandoned_after_failure`.

        Returns:
            `call_id`, or `""` if nothing was recorded.
        """
        return self._write_record("signal", call_id, signal_kind=_validate_literal(SignalKind, kind))

    def _write_record(self, kind: str, call_id: str, **fields: object) -> str:
        if call_id == NOT_RECORDED:
            return call_id
        present_fields = {name: value for name, value in fields.items() if value is not None}
        line = _encode_json({"kind": kind, "call_id": call_id, "at": time.time(), **present_fields})
        if may_contain_secret(line.replace(call_id, "", 1)):  # the id itself looks like a token
            line = _encode_json(map_texts(json.loads(line), _remove_text_secrets, include_keys=True))
        self._append_line(line.encode(errors="replace"))
        return call_id

    def _append_line(self, line: bytes) -> None:
        if not self._spool:
            raise ValueError("the source is not a workspace, so connect() needs spool=DIRECTORY")
        if violation := find_limit_violation(line):
            self._spool.count_dropped_record()
            raise ValueError(f"the record was dropped because {violation}")
        if not self._spool.append(line, self._max_spool_bytes):
            raise OSError("the spool is full, or the record is too large; `promptward status` counts dropped records")


def _remove_text_secrets(text: str) -> str:
    return text if is_image_data_url(text) else remove_secrets(text)  # random bytes can resemble a credential


def _select_declared_fields(values: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return only the fields in `names`. Other fields could be private, and would defeat input deduplication."""
    has_fields = hasattr(values, "items") or hasattr(values, "model_dump")
    fields = _convert_to_builtin(values) if has_fields else {names[0]: values}
    if missing := [name for name in names if name not in fields]:
        raise ValueError(f"{', '.join(missing)} is missing")
    return {name: fields[name] for name in names}


def _format_optional(value: object) -> str | None:
    return None if value is None else str(value)


def _validate_rating(good: object) -> bool:
    if good not in (True, False):  # a rating of 2 stars is truthy, but is not positive feedback
        raise ValueError(f"good must be True or False, got {good!r}")
    return bool(good)


def _validate_literal(choices: object, value: str) -> str:
    if value not in get_args(choices):
        raise ValueError(f"{value!r} is not one of {', '.join(get_args(choices))}")
    return value


def build_decision(prompt: Prompt) -> dict[str, object] | None:
    if not prompt.choice:
        return None
    options, probability, unit = prompt.choice
    return {
        "options_considered": options,
        "selected_option": prompt.version,
        "propensity_score": probability,
        "unit": unit,
    }


def _convert_to_builtin(value: Any) -> Any:
    """Convert a `dspy.Prediction` or a Pydantic model to a dict, and any other value to a string."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return dict(value.items()) if hasattr(value, "items") else str(value)


_encode_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert_to_builtin
).encode
