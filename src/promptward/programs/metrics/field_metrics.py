"""The built-in metrics that compare outputs with labels or patterns, without a model call.

Changing the score that one of them returns requires a new `SCORING_VERSION`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from itertools import zip_longest
from statistics import fmean
from types import NoneType
from typing import Any, Literal

from pydantic import Field

from promptward.common.records import Record
from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.programs.metrics.phrases import contains_phrase
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.replies import iterate_unwrapped
from promptward.protocol.schema import (
    Schema,
    SchemaValidationError,
    format_value,
    is_same_json,
    list_types,
    parse_number,
)
from promptward.protocol.texts import fold_case, iterate_texts, normalize_unicode

_FLOAT_ROUNDING = 1e-9


class FieldMetric(Record):
    """Scores each output in `fields` with `_compare`, and averages the scores."""

    fields: tuple[str, ...] = Field(min_length=1)
    weight: float | None = Field(default=None, gt=0)

    @property
    def required_labels(self) -> set[str]:
        """The outputs that an example must have a label for."""
        return set(self.fields)

    def score(self, metric_input: MetricInput) -> MetricScore:
        scores = [self._score_field(metric_input, name) for name in self.fields]
        return MetricScore(
            self._combine([score.value for score in scores]), " ".join(score.feedback for score in scores)
        )

    def score_fields(self, metric_input: MetricInput) -> dict[str, float]:
        """Return the score of each field, for error analysis."""
        return {name: self._score_field(metric_input, name).value for name in self.fields}

    def validate_label(self, name: str, label: Any) -> None:
        """Raise `SchemaValidationError` if no output could be scored against `label`."""

    def find_type_conflict(self, schema: Schema) -> str | None:
        """Return the reason why this metric cannot score an output of type `schema`, if there is one."""
        return None

    def _score_field(self, metric_input: MetricInput, name: str) -> MetricScore:
        if name not in metric_input.output:
            return MetricScore(0, f"The output {name} is missing.")
        actual = metric_input.output[name]
        schema = metric_input.schemas.get(name, {})
        scores = (self._compare(name, label, actual, schema) for label in metric_input.list_accepted_labels(name))
        return max(scores, key=lambda score: score.value)

    def _combine(self, values: list[float]) -> float:
        return fmean(values)

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        """Score the value `actual` of output `name` against one label, `expected`."""
        raise NotImplementedError


class TextMetric(FieldMetric):
    ignore_case: bool = False

    def _normalize(self, value: Any) -> Any:
        """Normalize outer whitespace, line endings, Unicode forms and integral floats."""
        match value:
            case str():
                return (fold_case if self.ignore_case else normalize_unicode)(value.strip().replace("\r\n", "\n"))
            case float() if value.is_integer():
                return int(value)
            case Mapping():
                return {normalize_unicode(key): self._normalize(item) for key, item in value.items()}
            case list() | tuple():
                return [self._normalize(item) for item in value]
        return value

    def _is_equal(self, expected: Any, actual: Any) -> bool:
        return is_same_json(self._normalize(expected), self._normalize(actual))

    def _compare_whole(self, name: str, expected: Any, actual: Any) -> MetricScore:
        if self._is_equal(expected, actual):
            return MetricScore(1, f"{name} is right.")
        return MetricScore(
            0, f"{name} should be {format_canonical_json(expected)}, not {format_canonical_json(actual)}."
        )


class ExactMatch(TextMetric):
    """1 if every field equals its label, otherwise 0."""

    kind: Literal["exact_match"] = "exact_match"

    def _combine(self, values: list[float]) -> float:
        return min(values)

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        return self._compare_whole(name, expected, actual)


class FieldMatch(TextMetric):
    """The fraction of fields that equal their labels. A JSON object is scored key by key."""

    kind: Literal["field_match"] = "field_match"
    nested: bool | None = None  # score every value inside objects and lists, and treat a missing one as null

    def score_fields(self, metric_input: MetricInput) -> dict[str, float]:
        """With `nested`, return the mean score at each path, such as `order.items[].quantity`."""
        if not self.nested:
            return super().score_fields(metric_input)
        scores: dict[str, list[float]] = defaultdict(list)
        for name in self.fields:
            for path, expected, actual in _iterate_leaves(
                name, metric_input.expected.get(name), metric_input.output.get(name)
            ):
                scores[re.sub(r"\[\d+\]", "[]", path)].append(self._is_equal(expected, actual))
        return {path: fmean(values) for path, values in scores.items()}

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        if self.nested:
            scores = [self._compare_whole(*leaf) for leaf in _iterate_leaves(name, expected, actual)]
            feedback = " ".join(score.feedback for score in scores if not score.value) or f"{name} is right."
            return MetricScore(fmean(score.value for score in scores), feedback)
        if not (isinstance(expected, dict) and isinstance(actual, dict) and (expected or actual)):
            return self._compare_whole(name, expected, actual)
        scores = [self._compare_key(f"{name}.{key}", key, expected, actual) for key in sorted(expected | actual)]
        return MetricScore(fmean(score.value for score in scores), " ".join(score.feedback for score in scores))

    def _compare_key(self, path: str, key: str, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> MetricScore:
        if key not in actual:
            return MetricScore(0, f"{path} should be {format_canonical_json(expected[key])}, and is missing.")
        if key not in expected:
            return MetricScore(0, f"{path} should be absent, and is {format_canonical_json(actual[key])}.")
        return self._compare_whole(path, expected[key], actual[key])


class SetF1(TextMetric):
    """The F1 score of the output's items against the label's, ignoring order."""

    kind: Literal["set_f1"] = "set_f1"

    def find_type_conflict(self, schema: Schema) -> str | None:
        is_free_text = list_types(schema) == ["string"] and "enum" not in schema
        return "is text, so it has no items. Declare it as a list" if is_free_text else None

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        labels, items = (
            {format_canonical_json(item) for item in as_list(self._normalize(value))} for value in (expected, actual)
        )
        if labels == items:
            return MetricScore(1, f"{name} is right.")
        errors = {"lacks": labels - items, "should not have": items - labels}
        feedback = " ".join(f"{name} {error} {', '.join(sorted(keys))}." for error, keys in errors.items() if keys)
        return MetricScore(2 * len(labels & items) / (len(labels) + len(items)), feedback)


class Numeric(FieldMetric):
    """1 if the number is within the tolerance of the label, otherwise 0."""

    kind: Literal["numeric"] = "numeric"
    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=_FLOAT_ROUNDING, ge=0)

    def validate_label(self, name: str, label: Any) -> None:
        for alternative in as_list(label) or [label]:
            if _parse_fraction(alternative, name) is None:
                raise SchemaValidationError(
                    f"{name} should be a number for the metric numeric, and is {alternative!r:.60}"
                )

    def find_type_conflict(self, schema: Schema) -> str | None:
        types = set(list_types(schema))
        if types and not types & {"integer", "number", "string"}:
            return "is not a number or text. Declare it as a float"
        return None

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        label = _parse_fraction(expected, name)
        number = _parse_fraction(actual, name)
        if label is None:
            raise SchemaValidationError(f"the label of {name} should be a number for the metric numeric")
        # The default relative tolerance covers floating-point rounding, so it does not apply to integers.
        is_exact = self.relative_tolerance == _FLOAT_ROUNDING and label.is_integer() and number and number.is_integer()
        allowed = max(self.tolerance, 0 if is_exact else self.relative_tolerance * abs(label))
        if number is not None and abs(number - label) <= allowed * (1 + _FLOAT_ROUNDING):
            return MetricScore(1, f"{name} is right.")
        return MetricScore(
            0, f"{name} should be within {allowed:g} of {expected}, not {format_canonical_json(actual)}."
        )


class Contains(TextMetric):
    """The fraction of `phrases` that the output contains. Without `phrases`, the label supplies them."""

    kind: Literal["contains"] = "contains"
    phrases: tuple[str, ...] | None = Field(default=None, min_length=1)

    @property
    def required_labels(self) -> set[str]:
        return set() if self.phrases else set(self.fields)

    def validate_label(self, name: str, label: Any) -> None:
        if not self.phrases and not all(format_value(phrase).strip() for phrase in as_list(label)):
            raise SchemaValidationError(f"{name} has a blank phrase, which the metric contains cannot look for")

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        if not (phrases := self.phrases or as_list(expected)):
            return self._compare_whole(name, expected, actual)
        missing = [format_value(phrase) for phrase in phrases if not self._contains(actual, phrase, schema)]
        if not missing:
            return MetricScore(1, f"{name} is right.")
        return MetricScore(
            1 - len(missing) / len(phrases), f"{name} should contain {', '.join(map(format_canonical_json, missing))}."
        )

    def _contains(self, actual: Any, phrase: Any, schema: Schema) -> bool:
        if isinstance(actual, list) and any(self._contains(item, phrase, schema.get("items", {})) for item in actual):
            return True
        is_free_text = isinstance(actual, str) and "enum" not in schema
        if is_free_text or (self.phrases and isinstance(actual, dict)):
            texts = {format_value(actual), *iterate_texts(actual)}
            return any(contains_phrase(self._normalize(text), self._normalize(format_value(phrase))) for text in texts)
        return self._is_equal(phrase, format_value(actual) if self.phrases else actual)


class Regex(FieldMetric):
    """1 if `pattern` matches anywhere in the output, otherwise 0."""

    kind: Literal["regex"] = "regex"
    pattern: re.Pattern[str]

    @property
    def required_labels(self) -> set[str]:
        return set()

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        if self.pattern.search(format_value(actual)):
            return MetricScore(1, f"{name} has the right form.")
        return MetricScore(0, f"{name} should match the pattern {self.pattern.pattern}")


class ValidJson(FieldMetric):
    """1 if the output is valid JSON, otherwise 0."""

    kind: Literal["valid_json"] = "valid_json"

    @property
    def required_labels(self) -> set[str]:
        return set()

    def _compare(self, name: str, expected: Any, actual: Any, schema: Schema) -> MetricScore:
        try:
            # Serializing rejects NaN, which json.loads accepts but JSON does not allow.
            format_canonical_json(json.loads(format_value(actual)))
        except (ValueError, RecursionError) as error:
            return MetricScore(0, f"{name} is not valid JSON: {error}.")
        return MetricScore(1, f"{name} is valid JSON.")


def _iterate_leaves(path: str, expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path and both values of each scalar. A key that is null or missing on both sides is not a field."""
    children: list[tuple[str, Any, Any]] = []
    if {type(expected), type(actual)} <= {dict, NoneType}:
        labels, values = expected or {}, actual or {}
        keys = [key for key in sorted(labels | values) if (labels.get(key), values.get(key)) != (None, None)]
        children = [(f"{path}.{key}", labels.get(key), values.get(key)) for key in keys]
    elif {type(expected), type(actual)} <= {list, NoneType}:
        children = [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip_longest(expected or (), actual or ()))]
    for child in children:
        yield from _iterate_leaves(*child)
    if not children:
        yield (path, {}, {}) if type(expected) is type(actual) is dict else (path, expected, actual)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parse_fraction(value: Any, name: str) -> Fraction | None:
    """Parse `value` as a Fraction, because floats cannot distinguish large integers."""
    for text in iterate_unwrapped(format_value(value), name, is_choice=False):
        with suppress(SchemaValidationError):
            return Fraction(parse_number(text))
    return None
