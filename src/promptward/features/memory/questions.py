"""Generates the training questions from the current evidence, each with an action for every option."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from promptward.common.timestamps import get_current_time
from promptward.datasets.io.trace_reader import TraceReader
from promptward.datasets.traces.call_log import CallLog
from promptward.datasets.traces.curation import Curator, TiedInput
from promptward.datasets.traces.records import EditTrace
from promptward.datasets.traces.trace_log import TraceLog
from promptward.features.memory import usage
from promptward.features.memory.conflicts import list_open_ties
from promptward.features.memory.lessons import rescope_lesson, retract_lesson
from promptward.features.memory.patterns import compute_prompt_priorities
from promptward.features.memory.priors import Prior
from promptward.features.memory.question_queue import ActiveLearningQueryRecord, QueryKind, compute_query_id
from promptward.features.memory.records import DirectInstructionLearningRecord, WorkProductContinuityRecord
from promptward.features.memory.shared_lessons import share_lesson
from promptward.features.memory.store import MemoryStore, save_memory, supersede_memory
from promptward.governance.evaluations import PromptEvaluationRecord, Samples
from promptward.governance.history.journal_view import JournalView
from promptward.governance.policy import SHADOW_CHECK
from promptward.governance.records import Event
from promptward.protocol.digests import compute_digest
from promptward.services.context import WorkspaceContext
from promptward.services.ingestion import create_ingestor, load_evidence_schema
from promptward.services.ties import parse_label, settle_trace
from promptward.store import JournalEntry, observations

_Options = dict[str, tuple[str, Callable[[], object]]]  # the label and the action, by option name
# A conflict affects current calls, and tied labels withhold an example. The other kinds only add data.
_BASE_SCORES: dict[QueryKind, float] = {"conflict": 8, "tied_labels": 4, "scope": 2, "shadow_disagreement": 1}
_MIN_ACCEPTANCES_TO_SHARE = 3


class OpenQuestion(NamedTuple):
    query: ActiveLearningQueryRecord
    actions: Mapping[str, Callable[[], object]]
    record_other: Callable[[Mapping[str, Any]], object] | None = None  # records a label that no option has

    def add_label_details(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], record_other: Callable[[Mapping[str, Any]], object]
    ) -> OpenQuestion:
        return OpenQuestion(self.query.replace(inputs=inputs, outputs=outputs), self.actions, record_other)


class QuestionGenerator:
    def __init__(self, context: WorkspaceContext, journal: JournalView) -> None:
        self._context = context
        self._journal = journal
        self._reader = journal.reader
        self._priorities = compute_prompt_priorities(journal.reader)

    def __iter__(self) -> Iterator[OpenQuestion]:
        return chain(
            self._generate_conflict_questions(),
            self._generate_tied_label_questions(),
            self._generate_confirmation_questions(),
            self._generate_sharing_questions(),
            self._generate_shadow_questions(),
        )

    def _build_question(
        self, kind: QueryKind, key: object, prompt_id: str | None, text: str, options: _Options
    ) -> OpenQuestion:
        query = ActiveLearningQueryRecord(
            query_id=compute_query_id(kind, key),
            query_kind=kind,
            prompt_id=prompt_id,
            question_text=text,
            options={name: label for name, (label, _) in options.items()},
            expected_value_score=_BASE_SCORES[kind] * self._priorities[prompt_id],
        )
        return OpenQuestion(query, {name: action for name, (_, action) in options.items()})

    def _generate_conflict_questions(self) -> Iterator[OpenQuestion]:
        for first, second in list_open_ties(self._reader, self._context.person):
            options: _Options = {
                preferred.memory_id: (
                    Prior.from_memory(preferred).text,
                    partial(_keep_preferred_memory, self._context, preferred, discarded),
                )
                for preferred, discarded in ((first, second), (second, first))
            }
            options["both"] = (
                "They are about different things.",
                partial(_mark_compatible, self._context, first, second),
            )
            subject = list(options)  # stored dismissals refer to the id that this gives
            options["neither"] = ("Neither is right.", partial(_retract_both, self._context, first, second))
            text = "These two contradict each other, so neither is used where both apply. Which is right?"
            yield self._build_question("conflict", subject, first.applies_to.prompt_id, text, options)

    def _generate_tied_label_questions(self) -> Iterator[OpenQuestion]:
        curators = {}
        for tied_input in observations.iterate_observations(self._reader, TiedInput):
            if (prompt_id := tied_input.prompt_id) not in curators:
                schema = load_evidence_schema(self._context.workspace, self._journal, prompt_id)
                curators[prompt_id] = Curator(prompt_id, *schema, self._journal.load_redacted_trace_hashes(prompt_id))
            if tie := curators[prompt_id].find_tie(self._reader, tied_input.input_id):
                trace_id = next(tied_label.trace_id for tied_label in tie.labels if tied_label.trace_id)
                labels = {
                    _format_values(tied_label.label): tied_label.label
                    for tied_label in tie.labels
                    if not tied_label.against
                }
                options: _Options = {
                    str(number): (text, partial(settle_trace, self._context, trace_id, label))
                    for number, (text, label) in enumerate(labels.items(), start=1)
                }
                text = f"People disagree on {_format_values(tie.inputs)}. Which is right?"
                question = self._build_question("tied_labels", tied_input.to_json_dict(), prompt_id, text, options)
                outputs = dict(zip(options, labels.values(), strict=True))
                yield question.add_label_details(tie.inputs, outputs, partial(settle_trace, self._context, trace_id))

    def _generate_confirmation_questions(self) -> Iterator[OpenQuestion]:
        for lesson in MemoryStore(self._reader, self._context.person).list_all(DirectInstructionLearningRecord):
            if lesson.state == "candidate":
                activate = partial(rescope_lesson, self._context, lesson.memory_id, days=90)
                options: _Options = {
                    "yes": ("Use it for my own calls.", activate),
                    "no": ("It was about that case only.", self._build_retract_action(lesson)),
                }
                text = f"Should this correction of yours be a lesson? {Prior.from_memory(lesson).text}"
                yield self._build_question(
                    "scope", [lesson.memory_id, "mine"], lesson.applies_to.prompt_id, text, options
                )

    def _generate_sharing_questions(self) -> Iterator[OpenQuestion]:
        memory_store = MemoryStore(self._reader, self._context.person)
        own_lessons = [
            lesson for lesson in memory_store.list_all(DirectInstructionLearningRecord) if lesson.state == "active"
        ]
        measurements = usage.measure_memory_usage(self._reader, [lesson.memory_id for lesson in own_lessons])
        for lesson in (*MemoryStore(self._reader, None).list_all(DirectInstructionLearningRecord), *own_lessons):
            prompt_id, project, example = dict(lesson.applies_to).values()
            options: _Options = {"share": ("Open a proposal.", partial(share_lesson, self._context, lesson.memory_id))}
            counts = measurements.get(lesson.memory_id)
            if lesson.support and lesson.state == "candidate" and lesson.privacy != "restricted":
                text = f"This was said in {len(lesson.support.authorization_ids)} separate tasks."
                options["no"] = ("It is no rule.", self._build_retract_action(lesson))
            elif counts and counts.accepted_without_edit_count >= _MIN_ACCEPTANCES_TO_SHARE:
                text = (
                    f"You accepted {counts.accepted_without_edit_count} of {counts.retrieval_count} results with this."
                )
                options["no"] = ("Keep it to myself.", lambda: None)
            else:
                continue
            if prompt_id and not (project or example) and self._can_share(prompt_id, lesson):
                text += f" Should every call of {prompt_id} have it? {Prior.from_memory(lesson).text}"
                yield self._build_question("scope", [lesson.memory_id, "shared"], prompt_id, text, options)

    def _can_share(self, prompt_id: str, lesson: DirectInstructionLearningRecord) -> bool:
        history = self._journal.load_prompt_history(prompt_id)
        proposed_ids = {
            shared.lesson_id
            for proposal in history.proposals
            for shared in history.load_release(proposal.candidate).lessons or ()
        }
        return (
            bool(self._journal.load_prompt_history(prompt_id).load_current_release().program.priors)
            and lesson.memory_id not in proposed_ids
        )

    def _build_retract_action(self, lesson: DirectInstructionLearningRecord) -> Callable[[], object]:
        return partial(retract_lesson, self._context, lesson.memory_id, "declined in the training queue")

    def _generate_shadow_questions(self) -> Iterator[OpenQuestion]:
        erased_samples = self._journal.load_erased_sample_hashes()
        open_proposals = self._reader.list_unresolved_entries(
            Event.PROPOSED, Event.ACTIVATED, Event.REJECTED, environment=self._journal.environment
        )
        for proposal in open_proposals:
            entries = self._reader.list_entries(Event.EVALUATED, proposal_id=proposal.proposal_id)
            evaluations = (self._reader.get_record(PromptEvaluationRecord, entry.record) for entry in entries)
            runs = [evaluation for evaluation in evaluations if evaluation.evaluation_kind == SHADOW_CHECK]
            if runs and runs[-1].samples and runs[-1].samples not in erased_samples:
                yield from self._generate_sample_questions(proposal, self._reader.get_record(Samples, runs[-1].samples))

    def _generate_sample_questions(self, proposal: JournalEntry, samples: Samples) -> Iterator[OpenQuestion]:
        prompt_id = proposal.subject
        output_names = self._journal.load_prompt_history(prompt_id).load_current_release().program.output_names
        trace_log = TraceLog(self._reader)
        for row in samples.rows:
            if row.expected or trace_log.list_for_input(prompt_id, compute_digest(row.inputs)):
                continue
            trace = EditTrace(
                prompt_id=prompt_id, inputs=row.inputs, proposed=row.baseline.output, customer=row.customer
            )
            options: _Options = {
                side: (_format_values(output), partial(_record_label, self._context, trace, output))
                for side, output in (("active", row.baseline.output), ("candidate", row.candidate.output))
                if output.keys() == set(output_names)
            }
            text = f"{proposal.proposal_id} answers {_format_values(row.inputs)} differently. Which is right?"
            question = self._build_question(
                "shadow_disagreement", [prompt_id, trace.input_id], prompt_id, text, options
            )
            outputs = {side: (row.baseline if side == "active" else row.candidate).output for side in options}
            yield question.add_label_details(row.inputs, outputs, partial(_record_label, self._context, trace))


def _keep_preferred_memory(
    context: WorkspaceContext,
    preferred: DirectInstructionLearningRecord | WorkProductContinuityRecord,
    discarded: DirectInstructionLearningRecord | WorkProductContinuityRecord,
) -> None:
    with context.write_transaction() as writer:
        supersede_memory(writer, discarded, preferred, context.person)


def _retract_both(
    context: WorkspaceContext, *memories: DirectInstructionLearningRecord | WorkProductContinuityRecord
) -> None:
    for memory in memories:
        if isinstance(memory, DirectInstructionLearningRecord):
            retract_lesson(context, memory.memory_id, "declined in the training queue")
        else:
            with context.write_transaction() as writer:
                save_memory(writer, memory.replace(lifecycle_state="retracted"), context.person)


def _mark_compatible(
    context: WorkspaceContext,
    first: DirectInstructionLearningRecord | WorkProductContinuityRecord,
    second: DirectInstructionLearningRecord | WorkProductContinuityRecord,
) -> None:
    with context.write_transaction() as writer:
        save_memory(writer, first.replace(compatible_with=(*first.compatible_with, second.memory_id)), context.person)


def _record_label(context: WorkspaceContext, trace: EditTrace, output: Mapping[str, Any]) -> None:
    with context.write_transaction() as writer:
        program, metric, _ = load_evidence_schema(context.workspace, JournalView(writer), trace.prompt_id)
        label = parse_label(TraceReader(trace.prompt_id, program, metric, CallLog(writer).get), trace, output)
        create_ingestor(context.workspace, writer).add_traces(
            [trace.replace(accepted=label, person=context.person, at=get_current_time())]
        )


def _format_values(values: Mapping[str, Any]) -> str:
    return json.dumps(next(iter(values.values())) if len(values) == 1 else values, ensure_ascii=False)
