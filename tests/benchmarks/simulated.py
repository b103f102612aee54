"""Promptward beside stock DSPy, on the simulated provider. Every figure that this prints is simulated.

PYTHONPATH=tests python -m benchmarks.simulated [quality worlds ...]
"""

import argparse
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from benchmarks.harness import benchmark_harness
from support.project import SEED
from support.sim_provider import WORDS

OTHER_WORLDS = {
    "100 topics": {"topics": 100},
    "noisy, and a good seed": {"noise": 0.6, "base": 0.7},
    "a weak reflector": {"learn": 0.35, "mislearn": 0.4, "forget": 0.08},
    "a local optimum": {"local_optimum": True},
}
BUDGETS = (600, 900, 1400, 2000)


def average_over_seeds(seed_count, trial, concurrency=None):
    """Return the mean of each value that `trial` returns."""
    with ThreadPoolExecutor(concurrency or os.cpu_count()) as pool:
        return [fmean(column) for column in zip(*pool.map(trial, range(seed_count)), strict=True)]


def measure_quality(seed_count):
    def run_trial(seed):
        with benchmark_harness({"seed": seed}) as harness:
            stock = harness.optimize_with_stock(8000, seed)
            greedy = harness.optimize_with_stock(4000, seed, "--greedy")
            return harness.optimize(2000, seed)[0], stock[0], greedy[0]

    promptward, stock, greedy = average_over_seeds(seed_count, run_trial)
    yield (
        "True accuracy",
        f"{promptward:.3f} after 2,000 calls",
        f"{stock:.3f} after 8,000; greedy, {greedy:.3f} after 4,000",
    )


def measure_worlds(seed_count):
    for name, world in OTHER_WORLDS.items():

        def run_trial(seed, world=world):
            with benchmark_harness(world | {"seed": seed}) as harness:
                return (
                    harness.compute_accuracy(SEED),
                    harness.optimize(2000, seed)[0],
                    harness.optimize_with_stock(6000, seed)[0],
                )

        start, promptward, stock = average_over_seeds(seed_count, run_trial)
        yield f"With {name}, from {start:.3f}", f"{promptward:.3f} after 2,000 calls", f"{stock:.3f} after 6,000"


def measure_wall_time(seed_count):
    """Run all seeds concurrently, because the runs are I/O-bound. CPU contention affects both optimizers."""

    def time_optimizer(optimize):
        def run_trial(seed):
            with benchmark_harness({"seed": seed}, "--latency", 0.2, "--reflect-latency", 3) as harness:
                return optimize(harness, seed)

        return average_over_seeds(seed_count, run_trial, concurrency=seed_count)

    target, stock = time_optimizer(lambda harness, seed: harness.optimize_with_stock(8000, seed))
    for calls in BUDGETS:
        accuracy, promptward = time_optimizer(lambda harness, seed, calls=calls: harness.optimize(calls, seed))
        if accuracy >= target:
            break
    reached = f"{promptward:.0f} s to {accuracy:.3f}, with {calls:,} calls ({promptward / stock:.2f} of the time)"
    yield "Time to stock's final accuracy", reached, f"{stock:.0f} s to {target:.3f}"


def measure_safety(seed_count):
    def run_trial(seed):
        with benchmark_harness({"seed": seed, "mislearn": 1}) as harness:
            return [harness.optimize(1000, seed)[0] < harness.compute_accuracy(SEED)]

    run_count = 10 * seed_count
    yield (
        "A winner worse than the seed, when every rule learned is wrong",
        f"{average_over_seeds(run_count, run_trial)[0]:.1%} of {run_count} runs",
        "",
    )


def measure_throughput(_seed_count):
    concurrency = 100
    for example_count, latency in ((10_000, 0.05), (10_000, 0.5), (100_000, 0.05)):
        sizes = (10, example_count, 10)
        with benchmark_harness({}, "--latency", latency, sizes=sizes, concurrency=concurrency, mlflow=True) as harness:
            run = harness.run_promptward("score", "router")
            stock = harness.run_stock("evaluate") if (example_count, latency) == (10_000, 0.05) else None
        ratio = run.seconds / (example_count * latency / concurrency)
        yield (
            f"`score`, {example_count:,} examples, {latency} s for each reply",
            f"{run.seconds:.1f} s ({ratio:.2f} times the provider's limit), {run.megabytes:.0f} MB",
            f"{stock.seconds:.1f} s" if stock else "",
        )


def measure_curation(_seed_count):
    for count in (10_000, 100_000):
        with benchmark_harness({}, sizes=(1, 1, 1)) as harness:
            (harness.root / "edits.jsonl").write_text(
                "".join(f"{json.dumps(edit)}\n" for edit in generate_edits(count))
            )
            runs = (
                harness.run_promptward("trace", "import", "router", "edits.jsonl"),
                harness.run_promptward("dataset", "curate", "router"),
            )
        for name, run in zip(("trace import", "dataset curate"), runs, strict=True):
            yield f"`{name}`, {count:,} traces", f"{run.seconds:.1f} s, {run.megabytes:.0f} MB", ""


def generate_edits(count):
    """Yield 80-word paragraphs with three words changed. One input in ten is edited twice."""
    for index in range(count):
        ticket = index - (index % 10 == 9)
        words = random.Random(ticket).choices(WORDS, k=80)
        changed = set(random.Random(index).sample(range(80), 3))
        accepted = " ".join("mended" if position in changed else word for position, word in enumerate(words))
        texts = {"ticket": f"{ticket}: {' '.join(words[:30])}", "proposed": " ".join(words), "accepted": accepted}
        yield texts | {"reason": "Not our wording.", "person": f"person-{index % 7}", "group": ticket // 3}


def main():
    parts = {
        "quality": measure_quality,
        "worlds": measure_worlds,
        "wall_time": measure_wall_time,
        "safety": measure_safety,
        "throughput": measure_throughput,
        "curation": measure_curation,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Simulated | Promptward | Stock DSPy |\n|---|---|---|", flush=True)
    for name in options.parts or parts:
        for row in parts[name](options.seeds):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
