"""Derives what the evaluator and the revisor should have answered, from a case's reference and the judge's scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rapidfuzz import fuzz, utils
from rapidfuzz.distance import Indel

from promptward.datasets.examples.example import Split
from promptward.datasets.traces.diff import diff_outputs
from promptward.datasets.traces.records import LOOP_EVIDENCE_CLASS, EditTrace
from promptward.experiments.loop.runner import LoopCaseResult, LoopStep
from promptward.protocol.schema import Schema, SchemaValidationError, validate_value
from promptward.protocol.texts import iterate_texts

_MIN_EDIT_SIMILARITY = 0.5  # a reference that shares fewer words with the artifact was written independently
_MIN_PASSING_SCORE = 0.75  # a rating of 4
_MIN_MATCH_SIMILARITY = 90  # out of 100
_MIN_QUOTE_CHARACTERS = 3
_MAX_MISSED_ERRORS = 5


class KnownError(NamedTuple):
    problem: str
    passage: str  # the words around it, or "" if its location is unknown
    changed_texts: Sequence[str] = ()  # the wrong words, and the correct ones


class StepLabel(NamedTuple):
    step: LoopStep
    accepted: dict[str, Any]  # the outputs that replace the step's own
    reason: str
    is_from_reference: bool  # False if it rests on the judge's scores
    is_mistake: bool


def iterate_labels(result: LoopCaseResult) -> Iterator[StepLabel]:
    """Yield the labels of the first evaluation and the first revision, where they can be derived."""
    if result.error:
        return
    for step, build_label in zip(result.steps, (_label_evaluation, _label_revision), strict=False):
        if not step.result.failure and (label := build_label(result, step)):
            yield label


def build_edit_traces(result: LoopCaseResult, split: Split) -> Iterator[EditTrace]:
    """Yield a trace for each label. One that rests on the judge is biased by the outcome, so it can only train."""
    case = result.case
    for label in iterate_labels(result):
        if label.is_from_reference or split == "train":
            yield EditTrace(
                prompt_id=label.step.release.prompt_id,
                inputs=label.step.inputs,
                proposed=dict(label.step.result.output),
                accepted=label.accepted,
                reason=label.reason,
                evidence_class=LOOP_EVIDENCE_CLASS,
                split=split if label.is_from_reference else None,
                group=case.group,
                customer=case.customer,
                privacy="internal" if case.captured else "public",
            )


def list_known_errors(result: LoopCaseResult) -> list[KnownError]:
    """Return the artifact's errors: its differences from an edited reference, or else the criteria that it fails."""
    case = result.case.inputs
    if not _has_edited_reference(result):
        scores = (result.before or {}).values()
        return [KnownError(score.feedback, "") for score in scores if score.value < _MIN_PASSING_SCORE]
    errors = []
    for change in diff_outputs({"artifact": case["artifact"]}, {"artifact": case["reference"]}, {}).field_diffs:
        if change.semantic_change_class != "mechanical":
            before, after = change.context or ("", "")
            passage, correction = (f"{before}{text}{after}".strip() for text in (change.old_value, change.new_value))
            errors.append(KnownError(f'It should read "{correction}".', passage, (change.old_value, change.new_value)))
    return errors


def _has_edited_reference(result: LoopCaseResult) -> bool:
    artifact, reference = (result.case.inputs[name].split() for name in ("artifact", "reference"))
    return bool(reference) and Indel.normalized_similarity(artifact, reference) >= _MIN_EDIT_SIMILARITY


def _label_evaluation(result: LoopCaseResult, step: LoopStep) -> StepLabel | None:
    errors = list_known_errors(result)
    if is_from_reference := _has_edited_reference(result):
        valid = [finding for finding in step.findings if any(_is_about(finding, error) for error in errors)]
        missed = [error for error in errors if not any(_is_about(finding, error) for finding in step.findings)]
    elif result.outcome == "improved":
        valid, missed = step.findings, []
    elif errors and step.findings:
        return None  # either the findings or the revision failed, and the judge's scores do not tell which
    else:
        valid, missed = [], errors
    missed = missed[:_MAX_MISSED_ERRORS]
    schemas = step.release.program.output_schemas
    findings = [*valid, *_build_findings(missed, schemas["findings"].get("items", {}), result)]
    accepted: dict[str, Any] = {"findings": findings[: schemas["findings"].get("maxItems")]}
    if {"pass", "fail"} <= set(schemas.get("verdict", {}).get("enum", ())):
        accepted["verdict"] = "fail" if valid or missed else "pass"
    elif missed and not findings:
        return None
    invented_count = len(step.findings) - len(valid)
    reasons = [
        f"It missed an error{f' in "{error.passage}"' if error.passage else ''}: {error.problem}" for error in missed
    ]
    reasons += [f"{invented_count} of its {len(step.findings)} findings are about no real error."] * bool(
        invented_count
    )
    reason = " ".join(reasons) or ("Its findings are real errors." if valid else "The artifact has no known error.")
    return StepLabel(step, accepted, reason, is_from_reference, is_mistake=bool(reasons))


def _is_about(finding: Any, error: KnownError) -> bool:
    """Return whether `finding` names the wrong or the correct words, or quotes a passage that contains the error."""
    passage = utils.default_process(error.passage)
    changed_texts = [words for text in error.changed_texts if (words := utils.default_process(text))]
    for text in map(utils.default_process, iterate_texts(finding)):
        names_change = any(
            len(words) >= _MIN_QUOTE_CHARACTERS and f" {words} " in f" {text} " for words in changed_texts
        )
        is_quote = len(text.split()) > 1 and fuzz.partial_ratio(text, passage) >= _MIN_MATCH_SIMILARITY
        if names_change or is_quote or text in changed_texts:
            return True
    return False


def _build_findings(errors: Sequence[KnownError], schema: Schema, result: LoopCaseResult) -> Iterator[Any]:
    """Yield a finding for each error, if the evaluator's `schema` of one can be filled in."""
    scores = result.before or {}
    criterion = min(scores, key=lambda name: scores[name].value)
    for error in errors:
        with suppress(SchemaValidationError):
            yield validate_value(_fill_finding(error, criterion, schema), schema, "finding")


def _fill_finding(error: KnownError, criterion: str, schema: Schema) -> Any:
    properties: Mapping[str, Schema] = schema.get("properties", {})
    if not properties:
        return f'"{error.passage}": {error.problem}' if error.passage else error.problem
    texts = {"criterion": criterion, "quote": error.passage, "source": ""}
    return {
        name: next(iter(field.get("enum", ())), texts.get(name, error.problem)) for name, field in properties.items()
    }


def _label_revision(result: LoopCaseResult, step: LoopStep) -> StepLabel | None:
    case = result.case.inputs
    judgment = " ".join(score.feedback for score in (result.after or {}).values())
    if case["reference"]:
        revised, reason = case["reference"], "This is the case's reference."
    elif result.outcome == "improved":
        revised, reason = result.artifact, f"The judge preferred it. {judgment}"
    elif result.outcome == "worsened":
        revised, reason = case["artifact"], f"The revision was judged worse than none. {judgment}"
    else:
        return None
    is_mistake = revised.split() != step.result.output["revised"].split()
    return StepLabel(step, {"revised": revised}, reason, bool(case["reference"]), is_mistake)
