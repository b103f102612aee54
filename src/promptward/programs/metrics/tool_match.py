"""The `tool_match` metric, which compares tool calls."""

from collections.abc import Mapping
from typing import Any, Literal

from promptward.programs.metrics.base import MetricScore
from promptward.programs.metrics.field_metrics import TextMetric
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.schema import Schema

Call = Mapping[str, Any]


class ToolMatch(TextMetric):
    """The mean score of the calls, in any order. A missing or an extra call scores 0.

    A call to the right tool gets half for its name, and half for the fraction of its arguments that are right.
    """

    kind: Literal["tool_match"] = "tool_match"

    def find_type_conflict(self, schema: Schema) -> str | None:
        is_calls = schema.get("items", {}).get("properties", {}).keys() == {"name", "arguments"}
        return None if is_calls else "does not have the type tool_calls. Declare it so"

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        pairs = sorted(
            (-self._score_call(label, call), label_index, call_index)
            for label_index, label in enumerate(expected)
            for call_index, call in enumerate(actual)
            if label["name"] == call["name"]
        )
        missing = dict(enumerate(expected))
        extra = dict(enumerate(actual))
        total = 0.0
        errors = []
        for negated_score, label_index, call_index in pairs:
            if label_index in missing and call_index in extra:
                total -= negated_score
                errors += self._list_argument_errors(missing.pop(label_index), extra.pop(call_index))
        errors += [
            f"It should call {call['name']} with {format_canonical_json(call['arguments'])}."
            for call in missing.values()
        ]
        errors += [f"It should not call {call['name']}." for call in extra.values()]
        if not errors:
            return MetricScore(1, f"{name} is right.")
        return MetricScore(total / max(len(expected), len(actual)), " ".join(errors))

    def _score_call(self, label: Call, call: Call) -> float:
        argument_count = len(_get_arguments(label) | _get_arguments(call))
        return 1 - len(self._list_argument_errors(label, call)) / max(1, argument_count) / 2

    def _list_argument_errors(self, label: Call, call: Call) -> list[str]:
        expected = _get_arguments(label)
        actual = _get_arguments(call)
        return [
            f"{label['name']}.{key} should be {_format_argument(expected, key)}, not {_format_argument(actual, key)}."
            for key in sorted(expected | actual)
            if not self._is_equal(expected.get(key), actual.get(key))
        ]


def _get_arguments(call: Call) -> dict[str, Any]:
    """Return the arguments that are not null, because a model may write null for one that it omits."""
    return {key: value for key, value in call["arguments"].items() if value is not None}


def _format_argument(arguments: Mapping[str, Any], key: str) -> str:
    return format_canonical_json(arguments[key]) if key in arguments else "omitted"
