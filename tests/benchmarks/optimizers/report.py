"""Stores each method's test scores, and formats the tables. The files hold no text from the datasets."""

import json
from statistics import fmean

import numpy as np
from scipy import stats

from benchmarks.optimizers.methods import METHODS


def load_outcomes(path):
    """Return the outcomes by task, method and seed."""
    outcomes = {}
    for record in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        outcomes.setdefault(record["task"], {}).setdefault(record["method"], {})[record["seed"]] = record
    return outcomes


def append_outcome(path, record):
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def average_scores(records_by_seed):
    """Return each test example's mean score over the seeds."""
    return np.mean([list(map(int, record["scores"])) for record in records_by_seed.values()], axis=0)


def format_difference(scores, reference_scores):
    """Format the mean paired difference in points, with its 95% t interval."""
    differences = 100 * (scores - reference_scores)
    half_width = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{differences.mean():+.1f} ± {half_width:.1f}"


def format_minutes(seconds):
    return "" if None in seconds else f"{fmean(seconds) / 60:.0f}"


def format_report(outcomes):
    return f"{format_task_table(outcomes)}\n\n{format_mean_table(outcomes)}"


def format_task_table(outcomes):
    lines = [
        "| Task | Method | Test score | Against plain | Against Promptward | Calls | Minutes "
        "| CPU minutes | Tokens per call | Result |",
        "|---|---|---|---|---|---|---|---|---|---|",
    ]
    for task, methods in outcomes.items():
        scores = {method: average_scores(records) for method, records in methods.items()}
        for method in filter(methods.__contains__, METHODS):
            records = list(methods[method].values())
            cells = [
                task,
                METHODS[method].title + (f", {len(records)} seeds" if len(records) > 1 else ""),
                f"{scores[method].mean():.1%}",
                *(
                    format_difference(scores[method], scores[other]) if other in scores and other != method else ""
                    for other in ("plain", "promptward")
                ),
                f"{fmean(record['calls'] for record in records):,.0f}",
                *(format_minutes([record.get(clock) for record in records]) for clock in ("seconds", "cpu_seconds")),
                f"{fmean(record['tokens'] for record in records):,.0f}",
                "; ".join(dict.fromkeys(record["note"] for record in records)),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def format_mean_table(outcomes):
    """Compare each method with Promptward on the tasks that both ran, because the tasks differ in difficulty."""
    lines = ["| Method | Tasks | Mean gain over plain | Promptward's, on the same tasks |", "|---|---|---|---|"]
    for method, definition in METHODS.items():
        tasks = [methods for methods in outcomes.values() if {method, "plain", "promptward"} <= methods.keys()]
        if tasks and method not in ("plain", "promptward"):
            gain, own_gain = (compute_mean_gain(tasks, name) for name in (method, "promptward"))
            lines.append(f"| {definition.title} | {len(tasks)} | {gain:+.1f} | {own_gain:+.1f} |")
    return "\n".join(lines)


def compute_mean_gain(tasks, method):
    """Return the gain over the plain prompt in points, with equal weight for each task."""
    return 100 * fmean((average_scores(task[method]) - average_scores(task["plain"])).mean() for task in tasks)
