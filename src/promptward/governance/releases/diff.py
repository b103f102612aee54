"""Unified diffs of releases and policies, for reviews, `prompt diff` and MLflow."""

import json
from collections.abc import Iterator
from typing import Any

from promptward.common.records import Record
from promptward.governance.policy import Policy
from promptward.governance.records import Patch
from promptward.programs.code.record import PythonCode
from promptward.programs.release import Release
from promptward.prompts.diff import format_unified_diff
from promptward.protocol.digests import compute_digest

ChangeContent = Release | Policy | Patch


def diff_releases(before: Release, after: Release, before_name: str, after_name: str) -> str:
    settings = diff_settings(before, after, "settings", before_name, after_name)
    return "\n".join(filter(None, [*diff_texts(before, after, before_name, after_name), settings]))


def pair_texts(before: ChangeContent | None, after: ChangeContent) -> dict[str, tuple[str, str]]:
    """Return the (before, after) texts, by predictor name."""
    old, new = (side.texts if isinstance(side, Release) else {} for side in (before, after))
    return {predictor: (old.get(predictor, ""), new.get(predictor, "")) for predictor in sorted(old | new)}


def diff_texts(before: ChangeContent | None, after: ChangeContent, before_name: str, after_name: str) -> Iterator[str]:
    texts = pair_texts(before, after)
    for predictor, (old, new) in texts.items():
        label = f"{predictor} " if len(texts) > 1 else ""
        yield format_unified_diff(old, new, label + before_name, label + after_name)


def diff_settings(before: Record | None, after: Record, label: str, before_name: str, after_name: str) -> str:
    """Return the diff of the settings, followed by the diff of each pinned file and snippet."""
    old_files, new_files = files = dict[str, str](), dict[str, str]()
    old, new = (
        "\n".join(_flatten_settings("", side.to_json_dict(), side_files)) if side else ""
        for side, side_files in zip((before, after), files, strict=True)
    )
    diffs = [format_unified_diff(old, new, f"{label}, {before_name}", f"{label}, {after_name}", context_lines=0)]
    diffs += [
        format_unified_diff(
            old_files.get(name, ""), new_files.get(name, ""), f"{name}, {before_name}", f"{name}, {after_name}"
        )
        for name in sorted(old_files | new_files)
    ]
    return "\n".join(filter(None, diffs))


def _flatten_settings(path: str, value: Any, files: dict[str, str]) -> Iterator[str]:
    """Yield one `path = value` line per setting, so that a diff needs no context lines. Texts go to `files`."""
    if path in ("texts", "standards", "prompt_id", "program.module.state.instructions"):
        return
    if path == "program.module" or (path.startswith("metric.") and path.endswith(".function")):
        code = PythonCode.model_validate(value)
        files.update(code.python_files | (code.data or {}))
        value = {key: item for key, item in value.items() if key not in ("source", "sources", "data", "unpinned")}
        value |= {"data": sorted(code.data)} if code.data else {}
    if path == "snippets":
        files.update({f"snippet {name}": snippet["text"] for name, snippet in value.items()})
        yield from (f"snippets.{name}.version = {snippet['version']}" for name, snippet in sorted(value.items()))
    elif path == "metric.parts":
        for index, part in enumerate(value):
            yield from _flatten_settings(f"{path}.{index}", part, files)
    elif path.startswith("demos.") and path.endswith(".rows") and isinstance(value, list):
        yield f"{path} = {len(value):,} rows, SHA-256 {compute_digest(value)[:12]}"  # a diff can be sent to MLflow
    elif isinstance(value, dict) and not path.endswith("]"):
        for key, item in sorted(value.items()):
            yield from _flatten_settings(f"{path}.{key}" if path else key, item, files)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from _flatten_settings(f"{path}[]", item, files)
    else:
        yield f"{path} = {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
