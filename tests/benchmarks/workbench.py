"""The `runs` commands and the site's pages, on a nearly empty workspace and one with 100,000 examples and 1,000 runs.

PYTHONPATH=tests python -m benchmarks.workbench DIRECTORY    # a workspace that is already built there is used again
"""

import random
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import requests

from benchmarks.scale import WORDS
from benchmarks.timing import run_timed
from promptward import Workbench
from support.model_server import MockModelServer
from support.project import COMMAND, Project
from support.server_process import ServerProcess

SIZES = {"empty": (20, 2), "large": (100_000, 1000)}  # examples and runs; a comparison needs two runs
COMMANDS = ("runs list", "runs show run-1 --failures", "runs compare run-1 run-2")
PAGES = (
    "",
    "runs",
    "runs?prompt=router&kind=score",
    "runs/run-1",
    "runs/run-1?label=a&predicted=b",
    "runs/compare?run=run-1&run=run-2",
    "prompts/router",
    "prompts/router/dataset",
    "prompts/router/dataset?search=nowhere",
    "prompts/router/start",
    "prompts/router/playground",
    "prompts/router/label",
)


def build_workspace(root, server, example_count, run_count):
    """The first two runs score the whole validation split, and the others a sample of 50."""
    rng = random.Random(0)
    server.answer = lambda request: random.Random(request.system + request.last).choice("abcde")
    project = Project(root, server).start(sizes=(0, 0, 0))
    rows = (f"{' '.join(rng.choices(WORDS, k=20))},{rng.choice('abcde')}\n" for _ in range(example_count))
    project.run("dataset", "import", "router", project.write("tickets.csv", "ticket,queue\n" + "".join(rows)))
    with Workbench(root) as workbench:
        for index in range(run_count):
            workbench.experiments.score("router", text=f"Text {index % 2}.", limit=None if index < 2 else 50)


def measure_workspace(root):
    """Return the median seconds of each command and page."""
    seconds = {line: median(run_timed([*COMMAND, *line.split()], root).seconds for _ in range(5)) for line in COMMANDS}
    project = Project.__new__(Project)
    project.root = root
    server_process = ServerProcess(project)
    session = requests.Session()
    home_url = f"{server_process.url}/promptward/"
    session.get(f"{home_url}sign-in", params={"token": server_process.token("engineer", "timer")})

    def time_page(path):
        start = time.perf_counter()
        session.get(home_url + path).raise_for_status()
        return time.perf_counter() - start

    seconds |= {f"/{path}": median(time_page(path) for _ in range(9)) for path in PAGES}
    server_process.stop()
    return seconds


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(exist_ok=True)
    with closing(MockModelServer()) as model_server:
        for name, size in SIZES.items():
            if not (directory / name).exists():
                build_workspace(directory / name, model_server, *size)
    empty, large = (measure_workspace(directory / name) for name in SIZES)
    print("| | Empty | Large | Ratio |\n|---|---|---|---|")
    for name, seconds in empty.items():
        print(f"| `{name}` | {seconds * 1000:.0f} ms | {large[name] * 1000:.0f} ms | {large[name] / seconds:.1f} |")
