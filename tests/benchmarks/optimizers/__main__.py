"""Promptward's search beside DSPy's optimizers, on five public tasks and the embedded model.

    make bench DATA=DIRECTORY [ARGS="--tasks banking77 --methods plain promptward"]

It runs only what the outcomes file lacks. An interrupted method resumes from its reply cache.
"""

import argparse
import logging
import signal
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.optimizers.methods import METHODS
from benchmarks.optimizers.report import append_outcome, format_report, load_outcomes
from benchmarks.optimizers.tasks import TASK_LOADERS
from benchmarks.optimizers.trial import Prediction, Trial
from benchmarks.workspace import CACHE_DIRECTORY, REFLECTION_MODEL, TASK_MODEL


def score_test_rows(trial, solution):
    """Return each test row's score, and the mean tokens per call."""
    scores = []
    token_counts = []
    with trial.open_models() as models:
        for row in trial.task.test:
            answer = solution.solve(row)
            prediction = Prediction(answer, 0) if isinstance(answer, dict) else trial.predict(models, answer, row)
            scores.append(int(trial.compute_score(row, prediction.output).value))
            token_counts.append(prediction.tokens)
            print(f"\rTesting: {len(scores)} of {len(trial.task.test)}", end="", file=sys.stderr, flush=True)
    return "".join(map(str, scores)), fmean(token_counts)


def run_method(options, task_name, method_name, seed):
    task = TASK_LOADERS[task_name](options.data)
    method = METHODS[method_name]
    endpoint = {"base_url": options.base_url} if options.base_url else {}
    models = {"task": {"name": options.model, **endpoint}, "reflection": {"name": options.reflection_model, **endpoint}}
    directory = options.cache / options.outcomes.stem / task_name
    trial = Trial(directory / f"{method.workspace_name or method_name}-{seed}", task, models, seed)
    with trial.measure_time():
        solution = method.optimize(trial)
    if options.skip_test:
        return
    # The methods share the test's cache, so a prompt that several of them return runs once.
    scores, tokens = score_test_rows(Trial(directory / "test", task, models, 0), solution)
    identity = {"task": task_name, "method": method_name, "seed": seed}
    usage = {"calls": solution.calls, **trial.durations, "tokens": round(tokens)}
    append_outcome(options.outcomes, identity | usage | {"note": solution.note, "scores": scores})


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="has banking77, restaurant8k, disfl_qa and legalbench")
    parser.add_argument("--tasks", nargs="*", choices=TASK_LOADERS, default=list(TASK_LOADERS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--skip-test", action="store_true", help="only optimize, so that the test rows stay unseen")
    parser.add_argument("--model", default=TASK_MODEL)
    parser.add_argument("--reflection-model", default=REFLECTION_MODEL)
    parser.add_argument("--base-url")
    parser.add_argument("--outcomes", type=Path, help="default: a file beside this script, named after the models")
    parser.add_argument("--cache", type=Path, default=CACHE_DIRECTORY)
    options = parser.parse_args(arguments)
    names = "+".join(model.rpartition("/")[2].replace(":", "-") for model in (options.model, options.reflection_model))
    options.outcomes = options.outcomes or Path(__file__).with_name(f"{names}.jsonl")
    return options


def main(arguments=None):
    options = parse_options(arguments)
    logging.getLogger("dspy").setLevel(logging.ERROR)
    for task_name in options.tasks:
        for method_name in options.methods:
            for seed in options.seeds:
                if seed not in load_outcomes(options.outcomes).get(task_name, {}).get(method_name, {}):
                    print(f"\n{task_name}, {method_name}, seed {seed}", file=sys.stderr)
                    run_method(options, task_name, method_name, seed)
    print(format_report(load_outcomes(options.outcomes)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a terminated run records its time
    main()
