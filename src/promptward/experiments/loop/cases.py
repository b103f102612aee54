"""Reads a loop test's cases, and assigns each one to a split."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from promptward.datasets.examples.clusters import Clusters
from promptward.datasets.examples.example import SPLITS, PromptOptimizationExample, Split, compute_split
from promptward.datasets.examples.rows import ExampleRow
from promptward.datasets.io.columns import Selection
from promptward.datasets.io.example_reader import ExampleReader
from promptward.errors import InvalidStateError
from promptward.experiments.loop.definition import LoopTest
from promptward.programs.fields import FieldDeclaration
from promptward.programs.release import Program

_CASE_FIELDS = {"task": False, "artifact": False, "sources": True, "reference": True}  # whether each is optional


class LoopCase(NamedTuple):
    example: PromptOptimizationExample
    split: Split


def read_cases(test: LoopTest, root: Path, private_inputs: Collection[str]) -> list[LoopCase]:
    """Return the cases sorted by id, which is a stable pseudorandom order."""
    if test.cases_hash and test != test.pin_cases(root):
        raise InvalidStateError(
            f"{test.cases} has changed since its loop test was pinned.", next_step="promptward policy propose"
        )
    inputs = [
        FieldDeclaration(optional=optional, private=name in private_inputs).build_field(name)
        for name, optional in _CASE_FIELDS.items()
    ]
    program = Program(inputs=tuple(inputs), outputs=(FieldDeclaration().build_field("no_label"),))
    rows = ExampleReader(program, (), Selection(test.columns or {}, sheet=test.sheet)).read(root / test.cases)
    cases = {case.example.example_id: case for case in _assign_splits(rows)}
    return [cases[key] for key in sorted(cases)][: test.max_cases]


def _assign_splits(rows: Sequence[ExampleRow]) -> list[LoopCase]:
    """Split by a hash of the group or the artifact, so that editing other columns or adding cases moves no case.

    Near-duplicates take the earliest of their splits, so a new one can move a case out of the holdout, but never in.
    """
    from promptward.datasets.examples.near_duplicates import LabelledInput, find_near_duplicates

    artifacts = [
        PromptOptimizationExample(inputs={"artifact": row.example.inputs["artifact"]}, expected={}) for row in rows
    ]
    examples = [
        row.example.replace(group=row.example.group or artifact.near_key)
        for row, artifact in zip(rows, artifacts, strict=True)
    ]
    pairs = find_near_duplicates([LabelledInput(artifact.inputs, {}) for artifact in artifacts])
    clusters = Clusters((examples[left].group_key, examples[right].group_key) for left, right in pairs)
    requested_splits = {example.group_key: row.split for example, row in zip(examples, rows, strict=True) if row.split}
    splits: dict[str, Split] = {}
    for example, row in zip(examples, rows, strict=True):
        split = row.split or requested_splits.get(example.group_key) or compute_split(example.group_key)
        key = clusters.find_root(example.group_key)
        splits[key] = min(split, splits.get(key, split), key=SPLITS.index)
    return [LoopCase(example, splits[clusters.find_root(example.group_key)]) for example in examples]
