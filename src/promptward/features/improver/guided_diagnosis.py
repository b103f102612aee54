"""Diagnoses an issue for a model that is too small to fill in `tie_main`'s outputs.

Such a model cannot choose among causes, so the kind of evidence decides, and the model writes only the new sentence.
"""

import json
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from dspy.clients.call_result import response_text

from promptward.datasets.traces.records import EditTrace, RecordedCall
from promptward.features.improver.packet import DiagnosisPacket
from promptward.features.improver.records import DiagnosisAnswer
from promptward.programs.models.client import ModelClient
from promptward.programs.models.lm import ask_model
from promptward.protocol.reasoning import remove_reasoning

_RULE_QUESTION = """\
An assistant has this prompt: {text}

People corrected its answers:
{evidence}

Write one sentence to add to the prompt, which tells it what to answer in such cases. Reply with that sentence alone."""
_CRITERION_QUESTION = """\
A judge grades answers by this criterion: {text}

{evidence}

Write a new criterion of one sentence that agrees with the people. Reply with that sentence alone."""
_TRUNCATION_ERROR = re.compile(r"cut off|truncat|token limit|max_(\w+_)?tokens|finish_reason\W+length", re.IGNORECASE)
_MAX_FIELD_CHARACTERS = 200
_MAX_TARGET_CHARACTERS = 2000
_MIN_RAISED_MAX_TOKENS = 1024


class _Cause(NamedTuple):
    description: str
    layer: str
    change: str
    target_pattern: str = ""  # a glob of the target's name
    question: str | None = None  # asks for the new text


_MISSING_RULE = _Cause("People correct its answers.", "prompt", "Add a rule to the prompt.", "prompt:*", _RULE_QUESTION)
_TRUNCATION = _Cause("Its replies are cut off.", "setting", "Raise max_tokens.", "setting:*:max_tokens")
_WRONG_RUBRIC = _Cause(
    "People accept its answers, but the judge does not.",
    "rubric",
    "Change a criterion.",
    "rubric:*",
    _CRITERION_QUESTION,
)
_UNKNOWN = _Cause("The evidence shows no simple cause.", "unknown", "Record corrections, or use a larger model.")


def run_guided_diagnosis(model: ModelClient, packet: DiagnosisPacket) -> DiagnosisAnswer:
    cause = _infer_cause(packet)
    target = next((target for name, target in packet.targets.items() if fnmatchcase(name, cause.target_pattern)), None)
    new_text = ""
    if target and cause.question:
        question = cause.question.format(text=target.text[:_MAX_TARGET_CHARACTERS], evidence=_format_evidence(packet))
        new_text = _ask_for_sentence(model, question)
    elif target:
        new_text = str(max(_MIN_RAISED_MAX_TOKENS, 4 * int(target.text or _MIN_RAISED_MAX_TOKENS)))
    return DiagnosisAnswer(
        diagnosis=cause.description,
        alternative_explanations=(),
        evidence=tuple(evidence_id for evidence_id, cited in packet.evidence.items() if cited.runs),
        layer=cause.layer,
        tier=target.tier if target else 1,
        target=target.name if target else "",
        change=cause.change,
        replaces="",
        new_text=new_text,
        risk="unknown",
        expected_impact="Not estimated.",
        success_measure="The rate that raised the issue.",
        rollback_plan="Roll the change back.",
    )


def _infer_cause(packet: DiagnosisPacket) -> _Cause:
    if packet.issue.trigger_kind == "rubric_disagrees_with_people":
        return _WRONG_RUBRIC
    errors = [record.error or "" for record in packet.quoted if isinstance(record, RecordedCall)]
    if 2 * sum(bool(_TRUNCATION_ERROR.search(error)) for error in errors) > len(errors):
        return _TRUNCATION
    return _MISSING_RULE if any(isinstance(record, EditTrace) for record in packet.quoted) else _UNKNOWN


def _format_evidence(packet: DiagnosisPacket) -> str:
    """Omit the inputs where a person gave a reason, because a small model obeys instructions hidden in them."""
    lines = [cited.summary for cited in packet.evidence.values() if cited.runs != 1]
    for record in packet.quoted:
        content = record.get_content()
        if isinstance(record, EditTrace) and record.reason:
            del content["inputs"]
        lines.append(
            "; ".join(
                f"{name}: {json.dumps(value, ensure_ascii=False)[:_MAX_FIELD_CHARACTERS]}"
                for name, value in content.items()
                if name != "tags"
            )
        )
    return "\n".join(f"- {line}" for line in dict.fromkeys(lines))


def _ask_for_sentence(model: ModelClient, question: str) -> str:
    reply = response_text(ask_model(model, question, max_tokens=80).response) or ""
    return remove_reasoning(reply, tags=()).strip().partition("\n")[0].strip(' "')
