"""Assigns each new example to the same split as its group and its near-duplicates."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from promptward.datasets.examples.clusters import Clusters
from promptward.datasets.examples.example import SPLITS, Split, compute_split
from promptward.datasets.examples.rows import PackedRow


class SplitAssigner:
    def __init__(self, group_keys: Mapping[str, str], pairs: Iterable[tuple[str, str]]) -> None:
        """`group_keys` maps each id in `pairs`, which are near-duplicates, to the key of its group."""
        clusters = Clusters((group_keys[left], group_keys[right]) for left, right in pairs)
        # compute_split reads a key's first 8 digits, so the minimum over those would bias the split.
        self._cluster_keys = {
            key: cluster_key
            for members in clusters.list_members()
            for cluster_key in [min(members, key=lambda key: key[8:])]
            for key in members
        }
        self._splits: dict[str, Split] = {}
        self._cluster_splits: dict[str, set[Split]] = defaultdict(set)

    def add(self, group_key: str, near_key: str, split: Split) -> None:
        self._splits[group_key] = split
        self._splits[near_key] = split
        if cluster_key := self._cluster_keys.get(group_key):
            self._cluster_splits[cluster_key].add(split)

    def get_group_split(self, row: PackedRow) -> Split | None:
        return self._splits.get(row.group_key)

    def get_copy_split(self, row: PackedRow) -> Split | None:
        """Return the split of an example that differs from `row` only in case, whitespace or punctuation."""
        return self._splits.get(row.near_key)

    def can_add_to(self, split: Split, row: PackedRow) -> bool:
        """Return whether the group and all near-duplicates of `row` are in `split`."""
        return self._get_related_splits(row) <= {split}

    def choose_split(self, row: PackedRow) -> Split:
        if split := self.get_group_split(row) or self.get_copy_split(row):
            return split
        by_hash = compute_split(self._cluster_keys.get(row.group_key, row.group_key))
        return min(self._get_related_splits(row), key=SPLITS.index, default=by_hash)

    def _get_related_splits(self, row: PackedRow) -> set[Split]:
        exact = filter(None, (self.get_group_split(row), self.get_copy_split(row)))
        return {*exact, *self._cluster_splits.get(self._cluster_keys.get(row.group_key, ""), ())}
