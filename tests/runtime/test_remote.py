"""A client that synchronizes with a server."""

import subprocess
import sys
import threading
from functools import partial

import pytest

from promptward import runtime
from promptward.errors import NoActiveReleaseError, ServerUnavailableError, TokenRejectedError
from support.server_process import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def served(bare_router, start_server):
    bare_router.release_unproven("Second.")
    return start_server(bare_router)


@pytest.fixture
def connect(served, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTWARD_TOKEN", served.token("application"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return partial(runtime.connect, served.url)


def record_call(prompts, index):
    return prompts.record(prompts.get("router"), {"ticket": f"Ticket {index}"}, "a")


def count_rows(served, table):
    return served.project.execute_sql(f"SELECT count(*) FROM {table}")[0][0]


def test_client_receives_rollback_and_withdrawal(served, connect):
    prompts = connect()
    assert prompts.get("router").messages(ticket="Hi") == runtime.connect(served.project.root).get("router").messages(
        ticket="Hi"
    )
    served.project.run("rollback", "router", "--reason", "Complaints")
    wait_until(lambda: prompts.get("router").version == "1.0.0", 10)  # well below the long-poll timeout
    served.project.run("withdraw", "router", "--reason", "More")
    with pytest.raises(NoActiveReleaseError, match=f"production.*{served.url}"):
        wait_until(lambda: not prompts.get("router"), 10)


def test_changed_entries_survive_a_restart_and_are_then_compacted(served, connect, tmp_path, monkeypatch):
    def get_versions(client):
        return client.get("router").version, client.get("other").version

    project = served.project
    prompts = connect()
    [complete_file] = tmp_path.glob("state/promptward/*/releases.json")
    original = complete_file.read_bytes()
    monkeypatch.setattr("promptward.runtime.remote._COMPACTION_DELAY_SECONDS", (25, 25))
    project.release(project.new(name="other"))
    wait_until(complete_file.with_name("changes.json").exists, 10)
    project.run("rollback", "router", "--reason", "Complaints")
    wait_until(lambda: prompts.get("router").version == "1.0.0", 10)
    assert complete_file.read_bytes() == original
    served.kill()
    assert get_versions(connect()) == ("1.0.0", "1.0.0")
    monkeypatch.setattr("promptward.runtime.remote._COMPACTION_DELAY_SECONDS", (0, 0))
    served.start()
    wait_until(lambda: not complete_file.with_name("changes.json").exists(), 10)
    assert complete_file.read_bytes() == (project.root / "governance/releases.json").read_bytes()
    assert get_versions(prompts) == ("1.0.0", "1.0.0")


def test_client_starts_from_cache_and_delivers_exactly_once_after_an_outage(served, connect, tmp_path):
    connect().close()
    served.kill()
    with pytest.raises(ServerUnavailableError, match=served.url):
        connect(spool=tmp_path / "never-connected")
    with pytest.warns(RuntimeWarning, match="last good"):
        prompts = connect()
    for index in range(50):
        prompts.signal(prompts.correct(record_call(prompts, index), "b"), "manual_rerun")
    assert not prompts.flush(0.2)
    [rotated_file] = (tmp_path / "state").rglob("*.taken")
    rotated_file.with_name(f"9{rotated_file.name}").write_bytes(
        rotated_file.read_bytes()
    )  # as if an acknowledgement had been lost
    served.project.run("rollback", "router", "--reason", "Complaints")
    served.start()
    wait_until(lambda: not list((tmp_path / "state").rglob("*.taken")) and prompts.flush())
    assert [count_rows(served, table) for table in ("calls", "traces", "observations")] == [50, 50, 50]
    wait_until(lambda: prompts.get("router").version == "1.0.0")


def test_rejected_token_raises_despite_cached_releases(connect, monkeypatch):
    connect().close()
    monkeypatch.setenv("PROMPTWARD_TOKEN", "not-the-token")
    with pytest.raises(TokenRejectedError, match="401"):
        connect()


def test_repeated_server_kills_lose_and_duplicate_no_records(served, connect):
    prompts = connect()
    stop_event = threading.Event()
    call_ids = []

    def record_calls():
        while not stop_event.wait(0.001):
            call_ids.append(record_call(prompts, len(call_ids)))

    (worker := threading.Thread(target=record_calls)).start()
    for _ in range(3):
        previous_count = count_rows(served, "calls")
        wait_until(lambda: count_rows(served, "calls") > previous_count)  # noqa: B023
        served.kill()
        served.start()
    stop_event.set()
    worker.join()
    wait_until(prompts.flush)
    assert {call_id for (call_id,) in served.project.execute_sql("SELECT call_id FROM calls")} == set(call_ids)


def test_spool_size_is_bounded_during_an_outage(served, connect, tmp_path):
    prompts = connect(max_spool_bytes=5000)
    served.kill()
    for _ in range(5):
        assert [record_call(prompts, index) for index in range(100)][-1] == ""
        prompts.flush(0.05)
    spooled = [path for path in (tmp_path / "state").rglob("*") if path.suffix in (".jsonl", ".taken")]
    assert sum(path.stat().st_size for path in spooled) <= 2 * 5100


def test_forked_child_synchronizes_after_its_parent_exits(served, connect):
    script = """
import os, sys, time
from promptward import runtime
prompts = runtime.connect(sys.argv[1])
if os.fork():
    os._exit(0)
print({"pydantic", "requests", "sqlalchemy"} & sys.modules.keys() or "ready", flush=True)
deadline = time.monotonic() + 20
while prompts.get("router").version != "1.0.0" and time.monotonic() < deadline:
    time.sleep(0.02)
prompts.record(prompts.get("router"), {"ticket": "Hi"}, "a")
"""
    with subprocess.Popen([sys.executable, "-c", script, served.url], stdout=subprocess.PIPE, text=True) as parent:
        assert (parent.stdout.readline(), parent.wait()) == ("ready\n", 0)
        served.project.run("rollback", "router", "--reason", "Complaints")
        parent.stdout.read()
    assert served.project.execute_sql("SELECT version FROM calls") == [("1.0.0",)]


def test_corrupt_cache_is_refetched_and_invalid_token_or_url_raises(served, connect, tmp_path):
    connect().close()
    [cache_file] = (tmp_path / "state").rglob("releases.json")
    cache_file.write_text("{")
    assert connect().get("router").version == "1.1.0"
    assert cache_file.parent.stat().st_mode & 0o077 == 0
    with pytest.raises(TokenRejectedError, match=r"401: .*token"):
        connect(token="pw_wrong", spool=tmp_path / "other")
    with pytest.raises(ServerUnavailableError, match="404"):
        runtime.connect(f"{served.url}/elsewhere")
