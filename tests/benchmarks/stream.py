"""Banking77 as a stream of corrected mistakes: python -m benchmarks.stream DATA [PLOT.svg]

The active release answers each message. Only its mistakes are corrected, and the optimizer runs at each checkpoint.
"""

import shlex
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

import tomlkit
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.optimizers.tasks import load_banking77
from benchmarks.workspace import BenchmarkWorkspace
from promptward import Workbench, runtime
from promptward.programs.executor import ReleaseExecutor
from promptward.programs.models.budget import Budget
from promptward.programs.models.client import ModelPool
from promptward.workspace import Settings, Workspace

PROMPT_ID = "intent"
CHECKPOINTS = (50, 200)
CALLS_PER_SEARCH = 120
VALIDATION_SIZE = 40  # labelled rows that select among the candidates, and are never demonstrations


def iterate_answers(root, proposal_id, rows):
    """Yield each row with the answer of the proposal's release. Unlike `promptward run`, this uses the reply cache."""
    with Workbench(root) as workbench:
        release = workbench.proposals.review(proposal_id).candidate
    with closing(ModelPool(Workspace(root), Settings.from_workspace(Workspace(root)), Budget())) as models:
        executor = ReleaseExecutor(release, root, models["task"])
        for row in rows:
            yield row, executor(row).output.get("category")


def correct_mistakes(root, proposal_id, stream, count):
    """Answer messages from `stream` until `count` are wrong, and return the number answered."""
    prompts = runtime.connect(root)
    for answered_count, (row, answer) in enumerate(iterate_answers(root, proposal_id, stream), start=1):
        call_id = prompts.record(prompts.get(PROMPT_ID), {"text": row["text"]}, {"category": answer}, privacy="public")
        if answer != row["category"]:
            prompts.correct(call_id, {"category": row["category"]})
            if not (count := count - 1):
                return answered_count
    raise ValueError(f"The stream ended {count} mistakes early.")


def improve_prompt(workspace):
    """Release the search's proposal, or that of the command which it suggests instead, and return its id."""
    result = workspace.run("optimize", PROMPT_ID, "--max-calls", CALLS_PER_SEARCH)
    if not result["proposal_id"] and result["next"]:
        print(f"The search has no proposal, and suggests: {result['next']}", file=sys.stderr)
        result = workspace.run(*shlex.split(result["next"])[1:])
    assert not result["proposal_id"] or workspace.release(result["proposal_id"])
    return result["proposal_id"]


def plot_accuracy(accuracies, path):
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Corrections", ylabel="Test accuracy", ylim=(0, 1), xticks=list(accuracies))
    axes.plot(list(accuracies), list(accuracies.values()), marker="o", clip_on=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main(data_directory, plot_path=None):
    task = load_banking77(data_directory)
    workspace = BenchmarkWorkspace("stream")
    workspace.write(f"programs/{PROMPT_ID}.toml", tomlkit.dumps({"inputs": task.inputs, "outputs": task.outputs}))
    workspace.add_prompt(PROMPT_ID, task.text)
    # The test rows measure every release, so a holdout would only repeat that.
    workspace.write("governance/policy.toml", '[defaults]\nrequired_tests = ["prompt_static_lint"]')
    workspace.release(workspace.run("policy", "propose")["proposal_id"])
    validation = (row | {"split": "validation"} for row in task.validation[:VALIDATION_SIZE])
    workspace.run("dataset", "import", PROMPT_ID, workspace.write_jsonl("validation.jsonl", validation))
    stream = iter(task.train)
    active_id = "p-1"
    answered_count = 0
    accuracies = {}
    print("| Corrections | Messages answered | Test accuracy | Errors removed |\n|---|---|---|---|")
    for checkpoint in (0, *CHECKPOINTS):
        if checkpoint:
            answered_count += correct_mistakes(workspace.root, active_id, stream, checkpoint - max(accuracies))
            workspace.run("dataset", "curate", PROMPT_ID)
            active_id = improve_prompt(workspace) or active_id
        answers = iterate_answers(workspace.root, active_id, task.test)
        accuracies[checkpoint] = accuracy = fmean(answer == row["category"] for row, answer in answers)
        removed = (accuracy - accuracies[0]) / (1 - accuracies[0])
        print(f"| {checkpoint} | {answered_count} | {accuracy:.1%} | {removed:.0%} |", flush=True)
    if plot_path:
        plot_accuracy(accuracies, plot_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
