"""A prompt's examples in the store."""

import heapq
import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import ColumnElement, func, insert, select, update

from promptward.datasets.examples.deletions import load_deleted_examples
from promptward.datasets.examples.example import SPLITS, PromptOptimizationExample, Split
from promptward.datasets.examples.holdout_duplicates import (
    EXCLUDED,
    NEAR_KEY,
    HoldoutDuplicates,
    IdPair,
    format_near_key,
)
from promptward.datasets.examples.rows import PackedRow, TableSource, build_invalid_rows_error
from promptward.datasets.examples.split_assignment import SplitAssigner
from promptward.errors import StoreCorruptionError
from promptward.protocol.digests import compute_digest, compute_text_digest
from promptward.store import Reader
from promptward.store.rows import delete_matching, select_matching, split_batches, stream_rows
from promptward.store.tables import examples

_column = examples.c
_LABELS_KEY = "accepted_or_corrected_output"  # in `content`

type ExampleFilter = Callable[[dict[str, Any], dict[str, Any]], bool]  # receives the inputs and the labels


class ImportCounts(NamedTuple):
    added: int
    duplicates: int
    relabelled: int
    withheld: int  # corrections whose group or near-duplicate is in validation or the holdout


class _KnownLabel(NamedTuple):
    label_hash: str
    frozen: bool
    line: int | None  # None for a stored example


class ExampleState(NamedTuple):
    expected: dict[str, Any]
    record_hash: str  # unlike `content_hash`, includes provenance and feedback
    split: Split
    frozen: bool
    imported: bool
    is_eligible_for_gate: bool


class NearDuplicates(NamedTuple):
    dataset_version: str  # the version that was searched
    pairs: list[IdPair]


class Dataset:
    def __init__(self, session: Reader, prompt_id: str) -> None:
        self._session = session
        self._connection = session.connection
        self._prompt_id = prompt_id
        self._in_dataset = _column.prompt_id == prompt_id
        self._in_holdout = self._in_dataset & (_column.split == "holdout")
        self.holdout_duplicates = HoldoutDuplicates(session, prompt_id)

    def iter_examples(self, split: Split, limit: int | None = None) -> Iterator[PromptOptimizationExample]:
        """Yield the examples of `split` by id, which is a hash: the order is pseudorandom and stable."""
        return self._load(_column.split == split, limit)

    def sample_examples(self, split: Split, size: int | None, seed: int) -> list[PromptOptimizationExample]:
        """Return `size` examples of `split` at random, or all. With one seed, a larger sample includes a smaller."""
        if size is None:
            return list(self.iter_examples(split))
        ids = self._connection.scalars(select(_column.example_id).where(self._in_dataset, _column.split == split))
        chosen = heapq.nsmallest(size, ids, key=lambda example_id: compute_text_digest(f"{seed} {example_id}"))
        return [example for batch in split_batches(chosen) for example in self._load(_column.example_id.in_(batch))]

    def iter_all_examples(
        self, predicate: ExampleFilter = lambda _inputs, _expected: True
    ) -> Iterator[tuple[Split, PromptOptimizationExample]]:
        """Yield the examples that `predicate` accepts, unordered. This includes the holdout, so it is for the gate."""
        query = select(_column.split, _column.content).where(self._in_dataset)
        for split, content in stream_rows(self._connection, query):
            fields = from_json(content)
            if predicate(fields["input_context"], fields[_LABELS_KEY]):
                yield split, PromptOptimizationExample.model_validate_json(content)

    def iter_labels(self) -> Iterator[dict[str, Any]]:
        """Yield every example's `expected`, unordered, without the cost of validating the examples."""
        contents = stream_rows(self._connection, select(_column.content).where(self._in_dataset)).scalars()
        return (from_json(content)[_LABELS_KEY] for content in contents)

    def count_by_split(self) -> dict[str, int]:
        query = select(_column.split, func.count()).where(self._in_dataset).group_by(_column.split)
        return dict.fromkeys(SPLITS, 0) | dict(self._connection.execute(query).all())

    def compute_version(self) -> str:
        return compute_digest({split: self._list_hashes(split) for split in SPLITS})

    def count_groups_by_split(self) -> dict[str, int]:
        group_count = func.count(_column.group_key.distinct())
        query = select(_column.split, group_count).where(self._in_dataset).group_by(_column.split)
        return dict.fromkeys(SPLITS, 0) | dict(self._connection.execute(query).all())

    def count_unfrozen_holdout(self) -> int:
        """Count the holdout examples that no evaluation has used."""
        query = select(func.count()).where(self._in_holdout, _column.frozen_in.is_(None))
        return self._connection.execute(query).scalar_one()

    def list_holdout_ids(self) -> set[str]:
        return set(self._connection.scalars(select(_column.example_id).where(self._in_holdout)))

    def freeze_holdout(self) -> tuple[str, int]:
        """Mark all current holdout examples as frozen, and return the holdout version and size."""
        hashes = self._list_hashes("holdout")
        version = compute_digest(hashes)
        self._connection.execute(update(examples).where(self._in_holdout).values(frozen_in=version))
        return version, len(hashes)

    def load_frozen_holdout(self, version: str, erased_hashes: Collection[str]) -> list[PromptOptimizationExample]:
        """Load the holdout and verify it against `version`, allowing for the journalled `erased_hashes`."""
        holdout = list(self._load((_column.split == "holdout") & (_column.frozen_in == version)))
        if compute_digest(sorted([*erased_hashes, *(example.content_hash for example in holdout)])) != version:
            raise StoreCorruptionError(f"examples of {self._prompt_id}'s frozen holdout are missing or were altered")
        return holdout

    def retire_holdout(self, version: str) -> None:
        """Move the holdout frozen as `version` to training, with every group that has a near-duplicate in it."""
        self.holdout_duplicates.ensure_scanned()
        rows = self.holdout_duplicates.list_rows()
        used_keys = {key for row in rows if row.frozen_in == version for key in (row.near_key, row.cluster_id)}
        groups = {row.group_key for row in rows if row.near_key in used_keys or row.cluster_id in used_keys}
        for batch in split_batches(groups):
            statement = update(examples).where(self._in_holdout, _column.group_key.in_(batch))
            self._connection.execute(statement.values(split="train"))
        retired_clusters = {row.cluster_id for row in rows if row.group_key in groups}
        remaining = (row for row in rows if row.group_key not in groups and row.cluster_id in retired_clusters)
        self.holdout_duplicates.save_marks({row.example_id: EXCLUDED for row in remaining})

    def find_near_duplicates(self, rows: Sequence[PackedRow]) -> NearDuplicates:
        """Find the pairs for `add_rows`. This takes seconds on a large dataset, and needs no write lock."""
        stored_hashes = set(self._connection.scalars(select(_column.content_hash).where(self._in_dataset)))
        new_rows = [row for row in rows if row.content_hash not in stored_hashes]
        del stored_hashes
        dataset_version = self.compute_version()
        pairs = self.holdout_duplicates.find_pairs(new_rows) if new_rows else []
        return NearDuplicates(dataset_version, pairs)

    def add_rows(
        self,
        source: TableSource,
        rows: Sequence[PackedRow],
        near_duplicates: NearDuplicates,
        *,
        corrections: bool,
        relabel: bool,
    ) -> ImportCounts:
        """Add all rows, or raise InvalidRowsError and add none if any row has a label or split conflict."""
        self.holdout_duplicates.ensure_scanned()
        if near_duplicates.dataset_version != self.compute_version():
            near_duplicates = self.find_near_duplicates(rows)
        pairs = near_duplicates.pairs
        known_labels = self._load_known_labels()
        assigner = self._build_assigner(rows, pairs)
        deleted_ids = {deleted.example_id for deleted in load_deleted_examples(self._session, self._prompt_id)}
        new_rows = []
        relabelled = []
        errors = []
        duplicate_count = 0
        withheld_count = 0
        # Rows with an explicit split go first, so that the rest of their group is assigned the same split.
        for row in sorted(rows, key=lambda row: row.split is None):
            previous = known_labels.get(row.example_id)
            group_split = assigner.get_group_split(row)
            copy_split = assigner.get_copy_split(row)
            split = row.split or ("train" if corrections else assigner.choose_split(row))
            if split == "holdout" and row.example_id in deleted_ids and not previous:
                split = "train"  # it was visible before it was deleted
            if previous and previous.label_hash == row.label_hash:
                duplicate_count += 1
            elif previous and (error := _find_relabel_error(previous, relabel, source)):
                errors.append((row.line, error))
            elif corrections and not assigner.can_add_to("train", row):
                withheld_count += 1
            elif previous:
                relabelled.append(row)
            elif row.has_group and group_split not in (None, split):
                errors.append((row.line, f"has the split {split}, but the rest of its group is in {group_split}"))
            elif copy_split not in (None, split):
                duplicate_count += 1  # a near-duplicate in another split would leak the label
            else:
                assigner.add(row.group_key, row.near_key, split)
                new_rows.append((row, split))
            known_labels[row.example_id] = _KnownLabel(row.label_hash, bool(previous and previous.frozen), row.line)
        if errors:
            raise build_invalid_rows_error(source, sorted(errors))
        self._insert_rows(sorted(new_rows, key=lambda pair: pair[0].example_id))  # faster in the order of the key
        self.update_labels(map(PackedRow.unpack, relabelled))
        self.holdout_duplicates.record_pairs(pairs)
        return ImportCounts(len(new_rows), duplicate_count, len(relabelled), withheld_count)

    def upsert_curated(
        self, curated: Sequence[PromptOptimizationExample], used_ids: Container[str]
    ) -> list[PromptOptimizationExample]:
        """Add or replace curated examples, and return those withheld because of their group or a near-duplicate.

        A new example that is in `used_ids`, or is not eligible for the gate, is added to training or withheld.
        """
        if not curated:
            return []
        self.holdout_duplicates.ensure_scanned()
        rows = list(map(PackedRow.from_example, curated))
        pairs = self.holdout_duplicates.find_pairs(rows)
        assigner = self._build_assigner(rows, pairs)
        withheld = []
        stored_splits = dict(
            self._connection.execute(select(_column.example_id, _column.split).where(self._in_dataset)).all()
        )

        def get_required_split(example: PromptOptimizationExample) -> Split | None:
            if example.provenance and example.is_eligible_for_gate and example.example_id not in used_ids:
                return example.provenance.split
            return "train"

        def assign_splits() -> Iterator[tuple[PackedRow, Split]]:
            # Used inputs claim their groups for training, but an unused correction must not claim a sampled group.
            for example, row in sorted(
                zip(curated, rows, strict=True),
                key=lambda pair: (pair[0].example_id not in used_ids, not pair[0].is_eligible_for_gate),
            ):
                required_split = get_required_split(example)
                split = stored_splits.get(row.example_id) or required_split or assigner.choose_split(row)
                related_splits = {assigner.get_group_split(row), assigner.get_copy_split(row)} - {None}
                can_add = assigner.can_add_to(split, row) if required_split else len(related_splits) < 2
                if row.example_id in stored_splits or can_add:
                    assigner.add(row.group_key, row.near_key, split)
                    yield row, split
                else:
                    withheld.append(example)

        self.remove([example.example_id for example in curated if example.example_id in stored_splits])
        self._insert_rows(assign_splits())
        self.holdout_duplicates.record_pairs(pairs)
        return withheld

    def remove(self, example_ids: Iterable[str]) -> int:
        return delete_matching(self._connection, _column.example_id, example_ids, self._in_dataset)

    def list_keys_outside_validation(self) -> set[str]:
        """Return the group keys and near keys of the training and holdout examples."""
        rows = self._connection.execute(select(_column.group_key, NEAR_KEY, _column.split).where(self._in_dataset))
        splits_by_key = {key: split for *keys, split in rows for key in keys}
        return {key for key, split in splits_by_key.items() if split != "validation"}

    def list_holdout_keys(self) -> set[str]:
        """Return the group keys and near keys of the holdout examples."""
        query = select(_column.group_key, NEAR_KEY).where(self._in_holdout)
        return {key for keys in self._connection.execute(query) for key in keys}

    def load_states(self, example_id: str | None = None) -> dict[str, ExampleState]:
        """Return the state of each example by id, or only that of `example_id`."""
        query = select(_column.example_id, _column.split, _column.frozen_in, _column.content)
        query = query.where(_column.example_id == example_id) if example_id else query
        states = {}
        for stored_id, split, frozen_in, content in self._connection.execute(query.where(self._in_dataset)):
            example = PromptOptimizationExample.model_validate_json(content)
            is_frozen = split == "holdout" and bool(frozen_in)
            states[stored_id] = ExampleState(
                example.expected,
                compute_text_digest(content),
                split,
                is_frozen,
                imported=not example.provenance,
                is_eligible_for_gate=example.is_eligible_for_gate,
            )
        return states

    def update_labels(self, relabelled: Iterable[PromptOptimizationExample]) -> None:
        for example in relabelled:
            condition = self._in_dataset & (_column.example_id == example.example_id)
            stored = next(self._load(condition)).replace(
                expected=example.expected, feedback=example.feedback, provenance=None
            )
            values = {"content": stored.to_canonical_json(), "content_hash": stored.content_hash}
            self._connection.execute(update(examples).where(condition).values(values))

    def _list_hashes(self, split: Split) -> Sequence[str]:
        query = (
            select(_column.content_hash).where(self._in_dataset, _column.split == split).order_by(_column.content_hash)
        )
        return self._connection.scalars(query).all()

    def _load_known_labels(self) -> dict[str, _KnownLabel]:
        query = select(_column.example_id, _column.split, _column.frozen_in, _column.content).where(self._in_dataset)
        return {
            sys.intern(example_id): _KnownLabel(
                sys.intern(compute_digest(from_json(content)[_LABELS_KEY])),
                split == "holdout" and bool(frozen_in),
                None,
            )
            for example_id, split, frozen_in, content in stream_rows(self._connection, query)
        }

    def _build_assigner(self, new_rows: Sequence[PackedRow], pairs: Sequence[IdPair]) -> SplitAssigner:
        paired_ids = set(chain.from_iterable(pairs))
        group_keys = {row.example_id: row.group_key for row in reversed(new_rows) if row.example_id in paired_ids}
        query = select(_column.example_id, _column.group_key).where(self._in_dataset)
        group_keys.update(select_matching(self._connection, query, _column.example_id, paired_ids))
        assigner = SplitAssigner(group_keys, pairs)
        stored_keys = select(_column.group_key, NEAR_KEY, _column.split).where(self._in_dataset)
        for group_key, near_key, split in stream_rows(self._connection, stored_keys):
            assigner.add(sys.intern(group_key), sys.intern(near_key), split)
        return assigner

    def _load(self, condition: ColumnElement[bool], limit: int | None = None) -> Iterator[PromptOptimizationExample]:
        query = select(_column.content).where(self._in_dataset, condition).order_by(_column.example_id).limit(limit)
        return map(PromptOptimizationExample.model_validate_json, stream_rows(self._connection, query).scalars())

    def _insert_rows(self, rows: Iterable[tuple[PackedRow, Split]]) -> None:
        all_values = (
            {
                "prompt_id": self._prompt_id,
                "split": split,
                "content": row.content,
                "near_key": format_near_key(row.near_key, split),
                "example_id": row.example_id,
                "content_hash": row.content_hash,
                "group_key": row.group_key,
                "customer": row.customer,
            }
            for row, split in rows
        )
        for batch in split_batches(all_values):
            self._connection.execute(insert(examples), batch)


def _find_relabel_error(previous: _KnownLabel, relabel: bool, source: TableSource) -> str | None:
    if previous.line:
        return f"has the same input as {source.get_location(previous.line)}, but a different label"
    if previous.frozen:
        return "would change a label in the frozen holdout; `promptward dataset rotate` retires that holdout"
    if not relabel:
        return "has the same input as a stored example, but a different label; --relabel replaces the label"
    return None
