"""The structured diff between a model's output and its correction, by field and by word."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, Literal

from rapidfuzz.distance import Levenshtein

from promptward.common.records import Record
from promptward.programs.definition import ChangeClass
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.evidence import CaptureMoment

FieldPath = tuple[str | int, ...]
_WORDS = re.compile(r"\S+\s*|\s+")
_SIGNIFICANT = re.compile(r"\w+|[^\w\s]|(?<=\n)[ \t]+(?=\S)")  # all tokens except whitespace, plus indentation
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_MAX_SUMMARIZED_CHANGES = 8
_MAX_QUOTE_LENGTH = 200
_CONTEXT_WORDS = 4


class FieldDiff(Record):
    """One change to an output. List indexes and offsets refer to the proposed output.

    Attributes:
        path: The keys and list indexes that lead to the changed value.
        change_kind: The edit operation.
        old_value: The value or text before the change.
        new_value: The value or text after the change. For `rename`, the new key.
        offset: The character offset, if only part of a text changed.
        context: The words before and after the change, if only part of a text changed.
        semantic_change_class: `mechanical` for whitespace, or the class from the program's edit rules.
    """

    path: FieldPath
    change_kind: Literal["add", "remove", "replace", "reorder", "rename"]
    old_value: Any = None
    new_value: Any = None
    offset: int | None = None
    context: tuple[str, str] | None = None
    semantic_change_class: ChangeClass = "content_change"

    @property
    def field_path(self) -> str:
        return ".".join(map(str, self.path))

    def __str__(self) -> str:
        old = _quote_value(self.old_value)
        new = _quote_value(self.new_value)
        action = {
            "add": f"added {new}",
            "remove": f"removed {old}",
            "replace": f"replaced {old} with {new}",
            "reorder": f"reordered it to {new}",
            "rename": f"renamed it {new}",
        }[self.change_kind]
        return f"{self.field_path}: {action}{_format_position(*self.context or ('', ''))}."


class StructuredProposalDiff(Record):
    """The changes from a proposed output to the accepted output.

    Attributes:
        field_diffs: The changes.
        semantic_summary: A description of the first 8 changes that are not mechanical.
        trivial_change: Whether there are no changes, or only mechanical ones.
        undo_detected: Whether the edit restores the proposed output after an earlier edit.
        capture_moment: When the edit was captured, such as `intermediate_save`.
        schema_version: The version of this record's format.
    """

    field_diffs: tuple[FieldDiff, ...]
    semantic_summary: str
    trivial_change: bool
    undo_detected: bool = False
    capture_moment: CaptureMoment = "final_acceptance"
    schema_version: Literal[1] = 1

    def apply(self, proposed: Mapping[str, Any]) -> dict[str, Any]:
        """Apply the changes to `proposed`, and return the accepted output."""
        output = copy.deepcopy(dict(proposed))
        for change in reversed(self.field_diffs):  # from the end, so that no change shifts another
            *parents, last_key = change.path
            container: Any = output
            for key in parents:
                container = container[key]
            _apply_change(change, container, last_key)
        return output


def diff_outputs(
    proposed: Mapping[str, Any], accepted: Mapping[str, Any], rules: Mapping[str, ChangeClass], **metadata: Any
) -> StructuredProposalDiff:
    """Diff two outputs.

    `rules` maps field path patterns to change classes. The first pattern that matches a field or its ancestor applies.
    """
    changes = [_classify_change(change, rules) for change in _diff_objects((), proposed, accepted)]
    descriptions = [str(change) for change in changes if change.semantic_change_class != "mechanical"]
    summary = " ".join(descriptions[:_MAX_SUMMARIZED_CHANGES])
    if len(descriptions) > _MAX_SUMMARIZED_CHANGES:
        summary += f" And {len(descriptions) - _MAX_SUMMARIZED_CHANGES} more."
    return StructuredProposalDiff(
        field_diffs=tuple(changes), semantic_summary=summary, trivial_change=not descriptions, **metadata
    )


def _diff_values(path: FieldPath, old: Any, new: Any) -> Iterator[FieldDiff]:
    if isinstance(old, str) and isinstance(new, str):
        yield from _diff_texts(path, old, new) if old != new else ()
    elif isinstance(old, dict) and isinstance(new, dict):
        yield from _diff_objects(path, old, new)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _diff_lists(path, old, new)
    elif format_canonical_json(old) != format_canonical_json(new):
        yield FieldDiff(path=path, change_kind="replace", old_value=old, new_value=new)


def _diff_objects(path: FieldPath, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[FieldDiff]:
    added: dict[str, list[str]] = {}
    for key in (key for key in new if key not in old):
        added.setdefault(format_canonical_json(new[key]), []).append(key)
    for key, value in old.items():
        if key in new:
            yield from _diff_values((*path, key), value, new[key])
        elif names := added.get(format_canonical_json(value)):
            yield FieldDiff(path=(*path, key), change_kind="rename", new_value=names.pop())
        else:
            yield FieldDiff(path=(*path, key), change_kind="remove", old_value=value)
    for keys in added.values():
        yield from (FieldDiff(path=(*path, key), change_kind="add", new_value=new[key]) for key in keys)


def _diff_lists(path: FieldPath, old: list[Any], new: list[Any]) -> Iterator[FieldDiff]:
    before = list(map(format_canonical_json, old))
    after = list(map(format_canonical_json, new))
    if before != after and sorted(before) == sorted(after):
        yield FieldDiff(path=path, change_kind="reorder", old_value=old, new_value=new)
        return
    for edit in Levenshtein.editops(before, after):
        old_index = edit.src_pos
        new_index = edit.dest_pos
        if edit.tag == "insert":
            yield FieldDiff(path=(*path, old_index), change_kind="add", new_value=new[new_index])
        elif edit.tag == "delete":
            yield FieldDiff(path=(*path, old_index), change_kind="remove", old_value=old[old_index])
        else:
            yield from _diff_values((*path, old_index), old[old_index], new[new_index])


def _diff_texts(path: FieldPath, old: str, new: str) -> Iterator[FieldDiff]:
    diff_fields: dict[str, Any] = {"path": path, "old_value": old, "new_value": new}
    if _has_same_tokens(old, new):
        yield FieldDiff(**diff_fields, change_kind="replace", semantic_change_class="mechanical")
    elif sorted(_SENTENCE_END.split(old.strip())) == sorted(_SENTENCE_END.split(new.strip())):
        yield FieldDiff(**diff_fields, change_kind="reorder")
    else:
        yield from _diff_words(path, _WORDS.findall(old), _WORDS.findall(new))


def _diff_words(path: FieldPath, old: Sequence[str], new: Sequence[str]) -> Iterator[FieldDiff]:
    offsets = [0, *accumulate(map(len, old))]
    old_index = 0
    new_index = 0
    for block in Levenshtein.editops(old, new).as_matching_blocks():
        removed = "".join(old[old_index : block.a])
        added = "".join(new[new_index : block.b])
        if removed or added:
            # Whitespace after a line break could be indentation, which is significant.
            is_whitespace_only = "\n" not in removed + added and _has_same_tokens(removed, added)
            yield FieldDiff(
                path=path,
                change_kind="add" if not removed else "remove" if not added else "replace",
                old_value=removed,
                new_value=added,
                offset=offsets[old_index],
                context=(
                    "".join(old[max(0, old_index - _CONTEXT_WORDS) : old_index]),
                    "".join(old[block.a : block.a + _CONTEXT_WORDS]),
                ),
                semantic_change_class="mechanical" if is_whitespace_only else "content_change",
            )
        old_index = block.a + block.size
        new_index = block.b + block.size


def _has_same_tokens(old: str, new: str) -> bool:
    return _SIGNIFICANT.findall(old) == _SIGNIFICANT.findall(new)


def _classify_change(change: FieldDiff, rules: Mapping[str, ChangeClass]) -> FieldDiff:
    if change.semantic_change_class != "mechanical":
        for pattern, change_class in rules.items():
            if fnmatchcase(change.field_path, pattern) or fnmatchcase(change.field_path, f"{pattern}.*"):
                return change.replace(semantic_change_class=change_class)
    return change


def _apply_change(change: FieldDiff, container: Any, key: str | int) -> None:
    if change.offset is not None:
        text = container[key]
        end = change.offset + len(change.old_value)
        container[key] = text[: change.offset] + change.new_value + text[end:]
    elif change.change_kind == "remove":
        del container[key]
    elif change.change_kind == "rename":
        container[change.new_value] = container.pop(key)
    elif change.change_kind == "add" and isinstance(container, list):
        container.insert(int(key), change.new_value)
    else:
        container[key] = change.new_value


def _format_position(before: str, after: str) -> str:
    if before and after:
        return f" between {_quote_value(before)} and {_quote_value(after)}"
    if before:
        return f" at the end, after {_quote_value(before)}"
    return f" at the start, before {_quote_value(after)}" if after else ""


def _quote_value(value: Any) -> str:
    text = format_canonical_json(value.strip() if isinstance(value, str) else value)
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."
