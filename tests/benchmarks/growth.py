"""How the cost of a release, an import and a proposal grows: python -m benchmarks.growth [PART] [--scale N]"""

import argparse
import random
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit

from benchmarks.scale import WorkspaceSize, build_workspace, generate_sentence, measure_command, write_tickets
from promptward import Workbench

WINDOW = 15  # the number of releases whose median time is reported


def time_releases(release_functions, version_count):
    """Yield the milliseconds of each function for each version. They alternate, so that load affects them equally."""
    rng = random.Random(1)
    for _ in range(version_count):
        text = generate_sentence(rng, 200)
        yield [1000 * timeit(partial(release, text), number=1) for release in release_functions]


def measure_releases(root, scale):
    from mlflow import MlflowClient

    def release_in_promptward(text):
        proposal_id = proposals.propose("router", text=text, reason="A change").proposal_id
        proposals.approve(proposal_id, proposals.review(proposal_id).digest)
        proposals.activate(proposal_id)

    def release_in_mlflow(text):
        client.set_prompt_alias("router", "production", client.register_prompt("router", text).version)

    version_counts = sorted({20, 300, 300 * scale})
    build_workspace(root / "workspace", WorkspaceSize(prompts=1, versions=1, calls=0, examples=1))
    client = MlflowClient(*[f"sqlite:///{root}/mlflow.db"] * 2)
    with Workbench(root / "workspace") as workbench:
        proposals = workbench.proposals
        durations = list(time_releases((release_in_promptward, release_in_mlflow), max(version_counts)))
    for count in version_counts:
        promptward_ms, mlflow_ms = map(median, zip(*durations[count - WINDOW : count], strict=True))
        yield f"A release at version {count:,}", f"{promptward_ms:.0f} ms; MLflow's registry, {mlflow_ms:.0f} ms"


def measure_rows(root, scale):
    row_count = 100_000 * scale
    build_workspace(root, WorkspaceSize(prompts=1, versions=1, calls=0, examples=1))
    write_tickets(root, random.Random(1), row_count)
    import_arguments = ["dataset", "import", "router", "tickets.csv"]
    yield f"`dataset import` of {row_count:,} rows", measure_command(root, import_arguments)
    yield "The same file again", measure_command(root, import_arguments)
    yield (
        "`propose` beside them",
        measure_command(root, ["propose", "router", "--text-file=next.txt", "--reason=A change"]),
    )
    yield "`status` beside them", measure_command(root, ["status"])


if __name__ == "__main__":
    parts = {"releases": measure_releases, "rows": measure_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as directory:
            for row in parts[name](Path(directory), options.scale):
                print(f"| {' | '.join(row)} |", flush=True)
