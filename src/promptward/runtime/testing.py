"""A client for an application's unit tests, which needs no workspace and no server."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptward.protocol.interface import ADAPTER, CHAT_ADAPTER, MAIN_PREDICTOR
from promptward.protocol.releases import PRODUCTION
from promptward.protocol.template_syntax import is_chat_template
from promptward.runtime.client import Prompts, Rollout
from promptward.runtime.recorder import Recorder
from promptward.runtime.releases_file import ReleasesFile


class FakePrompts(Prompts):
    """A `Prompts` client that keeps its records in memory. Requests and replies use the real code.

    Args:
        releases_file: A releases.json whose prompts it serves. By default, it serves only those from `add`.
        env: The environment in that file.

    Attributes:
        calls: What `record` stored, as dicts with `call_id`, `prompt_id`, `version`, `inputs` and `output`.
        corrections: What `correct` and `feedback` stored, as dicts with `call_id`, and `accepted` or `good`.
        signals: What `signal` stored.
    """

    def __init__(self, releases_file: str | os.PathLike[str] | None = None, *, env: str = PRODUCTION) -> None:
        Recorder.__init__(self, spool=None, sample=1, max_spool_bytes=0)
        self.calls: list[dict[str, Any]] = []
        self.corrections: list[dict[str, Any]] = []
        self.signals: list[dict[str, Any]] = []
        path = Path(releases_file or "governance/releases.json").absolute()
        self._releases_file = ReleasesFile(path, releases_file or "FakePrompts.add")
        self._environment = env
        self._next_refresh_time = float("inf")
        self._state = self._build_state(self._releases_file.load_environments() if releases_file else {}, {})

    def add(
        self,
        prompt_id: str,
        text: str,
        *,
        inputs: Sequence[str],
        outputs: Sequence[str],
        model: str = "openai/test-model",
        version: str = "1.0.0",
    ) -> None:
        """Serve a prompt whose fields are all text, in place of any with the same id.

        Args:
            prompt_id: The prompt's id.
            text: A system message or a chat template.
            inputs: The names of the input fields.
            outputs: The names of the output fields.
            model: The model's name.
            version: The version.
        """
        release = {
            "prompt_id": prompt_id,
            "texts": {MAIN_PREDICTOR: text},
            "program": {"inputs": _declare_text_fields(inputs), "outputs": _declare_text_fields(outputs)},
            "adapter": CHAT_ADAPTER if is_chat_template(text) else ADAPTER,
            "model": {"name": model, "parameters": {}},
        }
        self._state[1][prompt_id] = Rollout({"version": version, "release": release}, self._environment, self._root)

    def _append_line(self, line: bytes) -> None:
        record = json.loads(line)
        {"call": self.calls, "trace": self.corrections, "signal": self.signals}[record.pop("kind")].append(record)


def _declare_text_fields(names: Sequence[str]) -> list[dict[str, Any]]:
    return [{"name": name, "schema": {"type": "string"}} for name in names]
