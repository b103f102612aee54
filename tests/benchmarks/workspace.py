"""A persistent workspace on the embedded models, driven through the command line. A rerun resumes from its cache."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import tomlkit

from support.project import COMMAND

TASK_MODEL = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"
REFLECTION_MODEL = "local/HuggingFaceTB/SmolLM3-3B:Q4_0"
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "promptward" / "benchmark"


class BenchmarkWorkspace:
    def __init__(self, name, task_settings=None):
        """Create the workspace anew, but keep the model replies of earlier runs."""
        self.root = CACHE_DIRECTORY / name
        saved_cache = CACHE_DIRECTORY / f"{name}-replies"
        saved_cache.mkdir(parents=True, exist_ok=True)
        for path in self.root.glob(".promptward/calls.db*"):
            path.move_into(saved_cache)
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
        self.run("init", ".", "--empty")
        models = {
            "task": {"name": TASK_MODEL, **(task_settings or {})},
            "reflection": {"name": REFLECTION_MODEL},
        }
        self.write(
            "promptward.toml",
            tomlkit.dumps({"mlflow": {"enabled": False}, "review": {"examples": 8}, "models": models}),
        )
        self.run("status")
        for path in list(saved_cache.iterdir()):
            path.move_into(self.root / ".promptward")

    def write(self, name, text):
        (self.root / name).write_text(text, encoding="utf-8")
        return name

    def write_jsonl(self, name, rows):
        return self.write(name, "".join(f"{json.dumps(row)}\n" for row in rows))

    def run(self, *arguments):
        """Run a command, and return its JSON. A refusal by the gate is a result, not an error."""
        return json.loads(self._run_process([*arguments, "--json"]))

    def show(self, *arguments):
        """Run a command, and print it with its output."""
        print(f"$ promptward {shlex.join(map(str, arguments))}", flush=True)
        print(self._run_process(arguments), flush=True)

    def add_prompt(self, prompt_id, text, *flags):
        self.release(
            self.run("prompt", "new", prompt_id, "--text-file", self.write("prompt.txt", text), *flags)["proposal_id"]
        )

    def list_open_proposals(self):
        return [proposal["proposal_id"] for proposal in self.run("status")["waiting"]]

    def release(self, proposal_id):
        """Evaluate the proposal, and activate it if the gate allows that. Return whether it does."""
        review = self.run("evaluate", proposal_id)
        if review["ready"]:
            self.run("approve", proposal_id, "--digest", review["digest"], "--activate")
        return review["ready"]

    def _run_process(self, arguments):
        result = subprocess.run([*COMMAND, *map(str, arguments)], cwd=self.root, stdout=subprocess.PIPE, text=True)
        assert result.returncode in (0, 3), f"{arguments} exited with {result.returncode}"
        return result.stdout
