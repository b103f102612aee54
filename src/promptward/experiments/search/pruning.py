"""Tries smaller variants of the best candidate."""

from collections.abc import Callable, Iterator
from itertools import batched

from promptward.experiments.search.candidate import NO_DEMOS, Candidate, CandidateDemos, Texts
from promptward.experiments.search.racing import Race
from promptward.programs.demos import DemoSet
from promptward.protocol.template_syntax import split_instructions

_MAX_BLOCKS = 4


def prune_leader(race: Race, seed: Candidate, is_valid: Callable[[Texts], bool], max_variant_count: int) -> None:
    """Remove parts of the leader one at a time, for as long as the result is as good."""
    smallest = race.leader
    variants = _iterate_variants(smallest, seed)
    for _ in range(max_variant_count):
        if not (variant := next((variant for variant in variants if is_valid(variant.texts)), None)):
            return
        if race.try_smaller(variant, smallest):
            smallest = variant
            variants = _iterate_variants(smallest, seed)


def _iterate_variants(candidate: Candidate, seed: Candidate) -> Iterator[Candidate]:
    """Yield the variants that save the most tokens first."""
    if candidate.demos.sets:
        yield candidate.derive_child("without demonstrations", demos=NO_DEMOS)
    if candidate.demos.count_per_call > len(candidate.demos.sets):
        halved = CandidateDemos({name: _halve_demo_set(demo_set) for name, demo_set in candidate.demos.sets.items()})
        yield candidate.derive_child("with half the demonstrations", demos=halved)
    if candidate.reasoning:
        yield candidate.derive_child("without reasoning", reasoning=())
    for predictor, text in candidate.text_items:
        lines = text.split("\n")
        kept_lines = {*seed.texts[predictor].split("\n"), *split_instructions(text)[0].split("\n")}
        added_indexes = [index for index, line in enumerate(lines) if line.strip() and line not in kept_lines]
        for block in batched(added_indexes, max(1, -(-len(added_indexes) // _MAX_BLOCKS)), strict=False):
            shorter_text = "\n".join(line for index, line in enumerate(lines) if index not in block)
            yield candidate.derive_child("with fewer lines", texts={predictor: shorter_text})


def _halve_demo_set(demo_set: DemoSet) -> DemoSet:
    if retrieval := demo_set.retrieval:
        return demo_set.replace(retrieval=retrieval.replace(count=max(1, retrieval.count // 2)))
    return demo_set.replace(rows=demo_set.rows[: max(1, len(demo_set.rows) // 2)])
