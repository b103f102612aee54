"""Runs the real CLI in a temporary workspace."""

import contextlib
import io
import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import ClassVar
from unittest import mock

import psycopg
import tomlkit

from promptward import cli
from support.suggestions import check_suggestions

SEED = "Route the ticket to a queue."
REFUSED = 3
COMMAND = [sys.executable, "-m", "promptward"]


class Project:
    _empty_store = None
    _snapshots: ClassVar = {}  # the files that `start` produced, which are faster to copy than to produce again

    def __init__(self, root: Path, server, database=None):
        self.root = root
        self.server = server
        self.database = database
        root.mkdir(exist_ok=True)
        self.run("init", ".", "--empty")
        self.configure()
        self._create_tables()

    def _create_tables(self):
        """Copy the first empty SQLite store, which is faster than running the migrations again."""
        path = self.root / ".promptward" / "store.db"
        is_new_file = not (self.database or path.exists())
        if is_new_file and Project._empty_store:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(Project._empty_store)
        self.run("status")
        if is_new_file and not Project._empty_store:
            assert self.execute_sql("SELECT count(*) FROM journal") == [(0,)]
            Project._empty_store = path.read_bytes()

    def configure(self, *, task=None, reflection=None, **tables):
        shared = {"base_url": self.server.url, "concurrency": 8, "retries": 2}
        models = {
            "task": {"name": "openai/task", **shared, **(task or {})},
            "reflection": {"name": "openai/reflector", **shared, **(reflection or {})},
        }
        models = {
            role: {key: value for key, value in model.items() if value is not None} for role, model in models.items()
        }
        settings = {"mlflow": {"enabled": False}, "review": {"examples": 10}, **tables}
        settings |= {"store": {"url": self.database}} if self.database else {}
        self.write("promptward.toml", tomlkit.dumps(settings | {"models": models | tables.get("models", {})}))

    def run_text(self, *arguments, status=0, person="ada"):
        """Run a command in this process, and return its stdout and stderr."""
        stdout = io.StringIO()
        stderr = io.StringIO()
        with (
            contextlib.chdir(self.root),
            mock.patch.dict("os.environ", PROMPTWARD_USER=person),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
        ):
            actual_status = cli.run([str(argument) for argument in arguments])
        assert status is None or actual_status == status, (
            f"{arguments} exited {actual_status}:\n{stdout.getvalue()}\n{stderr.getvalue()}"
        )
        self.status = actual_status
        check_suggestions(stdout.getvalue())
        check_suggestions(stderr.getvalue())
        return stdout.getvalue(), stderr.getvalue()

    def run(self, *arguments, **options):
        return json.loads(self.run_text(*arguments, "--json", **options)[0])

    def expect_error(self, *arguments, code, status=1, **options):
        """Assert the exit status and the error code. Return the message, to check the values that it names."""
        document = self.run(*arguments, status=status, **options)
        assert document["code"] == code, document
        return document["error"]

    def expect_refusal(self, *arguments, code, **options):
        return self.expect_error(*arguments, code=code, status=REFUSED, **options)

    def spawn(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*COMMAND, *map(str, arguments), "--json"], cwd=self.root, text=True, **pipes | options)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def execute_sql(self, statement, *values):
        if self.database:
            with psycopg.connect(self.database) as database:
                rows = database.execute(statement.replace("?", "%s"), values or None)
                return rows.fetchall() if rows.description else []
        with contextlib.closing(sqlite3.connect(self.root / ".promptward" / "store.db")) as database, database:
            return database.execute(statement, values).fetchall()

    def new(self, text=SEED, *flags, name="router", program=None):
        if program:
            self.write(f"programs/{name}.toml", program)
        fields = flags or (() if program else ("--input", "ticket", "--output", "queue"))
        return self.run("prompt", "new", name, "--text-file", self.write("prompt.txt", text), *fields)["proposal_id"]

    def start(self, sizes=(60, 40, 150), text=SEED, program=None):
        """Activate `router` 1.0.0, and import tickets with the (train, validation, holdout) `sizes`."""
        if sum(sizes):
            self._write_tickets(*sizes)
        key = self._get_snapshot_key(text, program)
        if key in Project._snapshots:
            self._restore_files(Project._snapshots[key])
            return self
        self.release(self.new(text, program=program))
        if sum(sizes):
            self.run("dataset", "import", "router", "tickets.csv")
        if key and not self.server.requests:
            Project._snapshots[key] = self._read_files()
        self.server.requests.clear()
        return self

    def _get_snapshot_key(self, *arguments):
        """Return all that `start` depends on, or None if that includes a store that cannot be copied or is in use."""
        if self.database or self.execute_sql("SELECT count(*) FROM journal") != [(0,)]:
            return None
        files = {name: content for name, content in self._read_files().items() if name.parts[0] != ".promptward"}
        return *arguments, self._read_settings().replace(self.server.url, ""), *sorted(files.items())

    def _read_settings(self):
        return (self.root / "promptward.toml").read_text()

    def _read_files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file() and path.name != "promptward.toml")
        return {path.relative_to(self.root): (path.read_bytes(), path.stat().st_mode) for path in paths}

    def _restore_files(self, files):
        for name, (content, mode) in files.items():
            self.write(name, content).chmod(mode)

    def _write_tickets(self, *sizes):
        with (self.root / "tickets.csv").open("w") as file:
            self.server.world.write_dataset(file, *sizes)

    def import_tickets(self, *sizes):
        self._write_tickets(*sizes)
        return self.run("dataset", "import", "router", "tickets.csv")

    def propose(self, text, *flags, **options):
        arguments = ("propose", "router", "--text-file", self.write("prompt.txt", text), "--reason", "a test", *flags)
        return self.run(*arguments, **options).get("proposal_id")

    def build_approve_arguments(self, proposal, *flags):
        """Return the CLI arguments that approve the proposal at its current digest."""
        return ("approve", proposal, "--digest", self.run("review", proposal)["digest"], *flags)

    def release(self, proposal, *flags):
        self.run("evaluate", proposal)
        self.run(*self.build_approve_arguments(proposal, *flags))
        return self.run("activate", proposal)["prompt_version"]

    def release_unproven(self, text):
        """Activate a new version with `--accept-unproven`, in a workspace that has no examples."""
        proposal = self.propose(text)
        self.run("evaluate", proposal, status=REFUSED)
        self.run(*self.build_approve_arguments(proposal, "--accept-unproven", "a typo", "--activate"))
        return proposal

    def set_policy(self, *flags, **rules):
        self.write("governance/policy.toml", tomlkit.dumps({"prompts": {"router": rules}}))
        self.release(self.run("policy", "propose")["proposal_id"], *flags)

    def build_prompt_with_rules(self, count, wrong=False):
        """Return a prompt with correct rules, or `wrong` ones, for the `count` most frequent topics."""
        return "\n".join([SEED, *(f"topic-{n} => {self.server.world.queue(n, wrong)}" for n in range(count))])

    @property
    def live(self):
        return self.run("prompt", "show", "router")

    def write_jsonl(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def trace(self, *rows, flags=()):
        return self.run("trace", "import", "router", self.write_jsonl("traces.jsonl", rows), *flags)

    def curate(self, name="router"):
        return self.run("dataset", "curate", name)

    def examples(self, name="router"):
        """Export and return the train and validation examples."""
        self.run("dataset", "export", name, "examples.jsonl")
        lines = (self.root / "examples.jsonl").read_text().splitlines()
        (self.root / "examples.jsonl").unlink()
        return list(map(json.loads, lines))

    def find_files_containing(self, text):
        files = (path for path in (self.root / ".promptward").rglob("*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]
