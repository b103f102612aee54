"""Marks the holdout examples that near-duplicates exclude from the gate's test, or merge into one statistical unit.

An example is marked when it or its near-duplicate is added; stored examples are not compared with each other again.
An unrelated import therefore invalidates no evaluation, and deleting a training example does not clear an exclusion.

The `near_key` column of a holdout example is "<near key>:<mark>". The mark is EXCLUDED, the id of the example that
represents its cluster, or empty. A value with no colon was stored by an earlier version, and is not yet scanned.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import String, bindparam, func, select, update

from promptward.datasets.examples.clusters import Clusters
from promptward.datasets.examples.example import Split
from promptward.datasets.examples.rows import PackedRow
from promptward.store import Reader, Store
from promptward.store.rows import stream_rows
from promptward.store.tables import examples

EXCLUDED = "excluded"
_KEY_LENGTH = 64
_column = examples.c
NEAR_KEY = func.substr(_column.near_key, 1, _KEY_LENGTH, type_=String)
_MARK = func.substr(_column.near_key, _KEY_LENGTH + 2, type_=String)

type IdPair = tuple[str, str]


class HoldoutRow(NamedTuple):
    example_id: str
    group_key: str
    frozen_in: str | None
    near_key: str
    mark: str

    @property
    def cluster_id(self) -> str:
        return self.example_id if self.mark in ("", EXCLUDED) else self.mark


def format_near_key(near_key: str, split: Split) -> str:
    return f"{near_key}:" if split == "holdout" else near_key


class HoldoutDuplicates:
    def __init__(self, session: Reader, prompt_id: str) -> None:
        self._connection = session.connection
        self._in_dataset = _column.prompt_id == prompt_id
        self._in_holdout = self._in_dataset & (_column.split == "holdout")

    def find_pairs(self, new_rows: Sequence[PackedRow]) -> list[IdPair]:
        """Return the id pairs of near-duplicates that involve `new_rows`. If it is empty, compare all stored."""
        from promptward.datasets.examples.near_duplicates import LabelledInput, find_near_duplicates

        new_contents = {row.example_id: row.content for row in new_rows}
        query = select(_column.example_id, _column.content).where(self._in_dataset).order_by(_column.example_id)
        ids = []

        def iter_inputs() -> Iterator[LabelledInput]:
            stored = (row for row in stream_rows(self._connection, query) if row.example_id not in new_contents)
            for example_id, content in chain(stored, ((key, new_contents[key]) for key in sorted(new_contents))):
                ids.append(example_id)
                fields = from_json(content)
                yield LabelledInput(fields["input_context"], fields["accepted_or_corrected_output"])

        return [(ids[left], ids[right]) for left, right in find_near_duplicates(iter_inputs(), len(new_contents))]

    def get_marks(self, frozen_in: str | None = None) -> dict[str, str]:
        """Return the non-empty marks by example id, for the holdout version `frozen_in` or the whole holdout."""
        query = select(_column.example_id, _MARK).where(self._in_holdout)
        query = query.where(_column.frozen_in == frozen_in) if frozen_in else query
        if self.is_scanned():
            return dict(self._connection.execute(query.where(_MARK != "")).all())
        marks = self.scan()
        return {example_id: marks[example_id] for example_id in self._connection.scalars(query) if marks[example_id]}

    def count_excluded(self) -> int:
        return sum(mark == EXCLUDED for mark in self.get_marks().values())

    def list_rows(self) -> list[HoldoutRow]:
        query = select(_column.example_id, _column.group_key, _column.frozen_in, NEAR_KEY, _MARK)
        rows = self._connection.execute(query.where(self._in_holdout).order_by(_column.example_id))
        return list(map(HoldoutRow._make, rows))

    def is_scanned(self) -> bool:
        query = select(_column.example_id).where(self._in_holdout, func.length(_column.near_key) == _KEY_LENGTH)
        return self._connection.scalar(query.limit(1)) is None

    def scan(self) -> dict[str, str]:
        """Compare all stored examples, and return every holdout example's mark for `save_marks`."""
        marks = {row.example_id: row.mark for row in self.list_rows()}
        return marks | self._assign_marks(self.find_pairs([]), can_merge_frozen=True)

    def ensure_scanned(self) -> None:
        if not self.is_scanned():
            self.save_marks(self.scan())

    def record_pairs(self, pairs: Sequence[IdPair]) -> None:
        """Update the marks for the result of `find_pairs`. The new examples must already be stored."""
        self.save_marks(self._assign_marks(pairs, can_merge_frozen=False))

    def save_marks(self, marks: Mapping[str, str]) -> None:
        if rows := [{"id": example_id, "suffix": f":{mark}"} for example_id, mark in marks.items()]:
            statement = update(examples).where(self._in_dataset, _column.example_id == bindparam("id"))
            self._connection.execute(statement.values(near_key=NEAR_KEY + bindparam("suffix", type_=String)), rows)

    def _assign_marks(self, pairs: Sequence[IdPair], *, can_merge_frozen: bool) -> dict[str, str]:
        """Return the marks that `pairs` change, by example id."""
        if not pairs:
            return {}
        rows = {row.example_id: row for row in self.list_rows()}
        clusters = Clusters([*((row.cluster_id, row.example_id) for row in rows.values()), *pairs])
        query = select(_column.example_id).where(self._in_dataset, _column.split != "holdout")
        seen = set(self._connection.scalars(query))
        # The size limit can leave the two examples of a pair in different clusters.
        near_seen = {example_id for pair in pairs if not seen.isdisjoint(pair) for example_id in pair}
        seen_roots = set(map(clusters.find_root, near_seen & seen))
        marks = {key: EXCLUDED for key in rows if key in near_seen or clusters.find_root(key) in seen_roots}
        for members in clusters.list_members():
            held_out = [rows[example_id] for example_id in members if example_id in rows]
            held_out.sort(key=lambda row: (not row.frozen_in, row.cluster_id, row.example_id))
            for row in held_out[1:]:
                if row.cluster_id != (first := held_out[0]).cluster_id and (can_merge_frozen or not row.frozen_in):
                    marks.setdefault(row.example_id, EXCLUDED if first.mark == EXCLUDED else first.cluster_id)
        return {example_id: mark for example_id, mark in marks.items() if rows[example_id].mark != EXCLUDED}


def scan_if_needed(store: Store, prompt_id: str) -> None:
    """Mark the holdout of a dataset stored by an earlier version. The comparison runs outside the write lock."""
    with store.read_transaction() as reader:
        if (duplicates := HoldoutDuplicates(reader, prompt_id)).is_scanned():
            return
        marks = duplicates.scan()
    with store.write_transaction() as writer:
        # Another process may have scanned and added examples since the read.
        if not (duplicates := HoldoutDuplicates(writer, prompt_id)).is_scanned():
            duplicates.save_marks(marks)
