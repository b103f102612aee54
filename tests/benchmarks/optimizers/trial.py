"""One method's workspace for one task. Its reply cache makes the method resumable."""

import json
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

import tomlkit

from promptward import Workbench
from promptward.programs.executor import ReleaseExecutor
from promptward.programs.metrics.base import MetricInput
from promptward.programs.metrics.field_metrics import ExactMatch
from promptward.programs.models.budget import Budget
from promptward.programs.models.client import ModelPool
from promptward.workspace import Settings, Workspace

PROMPT_ID = "task"
_CLOCKS = {"seconds": time.monotonic, "cpu_seconds": time.process_time}  # other jobs on the host inflate the first


class Prediction(NamedTuple):
    output: dict
    tokens: int


class Trial:
    def __init__(self, root, task, models, seed):
        """`models` has the `task` and `reflection` tables of promptward.toml."""
        self.root = root
        self.task = task
        self.seed = seed
        self.metric = ExactMatch(fields=tuple(task.outputs), ignore_case=True)
        self._durations_file = root / "durations.json"
        if not self._durations_file.exists():
            self._create_workspace(models)
        with Workbench(root) as workbench:
            self.release = workbench.proposals.review("p-1").candidate

    def _create_workspace(self, models):
        task = self.task
        program = {"inputs": task.inputs, "outputs": task.outputs, "metric": self.metric.to_json_dict()}
        program["inputs"] = {name: {"type": kind} for name, kind in task.inputs.items()}
        program["outputs"] = {
            name: {"type": kind} if isinstance(kind, str) else kind for name, kind in task.outputs.items()
        }
        Workbench.create(self.root, empty=True).close()
        (self.root / "promptward.toml").write_text(tomlkit.dumps({"mlflow": {"enabled": False}, "models": models}))
        (self.root / "programs" / f"{PROMPT_ID}.toml").write_text(tomlkit.dumps(program))
        splits = {"train": task.train, "validation": task.validation}
        rows = [self.select_fields(row) | {"split": split} for split, rows in splits.items() for row in rows]
        (self.root / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        with Workbench(self.root) as workbench:
            proposal_id = workbench.prompts.new(PROMPT_ID, task.text).proposal_id
            workbench.proposals.approve(proposal_id, workbench.proposals.review(proposal_id).digest)
            workbench.proposals.activate(proposal_id)
        self._durations_file.write_text(json.dumps(dict.fromkeys(_CLOCKS, 0)))

    def select_fields(self, row):
        return {name: row[name] for name in (*self.task.inputs, *self.task.outputs)}

    def compute_score(self, row, output):
        expected = {name: row[name] for name in self.task.outputs}
        return self.metric.score(
            MetricInput(expected, output, self.release.program.output_schemas, row, {}, self.root, None)
        )

    @property
    def durations(self):
        return json.loads(self._durations_file.read_text())

    @contextmanager
    def measure_time(self):
        """Add the block's duration to `durations`, even if it is interrupted."""
        starts = {name: clock() for name, clock in _CLOCKS.items()}
        try:
            yield
        finally:
            totals = {name: self.durations[name] + round(clock() - starts[name]) for name, clock in _CLOCKS.items()}
            self._durations_file.write_text(json.dumps(totals))

    @contextmanager
    def open_models(self):
        workspace = Workspace(self.root)
        with closing(ModelPool(workspace, Settings.from_workspace(workspace), Budget())) as models:
            yield models

    def predict(self, models, release, row):
        result = ReleaseExecutor(release, self.root, models["task"])(row)
        return Prediction({} if result.failure else result.output, result.usage.tokens)
