import gc
import os
import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import settings

from promptward.features.repository import sandbox
from support.improver_project import ImproverProject
from support.memory_project import MemoryProject
from support.model_server import MockModelServer
from support.postgresql import PostgreSQL
from support.project import Project
from support.server_process import ServerProcess
from support.statement_cache import share_compiled_statements
from support.system_programs import require_program

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
share_compiled_statements()
gc.set_threshold(100_000)  # as the command line does


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PROMPTWARD_", "OPENAI_", "ANTHROPIC_", "AZURE_", "GEMINI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    server = MockModelServer()
    yield server
    server.close()


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="Give every test's workspace a PostgreSQL store.")
    parser.addoption("--thorough", action="store_true", help="Also run the longest tests.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_bubblewrap"):
        require_program("bwrap", is_usable=sandbox.get_isolation_level() == "bubblewrap")


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames and (marker := metafunc.definition.get_closest_marker("both_databases")):
        postgresql = pytest.param("postgresql", marks=marker.kwargs.get("postgresql_marks", ()))
        metafunc.parametrize("database", ["sqlite", postgresql], indirect=True)


@pytest.fixture(scope="session")
def postgresql():
    instance = PostgreSQL()
    yield instance
    instance.close()


@pytest.fixture
def database(request):
    """The store's URL, or None for SQLite."""
    is_postgresql = getattr(request, "param", None) == "postgresql" or request.config.getoption("--postgresql")
    return request.getfixturevalue("postgresql").create_test_database() if is_postgresql else None


@pytest.fixture
def project(tmp_path, server, database):
    return Project(tmp_path / "workspace", server, database)


@pytest.fixture
def router(project):
    return project.start()


@pytest.fixture
def bare_router(project):
    """An active router prompt with no examples."""
    return project.start(sizes=(0, 0, 0))


@pytest.fixture
def start_server():
    """A function that starts a server. Teardown asserts that each server exits without an error."""
    with ExitStack() as exit_stack:

        def start(project, **options):
            server_process = ServerProcess(project, **options)
            exit_stack.callback(server_process.stop)
            return server_process

        yield start


@pytest.fixture
def memory_project(project):
    return MemoryProject(project)


@pytest.fixture
def improver_project(project):
    return ImproverProject(project)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A directory with an SSH key pair for each of four users."""
    directory = tmp_path_factory.mktemp("keys")
    for name in ("ada", "bob", "cyd", "eve"):
        subprocess.run(
            [require_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True
        )
    return directory
