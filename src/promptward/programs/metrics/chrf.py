"""chrF (Popović 2015), a reference-based metric for rewritten text that needs no judge."""

from typing import Literal

from promptward.programs.metrics.base import MetricInput, MetricScore
from promptward.programs.metrics.field_metrics import FieldMetric
from promptward.protocol.schema import Schema, format_value, list_types
from promptward.protocol.texts import normalize_unicode


class Chrf(FieldMetric):
    """The F-score of the character n-grams that the output shares with its closest reference."""

    kind: Literal["chrf"] = "chrf"

    def find_type_conflict(self, schema: Schema) -> str | None:
        return None if list_types(schema) == ["string"] else "is not text. Declare it as str"

    def _score_field(self, metric_input: MetricInput, name: str) -> MetricScore:
        from sacrebleu.metrics.chrf import CHRF

        if name not in metric_input.output:
            return super()._score_field(metric_input, name)
        output, *references = (
            normalize_unicode(format_value(text))
            for text in (metric_input.output[name], *metric_input.list_accepted_labels(name))
        )
        # sacreBLEU scores an empty output 0, even against an empty reference.
        if output.split() in (reference.split() for reference in references):
            return MetricScore(1, f"{name} is right.")
        score = CHRF().sentence_score(output, references).score
        return MetricScore(score / 100, f"{name} differs from the reference: chrF is {score:.0f} of 100.")
