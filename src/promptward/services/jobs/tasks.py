"""The parameters of each kind of job. They are request bodies, and are stored with the job."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from promptward.common.records import Record
from promptward.experiments.search.plan import SearchSettings
from promptward.programs.models.budget import Limits


class EvaluateTask(Record):
    """Run the gate's checks on a proposal."""

    kind: Literal["evaluate"] = "evaluate"
    max_calls: int | None = Field(default=None, ge=1)


class ShadowTask(Limits):
    """Run a proposal's candidate on recorded calls."""

    kind: Literal["shadow"] = "shadow"
    last: int | None = Field(default=None, ge=1, le=1_000_000)


class ScoreTask(Limits):
    """Score a prompt version on a dataset split."""

    kind: Literal["score"] = "score"
    version: str | None = None
    split: Literal["train", "validation"] = "validation"
    models: tuple[str, ...] = Field(default=(), max_length=10)
    limit: int | None = Field(default=None, ge=1, le=10**9)
    seed: int = 0


class PlaygroundTask(Limits):
    """Run edited texts beside the active release."""

    kind: Literal["playground"] = "playground"
    texts: dict[str, str] = Field(default_factory=dict)
    inputs: dict[str, JsonValue] = Field(default_factory=dict)
    example_ids: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


class OptimizeTask(SearchSettings):
    """Optimize a prompt. At least one of the `max_` limits is required."""

    kind: Literal["optimize"] = "optimize"


class LoopTestTask(Limits):
    """Run a loop test."""

    kind: Literal["loop"] = "loop"
    name: str = Field(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", description="The name of a loop test in experiments/."
    )
    rounds: int | None = None
    max_cases: int | None = None


class ImproveTask(Record):
    """Run the improver."""

    kind: Literal["improve"] = "improve"
    due: bool = Field(default=False, description="Run only the scheduled reviews that are due.")
    scan_only: bool = Field(default=False, description="Detect issues without calling a model.")


class DiagnoseTask(Limits):
    """Diagnose one of the improver's issues."""

    kind: Literal["diagnose"] = "diagnose"


JobTask = Annotated[
    EvaluateTask | ShadowTask | ScoreTask | OptimizeTask | LoopTestTask | ImproveTask | DiagnoseTask | PlaygroundTask,
    Field(discriminator="kind"),
]
