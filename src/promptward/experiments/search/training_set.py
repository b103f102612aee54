"""What can be learned about one predictor's task from the training examples, without a model call."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.search.folds import Folds
from promptward.experiments.search.labelled_rows import (
    MAX_POOL_SIZE,
    count_labels,
    find_label_fields,
    interleave_labels,
    select_quotable,
    sort_pool,
)
from promptward.programs.demos import Demo, DemoSet, Retrieval
from promptward.programs.release import Program
from promptward.protocol.demos import format_query
from promptward.protocol.retrieval import split_words
from promptward.protocol.schema import format_value

NEIGHBOUR_COUNT = 5
_MAX_ANALYZED_ROWS = 2000
_MAX_KEYWORDS = 6
_MIN_KEYWORD_SOURCES = 3  # a word from fewer customers or groups could identify one


class LabelProfile(NamedTuple):
    label: str
    rows: Sequence[Demo]
    keywords: Sequence[str]
    confused_with: str | None  # the label that its rows' nearest neighbours most often have instead


class TrainingSet:
    """One predictor's correct input and output pairs. `rows` is balanced across labels in every prefix."""

    def __init__(
        self, rows: Sequence[Demo], program: Program, examples: Mapping[str, PromptOptimizationExample], folds: Folds
    ) -> None:
        self.label_fields = find_label_fields(rows, program)
        self._all_rows = interleave_labels(rows, self.label_fields)
        self.rows = self._all_rows[:MAX_POOL_SIZE]
        self._examples = examples
        self._folds = folds

    @cached_property
    def quotable_rows(self) -> list[Demo]:
        return select_quotable(self._all_rows, self._examples)

    def build_pool(self, count: int, label_weight: float) -> DemoSet:
        if count_labels(self.quotable_rows, self.label_fields) == 1:
            label_weight = 0  # it would have no effect, and equivalent pools must compare equal
        retrieval = Retrieval(count=count, label_fields=self.label_fields, label_weight=label_weight)
        return DemoSet(rows=sort_pool(self.quotable_rows), retrieval=retrieval)

    def format_label(self, values: Mapping[str, Any]) -> str | None:
        """Return the categorical outputs in `values` as text, or None if the task has none."""
        labels = {name: values.get(name) for name in self.label_fields}
        if labels and len(self.rows[0].outputs) == 1:
            return format_value(*labels.values())
        return ", ".join(f"{name} = {format_value(value)}" for name, value in labels.items()) or None

    def find_neighbours(self, example_id: str, inputs: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return the fields of the most similar rows outside the example's fold, the most similar first."""
        pool = self._folds.exclude_related(self._analysis_pool, example_id)
        return list(reversed(pool.selector.select_demos(inputs)))

    @cached_property
    def _analysis_pool(self) -> DemoSet:
        retrieval = Retrieval(count=NEIGHBOUR_COUNT, label_fields=self.label_fields, label_weight=0)
        return DemoSet(rows=tuple(self.rows), retrieval=retrieval)

    @cached_property
    def neighbour_labels(self) -> list[tuple[Demo, list[str | None]]]:
        """A sample of the rows, each with its neighbours' labels. It is empty if the task has no labels."""
        rows = self.rows[:_MAX_ANALYZED_ROWS] if self.label_fields else []
        return [(row, list(map(self.format_label, self.find_neighbours(row.example_id, row.inputs)))) for row in rows]

    @cached_property
    def label_profiles(self) -> dict[str, LabelProfile]:
        """A profile of each label, the most often confused first."""
        rows_by_label: dict[str, list[Demo]] = defaultdict(list)
        for row in self.rows:
            if label := self.format_label(row.outputs):
                rows_by_label[label].append(row)
        confusions: dict[str | None, Counter[str | None]] = defaultdict(Counter)
        for row, labels in self.neighbour_labels:
            own_label = self.format_label(row.outputs)
            confusions[own_label].update(label for label in labels if label != own_label)
        word_counts = {label: self._count_word_sources(rows) for label, rows in rows_by_label.items()}
        total_counts = sum(word_counts.values(), Counter[str]())
        return {
            label: LabelProfile(
                label,
                rows_by_label[label],
                _select_keywords(word_counts[label], total_counts, len(rows_by_label[label]) / len(self.rows)),
                next((other for other, _ in confusions[label].most_common(1)), None),
            )
            for label in sorted(rows_by_label, key=lambda label: -confusions[label].total())
        }

    def _count_word_sources(self, rows: Sequence[Demo]) -> Counter[str]:
        """Count the distinct customers or groups that use each word."""
        words_by_source: dict[str, set[str]] = defaultdict(set)
        for row in rows:
            example = self._examples[row.example_id]
            words = split_words(format_query(row.inputs, list(row.inputs)))
            words_by_source[example.customer or example.group_key].update(filter(str.isalpha, words))
        return Counter(word for words in words_by_source.values() for word in words)


def _select_keywords(counts: Counter[str], total_counts: Counter[str], label_share: float) -> list[str]:
    """Return the words that are most overrepresented in a label, by their z-score under a binomial null."""
    scores = {
        word: (count - label_share * total_counts[word]) / math.sqrt(label_share * total_counts[word])
        for word, count in counts.items()
        if count >= _MIN_KEYWORD_SOURCES
    }
    significant_words = [word for word, score in scores.items() if score > 2 * math.sqrt(1 - label_share)]
    return sorted(significant_words, key=lambda word: (-scores[word], word))[:_MAX_KEYWORDS]
