"""Every command and route that needs no model, on a small workspace and a large one.

PYTHONPATH=tests python -m benchmarks.scale DIRECTORY    # a workspace that is already built there is used again
"""

import json
import random
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

import requests

from benchmarks.timing import run_timed
from promptward import Workbench
from support.project import COMMAND, Project
from support.server_process import ServerProcess


class WorkspaceSize(NamedTuple):
    prompts: int
    versions: int  # per prompt
    calls: int  # calls and examples all belong to one prompt, which is the worst case
    examples: int


SIZES = {"small": WorkspaceSize(3, 3, 1000, 300), "large": WorkspaceSize(200, 25, 1_000_000, 100_000)}
WORDS = [
    f"{a}{b}{c}" for a in ("re", "in", "ex", "de", "sub") for b in "bcdfglmnprst" for c in ("ate", "ion", "er", "ly")
]
COMMANDS = """
--help
status
log
report
prompt list
prompt show router
prompt history router
prompt diff router
prompt lint router
prompt export router exported.json
policy show
dataset show router
dataset sample router --size 50 --out sample.csv
dataset rows router
runs list
snippet list
trace imports router
trace list router
trace add router --input ticket=Hello --proposed queue=a --accepted queue=b
teach router 'Be brief.' --verbatim
lesson list
train
improve list
monitor
token list
token create app --role application
reviewer list
priors router --input ticket=Hello
casebook list project
experience list
trace redact router --dry-run
prompt new added --text-file next.txt --input ticket --output queue
propose router --text-file next.txt --reason Timing
review LAST
reject LAST --reason Timing
approve WAITING --digest DIGEST
activate WAITING
rollback other1 --reason Timing
withdraw other2 --reason Timing
verify
sync
dataset import router tickets.csv
dataset curate router
dataset export router examples.jsonl
experience patterns
experience review
improve scan
backup backup.jsonl
restore backup.jsonl
forget customer-7
"""
ROUTES = [
    *(f"/api/{path}" for path in ("releases", "status", "prompts", "prompts/router/versions", "proposals", "journal")),
    *(f"/api/{path}?prompt_id=router" for path in ("calls", "corrections", "learning/training-queue")),
    *(f"/promptward/{path}" for path in ("", "prompts/router", "proposals/p-1", "training", "improver")),
]


def generate_sentence(rng, length):
    return " ".join(rng.choices(WORDS, k=length))


def write_tickets(root, rng, count):
    rows = (f"{generate_sentence(rng, 20)},{rng.choice('abc')}\n" for _ in range(count))
    (root / "tickets.csv").write_text("ticket,queue\n" + "".join(rows))


def build_workspace(root, size):
    rng = random.Random(0)
    with Workbench.create(root, empty=True) as workbench:
        with (root / "promptward.toml").open("a") as file:
            file.write('\n[mlflow]\nenabled = false\n[learning]\nsimilarity = "lexical"\n')
        (root / "governance/policy.toml").write_text('[defaults]\nrequired_tests = ["prompt_static_lint"]\n')
        proposals = workbench.proposals

        def release_proposal(proposal_id):
            proposals.approve(proposal_id, proposals.review(proposal_id).digest)
            proposals.activate(proposal_id)

        release_proposal(workbench.policy.propose())
        for name in ["router", *(f"other{index}" for index in range(1, size.prompts))]:
            release_proposal(
                workbench.prompts.new(
                    name, generate_sentence(rng, 200), inputs=["ticket"], outputs=["queue"]
                ).proposal_id
            )
            for version in range(1, size.versions):
                proposal_id = proposals.propose(name, text=generate_sentence(rng, 200), reason="A change").proposal_id
                release_proposal(proposal_id) if version == size.versions - 1 else proposals.reject(proposal_id, "No")
        write_tickets(root, rng, size.examples)
        workbench.datasets.import_file("router", root / "tickets.csv")
        live = workbench.prompts.show("router").prompt_version
        start = time.time()

        def generate_records():
            for index in range(size.calls):
                shared = {"call_id": f"{rng.getrandbits(96):024x}", "at": start + index / size.calls}
                call = {"prompt_id": "router", "version": live, "customer": f"customer-{index % 1000}"}
                yield {
                    "kind": "call",
                    **shared,
                    **call,
                    "inputs": {"ticket": generate_sentence(rng, 20)},
                    "output": {"queue": "a"},
                }
                if index % 100 == 0:
                    yield {"kind": "trace", **shared, "accepted": {"queue": "b"}}

        workbench.calls.receive(json.dumps(line).encode() for line in generate_records())
        (root / "next.txt").write_text(generate_sentence(rng, 200))


def measure_command(root, arguments):
    run = run_timed([*COMMAND, *arguments], root)
    return f"{run.seconds:.2f} s, {run.megabytes:.0f} MB"


def measure_workspace(root):
    with Workbench(root) as workbench:
        pending_id = workbench.proposals.propose("other1", text="Another text.", reason="Timing").proposal_id
        names = {"WAITING": pending_id, "DIGEST": workbench.proposals.review(pending_id).digest}
        names["LAST"] = f"p-{int(pending_id[2:]) + 1}"
    project = Project.__new__(Project)
    project.root = root
    served = ServerProcess(project)
    browser = requests.Session()
    times = {}
    browser.get(served.link)
    for path in ROUTES:
        response = browser.get(served.url + path, headers={"Authorization": f"Bearer {served.link.partition('=')[2]}"})
        response.raise_for_status()
        times[f"GET {path}"] = f"{response.elapsed.total_seconds():.2f} s"
    served.stop()
    lines = COMMANDS.strip().splitlines()
    return {
        line: measure_command(root, [names.get(word, word) for word in shlex.split(line)]) for line in lines
    } | times


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    results = []
    for name, size in SIZES.items():
        if not (directory / name).exists():
            build_workspace(directory / name, size)
        shutil.rmtree(directory / "copy", ignore_errors=True)
        results.append(measure_workspace(shutil.copytree(directory / name, directory / "copy")))
    print("| | Small | Large |\n|---|---|---|")
    for line in results[0]:
        print(f"| `{line}` | {results[0][line]} | {results[1][line]} |")
