"""Converts training examples to demonstrations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, zip_longest

from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.datasets.examples.labels import select_labels
from promptward.programs.demos import Demo, DemoSet
from promptward.programs.release import Program
from promptward.protocol.demos import format_label
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.schema import SchemaValidationError, validate_value

MAX_POOL_SIZE = 5000
MAX_DEMO_CHARACTERS = 3000


def build_demo(
    example: PromptOptimizationExample, program: Program, input_names: Collection[str], output_names: Collection[str]
) -> Demo | None:
    """Return `example` as a demonstration with these fields, or None if it lacks one or its label is not an output."""
    labels = select_labels(example.expected, program)
    has_history = any(example.inputs.get(field.name) for field in program.inputs if field.history)
    if has_history or not (
        output_names and set(input_names) <= example.inputs.keys() and set(output_names) <= labels.keys()
    ):
        return None
    try:
        outputs = {name: validate_value(labels[name], program.output_schemas[name], name) for name in output_names}
    except SchemaValidationError:
        return None
    inputs = {name: example.inputs[name] for name in input_names}
    return Demo(example_id=example.example_id, inputs=inputs, outputs=outputs)


def count_demo_characters(demo: Demo) -> int:
    return len(format_canonical_json([demo.inputs, demo.outputs]))


def find_label_fields(rows: Sequence[Demo], program: Program) -> tuple[str, ...]:
    """Return the outputs that are categories: those with declared choices, and those whose values mostly repeat."""
    names = list(rows[0].outputs) if rows else []
    min_rows_per_value = 2 if len(names) == 1 else 10  # several fields would split the rows into too many labels

    def is_categorical(name: str) -> bool:
        values = [format_canonical_json(value) for row in rows if (value := row.outputs.get(name)) not in (None, "")]
        return "enum" in program.output_schemas.get(name, {}) or 0 < len(set(values)) * min_rows_per_value <= len(
            values
        )

    return tuple(filter(is_categorical, names))


def count_labels(rows: Iterable[Demo], label_fields: Collection[str]) -> int:
    """Count the distinct labels. Rows that differ in which outputs are empty have different labels."""
    return len({format_label(row.outputs, label_fields) for row in rows})


def interleave_labels(rows: Iterable[Demo], label_fields: Collection[str]) -> list[Demo]:
    """Order `rows` so that every prefix is balanced across labels. The most frequent labels come first."""
    rows_by_label: dict[str, list[Demo]] = defaultdict(list)
    for row in rows:
        rows_by_label[format_label(row.outputs, label_fields)].append(row)
    columns = sorted(rows_by_label.values(), key=len, reverse=True)
    return [row for layer in zip_longest(*columns) for row in layer if row]


def select_quotable(rows: Iterable[Demo], examples: Mapping[str, PromptOptimizationExample]) -> list[Demo]:
    """Return the first `MAX_POOL_SIZE` rows that a release may contain."""
    quotable_rows = (
        row
        for row in rows
        if count_demo_characters(row) <= MAX_DEMO_CHARACTERS and examples[row.example_id].is_quotable
    )
    return list(islice(quotable_rows, MAX_POOL_SIZE))


def sort_pool(rows: Iterable[Demo]) -> tuple[Demo, ...]:
    """Sort by id, so that a refreshed pool has a small diff in releases.json."""
    return tuple(sorted(rows, key=lambda row: row.example_id))


def refresh_demo_set(demo_set: DemoSet, program: Program, train: Sequence[PromptOptimizationExample]) -> DemoSet:
    """Update `demo_set` from `train`: drop deleted examples and apply new labels. A pool also gains new examples."""
    examples = {example.example_id: example for example in train}
    template = demo_set.rows[0]
    rebuilt_rows = {
        example.example_id: row
        for example in train
        if (row := build_demo(example, program, list(template.inputs), list(template.outputs)))
    }
    if demo_set.retrieval and rebuilt_rows:
        rows = interleave_labels(sort_pool(rebuilt_rows.values()), demo_set.retrieval.label_fields)
        return demo_set.replace(rows=sort_pool(select_quotable(rows, examples)))
    # A row with fields that no example has came from a trace, and cannot be rebuilt without a model call.
    rows = [rebuilt_rows.get(row.example_id, row) for row in demo_set.rows if row.example_id in examples]
    return demo_set.replace(rows=select_quotable(rows, examples))
