"""The server on loopback, beside MLflow's: PYTHONPATH=tests python -m benchmarks.server [PROMPTS]"""

import asyncio
import multiprocessing
import re
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import closing, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import requests

from promptward import Workbench, runtime
from support.model_server import MockModelServer
from support.postgresql import PostgreSQL
from support.project import COMMAND, Project
from support.server_process import ServerProcess

SECONDS = 8
CONNECTIONS = 16
BATCH = 200
PROCESSES = 4
APPLICATIONS = 200
TEXT = "Route the ticket to a queue. " * 50


async def measure_read_rate(port, path, header):
    request = f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{header}\r\n\r\n".encode()

    async def send_requests():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        response_count = 0
        with closing(writer):
            while time.monotonic() < deadline:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                assert b"Route the ticket" in body, head + body
                response_count += 1
        return response_count

    deadline = time.monotonic() + SECONDS
    return sum(await asyncio.gather(*(send_requests() for _ in range(CONNECTIONS)))) / SECONDS


def measure_reads(served, token):
    with Workbench(served.project.root) as workbench:
        served.project.configure(mlflow={"enabled": True})
        workbench.mirror.sync()
        with workbench.mirror.serving(0) as sign_in_link:
            alias = "/api/2.0/mlflow/registered-models/alias?name=router&alias=production"
            cookie = requests.get(sign_in_link, allow_redirects=False).headers["Set-Cookie"].partition(";")[0]
            mlflow_rate = asyncio.run(measure_read_rate(urlsplit(sign_in_link).port, alias, f"Cookie: {cookie}"))
    served.project.configure()
    promptward_rate = asyncio.run(
        measure_read_rate(served.port, "/api/releases/router", f"Authorization: Bearer {token}")
    )
    return f"{promptward_rate:,.0f} a second, {promptward_rate / mlflow_rate:.0f} times MLflow's {mlflow_rate:,.0f}"


def measure_recording(served):
    """Send from four threads until the server is killed."""
    client = served.create_client("application")
    acknowledged = []
    numbers = count()
    call = {"prompt_id": "router", "version": "1.0.0", "output": {"queue": "a"}}

    def send_batches():
        with suppress(requests.RequestException):
            while True:
                ids = [str(next(numbers)) for _ in range(BATCH)]
                calls = [
                    call | {"call_id": call_id, "inputs": {"ticket": f"{call_id} " + "word " * 100}} for call_id in ids
                ]
                assert not client.post("/calls", calls)["dropped"]
                acknowledged.extend(ids)

    senders = [threading.Thread(target=send_batches) for _ in range(4)]
    for sender in senders:
        sender.start()
    time.sleep(SECONDS)
    served.kill()
    for sender in senders:
        sender.join()
    served.start()
    lost = set(acknowledged) - {call_id for (call_id,) in served.project.execute_sql("SELECT call_id FROM calls")}
    return f"{len(acknowledged) / SECONDS:,.0f} a second; {len(lost)} of {len(acknowledged):,} lost to a kill"


def run_applications(url, token, connected):
    """Return the time at which each client in this process received the rollback."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        pending = [
            runtime.connect(url, token=token, spool=Path(directory, str(index)))
            for index in range(APPLICATIONS // PROCESSES)
        ]
        initial_version = pending[0].get("router").version
        times = []
        clients = list(pending)
        connected.wait()
        while pending:
            time.sleep(0.02)
            for prompts in [client for client in pending if client.get("router").version != initial_version]:
                pending.remove(prompts)
                times.append(time.time())
        for prompts in clients:
            prompts.close()
    return times


def measure_rollback(served, token):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(PROCESSES) as pool:
        connected = manager.Barrier(PROCESSES + 1)
        seen = pool.starmap_async(run_applications, [(served.url, token, connected)] * PROCESSES, chunksize=1)
        connected.wait()
        time.sleep(2)
        start = time.time()
        arguments = [*COMMAND, "rollback", "router", "--reason", "A benchmark"]
        subprocess.run(arguments, cwd=served.project.root, check=True, capture_output=True)
        last_seen_at = max(map(max, seen.get()))
    [(journalled_at,)] = served.project.execute_sql("SELECT max(at) FROM journal")
    since_entry = last_seen_at - datetime.fromisoformat(journalled_at).timestamp()
    return f"{since_entry:.2f} s after its journal entry, {last_seen_at - start:.2f} s after the command started"


def measure_server(database, prompt_count):
    with tempfile.TemporaryDirectory() as directory, closing(MockModelServer()) as provider:
        project = Project(Path(directory, "workspace"), provider, database).start(sizes=(0, 0, 0), text=TEXT)
        project.release_unproven(f"{TEXT} Please.")
        for index in range(prompt_count - 1):
            project.release(project.new(TEXT, name=f"other{index}"))
        served = ServerProcess(project)
        try:
            token = served.token("application")
            print(f"| Reading a release | {measure_reads(served, token)} |", flush=True)
            print(f"| Recording calls | {measure_recording(served)} |", flush=True)
            print(f"| {APPLICATIONS} applications see a rollback | {measure_rollback(served, token)} |", flush=True)
        finally:
            served.stop()


if __name__ == "__main__":
    with closing(PostgreSQL(durable=True)) as postgresql:
        for name, url in {"SQLite": None, "PostgreSQL": postgresql.create_test_database()}.items():
            print(f"| {name} | |\n|---|---|")
            measure_server(url, int(sys.argv[1]) if sys.argv[1:] else 10)
