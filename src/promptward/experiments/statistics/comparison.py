"""Compares a candidate with a baseline, one unit of examples at a time, until the paired test finishes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from promptward.common.progress import ProgressCallback, ignore_progress
from promptward.datasets.examples.clusters import Clusters
from promptward.datasets.examples.example import PromptOptimizationExample
from promptward.experiments.outcome import OutcomePair
from promptward.experiments.statistics.paired_test import PairedTest
from promptward.protocol.digests import compute_text_digest

Unit = list[PromptOptimizationExample]


def build_units(
    examples: Iterable[PromptOptimizationExample], shuffle_seed: str, cluster_ids: Mapping[str, str] | None = None
) -> list[Unit]:
    """Group `examples` into one unit per group, in a pseudorandom order that depends only on `shuffle_seed`.

    `cluster_ids` maps an example's id to the id of a near-duplicate, whose unit it then shares.
    """
    examples = list(examples)
    clusters = Clusters[str]()
    first_groups = dict[str, str]()
    if cluster_ids:
        for example in examples:
            cluster_id = cluster_ids.get(example.example_id, example.example_id)
            clusters.merge(first_groups.setdefault(cluster_id, example.group_key), example.group_key)
    groups: dict[str, Unit] = defaultdict(list)
    for example in examples:
        groups[clusters.find_root(example.group_key)].append(example)
    return [groups[key] for key in sorted(groups, key=lambda key: compute_text_digest(shuffle_seed + key))]


def run_comparison(
    units: Sequence[Unit],
    test: PairedTest,
    score_pairs: Callable[[list[PromptOptimizationExample]], list[OutcomePair]],
    batch_size: int,
    progress: ProgressCallback = ignore_progress,
) -> list[list[OutcomePair]]:
    """Return the pairs of each tested unit. `test` consumes units singly, so `batch_size` cannot change the result."""
    tested_units: list[list[OutcomePair]] = []
    while not test.is_finished:
        progress("Comparing", len(tested_units) / len(units), f"{len(tested_units)} of at most {len(units)}")
        batch = units[len(tested_units) : len(tested_units) + batch_size]
        pairs = iter(score_pairs([example for unit in batch for example in unit]))
        for unit in batch:
            if not test.is_finished:
                tested_units.append([next(pairs) for _ in unit])
                test.add_difference(fmean(pair.difference for pair in tested_units[-1]))
    return tested_units


def compute_unit_means(units: Sequence[Sequence[OutcomePair]]) -> tuple[float, float]:
    """Return the baseline's and the candidate's mean scores. Like the paired test, they count each unit once."""
    baseline = fmean(fmean(pair.baseline.score for pair in unit) for unit in units)
    return baseline, fmean(fmean(pair.candidate.score for pair in unit) for unit in units)


def group_pairs(pairs: Sequence[OutcomePair]) -> list[list[OutcomePair]]:
    pairs_by_group = defaultdict(list)
    for pair in pairs:
        pairs_by_group[pair.example.group_key].append(pair)
    return list(pairs_by_group.values())
