"""The runtime beside MLflow's `load_prompt`, in one run.

PYTHONPATH=tests python -m benchmarks.runtime
"""

import multiprocessing
import subprocess
import sys
import time
import timeit
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from jinja2.sandbox import SandboxedEnvironment

from benchmarks.harness import benchmark_harness
from promptward import runtime
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.workspace import Settings, Workspace
from support.model_server import MockModelServer
from support.project import Project

IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
PROCESSES = 8
BURST = 100_000


def measure_import_ms(module):
    arguments = [sys.executable, "-c", IMPORT.format(module)]
    return 1000 * median(float(subprocess.run(arguments, capture_output=True, check=True).stdout) for _ in range(5))


def measure_microseconds(call):
    count, seconds = timeit.Timer(call).autorange()
    return 1e6 * seconds / count


def time_recording(root, call_count):
    """Return the duration of each call, in seconds."""
    prompts = runtime.connect(root)
    times = []
    for index in range(call_count):
        start = time.perf_counter()
        prompts.record(prompts.get("router"), {"ticket": f"{index} " + "word " * 100}, {"queue": "a"})
        times.append(time.perf_counter() - start)
    return times


def format_percentiles(times):
    times = sorted(times)
    return f"median {1e6 * median(times):.0f} µs, 99th percentile {1e6 * times[len(times) * 99 // 100]:.0f} µs"


def measure_template(project):
    """Return the microseconds in which Promptward and Jinja render 20 messages, with a loop and a condition in each."""
    body = "{% if note %}{{ note }}{% endif %}{% for item in items %}{{ item.title }} {% endfor %}{{ question }}"
    roles = ["system", *["user", "assistant"] * 9, "user"]
    inputs = {"note": "A note.", "items": [{"title": "word " * 20}] * 3, "question": "Why?"}
    flags = ("--input", "note", "--input", "items:json", "--input", "question", "--output", "answer")
    project.release(project.new("".join(f"{{% {role} %}}{body}" for role in roles), *flags))
    prompt = runtime.connect(project.root).get("router")
    template = SandboxedEnvironment().from_string(body)
    return (
        measure_microseconds(lambda: prompt.request(**inputs)),
        measure_microseconds(lambda: [{"role": role, "content": template.render(inputs)} for role in roles]),
    )


def main():
    with TemporaryDirectory() as directory, closing(MockModelServer()) as server:
        own_time, jinja_time = measure_template(Project(Path(directory), server))
    print(f"A request from a 20-message template: {own_time:.0f} µs. Jinja's sandbox: {jinja_time:.0f} µs.")
    print("| | Promptward | MLflow |\n|---|---|---|")
    print(
        f"| Import | {measure_import_ms('promptward.runtime'):.0f} ms | {measure_import_ms('mlflow.genai'):,.0f} ms |"
    )
    with benchmark_harness({}, sizes=(1, 1, 1), mlflow=True) as harness:
        harness.run_promptward("sync")
        workspace = Workspace(harness.root)
        prompts = runtime.connect(harness.root)
        client = MlflowConnection(workspace, Settings.from_workspace(workspace)).create_client()
        import mlflow  # after MlflowConnection has disabled telemetry

        mlflow.set_tracking_uri(client.tracking_uri)
        promptward_time = measure_microseconds(lambda: prompts.get("router"))
        alias = "prompts:/router@production"
        for name, load in (("mlflow.genai", mlflow.genai.load_prompt), ("MlflowClient", client.load_prompt)):
            load(alias)
            mlflow_time = measure_microseconds(lambda load=load: load(alias))
            comparison = f"{promptward_time:.2f} µs, {mlflow_time / promptward_time:.0f} times as fast"
            print(f"| A warm `get` | {comparison} | {mlflow_time:,.1f} µs by {name} |")
        with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
            burst = pool.starmap(time_recording, [(harness.root, BURST // PROCESSES)] * PROCESSES)
        ingestion = harness.run_promptward("dataset", "show", "router")
        print(f"| `record`, alone | {format_percentiles(time_recording(harness.root, 10_000))} | |")
        burst_times = [seconds for times in burst for seconds in times]
        print(f"| `record`, {BURST:,} from {PROCESSES} processes | {format_percentiles(burst_times)} | |")
        print(f"| Ingestion | {ingestion.output['recorded_calls']:,} stored in {ingestion.seconds:.1f} s | |")


if __name__ == "__main__":
    main()
