"""Sanitizes and stores task reports and logs. Unknown report fields are ignored."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

from promptward.common.timestamps import get_current_time
from promptward.common.unicode import replace_surrogates
from promptward.errors import InvalidArgumentError, ObservationNotFoundError
from promptward.features.repository.records import EvidenceRef, LogArtifact, RepositoryObservation, TaskReport
from promptward.governance.records import REPOSITORY_SUBJECT
from promptward.protocol.digests import compute_digest, compute_text_digest
from promptward.redaction import redact_secrets
from promptward.redaction.identifiers import REMOVED_PLACEHOLDER, redact_identifiers
from promptward.store import Reader, Writer, observations

# More of a log's tail is sanitized than stored, so that truncation cannot make a secret unrecognizable.
_LOG_READ_LENGTH = 60_000
_LOG_STORED_LENGTH = 8_000
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_SENSITIVE = r"passw(?:or)?d|_pass\b|secret|token(?!s|iz)|api[_-]?key|customer|email|phone|address"
_NAME = rf"(?:{_SENSITIVE})(?!\w{{0,30}}(?:error|exception))[\w-]{{0,30}}"
_VALUE = r"""\\"[^"\n]*"|"[^"\n]*"|'[^'\n]*'|[^\n,;&]+"""
_NAMED_VALUE = re.compile(
    rf"""(?i)((?:authorization|cookie)\\?["']?[ \t]*[:=][ \t]*).+"""
    rf"""|({_NAME}\\?["']?[ \t]*[:=][ \t]*)(?:{_VALUE})"""
    rf"|(--[\w-]{{0,30}}?{_NAME} +)\S+"
)


def sanitize_text(text: str, root: Path) -> str:
    text = _ANSI_ESCAPE.sub("", text.replace("\0", ""))  # ANSI escapes and UTF-16 NUL bytes would mask a secret.
    text = redact_secrets(replace_surrogates(text)).replace(f"{root}/", "")
    text = re.sub(rf"{re.escape(str(Path.home()))}(?=/)|/(?:home|Users)/[^/\s]+", "~", text)
    return str(redact_identifiers(_NAMED_VALUE.sub(rf"\1\2\3{REMOVED_PLACEHOLDER}", text), ()))


def build_log_artifact(log: str, root: Path) -> LogArtifact:
    return LogArtifact(text=sanitize_text(log[-_LOG_READ_LENGTH:], root)[-_LOG_STORED_LENGTH:])


def read_log(path: Path, root: Path) -> LogArtifact:
    with path.open("rb") as file:
        tail = b"".join(deque(iter(partial(file.read, _LOG_READ_LENGTH), b""), maxlen=2))
    return build_log_artifact(tail.decode("utf-8-sig", errors="replace"), root)


def parse_report(fields: Mapping[str, Any], root: Path) -> TaskReport:
    report = TaskReport.parse(
        {name: fields[name] for name in TaskReport.model_fields if name in fields}, "The observation"
    )
    if not (summary := " ".join(sanitize_text(report.summary, root).split())[:2000]):
        raise InvalidArgumentError("The summary is blank.")
    sanitized_fields = redact_secrets(report.to_json_dict())
    if report.task_id and sanitize_text(report.task_id, root) != report.task_id:
        sanitized_fields["task_id"] = compute_text_digest(report.task_id)[:16]
    return TaskReport.parse(sanitized_fields | {"summary": summary}, "The observation")


def store_observation(
    writer: Writer,
    report: TaskReport,
    logs: Sequence[LogArtifact],
    project_id: str,
    commit: str | None,
    idempotency_key: str | None,
) -> tuple[UUID, bool]:
    """Store an observation, and return its id and whether it is new.

    Without `idempotency_key`, equal reports are deduplicated per task or, if there is no task, per commit. A repeated
    report adds its logs to an observation that has none.
    """
    identity = [
        report.task_id or commit,
        report.summary,
        report.outcome,
        report.check,
        *["correction"] * bool(report.correction),
    ]
    deduplication_key = compute_digest([project_id, idempotency_key or identity])
    observation = RepositoryObservation(
        **dict(report),
        id=UUID(deduplication_key[:32], version=4),
        created_at=get_current_time(),
        project_id=project_id,
        base_commit=commit,
        evidence=tuple(EvidenceRef(ref=log.content_hash, sha256=compute_text_digest(log.text)) for log in logs),
    )
    row = observations.ObservationRow(REPOSITORY_SUBJECT, observation, key=deduplication_key)
    if is_new := bool(observations.add_observations(writer, [row])):
        store_artifacts(writer, logs)
    elif logs and not idempotency_key and not (stored := read_observations(writer)[observation.id]).evidence:
        observations.delete_observation(writer, deduplication_key)
        observations.add_observations(writer, [row._replace(record=stored.replace(evidence=observation.evidence))])
        store_artifacts(writer, logs)
    return observation.id, is_new


def store_artifacts(writer: Writer, artifacts: Iterable[LogArtifact]) -> None:
    observations.add_observations(
        writer, [observations.ObservationRow(REPOSITORY_SUBJECT, artifact) for artifact in artifacts]
    )


def read_observations(reader: Reader) -> dict[UUID, RepositoryObservation]:
    """Return all observations by id, oldest first."""
    return {
        observation.id: observation
        for observation in observations.iterate_observations(reader, RepositoryObservation, REPOSITORY_SUBJECT)
    }


def find_observation(observations_by_id: Mapping[UUID, RepositoryObservation], prefix: str) -> RepositoryObservation:
    matches = [observation for key, observation in observations_by_id.items() if str(key).startswith(prefix.lower())]
    if len(matches) != 1:
        quantifier = "More than one" if matches else "No"
        raise ObservationNotFoundError(
            f"{quantifier} observation id starts with {prefix!r}.", next_step="promptward repo diagnose"
        )
    return matches[0]
