"""Scores, optimizations and comparisons as MLflow runs."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal

import mlflow
from mlflow import MlflowClient
from mlflow.entities import AssessmentSource, Experiment, LifecycleStage, Metric, Param, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from promptward.experiments.outbox_messages import (
    ComparisonFinished,
    ComparisonRow,
    OptimizationFinished,
    RowsErased,
    RunFinished,
)
from promptward.experiments.runs.records import Run, RunRow, StoredDetails
from promptward.integrations.mlflow.connection import MlflowConnection
from promptward.integrations.mlflow.score_runs import build_metrics, build_parameters, iterate_tables
from promptward.protocol.schema import format_value

_KEY_TAG = "promptward.key"
_PROPOSAL_TAG = "promptward.proposal"
_BASELINE_RUN_TAG = "promptward.baseline_run"
PROMPTWARD_SOURCE_ID = "promptward"
_EXAMPLES_ARTIFACT = "examples.json"
_MATRIX_ARTIFACT = "confusion_matrix.png"
_DIFF_ARTIFACT = "change.diff"
_WITHHELD_TEXT = "This candidate is not shown, because it may quote dataset rows."
_EVALUATION_TAGS = {"mlflow.runType": "genai_evaluate"}  # lists the run on MLflow's evaluation page


def format_experiment_name(prompt_id: str) -> str:
    return f"promptward/{prompt_id}"


def _find_and_restore_experiment(client: MlflowClient, prompt_id: str) -> Experiment | None:
    """Return the prompt's experiment. A deleted one is restored, because it keeps its name and rejects new runs."""
    experiment = client.get_experiment_by_name(format_experiment_name(prompt_id))
    if experiment and experiment.lifecycle_stage == LifecycleStage.DELETED:
        client.restore_experiment(experiment.experiment_id)
    return experiment


def _create_run_logger(client: MlflowClient, connection: MlflowConnection, prompt_id: str, key: str) -> _RunLogger:
    existing = _find_and_restore_experiment(client, prompt_id)
    name = format_experiment_name(prompt_id)
    experiment_id = existing.experiment_id if existing else client.create_experiment(name, connection.artifact_root)
    for incomplete_run in client.search_runs([experiment_id], f"tags.`{_KEY_TAG}` = '{key}'"):
        client.delete_run(incomplete_run.info.run_id)
    return _RunLogger(client, experiment_id, key)


def log_score_run(
    client: MlflowClient, connection: MlflowConnection, run: Run, details: StoredDetails, rows: Sequence[RunRow]
) -> None:
    run_logger = _create_run_logger(client, connection, run.prompt_id, details.mirror_key or run.run_id)
    run_id = run_logger.create_run(f"score {run.prompt_version or 'edited'}", build_parameters(run), build_metrics(run))
    for name, table in iterate_tables(details.analysis, rows):
        if table:
            client.log_table(run_id, {key: [row[key] for row in table] for key in table[0]}, name)
    if details.analysis.per_label:
        from promptward.integrations.mlflow.figures import plot_confusion_matrix

        client.log_figure(run_id, plot_confusion_matrix(details.analysis), _MATRIX_ARTIFACT)


def log_run(client: MlflowClient, connection: MlflowConnection, message: RunFinished) -> None:
    run_logger = _create_run_logger(client, connection, message.prompt_id, message.key)
    if isinstance(message, ComparisonFinished):
        mlflow.set_tracking_uri(connection.uri)  # the assessment functions use only the global client
        _log_comparison(run_logger, message)
    else:
        run_id = run_logger.create_run(message.name, message.parameters, message.metrics)
        if isinstance(message, OptimizationFinished):
            _log_candidates(run_logger, run_id, message)


def erase_rows(client: MlflowClient, connection: MlflowConnection, message: RowsErased) -> None:
    if not (experiment := client.get_experiment_by_name(format_experiment_name(message.prompt_id))):
        return
    mlflow.set_tracking_uri(connection.uri)
    experiment_id = experiment.experiment_id
    for key in message.keys:
        for run in client.search_runs([experiment_id], f"tags.`{_KEY_TAG}` = '{key}'", ViewType.ALL):
            while traces := client.search_traces(
                locations=[experiment_id], run_id=run.info.run_id, include_spans=False
            ):
                for trace in traces:
                    if location := trace.info.tags.get("mlflow.artifactLocation"):
                        get_artifact_repository(location, connection.uri).delete_artifacts()
                client.delete_traces(experiment_id, trace_ids=[trace.info.trace_id for trace in traces])
            artifact_repository = get_artifact_repository(run.info.artifact_uri, connection.uri)
            for artifact in artifact_repository.list_artifacts():
                if message.erase_diff or artifact.path != _DIFF_ARTIFACT:  # every table can name a label or a tag
                    artifact_repository.delete_artifacts(artifact.path)
    connection.flush_deletions()


def find_comparison_path(client: MlflowClient, prompt_id: str, key: str) -> str | None:
    """Return the path in the MLflow UI of the comparison with `key`."""
    if not (experiment := _find_and_restore_experiment(client, prompt_id)):
        return None
    condition = f"tags.`{_KEY_TAG}` = '{key}' AND tags.`{_PROPOSAL_TAG}` LIKE 'p-%'"
    for run in client.search_runs([experiment.experiment_id], condition, max_results=1):
        query = f"selectedRunUuid={run.info.run_id}&compareToRunUuid={run.data.tags[_BASELINE_RUN_TAG]}"
        return f"/#/experiments/{experiment.experiment_id}/evaluation-runs?{query}"
    return None


class _RunLogger:
    def __init__(self, client: MlflowClient, experiment_id: str, key: str) -> None:
        self.client = client
        self.experiment_id = experiment_id
        self._key = key

    def create_run(
        self,
        name: str,
        parameters: Mapping[str, object],
        metrics: Mapping[str, float | None],
        tags: Mapping[str, str] | None = None,
    ) -> str:
        run_id: str = self.client.create_run(
            self.experiment_id, tags={_KEY_TAG: self._key, **(tags or {})}, run_name=name
        ).info.run_id
        self.client.log_batch(
            run_id,
            metrics=[_build_metric(key, value) for key, value in metrics.items() if value is not None],
            params=[Param(key, str(value)) for key, value in parameters.items()],
        )
        self.client.set_terminated(run_id)
        return run_id


def _build_metric(key: str, value: float, step: int = 0) -> Metric:
    return Metric(key, value, int(time.time() * 1000), step)


def _log_candidates(run_logger: _RunLogger, run_id: str, message: OptimizationFinished) -> None:
    from promptward.integrations.mlflow.figures import build_search_figures

    result = message.result
    curve = [
        _build_metric("panel_score", candidate.panel_score, step=candidate.calls) for candidate in result.candidates
    ]
    run_logger.client.log_batch(run_id, metrics=curve)
    for name, figure in build_search_figures(result):
        run_logger.client.log_figure(run_id, figure, name)
    for index, candidate in enumerate(result.candidates):
        metrics = candidate.model_dump(exclude={"texts", "parent", "method", "quotes_rows"}) | {
            "characters": candidate.character_count
        }
        parameters = {
            "candidate": index,
            "method": candidate.method,
            "parent": candidate.parent,
            "best": index == result.best,
        }
        child_run_id = run_logger.create_run(
            f"candidate {index}" if index else "seed", parameters, metrics, {"mlflow.parentRunId": run_id}
        )
        for predictor, text in candidate.texts.items():
            is_publishable = index in (message.publishable_indexes or ())
            run_logger.client.log_text(child_run_id, text if is_publishable else _WITHHELD_TEXT, f"{predictor}.txt")


def _log_comparison(run_logger: _RunLogger, message: ComparisonFinished) -> None:
    baseline_run_id = run_logger.create_run(message.baseline_name, {}, message.baseline_metrics, _EVALUATION_TAGS)
    tags = _EVALUATION_TAGS | {_PROPOSAL_TAG: message.proposal_id, _BASELINE_RUN_TAG: baseline_run_id}
    candidate_run_id = run_logger.create_run(message.name, message.parameters, message.metrics, tags)
    run_logger.client.log_text(candidate_run_id, message.diff, _DIFF_ARTIFACT)
    if message.rows:
        rows = list(map(_build_table_row, message.rows))
        run_logger.client.log_table(
            candidate_run_id, {key: [row[key] for row in rows] for key in rows[0]}, _EXAMPLES_ARTIFACT
        )
    for row in message.rows:
        if row.baseline.output != row.candidate.output:
            _log_trace(run_logger, baseline_run_id, message.prompt_id, row, "baseline")
            _log_trace(run_logger, candidate_run_id, message.prompt_id, row, "candidate")


def _build_table_row(row: ComparisonRow) -> dict[str, object]:
    return {
        "inputs": format_value(row.inputs),
        "expected": format_value(row.expected),
        "baseline": format_value(row.baseline.output),
        "candidate": format_value(row.candidate.output),
        "baseline_score": row.baseline.score,
        "candidate_score": row.candidate.score,
    }


def _log_trace(
    run_logger: _RunLogger, run_id: str, name: str, row: ComparisonRow, side: Literal["baseline", "candidate"]
) -> None:
    """Log one side of `row`. The inputs exclude the prompt, because MLflow pairs two runs' traces by their inputs."""
    result = getattr(row, side)
    source = AssessmentSource(source_type="CODE", source_id=PROMPTWARD_SOURCE_ID)
    span = run_logger.client.start_trace(name, inputs=row.inputs, experiment_id=run_logger.experiment_id, run_id=run_id)
    run_logger.client.end_trace(span.trace_id, outputs=result.output)
    if result.score is not None:
        mlflow.log_feedback(
            trace_id=span.trace_id, name="score", value=result.score, rationale=result.feedback, source=source
        )
    if row.expected:
        mlflow.log_expectation(trace_id=span.trace_id, name="expected", value=row.expected, source=source)
